from collections.abc import Callable
from typing import Any, TypeAlias

# Gives a DLPack capsule or a buffer for a tensor that is no buffer itself, ready on a stream.
# Its last argument says whether the tensor is an output.
_Export: TypeAlias = Callable[[Any, int | None, bool], object]

class MismatchError(Exception):
    """Its arguments are a tensor's position, and a word for what is wrong with it."""

# `layouts` describes each of `tensors`. `gpu` is a CUDA device's number, or -1 for the host.
def create(
    function: int, layouts: bytes, tensors: tuple[Any, ...], export: _Export, stream: None, /
) -> int: ...
def run(
    function: int,
    handle: int,
    gpu: int,
    layouts: bytes,
    tensors: tuple[Any, ...],
    export: _Export,
    stream: int | None,
    sizes: bytes | None,
    /,
) -> int: ...
def address(buffer: object, /) -> int: ...
def is_versioned(capsule: object, /) -> bool: ...
