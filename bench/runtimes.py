"""The runtimes that a model is timed beside, each at a given level of arithmetic."""

import functools
import hashlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.model_files import CACHE
from bench.rows import DTYPES, BenchError, Row
from bench.sides import Arena, Side

# ./dev bench fills this environment from requirements-runtimes.txt.
ENVIRONMENT = CACHE / "runtimes"


@dataclass(frozen=True)
class Runtime:
    key: str  # Its side is bench/KEY_side.py.
    title: str
    python: Path

    @property
    def command(self) -> list[str | Path]:
        return [self.python, "-P", "-m", f"bench.{self.key}_side"]

    @functools.cached_property
    def idle_bytes(self) -> int:
        """What Python and the loaded packages take, which the runtime need not answer for."""
        return int(subprocess.check_output(self.command))


ONNX_RUNTIME = Runtime("onnxruntime", "ONNX Runtime", Path(sys.executable))
OPENVINO = Runtime("openvino", "OpenVINO", ENVIRONMENT / "bin" / "python")
NCNN = Runtime("ncnn", "ncnn", ENVIRONMENT / "bin" / "python")
RUNTIMES = [ONNX_RUNTIME, OPENVINO, NCNN]


def peers_at(math: str, quantised: bool) -> list[Runtime]:
    """The runtimes that can compute a model with the arithmetic that hone is allowed."""
    if quantised:
        return [ONNX_RUNTIME, OPENVINO]  # ncnn takes only what its own tools have quantised.
    return [OPENVINO] if math == "bf16" else list(RUNTIMES)


def start(runtime: Runtime, arena: Arena, math: str, dynamic: bool = False) -> Side:
    """Raises a BenchError if the runtime cannot take the arena's model. With `dynamic`, the runtime
    learns the shapes only from each call."""
    row = arena.row
    settings = {
        "model": _converted_for_ncnn(row) if runtime is NCNN else row.file,
        "sizes": "" if dynamic else ",".join(row.settings),
        "dynamic": int(dynamic),
        "precision": "bf16" if math == "bf16" else "f32",
        "winograd": int(math != "ieee"),
    }
    return start_with(runtime.command, arena, settings)


def start_with(command: Sequence[str | Path], arena: Arena, settings: Mapping[str, object]) -> Side:
    """Starts a side that python_side.py describes."""
    tensors = arena.row.tensors
    layout = {
        "shapes": ";".join(",".join(map(str, tensor.shape)) for tensor in tensors),
        "types": ";".join(tensor.dtype for tensor in tensors),
    }
    return arena.require([*command, *(f"{k}={v}" for k, v in {**layout, **settings}.items())])


def _converted_for_ncnn(row: Row) -> Path:
    """The model's .param file, with its weights beside it. The cache keeps each conversion."""
    short_types = {long: short for short, long in DTYPES.items()}
    shapes = ",".join(
        f"[{','.join(map(str, tensor.shape))}]{short_types.get(tensor.dtype, tensor.dtype)}"
        for tensor in row.tensors
        if tensor.role == "input"
    )
    file, versions = row.file.stat(), (ENVIRONMENT / "installed.txt").read_text()
    identity = repr((row.file, file.st_size, file.st_mtime_ns, shapes, versions))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
    graph = CACHE / "ncnn" / f"{row.symbol}-{digest}.param"
    if graph.exists():
        return graph

    graph.parent.mkdir(parents=True, exist_ok=True)
    # The package's `pnnx` script imports PyTorch before it starts this program.
    pnnx = next(ENVIRONMENT.glob("lib/*/site-packages/pnnx/pnnx"))
    with tempfile.TemporaryDirectory(dir=graph.parent) as name:
        folder = Path(name)  # pnnx writes several more files beside the one that it reads.
        (folder / "model.onnx").symlink_to(row.file)
        command = [str(pnnx), "model.onnx", f"inputshape={shapes}", "fp16=0"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if result.returncode != 0 or not (folder / "model.ncnn.param").exists():
            reason = result.stderr.strip().rpartition("\n")[2]
            raise BenchError(f"pnnx ended with status {result.returncode}: {reason}")
        shutil.move(folder / "model.ncnn.bin", graph.with_suffix(".bin"))
        shutil.move(folder / "model.ncnn.param", graph)
    return graph
