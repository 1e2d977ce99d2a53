"""The little of the CUDA driver that choosing a GPU needs."""

import contextlib
import ctypes
from collections.abc import Iterator

from hone.errors import KernelError


@contextlib.contextmanager
def current(gpu: int | None) -> Iterator[None]:
    """Makes that GPU's primary context, which PyTorch and CuPy use too, this thread's meanwhile."""
    if gpu is None:
        yield
        return
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise KernelError(f"a CUDA kernel needs NVIDIA's driver: {error}") from None

    def call(function: str, *arguments: object) -> None:
        if status := driver[function](*arguments):
            text = ctypes.c_char_p()
            driver.cuGetErrorString(status, ctypes.byref(text))
            raise KernelError(f"cannot use GPU {gpu}: {(text.value or b'').decode() or status}")

    device, context = ctypes.c_int(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), gpu)
    # It is never released, since the kernel that is made in it may live as long as the process.
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", ctypes.byref(context))
