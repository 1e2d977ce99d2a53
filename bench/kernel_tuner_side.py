"""Replays Kernel Tuner's strategies on a recorded space, in its own simulation mode."""

import math
import random
import tempfile
import warnings
from typing import Any
from unittest import mock

import kernel_tuner
import numpy as np
from kernel_tuner import interface, util
from kernel_tuner.searchspace import Searchspace

from bench.recorded_space import Configuration, RecordedSpace
from bench.rows import BenchError

# Kernel Tuner would otherwise hold parameters with its default names to a GPU's limit on threads.
_NO_LIMIT_ON_THREADS = 1 << 62


class KernelTuner:
    """Unlike `tune_cache`, this keeps failed configurations legal, so that each costs a trial."""

    def __init__(self, space: RecordedSpace):
        self._space = space
        self._cache = {
            ",".join(map(str, configuration)): self._entry(configuration, time)
            for configuration, time in space.times.items()
        }
        self._searchspace = Searchspace(space.parameters, self._is_legal(), _NO_LIMIT_ON_THREADS)

    def _is_legal(self) -> Any:
        legal = set(self._space.times)
        return [util.FunctionConstraint(lambda *values: values in legal)]

    def _entry(self, configuration: Configuration, time: float) -> dict[str, Any]:
        entry = dict(zip(self._space.parameters, configuration, strict=True))
        entry |= {"compile_time": 0, "verification_time": 0, "benchmark_time": 0}
        if math.isfinite(time):
            return entry | {"time": time}
        return entry | dict.fromkeys(["time", "__error__"], util.RuntimeFailedConfig())

    def replay(self, strategy: str, seed: int, trials: int) -> list[Configuration]:
        """Returns the distinct configurations that a strategy tries, in order."""
        if strategy not in interface.strategy_map:
            raise BenchError(f"'{strategy}' is neither one of hone's tuners nor Kernel Tuner's")
        random.seed(seed)
        np.random.seed(seed)
        # Reading the file and listing the legal configurations take longer than most strategies do,
        # so all runs share them.
        with (
            mock.patch.object(util, "process_cache", return_value=self._cache),
            mock.patch.object(interface, "Searchspace", return_value=self._searchspace),
            tempfile.NamedTemporaryFile("w", suffix=".json") as unread,
            warnings.catch_warnings(action="ignore"),
        ):
            print("{}", file=unread, flush=True)
            results, _ = kernel_tuner.tune_kernel(
                kernel_name=self._space.kernel,
                kernel_source="",
                problem_size=1,
                arguments=[],
                tune_params=self._space.parameters,
                strategy=strategy,
                strategy_options={"max_fevals": trials},
                cache=unread.name,
                simulation_mode=True,
                quiet=True,
            )
        tried = (tuple(result[name] for name in self._space.parameters) for result in results)
        return [trial for trial in dict.fromkeys(tried) if trial in self._space.times]
