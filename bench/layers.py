"""Times single ONNX layers of every family beside ONNX Runtime, to find the slow kinds."""

import argparse
from collections.abc import Mapping

from bench import hone, layer_models, model_rows, runtimes
from bench.report import Column, Report, Result, microseconds
from bench.rows import BenchError, Row
from bench.sides import alternate, arena_for, check_agreement, largest_error, median_ratio

LOWEST_ROWS = 8

COLUMNS = [
    Column("layer", "row", -18),
    microseconds("hone us", "hone_seconds"),
    microseconds("ORT us", "onnxruntime_seconds"),
    Column("speed", "speed", 6, ".2f"),
    Column("error", "error", 7, ".1e"),
    Column("build s", "build_seconds", 7, ".1f"),
]
LOWEST_COLUMNS = [Column("the lowest", "row", -18), COLUMNS[3], Column("file", "file", -1)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    hone.add_arguments(parser)


def compare(row: Row, args: argparse.Namespace) -> Result:
    with hone.library_for(row, args) as library, arena_for(row, args.threads) as arena:
        ours = arena.start_library(library.path, f"weights={library.weights}")
        theirs = runtimes.start(runtimes.ONNX_RUNTIME, arena, args.math)
        check_agreement([theirs, ours], rounded=args.math == "bf16")
        disturbed = alternate({ours: args.turn, theirs: args.turn}, args.rounds)
    return {
        "file": str(row.file),
        "threads": args.threads,
        "disturbed": disturbed,
        "speed": median_ratio(theirs.times, ours.times),
        "error": largest_error(ours, theirs),
        "build_seconds": library.build_seconds,
        "hone_seconds": ours.seconds,
        "hone_samples": ours.times,
        "onnxruntime_seconds": theirs.seconds,
        "onnxruntime_samples": theirs.times,
    }


def time_layers(layers: Mapping[str, layer_models.Layer], args: argparse.Namespace) -> int:
    if unknown := [name for name in args.rows if name not in layers]:
        raise BenchError(f"there is no layer {unknown[0]}; there are {', '.join(layers)}")
    report = Report(args, COLUMNS)
    report.add_rows(
        (model_rows.model_row(name, layers[name].write(name)) for name in args.rows or layers),
        lambda row: compare(model_rows.with_arguments(row, layers[row.name].ranges), args),
    )
    results = sorted(report.results, key=lambda result: result["speed"])
    report.start_table(LOWEST_COLUMNS)
    for result in results[:LOWEST_ROWS]:
        report.add({field: result[field] for field in ("row", "speed", "file")})
    report.summarise("all layers", results)
    return report.failures


def run(args: argparse.Namespace) -> int:
    return time_layers(layer_models.LAYERS, args)
