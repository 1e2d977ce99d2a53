"""What each built-in workload computes, written again in NumPy."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np


@dataclass(frozen=True)
class Reference:
    defaults: dict
    # From the parameters to each argument's shape, or to its shape and type if that is not f32.
    arguments: Callable
    # From the parameters and the arguments, all as f64, to each output.
    compute: Callable
    output_type: type | dict = np.float32  # Or that of each output.
    # The axis of the outputs, and of the argument X, along which they can be computed in slabs.
    slab_axis: int | None = None
    # From the parameters and the drawn arguments to those that must have a structure.
    structure: Callable = lambda p, **drawn: {}

    def type_of(self, output):
        return self.output_type[output] if isinstance(self.output_type, dict) else self.output_type

    def params(self, given):
        return SimpleNamespace(**(self.defaults | given))


def taps(x, size, stride, padding, dilation=1):
    """Each position in a filter, with what it sees of x[batch, ..., channel]."""
    x = np.pad(x, [(0, 0)] + [(padding, padding)] * (x.ndim - 2) + [(0, 0)])
    reach = dilation * (size - 1)
    for tap in itertools.product(range(size), repeat=x.ndim - 2):
        starts = [dilation * offset for offset in tap]
        window = [
            slice(s, s + n - reach, stride) for s, n in zip(starts, x.shape[1:], strict=False)
        ]
        yield tap, x[:, *window]


def convolve(x, f, stride, padding, dilation=1):
    """Channels last, with f[..., input, output]."""
    windows = taps(x, f.shape[0], stride, padding, dilation)
    y = 0
    # Several taps at once where channels are few, or adding to y takes most of the time.
    while some := dict(itertools.islice(windows, 1 + 128 // x.shape[-1])):
        seen = np.concatenate(list(some.values()), -1)
        y += np.tensordot(seen, np.concatenate([f[tap] for tap in some]), 1)
    return y


def softmax(x, axis):
    power = np.exp(x)
    return power / power.sum(axis, keepdims=True)


def causal_attention(p, Q, K, V):
    K, V = (np.repeat(x, p.G, 0) for x in (K, V))
    behind = np.subtract.outer(np.arange(p.L), np.arange(p.L))
    scores = np.where((behind >= 0) & (behind < p.W), Q @ K.swapaxes(1, 2), -np.inf)
    powers = np.exp((scores - scores.max(2, keepdims=True)) / math.sqrt(p.D))
    return {"Y": powers.astype(np.float16) @ V / powers.sum(2, keepdims=True)}


def csr_structure(p, Starts, Columns, **_):
    inner = np.sort(Starts[1:-1] % p.Nonzeros)
    return {"Starts": np.r_[0, inner, p.Nonzeros].astype(np.int32), "Columns": Columns % p.K}


def csr_matmul(p, Starts, Columns, Values, X):
    y = np.zeros((p.M, p.N))
    rows = np.repeat(np.arange(p.M), np.diff(Starts).astype(int))
    np.add.at(y, rows, Values[:, None] * X[Columns.astype(int)])
    return {"Y": y}


def kmeans_step(p, X, C):
    nearest = ((X[:, None] - C) ** 2).sum(-1).argmin(1)
    moved = [X[nearest == k].mean(0) if k in nearest else C[k] for k in range(p.K)]
    return {"Nearest": nearest, "Moved": np.array(moved)}


def conv2d(p, X, F):
    groups = zip(np.split(X, p.G, -1), np.split(F, p.G, -1), strict=True)
    return {"Y": np.concatenate([convolve(x, f, p.S, p.P, p.D) for x, f in groups], -1)}


def conv2d_nchw_relu(p, X, F):
    y = convolve(X.transpose(0, 2, 3, 1), F.transpose(2, 3, 1, 0), p.S, p.P)
    return {"Y": y.clip(min=0).transpose(0, 3, 1, 2)}


def conv2d_transpose(p, X, F):
    """Scatters each pixel, where the workload gathers."""
    height, width = (p.H - 1) * p.S + p.R, (p.W - 1) * p.S + p.R
    y = np.zeros((p.N, height, width, p.CO))
    for r, s in np.ndindex(p.R, p.R):
        y[:, r : r + p.H * p.S : p.S, s : s + p.W * p.S : p.S] += X @ F[r, s]
    return {"Y": y[:, p.P : height - p.P, p.P : width - p.P]}


def capsule(p, X, F):
    y = 0
    for tap, seen in taps(X.reshape(p.N, p.H, p.W, -1), p.R, p.S, p.P):
        y += np.einsum("nyxikc,kjco->nyxijo", seen.reshape(seen.shape[:3] + X.shape[3:]), F[tap])
    return {"Y": y}


def dense_gelu(p, X, W, Bias):
    x = X @ W.T + Bias
    return {"Y": x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2}


def layer_norm(p, X, Scale, Shift):
    normal = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5)
    return {"Y": normal * Scale + Shift}


def laplacian(p, X):
    weights = [-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560]
    shifts = itertools.product(range(3), range(-4, 5))
    whole = sum(weights[abs(shift)] * np.roll(X, shift, axis) for axis, shift in shifts)
    return {"Y": whole[4:-4, 4:-4, 4:-4]}


def uneven_pool(p, X):
    y = np.empty((1, 5, 7, 6))
    for row, column in np.ndindex(7, 6):
        y[..., row, column] = X[..., 2 * row :, 3 * column :][..., :3, :2].max((2, 3))
    return {"Y": y}


STEM = {"N": 1, "H": 224, "W": 224, "CI": 3, "CO": 64, "R": 7, "S": 2, "P": 3}

REFERENCES = {
    "attention": Reference(
        {"H": 12, "L": 384, "D": 64},
        lambda p: dict.fromkeys("QKV", (p.H, p.L, p.D)),
        lambda p, Q, K, V: {"Y": softmax(Q @ K.swapaxes(1, 2) / math.sqrt(p.D), 2) @ V},
    ),
    "attention_f16": Reference(
        {"H": 12, "G": 1, "L": 2048, "D": 64, "W": 2048},
        lambda p: {
            name: ((p.H if name == "Q" else p.H // p.G, p.L, p.D), np.float16) for name in "QKV"
        },
        causal_attention,
        np.float16,
    ),
    "attention_scores": Reference(
        {"B": 1, "L": 128, "H": 12, "D": 64},
        lambda p: dict.fromkeys("QK", (p.B, p.L, p.H, p.D)),
        lambda p, Q, K: {"S": np.einsum("bihd,bjhd->bhij", Q, K)},
    ),
    "capsule": Reference(
        {"N": 1, "H": 16, "W": 16, "CI": 32, "CO": 32, "R": 3, "S": 2, "P": 1, "Q": 4},
        lambda p: {"X": (p.N, p.H, p.W, p.Q, p.Q, p.CI), "F": (p.R, p.R, p.Q, p.Q, p.CI, p.CO)},
        capsule,
    ),
    "column_softmax": Reference({}, lambda p: {"X": (64, 2)}, lambda p, X: {"Y": softmax(X, 0)}),
    "conv1d": Reference(
        {"N": 1, "L": 256, "CI": 64, "CO": 128, "R": 3, "S": 2, "P": 1},
        lambda p: {"X": (p.N, p.L, p.CI), "F": (p.R, p.CI, p.CO)},
        lambda p, X, F: {"Y": convolve(X, F, p.S, p.P)},
    ),
    "conv2d": Reference(
        STEM | {"D": 1, "G": 1},
        lambda p: {"X": (p.N, p.H, p.W, p.CI), "F": (p.R, p.R, p.CI // p.G, p.CO)},
        conv2d,
    ),
    "conv2d_bn_relu": Reference(
        STEM,
        lambda p: (
            {"X": (p.N, p.H, p.W, p.CI), "F": (p.R, p.R, p.CI, p.CO)}
            | dict.fromkeys(["Bias", "Scale", "Shift"], (p.CO,))
        ),
        lambda p, X, F, Bias, Scale, Shift: {
            "Y": ((convolve(X, F, p.S, p.P) + Bias) * Scale + Shift).clip(min=0)
        },
    ),
    "conv2d_nchw_relu": Reference(
        {"N": 1, "H": 7, "W": 7, "CI": 512, "CO": 512, "R": 3, "S": 1, "P": 1},
        lambda p: {"X": (p.N, p.CI, p.H, p.W), "F": (p.CO, p.CI, p.R, p.R)},
        conv2d_nchw_relu,
        slab_axis=0,
    ),
    "conv2d_transpose": Reference(
        {"N": 1, "H": 4, "W": 4, "CI": 512, "CO": 256, "R": 4, "S": 2, "P": 1},
        lambda p: {"X": (p.N, p.H, p.W, p.CI), "F": (p.R, p.R, p.CI, p.CO)},
        conv2d_transpose,
    ),
    "conv3d": Reference(
        STEM | {"T": 16},
        lambda p: {"X": (p.N, p.T, p.H, p.W, p.CI), "F": (p.R, p.R, p.R, p.CI, p.CO)},
        lambda p, X, F: {"Y": convolve(X, F, p.S, p.P)},
    ),
    "dense_gelu": Reference(
        {"M": 128, "N": 3072, "K": 768},
        lambda p: {"X": (p.M, p.K), "W": (p.N, p.K), "Bias": (p.N,)},
        dense_gelu,
    ),
    "dense_int8": Reference(
        {"M": 1024, "N": 1024, "K": 1024},
        lambda p: {
            "X": ((p.M, p.K), np.uint8),
            "W": ((p.N, p.K), np.int8),
            "Bias": ((p.N,), np.int32),
        },
        lambda p, X, W, Bias: {"Y": (X @ W.T + Bias + 1).astype(np.int64)},
        np.int32,
    ),
    "depthwise": Reference(
        {"N": 1, "H": 112, "W": 112, "C": 32, "R": 3, "S": 1, "P": 1},
        lambda p: {"X": (p.N, p.H, p.W, p.C), "F": (p.R, p.R, p.C)},
        lambda p, X, F: {"Y": sum(seen * F[tap] for tap, seen in taps(X, p.R, p.S, p.P))},
    ),
    "layer_norm": Reference(
        {"M": 128, "N": 768},
        lambda p: {"X": (p.M, p.N), "Scale": (p.N,), "Shift": (p.N,)},
        layer_norm,
    ),
    "cholesky": Reference(
        {"B": 256, "N": 32},
        lambda p: {"A": (p.B, p.N, p.N)},
        lambda p, A: {"L": np.linalg.cholesky(A)},
        structure=lambda p, A: {"A": A @ A.swapaxes(1, 2) + p.N * np.eye(p.N, dtype=A.dtype)},
    ),
    "csr_matmul": Reference(
        {"M": 100_000, "K": 100_000, "N": 1, "Nonzeros": 1_600_000},
        lambda p: {
            "Starts": ((p.M + 1,), np.int32),
            "Columns": ((p.Nonzeros,), np.int32),
            "Values": (p.Nonzeros,),
            "X": (p.K, p.N),
        },
        csr_matmul,
        structure=csr_structure,
    ),
    "kmeans_step": Reference(
        {"N": 20_000, "K": 64, "D": 32},
        lambda p: {"X": (p.N, p.D), "C": (p.K, p.D)},
        kmeans_step,
        {"Nearest": np.int32, "Moved": np.float32},
    ),
    "matmul": Reference(
        {"B": 1, "M": 1024, "N": 1024, "K": 1024},
        lambda p: {"X": (p.B, p.M, p.K), "Y": (p.B, p.K, p.N)},
        lambda p, X, Y: {"Z": X @ Y},
        slab_axis=1,
    ),
    "matmul_f16": Reference(
        {"M": 4096, "N": 4096, "K": 4096},
        lambda p: {"X": ((p.M, p.K), np.float16), "Y": ((p.N, p.K), np.float16)},
        lambda p, X, Y: {"Z": X @ Y.T},
        np.float16,
    ),
    "matmul_nt": Reference(
        {"B": 12, "M": 128, "N": 128, "K": 64},
        lambda p: {"X": (p.B, p.M, p.K), "Y": (p.B, p.N, p.K)},
        lambda p, X, Y: {"Z": X @ Y.swapaxes(1, 2)},
        slab_axis=1,
    ),
    "norm": Reference(
        {"B": 1, "M": 256, "N": 256},
        lambda p: {"X": (p.B, p.M, p.N)},
        lambda p, X: {"Y": np.linalg.norm(X, axis=(1, 2))},
    ),
    "row_max": Reference({}, lambda p: {"X": (1024, 11)}, lambda p, X: {"Y": -1 - abs(X).min(1)}),
    "scalar_sum": Reference({}, lambda p: {"X": (37, 1009, 3)}, lambda p, X: {"Total": X.sum()}),
    "softmax": Reference(
        {"M": 256, "N": 256}, lambda p: {"X": (p.M, p.N)}, lambda p, X: {"Y": softmax(X, 1)}
    ),
    "stencil3d": Reference(
        {"D": 64, "H": 256, "W": 256}, lambda p: {"X": (p.D + 8, p.H + 8, p.W + 8)}, laplacian
    ),
    "two_outputs": Reference(
        {},
        lambda p: {"X": (67, 129), "W": (129, 31)},
        lambda p, X, W: {"Dot": X @ W, "Least": (X @ W).min(0)},
    ),
    "uneven_pool": Reference({}, lambda p: {"X": (1, 5, 14, 17)}, uneven_pool),
}
