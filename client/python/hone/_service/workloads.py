"""A workload in any of the forms that callers pass, as the message that a coordinator takes."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from google.protobuf.message import EncodeError

from hone._options import ModelProto, Options, Workload
from hone._service import models
from hone._service.connection import decode_text
from hone._tensors import OUR_TYPES
from hone.errors import ArgumentError, BadInputError
from hone.v1.tuning_pb2 import Task
from hone.v1.types_pb2 import EinsumSpec, UserKernel, WorkloadSpec

MAX_SOURCE_BYTES = 1 << 20
_LANGUAGES = {
    "c": UserKernel.LANGUAGE_C,
    "c++": UserKernel.LANGUAGE_CXX,
    "cuda": UserKernel.LANGUAGE_CUDA,
}


def resolve(workload: Workload, options: Options) -> WorkloadSpec:
    if isinstance(workload, Task):
        return workload.workload
    if model := as_model(workload, options):
        return models.structure(model)
    if _model_flags(options):
        raise BadInputError("state= and last= are for an ONNX model")
    params = _params(options)
    text = _text(workload)
    is_text = isinstance(workload, str)
    if "shapes" in options:
        return WorkloadSpec(einsum=_einsum(text, options), params=params)
    if is_text and _is_source(text):
        return WorkloadSpec(source=text, params=params, user_kernel=_own(text, options))
    if options.get("formula"):
        return models.run_resolve(text, params, ["--formula"]).spec
    if is_text and re.fullmatch(r"[\w-]*", text):
        return WorkloadSpec(name=text, params=params)
    if is_text and "->" in text and not os.path.exists(text):
        raise BadInputError(f"the einsum '{text}' needs shapes=, with one for each operand")
    spec = WorkloadSpec(name=printable(text), source=read_text(text), params=params)
    # Only the command knows which headers belong to a kernel.
    if re.search(r'#\s*include\s*"', spec.source):
        return models.run_resolve(text, params, []).spec
    return spec


def as_model(workload: Workload, options: Options) -> models.Model | None:
    """Returns None for a workload that is not an ONNX model."""
    if isinstance(workload, models.Model):
        return workload
    if isinstance(workload, Task) or "shapes" in options:
        return None
    if "dtype" in options:
        raise BadInputError("dtype= is for an einsum, and needs shapes=")
    params, flags = _params(options), _model_flags(options)
    if isinstance(workload, bytes | bytearray | memoryview):
        return models.Model("model", params, bytes(workload), flags)
    if getattr(getattr(workload, "DESCRIPTOR", None), "full_name", "") == "onnx.ModelProto":
        proto = cast(ModelProto, workload)
        try:
            return models.Model(
                proto.graph.name or "model", params, proto.SerializeToString(), flags
            )
        except (ValueError, EncodeError) as error:
            raise BadInputError(
                f"cannot serialise the model ({error}); past 2 GiB, save it with external weights"
            ) from None
    text = _text(workload)
    is_model = text.lower().endswith(".onnx") and not (
        isinstance(workload, str) and _is_source(text)
    )
    return models.Model(printable(text), params, Path(text), flags) if is_model else None


def _params(options: Options) -> dict[str, str]:
    return {name: str(value) for name, value in (options.get("params") or {}).items()}


def _model_flags(options: Options) -> list[str]:
    state = options.get("state") or {}
    if not isinstance(state, Mapping):
        raise BadInputError('state= maps inputs to outputs, as in {"past.*": "present.*"}')
    flags = [f"--state={past}={present}" for past, present in state.items()]
    return flags + ([f"--last={last}"] if (last := options.get("last")) else [])


def _text(workload: object) -> str:
    if isinstance(workload, str | os.PathLike):
        return os.fsdecode(workload)
    is_module = "torch" in sys.modules and isinstance(workload, sys.modules["torch"].nn.Module)
    raise ArgumentError(
        "a workload is a built-in name, a path, source text, an einsum, a hone.Task, an "
        f"onnx.ModelProto or the bytes of one; not {type(workload).__name__}"
        + (". For a module, use torch.compile(module, backend='hone')" if is_module else "")
    )


def _is_source(text: str) -> bool:
    return "\n" in text or ("[" in text and "=" in text and not os.path.exists(text))


def printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise BadInputError(f"cannot read '{path}': {error.strerror}") from None
    if not 0 < len(data) <= MAX_SOURCE_BYTES:
        raise BadInputError(f"'{path}' is {'larger than 1 MiB' if data else 'empty'}")
    return decode_text(data, path)


def _einsum(equation: str, options: Options) -> EinsumSpec:
    dtype = options.get("dtype") or "f32"
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    try:
        shapes = [EinsumSpec.Shape(extents=list(shape)) for shape in options["shapes"]]
    except (TypeError, ValueError):
        raise BadInputError("shapes= is a tuple of whole numbers for each operand") from None
    return EinsumSpec(equation=equation, shapes=shapes, type=OUR_TYPES.get(name, name))


def _own(source: str, options: Options) -> UserKernel | None:
    if "language" not in options and not re.search(r"(?m)^\s*#\s*pragma\s+hone\b", source):
        return None
    if options.get("language") not in _LANGUAGES or options.get("formula"):
        raise BadInputError(
            "a kernel of your own that is given as text needs language='c', 'c++' or 'cuda', "
            "and takes no formula="
        )
    return UserKernel(language=_LANGUAGES[options["language"]])
