"""Counts what the default CUDA kernels would cost a GPU, from their machine code and an emulation.

It needs NVRTC and no GPU. A row fails if it is over one of the limits."""

import argparse
import json
import subprocess
from functools import partial
from pathlib import Path

from bench.report import Column, Report, Result
from bench.rows import ROOT, WORKLOADS, BenchError, Row, positive, read_rows

PROGRAM = ROOT / "build" / "bench_bin" / "cuda_counts"
SUITES = [WORKLOADS / "suite.txt", ROOT / "bench" / "tensor_cores.txt"]
# The machine code is read only for these.
CAPABILITIES = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90"]
LIMITS = {"bank_conflicts": 0, "store_sectors": 1.25, "spilled_bytes": 0, "after_barrier": 12}
COLUMNS = [
    Column("row", "row", -14),
    Column("gpu", "gpu", -5),
    Column("launches", "launches", 8),
    Column("registers", "registers", 9),
    Column("spilled", "spilled_bytes", 7),
    Column("conflicts", "bank_conflicts", 9),
    Column("loads", "load_sectors", 5, ".2f"),
    Column("stores", "store_sectors", 6, ".2f"),
    Column("loop", "instructions", 4),
    Column("products", "products", 8),
    Column("after barrier", "after_barrier", 13),
    Column("", "verdict", -1),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rows", nargs="*", metavar="ROW", help="names from the suites")
    parser.add_argument("--suite", type=Path, action="append", help="may be given several times")
    parser.add_argument("--gpu", action="append", choices=CAPABILITIES, help="sm_80 and sm_90")
    parser.add_argument("--math", choices=["ieee", "fast", "tf32", "bf16"], default="ieee")
    parser.add_argument("--blocks", type=positive, default=4, help="to emulate of each launch")


def count(args: argparse.Namespace, gpu: str, row: Row) -> Result:
    target = f"cuda:{gpu}:math={args.math}"
    done = subprocess.run(
        [PROGRAM, target, str(args.blocks), *row.settings],
        input=row.file.read_text(encoding="utf-8-sig"),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise BenchError(done.stderr.strip() or f"the counting ended with {done.returncode}")
    counts: Result = json.loads(done.stdout)
    over = [field for field, limit in LIMITS.items() if counts.get(field, 0) > limit]
    return counts | {"gpu": gpu, "verdict": f"OVER: {', '.join(over)}" if over else ""}


def run(args: argparse.Namespace) -> bool:
    known = {row.name: row for suite in args.suite or SUITES for row in read_rows(suite, [])}
    if unknown := [name for name in args.rows if name not in known]:
        raise BenchError(f"there is no row {', '.join(unknown)}; there are {', '.join(known)}")
    report = Report(args, COLUMNS)
    for gpu in args.gpu or ["sm_80", "sm_90"]:
        report.add_rows([known[name] for name in args.rows or known], partial(count, args, gpu))
    return report.failures > 0 or any(result["verdict"] for result in report.results)
