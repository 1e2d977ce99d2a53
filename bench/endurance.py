"""Runs real daemons through many trials, and fails if what they hold keeps growing."""

import argparse
import contextlib
import dataclasses
import sys
import tempfile
from pathlib import Path

from bench.report import Column, Report, Result
from bench.rows import BIN
from bench.servers import Cluster, usage_of

# Its kernels take a few milliseconds to build and to time.
TINY = "param N = 8\ninput X: f32[N]\noutput Y[i:N] = X[i] * 2\n"
TEMPLATE = "knob F = 1..{trials}\nY: split i by F\n"
# By how much the last quarter's peak may pass that of the first half. A call that is just ending
# may still hold a descriptor, and a child that is being replaced may be missing.
SLACK = {"processes": 0, "descriptors": 2, "megabytes": 8}
COLUMNS = [
    Column("daemon", "daemon", -12),
    Column("trials", "trials", 7),
    Column("MB", "megabytes", 7, ".1f"),
    Column("descriptors", "descriptors", 11),
    Column("processes", "processes", 9),
    Column("threads", "threads", 7),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trials", type=int, default=20_000)
    parser.add_argument("--job-trials", type=int, default=250, help="the budget of each job")
    parser.add_argument(
        "workload",
        nargs="*",
        metavar="WORD",
        help="a workload with a parameter N, and its others, in place of a tiny one and a template",
    )


def _growth(samples: list[Result]) -> list[str]:
    first, last = samples[: max(len(samples) // 2, 1)], samples[len(samples) * 3 // 4 :]
    return [
        f"{samples[0]['daemon']}: {name} grew from {before:.0f} to {after:.0f}"
        for name, slack in SLACK.items()
        if (after := max(s[name] for s in last)) > (before := max(s[name] for s in first)) + slack
    ]


def run(args: argparse.Namespace) -> int:
    report = Report(args, COLUMNS)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "tiny.hone").write_text(TINY)
        (folder / "template").write_text(TEMPLATE.format(trials=args.job_trials))
        tiny = [folder / "tiny.hone", "--schedule", folder / "template", "--search", "grid"]
        cluster = Cluster(folder, stack)
        daemons = {
            "coordinator": cluster.coordinator,
            "builder": cluster.start(BIN / "hone-builder", "--server", cluster.address),
            "runner": cluster.start(BIN / "hone-runner", "--server", cluster.address),
        }
        trials, extent = 0, args.job_trials
        while trials < args.trials:
            extent += 1  # Each job has a workload of its own, as in a cluster's life.
            budget = ("--trials", min(args.job_trials, args.trials - trials))
            (job,) = cluster.hone("tune", *(args.workload or tiny), f"N={extent}", *budget)
            trials += job["trials_done"]
            for name, daemon in daemons.items():
                usage = dataclasses.asdict(usage_of(daemon.process.pid))
                report.add({"daemon": name, "trials": trials} | usage)
    growth = [
        line
        for name in daemons
        for line in _growth([r for r in report.results if r["daemon"] == name])
    ]
    print("\n".join(growth) or "nothing grew", file=sys.stderr)
    return len(growth)
