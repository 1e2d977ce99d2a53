"""Writes a piece as an ONNX model, with the operators of PyTorch's own ONNX exporter.

`torch.onnx.export` would trace the graph twice more, and would give up at the first operator that
it lacks. So this file, and no other, calls the exporter's internal steps.
"""

import contextlib
import functools
import operator
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import onnxscript
import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.onnx._internal.exporter import _core, _fx_passes, _registration
from torch.utils import _pytree

from hone._service import models
from hone._tensors import OUR_TYPES
from hone._torch import values
from hone._torch.dimensions import Dimension
from hone._torch.partition import Piece
from hone.errors import BadInputError

_OPSET = 20  # It is the first with Gelu and AffineGrid.
_IR_VERSION = 10
_WEIGHTS_FILE = "weights"
_UNSTABLE = (torch.ops.aten.sort.default, torch.ops.aten.topk.default)
_WORD = r"[A-Za-z_]\w*"
_FUNCTIONS = {"Max": "max", "Min": "min"}


@functools.cache
def _registry() -> Any:
    return _registration.ONNXRegistry.from_torchlib(opset_version=_OPSET)


def has_operator(target: Any) -> bool:
    return target is operator.getitem or _registry().is_registered(target)


def obstacle(node: Node) -> str | None:
    """Returns why a node stays with PyTorch, if that shows before it is exported."""
    if node.op != "call_function" or node.target is operator.getitem:
        return None
    if not has_operator(node.target):
        return "PyTorch's ONNX exporter lacks it"
    schema = getattr(node.target, "_schema", None)
    if schema and {"size", "stride"} <= {argument.name for argument in schema.arguments}:
        return "it depends on how its operand lies in memory"
    if node.target in _UNSTABLE and not values.value_of(node.args[0]).is_floating_point():
        return "whole numbers often tie, and PyTorch orders ties in a way of its own"
    if values.value_of(node) is None or any(
        values.value_of(n) is None for n in node.all_input_nodes
    ):
        return "it works on something other than tensors and sizes"
    for read in node.all_input_nodes:
        if read.op == "placeholder" and not (values.is_tensor(read) or values.is_size(read)):
            return "it reads a Python number that may change"
    for value in _pytree.tree_leaves([values.value_of(n) for n in (node, *node.all_input_nodes)]):
        if value is not None and free_unbacked_symbols(value):
            return "the data decides its shape"
        if isinstance(value, torch.Tensor):
            if value.device.type != "cpu" or value.layout != torch.strided:
                return "it has a tensor that is not dense and on the CPU"
            if str(value.dtype).removeprefix("torch.") not in OUR_TYPES:
                return f"hone lacks the type {value.dtype}"
    return None


class ExportedPiece:
    """Tensors cross the model's edge in their order in memory, so that none has to be copied."""

    def __init__(self, piece: Piece) -> None:
        self.piece = piece
        self.input_orders = [values.memory_order(values.value_of(node)) for node in piece.inputs]
        self.output_orders = [
            values.memory_order(values.value_of(node)) if values.is_tensor(node) else None
            for node in piece.outputs
        ]
        self._dimensions: dict[str, Dimension] = {}  # By the text of their formulas.
        self._origins: dict[str, Node] = {}  # The piece's nodes, by their names in the model.
        self._refused: dict[Node, str] = {}
        for node in piece.outputs:
            if not values.is_tensor(node):
                self._refuse(node, "PyTorch needs its result, which is no tensor")
        for node in piece.sizes:
            if not values.is_size(node):
                for reader in filter(piece.nodes.__contains__, node.users):
                    self._refuse(reader, "it reads a value of PyTorch's that is no tensor")
        if not self._refused:
            self._model = self._translate(self._with_edges())

    @property
    def dimensions(self) -> list[Dimension]:
        return list(self._dimensions.values())

    def refusals(self) -> dict[Node, str]:
        """Returns the nodes that the exporter or hone's importer lacks, each with the reason."""
        if self._refused:
            return self._refused
        ranges = {dimension.name: dimension.text for dimension in self.dimensions}
        try:
            found = models.unsupported_nodes(
                models.Model("", ranges, self._model.SerializeToString())
            )
        except BadInputError as error:
            named = re.match(r": node '([^']*)'", str(error))
            found = {named[1] if named else "": str(error).removeprefix(": ")}
        for name, why in found.items():
            origin = self._origins.get(name.partition("/")[0])
            for node in [origin] if origin else self.piece.nodes:
                self._refuse(node, why)
        return self._refused

    @contextlib.contextmanager
    def saved(self, weights: Mapping[str, torch.Tensor]) -> Iterator[Path]:
        """Gives the path of the model, in which the inputs named in `weights` are constants."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        with tempfile.TemporaryDirectory() as folder:
            with Path(folder, _WEIGHTS_FILE).open("wb") as file:
                for declared in model.graph.input:
                    if (weight := weights.get(declared.name)) is None:
                        continue
                    stored = model.graph.initializer.add(
                        name=declared.name,
                        data_type=declared.type.tensor_type.elem_type,
                        dims=weight.shape,
                        data_location=onnx.TensorProto.EXTERNAL,
                    )
                    stored.external_data.add(key="location", value=_WEIGHTS_FILE)
                    stored.external_data.add(key="offset", value=str(file.tell()))
                    dense = weight.detach().resolve_neg().contiguous()
                    if dense.numel():
                        file.write(dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy())
            path = Path(folder, "model.onnx")
            path.write_bytes(model.SerializeToString())
            yield path

    def _refuse(self, node: Node, why: str) -> None:
        self._refused[node.args[0] if node.target is operator.getitem else node] = why

    def _with_edges(self) -> Graph:
        """Returns a copy of the piece that takes and gives only dense, row-major tensors."""
        graph = Graph()
        copies: dict[Node, Node] = {}

        def with_value(node: Node, value: Any) -> Node:
            node.meta["val"] = value
            return node

        def permuted(node: Node, order: list[int] | None) -> Node:
            if order is None:
                return node
            result = graph.call_function(torch.ops.aten.permute.default, (node, order))
            return with_value(result, values.value_of(node).permute(order))

        for position, node in enumerate(self.piece.sizes):
            self._add_dimension(values.value_of(node), position, None)
        for position, node in enumerate(self.piece.weights):
            copies[node] = with_value(graph.placeholder(f"weight{position}"), values.value_of(node))
        for position, (node, order) in enumerate(
            zip(self.piece.inputs, self.input_orders, strict=True)
        ):
            value = values.value_of(node)
            for axis, extent in enumerate(value.shape):
                self._add_dimension(extent, position, axis)
            given = with_value(
                graph.placeholder(f"input{position}"), value.permute(order) if order else value
            )
            copies[node] = permuted(given, order and values.inverse(order))
        for position, node in enumerate(self.piece.sizes):
            # ONNX has sizes only as the extents of inputs. One with no elements is no argument.
            size = values.value_of(node)
            empty = with_value(
                graph.placeholder(f"size{position}"), torch.empty([size, 0], device="cpu")
            )
            copies[node] = with_value(
                graph.call_function(torch.ops.aten.sym_size.int, (empty, 0)), size
            )
        for node in self.piece.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            self._origins[copies[node].name] = node
        pairs = zip(self.piece.outputs, self.output_orders, strict=True)
        graph.output([permuted(copies[node], order) for node, order in pairs])
        _fx_passes.insert_type_promotion_nodes(GraphModule(torch.nn.Module(), graph))
        # That has added casts, each of which is part of the node that it serves.
        for node in reversed(graph.nodes):
            served = [n for n in (*node.users, *node.all_input_nodes) if n.name in self._origins]
            if served:
                self._origins.setdefault(node.name, self._origins[served[0].name])
        return graph

    def _add_dimension(self, extent: Any, position: int, axis: int | None) -> None:
        if isinstance(extent, int) or not extent.node.expr.free_symbols:
            return
        if self._formula(str(extent)):
            return
        dimension = Dimension.of(extent, f"s{len(self._dimensions)}", position, axis)
        self._dimensions.setdefault(str(extent), dimension)

    def _formula(self, text: str) -> str | None:
        """Spells an extent in the dimensions so far, as the importer reads it in a name."""
        if text in self._dimensions:
            return self._dimensions[text].name
        names = {old: dimension.name for old, dimension in self._dimensions.items()} | _FUNCTIONS
        text = re.sub(r"(\w+)\*\*(\d+)", lambda m: f"({'*'.join([m[1]] * int(m[2]))})", text)
        if "**" in text or not names.keys() >= set(re.findall(_WORD, text)):
            return None
        return re.sub(_WORD, lambda word: names[word[0]], text)

    def _translate(self, graph: Graph) -> onnx.ModelProto:
        body = ir.Graph([], [], nodes=[], name="piece", opset_imports={"": _OPSET})
        model = ir.Model(body, ir_version=_IR_VERSION)
        opset = onnxscript.values.Opset("", _OPSET)
        known: dict[str, Any] = {}
        literals: dict[Any, ir.Value] = {}
        for node in graph.nodes:
            if node.op == "placeholder":
                _core._handle_placeholder_node(
                    node, known, graph_like=body, lower="at_conversion", opset=opset
                )
            elif node.op == "output":
                for position, result in enumerate(node.args[0]):
                    output = ir.Value(name=f"output{position}")
                    body.append(
                        ir.node(
                            "Identity",
                            [known[result.name]],
                            outputs=[output],
                            name=f"{result.name}/output",
                        )
                    )
                    body.outputs.append(output)
                    self._origins[f"output{position}"] = self.piece.outputs[position]
            else:
                count = len(body)
                # Without this the exporter warns, though it needs it only for notes that go unread.
                node.meta["nn_module_stack"] = {"": ("", "")}
                try:
                    _core._handle_call_function_node_with_lowering(
                        model,
                        node,
                        known,
                        graph_like=body,
                        constant_farm=literals,
                        registry=_registry(),
                        opset=opset,
                        node_name_to_local_functions={},
                    )
                except Exception as error:  # The exporter's functions raise whatever they like.
                    cause = str(error.__cause__ or error).partition("\n")[0]
                    self._refuse(
                        self._origins[node.name], f"PyTorch's ONNX exporter failed: {cause}"
                    )
                    return onnx.ModelProto()
                for number in range(1, len(body) - count + 1):
                    body[-number].name = f"{node.name}/{body[-number].op_type}"
                    body[-number].metadata_props.clear()
        written = ir.serde.serialize_model(model)
        for declared in (*written.graph.input, *written.graph.value_info):
            for extent in declared.type.tensor_type.shape.dim:
                if extent.dim_param.isdecimal():
                    extent.dim_value = int(extent.dim_param)
                elif extent.dim_param:
                    extent.dim_param = self._formula(extent.dim_param) or "unknown"
        return written  # type: ignore[no-any-return]
