"""What tracing has recorded about the value of a node: its kind, its extents and its layout."""

from typing import Any

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

_ASKS_FOR_A_SIZE = (torch.ops.aten.sym_size.int, torch.ops.aten.sym_numel.default)


def value_of(node: Node) -> Any:
    """Returns a fake tensor, a symbolic number, a sequence of those, or None."""
    return node.meta.get("val")


def is_tensor(node: Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def is_fixed_tensor(node: Node) -> bool:
    return is_tensor(node) and not free_symbols(value_of(node))


def is_size(node: Node) -> bool:
    return isinstance(value_of(node), torch.SymInt)


def example(extent: Any) -> int:
    """Returns the value that an extent had when it was traced, and adds no guard for it."""
    return extent if isinstance(extent, int) else int(extent.node.hint)


def memory_order(tensor: Any) -> list[int] | None:
    """Returns the axes from the outermost in memory, or None if that is their own order."""
    long = [axis for axis in range(tensor.dim()) if example(tensor.shape[axis]) > 1]
    if any(example(tensor.stride(axis)) == 0 for axis in long):
        return None
    by_stride = iter(sorted(long, key=lambda axis: -example(tensor.stride(axis))))
    order = [next(by_stride) if axis in long else axis for axis in range(tensor.dim())]
    return None if order == sorted(order) else order


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def symbols_of(graph: Graph) -> dict[Any, Node]:
    """Returns the input that gives each symbol's value."""
    sizes = filter(is_size, graph.find_nodes(op="placeholder"))
    return {value_of(node).node.expr: node for node in sizes}


def spell_sizes_with_inputs(graph: Graph) -> None:
    """Computes tensors' extents from the graph's own symbols, so that no size needs a tensor."""
    tracer = GraphAppendingTracer(graph)
    symbols = {symbol: Proxy(node, tracer) for symbol, node in symbols_of(graph).items()}
    for node in list(graph.nodes):
        if node.target not in _ASKS_FOR_A_SIZE or not is_size(node):
            continue
        formula = value_of(node).node.expr
        if not formula.free_symbols or not formula.free_symbols <= symbols.keys():
            continue
        before = node.prev
        with graph.inserting_before(node):
            spelled = sympy_interp(PythonReferenceAnalysis, symbols, formula).node
        while (before := before.next) is not node:
            before.meta["val"] = before.target(*torch.fx.map_arg(before.args, value_of))
        node.replace_all_uses_with(spelled)
        graph.erase_node(node)
