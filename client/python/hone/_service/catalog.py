"""What the store holds: bests, trials and a model's tasks."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from google.protobuf import json_format

from hone._options import Options, Services, Workload, check_keywords
from hone._service import requests, workloads
from hone._service.connection import connect
from hone._warn import warn
from hone.errors import BadInputError
from hone.v1 import tuning_pb2 as v1
from hone.v1.types_pb2 import Record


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
    check_keywords(options)
    spec = workloads.resolve(workload, options)
    if spec.HasField("model"):
        raise BadInputError("a model has a best record for each task; pass one from hone.tasks()")
    request = v1.GetBestRequest(
        workload=spec,
        target=target or requests.default_target(workload, spec),
        target_options=requests.target_options(options),
        nearest=nearest,
    )
    with connect(options, request.target) as connection:
        response = connection.call("GetBest", request, v1.GetBestResponse)
    warn(*response.warnings)
    return response.records[0]


def bests(search: str = "", **options: Unpack[Services]) -> list[Record]:
    """The best of every workload on every target, newest first.

    `search` keeps those that have all its words in their `name`, `shapes`, `target` or `owner`.
    """
    check_keywords(options, Services)
    with connect(options, missing_db="refuse") as connection:
        pages = connection.pages(
            "ListBests", v1.ListBestsRequest(search=search), v1.ListBestsResponse
        )
        return [record for page in pages for record in page.records]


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
    check_keywords(options)
    changes = requests.target_options(options)
    of_task = workload.target if isinstance(workload, v1.Task) else ""
    target = target or of_task or ("cpu" if changes.ByteSize() else "")
    spec = None if workload is None else workloads.resolve(workload, options)
    found: list[Record] = []
    with connect(options, target, missing_db="refuse") as connection:
        queries = [v1.ListRecordsRequest(workload=spec, target=target, target_options=changes)]
        if spec and spec.HasField("model"):
            request = v1.ListTasksRequest(workload=spec, target=target, target_options=changes)
            queries = [
                v1.ListRecordsRequest(workload=task.workload, target=target and task.target)
                for task in connection.call("ListTasks", request, v1.ListTasksResponse).tasks
            ]
        for query in queries:
            query.job_id = job or ""
            for page in connection.pages("ListRecords", query, v1.ListRecordsResponse):
                found += page.records
    return sorted(map(_row, found), key=lambda row: row["create_time"])


def tasks(
    model: Workload,
    *,
    target: str | None = None,
    only: str | Sequence[str] = (),
    place: Mapping[str, str] | None = None,
    **options: Unpack[Options],
) -> list[v1.Task]:
    """A model's distinct kernels. The other functions take one as a workload, with its target."""
    check_keywords(options)
    request = v1.ListTasksRequest(
        workload=workloads.resolve(model, options),
        target=target,
        target_options=requests.target_options(options),
        model_options=requests.model_options(only, place),
    )
    with connect(options, target, *(place or {}).values()) as connection:
        return list(connection.call("ListTasks", request, v1.ListTasksResponse).tasks)


def _row(record: Record) -> dict[str, Any]:
    row = json_format.MessageToDict(
        record, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return row | {"create_time": record.create_time.ToDatetime(datetime.UTC)}
