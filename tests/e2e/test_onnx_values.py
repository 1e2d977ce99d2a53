"""Models at the edges of their numbers: tails, overflows, exact quotients and 16-bit floats."""

import math

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_graphs import declare, make_model, run_model, run_together
from small_models import Graph
from test_onnx_import import check_layers, one_layer, reference

F16, F32 = np.float16, np.float32


def softplus(x):
    return np.logaddexp(x, 0)


def gated(x, t):
    """x * sigmoid(t), with no underflow before the result's."""
    root = np.exp(-softplus(-t) / 2)
    return x * root * root


def below_zero(x, value):
    return np.where(x > 0, x, value)


erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
SELU_ALPHA, SELU_GAMMA = float(F32(1.6732632423543772)), float(F32(1.0507009873554805))

# Each operator of one input, with its attributes and its definition in f64.
FUNCTIONS = [
    ("Acos", {}, np.arccos),
    ("Acosh", {}, np.arccosh),
    ("Asin", {}, np.arcsin),
    ("Asinh", {}, np.arcsinh),
    ("Atan", {}, np.arctan),
    ("Atanh", {}, np.arctanh),
    ("Celu", {"alpha": 3.0}, lambda x: below_zero(x, 3 * np.expm1(x / 3))),
    ("Cos", {}, np.cos),
    ("Cosh", {}, np.cosh),
    ("Elu", {}, lambda x: below_zero(x, np.expm1(x))),
    ("Erf", {}, erf),
    ("Exp", {}, np.exp),
    ("Expm1", {}, np.expm1),
    ("Gelu", {}, lambda x: x / 2 * erfc(-x / 2**0.5)),
    (
        "Gelu",
        {"approximate": "tanh"},
        lambda x: gated(x, (8 / np.pi) ** 0.5 * (x + 0.044715 * x**3)),
    ),
    ("HardSigmoid", {"alpha": 0.25}, lambda x: np.clip(x / 4 + 0.5, 0, 1)),
    ("HardSwish", {}, lambda x: x * (np.clip(x + 3, 0, 6) / 6)),
    ("LeakyRelu", {"alpha": 0.375}, lambda x: below_zero(x, 0.375 * x)),
    ("Log", {}, np.log),
    ("Log1p", {}, np.log1p),
    ("Mish", {}, lambda x: np.where(x < -40, gated(x, x), x * np.tanh(softplus(x)))),
    ("Reciprocal", {}, np.reciprocal),
    ("Selu", {}, lambda x: SELU_GAMMA * below_zero(x, SELU_ALPHA * np.expm1(x))),
    ("Sigmoid", {}, lambda x: np.exp(-softplus(-x))),
    ("Sin", {}, np.sin),
    ("Sinh", {}, np.sinh),
    ("Softplus", {}, softplus),
    ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ("Sqrt", {}, np.sqrt),
    ("Swish", {}, lambda x: gated(x, x)),
    ("Swish", {"alpha": 0.5}, lambda x: gated(x, x / 2)),
    ("Tan", {}, np.tan),
    ("Tanh", {}, np.tanh),
]


def whole_range(dtype):
    """Numbers of every size, with more of them where functions bend, vanish or overflow."""
    limits = np.finfo(dtype)
    sizes = [
        np.geomspace(float(limits.tiny), float(limits.max) * 0.99, 3000),
        np.linspace(0, 110, 4000),
        np.linspace(700, 760, 500),
        *(edge + sign * np.geomspace(1e-15, 0.1, 100) for edge in (1, 3) for sign in (-1, 1)),
    ]
    positive = np.concatenate(sizes)
    return np.concatenate([positive, -positive, [np.nan]]).astype(dtype)


# GELU's tail magnifies the rounding of its argument about 200 times in f32, and 1,500 times in f64.
@pytest.mark.parametrize(
    ("dtype", "tolerance", "of_gelu"),
    [(F16, 1e-3, 1e-3), (F32, 1e-6, 2e-5), (np.float64, 1e-14, 1e-12)],
)
@np.errstate(all="ignore")
def test_each_function_keeps_its_relative_precision_over_its_whole_range(
    hone, dtype, tolerance, of_gelu
):
    x = whole_range(dtype)
    nodes = [helper.make_node(op, ["x"], [f"y{n}"], **a) for n, (op, a, _) in enumerate(FUNCTIONS)]
    model = make_model(nodes, [declare("x", x)], [node.output[0] for node in nodes], opset=29)
    for (op, _, function), y in zip(FUNCTIONS, run_model(hone, model, {"x": x}), strict=True):
        expected = function(x.astype(np.float64)).astype(dtype)
        rtol = of_gelu if op == "Gelu" else tolerance
        # A result that is smaller than any normal number only has to be as small.
        normal = ~(abs(expected) < np.finfo(dtype).tiny)
        np.testing.assert_allclose(y[normal], expected[normal], rtol, err_msg=op, strict=True)
        assert (abs(y[~normal]) <= np.finfo(dtype).tiny).all(), op


def test_logarithms_of_sums_keep_small_terms_beside_a_large_one(hone):
    x = F32([[0, -20, -30], [0, 0, -20], [-80, -np.inf, 0], [1000, 980, 1]])
    layers = [one_layer("LogSoftmax", x, [], {}), one_layer("ReduceLogSumExp", x, [[1]], {})]
    [shares], [total] = run_together(hone, *zip(*layers, strict=True))
    peak = x.max(1, keepdims=True).astype(np.float64)
    log = np.log1p(np.exp(np.sort(x - peak)[:, :-1]).sum(1, keepdims=True))
    np.testing.assert_allclose(shares, x - peak - log, 1e-6)
    np.testing.assert_allclose(total, peak + log, 1e-6)


def test_results_are_right_where_a_step_towards_them_is_huge(hone):
    x, big = F32([1e20, -1e20, 3e38, 5.5, -14]), 2**63 - 1
    cases = [
        ("Mod", x, [F32(7)], {"fmod": 1}, np.fmod(x, F32(7))),
        ("Mod", np.float64([0.3, 1e300]), [0.1], {"fmod": 1}, np.fmod([0.3, 1e300], 0.1)),
        ("Mean", x, [x], {}, x),
        (
            "ReduceMean",
            np.int32([[2e9, 2e9], [-(2**31), 1], [-3, 0]]),
            [[1]],
            {},
            [2e9, 1 - 2**30, -1],
        ),
        ("ReduceMean", np.int64([[big, big - 2], [-big, -big - 1]]), [[1]], {}, [big - 1, -big]),
        ("ReduceL2", np.int32([[50000, 0], [3e8, -4e8]]), [[1]], {}, [50000, 5e8]),
        ("ReduceProd", F32([2.0**70, 2.0**-70, 2.0**70, 2.0**-70]), [], {}, [1]),
        ("Pow", F32([-np.inf, 4, np.inf]), [F32(0.5)], {}, [np.inf, 2, np.inf]),
        ("Pow", F32([-np.inf, -0.0, 4]), [F32(-0.5)], {}, [0, np.inf, 0.5]),
        ("Pow", F32([2.0**70]), [F32(-2)], {}, [2.0**-140]),
        ("ReduceLogSum", np.int32([2e9, 2e9]), [], {}, [22]),
    ]
    results = run_together(hone, *zip(*[one_layer(*case[:4]) for case in cases], strict=True))
    for (operator, given, _, _, expected), [y] in zip(cases, results, strict=True):
        assert (y.ravel().tolist(), y.dtype) == (list(expected), given.dtype), operator


def test_a_quotient_is_taken_before_the_product_that_reads_it(hone):
    g = Graph()
    inputs = {"a": np.full((4, 8), 2.0**120, F32), "b": np.full((8, 4), 1024, F32)}
    quotient = g.node("Div", "quotient", g.input("a", inputs["a"]), F32(2.0**120))
    g.node("MatMul", "sum", quotient, g.input("b", inputs["b"]))
    shares = g.node("Softmax", "shares", g.input("scores", np.zeros((4, 8), F32)))
    g.node("MatMul", "mean", shares, g.input("v", np.full((8, 4), 2.0**127, F32)))
    total, mean = run_model(hone, g.save(hone, "sum", "mean").model, g.inputs)
    assert (total == 8192).all() and (mean == 2.0**127).all()


def test_f16_values_stay_f32_between_nodes_unless_a_cast_rounds_them(hone):
    g = Graph()
    x = g.input("x", F16([[640, -580, 1, 2], [0.1, 0.2, 0.3, 0.4]]))
    centred = g.node("Sub", "centred", x, g.node("ReduceMean", "mean", x, axes=[1]))
    squares = g.node("Pow", "squares", centred, F16(2))
    variance = g.node("ReduceMean", "variance", g.node("Transpose", "moved", squares), axes=[0])
    deviation = g.node("Sqrt", "deviation", g.node("Transpose", "back", variance))
    g.node("Div", "normal", centred, deviation)
    g.node("Gemm", "scaled", x, x, transB=1, alpha=1 / 64)
    g.node("Sqrt", "rounded", g.node("Cast", "half", squares, to=onnx.TensorProto.FLOAT16))
    g.node("Cast", "single", squares, to=onnx.TensorProto.FLOAT)
    g.save(hone, "normal", "scaled", "rounded", "single", "squares")
    normal, scaled, rounded, single, stored = run_model(hone, g.model, g.inputs)

    x = g.inputs["x"].astype(np.float64)
    centred = x - x.mean(1, keepdims=True)
    np.testing.assert_allclose(normal, F16(centred / x.std(1, keepdims=True)), 1e-3, strict=True)
    np.testing.assert_allclose(scaled, F16(x @ x.T / 64), 1e-3, strict=True)
    np.testing.assert_allclose(single, F32(centred**2), 1e-6, strict=True)
    for y in (rounded, stored):
        assert y.dtype == F16 and np.isinf(y[0]).tolist() == [True, True, False, False]


def test_an_f16_models_factors_do_not_overflow_and_take_tensor_cores_under_tf32(hone):
    g = Graph()
    x = g.input("x", np.full((512, 512), 600, F16))
    g.node("MatMul", "y", g.node("Mul", "square", x, x), F16(np.eye(512) / 1024))
    g.save(hone, "y")
    (y,) = run_model(hone, g.model, g.inputs)
    np.testing.assert_array_equal(y, np.full((512, 512), 600 * 600 / 1024, F16), strict=True)
    shown = hone("show", "schedule", "model.onnx", "--target", "cuda:sm_80", "--math", "tf32")
    assert "instruction mma_m16n8k8_tf32" in shown.stdout


def test_a_resize_by_scales_places_its_corners_by_the_rounded_length(hone):
    layers = []
    for mode in ("nearest", "linear", "cubic"):
        for placing in ("align_corners", "tf_crop_and_resize"):
            for scale in (0.5, 1.7):
                x = np.arange(25, dtype=F32).reshape(1, 1, 5, 5) ** 2
                constants = [F32([0, 0, 0, 0, 1, 1, 1, 1]), F32([1, 1, 0.7, scale])]
                options = {"mode": mode, "coordinate_transformation_mode": placing}
                layers.append(one_layer("Resize", x, constants, options))
    check_layers(hone, layers)


def test_a_call_runs_the_overload_that_it_names(hone):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17, "local" : 1]>
        g (float[2] x) => (float[2] a, float[2] b, float[2] c) {
            a = local.F:negate(x) b = local.F:twice(x) c = local.F(x)
        }
        <domain: "local", overload: "negate", opset_import: ["" : 17]>
        F (p) => (q) { q = Neg(p) }
        <domain: "local", opset_import: ["" : 17, "local" : 1]>
        F (p) => (q) { r = local.F:twice(p) q = Relu(r) }
        <domain: "local", overload: "twice", opset_import: ["" : 17]>
        F (p) => (q) { q = Add(p, p) }
    """)
    results = run_model(hone, model, {"x": F32([-1, 3])})
    assert [y.tolist() for y in results] == [[1, -3], [-2, 6], [0, 6]]


def test_max_pool_gives_the_index_of_a_nan(hone):
    x = F32([[[1, np.nan, 3, 2, np.nan, np.nan]]])
    node = helper.make_node("MaxPool", ["x"], ["y", "at"], kernel_shape=[2], strides=[2])
    y, at = run_model(hone, make_model([node], [declare("x", x)], ["y", "at"]), {"x": x})
    assert at.ravel().tolist() == [1, 2, 4]
    np.testing.assert_array_equal(y, x.ravel()[at])


def test_max_pool_gives_an_index_inside_the_tensor_for_a_window_of_padding(hone):
    x = F32([[[1, 2], [3, 4]]])
    window = {"kernel_shape": [2], "dilations": [3], "pads": [1, 1]}
    node = helper.make_node("MaxPool", ["x"], ["y", "at"], **window)
    _, at = run_model(hone, make_model([node], [declare("x", x)], ["y", "at"]), {"x": x})
    assert at.max() < x.size


@pytest.mark.parametrize("with_padding", [0, 1])
def test_a_quantised_average_past_its_padding_agrees_with_onnx_runtime(hone, with_padding):
    x = np.random.default_rng(0).integers(100, 256, (1, 2, 6, 7), np.uint8)
    options = {"kernel_shape": [3, 3], "strides": [2, 3], "pads": [1, 0, 1, 0], "ceil_mode": 1}
    options |= {"count_include_pad": with_padding, "domain": "com.microsoft"}
    model, inputs = one_layer("QLinearAveragePool", x, 2 * [F32(0.5), np.uint8(3)], options)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    [y], [expected] = run_model(hone, model, inputs), reference(model, inputs)
    np.testing.assert_allclose(y, expected, atol=1, strict=True)  # A tie may round either way.
