"""ONNX models, which the `hone` command reads."""

import contextlib
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from google.protobuf import json_format

from hone._service import programs
from hone._service.cache import Cache, key_of
from hone.errors import BadInputError
from hone.v1.types_pb2 import WorkloadSpec


@dataclass(frozen=True)
class Model:
    name: str
    """Jobs and messages call it this."""
    dimensions: Mapping[str, str]
    contents: Path | bytes = field(repr=False)
    flags: Sequence[str] = ()
    """These flags of the command change its arguments."""
    is_passing: bool = False
    """Whether it was written for this one use, so that its import is not worth keeping."""


@dataclass(frozen=True)
class Resolved:
    spec: WorkloadSpec
    external_files: list[str]
    unsupported: dict[str, str]
    """It has the reason for each node that hone cannot compute, by the node's name."""


def run_resolve(path: str, params: Mapping[str, str], flags: Sequence[str]) -> Resolved:
    dimensions = [f"{name}={value}" for name, value in params.items()]
    file = f"./{path}" if path.startswith("-") else path
    spec, line = programs.run(["resolve", file, *dimensions, *flags])
    facts = json.loads(line)
    return Resolved(
        json_format.Parse(spec, WorkloadSpec(), ignore_unknown_fields=True),
        facts["external_files"],
        facts["unsupported"],
    )


def structure(model: Model) -> WorkloadSpec:
    """Warns of nodes that hone cannot compute, and returns the rest."""
    return _resolve(model, []).spec


def unsupported_nodes(model: Model) -> dict[str, str]:
    return _resolve(model, ["--json"]).unsupported


@contextlib.contextmanager
def imported(model: Model, cache: Cache) -> Iterator[tuple[WorkloadSpec, BinaryIO]]:
    """Gives the whole model's structure and its open weights file, from the cache if it has them.

    A kept import is found by the contents of the model's files, whatever their dates say.
    """
    digest = _digest(model) if cache.is_on and not model.is_passing else None
    key = key_of(
        "model", model.name, dict(model.dimensions), list(model.flags), digest, programs.identity()
    )
    if digest and (found := _find(model, key, cache)):
        with found[1]:
            yield found
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights")
        start_ns = time.time_ns()
        resolved = _resolve(model, ["--output", str(path)])
        with path.open("rb") as weights:
            if digest:
                digests = _external_digests(
                    model, resolved.external_files, unchanged_since_ns=start_ns
                )
                if None not in digests and _digest(model) == digest:
                    cache.write(key, json.dumps(resolved.external_files).encode())
                    cache.write(key_of(key, digests, "spec"), resolved.spec.SerializeToString())
                    cache.copy_in(key_of(key, digests, "weights"), weights)
                    weights.seek(0)
            yield resolved.spec, weights


def _find(model: Model, key: str, cache: Cache) -> tuple[WorkloadSpec, BinaryIO] | None:
    external_files = cache.read(key)
    if external_files is None:
        return None
    digests = _external_digests(model, json.loads(external_files))
    spec = cache.read(key_of(key, digests, "spec"))
    weights = cache.open(key_of(key, digests, "weights")) if spec else None
    return (WorkloadSpec.FromString(spec), weights) if spec and weights else None


def _resolve(model: Model, flags: Sequence[str]) -> Resolved:
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(model.contents, Path):
            path = model.contents
        else:
            path = Path(folder, "model.onnx")
            path.write_bytes(model.contents)
        try:
            resolved = run_resolve(str(path), model.dimensions, [*model.flags, *flags])
        except BadInputError as error:
            message = str(error).replace(str(path), model.name, 1)
            if folder in message:
                message = (
                    "a model with external weights must be given as a file, or with them loaded"
                )
            raise BadInputError(message) from None
    dimensions = (f"{name}={value}" for name, value in sorted(model.dimensions.items()))
    resolved.spec.name = " ".join([model.name, *dimensions])
    return resolved


def _digest(model: Model) -> str | None:
    if isinstance(model.contents, Path):
        return _file_digest(model.contents)
    return hashlib.sha256(model.contents).hexdigest()


def _external_digests(
    model: Model, locations: Sequence[str], unchanged_since_ns: int | None = None
) -> list[str | None]:
    if not isinstance(model.contents, Path):
        return []
    return [_file_digest(model.contents.parent / name, unchanged_since_ns) for name in locations]


def _file_digest(path: Path, unchanged_since_ns: int | None = None) -> str | None:
    """Returns None for a file that has changed since then, or that cannot be read twice."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            changed_ns = os.fstat(file.fileno()).st_ctime_ns
    except OSError:
        return None
    return None if unchanged_since_ns and changed_ns >= unchanged_since_ns else digest
