"""Tunes a fused kernel, and registers it as a PyTorch operator that torch.compile can trace."""

import functools

import torch

import hone

SOURCE = """
# A dense layer with the SiLU activation.
param M = 64, N = 256, K = 128
input X: f32[M, K]
input W: f32[N, K]
Dot[i:M, j:N] = sum[k:K](X[i, k] * W[j, k])
output Y[i:M, j:N] = Dot[i, j] / (1 + exp(-Dot[i, j]))
"""


@functools.cache
def kernel_for(m: int, n: int, k: int) -> hone.Kernel:
    """Shapes are fixed in a kernel, so each gets its own. Records outlast the process."""
    params = {"M": m, "N": n, "K": k}
    try:
        return hone.load(SOURCE, params=params, strict=True)
    except hone.NoRecordError:
        hone.tune(SOURCE, params=params, trials=20)
        return hone.load(SOURCE, params=params)


def run(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    kernel = kernel_for(x.shape[0], w.shape[0], x.shape[1])
    return kernel(x.contiguous(), w.contiguous())


def shape_only(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.shape[0], w.shape[0])


dense_silu = torch.library.custom_op("hone::dense_silu", run, mutates_args=(), device_types="cpu")
dense_silu.register_fake(shape_only)


def main() -> None:
    x, w = torch.randn(64, 128), torch.randn(256, 128) / 8
    torch.library.opcheck(dense_silu, (x, w))
    layer = torch.compile(lambda x: dense_silu(x, w) + 1, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(layer(x), torch.nn.functional.silu(x @ w.T) + 1)
    print("torch.ops.hone.dense_silu agrees with PyTorch")


if __name__ == "__main__":
    main()
