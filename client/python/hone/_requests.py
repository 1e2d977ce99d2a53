"""The parts of requests, from what callers pass."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np
from google.protobuf import json_format

from hone import _programs
from hone._connection import Cluster, decode_text
from hone._tensors import TYPES
from hone.errors import BadInputError
from hone.v1.tuning_pb2 import ScheduleChoice, Signature, TargetOptions, Task
from hone.v1.types_pb2 import EinsumSpec, WorkloadSpec

Text: TypeAlias = str | os.PathLike[str]
Workload: TypeAlias = Text | Task
Schedules: TypeAlias = Text | Mapping[str, Text]  # One, or one for each glob of a model's layers.

_MAX_SOURCE_BYTES = 1 << 20


class Options(TypedDict, total=False):
    """The keywords that every function takes."""

    params: Mapping[str, int | float | str]
    """Values for a workload's parameters, or for a model's symbolic dimensions."""
    shapes: Sequence[Sequence[int]]
    """The shapes of an einsum's operands."""
    dtype: Any
    """The type of an einsum's operands, as hone, NumPy or PyTorch names it. By default "f32"."""
    threads: int
    """The threads of a CPU kernel, which are part of the target. By default one for each core."""
    cache: Literal["warm", "cold", "model"]
    """Whether inputs stay in cache between timed calls. It too is a part of the target."""
    math: Literal["ieee", "fast", "tf32", "bf16"]
    """How far arithmetic may stray, for speed. It too is a part of the target. By default ieee."""
    server: str | Cluster | None
    """A cluster, in place of private services. By default $HONE_SERVER."""
    db: Text | None
    """The private services' store. By default $HONE_DB, or the `hone` command's default."""


def check_keywords(options: Options) -> None:
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise TypeError(f"unexpected keyword argument '{unknown[0]}'")


@dataclass(frozen=True)
class Resolved:
    spec: WorkloadSpec
    model_signature: Signature | None = None


def resolve(workload: Workload, options: Options, weights: Path | None = None) -> Resolved:
    """If `workload` is a model, also writes its weights file at `weights`."""
    if isinstance(workload, Task):
        return Resolved(workload.workload)
    params = {name: str(value) for name, value in (options.get("params") or {}).items()}
    text = os.fspath(workload)
    is_text = isinstance(workload, str)
    if "shapes" in options:
        return Resolved(WorkloadSpec(einsum=_einsum(text, options), params=params))
    if "dtype" in options:
        raise BadInputError("dtype= is for an einsum, and needs shapes=")
    if is_text and _is_source(text):
        return Resolved(WorkloadSpec(source=text, params=params))
    if text.lower().endswith(".onnx"):
        return _model(text, params, weights)
    if is_text and re.fullmatch(r"[\w-]*", text):
        return Resolved(WorkloadSpec(name=text, params=params))
    if is_text and "->" in text and not os.path.exists(text):
        raise BadInputError(f"the einsum '{text}' needs shapes=, with one for each operand")
    return Resolved(WorkloadSpec(name=_printable(text), source=_read(text), params=params))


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
        choice.text, choice.file_name = _read(text), _printable(text)
    return choice


def count(name: str, value: int | None) -> int:
    """Checks a count. None becomes 0, which is how the protocol leaves a number out."""
    if value is None:
        return 0
    if not isinstance(value, int | np.integer) or not 1 <= value < 1 << 31:
        raise BadInputError(f"{name}= is a whole number from 1, not {value!r}")
    return int(value)


def seconds(time: float | str | None) -> float:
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
        raise BadInputError(f"time= is a positive number of seconds, or like '1h30m'; not {time!r}")
    return total


def _is_source(text: str) -> bool:
    return "\n" in text or ("[" in text and "=" in text and not os.path.exists(text))


def _printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise BadInputError(f"cannot read '{path}': {error.strerror}") from None
    if not 0 < len(data) <= _MAX_SOURCE_BYTES:
        raise BadInputError(f"'{path}' is {'larger than 1 MiB' if data else 'empty'}")
    return decode_text(data, path)


def _einsum(equation: str, options: Options) -> EinsumSpec:
    dtype = options.get("dtype") or "f32"
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    ours = {theirs: ours for ours, (theirs, *_) in TYPES.items()}
    try:
        shapes = [EinsumSpec.Shape(extents=list(shape)) for shape in options["shapes"]]
    except (TypeError, ValueError):
        raise BadInputError("shapes= is a tuple of whole numbers for each operand") from None
    return EinsumSpec(equation=equation, shapes=shapes, type=ours.get(name, name))


def _model(path: str, params: Mapping[str, str], weights: Path | None) -> Resolved:
    flags = ["--output", str(weights)] if weights else []
    dimensions = [f"{name}={value}" for name, value in params.items()]
    file = f"./{path}" if path.startswith("-") else path
    spec, signature = _programs.run(["resolve", file, *dimensions, *flags])
    return Resolved(
        json_format.Parse(spec, WorkloadSpec(), ignore_unknown_fields=True),
        json_format.Parse(signature, Signature(), ignore_unknown_fields=True),
    )
