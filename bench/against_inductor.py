"""Times the back end "hone", untuned, beside Inductor with freezing and max-autotune."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable

from bench import torch_modules
from bench.hone import empty_caches
from bench.report import Column, Report, Result
from bench.rows import BenchError, positive
from bench.sides import TOLERANCES, Side, alternate, median_ratio

COLUMNS = [
    Column("module", "row", -12),
    Column("hone ms", "hone_seconds", 9, ".3f", 1e3),
    Column("Inductor ms", "inductor_seconds", 11, ".3f", 1e3),
    Column("speed", "speed", 6, ".2f"),
    Column("hone first s", "hone_first_seconds", 12, ".1f"),
    Column("Inductor first s", "inductor_first_seconds", 16, ".1f"),
    Column("error", "hone_error", 8, ".1e"),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rows", nargs="*", metavar="MODULE", help=", ".join(torch_modules.TIMED))
    parser.add_argument("--rounds", type=positive, default=15, help="alternations in each row")
    parser.add_argument("--turn", type=float, default=0.3, help="a side's seconds in a round")


def chosen(asked: list[str], known: Iterable[str]) -> list[str]:
    if unknown := set(asked) - set(known):
        raise BenchError(f"there is no module '{min(unknown)}'; there are: {', '.join(known)}")
    return asked or list(known)


def start(name: str, backend: str, folder: str, stack: contextlib.ExitStack) -> tuple[Side, Result]:
    command = ["setpriv", "--pdeathsig", "KILL", sys.executable, "-m", "bench.torch_side"]
    spins = {"OMP_WAIT_POLICY": "active"} if backend == "inductor" else {}
    process = subprocess.Popen(
        [*command, name, backend],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | empty_caches(folder) | spins,
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    assert process.stdout
    if not (line := process.stdout.readline()):
        raise BenchError(f"{backend} ended with status {process.wait()} on {name}")
    facts = {f"{backend}_{key}": value for key, value in json.loads(line).items()}
    return Side(process, backend, []), facts


def compare(name: str, folder: str, rounds: int, turn: float) -> Result:
    with contextlib.ExitStack() as stack:
        ours, our_facts = start(name, "hone", folder, stack)
        theirs, their_facts = start(name, "inductor", folder, stack)
        disturbed = alternate({ours: turn, theirs: turn}, rounds)
        return (
            our_facts
            | their_facts
            | {
                "row": name,
                "hone_seconds": ours.seconds,
                "inductor_seconds": theirs.seconds,
                "speed": median_ratio(theirs.times, ours.times),
                "disturbed": disturbed,
            }
        )


def run(args: argparse.Namespace) -> bool:
    """Returns whether any of hone's results is too far from PyTorch's own."""
    names = chosen(args.rows, torch_modules.TIMED)
    report = Report(args, COLUMNS)
    with tempfile.TemporaryDirectory() as folder:
        # Inductor probes the CPU and compiles its headers once for a machine, which is not counted.
        compare("warm_up", folder, rounds=1, turn=0.01)
        for name in names:
            report.add(compare(name, folder, args.rounds, args.turn))
    report.summarise("Against Inductor", report.results)
    return not all(result["hone_error"] <= TOLERANCES["float32"] for result in report.results)
