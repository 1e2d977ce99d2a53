"""The models of the benchmark, as .onnx files in a cache that all checkouts share."""

import os
import subprocess
from pathlib import Path

from bench.rows import ROOT, BenchError

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "hone-dev"

# Each with the values of its symbolic dimensions.
MODELS: dict[str, tuple[str, ...]] = {
    "resnet18": (),
    "resnet50": (),
    "mobilenetv2": (),
    "vit": (),
    "minilm": ("batch_size=1", "sequence_length=128"),
}

INSTALL_EXPORTERS = "source tools/install.sh; need_conda exporters bench/requirements-exporters.txt"


def fetch(name: str) -> Path:
    """The model's file. The first call installs PyTorch, and downloads or exports the model."""
    path = CACHE / "models" / f"{name}.onnx"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    python = CACHE / "exporters" / "bin" / "python"
    try:
        subprocess.run(["bash", "-euc", INSTALL_EXPORTERS], cwd=ROOT, check=True)
        subprocess.run([python, "-m", "bench.export_model", name, partial], cwd=ROOT, check=True)
    except subprocess.CalledProcessError as error:
        raise BenchError(f"cannot download or export the model {name}") from error
    return partial.rename(path)
