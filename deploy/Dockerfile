# One image with all four programs, and NVRTC for CUDA kernels. From the repository's root:
#
#   docker build --file deploy/Dockerfile --tag hone .
#
# To install the .deb that ./dev package has made, and compile nothing, add
# --build-context packages=dist.

ARG BASE=debian:12-slim

FROM $BASE AS build
WORKDIR /src
COPY . .
RUN ./dev package

FROM scratch AS packages
COPY --from=build /src/dist /

FROM $BASE AS nvrtc
# Kernels from NVRTC 12 load on the drivers of both CUDA 12 and CUDA 13.
ARG NVRTC=nvidia-cuda-nvrtc-cu12==12.9.86
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-pip \
    && pip install --no-deps --target /wheel "$NVRTC" \
    && mkdir /nvrtc \
    && find /wheel \( -name 'libnvrtc*.so.*' ! -name '*.alt.*' -o -name License.txt \) \
        -exec mv --target-directory /nvrtc {} +

FROM $BASE
RUN --mount=type=bind,from=packages,target=/packages \
    apt-get update \
    && apt-get install -y --no-install-recommends /packages/hone_*.deb g++ \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home hone
COPY --from=nvrtc /nvrtc /usr/local/cuda/lib64
# NVIDIA's container toolkit brings in the host's driver when a container asks for a GPU.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
EXPOSE 7070 7071
CMD ["hone", "--help"]
