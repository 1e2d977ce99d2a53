"""Jobs: submitting them, and following them to their end."""

import contextlib
import getpass
import os
import sys
import uuid
from typing import Unpack

import grpc

from hone._options import Cluster, Search, Services, Workload, check_keywords
from hone._service import requests, workloads
from hone._service.connection import Connection, cluster_of, connect
from hone._service.progress import ProgressBar
from hone.errors import ArgumentError, BadInputError, HoneError, JobError
from hone.v1 import tuning_pb2 as v1

# This has the cluster of each job that this process submitted, by the job's id.
_clusters: dict[str, Cluster] = {}


def tune(workload: Workload, *, progress: bool = True, **options: Unpack[Search]) -> v1.Job:
    """Searches for the fastest correct kernel, stores every trial, and returns the finished job.

    `workload` is a built-in name, a .hone, .onnx, .c, .cc or .cu file, source text, an einsum with
    `shapes`, an onnx.ModelProto or its bytes, or a model's task. The search stops after `trials`
    new trials or after `time`, whichever is first. `hone.Search` lists all the keywords.

    Ctrl-C ends the job and keeps its results, and then raises KeyboardInterrupt as usual.
    """
    request = _request(workload, options)
    targets = [*(request.targets or [""]), *(options.get("place") or {}).values()]
    with connect(options, *targets, workers=True, missing_db="create") as connection:
        try:
            job = _follow(connection, connection.call("SubmitJob", request, v1.Job), progress)
        except KeyboardInterrupt as interrupt:
            with contextlib.suppress(HoneError):
                # It may have come before the job's id did. The same request makes no second job.
                job = _cancel(connection, connection.call("SubmitJob", request, v1.Job).id)
                interrupt.add_note(
                    f"hone: job {job.id} ended; its {job.trials_done} trials are kept"
                )
            raise
    return _if_done(job, progress)


def submit(workload: Workload, **options: Unpack[Search]) -> v1.Job:
    """Hands a cluster the job that `tune` would run, and returns at once. The job outlives us."""
    cluster = cluster_of(options)
    if cluster is None:
        raise BadInputError(
            "submit needs server= or $HONE_SERVER: private services end with the call that "
            "started them, so use tune"
        )
    request = _request(workload, options)
    with connect(options) as connection:
        job = connection.call("SubmitJob", request, v1.Job)
    _clusters[job.id] = cluster
    return job


def wait(
    job: v1.Job | str,
    *,
    timeout: float | str | None = None,
    progress: bool = True,
    **options: Unpack[Services],
) -> v1.Job:
    """Follows a job, or the job with this id, and returns it when it is done; or raises JobError.

    After `timeout` (seconds, or "1m30s") it raises TimeoutError. That, like Ctrl-C, leaves the job
    running.
    """
    seconds = requests.seconds(timeout, "timeout")
    job_id, services = _locate(job, options)
    with connect(services, missing_db="refuse") as connection:
        found = connection.call("GetJob", v1.GetJobRequest(job_id=job_id), v1.Job)
        ended = _follow(connection, found, progress, seconds or None)
    return _if_done(ended, progress)


def cancel(job: v1.Job | str, **options: Unpack[Services]) -> v1.Job:
    """Ends a job, keeps its results, and returns its last state."""
    job_id, services = _locate(job, options)
    with connect(services, missing_db="refuse") as connection:
        return _cancel(connection, job_id)


def jobs(**options: Unpack[Services]) -> list[v1.Job]:
    """All jobs, newest first."""
    check_keywords(options, Services)
    with connect(options, missing_db="refuse") as connection:
        pages = connection.pages("ListJobs", v1.ListJobsRequest(), v1.ListJobsResponse)
        return [job for page in pages for job in page.jobs]


def _request(workload: Workload, options: Search) -> v1.SubmitJobRequest:
    check_keywords(options, Search)
    spec = workloads.resolve(workload, options)
    targets = requests.listed(options.get("target")) or [requests.default_target(workload, spec)]
    schedule = options.get("schedule")
    return v1.SubmitJobRequest(
        workload=spec,
        inputs=requests.input_data(options.get("inputs")),
        targets=filter(None, targets),
        target_options=requests.target_options(options),
        trials=requests.count("trials", options.get("trials")),
        time_seconds=requests.seconds(options.get("time")),
        seed=options.get("seed"),
        search=options.get("search"),
        schedule=requests.schedule_choice(schedule, None, options.get("knobs")),
        model_options=requests.model_options(
            options.get("only", ()), options.get("place"), schedule
        ),
        runner=options.get("runner"),
        priority=options.get("priority"),
        request_id=uuid.uuid4().hex,
        owner=_user(),
    )


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return str(os.getuid())


def _locate(job: v1.Job | str, options: Services) -> tuple[str, Services]:
    """Returns a job's id, and where to ask for it."""
    check_keywords(options, Services)
    if not isinstance(job, v1.Job | str):
        raise ArgumentError(f"a job is a hone.Job or its id, not {type(job).__name__}")
    job_id = job if isinstance(job, str) else job.id
    return job_id, options if any(options.values()) else {"server": _clusters.get(job_id)}


def _cancel(connection: Connection, job_id: str) -> v1.Job:
    return connection.call("CancelJob", v1.CancelJobRequest(job_id=job_id), v1.Job)


def _follow(
    connection: Connection, job: v1.Job, is_shown: bool, timeout: float | None = None
) -> v1.Job:
    request = v1.WatchJobRequest(job_id=job.id)
    with contextlib.closing(ProgressBar(job, is_shown)) as bar:
        for job in connection.stream("WatchJob", request, v1.Job, timeout=timeout):
            bar.update(job)
    return job


def _if_done(job: v1.Job, shows_hints: bool) -> v1.Job:
    for hint in job.hints if shows_hints else ():
        print(f"Hint: {hint}", file=sys.stderr)
    if job.state == v1.JOB_STATE_DONE:
        return job
    if job.error.code == grpc.StatusCode.INVALID_ARGUMENT.value[0]:
        raise BadInputError(job.error.message)
    raise JobError(job.error.message or f"job {job.id} was cancelled")
