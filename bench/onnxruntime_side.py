"""ONNX Runtime as a side; see python_side.py. `sizes` gives the model's symbolic dimensions
(batch=1,tokens=128)."""

from collections.abc import Mapping
from typing import Any

import onnxruntime

from bench.python_side import Implementation, Problem, serve

LOG_ERRORS_ONLY = 3
NAME = f"ONNX Runtime {onnxruntime.__version__}"


def session_for(model: str, threads: int, sizes: Mapping[str, int]) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = LOG_ERRORS_ONLY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    # Known sizes let it fold and fuse more, as they do for hone.
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def prepare(problem: Problem) -> Implementation:
    pairs = (word.split("=") for word in problem.settings["sizes"].split(",") if word)
    sizes = {name: int(size) for name, size in pairs}
    session = session_for(problem.settings["model"], problem.threads, sizes)

    binding = session.io_binding()
    for argument, array in zip(session.get_inputs(), problem.inputs, strict=True):
        binding.bind_ortvalue_input(argument.name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    for argument, array in zip(session.get_outputs(), problem.outputs, strict=True):
        binding.bind_ortvalue_output(argument.name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    return Implementation(NAME, lambda: session.run_with_iobinding(binding))


if __name__ == "__main__":
    serve(prepare)
