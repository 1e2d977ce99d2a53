"""What the sides that are written in Python share; harness/side.h describes a side.

They run a model. `model` names its file, `shapes` gives the shapes of its arguments
(1,3,224,224;1,1000), and `types` their types (float32;float32). Started with no arguments, such a
side prints the bytes that Python and the loaded packages take.
"""

import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.sides import peak_bytes

ALIGNMENT = 64


@dataclass(frozen=True)
class Problem:
    settings: dict[str, str]
    inputs: list[NDArray[Any]]
    outputs: list[NDArray[Any]]

    @property
    def threads(self) -> int:
        return int(self.settings["threads"])


@dataclass(frozen=True)
class Implementation:
    name: str
    run: Callable[[], object]


def _load(file: str, dtype: str, shape_text: str) -> NDArray[Any]:
    """Reads a tensor into memory that is aligned as the other sides' is."""
    shape = [int(extent) for extent in shape_text.split(",") if extent]
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    aligned = memory[-memory.ctypes.data % ALIGNMENT :][:size]
    with open(file, "rb") as source:
        source.readinto(aligned.data)
    return aligned.view(dtype).reshape(shape)


def measure(run: Callable[[], object], seconds: float) -> float:
    """As the other sides do: the first quarter warms up, unless one call outlasts the whole."""
    start = time.perf_counter()
    samples: list[float] = []
    while (before := time.perf_counter()) - start < seconds or not samples:
        run()
        after = time.perf_counter()
        if before - start >= seconds / 4 or after - before > seconds:
            samples.append(after - before)
    return statistics.median(samples)


def serve(prepare: Callable[[Problem], Implementation]) -> None:
    """The whole of a side's main function. The first call of the implementation that `prepare`
    returns must fill the problem's outputs."""
    pairs = [word.partition("=")[::2] for word in sys.argv[1:]]
    if not pairs:
        print(peak_bytes(os.getpid()))
        return
    settings = dict(pairs)
    inputs, outputs = ([file for role, file in pairs if role == r] for r in ("input", "output"))
    layouts = zip(settings["types"].split(";"), settings["shapes"].split(";"), strict=True)
    arrays = [_load(file, *layout) for file, layout in zip(inputs + outputs, layouts, strict=True)]
    problem = Problem(settings, arrays[: len(inputs)], arrays[len(inputs) :])

    # The files hold the last side's outputs, which must not pass for this one's.
    for array in problem.outputs:
        array.reshape(-1).view(np.uint8).fill(0xFF)
    implementation = prepare(problem)
    implementation.run()
    for array, file in zip(problem.outputs, outputs, strict=True):
        array.tofile(file)
    print(implementation.name, flush=True)
    for line in sys.stdin:
        print(measure(implementation.run, float(line)), flush=True)
