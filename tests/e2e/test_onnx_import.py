"""ONNX import beyond the node tests: random layers against ONNX Runtime, and files of weights."""

import math
import os
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx_graphs import declare, make_model, run_file, run_model, run_together
from onnxruntime import quantization

ROUNDS = int(os.environ.get("HONE_ONNX_ROUNDS", 1))


class Draw:
    """Seeded layers. Each method gives an operator, its input, its constants and its attributes."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count):
        return self.rng.integers(low, high + 1, count).tolist()

    def data(self, *shape, dtype=np.float32):
        if dtype == np.float32:
            return self.rng.standard_normal(shape).astype(dtype)
        # Small enough that no pair of products saturates 16 bits in ONNX Runtime.
        return self.rng.integers(-60 if dtype == np.int8 else 0, 120, shape).astype(dtype)

    def scale(self, *shape):
        return np.exp2(self.rng.integers(-7, -4, shape)).astype(np.float32)

    def window(self, dtype=np.float32, filter_dtype=np.float32):
        rank = self.pick(1, 2, 2, 3)
        group, inputs, outputs = self.ints(1, 3, 3)
        x = self.data(self.pick(1, 2), group * inputs, *self.ints(5, 8, rank), dtype=dtype)
        w = self.data(group * outputs, inputs, *self.ints(1, 3, rank), dtype=filter_dtype)
        options = {"group": group, "strides": self.ints(1, 3, rank)}
        if auto_pad := self.pick(None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID"):
            return x, w, options | {"auto_pad": auto_pad}
        pads = [self.ints(0, size - 1, 1)[0] for size in 2 * w.shape[2:]]
        return x, w, options | {"pads": pads, "dilations": self.ints(1, 2, rank)}

    def conv(self):
        x, w, options = self.window()
        return "Conv", x, [w, self.data(len(w))], options

    def conv_transpose(self):
        x, w, options = self.window()
        options.pop("auto_pad", None)
        options["output_padding"] = [self.ints(0, s - 1, 1)[0] for s in options["strides"]]
        return "ConvTranspose", x, [self.data(x.shape[1], 2, *w.shape[2:])], options

    def pool(self):
        x, w, options = self.window()
        for unused in ("group", "auto_pad"):
            options.pop(unused, None)
        options |= {"kernel_shape": w.shape[2:], "ceil_mode": self.pick(0, 1)}
        if self.pick(False, True):
            return "MaxPool", x, [], options
        return "AveragePool", x, [], options | {"count_include_pad": self.pick(0, 1)}

    def quantised_conv(self):
        x, w, options = self.window(np.uint8, np.int8)
        zero = self.data(dtype=np.uint8)
        filters = self.pick((), (len(w),))
        w_zero = np.full(filters, self.pick(0, 3), np.int8)
        bias = self.data(len(w), dtype=np.int32)
        rest = [self.scale(), zero, w, self.scale(*filters), w_zero, 4 * self.scale(), zero, bias]
        return "QLinearConv", x, rest, options

    def integer_matmul(self):
        m, k, n = self.ints(1, 9, 3)
        x = self.data(*self.pick((), (2,)), m, k, dtype=np.uint8)
        zeros = [self.data(dtype=np.uint8), self.data(*self.pick((), (n,)), dtype=np.int8)]
        return "MatMulInteger", x, [self.data(k, n, dtype=np.int8), *zeros], {}

    def reshape(self):
        factors = self.ints(1, 4, 5)

        def grouped():
            parts = np.split(self.rng.permutation(factors), sorted(self.ints(0, 5, 3)))
            return [math.prod(part.tolist()) for part in parts]

        return "Reshape", self.data(*grouped()), [np.array(grouped())], {}

    def slice(self):
        step = self.pick(-3, -1, 1, 2)
        ends = [[self.pick(-9, -6, 0, 2)], [self.pick(-2, 4, 7, 99)]][:: 1 if step > 0 else -1]
        return "Slice", self.data(2, 7), [np.array(v) for v in [*ends, [-1], [step]]], {}

    def pad(self):
        mode = self.pick("constant", "edge", "reflect", "wrap")
        pads = np.array(self.ints(-1 if mode == "constant" else 0, 2, 4))
        return "Pad", self.data(5, 6), [pads], {"mode": mode}

    def resize(self):
        placings = "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
        options = {
            "mode": self.pick("nearest", "linear", "cubic"),
            "coordinate_transformation_mode": self.pick(*placings),
            "nearest_mode": self.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        }
        sizes = np.array([1, 2, self.pick(2, 8, 16), self.pick(2, 4, 16)])
        return "Resize", self.data(1, 2, 4, 5), [None, None, sizes], options

    def batch_norm(self):
        statistics = [self.data(3), self.data(3), self.data(3), self.scale(3)]
        return "BatchNormalization", self.data(2, 3, 4), statistics, {"epsilon": 0.01}


def one_layer(operator, x, constants, attributes):
    names = ["" if value is None else f"c{n}" for n, value in enumerate(constants)]
    node = helper.make_node(operator, ["x", *names], ["y"], **attributes)
    stored = {name: value for name, value in zip(names, constants, strict=True) if name}
    return make_model([node], [declare("x", x)], ["y"], stored, opset=19), {"x": x}


def reference(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def check_layers(hone, layers):
    results = run_together(hone, *zip(*layers, strict=True))
    for (model, inputs), [actual] in zip(layers, results, strict=True):
        [expected] = reference(model, inputs)
        layer = onnx.printer.to_text(model.graph)
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, err_msg=layer, strict=True)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_layers_agree_with_onnx_runtime(hone, seed):
    draw = Draw(seed)
    kinds = [draw.conv, draw.conv_transpose, draw.pool, draw.quantised_conv, draw.integer_matmul]
    kinds += [draw.reshape, draw.slice, draw.pad, draw.resize, draw.batch_norm]
    check_layers(hone, [one_layer(*kind()) for kind in 2 * kinds])


def dequantised_layer(draw, operator, x, w, axis, attributes):
    """The operator on the floats of 8-bit operands. `w` has a scale for each index of `axis`."""
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "xs", "xz"], ["a"]),
        helper.make_node("DequantizeLinear", ["w", "ws", "wz"], ["b"], axis=axis),
        helper.make_node(operator, ["a", "b"], ["y"], **attributes),
    ]
    stored = {"xs": draw.scale(), "xz": draw.data(dtype=x.dtype), "w": w}
    stored |= {"ws": draw.scale(w.shape[axis]), "wz": draw.data(w.shape[axis], dtype=w.dtype)}
    return make_model(nodes, [declare("x", x)], ["y"], stored, opset=19), {"x": x}


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_products_of_dequantised_operands_agree_with_onnx_runtime(hone, seed):
    draw = Draw(seed)
    image, filters, window = draw.window(np.int8, np.int8)
    rows, square = draw.data(3, 5, dtype=np.uint8), draw.data(5, 5, dtype=np.int8)
    layers = [dequantised_layer(draw, "Conv", image, filters, 0, window)]
    for axis in (0, 1):
        layers.append(dequantised_layer(draw, "MatMul", rows, square, axis, {}))
        layers.append(dequantised_layer(draw, "Gemm", rows, square, axis, {"transB": 1}))
    check_layers(hone, layers)


def test_functions_and_known_branches_are_inlined(hone):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17, "local" : 1]>
        g (float[n] x) => (float[n] y) {
            size = Size(x)
            three = Constant<value_int = 3>()
            long = Greater(size, three)
            y = If(long) <
                then_branch = t () => (float[n] b) { a = local.F<slope = 0.25>(x) b = local.F(a) },
                else_branch = e () => (float[n] c) { c = Bernoulli(x) }>
        }
        <domain: "local", opset_import: ["" : 17]>
        F <slope: float = 0.5> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }
    """)
    [y] = run_model(hone, model, {"x": np.float32([-8, -16, 0, 2])}, "n=4")
    assert y.tolist() == [-1, -2, 0, 2]
    assert "Bernoulli: hone lacks this operator ('c')" in hone.refusal(
        "build", "model.onnx", "n=2", "-o", "out"
    )


def test_a_branch_may_use_a_name_that_a_later_value_has(hone):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17]>
        g (float[2] x) => (float[2] y) <bool yes = {1}> {
            a = If(yes) <
                then_branch = t () => (float[2] a) { y = Neg(x) a = Relu(y) },
                else_branch = e () => (float[2] a) { a = Identity(x) }>
            y = Add(a, x)
        }
    """)
    [y] = run_model(hone, model, {"x": np.float32([-8, 2])})
    assert y.tolist() == [0, 2]


def test_a_type_that_hone_lacks_is_refused_when_it_leaves_a_branch(hone):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17]>
        g (float[2] x) => (float[2] y) <bool yes = {1}, uint16[2] w = {1, 2}, float[2] wide> {
            a = If(yes) <
                then_branch = t () => (uint16[2] w) {}, else_branch = e () => (uint16[2] w) {}>
            wide = Cast<to = 1>(a)
            y = Add(wide, x)
        }
    """)
    onnx.save(model, hone.folder / "model.onnx")
    assert "uint16" in hone.refusal("build", "model.onnx", "-o", "out")


@pytest.mark.parametrize(
    "operator", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"]
)
def test_constant_indices_count_from_the_end_and_must_be_in_range(hone, operator):
    x = Draw(0).data(3, 7)

    def layer(last):
        indices = np.array([[2, 6], [-3, last]] if "ND" in operator else [[2, 6, -7, last]])
        updates = np.ones(indices.shape[:1] if "ND" in operator else indices.shape, np.float32)
        constants = [indices, updates] if "Scatter" in operator else [indices]
        return one_layer(operator, x, constants, {} if "ND" in operator else {"axis": 1})

    check_layers(hone, [layer(5), layer(-2)])
    for index in (7, -8):
        onnx.save(layer(index)[0], hone.folder / "model.onnx")
        refusal = hone.refusal("build", "model.onnx", "-o", "out")
        assert f"the index {index} is out of range for an axis of 7" in refusal


def test_attention_broadcasts_its_mask_at_opset_23(hone):
    q, k, v = Draw(0).data(3, 1, 2, 3, 4)
    inputs = {"q": q, "k": k, "v": v, "shift": np.float32([[1], [2], [3]])}
    nodes = [
        helper.make_node("Attention", ["q", "k", "v"], ["plain"]),
        helper.make_node("Attention", ["q", "k", "v", "shift"], ["shifted"]),
    ]
    declared = [declare(name, array) for name, array in inputs.items()]
    model = make_model(nodes, declared, ["plain", "shifted"], opset=23)
    np.testing.assert_allclose(*run_model(hone, model, inputs), atol=1e-5)


def test_hyperbolic_functions_keep_their_precision_near_0_and_far_from_it(hone):
    small = [0, 1e-20, -1e-9, 2e-5, 0.5]
    cases = [
        ("Sinh", np.sinh, small),
        ("Atanh", np.arctanh, small),
        ("Asinh", np.arcsinh, [*small, -1e200]),
        ("Acosh", np.arccosh, [1, 2, 1e200]),
    ]
    layers = [one_layer(operator, np.float64(x), [], {}) for operator, _, x in cases]
    results = run_together(hone, *zip(*layers, strict=True))
    for (_, function, x), [actual] in zip(cases, results, strict=True):
        np.testing.assert_allclose(actual, function(x), rtol=1e-10)


def test_loops_and_sequences(hone):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17]>
        g (float[3, 2] x) => (float[2, 3] sums, float[3, 2] seen, float[6, 2] twice) {
            rows = SplitToSequence<keepdims = 0>(x)
            count = SequenceLength(rows)
            none = SequenceEmpty()
            zero = Constant<value_floats = [0.0, 0.0]>()
            total, all, seen = Loop(count, "", zero, none) <
                body = b (int64 i, bool go, float[2] sum, seq(float[2]) list)
                    => (bool on, float[2] next, seq(float[2]) longer, float[2] row) {
                    on = Identity(go)
                    row = SequenceAt(rows, i)
                    next = Add(sum, row)
                    longer = SequenceInsert(list, next)
                }>
            sums = ConcatFromSequence<axis = -1, new_axis = 1>(all)
            pair = SequenceConstruct(x, seen)
            twice = ConcatFromSequence<axis = 0>(pair)
        }
    """)
    inputs = {"x": Draw(0).data(3, 2)}
    results = run_model(hone, model, inputs)
    for actual, expected in zip(results, reference(model, inputs), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_what_onnx_runtimes_quantiser_writes_agrees_with_it(hone):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17]>
        g (float[2, 4, 4, 4] x) => (float[2, 5] y, float[2, 5] soft, float[2, 8, 2, 2] pooled) {
            gate = Sigmoid(x)
            gated = Mul(x, gate)
            leaky = LeakyRelu<alpha = 0.25>(x)
            sum = Add(gated, leaky)
            both = Concat<axis = 1>(sum, gate)
            pooled = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(both)
            mean = GlobalAveragePool(pooled)
            flat = Flatten(mean)
            y = Gemm<transB = 1>(flat, w, b)
            soft = Softmax<axis = 1>(y)
        }
    """)
    draw = Draw(0)
    for name, shape in (("w", (5, 8)), ("b", (5,))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(draw.data(*shape), name))
    inputs = {"x": draw.data(2, 4, 4, 4)}
    samples = SimpleNamespace(get_next=[None, inputs].pop)
    path = hone.folder / "quantised.onnx"
    options = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    quantization.quantize_static(
        model, path, samples, quantization.QuantFormat.QOperator, per_channel=True, **options
    )
    model = onnx.load(path)
    assert len({node.op_type for node in model.graph.node if node.domain}) == 9
    results = run_model(hone, model, inputs)
    for actual, expected in zip(results, reference(model, inputs), strict=True):
        # A value near a tie may round to the next of its 256 steps.
        np.testing.assert_allclose(
            actual, expected, atol=max(np.ptp(expected), 1) / 100, strict=True
        )


def save_with_weights_at(hone, location):
    """Saves models/m.onnx, which adds the second four floats of that file to its input."""
    x = np.zeros(4, np.float32)
    node = helper.make_node("Add", ["x", "w"], ["y"])
    model = make_model([node], [declare("x", x)], ["y"], {"w": x})
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 16, 16)
    model.graph.initializer[0].ClearField("raw_data")
    (hone.folder / "models" / "data").mkdir(parents=True)
    (hone.folder / "models" / "m.onnx").write_bytes(model.SerializeToString())
    for path in ("models/data/w.bin", "models2.bin"):
        np.arange(8, dtype=np.float32).tofile(hone.folder / path)
    (hone.folder / "models" / "short.bin").write_bytes(bytes(31))
    (hone.folder / "models" / "inside.bin").symlink_to("data/w.bin")
    (hone.folder / "models" / "outside.bin").symlink_to("../models2.bin")


def test_external_weights_are_read_from_the_models_folder(hone):
    save_with_weights_at(hone, "inside.bin")
    [y] = run_file(hone, "models/m.onnx", {"x": np.ones(4, np.float32)}, ["y"])
    assert y.tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("missing.bin", "cannot read the weights file 'missing.bin'"),
        ("short.bin", "'short.bin' is truncated"),
        ("data", "not a regular file"),
        ("../models2.bin", "outside the model's folder"),
        ("{folder}/models2.bin", "outside the model's folder"),
        ("outside.bin", "outside the model's folder"),
    ],
)
def test_weights_that_cannot_be_used_are_refused(hone, location, cause):
    save_with_weights_at(hone, location.format(folder=hone.folder))
    assert cause in hone.refusal("tasks", "models/m.onnx")


def test_thousands_of_tensors_are_split_and_joined(hone):
    x, count = Draw(0).data(4200, 2), 4200
    parts = [f"p{n}" for n in range(count)]
    nodes = [
        helper.make_node("Split", ["x"], parts, num_outputs=count),
        helper.make_node("Concat", parts[::-1], ["joined"], axis=0),
        helper.make_node("Max", parts[:130], ["largest"]),
    ]
    model = make_model(nodes, [declare("x", x)], ["joined", "largest"], opset=18)
    joined, largest = run_model(hone, model, {"x": x})
    np.testing.assert_array_equal(joined, x[::-1])
    np.testing.assert_array_equal(largest, x[:130].max(0, keepdims=True))


@pytest.mark.parametrize("kind", ["shuffle", "reflect", "edge"])
def test_a_long_chain_of_copies_is_built(hone, kind):
    x, nodes = Draw(0).data(5, 6), []
    for n in range(40):
        if kind == "shuffle":
            nodes.append(helper.make_node("Transpose", [f"t{n}"], [f"u{n}"]))
            nodes.append(helper.make_node("Reshape", [f"u{n}", "shape"], [f"t{n + 1}"]))
        else:
            nodes.append(helper.make_node("Pad", [f"t{n}", "pads"], [f"t{n + 1}"], mode=kind))
    constants = {"shape": [5, 6], "pads": [0, 1, 0, 1]}
    check_layers(hone, [(make_model(nodes, [declare("t0", x)], ["t40"], constants), {"t0": x})])
