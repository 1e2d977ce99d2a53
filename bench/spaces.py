"""Replays hone's search, and Kernel Tuner's strategies, on recorded search spaces."""

import argparse
import itertools
import math
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.kernel_tuner_side import KernelTuner
from bench.recorded_space import Configuration, RecordedSpace, read_spaces
from bench.replay_side import Records, Replay, Replayer
from bench.report import Column, Report, Result
from bench.rows import positive

ALONE, WITH_RECORDS, MISLED = "hone", "hone+records", "hone+misleading"
PEERS = ["genetic_algorithm", "hybrid_vndx", "adaptive_tabu_greywolf", "bayes_opt"]
RECORDED_TRIALS = 200
MOST_RELATED = 8  # The coordinator gives a search the records of this many other tunings.

COLUMNS = [
    Column("space", "space", -24),
    Column("tuner", "tuner", -22),
    Column("trials", "trials", 6),
    Column("share", "share", 6, ".3f"),
    Column("seeds", "seeds", 5),
    Column("ms a proposal", "proposal_seconds", 13, ".1f", 1e3),
]


def _names(text: str) -> list[str]:
    return text.split(",")


def _counts(text: str) -> list[int]:
    return sorted(set(map(positive, _names(text))))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="has files KERNEL-GPU.json.gz")
    parser.add_argument("--seeds", type=positive, default=20)
    parser.add_argument(
        "--bayes-seeds", type=positive, default=2, help="at most this many for the slow bayes_opt"
    )
    parser.add_argument(
        "--tuners",
        type=_names,
        default=[ALONE, WITH_RECORDS, *PEERS],
        help=f"any of {ALONE}, {WITH_RECORDS}, {MISLED} and Kernel Tuner's strategies, with commas",
    )
    parser.add_argument("--trials", type=_counts, default=[25, 50, 100, 200], help="with commas")


def _misleading(records: Records) -> Records:
    """Returns the same trials with their times in reverse order, so that the slowest looks best."""
    timed = [trial for trial, time in records.times.items() if math.isfinite(time)]
    timed.sort(key=records.times.__getitem__)
    swapped = {a: records.times[b] for a, b in zip(timed, reversed(timed), strict=True)}
    return Records(records.space, {**records.times, **swapped})


def _shares(
    space: RecordedSpace, tuner: str, runs: Sequence[Sequence[Configuration]], budgets: list[int]
) -> Iterator[Result]:
    for trials in budgets:
        share = statistics.mean(space.share(run[:trials]) for run in runs)
        line = {"space": space.name, "tuner": tuner, "trials": trials, "share": share}
        yield line | {"seeds": len(runs)}


def _replay_hone(spaces: list[RecordedSpace], args: argparse.Namespace) -> Iterator[Result]:
    """Gives the lines of hone's tuners for the spaces of one kernel."""
    replayer = Replayer(spaces)
    longest = max(*args.trials, RECORDED_TRIALS)
    alone = {space.name: replayer.replay(space, longest, [[]] * args.seeds) for space in spaces}

    def records_of(space: RecordedSpace, seed: int) -> Records:
        trials = alone[space.name][seed].trials[:RECORDED_TRIALS]
        return Records(space, {trial: space.times[trial] for trial in trials})

    def replay(space: RecordedSpace, tuner: str) -> list[Replay]:
        if tuner == ALONE:
            return alone[space.name]
        others = [other for other in spaces if other is not space][:MOST_RELATED]
        related = [[records_of(other, seed) for other in others] for seed in range(args.seeds)]
        if tuner == MISLED:
            related = [list(map(_misleading, lists)) for lists in related]
        return replayer.replay(space, max(args.trials), related)

    for space, tuner in itertools.product(spaces, (ALONE, WITH_RECORDS, MISLED)):
        if tuner in args.tuners:
            runs = replay(space, tuner)
            cost = {"proposal_seconds": statistics.mean(run.proposal_seconds for run in runs)}
            for line in _shares(space, tuner, [run.trials for run in runs], args.trials):
                yield line | cost


def _replay_peers(
    space: RecordedSpace, peers: list[str], args: argparse.Namespace
) -> Iterator[Result]:
    tuner = KernelTuner(space)
    for peer in peers:
        seeds = min(args.seeds, args.bayes_seeds) if peer == "bayes_opt" else args.seeds
        runs = [tuner.replay(peer, seed, max(args.trials)) for seed in range(seeds)]
        yield from _shares(space, peer, runs, args.trials)


def _print_means(results: list[Result], args: argparse.Namespace) -> None:
    """These are no JSON lines, so that every one of those is about a single space."""
    file = sys.stderr if args.json else sys.stdout
    print(f"\n{'mean over the spaces':24}", *(f"{trials:6}" for trials in args.trials), file=file)
    for tuner in args.tuners:
        own = [result for result in results if result["tuner"] == tuner]
        means = (statistics.mean(r["share"] for r in own if r["trials"] == n) for n in args.trials)
        print(f"{tuner:24}", *(f"{mean:6.3f}" for mean in means), file=file)


def run(args: argparse.Namespace) -> int:
    spaces = read_spaces(args.folder)
    peers = [tuner for tuner in args.tuners if tuner not in (ALONE, WITH_RECORDS, MISLED)]
    report = Report(args, COLUMNS)
    if peers != args.tuners:
        for kernel in dict.fromkeys(space.kernel for space in spaces):
            for line in _replay_hone([space for space in spaces if space.kernel == kernel], args):
                report.add(line)
    for space in spaces if peers else []:
        for line in _replay_peers(space, peers, args):
            report.add(line)
    _print_means(report.results, args)
    return report.failures
