"""Writes the first inputs of a fuzzer into its corpus. It needs tests/e2e on the module path."""

import argparse
import io
import itertools
import re
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


def code_blocks(*pages: str) -> Iterator[bytes]:
    """The fenced blocks of the manual's pages that name no language."""
    for page in pages:
        text = (ROOT / "docs" / page).read_bytes()
        blocks = re.findall(rb"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
        yield from (block for language, block in blocks if not language)


def workloads() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in sorted(ROOT.glob("workloads/**/*.hone")))
    yield from code_blocks("language.md")
    yield (
        b"param B in 0..4, L = [2, 5] in 1..9, M = (L + 1) // 2\ninput X: f32[B, L]\n"
        b"S[i:B*L] = X[i // L, i % L] / f32(L)\noutput Y[b:B] = sum[k:M](S[b*L + 2*k])"
    )
    head = b"param N = 8, E = 1e-5\nrequire N % 2 == 0\ninput H: f16[N]\ninput B: bf16[N]\n"
    head += b"input X: f64[N] in -1..1\nconst U: u8[N]\ninput I: i64[N]\noutput Y[i:N] = "
    for body in (
        "(I[i] << 3 | I[N - 1 - i] >> 1) ^ 0x7f & i // 2 % 3",
        "pow(abs(X[i]), 1.5) + erf(E) * floor(X[I[i]]) - round(-X[i]) / inf",
        "H[i - 1] * 2 + f16(B[i]) if 0 < i <= 5 and not U[i] == 0 else 0.5",
        "min[k:3](i16(U[min(i + k, N - 1)]) * -3 + i16(ceil(sin(f32(k)))))",
        "max(u32(X[(i*3 + 1) % N]), 7) if i > 2 or X[i] != X[0] else u32(i8(I[i // 4]))",
    ):
        yield head + body.encode()


def schedules() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in sorted(ROOT.glob("examples/*.schedule")))
    yield from code_blocks("schedules.md", "cuda.md", "math.md")
    yield b"""knob A = 2 in [1..3, 8], C = -1..1
require 0 < A <= lanes and not C or A << 1 != M % 3
Pad: at Z.i.0; fuse b i into i; unroll k by min(A, 2) if C else ceil_div(K, 4)
Z: split i by A; peel i.0; pack Y as f32 once; prefetch Pad@2 at i.0 by 1; instruction fma
Out: epilogue of Z if A // 2
"""


def kernels() -> Iterator[bytes]:
    for path in sorted((ROOT / "examples" / "own_kernel").iterdir()):
        yield path.read_bytes()
    yield from code_blocks("own-kernels.md")


def arrays() -> Iterator[bytes]:
    for shape, dtype, order, version in itertools.product(
        [(), (2, 3, 4)], ["u1", "<u2", "<f4", ">i8"], "CF", [(1, 0), (3, 0)]
    ):
        array = np.arange(np.prod(shape)).reshape(shape).astype(dtype, order=order)
        file = io.BytesIO()
        np.lib.format.write_array(file, array, version)
        yield file.getvalue()


def models() -> Iterator[bytes]:
    """The end-to-end tests' models: a few whole ones, and some for each operator."""
    import small_models
    import test_onnx_nodes

    with tempfile.TemporaryDirectory() as folder:
        for make in small_models.convolutional, small_models.encoder, small_models.quantised:
            yield make(SimpleNamespace(folder=Path(folder))).model.SerializeToString()
    for case in test_onnx_nodes.load_cases(test_onnx_nodes.OPERATORS):
        yield case.model.SerializeToString()


def checksum(tensor: bytes) -> int:
    """As in common/kernel/weights.h."""
    total = len(tensor)
    for at in range(0, len(tensor), 8):
        word = int.from_bytes(tensor[at : at + 8], "little")
        total = ((total << 23 | total >> 41) ^ word) * 0x9E3779B97F4A7C15 % 2**64
    return total


def weights() -> Iterator[bytes]:
    tensors = [bytes(range(size)) for size in (24, 5)]
    body = b"".join(struct.pack("<Q", checksum(tensor)) + tensor for tensor in tensors)
    header = struct.Struct("<8sqq104s")
    yield header.pack(b"honewts\n", 1, header.size + len(body), b"key") + body


SEEDS = {
    "kernel": kernels,
    "npy": arrays,
    "onnx": models,
    "schedule": schedules,
    "weights": weights,
    "workload": workloads,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fuzzer", choices=SEEDS)
    parser.add_argument("corpus", type=Path)
    args = parser.parse_args()
    args.corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[args.fuzzer]()):
        (args.corpus / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main()
