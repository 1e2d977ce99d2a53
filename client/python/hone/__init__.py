"""Finds the fastest correct kernel for a tensor computation, and calls it on arrays and tensors.

    hone.tune("matmul", params={"M": 70, "N": 50, "K": 30}, trials=20)
    z = hone.load("matmul", params={"M": 70, "N": 50, "K": 30})(x, y)

`hone.Options` lists the keywords that all functions share. `hone.v1` has the gRPC stubs.
"""

import importlib.metadata

from hone._api import best, load, records, tasks, tune
from hone._connection import Cluster
from hone._kernel import Kernel
from hone._requests import Options
from hone._tensors import Argument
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
from hone.v1.tuning_pb2 import Job, Task
from hone.v1.types_pb2 import Record

__version__ = importlib.metadata.version("hone")

__all__ = [
    "AccessError",
    "Argument",
    "ArgumentError",
    "BadInputError",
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
    "Task",
    "UnavailableError",
    "__version__",
    "best",
    "load",
    "records",
    "tasks",
    "tune",
]
