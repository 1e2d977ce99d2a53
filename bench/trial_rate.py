"""Trials a minute on a C kernel, beside Kernel Tuner, which is given the same configurations."""

import argparse
import contextlib
import os
import re
import tempfile
import time
from pathlib import Path

import kernel_tuner
import numpy as np

from bench.hone import Hone
from bench.report import Column, Report, Result
from bench.rows import WORKLOADS, BenchError, positive

EXAMPLE = WORKLOADS.parent / "examples" / "own_kernel" / "matmul.c"
# A kernel with intrinsics has this header, which takes longer to read than the rest to compile.
HEADS = {"plain": "", "intrinsics": "#include <immintrin.h>\n"}

# Kernel Tuner compiles C as C++, in which GCC expands a pragma's macros only by this detour.
PRELUDE = """
#include <omp.h>
#define TEXT(words) #words
#define PRAGMA(words) _Pragma(TEXT(words))
"""

# Kernel Tuner leaves the timing of a C function to the function.
TIMED = """
float timed(const float* A, const float* B, float* C) {
  const double start = omp_get_wtime();
  kernel(A, B, C);
  return 1e3 * (omp_get_wtime() - start);
}
"""

COLUMNS = [
    Column("kernel", "row", -12),
    Column("hone", "hone_trials_per_minute", 8, ".0f"),
    Column("Kernel Tuner", "peer_trials_per_minute", 12, ".0f"),
    Column("speed", "speed", 6, ".2f"),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trials", type=positive, default=100)
    parser.add_argument("--size", type=positive, default=512, help="of the matrices")


def kernel_tuner_seconds(source: str, size: int, tried: list[dict[str, int]]) -> float:
    """It takes its usual seven timings of each configuration, and checks each against NumPy."""
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, size, size)).astype(np.float32)
    names = list(tried[0])
    allowed = [" and ".join(f"{name} == {each[name]}" for name in names) for each in tried]
    head, body = source.split("typedef", 1)
    body = re.sub(r"#pragma (GCC unroll .*)", r"PRAGMA(\1)", body)
    start = time.monotonic()
    results, _ = kernel_tuner.tune_kernel(
        "timed",
        f'{head}{PRELUDE}extern "C" {{\ntypedef{body}{TIMED}}}',
        1,
        [a, b, np.zeros_like(a)],
        {name: sorted({each[name] for each in tried}) for name in names},
        restrictions=[" or ".join(allowed)],
        answer=[None, None, a @ b],
        atol=1e-3,
        lang="C",
        compiler_options=["-O3", "-march=native", "-fopenmp", *(f"-D{n}={size}" for n in "MNK")],
        quiet=True,
    )
    seconds = time.monotonic() - start
    if sum(isinstance(result["time"], float) for result in results) != len(tried):
        raise BenchError("Kernel Tuner did not time every configuration")
    return seconds


def compare(name: str, args: argparse.Namespace) -> Result:
    source = HEADS[name] + EXAMPLE.read_text()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("kernel.c").write_text(source)
        hone = Hone("hone.db")
        start = time.monotonic()
        hone("tune", "kernel.c", *(f"{n}={args.size}" for n in "MNK"), f"--trials={args.trials}")
        own = time.monotonic() - start
        records = hone("records")
        if any(record["outcome"] != "OUTCOME_OK" for record in records):
            raise BenchError("one of hone's trials failed")
        tried = [
            {knob: int(value) for knob, value in re.findall(r"(\w+) = (\d+)", record["schedule"])}
            for record in records
        ]
        peer = kernel_tuner_seconds(source, args.size, tried)
    return {
        "row": name,
        "hone_trials_per_minute": 60 * len(tried) / own,
        "peer_trials_per_minute": 60 * len(tried) / peer,
        "speed": peer / own,
    }


def run(args: argparse.Namespace) -> int:
    os.environ["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))
    report = Report(args, COLUMNS)
    for name in HEADS:
        report.add(compare(name, args))
    return 0
