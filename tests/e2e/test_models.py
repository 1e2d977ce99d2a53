"""Whole models, from `hone tasks` to a library that agrees with ONNX Runtime."""

import ctypes

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_graphs import run_file
from small_models import Graph, convolutional, encoder, quantised

MODEL = "model.onnx"
BY_HAND = """Dot: split i by 4; split j by 2*lanes; split k by DEPTH
     order j.0 i.0 k.0 i.1 j.1 k.1; registers i.1 j.1 k.1; vector j.1
     instruction NAME; pack W once
"""


def assert_agree(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance = 1e-4 * abs(theirs).max() if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def call_library(folder, graph):
    """The outputs of folder/libnet.so."""
    library = ctypes.CDLL(folder / "libnet.so")
    library.net_create.restype = ctypes.c_void_p
    kernel = ctypes.c_void_p(library.net_create(bytes(folder / "net.weights")))
    assert kernel
    outputs = [np.zeros_like(array) for array in graph.expected()]
    arguments = [ctypes.c_void_p(a.ctypes.data) for a in [*graph.inputs.values(), *outputs]]
    assert library.net_run(kernel, *arguments) == 0
    library.net_destroy(kernel)
    return outputs


def build(hone, *flags):
    """What each task got, by the name of its first layer."""
    origins = hone.json("build", MODEL, "-o", "out", "--name", "net", *flags)
    return {origin["task"]["names"][0]: origin for origin in origins}


def by_hand(hone, instruction, depth):
    text = BY_HAND.replace("NAME", instruction).replace("DEPTH", str(depth))
    return "fc1/*=" + hone.write("hand.schedule", text)


@pytest.mark.parametrize(
    ("make", "weights"), [(convolutional, [1] * 6), (encoder, [1, 1, 3, 1, 1, 1])]
)
def test_an_untuned_model_agrees_with_onnx_runtime(hone, make, weights):
    graph = make(hone)
    assert_agree(run_file(hone, MODEL, graph.inputs, graph.outputs), graph.expected())
    tasks = hone.json("tasks", MODEL)
    assert [task["weight"] for task in tasks] == weights
    assert sum(task["share"] for task in tasks) == pytest.approx(1)
    names = {name.removesuffix("/index_check") for task in tasks for name in task["names"]}
    assert names == {node.name for node in graph.nodes}


def test_a_layer_that_is_applied_again_is_right_each_time(hone):
    g = Graph()
    x = g.input("x", g.floats(5, 8))
    g.constants["tied"] = g.floats(8, 8)
    for n in range(3):
        x = g.node("Tanh", f"tanh{n}", g.node("MatMul", f"product{n}", x, "tied"))
    g.save(hone, x)
    assert_agree(run_file(hone, MODEL, g.inputs, g.outputs), g.expected())


def test_attention_by_default_goes_through_its_scores_a_block_at_a_time(hone):
    g = Graph()
    q, k, v = (g.input(name, g.floats(4, 1024, 32)) for name in "qkv")
    scores = g.node("MatMul", "scores", q, g.node("Transpose", "kt", k, perm=[0, 2, 1]))
    g.save(hone, g.node("MatMul", "mix", g.node("Softmax", "softmax", scores), v))
    (origin,) = build(hone, "--threads", 2).values()
    assert int(origin["kernel"]["scratch_bytes"]) < 4 * 1024 * 1024 * 4 / 4


def test_layers_take_a_manual_schedule_a_tuning_or_the_default(hone):
    graph = quantised(hone)
    (twins,) = hone.json("tasks", MODEL, "--only", "fc3/*")
    assert twins["weight"] == 2
    assert {"fc2/product", "fc3/product"} <= set(twins["names"])

    (job,) = hone.json("tune", MODEL, "--only", "fc2/product", "--trials", 3)
    assert [progress["task"] for progress in job["progress"]] == [twins]
    manual = by_hand(hone, "dot2_i16", 2)
    got = build(hone, "--schedule", manual)
    assert "instruction dot2_i16" in got["fc1/product"]["schedule"]
    assert got["fc2/product"]["record"]["id"] == job["progress"][0]["best"]["id"]
    assert [origin["is_default"] for origin in got.values()] == [False, False, True]
    assert_agree(call_library(hone.folder / "out", graph), graph.expected())

    missed = hone.refusal("build", MODEL, "--strict", status=3)
    assert "fc1/product" in missed and "fc4/product" in missed and "fc2/" not in missed
    hone("tune", MODEL, "--trials", 2)
    assert all(origin["checked"] for origin in build(hone, "--strict").values())
    assert len(hone.json("best", MODEL)) == 3
    assert len(hone.json("records", MODEL)) == 5

    file = hone.write("task.hone", hone("tasks", MODEL, "--only", "fc2/*", "--source").stdout)
    (record,) = hone.json("best", file, "--cache", "model")
    assert record["workload_key"] == twins["workload_key"]


@pytest.mark.parametrize("zero", [-128, 0, 5])
def test_signed_activations_are_multiplied_as_unsigned_and_change_no_value(hone, zero):
    g = Graph()

    def requantised(name, x, scale):
        parameters = np.float32(scale), np.int8(zero)
        x = g.node("QuantizeLinear", f"{name}/q", x, *parameters)
        return g.node("DequantizeLinear", f"{name}/dq", x, *parameters)

    def conv(name, x):
        integers = g.random.integers(-20, 20, (16, 16, 3, 3), np.int8)
        w = g.node("DequantizeLinear", f"{name}/w", integers, np.float32(2**-6))
        return requantised(name, g.node("Conv", name, x, w, pads=[1] * 4), 2**-5)

    skip = conv("first", requantised("image", g.input("x", g.floats(1, 16, 9, 9)), 2**-6))
    g.save(hone, requantised("sum", g.node("Add", "add", conv("second", skip), skip), 2**-4))
    (y,) = run_file(hone, MODEL, g.inputs, g.outputs)
    g.model.opset_import[0].version = 19  # The reference has no older DequantizeLinear.
    np.testing.assert_array_equal(y, ReferenceEvaluator(g.model).run(None, g.inputs)[0])
    first, _ = hone.json("tasks", MODEL)
    assert first["shapes"].endswith("-> u8[9,9,16]")
    schedules = hone("show", "schedule", MODEL, "--target", "cpu:cascadelake").stdout
    assert schedules.count("instruction dot4_u8_i8") == 2


def test_a_vnni_schedule_for_one_layer_is_taken_unchanged(hone):
    quantised(hone)
    flags = ["--target", "cpu:cascadelake", "--schedule", by_hand(hone, "dot4_u8_i8", 4)]
    listing = hone("build", MODEL, *flags).stdout
    assert listing.count("schedule hand.schedule (unchecked)") == 1
    assert listing.count("the default schedule (unchecked)") == 2
    steps = hone("show", "schedule", MODEL, "--only", "fc1/*", *flags).stdout
    for step in ("split i by 4", "order j.0 i.0 k.0 i.1 j.1 k.1", "instruction dot4_u8_i8"):
        assert step in steps
    assert "vpdpbusd" in hone("show", "asm", MODEL, "--only", "fc1/*", *flags).stdout


def test_a_model_is_timed_whole_and_by_layer(hone):
    graph = quantised(hone)
    (record,) = hone.json("measure", MODEL, "--threads", 1)
    assert record["outcome"] == "OUTCOME_OK" and record["seconds"] > 0
    assert record["operations"] > 2 * 12 * 32 * (40 + 32 + 32 + 10)
    assert "timeout" in hone.refusal("measure", MODEL, "--run-timeout", "1ns", status=1)
    states = [job["state"] for job in hone.json("jobs")]
    assert states == ["JOB_STATE_FAILED", "JOB_STATE_DONE"]

    np.save(hone.folder / "x.npy", graph.inputs["x"])
    lines = hone.json("run", MODEL, "--input=x=x.npy", "--output=fc4/bias=y.npy", "--time-layers")
    times = [line for line in lines if "layer" in line]
    assert [line["layer"][:3] for line in times] == ["fc1", "fc2", "fc3", "fc4"]
    assert all(line["seconds"] > 0 for line in times)


def test_unsupported_operators_stop_a_build_and_no_tuning(hone):
    g = Graph()
    x = g.dense("fc", g.input("x", g.floats(4, 8)), 8, 8)
    g.save(hone, g.node("Odd", "first", x, domain="local"), g.node("Bernoulli", "second", x))
    refusal = hone.refusal("build", MODEL)
    assert "first" in refusal and "second" in refusal
    tuned = hone("tune", MODEL, "--trials", 1)
    assert "second" in tuned.stderr and "fc/product" in tuned.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tasks", MODEL, "--only", "fc1/prodcut"], "'fc1/product'"),
        (["tasks", MODEL, "--place", "fc1"], "GLOB=TARGET"),
        (["tasks", "matmul", "--only", "*"], "no model"),
        (
            ["build", MODEL, "--schedule", "fc2/*=bad.schedule"],
            "layer 'fc2/product': bad.schedule:1",
        ),
        (
            ["tune", MODEL, "--schedule", "fc2/*=bad.schedule"],
            "layer 'fc2/product': bad.schedule:1",
        ),
    ],
)
def test_a_wrong_choice_of_layers_is_refused_in_the_models_terms(hone, words, message):
    quantised(hone)
    hone.write("bad.schedule", "Conv: split y by 4\n")
    assert message in hone.refusal(*words)
