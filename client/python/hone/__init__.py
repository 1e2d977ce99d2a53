"""Finds the fastest correct kernel for a tensor computation, and calls it on arrays and tensors.

    hone.tune("matmul", params={"M": 70, "N": 50, "K": 30}, trials=20)
    z = hone.load("matmul", params={"M": 70, "N": 50, "K": 30})(x, y)

`hone.Options` lists the keywords that functions share. `hone.v1` has the gRPC stubs.
"""

import importlib
from typing import TYPE_CHECKING

from hone._kernel import Kernel
from hone._load import load
from hone._options import Choice, Cluster, Options, Search
from hone._tensors import Argument
from hone._version import __version__
from hone.errors import (
    AccessError,
    ArgumentError,
    BadInputError,
    HoneError,
    JobError,
    KernelError,
    NoRecordError,
    NotInstalledError,
    UnavailableError,
)

if TYPE_CHECKING:
    from hone._service import (
        Job,
        Record,
        Task,
        best,
        bests,
        build,
        cancel,
        jobs,
        records,
        submit,
        tasks,
        tune,
        wait,
    )
else:

    def __getattr__(name: str) -> object:
        """Imports gRPC only when it is needed, so that a built library loads without it."""
        if name not in __all__ and name != "v1":
            raise AttributeError(f"module 'hone' has no attribute '{name}'")
        service = importlib.import_module("hone._service")
        return globals().get(name) or getattr(service, name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AccessError",
    "Argument",
    "ArgumentError",
    "BadInputError",
    "Choice",
    "Cluster",
    "HoneError",
    "Job",
    "JobError",
    "Kernel",
    "KernelError",
    "NoRecordError",
    "NotInstalledError",
    "Options",
    "Record",
    "Search",
    "Task",
    "UnavailableError",
    "__version__",
    "best",
    "bests",
    "build",
    "cancel",
    "jobs",
    "load",
    "records",
    "submit",
    "tasks",
    "tune",
    "wait",
]
