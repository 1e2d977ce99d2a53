"""Calls a built library as a plain CUDA program would, and prints its seconds per call.

usage: direct.py FOLDER NAME SIGNATURE SECONDS

It shares nothing with a runner's timing: no graphs and no events, only the host's clock around
many launches. With 0 seconds it calls the library once.
"""

import ctypes
import json
import sys
import time
from pathlib import Path
from typing import Any

from support import CheckError, Handle, Library, pointers, random_bytes


def seconds_per_call(library: Library, seconds: float) -> float:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: Any) -> None:
        if (result := driver[name](*arguments)) != 0:
            raise CheckError(f"{name} gave CUDA error {result}")

    device, context = ctypes.c_int(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxPushCurrent_v2", context)

    addresses = []
    for tensor in library.signature["inputs"] + library.signature["outputs"]:
        data, address = random_bytes(tensor), ctypes.c_void_p()
        call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(len(data)))
        call("cuMemcpyHtoDAsync_v2", address, data, ctypes.c_size_t(len(data)), None)
        call("cuCtxSynchronize")
        addresses.append(address.value or 0)
    arguments = pointers(addresses)
    constants = [
        ctypes.create_string_buffer(random_bytes(t)) for t in library.signature["constants"]
    ]
    handle = Handle(library, [ctypes.addressof(constant) for constant in constants])

    calls = 1
    while True:
        start = time.perf_counter()
        for _ in range(calls):
            handle.run(arguments, 0)
        call("cuCtxSynchronize")
        spent = time.perf_counter() - start
        if seconds == 0 or (calls > 1 and spent >= seconds):
            handle.close()
            return spent / calls
        calls *= 2


if __name__ == "__main__":
    folder, name, signature, duration = sys.argv[1:]
    print(seconds_per_call(Library(Path(folder), name, json.loads(signature)), float(duration)))
