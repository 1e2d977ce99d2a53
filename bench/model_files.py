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
    try:
        if name.endswith(INT8_SUFFIX):
            original = fetch(name.removesuffix(INT8_SUFFIX))
            _run(sys.executable, "-m", "bench.quantise_model", original, partial)
        else:
            _run("bash", "-euc", INSTALL_EXPORTERS)
            _run(CACHE / "exporters" / "bin" / "python", "-m", "bench.export_model", name, partial)
    except subprocess.CalledProcessError as error:
        raise BenchError(f"cannot download or export the model {name}") from error
    return partial.rename(path)


def _run(*command: str | Path) -> None:
    subprocess.run(command, cwd=ROOT, check=True, stdout=sys.stderr)
