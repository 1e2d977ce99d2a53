"""The functions that users call."""

import contextlib
import datetime
import getpass
import os
import sys
import tempfile
import uuid
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import grpc
from google.protobuf import json_format

from hone import _requests
from hone._connection import Connection, connect
from hone._kernel import LIBRARY_NAME, Kernel
from hone._progress import ProgressBar
from hone._requests import Options, Schedules, Text, Workload
from hone.errors import BadInputError, HoneError, JobError
from hone.v1 import tuning_pb2 as v1
from hone.v1.types_pb2 import Record


def tune(
    workload: Workload,
    *,
    inputs: Mapping[str, Any] | None = None,
    trials: int | None = None,
    time: float | str | None = None,
    target: str | Sequence[str] | None = None,
    seed: int | None = None,
    search: str | None = None,
    schedule: Schedules | None = None,
    knobs: Mapping[str, int] | None = None,
    only: str | Sequence[str] = (),
    place: Mapping[str, str] | None = None,
    runner: str | None = None,
    priority: int = 0,
    progress: bool = True,
    **options: Unpack[Options],
) -> v1.Job:
    """Searches for the fastest correct kernel, stores every trial, and returns the finished job.

    `workload` is a built-in name, a .hone, .onnx, .c, .cc or .cu file, source text, an einsum with
    `shapes`, or a model's task. `inputs` has arrays, by name, that take the place of drawn data.

    The search stops after `trials` new trials or after `time` (seconds, or "1m30s"),
    whichever is first; with neither, when gains stop. `schedule` is a template to search within,
    as text or a file. `only` keeps a model's tasks that have a layer matching a glob; `place` maps
    globs to other targets, and `schedule` may map them to templates.

    Ctrl-C ends the job and keeps its results, and then raises KeyboardInterrupt as usual.
    """
    _requests.check_keywords(options)
    spec = _requests.resolve(workload, options).spec
    targets = _listed(target) or [_target(workload, None) or _requests.default_target(spec)]
    request = v1.SubmitJobRequest(
        workload=spec,
        inputs=_requests.input_data(inputs),
        targets=filter(None, targets),
        target_options=_requests.target_options(options),
        trials=_requests.count("trials", trials),
        time_seconds=_requests.seconds(time),
        seed=seed,
        search=search,
        schedule=_requests.schedule_choice(schedule, None, knobs),
        model_options=_model_options(only, place, schedule),
        runner=runner,
        priority=priority,
        request_id=uuid.uuid4().hex,
        owner=_user(),
    )
    placed = (place or {}).values()
    with _connect(options, *targets, *placed, workers=True, missing_db="create") as connection:
        job = _follow(connection, request, progress)
    for hint in job.hints if progress else ():
        print(f"Hint: {hint}", file=sys.stderr)
    if job.state == v1.JOB_STATE_DONE:
        return job
    if job.error.code == grpc.StatusCode.INVALID_ARGUMENT.value[0]:
        raise BadInputError(job.error.message)
    raise JobError(job.error.message or f"job {job.id} was cancelled")


def best(
    workload: Workload,
    *,
    target: str | None = None,
    nearest: bool = False,
    **options: Unpack[Options],
) -> Record:
    """The best confirmed record for this target, or for it with stricter `math`; or NoRecordError.

    `nearest` accepts a near target's that can run here. A model has a record for each of its
    `tasks`, so pass one of those.
    """
    _requests.check_keywords(options)
    spec = _requests.resolve(workload, options).spec
    if spec.HasField("model"):
        raise BadInputError("a model has a best record for each task; pass one from hone.tasks()")
    request = v1.GetBestRequest(
        workload=spec,
        target=_target(workload, target) or _requests.default_target(spec),
        target_options=_requests.target_options(options),
        nearest=nearest,
    )
    with _connect(options, request.target) as connection:
        response = connection.call("GetBest", request, v1.GetBestResponse)
    _warn(response.warnings)
    return response.records[0]


def load(
    workload: Workload,
    *,
    constants: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    target: str | None = None,
    schedule: Schedules | None = None,
    record: str | None = None,
    knobs: Mapping[str, int] | None = None,
    place: Mapping[str, str] | None = None,
    nearest: bool = False,
    strict: bool = False,
    gpu: int = 0,
    **options: Unpack[Options],
) -> Kernel:
    """The best record's kernel, or a whole model, ready to call in this process.

    `constants` has a tensor for each `const`, by name; they are copied and packed now. With no
    record it warns and uses the default schedule, or with `strict` raises NoRecordError; `strict`
    also refuses a kernel that no runner can check. `schedule` (text, a file or "default") or
    `record` (an id) chooses another kernel. A CUDA kernel is loaded on the device numbered `gpu`.
    `inputs` is as for `tune`, and serves a kernel that has to be checked.
    """
    _requests.check_keywords(options)
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, "weights")
        resolved = _requests.resolve(workload, options, weights)
        if resolved.model_signature and constants:
            raise BadInputError("a model takes no constants=: its weights are in its file")
        kernel = v1.KernelRequest(
            workload=resolved.spec,
            inputs=_requests.input_data(inputs),
            target=_target(workload, target) or _requests.default_target(resolved.spec),
            target_options=_requests.target_options(options),
            schedule=_requests.schedule_choice(schedule, record, knobs),
            model_options=_model_options((), place, schedule),
            nearest=nearest,
            strict=strict,
        )
        # A runner checks every kernel that has to be built.
        with _connect(options, kernel.target, *(place or {}).values(), workers=True) as connection:
            shared_object, origins = _download(connection, kernel)
        _warn(_warnings_of(origins))

        on_gpu = [origin.target.startswith("cuda") for origin in origins]
        signature = resolved.model_signature or origins[0].signature
        signature.device_pointers = any(on_gpu) and all(on_gpu)
        given = weights if resolved.model_signature else constants or {}
        return Kernel(shared_object, signature, origins, given, gpu if any(on_gpu) else None)


def records(
    workload: Workload | None = None,
    *,
    job: str | None = None,
    target: str | None = None,
    **options: Unpack[Options],
) -> list[dict[str, Any]]:
    """Stored trials, oldest first, as rows for `pandas.DataFrame`. Each argument narrows the list.

    A row has the fields of `hone records --json`, and its `create_time` is a datetime.
    """
    _requests.check_keywords(options)
    changes = _requests.target_options(options)
    target = _target(workload, target) or ("cpu" if changes.ByteSize() else "")
    spec = None if workload is None else _requests.resolve(workload, options).spec
    found: list[Record] = []
    with _connect(options, target, missing_db="refuse") as connection:
        requests = [v1.ListRecordsRequest(workload=spec, target=target, target_options=changes)]
        if spec and spec.HasField("model"):
            query = v1.ListTasksRequest(workload=spec, target=target, target_options=changes)
            requests = [
                v1.ListRecordsRequest(workload=task.workload, target=target and task.target)
                for task in connection.call("ListTasks", query, v1.ListTasksResponse).tasks
            ]
        for request in requests:
            request.job_id, request.page_size = job or "", 1000
            while True:
                page = connection.call("ListRecords", request, v1.ListRecordsResponse)
                found += page.records
                _warn(page.warnings)
                request.page_token = page.next_page_token
                if not request.page_token:
                    break
    return sorted(map(_row, found), key=lambda row: row["create_time"])


def tasks(
    model: Text,
    *,
    target: str | None = None,
    only: str | Sequence[str] = (),
    place: Mapping[str, str] | None = None,
    **options: Unpack[Options],
) -> list[v1.Task]:
    """A model's distinct kernels. The other functions take one as a workload, with its target."""
    _requests.check_keywords(options)
    request = v1.ListTasksRequest(
        workload=_requests.resolve(model, options).spec,
        target=target,
        target_options=_requests.target_options(options),
        model_options=_model_options(only, place),
    )
    with _connect(options, target, *(place or {}).values()) as connection:
        return list(connection.call("ListTasks", request, v1.ListTasksResponse).tasks)


def _connect(
    options: Options, *targets: str | None, workers: bool = False, missing_db: str = "empty"
) -> contextlib.AbstractContextManager[Connection]:
    flags = [f"--target={target or 'cpu'}" for target in targets] + [f"--missing-db={missing_db}"]
    return connect(options.get("server"), options.get("db"), flags + ["--workers"] * workers)


def _listed(texts: str | Sequence[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())


def _model_options(
    only: str | Sequence[str], place: Mapping[str, str] | None, schedule: Schedules | None = None
) -> v1.ModelOptions | None:
    placements = [v1.ModelOptions.Placement(glob=g, target=t) for g, t in (place or {}).items()]
    schedules = [
        v1.ModelOptions.Schedule(glob=glob, choice=_requests.schedule_choice(text, None, None))
        for glob, text in (schedule.items() if isinstance(schedule, Mapping) else ())
    ]
    options = v1.ModelOptions(only=_listed(only), placements=placements, schedules=schedules)
    return options if options.ByteSize() else None


def _target(workload: Workload | None, target: str | None) -> str:
    return target or (workload.target if isinstance(workload, v1.Task) else "")


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return str(os.getuid())


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)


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


def _follow(connection: Connection, request: v1.SubmitJobRequest, is_shown: bool) -> v1.Job:
    try:
        job = connection.call("SubmitJob", request, v1.Job)
        watch = connection.stream("WatchJob", v1.WatchJobRequest(job_id=job.id), v1.Job)
        with contextlib.closing(ProgressBar(job, is_shown)) as bar:
            for job in watch:
                bar.update(job)
        return job
    except KeyboardInterrupt as interrupt:
        with contextlib.suppress(HoneError):
            # It may have come before the job's id did. The same request makes no second job.
            cancel = v1.CancelJobRequest(job_id=connection.call("SubmitJob", request, v1.Job).id)
            job = connection.call("CancelJob", cancel, v1.Job)
            interrupt.add_note(f"hone: job {job.id} ended; its {job.trials_done} trials are kept")
        raise


def _download(connection: Connection, kernel: v1.KernelRequest) -> tuple[bytes, list[v1.Origin]]:
    request = v1.BuildLibraryRequest(kernel=kernel, name=LIBRARY_NAME, no_hint=True)
    chunks: list[bytes] = []
    origins: list[v1.Origin] = []

    def start_again() -> None:
        chunks.clear()
        origins.clear()

    for part in connection.stream("BuildLibrary", request, v1.Download, start_again):
        if part.HasField("origin"):
            origins.append(part.origin)
        elif part.chunk.name == f"lib{LIBRARY_NAME}.so":
            chunks.append(part.chunk.data)
        elif part.waiting_for:
            warnings.warn(f"waiting for {part.waiting_for}", stacklevel=3)
    return b"".join(chunks), origins


def _row(record: Record) -> dict[str, Any]:
    row = json_format.MessageToDict(
        record, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return row | {"create_time": record.create_time.ToDatetime(datetime.UTC)}
