"""Runs clang-tidy on files in parallel, and remembers which were clean.

A result is keyed by the tool's version, its configuration, the compiler flags, and the contents of
the file and of the project headers that it includes. No path is part of the key, so all checkouts
and build folders share one cache. A header is checked through a source file that includes it.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hone-dev" / "tidy"
TIDY = "clang-tidy-19"
UNUSED = ("-Werror", "-fmacro-prefix-map")
INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


@functools.cache
def contents(path: Path) -> bytes:
    return path.read_bytes()


@functools.cache
def tool_identity() -> bytes:
    version = subprocess.check_output([TIDY, "--version"]).splitlines()[0]
    return version + contents(ROOT / ".clang-tidy")


@dataclass(frozen=True)
class Unit:
    """One entry of a compilation database."""

    source: Path
    build: Path
    flags: tuple[str, ...]

    def inputs(self) -> list[Path]:
        """The source and all that it includes in quotes, found without running a preprocessor."""
        folders = [Path(flag[2:]) for flag in self.flags if flag.startswith("-I")]
        found = [self.source]
        for path in found:
            for name in INCLUDE.findall(contents(path)):
                places = (folder / name.decode() for folder in [path.parent, *folders])
                header = next((place.resolve() for place in places if place.is_file()), None)
                if header and header not in found:
                    found.append(header)
        return found

    def key(self) -> str:
        flags = " ".join(self.flags).replace(str(self.build), "BUILD").replace(str(ROOT), "ROOT")
        digest = hashlib.sha256(tool_identity() + flags.encode())
        for path in self.inputs():
            digest.update(hashlib.sha256(contents(path)).digest())
        return digest.hexdigest()


def load_units(build: Path) -> list[Unit]:
    """Brings the build folder's database and generated headers up to date, and reads it."""
    ninja = ["ninja", "-C", str(build), "--quiet"]
    subprocess.run([*ninja, "build.ninja"], check=True, stdout=subprocess.DEVNULL)
    targets = subprocess.check_output([*ninja, "-t", "targets", "all"], text=True)
    generated = re.findall(r"^cmake_object_order_depends_target_[^:]+", targets, re.MULTILINE)
    subprocess.run([*ninja, *generated], check=True, stdout=subprocess.DEVNULL)
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = tuple(word for word in words[1 : words.index("-o")] if not word.startswith(UNUSED))
        file = Path(entry["file"])
        joined = INCLUDE.findall(contents(file)) if file.parent.name == "Unity" else []
        for source in [Path(name.decode()) for name in joined] or [file]:
            units.append(Unit(source.resolve(), build, flags))
    return units


def select(units: list[Unit], files: set[Path]) -> list[Unit]:
    """The units of the given sources, and one more for each header that those do not include."""
    chosen = list({unit.source: unit for unit in units if unit.source in files}.values())
    left = files.difference(*(unit.inputs() for unit in chosen))
    for unit in sorted(units, key=lambda unit: len(unit.inputs())):
        if not unit.source.is_relative_to(unit.build) and left.intersection(unit.inputs()):
            chosen.append(unit)
            left.difference_update(unit.inputs())
    return chosen


def check(unit: Unit) -> bool:
    stamp = CACHE / unit.key()
    command = [TIDY, "--quiet", str(unit.source), "--", *unit.flags]
    result = subprocess.run(command, cwd=unit.build, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, action="append", required=True, help="a Ninja folder")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    CACHE.mkdir(parents=True, exist_ok=True)
    units = [unit for build in args.build for unit in load_units(build.resolve())]
    chosen = select(units, {file.resolve() for file in args.files})
    stale = [unit for unit in chosen if not (CACHE / unit.key()).exists()]
    print(f"clang-tidy: checking {len(stale)} files; {len(chosen) - len(stale)} known", flush=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        failures = list(pool.map(check, stale)).count(False)
    print(f"clang-tidy: findings in {failures} of {len(chosen)} files")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
