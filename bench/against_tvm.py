"""Tunes each row with TVM's MetaSchedule and with hone, and times the two kernels side by side."""

import argparse
import hashlib
import json
import math
import subprocess
import sys
from datetime import datetime
from pathlib import Path

from bench import hone
from bench.report import Column, Report, Result, microseconds
from bench.rows import ROOT, BenchError, Row, read_rows
from bench.sides import alternate, arena_for, check_agreement, environment, median_ratio, settings

DEFAULT_ROWS = ["C1D", "C2D", "GMM", "GRP", "DEP", "T2D", "SFM", "TBG"]
PEER = [sys.executable, "-m", "bench.metaschedule"]

COLUMNS = [
    Column("row", "row", -14),
    microseconds("hone us", "hone_seconds"),
    microseconds("TVM us", "tvm_seconds"),
    Column("speed", "speed", 5, ".2f"),
    Column("hone trials", "hone_trials", 11),
    Column("seconds", "hone_tuning_seconds", 7, ".0f"),
    Column("a minute", "hone_trials_per_minute", 8, ".0f"),
    Column("TVM trials", "tvm_trials", 10),
    Column("seconds", "tvm_tuning_seconds", 7, ".0f"),
    Column("a minute", "tvm_trials_per_minute", 8, ".0f"),
]

Curve = list[tuple[float, float]]  # The tuning time of each gain, and the seconds a call after it.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tvm-trials", type=int, default=1000)
    parser.add_argument("--tvm-only", action="store_true", help="only make the missing runs")
    parser.add_argument(
        "--runs",
        type=Path,
        default=ROOT / ".cache" / "tvm-runs",
        help="where MetaSchedule's runs are kept; one that is there is timed again, not repeated",
    )
    parser.add_argument("--plot", type=Path, default=Path("tuning.png"), help=".png, .svg or .pdf")
    hone.add_arguments(parser)


def kept_run(row: Row, args: argparse.Namespace) -> Path:
    words = [*settings(row, args.threads), f"trials={args.tvm_trials}", f"seed={args.seed}"]
    processor = Path("/proc/cpuinfo").read_text().partition("stepping")[0]
    versions = (ROOT / "bench" / "requirements-tvm.txt").read_text()
    digest = hashlib.sha256(repr((words, processor, versions)).encode()).hexdigest()[:12]
    folder: Path = args.runs / f"{row.symbol}-{args.tvm_trials}-{digest}"
    if not (folder / "run.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        log = folder / "log.txt"
        print(f"{row.name}: MetaSchedule is tuning; see {log}", file=sys.stderr, flush=True)
        with log.open("w") as output:
            status = subprocess.call(
                [*PEER, "tune", folder, *words],
                stdout=output,
                stderr=output,
                env=environment(PEER, args.threads),
            )
        if status != 0:
            last = "".join(log.read_text().splitlines()[-1:])
            raise BenchError(f"MetaSchedule exited with {status}: {last}")
    return folder


def describe(tuner: str, trials: int, seconds: float, times: Curve) -> Result:
    curve: Curve = []
    for when, time in sorted(times):
        if not curve or time < curve[-1][1]:
            curve.append((when, time))
    return {
        f"{tuner}_trials": trials,
        f"{tuner}_tuning_seconds": seconds,
        f"{tuner}_trials_per_minute": 60 * trials / seconds,
        f"{tuner}_curve": curve,
    }


def describe_hone(row: Row, library: hone.Library) -> Result:
    if not (library.hone and library.trials):
        return {}
    times = []
    for record in library.hone("records", row.file, *row.settings):
        when = datetime.fromisoformat(record["create_time"]).timestamp() - library.tuning_start
        if record["outcome"] == "OUTCOME_OK" and when > 0:
            times.append((when, record["ranked_seconds"] or record["seconds"]))
    return describe("hone", library.trials, library.tuning_seconds, times)


def compare(row: Row, args: argparse.Namespace) -> Result:
    folder = kept_run(row, args)
    kept = json.loads((folder / "run.json").read_text())
    times = [(when, seconds) for when, seconds in kept["trials"] if seconds]
    result = describe("tvm", len(kept["trials"]), kept["seconds"], times)
    if args.tvm_only:
        return result
    with hone.library_for(row, args) as library, arena_for(row, args.threads) as arena:
        ours = arena.start_library(library.path)
        theirs = arena.require([*PEER, "serve", folder])
        check_agreement([ours, theirs])
        result["disturbed"] = alternate({ours: args.turn, theirs: args.turn}, args.rounds)
        result |= {"hone_seconds": ours.seconds, "tvm_seconds": theirs.seconds}
        result["speed"] = median_ratio(theirs.times, ours.times)
        return result | describe_hone(row, library)


def plot(results: list[Result], path: Path) -> None:
    """A line is what the tuner itself measured; its last dot is the time in alternation."""
    from matplotlib.figure import Figure  # Only this command's environment has it.

    columns = min(4, len(results))
    rows = math.ceil(len(results) / columns)
    figure = Figure(figsize=(3.6 * columns + 0.6, 3 * rows + 0.4), layout="constrained")
    for index, result in enumerate(results, 1):
        axes = figure.add_subplot(rows, columns, index, xscale="log", yscale="log")
        axes.set_title(result["row"])
        for tuner, label, colour in (("hone", "hone", "C0"), ("tvm", "MetaSchedule", "C1")):
            if curve := result.get(f"{tuner}_curve"):
                end = result[f"{tuner}_tuning_seconds"]
                whens, times = zip(*curve, (end, curve[-1][1]), strict=True)
                axes.step(whens, [1e6 * t for t in times], colour, where="post", label=label)
                axes.plot(end, 1e6 * result.get(f"{tuner}_seconds", math.nan), colour + "o")
    figure.axes[0].legend()
    figure.supxlabel("tuning time, s")
    figure.supylabel("best time per call, µs")
    figure.savefig(path)
    print(f"wrote {path}", file=sys.stderr)


def run(args: argparse.Namespace) -> int:
    rows = read_rows(args.suite, args.rows, DEFAULT_ROWS)
    report = Report(args, COLUMNS)
    report.add_rows(rows, lambda row: compare(row, args))
    report.summarise("all rows", report.results)
    if report.results and not args.tvm_only:
        plot(report.results, args.plot)
    return report.failures
