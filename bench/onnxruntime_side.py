"""ONNX Runtime as a side; see harness/side.h. `model` is its file, `shapes` those of the
tensors (1,3,224,224;1,1000) and `sizes` its symbolic dimensions (batch=1,tokens=128). With no
arguments, it prints the bytes that it takes unused."""

import os
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import onnxruntime

from bench.sides import peak_bytes


def numpy_type(text: str) -> str:
    kind = text.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(kind, kind)


def measure(run: Callable[[], None], seconds: float) -> float:
    """As the other sides do: the first quarter warms up, unless one call outlasts the whole."""
    start = time.perf_counter()
    samples: list[float] = []
    while (before := time.perf_counter()) - start < seconds or not samples:
        run()
        after = time.perf_counter()
        if before - start >= seconds / 4 or after - before > seconds:
            samples.append(after - before)
    return statistics.median(samples)


def main(words: list[str]) -> None:
    if not words:
        print(peak_bytes(os.getpid()))
        return
    pairs = [word.partition("=")[::2] for word in words]
    settings = dict(pairs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = int(settings["threads"])
    shapes = [[*map(int, filter(None, text.split(",")))] for text in settings["shapes"].split(";")]
    # Known sizes let it fold and fuse more, as they do for hone.
    for name, size in (word.split("=") for word in settings["sizes"].split(",") if word):
        options.add_free_dimension_override_by_name(name, int(size))
    session = onnxruntime.InferenceSession(settings["model"], options, ["CPUExecutionProvider"])

    binding, arrays = session.io_binding(), []
    files = [(role, file) for role, file in pairs if role in ("input", "output")]
    arguments = [*session.get_inputs(), *session.get_outputs()]
    for argument, (role, file), shape in zip(arguments, files, shapes, strict=True):
        arrays.append(np.fromfile(file, numpy_type(argument.type)).reshape(shape))
        bind = binding.bind_ortvalue_input if role == "input" else binding.bind_ortvalue_output
        bind(argument.name, onnxruntime.OrtValue.ortvalue_from_numpy(arrays[-1]))

    def run() -> None:
        session.run_with_iobinding(binding)

    run()
    for array, (role, file) in zip(arrays, files, strict=True):
        if role == "output":
            array.tofile(file)
    print(f"ONNX Runtime {onnxruntime.__version__}", flush=True)
    for line in sys.stdin:
        print(measure(run, float(line)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
