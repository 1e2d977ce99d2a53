"""Tunes and builds libraries with the `hone` command, as a user would."""

import argparse
import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.rows import BIN, BenchError, Row


def run_json(prefix: tuple[str, ...], command: str, *arguments: object) -> list[dict[str, Any]]:
    """What a command prints with --json."""
    words = [*prefix, BIN / "hone", command, *arguments, "--json"]
    environment = {name: value for name, value in os.environ.items() if name != "HONE_SERVER"}
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=environment)
    if result.returncode != 0:
        reason = "\n".join(result.stderr.splitlines()[-10:])
        raise BenchError(f"hone {command} exited with {result.returncode}:\n{reason}")
    return [json.loads(line) for line in result.stdout.splitlines()]


@dataclass(frozen=True)
class Hone:
    """The command, with private services on one database."""

    database: str
    prefix: tuple[str, ...] = ()  # Such as a taskset command.

    def __call__(self, command: str, *arguments: object) -> list[dict[str, Any]]:
        return run_json(self.prefix, command, *arguments, "--db", self.database)


@dataclass(frozen=True)
class Library:
    path: Path
    hone: Hone | None = None  # On the database that it was built from.
    trials: int = 0
    tuning_start: float = 0  # As time.time() gives it.
    tuning_seconds: float = 0
    build_seconds: float | None = None

    @property
    def weights(self) -> Path:
        """A model's."""
        return self.path.with_name(self.path.stem.removeprefix("lib") + ".weights")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "hone's kernel", "By default the untuned schedule; a tuning starts from an empty database."
    )
    group.add_argument("--time", help="tune each row for this long, such as 30s")
    group.add_argument("--trials", type=int, help="tune each row for this many trials")
    group.add_argument("--seed", type=int, default=0)
    group.add_argument("--search", help="the strategy to tune with")
    group.add_argument("--schedule", type=Path, help="build this schedule, or tune this template")
    group.add_argument("--db", help="use this database and its best records")
    group.add_argument("--keep", type=Path, help="copy each row's library and database here")
    group.add_argument("--library", type=Path, help="time this folder's libROW.so; build nothing")


def _flags(args: argparse.Namespace, *names: str) -> list[str]:
    return [f"--{name}={vars(args)[name]}" for name in names if vars(args)[name] is not None]


@contextlib.contextmanager
def library_for(row: Row, args: argparse.Namespace) -> Iterator[Library]:
    file = f"lib{row.symbol}.so"
    if args.library:
        yield Library((args.library / file).resolve())
        return
    with tempfile.TemporaryDirectory(prefix="hone-bench-") as temporary:
        folder = Path(temporary)
        hone = Hone(args.db or str(folder / "hone.db"))
        workload = [row.file, *row.settings, "--threads", args.threads]
        start, trials, seconds = time.time(), 0, 0.0
        choice = _flags(args, "schedule")
        if args.time or args.trials:
            budget = _flags(args, "time", "trials", "seed", "search")
            job = hone("tune", *workload, *budget, *choice)[-1]
            trials, seconds = job["trials_done"], time.time() - start
            choice = ["--strict"]
        before = time.monotonic()
        hone("build", *workload, *choice, "-o", folder, "--name", row.symbol)
        library = Library(folder / file, hone, trials, start, seconds, time.monotonic() - before)
        if args.keep:
            args.keep.mkdir(parents=True, exist_ok=True)
            for kept in filter(Path.exists, [library.path, library.weights]):
                shutil.copy(kept, args.keep)
            if not args.db:
                _copy_database(hone.database, args.keep / f"{row.symbol}.db")
        yield library


def _copy_database(source: str, destination: Path) -> None:
    with (
        contextlib.closing(sqlite3.connect(source)) as old,
        contextlib.closing(sqlite3.connect(destination)) as new,
    ):
        old.backup(new)
