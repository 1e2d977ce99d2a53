"""The operators of language models: weights of few bits, and attention with a cache."""

import itertools

import ml_dtypes
import numpy as np
import onnx
from harness import resident_bytes
from onnx import helper
from onnx_graphs import declare, make_model, merge, run_model, run_together
from small_models import Graph
from test_gpu import emulated_gpu  # noqa: F401
from test_onnx_import import reference
from test_onnx_operators import RANDOM, assert_same, check, layer, normal, same_data, uniform  # noqa: F401


class Constant:
    """`layer` takes what is no array for a constant."""

    def __init__(self, array):
        self.array = array

    def __array__(self, *_, **__):
        return self.array


def some_bytes(*shape):
    return Constant(RANDOM.integers(0, 256, shape, np.uint8))


def nibbles(signed, *shape):
    kind = ml_dtypes.int4 if signed else ml_dtypes.uint4
    return Constant((RANDOM.integers(0, 16, shape) - 8 * signed).astype(kind))


def scales(*shape):
    return Constant(uniform(0.01, 0.05, *shape))


# Each form has the bits, the length of a block, the length of a column and the kind of zero points.
FORMS = [
    (4, 32, 96, None),
    (4, 16, 40, "packed"),
    (4, 64, 64, "f32"),
    (4, 128, 300, "packed"),
    (4, 256, 520, None),
    (8, 32, 80, "packed"),
    (8, 128, 256, None),
    (2, 32, 96, None),
]


def product(bits, block, depth, zeros, width=37, rows=(2, 3), **attributes):
    blocks = -(-depth // block)
    zero = {
        "packed": some_bytes(width, -(-blocks * bits // 8)),
        "f32": Constant(uniform(6, 9, width, blocks)),
    }.get(zeros)
    weights = [some_bytes(width, blocks, block * bits // 8), scales(width, blocks), zero]
    attributes |= {"K": depth, "N": width, "bits": bits, "block_size": block}
    operands = [normal(*rows, depth), *weights, None, Constant(normal(width))]
    return layer("com.microsoft.MatMulNBits", *operands, **attributes)


def test_a_product_with_packed_weights(hone):
    check(hone, [product(*form, accuracy_level=n % 4) for n, form in enumerate(FORMS)])


def test_activations_of_8_bits_cost_no_more_precision_than_in_onnx_runtime(hone):
    """ONNX Runtime rounds no activations for zero points of f32, or for 2 bits."""
    forms = [form for form in FORMS if form[0] != 2 and form[3] != "f32"]
    layers = [product(*form, rows=(9,), accuracy_level=4) for form in forms]
    for _, inputs in layers:
        inputs["x0"][0, :32] = 0
        inputs["x0"][1] = 0
    results = run_together(hone, *zip(*layers, strict=True))
    for form, (model, inputs), [ours] in zip(forms, layers, results, strict=True):
        [theirs] = reference(model, inputs)
        [level] = (a for a in model.graph.node[0].attribute if a.name == "accuracy_level")
        level.i = 1
        [exact] = reference(model, inputs)
        errors = [np.linalg.norm(y - exact) / np.linalg.norm(exact) for y in (ours, theirs)]
        assert 1e-4 < errors[0] < 1.1 * errors[1], form


def dequantised_product(operator, signed, block, depth, has_zeros, width=37, **attributes):
    axis = attributes.get("transB", 0)
    shape, blocks = ((width, n) if axis else (n, width) for n in (depth, -(-depth // block)))
    g = Graph()
    weights = [nibbles(signed, *shape), scales(*blocks), *[nibbles(signed, *blocks)] * has_zeros]
    w = g.node("DequantizeLinear", "w", *weights, axis=axis, block_size=block)
    g.node(operator, "y", "x", w, **attributes)
    x = normal(5, depth)
    return make_model(g.nodes, [declare("x", x)], ["y"], g.constants, opset=21), {"x": x}


def test_a_product_with_weights_that_are_dequantised_in_blocks(hone):
    layers = [
        dequantised_product("MatMul", True, 32, 96, has_zeros=False),
        dequantised_product("MatMul", True, 16, 41, has_zeros=True),
        dequantised_product("MatMul", False, 128, 300, has_zeros=True),
        dequantised_product("MatMul", False, 24, 50, has_zeros=False),
        dequantised_product("MatMul", False, 5, 50, has_zeros=True),
        dequantised_product("Gemm", True, 64, 129, has_zeros=True, transB=1, alpha=2.0),
    ]
    check(hone, layers)


def test_weights_of_4_bits_stay_so_in_memory(package, hone):
    n, layers = 512, []
    for _ in range(48):  # Many small layers of one task are quicker to check than a large one.
        layers += [product(4, 32, n, "packed", width=n, accuracy_level=level) for level in (0, 4)]
        layers += [dequantised_product("MatMul", True, 32, n, has_zeros=True, width=n)]
    layers[0][0].opset_import[0].version = 21
    onnx.save(merge([model for model, _ in layers]), hone.folder / "model.onnx")
    hone("build", "model.onnx", "-o", ".")
    before = resident_bytes()
    kernel = package.load(hone.folder / "libmodel.so")
    assert len(kernel.outputs) == len(layers)
    # They take 23.6 MiB with their scales and zero points. One kind in 8 bits would add 6 MiB.
    assert resident_bytes() - before < 29 << 20


def test_rows_are_gathered_from_a_packed_table(hone):
    ids = np.array([[3, -1, 0], [599, 17, 3]])
    layers = [
        layer("com.microsoft.GatherBlockQuantized", data, ids, scales(600, 3), zero, **attributes)
        for data, zero, attributes in [
            (nibbles(True, 600, 48), None, {"block_size": 16}),
            (nibbles(False, 600, 41), nibbles(False, 600, 3), {"block_size": 16}),
            (some_bytes(600, 24), None, {"block_size": 16, "bits": 4}),
            (some_bytes(600, 24), some_bytes(600, 2), {"block_size": 16, "bits": 4}),
            (some_bytes(600, 96), some_bytes(600, 3), {"block_size": 32, "bits": 8}),
        ]
    ]
    check(hone, layers)


def four_bit_model(operator, x, *constants, **attributes):
    model, inputs = layer(operator, x, *constants, **attributes)
    model.opset_import[0].version = 21
    return model, inputs


def test_four_bits_are_dequantised_in_blocks(hone):
    for signed in (False, True):
        operands = nibbles(signed, 333, 65), uniform(0.5, 2, 11, 65), nibbles(signed, 11, 65)
        check(hone, [four_bit_model("DequantizeLinear", *operands, axis=0, block_size=32)])


def test_four_bits_are_never_taken_for_eight(hone):
    model, _ = four_bit_model("QuantizeLinear", normal(4), scales(1), nibbles(True, 1))
    onnx.save(model, hone.folder / "model.onnx")
    assert "hone lacks 4-bit inputs" in hone("build", "model.onnx", "-o", "out", status=2).stderr


def attention(length, totals, room, packed=False, **attributes):
    """A cache with `room` positions, and sequences that have `totals` with their new ones."""
    batch = len(totals)
    given = [normal(batch, length, width) for width in (64, 32, 32)]
    if packed:
        given = [np.concatenate(given, -1), None, None]
    caches = [normal(batch, 2, room, 16) for _ in "kv"]
    for cache, (row, total) in itertools.product(caches, enumerate(totals)):
        cache[row, :, total - length :] = 0
    lengths = [np.int32(totals) - 1, Constant(np.array(max(totals), np.int32))]
    angles = uniform(-3, 3, 40, 8)
    tables = [Constant(np.cos(angles)), Constant(np.sin(angles))] * ("do_rotary" in attributes)
    operands = *given, *caches, *lengths, *tables
    heads = {"num_heads": 4, "kv_num_heads": 2}
    return layer("com.microsoft.GroupQueryAttention", *operands, outputs=3, **heads, **attributes)


def test_attention_extends_each_sequence_in_its_cache(hone):
    layers = [
        attention(1, [7, 3, 5], room=6),
        attention(1, [7, 9], room=20, do_rotary=1, local_window_size=4),
        attention(6, [6], room=0, packed=True, do_rotary=1, rotary_interleaved=1, softcap=2.0),
        attention(3, [11], room=8, do_rotary=1, scale=0.1, local_window_size=5),
    ]
    check(hone, layers)


def test_attention_and_packed_weights_on_a_gpu(hone, emulated_gpu):  # noqa: F811
    check(hone, [attention(1, [7, 3], room=6, do_rotary=1), product(*FORMS[1])], "--target", "cuda")


def test_one_library_serves_prompts_and_tokens(hone):
    """The total length is that of the mask, as onnxruntime-genai's exports have it."""
    nodes = [
        helper.make_node("Shape", ["mask"], ["shape"], start=1),
        helper.make_node("Cast", ["shape"], ["total"], to=onnx.TensorProto.INT32),
        helper.make_node("ReduceSum", ["mask", "axis"], ["count"], keepdims=0),
        helper.make_node("Sub", ["count", "one"], ["last"]),
        helper.make_node(
            "GroupQueryAttention",
            ["x", "", "", "keys", "values", "last", "total"],
            ["y", "all_keys", "all_values"],
            domain="com.microsoft",
            num_heads=4,
            kv_num_heads=2,
        ),
    ]
    cache = [1, 2, "P", 16]
    shapes = {"x": [1, "L", 128], "mask": [1, "T"], "keys": cache, "values": cache}
    for length, past in [(5, 2), (1, 7)]:
        inputs = {"x": normal(1, length, 128), "mask": np.ones((1, length + past), np.int32)}
        inputs |= {name: normal(1, 2, past, 16) for name in ("keys", "values")}
        declared = [declare(name, x, shapes[name]) for name, x in inputs.items()]
        model = make_model(
            nodes, declared, list(nodes[-1].output), {"axis": [1], "one": np.int32(1)}
        )
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        actual = run_model(hone, model, inputs, "L=1..8", "P=0..16", "T=1..24")
        assert_same(actual, reference(model, inputs), model)
