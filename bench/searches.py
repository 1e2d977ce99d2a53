"""Tunes each row with several strategies and seeds, and sets each kernel against the best known."""

import argparse
import contextlib
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench import hone
from bench.report import Column, Report, Result
from bench.rows import Row, read_rows
from bench.sides import alternate, arena_for, check_agreement, median_ratio

DEFAULT_ROWS = ["GMM", "C1D", "DEP", "SFM"]
DEFAULT_STRATEGY = "learned"

HALF = "half"  # This stands for the default strategy's best after half of its trials.


def columns(strategies: list[str]) -> list[Column]:
    return [
        Column("row", "row", -14),
        *(
            Column(f"{name} {of}", f"{name}_{of}", len(name) + 6, ".3f")
            for name in [HALF, *strategies]
            for of in ("mean", "worst")
        ),
        Column("accuracy", "cost_model_accuracy", 8, ".2f"),
        Column("on random", "cost_model_accuracy_on_random", 9, ".2f"),
    ]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--known", type=Path, help="a folder of libROW.so from longer tunings")
    parser.add_argument(
        "--beside",
        type=lambda text: text.split(","),
        default=["analytic", "random"],
        help=f"the strategies to set beside {DEFAULT_STRATEGY}, with commas",
    )


@contextlib.contextmanager
def built_halfway(row: Row, threads: int, tuned: hone.Library) -> Iterator[hone.Library]:
    """Builds the kernel that was a tuning's best after half of its trials."""
    assert tuned.hone
    records = tuned.hone("records", row.file, *row.settings, "--threads", threads)
    # A trial is timed against the best of its moment.
    best = records[len(records) // 2]["reference_id"] or records[0]["id"]
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(next(record["schedule"] for record in records if record["id"] == best))
        file.flush()
        with hone.built(row, threads, [], [f"--schedule={file.name}"]) as library:
            yield library


def compare(row: Row, args: argparse.Namespace) -> Result:
    strategies = [DEFAULT_STRATEGY, *args.beside]
    with contextlib.ExitStack() as stack:
        libraries = {
            (name, seed): stack.enter_context(
                hone.built(
                    row,
                    args.threads,
                    [f"--trials={args.trials}", f"--seed={seed}", f"--search={name}"],
                )
            )
            for seed in range(args.seeds)
            for name in strategies
        }
        for seed in range(args.seeds):
            halfway = built_halfway(row, args.threads, libraries[DEFAULT_STRATEGY, seed])
            libraries[HALF, seed] = stack.enter_context(halfway)
        arena = stack.enter_context(arena_for(row, args.threads))
        sides = {run: arena.start_library(library.path) for run, library in libraries.items()}
        everyone = list(sides.values())
        if args.known:
            everyone.append(arena.start_library(hone.library_in(args.known, row)))
        check_agreement(everyone)
        turns = dict.fromkeys(everyone, args.turn)
        # The best is chosen by other timings than it is compared in, or its luck would count.
        alternate(turns, args.rounds)
        best = min(everyone, key=lambda side: median_ratio(side.times, everyone[0].times))
        result: Result = {"disturbed": alternate(turns, args.rounds)}

    accuracy = {}
    for name in [HALF, *strategies]:
        runs = [(name, seed) for seed in range(args.seeds)]
        times = [median_ratio(sides[run].times, best.times) for run in runs]
        result |= {name: times, f"{name}_mean": statistics.mean(times), f"{name}_worst": max(times)}
        accuracy[name] = statistics.mean(libraries[run].cost_model_accuracy for run in runs)
    return result | {
        "cost_model_accuracy": accuracy[DEFAULT_STRATEGY],
        "cost_model_accuracy_on_random": accuracy.get("random"),
    }


def run(args: argparse.Namespace) -> int:
    report = Report(args, columns([DEFAULT_STRATEGY, *args.beside]))
    rows = read_rows(args.suite, args.rows, DEFAULT_ROWS)
    report.add_rows(rows, lambda row: compare(row, args))
    return report.failures
