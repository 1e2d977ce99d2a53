"""Replays hone's search on a recorded space, through the program in bench/replay."""

import json
import math
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bench.recorded_space import Configuration, RecordedSpace
from bench.rows import ROOT, BenchError

REPLAY = ROOT / "build" / "bench_bin" / "replay"


@dataclass(frozen=True)
class Records:
    """The trials of an earlier tuning, and the space that it searched."""

    space: RecordedSpace
    times: Mapping[Configuration, float]


@dataclass(frozen=True)
class Replay:
    trials: list[Configuration]
    proposal_seconds: float  # All the search's CPU time, over the number of trials.


def _as_integers(values: Iterable[Any]) -> dict[Any, int]:
    """A knob's values are integers. Values of any other kind are numbered in their own order."""
    distinct = set(values)
    if all(isinstance(value, int) and abs(value) < 1 << 62 for value in distinct):
        return {value: int(value) for value in distinct}
    are_numbers = all(isinstance(value, int | float) for value in distinct)
    ordered = sorted(distinct, key=float if are_numbers else json.dumps)
    return {value: number for number, value in enumerate(ordered)}


class Replayer:
    """Serves the spaces of one kernel, in which a value must be the same integer everywhere."""

    def __init__(self, spaces: Sequence[RecordedSpace]):
        self._names = sorted({name for space in spaces for name in space.parameters})
        self._integers = {
            name: _as_integers(v for space in spaces for v in space.parameters.get(name, []))
            for name in self._names
        }

    def _table(self, records: Records) -> list[object]:
        parameters = records.space.parameters
        words: list[object] = [len(parameters)]
        for name, values in parameters.items():
            words += [f"K{self._names.index(name)}", len(values)]
            words += [self._integers[name][value] for value in values]
        words.append(len(records.times))
        for configuration, time in records.times.items():
            pairs = zip(parameters, configuration, strict=True)
            words += [self._integers[name][value] for name, value in pairs]
            words.append(time if math.isfinite(time) else 0)
        return words

    def replay(
        self, space: RecordedSpace, trials: int, related: Sequence[Sequence[Records]]
    ) -> list[Replay]:
        """Runs a search for each element of `related`, whose position is the search's seed."""
        words = self._table(Records(space, space.times))
        for seed, lists in enumerate(related):
            words += [seed, trials, len(lists)]
            words += [word for records in lists for word in self._table(records)]
        done = subprocess.run(
            [REPLAY], input=" ".join(map(str, words)), capture_output=True, text=True
        )
        if done.returncode != 0:
            raise BenchError(f"{space.name}: replay exited with {done.returncode}: {done.stderr}")
        configurations = list(space.times)
        return [
            Replay([configurations[int(row)] for row in rows], float(seconds) / len(rows))
            for seconds, *rows in map(str.split, done.stdout.splitlines())
        ]
