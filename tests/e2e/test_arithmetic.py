"""Workloads whose right values a compiler can lose by a small liberty, under default schedules."""

import numpy as np
import pytest


def run(hone, source, inputs, outputs=("Y",)):
    flags = []
    for name, array in inputs.items():
        np.save(hone.folder / f"{name}.npy", array)
        flags += ["--input", f"{name}={name}.npy"]
    for name in outputs:
        flags += ["--output", f"{name}={name}.npy"]
    hone("run", hone.write("work.hone", source), *flags)
    return [np.load(hone.folder / f"{name}.npy") for name in outputs]


@pytest.mark.parametrize("scaled", ["Scaled[i, j]", "X[i, j] * 0.1443"])
def test_a_softmax_of_huge_scaled_scores_is_finite(hone, scaled):
    source = f"""
        input X: f32[4, 40]
        Scaled[i:4, j:40] = X[i, j] * 0.1443
        Peak[i:4] = max[j:40](Scaled[i, j])
        Exp[i:4, j:40] = exp({scaled} - Peak[i])
        Total[i:4] = sum[j:40](Exp[i, j])
        output Y[i:4, j:40] = Exp[i, j] / Total[i]
    """
    rows = np.array([np.finfo("f4").min, -1e30, 3e20, 7e12], "f4")
    (y,) = run(hone, source, {"X": np.repeat(rows[:, None], 40, axis=1)})
    np.testing.assert_allclose(y, 1 / 40, rtol=1e-6)


def test_a_quotient_is_correctly_rounded_for_any_divisor(hone):
    source = """
        input X: f32[6, 50]
        input D: f32[6]
        output Y[i:6, j:50] = X[i, j] / D[i]
        output Whole[i:6, j:50] = floor(Y[i, j])
    """
    divisors = np.array([41, 47, 0.1, 1e-41, 2e-39, 6e36], "f4")
    x = divisors[:, None] * np.arange(50, dtype="f4")
    y, whole = run(hone, source, {"X": x, "D": divisors}, ["Y", "Whole"])
    np.testing.assert_array_equal(y, x / divisors[:, None])
    np.testing.assert_array_equal(whole, np.floor(y))


@pytest.mark.parametrize("channels", [1, 3, 64])
def test_a_long_sum_is_accurate(hone, channels):
    count = 16_000_000 // channels
    source = f"""
        input X: u8[{count}, {channels}]
        output Y[c:{channels}] = sum[k:{count}](f32(X[k, c]) * 0.1)
    """
    (y,) = run(hone, source, {"X": np.full((count, channels), 201, "u1")})
    np.testing.assert_allclose(y, count * 20.1, rtol=1e-4)


def test_a_long_chain_of_index_changes_is_quick_to_plan(hone):
    stages = 300
    source = "input T0: f32[30]\n"
    j = np.arange(30)
    expected = x = j.astype("f4")
    for k in range(1, stages + 1):
        source += f"{'output Y' if k == stages else f'T{k}'}[j:30] = T{k - 1}[j // 5 + j % 5 * 6]\n"
        expected = expected[j // 5 + j % 5 * 6]
    (y,) = run(hone, source, {"T0": x})
    np.testing.assert_array_equal(y, expected)
