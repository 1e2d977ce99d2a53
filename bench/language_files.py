"""The language models of the benchmark, as files in a cache that all checkouts share."""

import shutil
from pathlib import Path

from bench.model_files import CACHE, run_exporter

MODELS = ["smollm2", "llama_1b"]
# Each form of a model, with the name of its file.
FORMS = {
    "f32": "model.onnx",  # By onnxruntime-genai's builder, like the next two.
    "int4": "model.onnx",
    "int4_last": "model.onnx",  # It gives the logits of the last position only.
    "plain": "model.onnx",  # By PyTorch, in f32 and with standard operators only.
    "q4_0": "model.gguf",  # For llama.cpp.
}

INSTALL_PYTORCH = "source tools/install.sh; need_venv pytorch bench/requirements-torch.txt"


def fetch(name: str, form: str) -> Path:
    """The model's file. The first call installs PyTorch, and downloads and exports the model."""
    folder = CACHE / "models" / f"{name}_{form}"
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        python = CACHE / "pytorch" / "bin" / "python"
        run_exporter(name, "bash", "-euc", INSTALL_PYTORCH)
        run_exporter(name, python, "-m", "bench.export_language_model", name, form, partial)
        partial.rename(folder)
    return folder / FORMS[form]
