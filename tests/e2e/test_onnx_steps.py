"""Operators that become recurrences, scatters and sorts."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx_graphs import run_model
from test_onnx_import import reference
from test_onnx_operators import RANDOM, assert_same, check, layer, normal, same_data  # noqa: F401

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(operator, steps=6, batch=3, lengths=None, states=False, **attributes):
    hidden, sides = 5, 2 if attributes.get("direction") == "bidirectional" else 1
    width = GATES[operator] * hidden
    shapes = (sides, width, 4), (sides, width, hidden), (sides, 2 * width)
    operands = [normal(steps, batch, 4), *(normal(*shape) / 2 for shape in shapes)]
    operands.append(None if lengths is None else np.int32(lengths))
    if states:
        operands.append(normal(sides, batch, hidden))
    if states and operator == "LSTM":
        operands += [normal(sides, batch, hidden), normal(sides, 3 * hidden)]
    outputs = 3 if operator == "LSTM" else 2
    return layer(operator, *operands, outputs=outputs, hidden_size=hidden, **attributes)


def test_recurrent_layers_with_each_option(hone):
    both = {"direction": "bidirectional"}
    layers = [
        recurrent("LSTM", lengths=[6, 2, 0], states=True, **both),
        recurrent("LSTM", batch=1, direction="reverse", clip=0.7, input_forget=1),
        recurrent("LSTM", steps=1, states=True),
        recurrent("GRU", lengths=[1, 6, 3], states=True, linear_before_reset=1, **both),
        recurrent("GRU", steps=2, activations=["Softsign", "Relu"]),
        recurrent(
            "RNN",
            activations=["ScaledTanh", "HardSigmoid"],
            activation_alpha=[0.8, 0.3],
            activation_beta=[1.2, 0.4],
            **both,
        ),
    ]
    check(hone, layers)


def test_the_steps_and_the_batch_of_a_recurrent_layer_may_be_sizes(hone):
    weights = normal(2, 20, 4), normal(2, 20, 5)
    model, inputs = layer(
        "LSTM",
        normal(7, 2, 4),
        *weights,
        outputs=2,
        dimensions={0: ["timesteps", "batch", 4]},
        hidden_size=5,
        direction="bidirectional",
    )
    actual = run_model(hone, model, inputs, "timesteps=1..40", "batch=1..3")
    assert_same(actual, reference(model, inputs), model)


def test_a_recurrent_layer_refuses_what_does_not_fit(hone):
    with pytest.raises(AssertionError, match="the index 7 is out of range"):
        run_model(hone, *recurrent("RNN", lengths=[7, 1, 1]))
    with pytest.raises(AssertionError, match="lacks the activation 'Gelu'"):
        run_model(hone, *recurrent("RNN", activations=["Gelu"]))
    with pytest.raises(AssertionError, match=r"input 1 has the shape \[1, 5, 4\]"):
        run_model(hone, *layer("GRU", normal(2, 1, 4), normal(1, 5, 4), normal(1, 15, 5)))


def scatters_and_sorts():
    rows = RANDOM.integers(-40, 40, (90, 3))
    points = RANDOM.integers(0, 6, (50, 2))
    small = RANDOM.integers(-9, 9, (4, 70), np.int32)
    places = RANDOM.permutation(96)[:24].reshape(1, 2, 3, 4)
    return [
        *(
            layer("ScatterElements", normal(40, 5), rows, normal(90, 3), reduction=reduction)
            for reduction in ("none", "add", "mul", "max")
        ),
        layer("ScatterND", normal(6, 7, 9), points, normal(50, 9), reduction="min"),
        layer("ScatterND", normal(6, 7, 9), points, normal(50, 9)),
        layer("MaxUnpool", normal(1, 2, 3, 4), places, kernel_shape=[2, 2], strides=[2, 2]),
        layer("TopK", small, [20], outputs=2),
        layer("TopK", normal(3, 30, 2), [1], outputs=2, axis=1, largest=0),
        layer("CumSum", normal(3, 3000, 2), 1, reverse=1, exclusive=1),
        layer("CumSum", small, -1),
        layer("ReduceProd", 1 + normal(3, 500) / 50, [1]),
    ]


def test_scatters_sorts_and_running_sums(hone):
    check(hone, scatters_and_sorts())


def parse(graph):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 20]>' + graph)


def test_a_long_loop_is_not_unrolled_and_its_trip_count_may_be_a_size(hone):
    model = parse("""
        g (float[n, 8] x, float[8, 8] w, float[8] start) => (last, all, listed) {
            shape = Shape(x)
            zero = Constant<value_int = 0>()
            count = Gather(shape, zero)
            none = SequenceEmpty()
            last, items, all = Loop(count, "", start, none) <
                body = step (int64 t, bool go, float[8] h, seq(float[8]) before)
                    => (bool on, float[8] next, seq(float[8]) after, float[8] twice) {
                    on = Identity(go)
                    frame = Gather(x, t)
                    mixed = MatMul(h, w)
                    sum = Add(mixed, frame)
                    next = Tanh(sum)
                    after = SequenceInsert(before, next)
                    twice = Add(next, next)
                }>
            listed = ConcatFromSequence<axis = 1, new_axis = 1>(items)
        }""")
    inputs = {"x": normal(2000, 8), "w": normal(8, 8) / 8, "start": normal(8)}
    for count in ("n=2000", "n=1..3000"):
        assert_same(run_model(hone, model, inputs, count), reference(model, inputs), model)


def test_a_loop_stops_at_its_condition_and_checks_no_index_after_that(hone):
    model = parse("""
        g (float[10] x, bool start) => (total) {
            count = Constant<value_int = 5000>()
            zero = Constant<value_float = 0.0>()
            limit = Constant<value_float = 3.5>()
            total = Loop(count, start, zero) <
                body = step (int64 t, bool go, float before) => (bool on, float after) {
                    item = Gather(x, t)
                    after = Add(before, item)
                    on = Less(after, limit)
                }>
        }""")
    for start, total in (True, 4), (False, 0):
        inputs = {"x": np.ones(10, np.float32), "start": np.array(start)}
        assert run_model(hone, model, inputs) == [total]
    with pytest.raises(AssertionError, match="out of range for an axis of 10"):
        run_model(hone, model, {"x": np.zeros(10, np.float32), "start": np.array(True)})


SCAN = """
    g (float[4] a, float[4] b, float[4, STEPS] x) => (c, d, ys) {
        c, d, ys = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                        scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[4] p, float[4] q, float[4] item)
                => (float[4] r, float[4] s, float[4] y) {
                axis = Constant<value_int = 0>()
                r = Identity(q)
                sum = Add(p, item)
                s = Sin(sum)
                y = EMIT
            }>(a, b, x)
    }"""


@pytest.mark.parametrize(("steps", "emit"), [(1500, "Softmax(s)"), (5, "CumSum(s, axis)")])
def test_a_scan_is_unrolled_only_if_a_recurrence_cannot_hold_it(hone, steps, emit):
    model = parse(SCAN.replace("STEPS", str(steps)).replace("EMIT", emit))
    inputs = {"a": normal(4), "b": normal(4), "x": normal(4, steps)}
    assert_same(run_model(hone, model, inputs), reference(model, inputs), model)


def test_a_loop_that_can_be_neither_says_why(hone):
    model = parse(SCAN.replace("STEPS", "n").replace("EMIT", "CumSum(s, axis)"))
    onnx.save(model, hone.folder / "model.onnx")
    refusal = hone.refusal("build", "model.onnx", "n=1..9", "-o", "out")
    assert "trip count is a size" in refusal
    assert "a running reduction cannot stand within a recurrence" in refusal
