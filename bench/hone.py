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
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.rows import BIN, BenchError, Row

LEVELS = ["ieee", "fast", "bf16"]


def run_json(prefix: tuple[str, ...], command: str, *arguments: object) -> list[dict[str, Any]]:
    """What a command prints with --json."""
    words = [*prefix, BIN / "hone", command, *arguments, "--json"]
    environment = {name: value for name, value in os.environ.items() if name != "HONE_SERVER"}
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=environment)
    if result.returncode != 0:
        reason = "\n".join(result.stderr.splitlines()[-10:])
        raise BenchError(f"hone {command} exited with {result.returncode}:\n{reason}")
    return [json.loads(line) for line in result.stdout.splitlines()]


def empty_caches(folder: str) -> dict[str, str]:
    """Returns the variables under which neither hone nor Inductor finds earlier work."""
    return {
        "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
        "HONE_CACHE_DIR": f"{folder}/hone",
        "HONE_DB": "",
        "HONE_SERVER": "",
        "XDG_DATA_HOME": folder,
    }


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
    cost_model_accuracy: float = 0
    build_seconds: float | None = None

    @property
    def header(self) -> Path:
        return self.weights.with_suffix(".h")

    @property
    def weights(self) -> Path:
        """A model's."""
        return self.path.with_name(self.path.stem.removeprefix("lib") + ".weights")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "hone's kernel", "By default the untuned schedule; a tuning starts from an empty database."
    )
    group.add_argument("--math", choices=LEVELS, default="ieee", help="the level of arithmetic")
    group.add_argument("--time", help="tune each row for this long, such as 30s; 0 for no tuning")
    group.add_argument("--trials", type=int, help="tune each row for this many trials")
    group.add_argument("--seed", type=int, default=0)
    group.add_argument("--search", help="the strategy to tune with")
    group.add_argument("--schedule", type=Path, help="build this schedule, or tune this template")
    group.add_argument("--db", help="use this database and its best records")
    group.add_argument("--keep", type=Path, help="copy each row's library and database here")
    group.add_argument("--library", type=Path, help="time this folder's libROW.so; build nothing")


def _flags(args: argparse.Namespace, *names: str) -> list[str]:
    return [f"--{name}={vars(args)[name]}" for name in names if vars(args)[name] is not None]


def library_in(folder: Path, row: Row) -> Path:
    return (folder / f"lib{row.symbol}.so").resolve()


@contextlib.contextmanager
def built(
    row: Row,
    threads: int,
    budget: Sequence[str],
    choice: Sequence[str] = (),
    db: str | None = None,
    math: str = "ieee",
) -> Iterator[Library]:
    """Tunes the row if there is a `budget` of flags, and builds it in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="hone-bench-") as temporary:
        folder = Path(temporary)
        hone = Hone(db or str(folder / "hone.db"))
        workload = [row.file, *row.settings, "--threads", threads]
        if math != "ieee":  # $HONE_BIN may name a version that has no such flag.
            workload += ["--math", math]
        library = Library(library_in(folder, row), hone, tuning_start=time.time())
        if budget:
            job = hone("tune", *workload, *budget, *choice)[-1]
            library = replace(
                library,
                trials=job["trials_done"],
                tuning_seconds=time.time() - library.tuning_start,
                cost_model_accuracy=job["progress"][0]["cost_model_accuracy"],
            )
            choice = ["--strict"]
        before = time.monotonic()
        hone("build", *workload, *choice, "-o", folder, "--name", row.symbol)
        yield replace(library, build_seconds=time.monotonic() - before)


@contextlib.contextmanager
def library_for(row: Row, args: argparse.Namespace) -> Iterator[Library]:
    """The library that the flags of `add_arguments` ask for."""
    if args.library:
        yield Library(library_in(args.library, row))
        return
    tuned = args.time not in (None, "0") or args.trials
    budget = _flags(args, "time", "trials", "seed", "search") if tuned else []
    with built(row, args.threads, budget, _flags(args, "schedule"), args.db, args.math) as library:
        if args.keep:
            args.keep.mkdir(parents=True, exist_ok=True)
            for kept in filter(Path.exists, [library.path, library.weights, library.header]):
                shutil.copy(kept, args.keep)
            if library.hone and not args.db:
                _copy_database(library.hone.database, args.keep / f"{row.symbol}.db")
        yield library


def at_level(args: argparse.Namespace, math: str) -> argparse.Namespace:
    """The same flags for a second library, whose files are kept in a folder named for its level."""
    folders = {name: vars(args)[name] / math for name in ("keep", "library") if vars(args)[name]}
    return argparse.Namespace(**vars(args) | folders | {"math": math, "schedule": None})


def _copy_database(source: str, destination: Path) -> None:
    with (
        contextlib.closing(sqlite3.connect(source)) as old,
        contextlib.closing(sqlite3.connect(destination)) as new,
    ):
        old.backup(new)
