"""The back end "hone" of `torch.compile`, which PyTorch finds through the package's entry point.

AOTAutograd makes a graph of ATen operators that changes no tensor in place. `partition` cuts out
the pieces that hone can compute, `export` writes each as an ONNX model, and at its first call a
`CompiledPiece` loads that as it would any other model. PyTorch runs the rest of the graph.
"""

import importlib.util
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import GraphModule, Node

from hone._warn import warn
from hone.errors import BadInputError, NotInstalledError

if importlib.util.find_spec("onnxscript") is None:
    raise NotInstalledError("backend='hone' needs PyTorch's ONNX exporter: pip install onnxscript")

from hone._torch import export, partition, values
from hone._torch.compiled_piece import CompiledPiece
from hone._torch.decompose import decompose
from hone._torch.settings import Settings

_log = logging.getLogger("hone")


def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if mode not in (None, "default"):
        raise BadInputError(
            f"backend='hone' has no mode '{mode}'; tune with options={{'time': '2m'}}"
        )
    settings = Settings(options or {}, _traced_name())
    tensors = [given for given in inputs if isinstance(given, torch.Tensor)]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        warn("hone leaves a graph that needs gradients to PyTorch; call it under torch.no_grad()")
        return module.forward  # type: ignore[no-any-return]

    def compile_aten(aten: GraphModule, _: Sequence[Any]) -> Any:
        return make_boxed_func(_with_compiled_pieces(aten, settings).forward)

    def leave(aten: GraphModule, _: Sequence[Any]) -> Any:
        return make_boxed_func(aten.forward)

    backend = aot_autograd(fw_compiler=leave, inference_compiler=compile_aten)
    return backend(module, inputs)  # type: ignore[no-any-return]


def _with_compiled_pieces(module: GraphModule, settings: Settings) -> GraphModule:
    decompose(module.graph)
    values.spell_sizes_with_inputs(module.graph)
    weights = _weights(module)
    refused = {node: why for node in module.graph.nodes if (why := export.obstacle(node))}
    # Only the exporter and the importer know what they lack. Each refusal moves the pieces' edges,
    # which may bring more to light.
    while True:
        pieces = partition.find_pieces(module.graph, weights, refused.keys())
        models = [export.ExportedPiece(piece) for piece in pieces]
        more = {node: why for model in models for node, why in model.refusals().items()}
        if not more:
            break
        refused |= more
    for node, why in refused.items():
        if node.op == "call_function":
            _log.info("%s: PyTorch keeps %s (%s): %s", settings.name, node.name, node.target, why)
    _log.info("%s: hone takes %d pieces", settings.name, len(pieces))
    total = sum(piece.work for piece in pieces)
    compiled = [CompiledPiece(model, settings, model.piece.work / total) for model in models]
    return partition.replace_pieces(module, pieces, compiled)


def _weights(module: GraphModule) -> set[Node]:
    """Returns the parameters, buffers and constants that the graph does not itself change."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    inputs = module.graph.find_nodes(op="placeholder")[len(metadata.tokens) :]
    lasting = [
        inputs[position]
        for position in metadata.static_input_indices
        if not metadata.input_info[position].mutates_data
    ]
    lasting += module.graph.find_nodes(op="get_attr")
    return {node for node in lasting if values.is_fixed_tensor(node)}


def _traced_name() -> str:
    """Returns the class of the module that is being traced, or else the name of the function."""
    try:
        frame = InstructionTranslator.current_tx()
    except AttributeError:  # The back end was called by hand.
        return "torch.compile"
    given = [*frame.f_locals.values()]
    given += [item for value in given if isinstance(value, tuple) for item in value]
    owner = next((value for value in given if isinstance(value, torch.nn.Module)), None)
    return str(frame.f_code.co_name) if owner is None else type(owner).__name__
