"""The parts of requests, from what callers pass."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hone._options import Options, Schedules, Workload
from hone._service.workloads import MAX_SOURCE_BYTES, printable, read_text
from hone._tensors import OUR_TYPES, is_torch
from hone.errors import BadInputError
from hone.v1.tuning_pb2 import ModelOptions, ScheduleChoice, TargetOptions, Task
from hone.v1.types_pb2 import InputData, UserKernel, WorkloadSpec

_MAX_INPUT_BYTES = 256 << 20


def listed(texts: str | Sequence[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())


def model_options(
    only: str | Sequence[str], place: Mapping[str, str] | None, schedule: Schedules | None = None
) -> ModelOptions | None:
    placements = [ModelOptions.Placement(glob=g, target=t) for g, t in (place or {}).items()]
    schedules = [
        ModelOptions.Schedule(glob=glob, choice=schedule_choice(text, None, None))
        for glob, text in (schedule.items() if isinstance(schedule, Mapping) else ())
    ]
    options = ModelOptions(only=listed(only), placements=placements, schedules=schedules)
    return options if options.ByteSize() else None


def default_target(workload: Workload, spec: WorkloadSpec) -> str:
    """Returns the target that is meant when none is given, if that is not the usual one."""
    if isinstance(workload, Task) and workload.target:
        return workload.target
    is_cuda = spec.user_kernel.language == UserKernel.LANGUAGE_CUDA
    return "cuda" if is_cuda or spec.name.lower().endswith((".cu", ".cu (formula)")) else ""


def input_data(inputs: Mapping[str, Any] | None) -> dict[str, InputData]:
    data = {}
    for name, given in (inputs or {}).items():
        array = np.asarray(given.detach().cpu() if is_torch(given) else given)
        type_name = "bf16" if array.dtype.name == "uint16" else array.dtype.name
        data[name] = InputData(
            type=OUR_TYPES.get(type_name, type_name),
            shape=array.shape,
            elements=array.astype(array.dtype.newbyteorder("="), copy=False).tobytes(),
        )
    if sum(entry.ByteSize() for entry in data.values()) > _MAX_INPUT_BYTES + MAX_SOURCE_BYTES:
        raise BadInputError("inputs= takes up to 256 MiB; give only those whose values matter")
    return data


def target_options(options: Options) -> TargetOptions:
    threads, cache, math = options.get("threads"), options.get("cache"), options.get("math")
    if cache not in (None, "warm", "cold", "model"):
        raise BadInputError(f"cache= is 'warm', 'cold' or 'model', not {cache!r}")
    if math not in (None, "ieee", "fast", "tf32", "bf16"):
        raise BadInputError(f"math= is 'ieee', 'fast', 'tf32' or 'bf16', not {math!r}")
    return TargetOptions(
        threads=count("threads", threads),
        cache=f"CACHE_MODE_{cache or 'unspecified'}".upper(),
        math=f"MATH_{math or 'unspecified'}".upper(),
    )


def schedule_choice(
    schedule: Schedules | None, record: str | None, knobs: Mapping[str, int] | None
) -> ScheduleChoice:
    choice = ScheduleChoice(knobs=knobs, record_id=record)
    if schedule is None or isinstance(schedule, Mapping):
        return choice
    if record is not None:
        raise BadInputError("schedule= excludes record=")
    text = os.fspath(schedule)
    if schedule == "default":
        choice.default_schedule = True
    elif isinstance(schedule, str) and re.search(r"[\n:]", text) and not os.path.exists(text):
        choice.text = text
    else:
        choice.text, choice.file_name = read_text(text), printable(text)
    return choice


def count(name: str, value: int | None) -> int:
    """Checks a count. None becomes 0, which is how the protocol leaves a number out."""
    if value is None:
        return 0
    if not isinstance(value, int | np.integer) or not 1 <= value < 1 << 31:
        raise BadInputError(f"{name}= is a whole number from 1, not {value!r}")
    return int(value)


def seconds(time: float | str | None, name: str = "time") -> float:
    if time is None:
        return 0
    units = {"ms": 1e-3, "s": 1, "m": 60, "h": 3600}
    part = rf"(\d+(?:\.\d+)?)({'|'.join(units)})"
    if not isinstance(time, str):
        total = float(time)
    elif re.fullmatch(f"(?:{part})+", time):
        total = sum(float(number) * units[unit] for number, unit in re.findall(part, time))
    else:
        total = 0
    if not 0 < total < float("inf"):
        raise BadInputError(
            f"{name}= is a positive number of seconds, or like '1h30m'; not {time!r}"
        )
    return total
