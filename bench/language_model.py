"""A language model's sizes, and the least work that its tokens take."""

import json
import math
from dataclasses import dataclass

import onnx
import tokenizers

from bench import language_files
from bench.rows import ROOT

FLOAT_BYTES = 4


def _bytes_of(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


@dataclass(frozen=True)
class LanguageModel:
    name: str
    layers: int
    heads: int
    cache_heads: int
    head_size: int
    vocabulary: int
    layer_weights: int  # How many the matrices of all layers have together.
    output_weights: int
    matrix_bytes: int  # Those weights in 4 bits, with their scales, as the file has them.
    weight_bytes: int  # All the file's tensors.
    text: tuple[int, ...]  # The tokens of some English prose.

    def cache_bytes(self, length: int) -> int:
        return 2 * self.layers * self.cache_heads * self.head_size * length * FLOAT_BYTES

    def bytes_read(self, length: int) -> int:
        """What one more token must read when the cache holds `length`."""
        return self.matrix_bytes + self.cache_bytes(length)

    def prompt_operations(self, length: int) -> int:
        """Two for each product. A position attends to itself and those before it, and only the last
        one has logits."""
        pairs = length * (length + 1) // 2
        attention = 2 * self.layers * self.heads * self.head_size * pairs
        return 2 * (length * self.layer_weights + attention + self.output_weights)


def read_model(name: str) -> LanguageModel:
    file = language_files.fetch(name, "int4")
    config = json.loads(file.with_name("genai_config.json").read_text())["model"]
    decoder = config["decoder"]
    graph = onnx.load(file, load_external_data=False).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    products = [node for node in graph.node if node.op_type == "MatMulNBits"]
    weights = [math.prod(a.i for a in node.attribute if a.name in ("K", "N")) for node in products]
    tokenizer = tokenizers.Tokenizer.from_file(str(file.with_name("tokenizer.json")))
    prose = " ".join((ROOT / "LICENSE").read_text().split())
    return LanguageModel(
        name,
        layers=decoder["num_hidden_layers"],
        heads=decoder["num_attention_heads"],
        cache_heads=decoder["num_key_value_heads"],
        head_size=decoder["head_size"],
        vocabulary=config["vocab_size"],
        layer_weights=sum(weights[:-1]),
        output_weights=weights[-1],
        matrix_bytes=sum(_bytes_of(tensors[n]) for node in products for n in node.input[1:] if n),
        weight_bytes=sum(map(_bytes_of, tensors.values())),
        text=tuple(tokenizer.encode(prose).ids),
    )
