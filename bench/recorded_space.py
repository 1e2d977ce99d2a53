"""Reads Kernel Tuner's cache files, each of which times one kernel's configurations on one GPU."""

import gzip
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.rows import BenchError

SUFFIX = ".json.gz"

# A configuration has a value for each parameter, in the parameters' order.
Configuration = tuple[Any, ...]


@dataclass(frozen=True)
class RecordedSpace:
    name: str  # KERNEL-GPU
    parameters: dict[str, list[Any]]
    # A configuration that failed has an infinite time, and one that is absent is illegal.
    times: dict[Configuration, float]

    @property
    def kernel(self) -> str:
        return self.name.partition("-")[0]

    def share(self, trials: Sequence[Configuration]) -> float:
        """Returns the optimum's time over the best of these trials, or 0 if they all failed."""
        best = min((self.times[trial] for trial in trials), default=math.inf)
        return min(self.times.values()) / best


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _time_of(entry: dict[str, Any]) -> float:
    time = entry.get("time")
    return time if isinstance(time, int | float) and time > 0 else math.inf


def read_space(path: Path) -> RecordedSpace:
    try:
        contents = json.loads(gzip.decompress(path.read_bytes()))
        names = contents["tune_params_keys"]
        parameters = {name: list(_hashable(contents["tune_params"][name])) for name in names}
        times = {
            tuple(_hashable(entry[name]) for name in names): _time_of(entry)
            for entry in contents["cache"].values()
        }
    except (AttributeError, EOFError, KeyError, OSError, TypeError, ValueError) as error:
        raise BenchError(f"{path} is not a gzipped cache file: {error!r}") from error
    for name, column in zip(names, zip(*times, strict=True), strict=False):
        parameters[name] = list(dict.fromkeys([*parameters[name], *column]))
    if not any(map(math.isfinite, times.values())):
        raise BenchError(f"{path} has no configuration with a time")
    return RecordedSpace(path.name.removesuffix(SUFFIX), parameters, times)


def read_spaces(folder: Path) -> list[RecordedSpace]:
    paths = sorted(folder.glob(f"*{SUFFIX}"))
    if not paths:
        raise BenchError(f"{folder} has no file KERNEL-GPU{SUFFIX}")
    return [read_space(path) for path in paths]
