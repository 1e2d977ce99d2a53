"""All that needs a coordinator, and so gRPC."""

from hone._service.catalog import best, bests, records, tasks
from hone._service.libraries import build
from hone._service.tuning import cancel, jobs, submit, tune, wait
from hone.v1.tuning_pb2 import Job, Task
from hone.v1.types_pb2 import Record

__all__ = [
    "Job",
    "Record",
    "Task",
    "best",
    "bests",
    "build",
    "cancel",
    "jobs",
    "records",
    "submit",
    "tasks",
    "tune",
    "wait",
]
