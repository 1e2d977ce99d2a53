# One image with all four programs. From the repository's root:
#
#   docker build --file deploy/Dockerfile --tag hone .

FROM debian:12 AS build
WORKDIR /src
COPY . .
RUN ./dev package

FROM debian:12-slim
RUN --mount=type=bind,from=build,source=/src/dist,target=/packages \
    apt-get update \
    && apt-get install -y --no-install-recommends /packages/hone_*.deb g++ \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home hone
USER 10001
EXPOSE 7070 7071
CMD ["hone", "--help"]
