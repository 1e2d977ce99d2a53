"""Runs the hone command, and calls the libraries that it builds, for the check's steps."""

import contextlib
import ctypes
import json
import math
import os
import random
import signal
import struct
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
Json = dict[str, Any]


class CheckError(Exception):
    """Something is wrong with hone on this machine."""


class UnavailableError(Exception):
    """This machine lacks what a step needs."""


def hold_driver_open() -> None:
    """Keeps the GPU initialised until this process ends.

    Without persistence mode the driver takes seconds to start for each program that finds it
    closed. This makes no context, so that a runner does not take it for another user of the GPU.
    """
    try:
        result = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError as error:
        raise CheckError(f"there is no NVIDIA driver here ({error})") from None
    if result != 0:
        raise CheckError(f"NVIDIA's driver does not start (CUDA error {result}); try 'hone doctor'")


@dataclass(frozen=True)
class Row:
    name: str
    arguments: tuple[str, ...]  # These name a workload and its parameters.


def read_rows(path: Path) -> list[Row]:
    """Reads a list like workloads/suite.txt."""
    lines = [line.split("#")[0].split() for line in path.read_text("utf-8-sig").splitlines()]
    return [
        Row(name, (str(path.parent / file), *rest)) for name, file, *rest in filter(None, lines)
    ]


class Launcher:
    """Runs programs until a deadline, and hone on the first GPU with a database in `folder`."""

    def __init__(self, folder: Path, deadline: float) -> None:
        self.folder = folder
        self.deadline = deadline  # It is on the clock of time.monotonic.

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        """Runs a command. At the deadline it is killed, with all the processes that it started."""
        if self.seconds_left() <= 0:
            raise CheckError("the check's time ran out")
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command, stdout=pipe, stderr=pipe, text=True, start_new_session=True
        )
        try:
            output, errors = process.communicate(timeout=self.seconds_left())
        except subprocess.TimeoutExpired:
            raise CheckError("the check's time ran out") from None
        finally:
            # Nothing waits for the end of a process that is stuck in the driver.
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def hone(self, command: str, row: Row, *flags: str) -> Json:
        """Returns the last object that a command prints."""
        result = self.run(
            HERE.parents[2] / "bin" / "hone",
            *(command, *row.arguments, *flags),
            *("--target", "cuda", "--json", "--db", self.folder / "hone.db"),
        )
        if result.returncode != 0:
            raise CheckError(f"hone {command} failed: {result.stderr.strip()[-1000:]}")
        answer: Json = json.loads(result.stdout.splitlines()[-1])
        return answer

    def tune(self, row: Row, *flags: str) -> Json:
        """Returns the job's progress. A candidate may fail to compile, and in no other way."""
        progress: Json = self.hone("tune", row, "--seed", "1", *flags)["progress"][0]
        faults = [f for f in progress["failures"] if f["outcome"] != "OUTCOME_COMPILE_ERROR"]
        if faults:
            raise CheckError(f"candidates failed: {faults}")
        return progress

    def build(self, row: Row) -> "Library":
        # The loader would give an earlier library for a path that it knows.
        name = f"kernel{len(list(self.folder.glob('libkernel*.so')))}"
        origin = self.hone("build", row, "-o", str(self.folder), "--name", name)
        return Library(self.folder, name, origin["signature"])


@dataclass(frozen=True)
class Library:
    folder: Path
    name: str
    signature: Json


def pointers(addresses: Sequence[int]) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * len(addresses))(*addresses)


class Handle:
    """Owns a handle of a built library, made in the current context from constants on the host."""

    def __init__(self, library: Library, constants: Sequence[int]) -> None:
        self._shared_object = ctypes.CDLL(str(library.folder / f"lib{library.name}.so"))
        self._name = library.name
        self._run = self._function("run_with", ctypes.c_int)
        self._handle = ctypes.c_void_p(
            self._function("create_from", ctypes.c_void_p)(pointers(constants))
        )
        self._require(self._handle.value is not None)

    def run(self, arguments: "ctypes.Array[ctypes.c_void_p]", stream: int) -> None:
        self._require(self._run(self._handle, arguments, ctypes.c_void_p(stream)) == 0)

    def close(self) -> None:
        self._function("destroy", None)(self._handle)

    def _function(self, suffix: str, result: Any) -> Any:
        function = self._shared_object[f"{self._name}_{suffix}"]
        function.restype = result
        return function

    def _require(self, succeeded: bool) -> None:
        if not succeeded:
            raise CheckError(self._function("error", ctypes.c_char_p)().decode())


def random_bytes(tensor: Json) -> bytes:
    """Draws one of a signature's tensors. Wide integers may be indices, so they are zeros."""
    kind = tensor["type"]
    count = math.prod(map(int, tensor["shape"]))
    block = min(count, 4099)
    draw = random.Random(1)
    if kind in ("f16", "bf16", "f32", "f64"):
        code = {"f16": "e", "f64": "d"}.get(kind, "f")
        words = [struct.pack(code, draw.uniform(-1, 1)) for _ in range(block)]
        data = b"".join(word[2:] if kind == "bf16" else word for word in words)
    else:
        size = int(kind[1:]) // 8
        data = draw.randbytes(block) if size == 1 else bytes(block * size)
    return (data * (count // block + 1))[: count * len(data) // block]
