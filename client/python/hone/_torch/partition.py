"""Cuts a graph of ATen operators into pieces for hone, with PyTorch's nodes between them.

A node is computed by one piece, by PyTorch, or by each side that needs it. The last holds for a
view, and for arithmetic on weights and sizes alone. So hone folds such a node into its readers,
and a view that PyTorch reads still shares memory with its base.
"""

import collections
import math
import operator
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Any

from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils import _pytree

from hone._torch import values


@dataclass(frozen=True)
class Piece:
    nodes: list[Node]
    """They are in the graph's order, and include those that it shares."""
    weights: list[Node]
    inputs: list[Node]
    sizes: list[Node]
    """They include the symbols that its inputs' extents are made of."""
    outputs: list[Node]
    work: int
    """This is a rough measure, by which pieces share a budget for tuning."""


def find_pieces(graph: Graph, weights: Set[Node], refused: Set[Node]) -> list[Piece]:
    """Returns pieces that can run in turn, with each node in the first one that it can be in."""
    shared = _shared_nodes(graph, weights, refused)
    # These are the first piece that can read each node, and the number of pieces that must have run
    # before PyTorch can.
    first_piece: dict[Node, int] = {}
    pieces_before: dict[Node, int] = {}
    members = collections.defaultdict(list)
    kept = []
    for node in graph.nodes:
        first_piece[node] = max((first_piece[read] for read in node.all_input_nodes), default=0)
        pieces_before[node] = max((pieces_before[read] for read in node.all_input_nodes), default=0)
        if node in shared:
            continue
        if node.op != "call_function" or _producer(node) in refused:
            first_piece[node] = pieces_before[node]
            kept.append(node)
        else:
            pieces_before[node] = first_piece[node] + 1
            members[first_piece[node]].append(node)

    groups = [members[number] for number in sorted(members)]
    closures = [_with_shared_ancestors(group, shared) for group in groups]
    reads = [_reads(closure) for closure in closures]
    wanted = _reads(_with_shared_ancestors(kept, shared)).union(*reads)
    symbols = values.symbols_of(graph)
    pieces = []
    for group, closure, read in zip(groups, closures, reads, strict=True):
        used = {symbol for node in read for symbol in free_symbols(values.value_of(node))}
        given = sorted(read | {symbols[symbol] for symbol in used & symbols.keys()})
        piece = Piece(
            nodes=sorted(closure),
            weights=[node for node in given if node in weights],
            inputs=[node for node in given if values.is_tensor(node) and node not in weights],
            sizes=[node for node in given if not values.is_tensor(node)],
            outputs=[node for node in group if node in wanted],
            work=1 + sum(map(_work, group)),
        )
        pieces += [piece] if piece.outputs else []
    return pieces


def replace_pieces(
    module: GraphModule, pieces: Sequence[Piece], functions: Sequence[Callable[..., Any]]
) -> GraphModule:
    """Each function takes lists of its piece's weights, inputs and sizes, and returns a list."""
    graph = Graph()
    copies: dict[Node, Node] = {}
    makers = {
        output: (piece, function)
        for piece, function in zip(pieces, functions, strict=True)
        for output in piece.outputs
    }

    def needs(node: Node) -> list[Node]:
        if node not in makers:
            return list(node.all_input_nodes)
        piece, _ = makers[node]
        return piece.weights + piece.inputs + piece.sizes

    def add(node: Node) -> None:
        if node not in makers:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            return
        piece, function = makers[node]
        lists = [[copies[n] for n in given] for given in (piece.weights, piece.inputs, piece.sizes)]
        call = graph.call_function(function, tuple(lists))
        for position, output in enumerate(piece.outputs):
            copies[output] = graph.call_function(operator.getitem, (call, position))

    # All that no piece computes keeps its order, unless a piece needs it sooner.
    inside = {node for piece in pieces for node in piece.nodes}
    for root in module.graph.nodes:
        pending = [] if root in inside else [root]
        while pending:
            if pending[-1] in copies:
                pending.pop()
            elif missing := [node for node in needs(pending[-1]) if node not in copies]:
                pending += reversed(missing)
            else:
                add(pending.pop())
    return GraphModule(module, graph)


def _producer(node: Node) -> Node:
    """One of an operator's several results goes where the operator does."""
    return node.args[0] if node.target is operator.getitem else node


def _shared_nodes(graph: Graph, weights: Set[Node], refused: Set[Node]) -> set[Node]:
    shared = set()
    lasting = set(weights)  # No input's data reaches these.
    for node in graph.nodes:
        if node.op == "placeholder" and values.is_size(node):
            lasting.add(node)
        if node.op != "call_function" or _producer(node) in refused:
            continue
        if lasting.issuperset(node.all_input_nodes):
            lasting.add(node)
        if node in lasting or getattr(_producer(node).target, "is_view", False):
            shared.add(node)
    return shared


def _with_shared_ancestors(nodes: Iterable[Node], shared: Set[Node]) -> set[Node]:
    pending = list(nodes)
    found = set(pending)
    while pending:
        more = [
            read for read in pending.pop().all_input_nodes if read in shared and read not in found
        ]
        found.update(more)
        pending += more
    return found


def _reads(nodes: Collection[Node]) -> set[Node]:
    return {read for node in nodes for read in node.all_input_nodes if read not in nodes}


def _work(node: Node) -> int:
    """Counts the elements of a node's result and of its operands."""
    found = _pytree.tree_leaves([values.value_of(n) for n in (node, *node.all_input_nodes)])
    return sum(math.prod(map(values.example, getattr(value, "shape", ()))) for value in found)
