"""Spells the operators that the exporter lacks in ones that it has, by PyTorch's own rules.

An operator is left whole unless all of its parts can be exported, since PyTorch runs it faster so.
"""

import operator
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import make_fx

from hone._torch import export, values


def decompose(graph: Graph) -> None:
    rules = {op: rule for op, rule in decomposition_table.items() if not export.has_operator(op)}
    for node in list(graph.nodes):
        if node.target in rules and not _has_effect(node) and (parts := _trace(node, rules)):
            _substitute(node, parts)


def _has_effect(node: Node) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_random or node.is_impure()


def _trace(node: Node, rules: dict[Any, Any]) -> Graph | None:
    """Returns a graph that takes the node's operands and gives a list of its results."""
    operands = node.all_input_nodes

    def call(*given: Any) -> list[Any]:
        by_node = dict(zip(operands, given, strict=True))
        arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), by_node.__getitem__)
        result = node.target(*arguments, **keywords)
        return list(result) if isinstance(result, tuple | list) else [result]

    try:
        parts = make_fx(call, rules)(*map(values.value_of, operands)).graph
    except Exception:  # A rule may refuse these operands, and in any way.
        return None
    parts.eliminate_dead_code()
    inner = [part for part in parts.nodes if part.op not in ("placeholder", "output")]
    is_usable = all(
        part.op == "call_function" and not export.obstacle(part) and not _has_effect(part)
        for part in inner
    )
    old = values.value_of(node)
    pairs = zip(
        parts.output_node().args[0], old if isinstance(old, tuple | list) else [old], strict=True
    )
    return parts if is_usable and all(_may_stand_for(*pair) for pair in pairs) else None


def _may_stand_for(part: Any, value: Any) -> bool:
    """Later views were traced for the operator's own layout."""
    if not (isinstance(part, Node) and values.is_tensor(part) and part.op != "placeholder"):
        return False
    ours, theirs = (list(map(values.example, v.stride())) for v in (values.value_of(part), value))
    extents = map(values.example, value.shape)
    return all(a == b or extent == 1 for a, b, extent in zip(ours, theirs, extents, strict=True))


def _substitute(node: Node, parts: Graph) -> None:
    graph = node.graph
    operands = dict(zip(parts.find_nodes(op="placeholder"), node.all_input_nodes, strict=True))
    with graph.inserting_before(node):
        results = graph.graph_copy(parts, operands)
    if values.is_tensor(node):
        node.replace_all_uses_with(results[0])
    for reader in list(node.users):
        assert reader.target is operator.getitem
        reader.replace_all_uses_with(results[reader.args[1]])
        graph.erase_node(reader)
    graph.erase_node(node)
