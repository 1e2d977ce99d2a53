"""Makes ONNX models, and runs them with `hone run`."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

IR_VERSION = 10


def declare(name, array, dimensions=None):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), dimensions or array.shape
    )


def make_model(nodes, inputs, outputs, constants=None, opset=17, **fields):
    """`inputs` are declarations, and `outputs` declarations or bare names."""
    graph = helper.make_graph(
        nodes,
        "test",
        inputs,
        [onnx.ValueInfoProto(name=o) if isinstance(o, str) else o for o in outputs],
        [numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, **fields)


def merge(models):
    """One model of several that share an opset. The names of the nth start with `mN_`."""
    merged = onnx.ModelProto(ir_version=IR_VERSION, opset_import=models[0].opset_import)
    for n, model in enumerate(models):
        merged.graph.MergeFrom(onnx.compose.add_prefix_graph(model.graph, f"m{n}_"))
    return merged


def run_file(hone, path, inputs, outputs, *bindings):
    """The named outputs. NumPy saves bfloat16 as its bits, and an empty input is not given."""
    flags = []
    for n, (name, array) in enumerate(inputs.items()):
        if array.size:
            saved = array.view(np.uint16) if array.dtype.name == "bfloat16" else array
            np.save(hone.folder / f"in{n}.npy", saved)
            flags += ["--input", f"{name}=in{n}.npy"]
    for n, name in enumerate(outputs):
        flags += ["--output", f"{name}=out{n}.npy"]
    threads = [] if "cuda" in bindings else ["--threads", 1]
    hone("run", path, *bindings, *threads, *flags)
    return [np.load(hone.folder / f"out{n}.npy") for n in range(len(outputs))]


def run_model(hone, model, inputs, *bindings):
    onnx.save(model, hone.folder / "model.onnx")
    return run_file(hone, "model.onnx", inputs, [o.name for o in model.graph.output], *bindings)


def run_together(hone, models, inputs, *bindings):
    """The outputs of each model, from one run of them all."""
    feeds = {f"m{n}_{k}": v for n, own in enumerate(inputs) for k, v in own.items()}
    results = iter(run_model(hone, merge(models), feeds, *bindings))
    return [[next(results) for _ in model.graph.output] for model in models]
