"""An index that is out of range fails the call, and the message names the node."""

import ctypes

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_graphs import declare, make_model
from small_models import Graph
from test_gpu import emulated_gpu  # noqa: F401
from test_models import MODEL, assert_agree, build
from test_onnx_import import reference

DATA = np.arange(28, dtype=np.float32).reshape(7, 4)


def indexing_model():
    """A node of each operator that takes indices, each with an input of its own name for them."""
    rows, points = np.int64([[0, 6], [-7, 3]]), np.int64([[0, 1], [6, -4]])
    inputs = {
        "Gather": rows,
        "GatherElements": np.int32(rows),
        "GatherND": points,
        "ScatterElements": np.int64([[0, 6], [-6, 3]]),
        "ScatterND": points,
        "RotaryEmbedding": np.int64([[0, 6]]),
    }
    operands = {
        "ScatterElements": ["data", "ScatterElements", "square"],
        "ScatterND": ["data", "ScatterND", "pair"],
        "RotaryEmbedding": ["heads", "data", "data", "RotaryEmbedding"],
    }
    nodes = [
        helper.make_node(op, operands.get(op, ["data", op]), [f"{op}:0"], f"my/{op}")
        for op in inputs
    ]
    constants = {"data": DATA, "square": -DATA[:2, :2], "pair": -DATA[1, :2]}
    constants["heads"] = DATA[:4].reshape(1, 1, 2, 8)
    declared = [declare(name, array) for name, array in inputs.items()]
    return make_model(nodes, declared, [f"{op}:0" for op in inputs], constants, opset=23), inputs


def test_each_operator_refuses_an_index_on_either_side_and_then_runs_again(package, hone):
    model, inputs = indexing_model()
    onnx.save(model, hone.folder / MODEL)
    with pytest.warns(UserWarning):
        kernel = package.load(MODEL)
    for op, good in inputs.items():
        ends = np.iinfo(good.dtype)
        for position in (0, -1):
            extent = 4 if "ND" in op and position == -1 else 7
            below = -1 if op == "RotaryEmbedding" else -extent - 1
            for index in (extent, below, ends.min, ends.max):
                bad = good.copy()
                bad.flat[position] = index
                with pytest.raises(package.KernelError) as failure:
                    kernel(**(inputs | {op: bad}))
                assert str(failure.value) == (
                    f"node 'my/{op}' ({op}): "
                    f"the index {index} is out of range for an axis of {extent}"
                )
    assert_agree(kernel(**inputs), reference(model, inputs))


def embedding(hone):
    """Its indices are computed, and another layer follows."""
    g = Graph()
    ids = g.node("Add", "shift", g.input("input_ids", np.int64([0, 5, -8])), np.int64(1))
    return g.save(hone, g.dense("fc", g.node("Gather", "embed", DATA, ids), 4, 3))


@pytest.mark.parametrize(
    "flags",
    [[], ["--target", "cuda"], ["--place", "embed*=cuda"], ["--place", "fc/*=cuda"]],
    ids=["cpu", "gpu", "check on the gpu", "check on the cpu"],
)
def test_run_fails_and_writes_no_output(hone, flags):
    g = embedding(hone)
    words = ("run", MODEL, *flags, "--input", "input_ids=x.npy", "--output", "fc/bias=y.npy")
    np.save(hone.folder / "x.npy", np.int64([0, 6, 1]))
    refusal = hone(*words, status=None)
    assert refusal.returncode != 0 and not (hone.folder / "y.npy").exists()
    assert "node 'embed' (Gather): the index 7 is out of range for an axis of 7" in refusal.stderr
    np.save(hone.folder / "x.npy", g.inputs["input_ids"])
    hone(*words)
    assert_agree([np.load(hone.folder / "y.npy")], g.expected())


def test_a_tuned_library_checks_too_and_its_header_has_the_models_names(hone):
    embedding(hone)
    hone("tune", MODEL, "--trials", 8)
    assert hone.json("measure", MODEL)[0]["outcome"] == "OUTCOME_OK"
    build(hone, "--strict")
    header = (hone.folder / "out/net.h").read_text()
    assert (
        "int net_run(net_kernel* kernel, const int64_t* input_ids, float* /* fc/bias */);" in header
    )
    assert header.index("net_layer_name") < header.index("const embed.0: f32[7, 4]")
    assert "Input_" not in header and "split" not in header

    library = ctypes.CDLL(hone.folder / "out/libnet.so")
    library.net_create.restype, library.net_error.restype = ctypes.c_void_p, ctypes.c_char_p
    kernel = ctypes.c_void_p(library.net_create(bytes(hone.folder / "out/net.weights")))
    assert library.net_run(kernel, (ctypes.c_int64 * 3)(0, 0, -9), (ctypes.c_float * 9)()) != 0
    assert b"node 'embed' (Gather): the index -8 is" in library.net_error()
    library.net_destroy(kernel)


def test_a_long_list_of_constant_indices_is_checked_on_import(hone):
    g = Graph()
    g.save(hone, g.node("Gather", "pick", g.input("x", DATA), np.int64([0] * 5000 + [7])))
    assert "'pick' (Gather): the index 7 is out of range" in hone.refusal("build", MODEL)
