"""Notices that weights have changed since a kernel packed its copy of them."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch

from hone import _sample

_VERSION = operator.attrgetter("_version")


class Stamp(NamedTuple):
    """Comparing all the elements at each call would take as long as the model does.

    PyTorch counts the changes that are made in place, but not those through `.data` or NumPy. Such
    a change shows in the fingerprints, unless it misses all the places that they sample.
    """

    addresses: list[int]
    versions: list[int]
    fingerprints: bytes

    def changed_since(self, old: "Stamp") -> set[int]:
        """Returns the positions of the weights that differ."""
        new, before = (
            zip(s.addresses, s.versions, memoryview(s.fingerprints).cast("Q"), strict=True)
            for s in (self, old)
        )
        return {i for i, (a, b) in enumerate(zip(new, before, strict=True)) if a != b}


def span_bytes(tensor: torch.Tensor) -> int:
    """Returns the distance from a tensor's first byte to the end of its last element."""
    last = sum(
        (extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return int((last + 1) * tensor.element_size()) if tensor.numel() else 0


def stamp(weights: Sequence[torch.Tensor], spans: list[int]) -> Stamp:
    addresses = list(map(torch.Tensor.data_ptr, weights))
    try:
        versions = list(map(_VERSION, weights))
    except RuntimeError:  # A tensor that was made under inference_mode() has no count.
        versions = [0 if weight.is_inference() else weight._version for weight in weights]
    return Stamp(addresses, versions, _sample.fingerprints(addresses, spans))
