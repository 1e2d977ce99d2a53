"""Checks torch.compile's back end "hone" on many architectures, and finds its share of the work."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable

import torch

from bench import torch_modules
from bench.against_inductor import chosen
from bench.hone import empty_caches
from bench.report import Column, Report, Result
from bench.sides import TOLERANCES

COLUMNS = [
    Column("architecture", "row", -28),
    Column("error", "error", 8, ".1e"),
    Column("share %", "share", 7, ".1f", 100),
    Column("first s", "first_seconds", 7, ".1f"),
]
PROFILED_CALLS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rows", nargs="*", metavar="NAME", help=", ".join(torch_modules.FURTHER))


def seconds_in_pytorch(call: Callable[[], object]) -> float:
    """Returns the least time that a call spends in PyTorch's own operators."""
    times = []
    for _ in range(PROFILED_CALLS):
        with torch.profiler.profile() as profile:
            call()
        operators = [event for event in profile.key_averages() if event.key.startswith("aten::")]
        times.append(1e-6 * sum(event.self_cpu_time_total for event in operators))
    return float(min(times))


def check(name: str) -> Result:
    torch.compiler.reset()
    module, inputs = torch_modules.make(name)
    with torch.no_grad():
        compiled = torch.compile(module, backend="hone")
        start = time.perf_counter()
        compiled(**inputs)
        first = time.perf_counter() - start
        # The back end has compared its kernels with PyTorch on those inputs, so these are others.
        inputs = {
            k: v.flip(-1) if torch.is_tensor(v) and k != "attention_mask" else v
            for k, v in inputs.items()
        }
        error = torch_modules.largest_error(compiled(**inputs), module(**inputs))
        left = seconds_in_pytorch(lambda: compiled(**inputs))
        whole = seconds_in_pytorch(lambda: module(**inputs))
    return {"row": name, "error": error, "share": max(0, 1 - left / whole), "first_seconds": first}


def run(args: argparse.Namespace) -> bool:
    """Returns whether any result is too far from PyTorch's own."""
    names = chosen(args.rows, torch_modules.FURTHER)
    report = Report(args, COLUMNS)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(empty_caches(folder))
        for name in names:
            report.add(check(name))
    return not all(result["error"] <= TOLERANCES["float32"] for result in report.results)
