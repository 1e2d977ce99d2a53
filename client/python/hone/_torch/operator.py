"""The operator that stands for a call of a Kernel in a graph of `torch.compile`.

The first trace of such a call imports this file, and so registers the operator.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from hone._kernel import KERNELS
from hone.errors import ArgumentError


def trace_call(
    token: str,
    kinds: Sequence[bool],
    inputs: Sequence[Any],
    inouts: Sequence[Any],
    out: Any,
    stream: int | None,
    at: Mapping[str, int],
) -> Any:
    """Does what Kernel.__call__ does. `kinds` says which of the outputs are `inout`s."""
    if stream is not None:
        raise ArgumentError("under torch.compile, a kernel runs on PyTorch's current stream")
    targets = (
        [None] * len(kinds)
        if out is None
        else list(out)
        if isinstance(out, (tuple, list))
        else [out]
    )
    positions = [position for position, in_place in enumerate(kinds) if in_place]
    for position, tensor in zip(positions, inouts, strict=False):
        targets[position] = tensor
    given = [*inputs, *(targets[position] for position in positions)]
    results = torch.ops.hone.call(token, given, "\n".join(at), list(at.values()))
    outputs = [r if t is None else t.copy_(r) for r, t in zip(results, targets, strict=True)]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _run(token: str, given: list[torch.Tensor], names: str, at: list[int]) -> list[torch.Tensor]:
    kernel = KERNELS[token]
    count = len(kernel.inputs)
    # An operator of a graph changes no operand, so an `inout` is changed in a copy.
    tensors = [tensor.detach().contiguous() for tensor in given[:count]]
    tensors += [
        tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in given[count:]
    ]
    results = kernel(*tensors, at=dict(zip(names.splitlines(), at, strict=True)))
    return [torch.as_tensor(r) for r in (results if isinstance(results, tuple) else [results])]


def _shapes(token: str, given: list[torch.Tensor], names: str, at: list[int]) -> list[torch.Tensor]:
    kernel = KERNELS[token]
    inputs = given[: len(kernel.inputs)]
    shapes = [tuple(tensor.shape) for tensor in inputs]
    known = dict(zip(names.splitlines(), at, strict=True))
    outputs = kernel.outputs
    is_decided = kernel._last_shape is not None
    if (
        kernel.sizes
        and not is_decided
        and all(isinstance(n, int) for shape in (*shapes, at) for n in shape)
    ):
        outputs = kernel._new_point(shapes, known, length=0).outputs
    for argument, shape in zip(kernel.inputs, shapes, strict=True):
        known |= zip(argument.extents, shape, strict=False)

    def extent(text: str) -> Any:
        """An extent that no input has as it stands is a new symbol, which the call decides."""
        if text not in known:
            known[text] = (
                int(text) if text.isdecimal() else torch.library.get_ctx().new_dynamic_size()
            )
        return known[text]

    device = given[0].device if given else "cpu"
    return [
        torch.empty(
            list(map(extent, output.extents)) or output.shape,
            dtype=getattr(torch, output.dtype),
            device=device,
        )
        for output in outputs
    ]


torch.library.custom_op("hone::call", _run, mutates_args=()).register_fake(_shapes)
