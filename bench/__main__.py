"""The command line of ./dev bench."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from bench.rows import WORKLOADS, BenchError, positive

# Each with its module. Only that one is imported, since the commands need different packages.
COMMANDS = {
    "vendors": "against_vendors",
    "tvm": "against_tvm",
    "search": "searches",
    "spaces": "spaces",
    "trials": "trial_rate",
    "measure": "against_measure",
    "load": "load",
    "endurance": "endurance",
    "models": "against_runtimes",
    "language": "language",
    "layers": "layers",
    "operators": "operators",
    "sparse": "sparse",
    "sizes": "sizes",
    "python": "python_call",
    "reload": "reload",
    "torch": "against_inductor",
    "architectures": "architectures",
    "cuda": "cuda_code",
    "release": "against_release",
}


def add_row_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rows", nargs="*", metavar="ROW", help="names from the suite")
    parser.add_argument("--suite", type=Path, default=WORKLOADS / "suite.txt")
    add_turn_arguments(parser)


def add_turn_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=positive, default=15, help="alternations in each row")
    parser.add_argument("--turn", type=float, default=0.03, help="a side's seconds in a round")


def main(words: list[str]) -> int:
    command = words.pop(0) if words and words[0] in COMMANDS else "vendors"
    module = importlib.import_module(f"bench.{COMMANDS[command]}")
    parser = argparse.ArgumentParser(
        prog=f"./dev bench {command}",
        description=module.__doc__,
        epilog=f"The commands are {', '.join(COMMANDS)}; the first is the default.",
    )
    parser.add_argument("--json", action="store_true", help="JSON lines; the table goes to stderr")
    if command in ("vendors", "tvm", "search", "models", "layers", "operators", "sizes", "release"):
        add_row_arguments(parser)
    elif command == "language":
        add_turn_arguments(parser)
    module.add_arguments(parser)
    try:
        return 1 if module.run(parser.parse_intermixed_args(words)) else 0
    except (BenchError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
