"""Times each row beside the faster of oneDNN and OpenBLAS, and the machine's limits."""

import argparse
import contextlib
import math

import numpy as np

from bench import hone
from bench.report import Column, Report, Result, microseconds
from bench.rows import Row, read_rows
from bench.sides import (
    HARNESS,
    Arena,
    Side,
    alternate,
    arena_for,
    check_agreement,
    largest_error,
    median_ratio,
)

# Operators that are neither a plain product nor a plain convolution.
OTHERS = {"attention", "conv2d_transpose", "layer_norm", "norm", "softmax"}
# Below this time a vendor may do better without threads, so that is tried too.
SMALL_SECONDS = 100e-6
FMA_FLOPS = 1e8
MEMORY_BYTES = 8 << 20

COLUMNS = [
    Column("row", "row", -14),
    microseconds("hone us", "hone_seconds"),
    microseconds("vendor us", "vendor_seconds"),
    Column("speed", "speed", 5, ".2f"),
    Column("hone", "hone_share", 4, ".0%"),
    Column("vendor", "vendor_share", 6, ".0%"),
    Column("of limit", "limit", -16),
    Column("error", "error", 7, ".1e"),
    Column("trials", "trials", 6),
    Column("vendor's best", "vendor", -1),
]
# Where the columns of --beside go: after the speed.
BESIDE_POSITION = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--vendors-only", action="store_true", help="leave hone out")
    parser.add_argument(
        "--beside", choices=hone.LEVELS, help="also time hone at this level, with the same budget"
    )
    hone.add_arguments(parser)


def start_vendors(arena: Arena, turn: float) -> list[Side]:
    """Each library at its best number of threads, fastest first, after a short alternation."""
    sides = []
    for program in ("onednn_side", "openblas_side"):
        if side := arena.start([HARNESS / program]):
            sides.append(side)
            side.take_turn(turn / 3)
            if side.seconds < SMALL_SECONDS and arena.threads > 1:
                sides += filter(None, [arena.start([HARNESS / program], threads=1)])
    if len(sides) > 1:
        alternate(dict.fromkeys(sides, turn / 2), rounds=3)
    return sorted(sides, key=lambda side: side.seconds)


class Limits:
    """The least time that the row's arithmetic, and its memory traffic, can take."""

    def __init__(self, arena: Arena):
        self._row = row = arena.row
        self._bytes = sum(math.prod(t.shape) * np.dtype(t.dtype).itemsize for t in row.tensors)
        self._repeat = math.ceil(MEMORY_BYTES / self._bytes)
        program = HARNESS / "limits_side"
        self._fma = arena.require([program, f"fma_flops={FMA_FLOPS:.0f}", "repeat=1"])
        self._memory = arena.require([program, f"repeat={self._repeat}"])
        self.sides = [self._fma, self._memory]

    def describe(self, sides: dict[str, Side]) -> Result:
        """Call this once `sides` and the limits' own have been timed in one alternation."""
        flops_per_second = FMA_FLOPS / self._fma.seconds
        bytes_per_second = self._bytes * self._repeat / self._memory.seconds
        result: Result = {
            "flops": self._row.flops,
            "bytes": self._bytes,
            "limit_flops_per_second": flops_per_second,
            "limit_bytes_per_second": bytes_per_second,
        }
        if self._row.tensors[0].dtype not in ("float16", "float32"):
            return result  # The FMA limit is that of 32-bit floats.
        if self._row.flops / flops_per_second > self._bytes / bytes_per_second:
            result["limit"] = f"{flops_per_second / 1e9:.0f} GFLOP/s"
            least = [seconds * self._row.flops / FMA_FLOPS for seconds in self._fma.times]
        else:
            result["limit"] = f"{bytes_per_second / 1e9:.0f} GB/s"
            least = [seconds / self._repeat for seconds in self._memory.times]
        return result | {f"{k}_share": median_ratio(least, side.times) for k, side in sides.items()}


def compare(row: Row, args: argparse.Namespace) -> Result:
    group = "others" if row.operator in OTHERS else "products and convolutions"
    result: Result = {"group": row.group or group, "math": args.math, "threads": args.threads}
    with contextlib.ExitStack() as stack:
        sides = {}
        library = None if args.vendors_only else stack.enter_context(hone.library_for(row, args))
        beside = None
        if library and args.beside:
            beside = stack.enter_context(hone.library_for(row, hone.at_level(args, args.beside)))
        arena = stack.enter_context(arena_for(row, args.threads))
        if library:
            sides["hone"] = arena.start_library(library.path)
            result |= {"trials": library.trials, "tuning_seconds": library.tuning_seconds}
        if beside:
            sides["beside"] = arena.start_library(beside.path)
        vendors = start_vendors(arena, args.turn)
        check_agreement([*sides.values(), *vendors], rounded="bf16" in (args.math, args.beside))
        close = [side for side in vendors if side.seconds < 1.3 * vendors[0].seconds]
        limits = Limits(arena)
        turns = dict.fromkeys([*sides.values(), *close], args.turn)
        turns |= dict.fromkeys(limits.sides, args.turn / 4)
        result["disturbed"] = alternate(turns, args.rounds)

    if close:
        sides["vendor"] = min(close, key=lambda side: side.seconds)
        result["vendor"] = sides["vendor"].name
        result["vendors"] = {side.name: side.seconds for side in vendors}
    if library and close:
        result["speed"] = median_ratio(sides["vendor"].times, sides["hone"].times)
        result["error"] = largest_error(sides["hone"], sides["vendor"])
    if beside:
        result["gain"] = median_ratio(sides["beside"].times, sides["hone"].times)
    for name, side in sides.items():
        result |= {f"{name}_seconds": side.seconds, f"{name}_samples": side.times}
    return result | limits.describe(sides)


def run(args: argparse.Namespace) -> int:
    rows = read_rows(args.suite, args.rows)
    beside = [microseconds(f"{args.beside} us", "beside_seconds"), Column("gain", "gain", 5, ".2f")]
    columns = COLUMNS[:BESIDE_POSITION] + beside * bool(args.beside) + COLUMNS[BESIDE_POSITION:]
    report = Report(args, columns)
    report.add_rows(rows, lambda row: compare(row, args))
    for group in sorted({result["group"] for result in report.results}, reverse=True):
        report.summarise(group, (result for result in report.results if result["group"] == group))
    report.summarise("all rows", report.results)
    report.summarise(f"gain over {args.beside}", report.results, "gain")
    return report.failures
