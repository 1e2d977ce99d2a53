"""Notices that weights have changed since a kernel packed its copy of them.

PyTorch's count of changes misses a write through `.data`, and reading all the weights at each call
can take as long as the model does. So hone marks their storages as copy-on-write. A write through
any tensor clears that mark, and copies nothing, since no other storage shares the memory.
"""

import contextlib
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch

from hone import _fingerprint

# A storage that no view or array shares is held by its tensor and by its Python object.
_SOLE_USERS = 2

_is_marked = torch._C._is_cow_tensor
_address = torch._C._data_address


class _Contents(NamedTuple):
    """What a storage held when it was last read."""

    address: int
    fingerprint: int


# All pieces share this, since one that renews a mark hides the write from the others.
_known: weakref.WeakKeyDictionary[torch.UntypedStorage, _Contents] = weakref.WeakKeyDictionary()

Stamp = list[tuple[_Contents, int]]
"""This has the contents of each weight's storage, and the weight's place in it."""


def _read(weight: torch.Tensor, storage: torch.UntypedStorage) -> _Contents:
    # An array that has the memory's address could write to it and leave the mark.
    is_sole_user = torch._C._storage_Use_Count(storage._cdata) <= _SOLE_USERS
    if is_sole_user:
        with contextlib.suppress(RuntimeError):  # PyTorch can only mark memory that it allocated.
            torch._lazy_clone(weight.detach())
    start = _address(weight)
    _known[storage] = _Contents(start, _fingerprint.of_memory(start, storage.nbytes()))
    return _known[storage]


def stamp(weights: Sequence[torch.Tensor]) -> Stamp:
    """Returns something that differs from an earlier stamp if one of the weights does."""
    result = []
    just_read = set()
    for weight in weights:
        storage = weight.untyped_storage()
        contents = _known.get(storage)
        if not contents or not (_is_marked(weight) or storage in just_read):
            contents = _read(weight, storage)
            just_read.add(storage)
        result.append((contents, int(weight.storage_offset())))
    return result


def is_read_at_each_call(weight: torch.Tensor) -> bool:
    stamp([weight])
    return not _is_marked(weight)
