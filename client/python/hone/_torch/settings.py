"""The `options` of `torch.compile`, as keywords of `tune` and `load`."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from hone._service import requests
from hone.errors import BadInputError

_SHARED = ("cache", "db", "math", "server", "target", "threads")
_LOADING = ("nearest", "strict")
_TUNING = ("priority", "progress", "runner", "search", "seed")
_OTHERS = ("name", "time", "trials")


class Settings:
    def __init__(self, options: Mapping[str, Any], default_name: str) -> None:
        known = sorted(_SHARED + _LOADING + _TUNING + _OTHERS)
        if unknown := sorted(options.keys() - known):
            raise BadInputError(
                f"backend='hone' has no option '{unknown[0]}'; it has {', '.join(known)}"
            )
        if not str(options.get("target", "cpu")).startswith("cpu"):
            raise BadInputError("backend='hone' takes only a CPU's target")
        self.name = str(options.get("name", default_name))
        self._options = dict(options)
        self._seconds = requests.seconds(options.get("time"))
        self._trials = requests.count("trials", options.get("trials"))
        requests.target_options(self.loading())  # This refuses a wrong value now.
        if torch.get_num_threads() < len(os.sched_getaffinity(0)):
            self._options.setdefault("threads", torch.get_num_threads())

    @property
    def rounds_factors(self) -> bool:
        return self._options.get("math") in ("tf32", "bf16")

    def loading(self) -> Any:
        return self._only(_SHARED + _LOADING)

    def tuning(self, share: float) -> Any:
        """Returns the keywords for a piece that has this share of the budget, if there is one."""
        if not (self._seconds or self._trials):
            return None
        return self._only(_SHARED + _TUNING) | {
            "time": share * self._seconds or None,
            "trials": max(1, round(share * self._trials)) if self._trials else None,
        }

    def _only(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name, value in self._options.items() if name in names}
