"""ncnn as a side, in f32; see python_side.py. `model` is the .param file that pnnx wrote, and
`winograd` is 0 or 1."""

import sys
from pathlib import Path
from typing import Any

import ncnn
import numpy as np
from numpy.typing import NDArray

from bench.python_side import Implementation, Problem, serve

NARROW_OPTIONS = [
    "use_bf16_packed",
    "use_bf16_storage",
    "use_fp16_arithmetic",
    "use_fp16_packed",
    "use_fp16_storage",
]


def check(status: int, step: str) -> None:
    if status != 0:
        sys.exit(f"ncnn cannot {step}: status {status}")


def as_mat(array: NDArray[Any]) -> Any:
    """ncnn has no 64-bit integers, and pnnx drops a first axis of 1, which it takes for a batch."""
    narrow = array.astype(np.int32) if array.dtype == np.int64 else array
    return ncnn.Mat(narrow[0] if narrow.ndim > 1 and len(narrow) == 1 else narrow).clone()


def prepare(problem: Problem) -> Implementation:
    net = ncnn.Net()
    net.opt.num_threads = problem.threads
    net.opt.use_winograd_convolution = problem.settings["winograd"] == "1"
    for option in NARROW_OPTIONS:
        setattr(net.opt, option, False)
    graph = Path(problem.settings["model"])
    check(net.load_param(str(graph)), "load the graph")
    check(net.load_model(str(graph.with_suffix(".bin"))), "load the weights")
    inputs = [as_mat(array) for array in problem.inputs]

    def run() -> None:
        with net.create_extractor() as extractor:
            for number, mat in enumerate(inputs):
                check(extractor.input(f"in{number}", mat), "take an input")
            for number, array in enumerate(problem.outputs):
                status, mat = extractor.extract(f"out{number}")
                check(status, "compute an output")
                array[...] = mat.numpy().reshape(array.shape)

    winograd = "Winograd" if net.opt.use_winograd_convolution else "no Winograd"
    return Implementation(f"ncnn {ncnn.__version__}, {winograd}", run)


if __name__ == "__main__":
    serve(prepare)
