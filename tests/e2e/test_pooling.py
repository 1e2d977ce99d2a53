"""Windows and trees of products: the values of their fast forms, and that defaults have them."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

DTYPES = {"f32": np.float32, "f64": np.float64, "f16": np.float16, "i8": np.int8, "i32": np.int32}


def result_of(hone, source, x, *flags):
    np.save(hone.folder / "x.npy", x)
    hone("run", hone.write("w.hone", source), "--input", "X=x.npy", "--output", "Y=y.npy", *flags)
    return np.load(hone.folder / "y.npy")


def separated(hone, order):
    text = f"version 1\nrewrite Y as separate by {order}\n"
    return ["--schedule", hone.write("separate.schedule", text)]


def pooling(kind, type_name, shape, windows):
    """Returns the source of a pooling of all axes but the first, with its padding in its term."""
    fill = {"max": "-inf", "min": "127", "sum": "0"}[kind]
    axes, taps, indices, guards = [f"c:{shape[0]}"], [], ["c"], []
    for n, (extent, (size, stride, dilation, pad)) in enumerate(
        zip(shape[1:], windows, strict=True)
    ):
        axes.append(f"o{n}:{(extent + 2 * pad - dilation * (size - 1) - 1) // stride + 1}")
        taps.append(f"t{n}:{size}")
        indices.append(f"{stride} * o{n} + {dilation} * t{n} - {pad}")
        guards.append(f"0 <= {indices[-1]} < {extent}")
    term = f"X[{', '.join(indices)}] if {' and '.join(guards)} else {fill}"
    return (
        f"input X: {type_name}{list(shape)}\n"
        f"output Y[{', '.join(axes)}] = {kind}[{', '.join(taps)}]({term})"
    )


# Each window is its size, stride, dilation and padding.
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(
    ("kind", "type_name", "shape", "windows"),
    [
        ("max", "f32", (3, 13, 37), [(3, 2, 1, 1), (5, 1, 1, 2)]),
        ("min", "i8", (2, 9, 21), [(3, 1, 2, 2), (2, 2, 1, 0)]),
        ("sum", "f16", (2, 5, 6, 19), [(2, 1, 1, 0), (3, 1, 1, 1), (3, 2, 1, 1)]),
        # The first window leaves gaps, so it is reduced whole along with the first pass.
        ("sum", "i32", (2, 11, 6, 7), [(2, 3, 1, 0), (3, 1, 1, 1), (4, 1, 1, 3)]),
    ],
)
def test_a_separated_window_gives_the_same_values(hone, kind, type_name, shape, windows, order):
    x = np.random.default_rng(0).integers(-100, 100, shape).astype(DTYPES[type_name])
    if kind == "max":
        x.flat[::97] = np.nan
    sizes, strides, dilations, pads = zip(*windows, strict=True)
    fill = {"max": -np.inf, "min": 127, "sum": 0}[kind]
    padded = np.pad(x.astype(float), [(0, 0), *((p, p) for p in pads)], constant_values=fill)
    spans = [d * (size - 1) + 1 for size, d in zip(sizes, dilations, strict=True)]
    view = sliding_window_view(padded, spans, range(1, x.ndim))
    view = view[(slice(None), *(slice(None, None, step) for step in strides + dilations))]
    expected = getattr(np, kind)(view, tuple(range(x.ndim, view.ndim))).astype(x.dtype)

    actual = result_of(hone, pooling(kind, type_name, shape, windows), x, *separated(hone, order))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("kind", "type_name"), [("max", "f32"), ("sum", "f32"), ("min", "i8")])
def test_a_runner_accepts_a_separated_window(hone, kind, type_name):
    source = pooling(kind, type_name, (2, 9, 20), [(3, 1, 1, 1)] * 2)
    hone("measure", hone.write("w.hone", source), *separated(hone, 1))


@pytest.mark.parametrize(
    ("stage", "reason"),
    [
        ("sum[r:3, s:3](X[i + r, j + s] * X[r, s])", "slides"),
        ("max[r:3, s:3](X[i + r, j + s] if r != s else 0)", "slides"),
        ("max[r:3, s:3](X[i + r, j + s] - X[i, j])", "slides"),
        ("max[r:2, s:2](X[3 * i + r, 3 * j + s])", "no gaps"),
        ("sum[r:40, s:40](X[i + r, j + s])", "more than 1280"),
        ("X[i, j]", "not a reduction"),
    ],
)
def test_a_stage_that_does_not_separate_is_refused(hone, stage, reason):
    workload = hone.write("w.hone", f"input X: f32[50, 50]\noutput Y[i:8, j:8] = {stage}")
    assert reason in hone.refusal("show", "loops", workload, *separated(hone, 0))


def test_the_default_separates_only_windows_that_overlap(hone):
    def default(window):
        source = pooling("max", "f32", (64, 32, 32), [window, window])
        return hone("show", "schedule", hone.write("w.hone", source)).stdout

    assert "as separate" in default((7, 1, 1, 3))
    assert "as separate" not in default((2, 2, 1, 0))


@pytest.mark.parametrize("target", ["cpu", "cpu:x86-64"])
@pytest.mark.parametrize("type_name", ["f32", "f64", "i8"])
def test_guarded_reads_with_a_short_stride(hone, type_name, target):
    x = np.random.default_rng(0).integers(1, 20, (5, 150)).astype(DTYPES[type_name])
    columns = ["2 * j - 3", "3 * j - 40", "4 * j + 1", "160 - j", "155 - 2 * j", "170 - 3 * j"]
    reads = [f"(X[i - 1, {c}] if 1 <= i < 6 and 0 <= {c} < 150 else 0)" for c in columns]
    source = f"input X: {type_name}[5, 150]\noutput Y[i:7, j:83] = {' + '.join(reads)}"
    schedule = "version 1\nY:\n  split j by 32\n  order i j.0 j.1\n  registers j.1\n  vector j.1\n"
    padded = np.pad(x, [(1, 1), (200, 200)])
    expected = sum(padded[:, 200 + eval(c, {"j": np.arange(83)})] for c in columns)

    for text in (schedule, schedule + "  peel j.0\n"):
        flags = ["--target", target, "--schedule", hone.write("s.schedule", text)]
        np.testing.assert_array_equal(result_of(hone, source, x, *flags), expected)


@pytest.mark.parametrize("inner", [1, 2])
def test_a_tree_of_products_is_vector_code_while_its_rows_fill_a_vector(hone, inner):
    lines = [f"input T64: f64[2048, 64, {inner}]"]
    for n in (32, 16, 8, 4, 2, 1):
        product = f"T{2 * n}[i, j, k] * T{2 * n}[i, j + {n}, k]"
        lines.append(f"{'output ' * (n == 1)}T{n}[i:2048, j:{n}, k:{inner}] = {product}")
    schedule = hone("show", "schedule", hone.write("w.hone", "\n".join(lines))).stdout
    last_wide = schedule.split(f"T{8 // inner}:")[1].split("\nT")[0]
    assert "vector" in last_wide, schedule
