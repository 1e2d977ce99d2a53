"""Times whole models beside ONNX Runtime, OpenVINO and ncnn, at the same arithmetic."""

import argparse
import contextlib
import statistics
import sys
import tempfile
from pathlib import Path

from bench import hone, model_rows, runtimes
from bench.against_vendors import FMA_FLOPS
from bench.report import Column, Report, Result
from bench.rows import BenchError, Row, positive, read_workload
from bench.runtimes import ONNX_RUNTIME, RUNTIMES, Runtime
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

TITLES = {"hone": "hone"} | {runtime.key: runtime.title for runtime in RUNTIMES}

MODEL = Column("model", "row", -16)
SPEEDS = [Column(field, field, 7, ".2f") for field in ("speed", "lowest", "highest")]
RUN_COLUMNS = [
    MODEL,
    Column("run", "run", 3),
    *(Column(f"{t} ms", f"{k}_seconds", max(8, len(t) + 3), ".2f", 1e3) for k, t in TITLES.items()),
    SPEEDS[0],
    Column("limit GFLOP/s", "limit_flops_per_second", 13, ".0f", 1e-9),
]
SIDE_COLUMNS = [
    MODEL,
    Column("side", "side", -30),
    Column("ms", "seconds", 8, ".2f", 1e3),
    *SPEEDS,
    Column("of limit", "share", 8, ".0%"),
    Column("error", "error", 7, ".1e"),
    Column("peak MB", "peak_bytes", 7, ".0f", 1e-6),
]
MODEL_COLUMNS = [
    MODEL,
    *SPEEDS,
    Column("fastest peer", "peer", -12),
    Column("build s", "build_seconds", 7, ".1f"),
    Column("trials", "trials", 6),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(rounds=7, turn=0.12)
    parser.add_argument("--runs", type=positive, default=3, help="passes over all the models")
    hone.add_arguments(parser)


def flops_of(row: Row) -> float:
    """Two for each term of a sum of products."""
    with tempfile.TemporaryDirectory(prefix="hone-bench-") as folder:
        file, flops = Path(folder) / "task.hone", 0.0
        for task in hone.Hone(f"{folder}/hone.db")("tasks", row.file, *row.settings):
            file.write_text(task["workload"]["source"])
            flops += task["weight"] * read_workload(row.name, file, []).flops
        return flops


def spread(speeds: list[float]) -> Result:
    return {"speed": statistics.median(speeds), "lowest": min(speeds), "highest": max(speeds)}


class Comparison:
    """One model's library, which is tuned and built once, and its runs beside the peers."""

    def __init__(self, row: Row, args: argparse.Namespace, stack: contextlib.ExitStack):
        self._args = args
        self._row = model_rows.with_arguments(row)
        quantised = model_rows.is_quantised(row)
        self._rounded = quantised or args.math == "bf16"
        self._flops = 0.0 if self._rounded else flops_of(row)  # The FMA limit is that of f32.
        self._peers = runtimes.peers_at(args.math, quantised)
        self._library = stack.enter_context(hone.library_for(row, args))
        self._reference: Side | None = None  # ONNX Runtime. Its outputs outlive its process.
        self._runs: list[Result] = []

    def run(self) -> Result:
        """Starts every side afresh, and times them all in one alternation."""
        with arena_for(self._row, self._args.threads) as arena:
            ours = arena.start_library(self._library.path, f"weights={self._library.weights}")
            reference = self._reference or runtimes.start(ONNX_RUNTIME, arena, "ieee")
            check_agreement([reference, ours], self._rounded)
            peers = self._start_peers(arena, reference)
            self._reference = reference
            sides = {"hone": ours} | {runtime.key: side for runtime, side in peers.items()}
            fma = arena.require([HARNESS / "limits_side", f"fma_flops={FMA_FLOPS:.0f}", "repeat=1"])
            turns = dict.fromkeys(sides.values(), self._args.turn) | {fma: 0.01}
            disturbed = alternate(turns, self._args.rounds)
            peaks = {"hone": ours.peak_bytes()}
            peaks |= {r.key: side.peak_bytes() - r.idle_bytes for r, side in peers.items()}

        result: Result = {
            "run": len(self._runs) + 1,
            "math": self._args.math,
            "threads": self._args.threads,
            "disturbed": disturbed,
            "speed": min(median_ratio(side.times, ours.times) for side in peers.values()),
            "flops": self._flops,
            "limit_flops_per_second": FMA_FLOPS / fma.seconds,
        }
        least = [seconds * self._flops / FMA_FLOPS for seconds in fma.times]
        for key, side in sides.items():
            result |= {
                key: side.name,
                f"{key}_seconds": side.seconds,
                f"{key}_samples": side.times,
                f"{key}_speed": median_ratio(side.times, ours.times),
                f"{key}_share": median_ratio(least, side.times),
                f"{key}_error": largest_error(side, reference),
                f"{key}_peak_bytes": peaks[key],
            }
        self._runs.append(result)
        return result

    def _start_peers(self, arena: Arena, reference: Side) -> dict[Runtime, Side]:
        """A peer that cannot take the model, or gets it wrong, is reported and left out."""
        sides = {}
        for runtime in self._peers:
            if runtime is ONNX_RUNTIME and not self._reference:
                sides[runtime] = reference  # It was started in this arena.
                continue
            try:
                side = runtimes.start(runtime, arena, self._args.math)
                check_agreement([reference, side], self._rounded)
                sides[runtime] = side
            except BenchError as error:
                print(f"{self._row.name}: without {runtime.title}: {error}", file=sys.stderr)
        self._peers = list(sides)
        if not sides:
            raise BenchError(f"no peer computes it at --math {self._args.math}")
        return sides

    def _values(self, field: str) -> list[float]:
        return [run[field] for run in self._runs]

    def sides(self) -> list[Result]:
        """Each side's figures over all the runs."""
        return [
            {
                "row": self._row.name,
                "side": self._runs[0][key],
                "seconds": statistics.median(self._values(f"{key}_seconds")),
                "share": statistics.median(self._values(f"{key}_share")) or None,
                "error": max(self._values(f"{key}_error")),
                "peak_bytes": max(self._values(f"{key}_peak_bytes")),
            }
            | ({} if key == "hone" else spread(self._values(f"{key}_speed")))
            for key in ["hone", *(runtime.key for runtime in self._peers)]
        ]

    def summary(self) -> Result:
        """The model's figure: in each run, hone's speed against that run's fastest peer."""
        fastest = min(self._peers, key=lambda r: statistics.median(self._values(f"{r.key}_speed")))
        return {
            "row": self._row.name,
            **spread(self._values("speed")),
            "peer": fastest.title,
            "disturbed": any(self._values("disturbed")),
            "build_seconds": self._library.build_seconds,
            "trials": self._library.trials,
        }


def run(args: argparse.Namespace) -> int:
    rows = model_rows.named_rows(args.rows)
    comparisons: dict[int, Comparison] = {}  # By the id of a row, since two may have one name.
    report = Report(args, RUN_COLUMNS)
    with contextlib.ExitStack() as stack:

        def run_once(row: Row) -> Result:
            comparison = comparisons.get(id(row)) or Comparison(row, args, stack)
            comparisons[id(row)] = comparison
            return comparison.run()

        # A model's runs lie as far apart as they can, so that they meet the host in other states.
        for _ in range(args.runs):
            rows = report.add_rows(rows, run_once)

    finished = [comparisons[id(row)] for row in rows]
    report.start_table(SIDE_COLUMNS)
    for comparison in finished:
        for side in comparison.sides():
            report.add(side)
    report.start_table(MODEL_COLUMNS)
    for comparison in finished:
        report.add(comparison.summary())
    report.summarise(f"all models at --math {args.math}", report.results)
    return report.failures
