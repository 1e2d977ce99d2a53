"""Times whole models beside ONNX Runtime with all its optimisations, and the FMA limit."""

import argparse
import contextlib
import dataclasses
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench import hone, model_files
from bench.against_vendors import FMA_FLOPS
from bench.report import Column, Report, Result
from bench.rows import BenchError, Row, Tensor, read_workload
from bench.sides import HARNESS, Side, alternate, arena_for, check_agreement, median_ratio

ONNX_RUNTIME = [sys.executable, "-P", "-m", "bench.onnxruntime_side"]
# The whole numbers that a text model's inputs are drawn from, ends included.
TEXT_INPUTS = {"attention_mask": (1, 1), "token_type_ids": (0, 1)}

COLUMNS = [
    Column("model", "row", -14),
    Column("hone ms", "hone_seconds", 8, ".2f", 1e3),
    Column("ORT ms", "onnxruntime_seconds", 8, ".2f", 1e3),
    Column("speed", "speed", 5, ".2f"),
    Column("hone", "hone_share", 4, ".0%"),
    Column("ORT", "onnxruntime_share", 4, ".0%"),
    Column("of GFLOP/s", "limit_flops_per_second", 10, ".0f", 1e-9),
    Column("hone MB", "hone_peak_bytes", 7, ".0f", 1e-6),
    Column("ORT MB", "onnxruntime_peak_bytes", 6, ".0f", 1e-6),
    Column("error", "error", 7, ".1e"),
    Column("build s", "build_seconds", 7, ".1f"),
    Column("trials", "trials", 6),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(turn=0.3)
    hone.add_arguments(parser)


def named_rows(words: list[str]) -> list[Row]:
    """A word is one of the usual models, an .onnx file, or NAME=VALUE for the file before it."""
    rows: list[Row] = []
    for word in words or model_files.MODELS:
        if word in model_files.MODELS:
            rows.append(Row(word, model_files.fetch(word), model_files.MODELS[word], {}, (), 0))
        elif word.endswith(".onnx"):
            rows.append(Row(Path(word).stem, Path(word).resolve(), (), {}, (), 0))
        elif "=" in word and rows:
            rows[-1] = dataclasses.replace(rows[-1], settings=(*rows[-1].settings, word))
        else:
            raise BenchError(f"{word} is no .onnx file, nor one of {', '.join(model_files.MODELS)}")
    return rows


def arguments_of(row: Row) -> tuple[Tensor, ...]:
    """A file need not state its outputs' shapes, so they are those of a first run."""
    import onnxruntime  # The environment for TVM lacks it.

    from bench.onnxruntime_side import numpy_type

    session = onnxruntime.InferenceSession(row.file)
    sizes = dict(setting.split("=", 1) for setting in row.settings)
    inputs = {
        given.name: np.zeros([int(sizes.get(n, n)) for n in given.shape], numpy_type(given.type))
        for given in session.get_inputs()
    }
    arrays = [("input", TEXT_INPUTS.get(name), array) for name, array in inputs.items()]
    arrays += [("output", None, array) for array in session.run(None, inputs)]
    return tuple(
        Tensor(role, f"{role}{number}", array.dtype.name, array.shape, values)
        for number, (role, values, array) in enumerate(arrays)
    )


def flops_of(row: Row) -> float:
    """Two for each term of a sum of products."""
    with tempfile.TemporaryDirectory(prefix="hone-bench-") as folder:
        file, flops = Path(folder) / "task.hone", 0.0
        for task in hone.Hone(f"{folder}/hone.db")("tasks", row.file, *row.settings):
            file.write_text(task["workload"]["source"])
            flops += task["weight"] * read_workload(row.name, file, []).flops
        return flops


def largest_error(ours: Side, theirs: Side) -> float:
    pairs = zip(ours.outputs, theirs.outputs, strict=True)
    return max(float(abs(a.astype(float) - b).max() / abs(b).max()) for a, b in pairs)


def compare(row: Row, args: argparse.Namespace) -> Result:
    flops = flops_of(row)  # First, so that hone names any dimension that is unbound.
    row = dataclasses.replace(row, tensors=arguments_of(row), flops=flops)
    with contextlib.ExitStack() as stack:
        library = stack.enter_context(hone.library_for(row, args))
        arena = stack.enter_context(arena_for(row, args.threads))
        ours = arena.start_library(library.path, f"weights={library.weights}")
        shapes = ";".join(",".join(map(str, t.shape)) for t in row.tensors)
        model = [f"model={row.file}", f"shapes={shapes}", f"sizes={','.join(row.settings)}"]
        theirs = arena.require([*ONNX_RUNTIME, *model])
        check_agreement([theirs, ours])
        fma = arena.require([HARNESS / "limits_side", f"fma_flops={FMA_FLOPS:.0f}", "repeat=1"])
        disturbed = alternate({ours: args.turn, theirs: args.turn, fma: 0.01}, args.rounds)
        # Python and the loaded packages are not ONNX Runtime's to answer for.
        python_bytes = int(subprocess.check_output(ONNX_RUNTIME))
        peaks = {"hone": ours.peak_bytes(), "onnxruntime": theirs.peak_bytes() - python_bytes}

    least = [seconds * row.flops / FMA_FLOPS for seconds in fma.times]
    result: Result = {
        "threads": args.threads,
        "disturbed": disturbed,
        "speed": median_ratio(theirs.times, ours.times),
        "error": largest_error(ours, theirs),
        "flops": row.flops,
        "limit_flops_per_second": FMA_FLOPS / fma.seconds,
        "trials": library.trials,
        "build_seconds": library.build_seconds,
        "onnxruntime": theirs.name,
    }
    for name, side in {"hone": ours, "onnxruntime": theirs}.items():
        result |= {
            f"{name}_seconds": side.seconds,
            f"{name}_samples": side.times,
            f"{name}_share": median_ratio(least, side.times),
            f"{name}_peak_bytes": peaks[name],
        }
    return result


def run(args: argparse.Namespace) -> int:
    rows = named_rows(args.rows)
    report = Report(args, COLUMNS)
    report.add_rows(rows, lambda row: compare(row, args))
    report.summarise("all models", report.results)
    return report.failures
