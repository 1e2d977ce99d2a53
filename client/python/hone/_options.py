"""The types of what callers pass."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypedDict, Union

if TYPE_CHECKING:
    from hone._service.models import Model
    from hone.v1.tuning_pb2 import Task


class ModelProto(Protocol):
    """Stands for onnx.ModelProto, since hone does not need that package."""

    @property
    def graph(self) -> Any: ...

    def SerializeToString(self) -> bytes: ...  # noqa: N802


Text: TypeAlias = str | os.PathLike[str]
Workload: TypeAlias = Union[Text, bytes, ModelProto, "Task", "Model"]
Schedules: TypeAlias = Text | Mapping[str, Text]  # One, or one for each glob of a model's layers.


@dataclass(frozen=True)
class Cluster:
    """A cluster's address and credentials. What is left out comes from the environment."""

    address: str
    """HOST:PORT, and any standbys after commas."""
    token: str | None = field(default=None, repr=False)
    """By default the contents of $HONE_TOKEN_FILE, or $HONE_TOKEN."""
    certificate: str | os.PathLike[str] | None = None
    """The file that TLS trusts; by default $HONE_TLS_CA. With none, there is no TLS."""
    insecure: bool = False
    """Whether to trust another user's coordinator on this machine without TLS, as does
    $HONE_INSECURE=1."""


class Services(TypedDict, total=False):
    """The keywords that say where the work is done."""

    server: str | Cluster | None
    """A cluster, in place of private services. By default $HONE_SERVER."""
    db: Text | None
    """The private services' store. By default $HONE_DB, or the `hone` command's default."""


class Options(Services, total=False):
    """The keywords of every function that takes a workload."""

    params: Mapping[str, int | float | str]
    """Values for a workload's parameters, or for a model's symbolic dimensions."""
    state: Mapping[str, str] | None
    """Joins a model's inputs to its outputs, as in {"past.*": "present.*"}. A Kernel keeps them."""
    last: str | None
    """A dimension along which a model's outputs keep only their last position."""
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


class Search(Options, total=False):
    """The keywords of `tune` and `submit`."""

    inputs: Mapping[str, Any] | None
    """Arrays, by name, that take the place of drawn data."""
    trials: int | None
    """The search stops after this many new trials."""
    time: float | str | None
    """Or after this long, in seconds or like "1m30s". With neither, it stops when gains do."""
    target: str | Sequence[str] | None
    seed: int | None
    search: str | None
    """The strategy."""
    schedule: Schedules | None
    """A template to search within, as text or a file. For a model, globs may map to templates."""
    knobs: Mapping[str, int] | None
    only: str | Sequence[str]
    """Keeps those of a model's tasks that have a layer which matches such a glob."""
    place: Mapping[str, str] | None
    """Maps globs of a model's layers to other targets."""
    runner: str | None
    priority: int


class Choice(Options, total=False):
    """The keywords with which `load` and `build` choose a kernel."""

    inputs: Mapping[str, Any] | None
    """Arrays, by name, on which to check a kernel that has to be built."""
    target: str | None
    schedule: Schedules | None
    """Text, a file or "default", in place of the best. For a model, globs may map to these."""
    record: str | None
    """The id of a record, in place of the best."""
    knobs: Mapping[str, int] | None
    place: Mapping[str, str] | None
    nearest: bool
    """Whether a near target's record will do."""
    strict: bool
    """Whether to refuse the default schedule, and a kernel that no runner can check."""


def check_keywords(options: Mapping[str, object], known: Any = Options) -> None:
    """Refuses a keyword that `known`, one of the classes above, lacks."""
    if unknown := sorted(options.keys() - known.__optional_keys__):
        raise TypeError(f"unexpected keyword argument '{unknown[0]}'")
