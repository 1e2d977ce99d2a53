"""Calling a loaded kernel on PyTorch's tensors, directly and under torch.compile."""

import subprocess
import sys

import pytest
from harness import ROOT
from test_python_calls import SHIFT, SOURCE, W, X

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

ROWS = """
param M in 1..64
input X: f32[M, 3]
output Y[i:M, j:3] = 2 * X[i, j]
output Pairs[i:2 * M] = X[i // 2, 0]
"""


@pytest.fixture
def load(package):
    torch.compiler.reset()
    return lambda *given, **keywords: package.load(*given, schedule="default", **keywords)


def test_pytorch_tensors(package, load):
    kernel = load(SOURCE, constants={"W": torch.nn.Parameter(torch.from_numpy(W))})
    x, shift = torch.from_numpy(X.copy()), torch.tensor(3, dtype=torch.int32)
    y, top = kernel(x, shift)
    assert torch.equal(y, torch.from_numpy(X * W + 3))
    kernel(torch.cat([x, 2 * x])[4:], SHIFT, out=(y, top))
    assert torch.equal(y, torch.from_numpy(2 * X * W + 3))

    for wrong, cause in [
        (x.double(), "not torch.float64"),
        (x.T.contiguous().T, "contiguous"),
        (x.clone().requires_grad_(), "gradient"),
        (x.to_sparse(), "in place"),
        (x.to("meta"), "in place"),
        (x._neg_view(), "negated"),
    ]:
        with pytest.raises(package.ArgumentError, match=cause):
            kernel(wrong, shift)
    with torch.no_grad():
        kernel(x.clone().requires_grad_(), shift)

    halves = load("i,i->i", shapes=[(5,), (5,)], dtype=torch.bfloat16)
    a = torch.arange(5, dtype=torch.bfloat16)
    assert torch.equal(halves(a, a), a * a)


def test_the_operator_example(package, hone):
    subprocess.run([sys.executable, ROOT / "examples/torch_operator.py"], env=hone.env, check=True)


@pytest.mark.parametrize("backend", ["aot_eager", "hone"])
def test_a_kernel_is_part_of_a_full_graph(load, backend):
    def apply(kernel, x, shift):
        y, top = kernel({"X": x.T + 1, "Shift": shift})
        return y - top[:, None]

    compiled = torch.compile(apply, fullgraph=True, backend=backend)
    x, shift = torch.from_numpy(X).T.contiguous(), torch.tensor(3, dtype=torch.int32)
    for w in (W, -W):
        kernel = load(SOURCE, constants={"W": w})
        y = (x.T + 1) * torch.from_numpy(w) + 3
        assert torch.equal(compiled(kernel, x, shift), y - y.amax(1, keepdim=True))


def test_a_kernel_with_sizes_takes_symbolic_shapes(load):
    kernel = load(ROWS)

    @torch.compile(fullgraph=True, backend="aot_eager")
    def apply(x):
        y, pairs = kernel(x)
        return y + x, pairs * 2

    for rows in range(2, 20):  # That is more shapes than PyTorch would compile for.
        x = torch.rand(rows, 3)
        y, pairs = apply(x)
        assert torch.equal(y, 2 * x + x)
        assert torch.equal(pairs, 2 * x[:, 0].repeat_interleave(2))


def test_out_is_written_under_torch_compile(load):
    kernel = load("input X: f32[3]\noutput Y[i:3] = X[i] + 1")
    x, y = torch.zeros(3), torch.zeros(3)
    torch.compile(lambda: kernel(x, out=y), fullgraph=True, backend="aot_eager")()
    assert y.tolist() == [1, 1, 1]
