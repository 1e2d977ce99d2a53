"""Times one library for a range of sizes at points of the range. A workload stands beside a kernel
for just that point and beside the vendors, and a model beside runtimes with dynamic shapes."""

import argparse
import contextlib
import ctypes
import math
import random
import re
import time
from pathlib import Path

from bench import hone, model_files, model_rows, runtimes
from bench.against_vendors import start_vendors
from bench.report import Column, Report, Result, microseconds
from bench.rows import WORKLOADS, BenchError, Row, positive, read_workload
from bench.runtimes import ONNX_RUNTIME, OPENVINO
from bench.sides import Arena, Side, alternate, arena_for, check_agreement, median_ratio

POINT = Column("point", "row", -34)
OURS = microseconds("hone us", "hone_seconds")
WORKLOAD_COLUMNS = [
    POINT,
    OURS,
    Column("of the point's kernel", "kept", 21, ".2f"),
    Column("of the vendor", "speed", 13, ".2f"),
]
MODEL_COLUMNS = [
    POINT,
    OURS,
    *(Column(f"of {r.title}", f"{r.key}_speed", 15, ".2f") for r in (ONNX_RUNTIME, OPENVINO)),
    Column("peak MB", "peak_bytes", 7, ".0f", 1e-6),
    Column(f"{ONNX_RUNTIME.title}'s", "onnxruntime_peak_bytes", 14, ".0f", 1e-6),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(rounds=7)
    parser.add_argument("--points", type=positive, default=20, help="how many to draw at random")
    parser.add_argument("--at", action="append", help="a point in their place, such as B=1,L=24")
    parser.add_argument("--point-time", help="tune each point's own kernel for this long")
    hone.add_arguments(parser)


def ranges_of(library: hone.Library) -> dict[str, tuple[int, int]]:
    """The sizes, in the order in which the library takes them."""
    found = re.findall(r"\* size (\S+) in (\d+)\.\.(\d+)", library.header.read_text())
    if not found:
        raise BenchError("give a range, as NAME=1..512")
    return {name: (int(low), int(high)) for name, low, high in found}


def points_of(ranges: dict[str, tuple[int, int]], args: argparse.Namespace) -> list[dict[str, int]]:
    """Those of --at, or else random ones, with each size uniform on a logarithmic scale."""
    if args.at:
        given = [dict(pair.split("=") for pair in text.split(",")) for text in args.at]
        return [{name: int(point[name]) for name in ranges} for point in given]
    dice = random.Random(args.seed)

    def draw(low: int, high: int) -> int:
        return round(math.exp(dice.uniform(math.log(max(low, 1)), math.log(high))))

    points = [{name: draw(*ends) for name, ends in ranges.items()} for _ in range(args.points)]
    return sorted(points, key=lambda point: math.prod(point.values()))


def create_seconds(library: hone.Library, symbol: str) -> float:
    loaded = ctypes.CDLL(str(library.path))
    create, destroy = loaded[f"{symbol}_create"], loaded[f"{symbol}_destroy"]
    create.restype = ctypes.c_void_p
    start = time.perf_counter()
    handle = create(bytes(library.weights))
    seconds = time.perf_counter() - start
    destroy(ctypes.c_void_p(handle))
    return seconds


def beside_point(arena: Arena, ours: Side, args: argparse.Namespace) -> Result:
    budget = [f"--time={args.point_time}"] if args.point_time else []
    with hone.built(arena.row, args.threads, budget, math=args.math) as library:
        own = arena.start_library(library.path)
    vendors = start_vendors(arena, args.turn)[:1]
    check_agreement([ours, own, *vendors], rounded=args.math == "bf16")
    disturbed = alternate(dict.fromkeys([ours, own, *vendors], args.turn), args.rounds)
    result: Result = {"disturbed": disturbed, "kept": median_ratio(own.times, ours.times)}
    return result | {"speed": median_ratio(vendors[0].times, ours.times) if vendors else None}


def beside_runtimes(arena: Arena, ours: Side, args: argparse.Namespace) -> Result:
    peers = {r: runtimes.start(r, arena, args.math, dynamic=True) for r in (ONNX_RUNTIME, OPENVINO)}
    check_agreement([*peers.values(), ours], rounded=args.math == "bf16")
    disturbed = alternate(dict.fromkeys([ours, *peers.values()], args.turn), args.rounds)
    speeds = {f"{r.key}_speed": median_ratio(side.times, ours.times) for r, side in peers.items()}
    return speeds | {
        "disturbed": disturbed,
        "speed": min(speeds.values()),
        "peak_bytes": ours.peak_bytes(),
        "onnxruntime_peak_bytes": peers[ONNX_RUNTIME].peak_bytes() - ONNX_RUNTIME.idle_bytes,
    }


def run(args: argparse.Namespace) -> int:
    if not args.rows:
        raise BenchError("name a workload or a model, and give a range, as NAME=1..512")
    name, *settings = args.rows
    is_model = name in model_files.MODELS or name.endswith(".onnx")
    if name in model_files.MODELS:
        file = model_files.fetch(name)
    else:
        file = Path(name).resolve() if Path(name).suffix else WORKLOADS / f"{name}.hone"
    whole = Row(file.stem, file, tuple(settings), {}, (), 0)
    report = Report(args, MODEL_COLUMNS if is_model else WORKLOAD_COLUMNS)
    with contextlib.ExitStack() as stack:
        library = stack.enter_context(hone.library_for(whole, args))
        ranges = ranges_of(library)
        for point in points_of(ranges, args):
            values = [f"{size}={value}" for size, value in point.items()]
            fixed = [word for word in settings if word.partition("=")[0] not in point] + values
            more = [f"at={','.join(map(str, point.values()))}"]
            if is_model:
                row = model_rows.with_arguments(model_rows.model_row(whole.name, file, (*fixed,)))
                more.append(f"weights={library.weights}")
            else:
                row = read_workload(whole.name, file, fixed)
            with arena_for(row, args.threads) as arena:
                ours = arena.start_library(library.path, *more)
                result = (beside_runtimes if is_model else beside_point)(arena, ours, args)
            report.add({"row": " ".join(values), "hone_seconds": ours.seconds} | result)
        report.summarise("of the point's kernel", report.results, "kept")
        report.summarise("of the fastest peer", report.results)
        facts: Result = {"build_seconds": library.build_seconds, "trials": library.trials}
        if is_model:
            facts["create_seconds"] = create_seconds(library, whole.symbol)
        report.start_table([Column(field.replace("_", " "), field, 14, ".4g") for field in facts])
        report.add(facts)
    return report.failures
