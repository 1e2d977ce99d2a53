"""The models of the benchmark, as .onnx files in a cache that all checkouts share."""

import os
import subprocess
import sys
from pathlib import Path

from bench.rows import ROOT, BenchError

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "hone-dev"

# Each with the values of its symbolic dimensions.
MODELS: dict[str, tuple[str, ...]] = {
    "resnet18": (),
    "resnet50": (),
    "mobilenetv2": (),
    "vgg11": (),
    "unet": (),
    "vit": (),
    "minilm": ("batch_size=1", "sequence_length=128"),
    "resnet50_int8": (),
    "mobilenetv2_int8": (),
}
INT8_SUFFIX = "_int8"

INSTALL_EXPORTERS = "source tools/install.sh; need_conda exporters bench/requirements-exporters.txt"


def fetch(name: str) -> Path:
    """The model's file. The first call installs PyTorch, and downloads or exports the model."""
    path = CACHE / "models" / f"{name}.onnx"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    if name.endswith(INT8_SUFFIX):
        original = fetch(name.removesuffix(INT8_SUFFIX))
        run_exporter(name, sys.executable, "-m", "bench.quantise_model", original, partial)
    else:
        python = CACHE / "exporters" / "bin" / "python"
        run_exporter(name, "bash", "-euc", INSTALL_EXPORTERS)
        run_exporter(name, python, "-m", "bench.export_model", name, partial)
    return partial.rename(path)


def run_exporter(name: str, *command: str | Path) -> None:
    """Runs one of the commands that make the model `name`."""
    if subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode != 0:
        raise BenchError(f"cannot download or export the model {name}")
