"""Runs a built library in PyTorch's context, streams and graphs, or times it beside PyTorch.

usage: with_torch.py interoperate|benchmark CASE FOLDER NAME SIGNATURE

Each runs in a process of its own, so that no runner finds PyTorch on the GPU. It prints a line.
"""

import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from support import CheckError, Handle, Library, pointers
from torch.nn import functional

TYPES = {"f16": torch.float16, "f32": torch.float32}


def convolve(x: Any, weights: Any) -> Callable[[], Any]:
    laid_out = weights.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return lambda: functional.conv2d(x.permute(0, 3, 1, 2), laid_out, padding=1).permute(0, 2, 3, 1)


# Each takes the inputs and then the constants, and gives PyTorch's call.
REFERENCES: dict[str, Callable[..., Callable[[], Any]]] = {
    "matmul": lambda x, y: lambda: torch.mm(x[0], y[0])[None],
    "matmul_f16": lambda x, y: lambda: torch.mm(x, y.T),
    "softmax": lambda x: lambda: torch.softmax(x, -1),
    "layer_norm": lambda x, *affine: lambda: functional.layer_norm(x, x.shape[1:], *affine),
    "conv2d": convolve,
    "attention": lambda *x: lambda: functional.scaled_dot_product_attention(*x),
    "attention_f16": lambda *x: lambda: functional.scaled_dot_product_attention(*x, is_causal=True),
}


def captured(call: Callable[[], Any], times: int) -> Any:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(times):
            call()
    return graph


def replay_seconds(graph: Any) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


class Pair:
    """Calls a built library and PyTorch's kernel on the same tensors."""

    def __init__(self, case: str, library: Library) -> None:
        def draw(group: str) -> list[Any]:
            return [
                torch.randn([int(n) for n in t["shape"]], dtype=TYPES[t["type"]], device="cuda")
                for t in library.signature[group]
            ]

        self.inputs, constants, (self.output,) = map(draw, ("inputs", "constants", "outputs"))
        on_host = [constant.cpu() for constant in constants]
        self.handle = Handle(library, [constant.data_ptr() for constant in on_host])
        self.arguments = pointers([t.data_ptr() for t in (*self.inputs, self.output)])
        self.theirs = REFERENCES[case](*self.inputs, *constants)

    def ours(self) -> None:
        self.handle.run(self.arguments, torch.cuda.current_stream().cuda_stream)

    def compare(self, call: Callable[[], Any], how: str) -> None:
        """Gives fresh inputs to `call`, with no waiting on either side of it."""
        torch.cuda._sleep(20_000_000)  # Work on another stream would then come too early.
        for tensor in self.inputs:
            tensor.normal_()
        self.output.fill_(float("nan"))
        call()
        ours, theirs = self.output.double(), self.theirs().double()
        error = float((ours - theirs).norm() / theirs.norm())
        if not error < (2e-3 if self.output.dtype == torch.float16 else 1e-5):
            raise CheckError(f"{how}, the output differs from PyTorch's by {error:.2g} of its norm")

    def interoperate(self) -> str:
        self.compare(self.ours, "on the default stream")
        with torch.cuda.stream(torch.cuda.Stream()):
            self.compare(self.ours, "on another stream")
        for _ in range(2):
            self.compare(self.ours, "when repeated, which replays several launches as a graph")
        graph = captured(self.ours, 1)
        for _ in range(2):
            self.compare(graph.replay, "replayed from a graph")
        return "right on PyTorch's default stream, on another, and in its graph"

    def benchmark(self) -> str:
        self.compare(self.ours, "before the benchmark")
        calls = 20
        graphs = [captured(call, calls) for call in (self.ours, self.theirs)]
        rounds = [[replay_seconds(graph) / calls for graph in graphs] for _ in range(15)]
        return json.dumps([statistics.median(side) for side in zip(*rounds, strict=True)])


def main() -> None:
    step, case, folder, name, signature = sys.argv[1:]
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    pair = Pair(case, Library(Path(folder), name, json.loads(signature)))
    print(pair.interoperate() if step == "interoperate" else pair.benchmark())
    pair.handle.close()


if __name__ == "__main__":
    main()
