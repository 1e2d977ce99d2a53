"""The operators of language models: weights of few bits, and attention with a cache."""

import itertools

import ml_dtypes
import numpy as np
import onnx
from onnx import helper
from onnx_graphs import declare, make_model, run_model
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


def products():
    for bits, depth, zeros in [(4, 96, None), (4, 80, "packed"), (8, 64, "packed"), (4, 64, "f32")]:
        blocks = -(-depth // 32)
        zero = {
            "packed": some_bytes(200, -(-blocks * bits // 8)),
            "f32": Constant(uniform(6, 9, 200, blocks)),
        }.get(zeros)
        weights = [some_bytes(200, blocks, 4 * bits), scales(200, blocks), zero]
        attributes = {"K": depth, "N": 200, "bits": bits, "block_size": 32}
        operands = [normal(2, 3, depth), *weights, None, Constant(normal(200))]
        yield layer("com.microsoft.MatMulNBits", *operands, **attributes)


def test_a_product_with_packed_weights(hone):
    check(hone, list(products()))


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
    check(hone, [attention(1, [7, 3], room=6, do_rotary=1), next(products())], "--target", "cuda")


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
