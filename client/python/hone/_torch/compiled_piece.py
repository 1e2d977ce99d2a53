"""Runs a piece with a kernel, which it loads when it first sees real weights and sizes."""

import logging
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from hone._kernel import Kernel
from hone._service import libraries, models, tuning
from hone._torch import values
from hone._torch.dimensions import Dimension
from hone._torch.export import ExportedPiece
from hone._torch.partition import Piece
from hone._torch.settings import Settings
from hone._torch.weights import Stamp, is_read_at_each_call, stamp
from hone._warn import warn
from hone.errors import ArgumentError, BadInputError, KernelError

Tensors = Sequence[torch.Tensor]

_log = logging.getLogger("hone")
# A result may be this far from PyTorch's, against its largest element. The second is for 16 bits.
_TOLERANCE = 1e-3
_COARSE_TOLERANCE = 1e-1
_LOOKUPS = (torch.ops.aten.embedding.default, torch.ops.aten.index_select.default)


@dataclass
class _Loaded:
    """A kernel for one set of weights. Several instances of a module share one graph."""

    kernel: Kernel
    stamp: Stamp
    constants: list[int]
    """These are the positions of the weights that the kernel has packed. The rest are inputs."""
    arguments: list[tuple[int, list[int] | None]]
    """Each of the kernel's inputs has a place among the weights and inputs, and an axis order."""
    dimensions: list[Dimension]
    was_just_repacked: bool = False
    watchers: list[Any] = field(default_factory=list)
    """These weak references drop the kernel when one of its weights is freed."""


class CompiledPiece:
    __name__ = "hone_piece"  # A graph's code calls it this.

    def __init__(self, exported: ExportedPiece, settings: Settings, share: float) -> None:
        """`share` is its part of the budget for tuning."""
        self._exported = exported
        self._settings = settings
        self._tuning = settings.tuning(share)
        self._dimensions = exported.dimensions
        self._output_orders = [order and values.inverse(order) for order in exported.output_orders]
        self._in_pytorch = _as_module(exported.piece)
        self._is_given_up = False
        self._is_tuned = False
        self._loaded: dict[tuple[int, ...], _Loaded] = {}  # By the identities of the weights.
        self._lock = threading.Lock()

    def __call__(self, weights: Tensors, inputs: Tensors, sizes: Sequence[int]) -> Tensors:
        at = {
            d.name: sizes[d.position] if d.axis is None else inputs[d.position].shape[d.axis]
            for d in self._dimensions
        }
        with self._lock:
            loaded = self._current(weights, inputs, sizes, at)
        if loaded:
            try:
                return self._run(loaded, weights, inputs, at)
            except (ArgumentError, KernelError) as error:
                # If the call is wrong, as with an index out of range, PyTorch says so in its way.
                _log.info("%s: PyTorch takes one call: %s", self._settings.name, error)
        return self._in_pytorch(*weights, *inputs, *sizes)  # type: ignore[no-any-return]

    def _run(
        self, loaded: _Loaded, weights: Tensors, inputs: Tensors, at: dict[str, int]
    ) -> Tensors:
        tensors = []
        count = len(weights)
        for position, order in loaded.arguments:
            tensor = weights[position] if position < count else inputs[position - count]
            tensors.append((tensor.permute(order) if order else tensor).contiguous())
        kernel = loaded.kernel
        results = kernel(*tensors, at={name: at[name] for name in kernel.sizes})
        if len(self._output_orders) == 1:
            results = (results,)
        if not tensors:  # A kernel with no inputs cannot tell that PyTorch is calling.
            results = map(torch.from_numpy, results)
        pairs = zip(results, self._output_orders, strict=True)
        return [result.permute(order) if order else result for result, order in pairs]

    def _current(
        self, weights: Tensors, inputs: Tensors, sizes: Sequence[int], at: dict[str, int]
    ) -> _Loaded | None:
        """Returns a kernel that fits the call, or None. After one failure, it loads no more."""
        key = tuple(map(id, weights))
        constants = list(range(len(weights)))
        if old := self._loaded.get(key):
            now = stamp([weights[position] for position in old.constants])
            if now == old.stamp and all(at[d.name] in d.covered for d in old.dimensions):
                old.was_just_repacked = False
                return old
            # A weight that changes between all calls is cheaper as an input than packed each time.
            stamps = zip(old.constants, now, old.stamp, strict=True)
            constants = [p for p, new, was in stamps if new == was or not old.was_just_repacked]
        if self._is_given_up:
            return None
        # A call reads only a few rows of a table, so it must not read them all to see a change.
        constants = [
            p
            for p in constants
            if not (_is_table(self._exported.piece.weights[p]) and is_read_at_each_call(weights[p]))
        ]
        expected = self._in_pytorch(*weights, *inputs, *sizes)
        try:
            loaded = self._load(weights, constants, at)
            loaded.was_just_repacked = old is not None
            cause = _disagreement(self._run(loaded, weights, inputs, at), expected, self._settings)
        except (BadInputError, KernelError) as error:
            cause = str(error)
        if cause:
            warn(f"hone leaves a piece of {self._settings.name} to PyTorch: {cause}")
            self._is_given_up = True
            return None
        all_loaded = self._loaded
        loaded.watchers = [weakref.ref(w, lambda _: all_loaded.pop(key, None)) for w in weights]
        self._loaded[key] = loaded
        return loaded

    def _load(self, weights: Tensors, constants: list[int], at: dict[str, int]) -> _Loaded:
        dimensions = [dimension.covering(at[dimension.name]) for dimension in self._dimensions]
        if dimensions != self._dimensions:
            self._dimensions, self._is_tuned = dimensions, False
        params = {dimension.name: dimension.text for dimension in dimensions}
        before = stamp([weights[position] for position in constants])
        with self._exported.saved({f"weight{p}": weights[p] for p in constants}) as path:
            model = models.Model(self._settings.name, params, path, is_passing=True)
            if self._tuning and not self._is_tuned:
                tuning.tune(model, **self._tuning)
                self._is_tuned = True
            kernel = libraries.load_quietly(model, self._settings.loading())
        sources = {f"weight{p}": (p, None) for p in range(len(weights))} | {
            f"input{p}": (len(weights) + p, order)
            for p, order in enumerate(self._exported.input_orders)
        }
        arguments = [sources[argument.name] for argument in kernel.inputs]
        return _Loaded(kernel, before, constants, arguments, dimensions)


def _is_table(weight: Node) -> bool:
    return all(user.target in _LOOKUPS and user.args[0] is weight for user in weight.users)


def _as_module(piece: Piece) -> Any:
    graph = Graph()
    copies = {
        node: graph.placeholder(node.name) for node in piece.weights + piece.inputs + piece.sizes
    }
    for node in piece.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in piece.outputs])
    return GraphModule(torch.nn.Module(), graph).forward


def _disagreement(results: Tensors, expected: Tensors, settings: Settings) -> str | None:
    """hone checks its kernels against the ONNX model. This checks that model against PyTorch."""
    is_coarse = settings.rounds_factors
    for ours, theirs in zip(results, expected, strict=True):
        if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
            return f"its result is {ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}"
        if ours.is_floating_point():
            share = _COARSE_TOLERANCE if is_coarse or ours.element_size() < 4 else _TOLERANCE
            largest = theirs.nan_to_num(0, 0, 0).abs().max().item()
            agrees = torch.allclose(ours, theirs, rtol=0, atol=share * largest, equal_nan=True)
        else:
            agrees = torch.equal(ours, theirs)
        if not agrees:
            return "its result differs from PyTorch's"
    return None
