"""Times each row or model beside the library that another version of hone built for it."""

import argparse
import contextlib
from pathlib import Path

from bench import hone, model_files
from bench.model_rows import is_quantised, named_rows, with_arguments
from bench.report import Column, Report, Result, microseconds
from bench.rows import Row, read_rows
from bench.sides import alternate, arena_for, check_agreement, median_ratio

COLUMNS = [
    Column("row", "row", -14),
    microseconds("this us", "hone_seconds"),
    microseconds("other us", "other_seconds"),
    Column("speed", "speed", 5, ".3f"),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--other", type=Path, required=True, help="a folder that the other version's --keep filled"
    )
    hone.add_arguments(parser)


def compare(row: Row, args: argparse.Namespace) -> Result:
    is_model = row.file.suffix == ".onnx"
    rounded = args.math == "bf16" or (is_model and is_quantised(row))
    if is_model:
        row = with_arguments(row)
    with contextlib.ExitStack() as stack:
        libraries = [
            stack.enter_context(hone.library_for(row, args)),
            hone.Library(hone.library_in(args.other, row)),
        ]
        arena = stack.enter_context(arena_for(row, args.threads))
        ours, theirs = (
            arena.start_library(library.path, *[f"weights={library.weights}"] * is_model)
            for library in libraries
        )
        check_agreement([theirs, ours], rounded)
        disturbed = alternate({ours: args.turn, theirs: args.turn}, args.rounds)
    return {
        "disturbed": disturbed,
        "speed": median_ratio(theirs.times, ours.times),
        "hone_seconds": ours.seconds,
        "other_seconds": theirs.seconds,
    }


def run(args: argparse.Namespace) -> int:
    models = any(word in model_files.MODELS or word.endswith(".onnx") for word in args.rows)
    rows = named_rows(args.rows) if models else read_rows(args.suite, args.rows)
    report = Report(args, COLUMNS)
    report.add_rows(rows, lambda row: compare(row, args))
    report.summarise("all rows", report.results)
    return report.failures
