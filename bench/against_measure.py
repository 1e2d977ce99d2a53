"""Checks `hone measure` against a C program that links two built libraries and times them."""

import argparse
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.hone import Hone
from bench.report import Column, Report, microseconds
from bench.rows import ROOT
from bench.sides import median_ratio

ALLOWED = 0.15
SIZE = 256
# The libraries that harness/two_libraries.c names, and their workloads.
LIBRARIES = {
    "product": ["matmul", f"M={SIZE}", f"N={SIZE}", f"K={SIZE}"],
    "rows": ["softmax", f"M={SIZE}", f"N={SIZE}"],
}
COLUMNS = [
    Column("cores", "cores", 5),
    Column("just before", "before", -13),
    Column("workload", "workload", -8),
    microseconds("measure us", "measure_seconds"),
    microseconds("program us", "program_seconds"),
    Column("ratio", "ratio", 5, ".2f"),
    Column(f"within {ALLOWED:.0%}", "within", -1),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trials", type=int, default=20, help="to tune each library with")
    parser.add_argument("--rounds", type=int, default=10, help="alternations in each situation")


def compare(cores: list[int], folder: Path, args: argparse.Namespace, report: Report) -> None:
    taskset = ("taskset", "--cpu-list", ",".join(map(str, cores)))
    hone = Hone(str(folder / "hone.db"), taskset)
    chosen = {}
    for name, workload in LIBRARIES.items():
        hone("tune", *workload, "--trials", args.trials)
        chosen[name] = [*workload, "--record", hone("best", *workload)[0]["id"]]
        hone("build", *chosen[name], "-o", folder, "--name", name)
    program = folder / "two_libraries"
    source = ROOT / "bench" / "harness" / "two_libraries.c"
    flags = [f"-DSIZE={SIZE}", f"-I{folder}", f"-L{folder}", f"-Wl,-rpath,{folder}"]
    libraries = [f"-l{name}" for name in LIBRARIES]
    subprocess.run(["cc", "-O2", *flags, source, *libraries, "-o", program], check=True)

    situations: dict[str, Callable[[], object]] = {
        "nothing": lambda: None,
        "a build": lambda: hone("build", "layer_norm", "-o", folder, "--name", "other"),
        "a 256 MB fill": lambda: np.ones(256 << 20, np.uint8),
    }
    for before, disturb in situations.items():
        for name, workload in chosen.items():
            measured, called = [], []
            for _ in range(args.rounds):
                disturb()
                measured.append(hone("measure", *workload)[-1]["seconds"])
                disturb()
                called.append(float(subprocess.check_output([*taskset, program, name])))
            ratio = median_ratio(measured, called)
            situation = {"cores": len(cores), "before": before, "workload": workload[0]}
            report.add(
                situation
                | {"measure_seconds": statistics.median(measured)}
                | {"program_seconds": statistics.median(called)}
                | {"ratio": ratio, "within": abs(ratio - 1) <= ALLOWED}
            )


def run(args: argparse.Namespace) -> int:
    report = Report(args, COLUMNS)
    cores = sorted(os.sched_getaffinity(0))
    for count in sorted({len(cores), 1}, reverse=True):
        with tempfile.TemporaryDirectory(prefix="hone-bench-") as folder:
            compare(cores[:count], Path(folder), args, report)
    return sum(not result["within"] for result in report.results)
