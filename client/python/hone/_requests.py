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
from hone._tensors import TYPES, is_torch
from hone.errors import BadInputError
from hone.v1.tuning_pb2 import ScheduleChoice, Signature, TargetOptions, Task
from hone.v1.types_pb2 import EinsumSpec, InputData, UserKernel, WorkloadSpec

Text: TypeAlias = str | os.PathLike[str]
Workload: TypeAlias = Text | Task
Schedules: TypeAlias = Text | Mapping[str, Text]  # One, or one for each glob of a model's layers.

_MAX_SOURCE_BYTES = 1 << 20
_MAX_INPUT_BYTES = 256 << 20
_OUR_TYPES = {theirs: ours for ours, (theirs, *_) in TYPES.items()}
_LANGUAGES = {
    "c": UserKernel.LANGUAGE_C,
    "c++": UserKernel.LANGUAGE_CXX,
    "cuda": UserKernel.LANGUAGE_CUDA,
}


class Options(TypedDict, total=False):
    """The keywords that every function takes."""

    params: Mapping[str, int | float | str]
    """Values for a workload's parameters, or for a model's symbolic dimensions."""
    shapes: Sequence[Sequence[int]]
    """The shapes of an einsum's operands."""
    dtype: Any
    """The type of an einsum's operands, as hone, NumPy or PyTorch names it. By default "f32"."""
    language: Literal["c", "c++", "cuda"]
    """The language of a kernel of your own that is given as text."""
    formula: bool
    """Whether a .c, .cc or .cu file stands for its formula, and so for hone's own kernel."""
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
        return Resolved(WorkloadSpec(source=text, params=params, user_kernel=_own(text, options)))
    if text.lower().endswith(".onnx"):
        return _through_command(text, params, ["--output", str(weights)] if weights else [])
    if options.get("formula"):
        return Resolved(_through_command(text, params, ["--formula"]).spec)
    if is_text and re.fullmatch(r"[\w-]*", text):
        return Resolved(WorkloadSpec(name=text, params=params))
    if is_text and "->" in text and not os.path.exists(text):
        raise BadInputError(f"the einsum '{text}' needs shapes=, with one for each operand")
    spec = WorkloadSpec(name=_printable(text), source=_read(text), params=params)
    # Only the command knows which headers belong to a kernel.
    if re.search(r'#\s*include\s*"', spec.source):
        spec = _through_command(text, params, []).spec
    return Resolved(spec)


def default_target(spec: WorkloadSpec) -> str:
    """Returns the target that is meant when none is given, if that is not the usual one."""
    is_cuda = spec.user_kernel.language == UserKernel.LANGUAGE_CUDA
    return "cuda" if is_cuda or spec.name.lower().endswith((".cu", ".cu (formula)")) else ""


def input_data(inputs: Mapping[str, Any] | None) -> dict[str, InputData]:
    data = {}
    for name, given in (inputs or {}).items():
        array = np.asarray(given.detach().cpu() if is_torch(given) else given)
        type_name = "bf16" if array.dtype.name == "uint16" else array.dtype.name
        data[name] = InputData(
            type=_OUR_TYPES.get(type_name, type_name),
            shape=array.shape,
            elements=array.astype(array.dtype.newbyteorder("="), copy=False).tobytes(),
        )
    if sum(entry.ByteSize() for entry in data.values()) > _MAX_INPUT_BYTES + _MAX_SOURCE_BYTES:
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
    try:
        shapes = [EinsumSpec.Shape(extents=list(shape)) for shape in options["shapes"]]
    except (TypeError, ValueError):
        raise BadInputError("shapes= is a tuple of whole numbers for each operand") from None
    return EinsumSpec(equation=equation, shapes=shapes, type=_OUR_TYPES.get(name, name))


def _own(source: str, options: Options) -> UserKernel | None:
    if "language" not in options and not re.search(r"(?m)^\s*#\s*pragma\s+hone\b", source):
        return None
    if options.get("language") not in _LANGUAGES or options.get("formula"):
        raise BadInputError(
            "a kernel of your own that is given as text needs language='c', 'c++' or 'cuda', "
            "and takes no formula="
        )
    return UserKernel(language=_LANGUAGES[options["language"]])


def _through_command(path: str, params: Mapping[str, str], flags: Sequence[str]) -> Resolved:
    dimensions = [f"{name}={value}" for name, value in params.items()]
    file = f"./{path}" if path.startswith("-") else path
    spec, signature = _programs.run(["resolve", file, *dimensions, *flags])
    return Resolved(
        json_format.Parse(spec, WorkloadSpec(), ignore_unknown_fields=True),
        json_format.Parse(signature, Signature(), ignore_unknown_fields=True),
    )
