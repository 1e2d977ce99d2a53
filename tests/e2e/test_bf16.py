"""`--math bf16`: what it rounds, and what it leaves as it is."""

from pathlib import Path

import numpy as np
import pytest
from onnx_graphs import run_file
from small_models import Graph, convolutional, encoder

BF16 = ["--math", "bf16"]
ZEN4 = ["--target", "cpu:znver4", *BF16]
needs_bf16 = pytest.mark.skipif(
    "avx512_bf16" not in Path("/proc/cpuinfo").read_text(), reason="needs AVX512-BF16"
)

PRODUCT = """input A: TYPE[48, 301]
const B: TYPE[301, 80]
output Y[i:48, j:80] = sum[k:301](TERM)
"""
LOWER = np.tri(48, 301, 200)
# Each term, with its two factors as matrices.
TERMS = {
    "A[i, k] * B[k, j]": lambda a, b: (a, b),
    "(A[i, k] - 0.5) * abs(B[k, j])": lambda a, b: (a - np.float32(0.5), abs(b)),
    "A[i, k] * B[k, j] if k <= i + 200 else 0": lambda a, b: (a * LOWER, b),
}


def product(hone, term, element="f32"):
    return hone.write("product.hone", PRODUCT.replace("TYPE", element).replace("TERM", term))


def rounded(array):
    bits = array.astype(np.float32).view(np.uint32)
    bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return bits.view(np.float32).astype(np.float64)


@needs_bf16
@pytest.mark.parametrize("term", TERMS)
def test_a_product_rounds_its_factors_and_nothing_else(hone, term):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape, np.float32) for shape in [(48, 301), (301, 80)])
    schedule = ["--schedule", hone.write("round.schedule", "rewrite Y as round_factors\n")]
    (y,) = run_file(hone, product(hone, term), {"A": a, "B": b}, ["Y"], *BF16, *schedule)
    left, right = (factor.astype(np.float64) for factor in TERMS[term](a, b))
    sizes = abs(left) @ abs(right)
    assert (abs(y - rounded(left) @ rounded(right)) <= 301 * 2**-24 * sizes).all()
    assert (abs(y - left @ right) <= 2**-7 * sizes).all()


def test_the_default_schedule_takes_the_instruction_only_where_it_may(hone):
    file = product(hone, "A[i, k] * B[k, j]")
    schedule = hone("show", "schedule", file, *ZEN4).stdout
    assert "rewrite Y as round_factors" in schedule and "instruction dot2_bf16" in schedule
    assert "vdpbf16ps" in hone("show", "asm", file, *ZEN4).stdout
    assert "bf16" not in hone("show", "schedule", file, *ZEN4[:2], "--math", "fast").stdout
    given = ["--schedule", hone.write("round.schedule", schedule)]
    assert "needs --math bf16" in hone.refusal("show", "asm", file, *ZEN4[:2], *given)


def test_a_product_of_integers_is_never_rounded(hone):
    file = product(hone, "f32(A[i, k]) * f32(B[k, j])", "i16")
    assert "round_factors" not in hone("show", "schedule", file, *ZEN4).stdout
    given = ["--schedule", hone.write("round.schedule", "rewrite Y as round_factors\n")]
    assert "must stay exact" in hone.refusal("show", "asm", file, *ZEN4, *given)


def test_a_model_of_integers_stays_exact_from_task_to_task(hone):
    g = Graph()
    x = g.node("Cast", "real", g.input("x", g.random.integers(-9, 10, (64, 64))), to=1)
    square = g.node("MatMul", "square", x, x)
    g.save(hone, g.node("MatMul", "cube", square, x))
    assert "round_factors" not in hone("show", "schedule", "model.onnx", *ZEN4).stdout
    (y,) = run_file(hone, "model.onnx", g.inputs, g.outputs, *BF16)
    np.testing.assert_array_equal(y, np.linalg.matrix_power(g.inputs["x"], 3))


@pytest.mark.parametrize("make", [convolutional, encoder])
def test_a_model_passes_bf16_between_its_tasks_and_stays_close(hone, make):
    graph = make(hone)
    assert any("bf16" in task["shapes"] for task in hone.json("tasks", "model.onnx", *ZEN4))
    outputs = run_file(hone, "model.onnx", graph.inputs, graph.outputs, *BF16)
    for ours, theirs in zip(outputs, graph.expected(), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2**-6 * abs(theirs).max())


@needs_bf16
def test_every_trial_of_a_rounded_convolution_passes_its_check(hone):
    file = hone.write(
        "conv.hone",
        """input X: f32[15, 15, 19]
const W: f32[3, 3, 19, 40]
Pad[y:17, x:17, c:19] = X[y - 1, x - 1, c] if 1 <= y < 16 and 1 <= x < 16 else 0
Conv[y:8, x:8, o:40] = sum[r:3, s:3, c:19](Pad[2*y + r, 2*x + s, c] * W[r, s, c, o])
output Y[y:8, x:8, o:40] = max(Conv[y, x, o], 0)
""",
    )
    hone("tune", file, *BF16, "--threads", 1, "--trials", 8)
    records = hone.json("records", file, *BF16, "--threads", 1)
    assert {record["outcome"] for record in records} == {"OUTCOME_OK"}
    assert any("dot2_bf16" in record["schedule"] for record in records)
