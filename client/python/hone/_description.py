"""What a built library says about itself. It is read without running any of the library's code."""

import json
import struct
from dataclasses import dataclass, field
from typing import Any

from hone._tensors import Argument
from hone.errors import BadInputError

# The builder starts the JSON of a hone.v1.LibraryDescription with this.
_START = b"\t\r\n \t\r\n {"
# These are the offset, the size and the count of an ELF file's section headers, which end it.
_SECTIONS = struct.Struct("<40xQ10xHH")


@dataclass(frozen=True)
class Library:
    shared_object: bytes = field(repr=False)
    name: str
    constants: tuple[Argument, ...]
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    sizes: dict[str, range]
    capacity: int
    """That of its states, or 0 if it has none."""
    has_decided_sizes: bool
    has_weights_file: bool
    uses_gpu: bool
    takes_device_pointers: bool


def describe(shared_object: bytes, title: str) -> Library:
    """`title` names the library in messages."""
    if not shared_object.startswith(b"\x7fELF") or len(shared_object) < _SECTIONS.size:
        raise BadInputError(f"{title} is not a shared library")
    offset, size, count = _SECTIONS.unpack_from(shared_object)
    if len(shared_object) < offset + size * count:
        raise BadInputError(f"{title} is truncated")
    start = shared_object.find(_START)
    if start < 0:
        raise BadInputError(
            f"{title} does not describe itself: hone did not build it, or an older release did"
        )
    try:
        found = json.loads(shared_object[start : shared_object.index(0, start)])
        signature = found["signature"]
        return Library(
            shared_object,
            found["name"],
            constants=tuple(map(_argument, signature["constants"])),
            inputs=tuple(map(_argument, signature["inputs"])),
            outputs=tuple(map(_argument, signature["outputs"])),
            sizes={s["name"]: range(int(s["low"]), int(s["high"]) + 1) for s in signature["sizes"]},
            capacity=int(signature.get("state_length", {}).get("high", 0)),
            has_decided_sizes=bool(signature.get("decided_sizes")),
            has_weights_file=found["has_weights_file"],
            uses_gpu=found["uses_gpu"],
            takes_device_pointers=signature["device_pointers"],
        )
    except (KeyError, ValueError):
        raise BadInputError(f"{title} is damaged") from None


def _argument(tensor: dict[str, Any]) -> Argument:
    shape = tuple(map(int, tensor["shape"]))
    return Argument(
        tensor["name"], tensor["type"], shape, tuple(tensor["extents"]), tensor["in_place"]
    )
