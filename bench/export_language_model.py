"""Writes a language model in one form into a folder: export_language_model NAME FORM FOLDER.

language_files.py lists the names and forms. It runs in the environment of requirements-torch.txt.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import huggingface_hub
import torch
import transformers

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The layers of Llama 3.2 1B. With SmolLM2's vocabulary they make 1.07 billion parameters.
LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "initializer_range": 0.02,
}
# For each of the builder's forms, its precision and its extra options.
BUILDER_FLAGS = {"f32": ["fp32"], "int4": ["int4"], "int4_last": ["int4", "prune_lm_head=true"]}


def checkpoint(name: str, folder: Path) -> Path:
    """The folder of the model as Transformers stores it. Random weights go into `folder`."""
    published = huggingface_hub.snapshot_download(
        SMOLLM2, allow_patterns=["config.json", "*_config.json", "tokenizer.json", "model.*"]
    )
    if name == "smollm2":
        return Path(published)
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(published, **LLAMA_1B)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(published).save_pretrained(folder)
    return folder


def export_with_builder(source: Path, form: str, folder: Path) -> None:
    """Uses onnxruntime-genai's builder, whose graphs have ONNX Runtime's own operators."""
    precision, *options = BUILDER_FLAGS[form]
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        flags = ["-i", str(source), "-o", str(folder), "-c", scratch, "-p", precision, "-e", "cpu"]
        subprocess.run(
            [*builder, *flags, "--extra_options", "hf_token=false", *options], check=True
        )


class WithFlatCache(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns the cache as a list: each layer's keys, then that layer's values."""

    def __init__(self, model: Any):
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, past: list[Any]) -> list[Any]:
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = self.model(input_ids, attention_mask, past_key_values=cache).logits
        return [logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))]


def export_plain(model: Any, folder: Path) -> None:
    """Uses PyTorch's exporter. The arguments and dimensions get the builder's names."""
    config = model.config
    parts = [f"{n}.{part}" for n in range(config.num_hidden_layers) for part in ("key", "value")]
    new, old = 3, 5
    past = [torch.zeros(1, config.num_key_value_heads, old, config.head_dim) for _ in parts]
    tokens, mask = (torch.ones(1, length, dtype=torch.int64) for length in (new, old + new))
    torch.onnx.export(
        WithFlatCache(model).eval(),
        (tokens, mask, past),
        folder / "model.onnx",
        input_names=["input_ids", "attention_mask", *(f"past_key_values.{p}" for p in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=(
            {1: "sequence_length"},
            {1: "total_sequence_length"},
            [{2: "past_sequence_length"}] * len(parts),
        ),
        opset_version=20,
    )


def with_pairs_adjacent(weights: Any, head_size: int) -> Any:
    """Reorders the rows of a projection. Transformers rotates each element of a head with the one
    half a head away, and llama.cpp rotates it with its neighbour."""
    halves = weights.reshape(-1, 2, head_size // 2, weights.shape[1])
    return halves.swapaxes(1, 2).reshape(weights.shape)


def export_gguf(model: Any, folder: Path) -> None:
    """Writes llama.cpp's file, without a tokenizer. Every matrix is in Q4_0, even the output's,
    which llama.cpp's own quantiser would keep in more bits."""
    config = model.config
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    q4_0 = gguf.GGMLQuantizationType.Q4_0
    for their_name, tensor in model.state_dict().items():
        name, weights = names.get_name(their_name, [".weight"]), tensor.numpy()
        if their_name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = with_pairs_adjacent(weights, config.head_dim)
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, q4_0), raw_dtype=q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write(name: str, form: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        source = checkpoint(name, Path(scratch))
        if form in BUILDER_FLAGS:
            export_with_builder(source, form, folder)
        else:
            model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
            {"plain": export_plain, "q4_0": export_gguf}[form](model, folder)


if __name__ == "__main__":
    write(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
