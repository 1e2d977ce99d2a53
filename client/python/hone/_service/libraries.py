"""Libraries from a coordinator: loaded into this process through the cache, or written to files."""

import contextlib
import hashlib
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Unpack

from google.protobuf import proto

from hone._description import describe
from hone._kernel import Kernel
from hone._options import Choice, Text, Workload, check_keywords
from hone._service import models, programs, requests, workloads
from hone._service.cache import Cache, key_of
from hone._service.connection import Connection, cluster_of, connect
from hone._warn import warn
from hone.errors import BadInputError, KernelError
from hone.v1 import tuning_pb2 as v1

_LOADED_NAME = "kernel"


def build(
    workload: Workload, output: Text = ".", *, name: str | None = None, **options: Unpack[Choice]
) -> Path:
    """Writes libNAME.so, libNAME.a, NAME.h and a model's NAME.weights in the folder `output`.

    It returns the path of the first, which `load` opens. `name` is a C identifier, and by default
    is made from the workload's. `hone.Choice` lists the other keywords.
    """
    check_keywords(options, Choice)
    with _requested(workload, options, Cache(is_on=False)) as (kernel, weights):
        name = name or _default_name(workload, kernel)
        with _connect(options, kernel, workers=True) as connection:
            parts = _download(connection, v1.BuildLibraryRequest(kernel=kernel, name=name))
        warn(*_warnings_of(_origins(parts)))
        names = (f"lib{name}.so", f"lib{name}.a", f"{name}.h")
        files: dict[str, BinaryIO] = {file: io.BytesIO(_file(parts, file)) for file in names}
        _write(Path(output), files | ({f"{name}.weights": weights} if weights else {}))
    for hint in filter(None, (part.hint for part in parts)):
        print(f"Hint: {hint}", file=sys.stderr)
    return Path(output, names[0])


def load_kernel(
    workload: Workload, options: Choice, constants: Mapping[str, Any] | None, gpu: int
) -> Kernel:
    kernel = load_quietly(workload, options, constants, gpu)
    warn(*_warnings_of(kernel.origins))
    return kernel


def load_quietly(
    workload: Workload,
    options: Choice,
    constants: Mapping[str, Any] | None = None,
    gpu: int = 0,
) -> Kernel:
    """Gives no warning of a default schedule."""
    cache = Cache()
    while True:
        with _requested(workload, options, cache) as (request, weights):
            if weights and constants:
                raise BadInputError("a model takes no constants=: its weights are in its file")
            parts = _fetch(request, options, cache)
            library = describe(_file(parts, f"lib{_LOADED_NAME}.so"), "the coordinator's library")
            given = Path(f"/proc/self/fd/{weights.fileno()}") if weights else constants or {}
            try:
                return Kernel(library, given, gpu, _origins(parts))
            except KernelError:
                # Kept weights may be damaged, or a kept library may not suit a new GPU driver.
                if not cache.was_hit:
                    raise
                cache.distrust()


@contextlib.contextmanager
def _requested(
    workload: Workload, options: Choice, cache: Cache
) -> Iterator[tuple[v1.KernelRequest, BinaryIO | None]]:
    """Gives the request for a kernel, and a model's open weights file."""
    with contextlib.ExitStack() as stack:
        weights = None
        if model := workloads.as_model(workload, options):
            spec, weights = stack.enter_context(models.imported(model, cache))
        else:
            spec = workloads.resolve(workload, options)
        schedule = options.get("schedule")
        request = v1.KernelRequest(
            workload=spec,
            inputs=requests.input_data(options.get("inputs")),
            target=options.get("target") or requests.default_target(workload, spec),
            target_options=requests.target_options(options),
            schedule=requests.schedule_choice(
                schedule, options.get("record"), options.get("knobs")
            ),
            model_options=requests.model_options((), options.get("place"), schedule),
            nearest=options.get("nearest"),
            strict=options.get("strict"),
        )
        yield request, weights


def _fetch(kernel: v1.KernelRequest, options: Choice, cache: Cache) -> list[v1.Download]:
    """Takes a kept library only if the coordinator says that it would choose the same kernels."""
    cluster = cluster_of(options)
    request = v1.BuildLibraryRequest(kernel=kernel, name=_LOADED_NAME, no_hint=True)
    source = cluster.address if cluster else programs.identity()
    key = key_of(
        "library", source, hashlib.sha256(request.SerializeToString(deterministic=True)).digest()
    )
    if kept := cache.read(key):
        stream = io.BytesIO(kept)
        parts = list(iter(lambda: proto.parse_length_prefixed(v1.Download, stream), None))
        basis = next(part.basis for part in parts if part.HasField("basis"))
        with _connect(options, kernel, workers=False) as connection:
            if connection.call("CheckBasis", basis, v1.CheckBasisResponse).holds:
                return parts
    # A runner checks every kernel that has to be built.
    with _connect(options, kernel, workers=True) as connection:
        parts = _download(connection, request)
    # A later request may find a runner for a kernel that is unchecked now.
    if any(part.HasField("basis") for part in parts) and all(o.checked for o in _origins(parts)):
        stream = io.BytesIO()
        for part in parts:
            if part.chunk.name in ("", f"lib{_LOADED_NAME}.so"):
                proto.serialize_length_prefixed(part, stream)
        cache.write(key, stream.getvalue())
    return parts


def _connect(
    options: Choice, kernel: v1.KernelRequest, workers: bool
) -> contextlib.AbstractContextManager[Connection]:
    placed = (placement.target for placement in kernel.model_options.placements)
    return connect(options, kernel.target, *placed, workers=workers)


def _download(connection: Connection, request: v1.BuildLibraryRequest) -> list[v1.Download]:
    parts: list[v1.Download] = []
    for part in connection.stream("BuildLibrary", request, v1.Download, on_restart=parts.clear):
        if part.waiting_for:
            warn(f"waiting for {part.waiting_for}")
        else:
            parts.append(part)
    return parts


def _origins(parts: Sequence[v1.Download]) -> list[v1.Origin]:
    return [part.origin for part in parts if part.HasField("origin")]


def _file(parts: Sequence[v1.Download], name: str) -> bytes:
    return b"".join(part.chunk.data for part in parts if part.chunk.name == name)


def _warnings_of(origins: Sequence[v1.Origin]) -> list[str]:
    """Gives one warning for all of a model's tasks that have the default schedule."""
    messages: list[str] = []
    untuned = []
    for origin in origins:
        if origin.HasField("task") and origin.is_default and origin.warnings:
            untuned.append(origin.warnings[0])
        else:
            messages += origin.warnings
    return messages + [f"for {len(untuned)} of {len(origins)} tasks, {why}" for why in untuned[:1]]


def _default_name(workload: Workload, kernel: v1.KernelRequest) -> str:
    if kernel.workload.HasField("einsum"):
        return "einsum"
    has_path = isinstance(workload, str | os.PathLike) and kernel.workload.name
    stem = (
        Path(str(workload)).stem
        if has_path
        else "model"
        if kernel.workload.HasField("model")
        else ""
    )
    name = re.sub(r"[^A-Za-z0-9]", "_", stem)
    return name if name[:1].isalpha() else f"kernel{name}"


def _write(folder: Path, files: Mapping[str, BinaryIO]) -> None:
    """All the files are written before any replaces an older one, which a program may be using."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".hone", dir=folder) as partial:
            for name, source in files.items():
                with Path(partial, name).open("wb") as file:
                    shutil.copyfileobj(source, file)
            for name in files:
                Path(partial, name).replace(folder / name)
    except OSError as error:
        raise BadInputError(f"cannot write in the folder '{folder}': {error.strerror}") from None
