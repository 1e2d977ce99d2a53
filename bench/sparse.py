"""Times the built-in product with a CSR matrix beside SciPy's, both called from Python."""

import argparse
import importlib
import statistics
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from bench.report import Column, Report, Result, microseconds
from bench.rows import BenchError, positive

CALLS = 5

COLUMNS = [
    Column("matrix", "row", -14),
    Column("threads", "threads", 7),
    microseconds("hone us", "hone_seconds"),
    microseconds("SciPy us", "scipy_seconds"),
    Column("speed", "speed", 6, ".2f"),
]


def scattered(rows: int, in_a_row: int) -> Any:
    return scipy.sparse.random_array((rows, rows), density=in_a_row / rows, rng=0)


def stencil(side: int) -> Any:
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line)


# Each gives the sparse matrix, and has the number of columns of the dense one.
ROWS: dict[str, tuple[Callable[[], Any], int]] = {
    "short_rows": (lambda: scattered(100_000, 16), 1),
    "long_rows": (lambda: scattered(10_000, 200), 1),
    "stencil": (lambda: stencil(500), 1),
    "features_16": (lambda: scattered(20_000, 16), 16),
    "features_128": (lambda: scattered(5_000, 32), 128),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--threads", type=positive, default=1, help="for hone; SciPy has one")
    parser.add_argument("--time", help="tune each row on its own matrix for this long, such as 10s")
    parser.add_argument("--rounds", type=positive, default=31, help=f"of {CALLS} calls a side")


def compare(name: str, args: argparse.Namespace) -> Result:
    make, columns = ROWS[name]
    matrix = make().tocsr().astype(np.float32)
    x = np.random.default_rng(0).uniform(-1, 1, (matrix.shape[1], columns)).astype(np.float32)
    inputs = {
        "Starts": matrix.indptr.astype(np.int32),
        "Columns": matrix.indices.astype(np.int32),
        "Values": matrix.data,
        "X": x,
    }
    hone = importlib.import_module("hone")
    params = {"M": matrix.shape[0], "K": matrix.shape[1], "N": columns, "Nonzeros": matrix.nnz}
    with tempfile.TemporaryDirectory() as folder:
        options = {"params": params, "threads": args.threads, "db": f"{folder}/hone.db"}
        if args.time:
            hone.tune("csr_matmul", inputs=inputs, time=args.time, progress=False, **options)
        kernel = hone.load("csr_matmul", schedule=None if args.time else "default", **options)
    dense = x[:, 0] if columns == 1 else x
    sides = [lambda: kernel(*inputs.values()), lambda: matrix @ dense]
    if not np.allclose(sides[0]().ravel(), sides[1]().ravel(), atol=1e-4):
        raise BenchError(f"{name}: the two products differ")
    rounds = [
        [timeit.timeit(side, number=CALLS) / CALLS for side in sides] for _ in range(args.rounds)
    ]
    return {
        "row": name,
        "threads": args.threads,
        "hone_seconds": statistics.median(ours for ours, _ in rounds),
        "scipy_seconds": statistics.median(theirs for _, theirs in rounds),
        "speed": statistics.median(theirs / ours for ours, theirs in rounds),
    }


def run(args: argparse.Namespace) -> int:
    if unknown := [name for name in args.rows if name not in ROWS]:
        raise BenchError(f"there is no row {unknown[0]}; there are {', '.join(ROWS)}")
    report = Report(args, COLUMNS)
    for name in args.rows or ROWS:
        report.add(compare(name, args))
    report.summarise("all matrices", report.results)
    return 0
