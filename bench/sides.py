"""Runs the processes that harness/side.h describes, one at a time, and compares them."""

import contextlib
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.rows import ROOT, BenchError, Row, Tensor

HARNESS = ROOT / "build-bench"
# The largest difference between two sides' outputs, as a share of the largest value.
TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-10}
# The same where the sides round to bf16 or to 8 bits on the way, each in its own places.
ROUNDED_TOLERANCE = 0.1
# These sides run on OpenMP's threads, which do best when they spin and stay on their cores.
OPENMP_SIDES = {"onednn_side", "limits_side", "bench.ncnn_side", "bench.llama_decoder_side"}
# Past this share of the time spent waiting for a core, a comparison is marked as disturbed.
QUEUED_SHARE = 0.1


def _memory_bytes(pid: int, field: str) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def peak_bytes(pid: int) -> int:
    """The most memory that a process has had resident, mapped files included."""
    return _memory_bytes(pid, "VmHWM")


class Side:
    """A process that is stopped except during its turn, so that its idle threads cannot spin."""

    def __init__(self, process: subprocess.Popen[str], name: str, outputs: list[NDArray[Any]]):
        self.name = name
        self.outputs = outputs
        self.times: list[float] = []  # Seconds per call, for each turn.
        self._process = process
        self._stop()

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    def queued_seconds(self) -> float:
        """How long its threads have been ready to run but without a core, in all."""
        files = Path(f"/proc/{self._process.pid}/task").glob("*/schedstat")
        return 1e-9 * sum(int(file.read_text().split()[1]) for file in files)

    def peak_bytes(self) -> int:
        return peak_bytes(self._process.pid)

    def resident_bytes(self) -> int:
        return _memory_bytes(self._process.pid, "VmRSS")

    def take_turn(self, seconds: float) -> None:
        assert self._process.stdout
        self._process.send_signal(signal.SIGCONT)
        print(seconds, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise BenchError(f"{self.name} ended with status {self._process.wait()}")
        self.times.append(float(answer))
        self._stop()

    def _stop(self) -> None:
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


class Arena:
    """One row's data, and the sides that compute on it."""

    def __init__(self, row: Row, threads: int, stack: contextlib.ExitStack):
        self.row = row
        self.threads = threads
        self._stack = stack
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hone-bench-")))
        for tensor, array in zip(row.tensors, drawn(row.tensors), strict=True):
            self.fill(tensor, array)

    def fill(self, tensor: Tensor, array: NDArray[Any]) -> None:
        """Sets the data of the sides that start after this."""
        array.astype(tensor.dtype, copy=False).tofile(self._folder / tensor.name)

    def start(self, command: Sequence[str | Path], threads: int | None = None) -> Side | None:
        """Returns None if the side has no implementation of this row."""
        threads = threads or self.threads
        files = [f"{tensor.role}={self._folder / tensor.name}" for tensor in self.row.tensors]
        # A stopped process cannot notice that we are gone.
        mortal = ["setpriv", "--pdeathsig", "KILL"]
        process = subprocess.Popen(
            [*mortal, *command, *settings(self.row, threads), *files],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment(command, threads),
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        assert process.stdout
        if name := process.stdout.readline().strip():
            outputs = [
                np.fromfile(self._folder / tensor.name, tensor.dtype)
                for tensor in self.row.tensors
                if tensor.role == "output"
            ]
            return Side(process, name + (" (1 thread)" if threads < self.threads else ""), outputs)
        if process.wait() != 0:
            program = Path(command[command.index("-m") + 1 if "-m" in command else 0]).name
            raise BenchError(f"{program} ended with status {process.returncode}")
        return None

    def require(self, command: Sequence[str | Path]) -> Side:
        side = self.start(command)
        assert side, f"{command} has no implementation"
        return side

    def start_library(self, library: Path, *more: str) -> Side:
        return self.require(
            [HARNESS / "library_side", f"library={library}", f"symbol={self.row.symbol}", *more]
        )


@contextlib.contextmanager
def arena_for(row: Row, threads: int) -> Iterator[Arena]:
    with contextlib.ExitStack() as stack:
        yield Arena(row, threads, stack)


def drawn(tensors: Sequence[Tensor]) -> Iterator[NDArray[Any]]:
    """The data that all sides compute on, which is the same each time."""
    random = np.random.default_rng(0)
    return (_draw(tensor, random) for tensor in tensors)


def _draw(tensor: Tensor, random: np.random.Generator) -> NDArray[Any]:
    if tensor.role == "output":
        return np.zeros(tensor.shape, tensor.dtype)
    if tensor.dtype in TOLERANCES:
        low, high = tensor.values or (-1, 1)
        return np.asarray(
            (high - low) * random.random(tensor.shape, np.float32) + low, tensor.dtype
        )
    low, high = tensor.values or (0, 255)
    return random.integers(int(low), int(high) + 1, tensor.shape).astype(tensor.dtype)


def settings(row: Row, threads: int) -> list[str]:
    params = [f"{name}={value}" for name, value in row.params.items()]
    return [f"operator={row.operator}", f"threads={threads}", *params]


def environment(command: Sequence[str | Path], threads: int) -> dict[str, str]:
    """Each library at its best: its own choice of kernels, and threads that stay awake."""
    result = {k: v for k, v in os.environ.items() if not k.startswith(("OPENBLAS_", "OMP_"))}
    result |= {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": str(threads)}
    if any(Path(word).name in OPENMP_SIDES for word in command):
        result |= {"OMP_WAIT_POLICY": "active", "OMP_PROC_BIND": "spread", "OMP_PLACES": "cores"}
    return result


def check_agreement(sides: Sequence[Side], rounded: bool = False) -> None:
    """Raises unless all sides gave the first one's outputs. `rounded` says that they compute in
    bf16, or quantise."""
    for side in sides[1:]:
        for ours, theirs in zip(sides[0].outputs, side.outputs, strict=True):
            share = TOLERANCES.get(ours.dtype.name, 0)
            tolerance = (ROUNDED_TOLERANCE if rounded and share else share) * np.abs(ours).max()
            wrong = np.flatnonzero(~np.isclose(ours, theirs, rtol=0, atol=tolerance))
            if wrong.size:
                at = wrong[0]
                raise BenchError(
                    f"{sides[0].name} and {side.name} differ at {wrong.size} of {ours.size} "
                    f"elements; at {at} they give {ours[at]} and {theirs[at]}"
                )


def largest_error(side: Side, reference: Side) -> float:
    """The largest difference in any output, as a share of that output's largest value."""
    pairs = zip(side.outputs, reference.outputs, strict=True)
    return max(float(abs(a.astype(float) - b).max() / (abs(b).max() or 1)) for a, b in pairs)


def alternate(turns: dict[Side, float], rounds: int) -> bool:
    """Gives each side its seconds in each round, and replaces its times with those. Returns whether
    they were disturbed, by having to wait for a core."""
    for side in turns:
        side.times.clear()
    start, queued = time.monotonic(), sum(side.queued_seconds() for side in turns)
    for number in range(rounds):
        for side in reversed(turns) if number % 2 else turns:
            side.take_turn(turns[side])
    queued = sum(side.queued_seconds() for side in turns) - queued
    return queued > QUEUED_SHARE * (time.monotonic() - start)


def median_ratio(over: Sequence[float], under: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(over, under, strict=True))
