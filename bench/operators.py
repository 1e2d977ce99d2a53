"""Times single ONNX operators beside ONNX Runtime, each at a small real size and at one with about
ten times the elements."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx.parser

from bench import layers
from bench.layer_models import Chain, Input, Layer, indices, w, x

add_arguments = layers.add_arguments


def fused(operator: str, *operands: Any, **attributes: Any) -> Layer:
    return Layer(operator, *operands, domain="com.microsoft", **attributes)


def grid_sample(image: Input, *points: int, **attributes: Any) -> Layer:
    grid = Input((image.shape[0], *points, len(points)), (-1.1, 1.1))
    return Layer("GridSample", image, grid, **attributes)


def boxes(regions: int, side: int) -> np.ndarray:
    """They are constants, since each one's corners must be in order."""
    random = np.random.default_rng(0)
    corners = random.uniform(0, side - 28, (regions, 2))
    return np.hstack([corners, corners + random.uniform(7, 28, (regions, 2))])


def roi_align(regions: int, side: int, samples: int) -> Layer:
    return Layer(
        "RoiAlign",
        x(1, 256, side, side),
        boxes(regions, side),
        indices(1, regions),
        output_height=7,
        output_width=7,
        sampling_ratio=samples,
    )


def slice_assignment(channels: int) -> Layer:
    lines = [0], range(channels), range(8, 88), range(8, 88)
    grid = np.stack(np.meshgrid(*lines, indexing="ij"), -1)
    return Layer("ScatterND", x(1, channels, 96, 96), grid, x(1, channels, 80, 80))


def recurrent(operator: str, steps: int, batch: int, size: int, **attributes: Any) -> Layer:
    """Its inputs are as wide as its state."""
    width = {"RNN": 1, "GRU": 3, "LSTM": 4}[operator] * size
    sides = 2 if attributes.get("direction") == "bidirectional" else 1
    weights = w(sides, width, size), w(sides, width, size), w(sides, 2 * width)
    return Layer(operator, x(steps, batch, size), *weights, hidden_size=size, **attributes)


def two_layer_lstm(steps: int, batch: int, size: int) -> Layer:
    lstm = recurrent("LSTM", steps, batch, size)
    return Chain(lstm, Layer("Squeeze", x(steps, 1, batch, size), [1]), lstm)


def scan(steps: int) -> Layer:
    body = onnx.parser.parse_graph("""
        step (float[64] state, float[64] frame) => (float[64] next, float[64] out) {
            sum = Add(state, frame)
            next = Tanh(sum)
            out = Identity(next)
        }""")
    return Layer("Scan", x(64), x(steps, 64), outputs=2, body=body, num_scan_inputs=1)


def loop(steps: int) -> Layer:
    body = onnx.parser.parse_graph("""
        step (int64 t, bool go, float[256] state) => (bool on, float[256] next, float[256] out) {
            on = Identity(go)
            next = Cos(state)
            out = Identity(next)
        }""")
    return Layer("Loop", steps, None, x(256), outputs=2, body=body)


def scatter_elements(rows: int, **attributes: Any) -> Layer:
    updates = 5 * rows, 16
    return Layer("ScatterElements", x(rows, 16), indices(rows, *updates), x(*updates), **attributes)


def suppression(
    images: int, classes: int, count: int, most: int, threshold: float | None, reach: float
) -> Layer:
    """Scores are drawn from 0 to 1. A box's centre and sides are drawn from 1 to `reach`, so fewer
    boxes overlap as that grows."""
    scores = Input((images, classes, count), (0, 1))
    limits = [most], [0.45], None if threshold is None else [threshold]
    corners = Input((images, count, 4), (1, reach))
    return Layer("NonMaxSuppression", corners, scores, *limits, center_point_box=1)


def scatter_rows(rows: int) -> Layer:
    """No row is named twice, since ONNX Runtime's threads would race for it."""
    chosen = np.random.default_rng(0).permutation(rows)[: rows // 4, None]
    return Layer("ScatterND", x(rows, 64), chosen, x(rows // 4, 64), reduction="max")


# Each gives the layer at a scale of 1 or 10.
OPERATORS: dict[str, Callable[[int], Layer]] = {
    "atan": lambda n: Layer("Atan", Input((n, 8400, 4), (-5, 5))),
    "asin": lambda n: Layer("Asin", x(n, 8400, 4)),
    "acos": lambda n: Layer("Acos", x(n, 8400, 4)),
    "grid_features": lambda n: grid_sample(x(8, 32, 40, 40), 300 * n, 4),
    "grid_warp": lambda n: grid_sample(x(n, 3, 128, 128), 128, 128, padding_mode="border"),
    "grid_nearest": lambda n: grid_sample(x(n, 16, 64, 64), 64, 64, mode="nearest"),
    "grid_cubic": lambda n: grid_sample(x(n, 3, 64, 64), 64, 64, mode="cubic"),
    "grid_volume": lambda n: grid_sample(x(n, 2, 16, 32, 32), 16, 32, 32),
    "affine_grid": lambda n: Layer("AffineGrid", x(n, 2, 3), [n, 3, 128, 128]),
    "roi_align": lambda n: roi_align(30 * n, 50, 2),
    "roi_adaptive": lambda n: roi_align(30 * n, 50, 0),
    "roi_wide": lambda n: roi_align(10 * n, 200, 0),
    "roi_max": lambda n: Layer(
        "MaxRoiPool", x(1, 256, 50, 50), np.insert(boxes(30 * n, 50), 0, 0, 1), pooled_shape=[7, 7]
    ),
    "dft": lambda n: Layer("DFT", x(8 * n, 1024, 2)),
    # ONNX Runtime's f32 results are too far off to check against unless the length is a power of 2.
    "dft_long": lambda n: Layer("DFT", x(1, 8192 << n.bit_length(), 1), onesided=1),
    "dft_prime": lambda n: Layer("DFT", x(16 * n, 137, 2)),
    "stft": lambda n: Layer("STFT", x(1, 16000 * n, 1), 128, w(512)),
    "col2im": lambda n: Layer("Col2Im", x(n, 16 * 9, 56 * 56), [56, 56], [3, 3], pads=[1] * 4),
    "overlap_add": lambda n: Layer(
        "Col2Im", x(1, 1024, 100 * n), [1, 768 + 25600 * n], [1, 1024], strides=[1, 256]
    ),
    "deform_conv": lambda n: Layer(
        "DeformConv", x(n, 64, 28, 28), w(64, 64, 3, 3), x(n, 18, 28, 28), pads=[1] * 4
    ),
    "slice_assign": lambda n: slice_assignment(3 * n),
    "scatter_set": lambda n: scatter_elements(2000 * n),
    "scatter_add": lambda n: scatter_elements(2000 * n, reduction="add"),
    "scatter_rows": lambda n: scatter_rows(2000 * n),
    "max_unpool": lambda n: Layer(
        "MaxUnpool",
        x(n, 16, 32, 32),
        indices(n * 16 * 64 * 64, n, 16, 32, 32),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    "top_k": lambda n: Layer("TopK", x(1, 8400 * n), [100], outputs=2),
    "top_k_rows": lambda n: Layer("TopK", x(32 * n, 1000), [5], outputs=2),
    "cumsum_long": lambda n: Layer("CumSum", x(1, 24000 * n, 1), 1),
    "cumsum_rows": lambda n: Layer("CumSum", x(64 * n, 512), 1),
    "cumsum_columns": lambda n: Layer("CumSum", x(64 * n, 512), 0),
    "reduce_prod": lambda n: Layer("ReduceProd", Input((64 * n, 512), (0.9, 1.1)), [1]),
    "rnn": lambda n: recurrent("RNN", 20 * n, 4, 128),
    "gru": lambda n: recurrent("GRU", 20 * n, 4, 128, linear_before_reset=1),
    "lstm": lambda n: recurrent("LSTM", 20 * n, 1, 128),
    "lstm_both": lambda n: recurrent("LSTM", 20 * n, 8, 128, direction="bidirectional"),
    "lstm_two": lambda n: two_layer_lstm(50, n, 256),
    "scan": lambda n: scan(150 * n),
    "loop": lambda n: loop(150 * n),
    "nonzero_half": lambda n: Layer("NonZero", Input((n, 160, 160), (0, 1), "uint8")),
    "nonzero_most": lambda n: Layer("NonZero", x(8400 * n)),
    "compress": lambda n: Layer("Compress", x(25600 * n), Input((25600 * n,), (0, 1), "bool")),
    "compress_rows": lambda n: Layer(
        "Compress", x(8400 * n, 84), Input((8400 * n,), (0, 1), "bool"), axis=0
    ),
    "unique": lambda n: Layer("Unique", Input((4000 * n,), (0, 999), "int64"), outputs=4),
    "nms_few": lambda n: suppression(n, 80, 8400, 100, 0.999, 640),
    "nms_unlimited": lambda n: suppression(n, 1, 1000, 2**63 - 1, None, 640),
    "nms_crowded": lambda n: suppression(1, 1, 1000 * n, 2**63 - 1, None, 2),
    "nms_first": lambda n: suppression(1, 8 * n, 8400, 100, None, 640),
    "det_3x3": lambda n: Layer("Det", x(1000 * n, 3, 3)),
    "det_8x8": lambda n: Layer("Det", x(100 * n, 8, 8)),
    "reverse": lambda n: Layer("ReverseSequence", x(50 * n, 8, 256), indices(50 * n, 8)),
    "global_lp": lambda n: Layer("GlobalLpPool", x(n, 512, 14, 14)),
    "center_crop": lambda n: Layer("CenterCropPad", x(n, 3, 256, 256), [224, 224], axes=[2, 3]),
    "cross_entropy": lambda n: Layer(
        "SoftmaxCrossEntropyLoss", x(32 * n, 8000), indices(8000, 32 * n)
    ),
    "fused_conv": lambda n: fused(
        "FusedConv", x(n, 64, 28, 28), w(64, 64, 3, 3), w(64), activation="Relu", pads=[1] * 4
    ),
    "fused_gemm": lambda n: fused("FusedGemm", x(8 * n, 512), w(512, 512), activation="Tanh"),
    "fused_matmul": lambda n: fused(
        "FusedMatMul", x(6 * n, 128, 64), x(6 * n, 128, 64), transB=1, alpha=0.125
    ),
    "bias_gelu": lambda n: fused("BiasGelu", x(n, 32, 1536), w(1536)),
    "fast_gelu": lambda n: fused("FastGelu", x(n, 32, 1536), w(1536)),
    "quick_gelu": lambda n: fused("QuickGelu", x(n, 32, 1536)),
    "skip_norm": lambda n: fused(
        "SkipLayerNormalization", x(n, 128, 384), x(n, 128, 384), w(384), w(384)
    ),
    "embed_norm": lambda n: fused(
        "EmbedLayerNormalization",
        Input((n, 128), (0, 7999), "int32"),
        None,
        w(8000, 384),
        w(512, 384),
        None,
        w(384),
        w(384),
        outputs=2,
    ),
    "attention": lambda n: fused("Attention", x(n, 128, 384), w(384, 1152), w(1152), num_heads=12),
    "multi_head": lambda n: fused("MultiHeadAttention", *[x(n, 128, 384)] * 3, num_heads=6),
}


def run(args: argparse.Namespace) -> int:
    table = {f"{name}_x{n}": make(n) for name, make in OPERATORS.items() for n in (1, 10)}
    return layers.time_layers(table, args)
