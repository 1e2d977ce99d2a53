"""What a call from Python costs: the whole time of a kernel that does next to nothing."""

import argparse
import importlib
import importlib.util
import json
import statistics
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

SOURCE = "input X: f32[2, 8]\ninput Y: f32[2, 8]\noutput Z[i:2, j:8] = X[i, j] + Y[i, j]"
CALLS = 2000
LIMIT_SECONDS = 5e-6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=31, help=f"of {CALLS} calls each")


def seconds_of(statement: str, kernel: Any, ones: Callable[[], Any], rounds: int) -> float:
    names = {"kernel": kernel, "x": ones(), "y": ones(), "z": ones()}
    times = timeit.repeat(statement, globals=names, number=CALLS, repeat=rounds)
    return statistics.median(times) / CALLS


def run(args: argparse.Namespace) -> bool:
    """Whether any call passes the limit. PyTorch is timed where it is installed."""
    with tempfile.TemporaryDirectory() as folder:
        hone = importlib.import_module("hone")
        kernel = hone.load(SOURCE, schedule="default", threads=1, db=f"{folder}/hone.db")
    slowest = 0.0
    for name in filter(importlib.util.find_spec, ["numpy", "torch"]):
        module = importlib.import_module(name)

        def ones(module: Any = module) -> Any:
            return module.ones((2, 8), dtype=module.float32)

        for statement in ["kernel(x, y, out=z)", "kernel(x, y)"]:
            seconds = seconds_of(statement, kernel, ones, args.rounds)
            slowest = max(slowest, seconds)
            row = {"tensors": name, "call": statement, "seconds": seconds}
            print(json.dumps(row) if args.json else f"{name:6}{statement:21}{seconds * 1e6:.2f} us")
    return slowest >= LIMIT_SECONDS
