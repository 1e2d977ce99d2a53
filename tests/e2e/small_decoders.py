"""A language model of two small layers with a cache, in the forms that exporters write."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper
from onnx_graphs import make_model
from small_models import Graph

VOCABULARY, HEADS, CACHE_HEADS, HEAD, POSITIONS = 50, 4, 2, 16, 40
WIDTH = HEADS * HEAD
STATE = {"past_key_values.*": "present.*"}
CACHES = [f"{layer}.{kind}" for layer in range(2) for kind in ("key", "value")]


class Decoder(Graph):
    """With `fused`, it has GroupQueryAttention, as onnxruntime-genai's exports do. Otherwise it has
    Concat and a mask of plain operators, and calls its dimensions what PyTorch's exporter does.
    With `packed`, its layers have weights of 4 bits, and round their activations to 8.
    Its queries and keys may be `normalised` "before" GroupQueryAttention, or "within" it."""

    def __init__(self, fused, packed=False, normalised=None, **attributes):
        super().__init__()
        self.normalised = normalised
        self.packed = packed
        self.attributes = attributes
        (self.fused_lengths if fused else self.plain_mask)()
        x = self.node("Gather", "embed", self.floats(VOCABULARY, WIDTH), "input_ids")
        for layer in range(2):
            mixed = (self.fused_attention if fused else self.plain_attention)(layer, x)
            x = self.node("Add", f"{layer}/sum", x, self.dense(f"{layer}/o", mixed, WIDTH, WIDTH))
        self.node("MatMul", "logits", x, self.floats(WIDTH, VOCABULARY))

        def declare(name, *shape, kind=TensorProto.FLOAT):
            return helper.make_tensor_value_info(name, kind, ["batch_size", *shape])

        total = "total_sequence_length" if fused else "past_sequence_length + sequence_length"
        inputs = [
            declare("input_ids", "sequence_length", kind=TensorProto.INT64),
            declare("attention_mask", "total_sequence_length", kind=TensorProto.INT64),
        ]
        outputs = [declare("logits", "sequence_length", VOCABULARY)]
        for name in CACHES:
            past = declare(f"past_key_values.{name}", CACHE_HEADS, "past_sequence_length", HEAD)
            inputs.append(past)
            outputs.append(declare(f"present.{name}", CACHE_HEADS, total, HEAD))
        self.model = make_model(self.nodes, inputs, outputs, self.constants)
        self.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))

    def write(self, hone):
        onnx.save(self.model, hone.folder / "model.onnx")
        return self

    def dense(self, name, x, rows, columns):
        if not self.packed:
            return super().dense(name, x, rows, columns)
        codes = self.random.integers(0, 256, (columns, rows // 32, 16), np.uint8)
        scales = self.floats(columns, rows // 32) / (4 * rows**0.5)
        form = {"K": rows, "N": columns, "bits": 4, "block_size": 32, "accuracy_level": 4}
        return self.node("MatMulNBits", name, x, codes, scales, domain="com.microsoft", **form)

    def extent(self, name, tensor, axis):
        return self.node(
            "Gather", name, self.node("Shape", f"{name}/shape", tensor), np.int64(axis)
        )

    def fused_lengths(self):
        count = self.node("ReduceSum", "count", "attention_mask", [1], keepdims=0)
        self.node("Cast", "last", self.node("Sub", "less", count, [1]), to=TensorProto.INT32)
        self.node("Cast", "total", self.extent("all", "attention_mask", 1), to=TensorProto.INT32)
        angles = 3 * self.floats(POSITIONS, HEAD // 2)
        self.constants |= {"cos": np.cos(angles), "sin": np.sin(angles)}

    def fused_attention(self, layer, x):
        packed = self.dense(f"{layer}/qkv", x, WIDTH, WIDTH + 2 * CACHE_HEADS * HEAD)
        past = [f"past_key_values.{layer}.{kind}" for kind in ("key", "value")]
        norms = []
        if self.normalised:
            self.constants |= {f"{layer}/{name}": self.floats(HEAD) for name in ("q", "k")}
            if self.normalised == "within":
                norms = [""] * 5 + [f"{layer}/q", f"{layer}/k"]
            else:
                packed = self.normalise_heads(layer, packed)
        node = helper.make_node(
            "GroupQueryAttention",
            [packed, "", "", *past, "last", "total", "cos", "sin", *norms],
            [f"{layer}/attention", f"present.{layer}.key", f"present.{layer}.value"],
            f"{layer}/attention",
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=CACHE_HEADS,
            do_rotary=1,
            **self.attributes,
        )
        self.nodes.append(node)
        return node.name

    def normalise_heads(self, layer, packed):
        heads = self.node("Reshape", f"{layer}/heads", packed, [0, 0, -1, HEAD])
        ends = np.cumsum([0, HEADS, CACHE_HEADS, CACHE_HEADS]).tolist()
        parts = []
        for i, name in enumerate(f"{layer}/{kind}" for kind in "qkv"):
            part = self.node("Slice", f"{name}/part", heads, [ends[i]], [ends[i + 1]], [2])
            if name in self.constants:
                kind = "SimplifiedLayerNormalization"
                part = self.node(kind, f"{name}/normal", part, name, epsilon=1e-6)
            parts.append(part)
        joined = self.node("Concat", f"{layer}/joined", *parts, axis=2)
        return self.node("Reshape", f"{layer}/repacked", joined, [0, 0, -1])

    def plain_mask(self):
        past = self.extent("past", "past_key_values.0.key", 2)
        total = self.node("Add", "total", past, self.extent("new", "input_ids", 1))
        keys = self.node("Range", "keys", np.int64(0), total, np.int64(1))
        queries = self.node("Range", "queries", past, total, np.int64(1))
        causal = self.node(
            "LessOrEqual", "causal", keys, self.node("Unsqueeze", "rows", queries, [1])
        )
        given = self.node("Cast", "given", "attention_mask", to=TensorProto.BOOL)
        visible = self.node(
            "And", "visible", causal, self.node("Unsqueeze", "wide", given, [1, 2, 3])
        )
        self.node("Where", "bias", visible, np.float32(0), np.float32(-1e9))

    def plain_attention(self, layer, x):
        def heads(name, count):
            y = self.dense(f"{layer}/{name}", x, WIDTH, count * HEAD)
            y = self.node("Reshape", f"{layer}/{name}/split", y, [0, 0, count, HEAD])
            return self.node("Transpose", f"{layer}/{name}/heads", y, perm=[0, 2, 1, 3])

        def cache(kind):
            parts = f"past_key_values.{layer}.{kind}", heads(kind, CACHE_HEADS)
            whole = self.node("Concat", f"present.{layer}.{kind}", *parts, axis=-2)
            return self.node("Unsqueeze", f"{layer}/{kind}/shared", whole, [2])

        groups = [0, CACHE_HEADS, HEADS // CACHE_HEADS, -1, HEAD]
        queries = self.node("Reshape", f"{layer}/groups", heads("query", HEADS), groups)
        keys = self.node("Transpose", f"{layer}/turned", cache("key"), perm=[0, 1, 2, 4, 3])
        y = self.node("MatMul", f"{layer}/scores", queries, keys)
        y = self.node("Softmax", f"{layer}/weights", self.node("Add", f"{layer}/masked", y, "bias"))
        y = self.node("MatMul", f"{layer}/attention", y, cache("value"))
        y = self.node("Transpose", f"{layer}/back", y, perm=[0, 3, 1, 2, 4])
        return self.node("Reshape", f"{layer}/joined", y, [0, 0, WIDTH])

    def logits(self, ids, mask=None):
        """ONNX Runtime's logits for whole sequences, from an empty cache."""
        empty = np.zeros((len(ids), CACHE_HEADS, 0, HEAD), np.float32)
        inputs = {f"past_key_values.{name}": empty for name in CACHES}
        inputs |= {"input_ids": ids, "attention_mask": np.ones_like(ids) if mask is None else mask}
        session = onnxruntime.InferenceSession(self.model.SerializeToString())
        return session.run(["logits"], inputs)[0]
