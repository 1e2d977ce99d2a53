"""Tunes each row with several strategies and seeds, and sets each kernel against the best known."""

import argparse
import contextlib
import statistics
from pathlib import Path

from bench import hone
from bench.report import Column, Report, Result
from bench.rows import Row, read_rows
from bench.sides import alternate, arena_for, check_agreement, median_ratio

DEFAULT_ROWS = ["GMM", "C1D", "DEP", "SFM"]
STRATEGIES = ["learned", "analytic", "random"]

COLUMNS = [
    Column("row", "row", -14),
    *(
        Column(f"{name} {of}", f"{name}_{of}", len(name) + 6, ".3f")
        for name in STRATEGIES
        for of in ("mean", "worst")
    ),
    Column("accuracy", "cost_model_accuracy", 8, ".2f"),
    Column("on random", "cost_model_accuracy_on_random", 9, ".2f"),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--known", type=Path, help="a folder of libROW.so from longer tunings")


def compare(row: Row, args: argparse.Namespace) -> Result:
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
            for name in STRATEGIES
        }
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
    for name in STRATEGIES:
        runs = [(name, seed) for seed in range(args.seeds)]
        times = [median_ratio(sides[run].times, best.times) for run in runs]
        result |= {name: times, f"{name}_mean": statistics.mean(times), f"{name}_worst": max(times)}
        accuracy[name] = statistics.mean(libraries[run].cost_model_accuracy for run in runs)
    return result | {
        "cost_model_accuracy": accuracy["learned"],
        "cost_model_accuracy_on_random": accuracy["random"],
    }


def run(args: argparse.Namespace) -> int:
    report = Report(args, COLUMNS)
    rows = read_rows(args.suite, args.rows, DEFAULT_ROWS)
    report.add_rows(rows, lambda row: compare(row, args))
    return report.failures
