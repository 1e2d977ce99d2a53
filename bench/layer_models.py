"""Single ONNX layers of every family, at sizes that real networks have."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.model_files import CACHE

OPSET = 20
IR_VERSION = 10


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    values: tuple[float, float] = (-1, 1)
    dtype: str = "float32"


@dataclass(frozen=True)
class Weights:
    """A random constant."""

    shape: tuple[int, ...]


def x(*shape: int) -> Input:
    return Input(shape)


def w(*shape: int) -> Weights:
    return Weights(shape)


class Layer:
    """One node. An operand is an Input, Weights, None for one that is left out, or a constant:
    a number or a list, which is int64 or float32."""

    def __init__(self, operator: str, *operands: Any, outputs: int = 1, **attributes: Any):
        self.operator = operator
        self._results = [f"result{number}" for number in range(outputs)]
        self._operands = {f"operand{number}": given for number, given in enumerate(operands)}
        self._attributes = attributes

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """What each input is drawn from, by its name."""
        return {name: x.values for name, x in self._operands.items() if isinstance(x, Input)}

    def model(self) -> onnx.ModelProto:
        random = np.random.default_rng(0)
        inputs, constants = [], []
        for name, operand in self._operands.items():
            if isinstance(operand, Input):
                element = helper.np_dtype_to_tensor_dtype(np.dtype(operand.dtype))
                inputs.append(helper.make_tensor_value_info(name, element, operand.shape))
            elif isinstance(operand, Weights):
                weights = random.standard_normal(operand.shape, np.float32)
                weights /= math.sqrt(math.prod(operand.shape[1:]))
                constants.append(numpy_helper.from_array(weights, name))
            elif operand is not None:
                array = np.asarray(operand)
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
                constants.append(numpy_helper.from_array(array, name))
        names = ["" if operand is None else name for name, operand in self._operands.items()]
        node = helper.make_node(self.operator, names, self._results, "layer", **self._attributes)
        results = [helper.make_empty_tensor_value_info(name) for name in self._results]
        opsets = {node.domain: 1} | {"": OPSET}
        model = helper.make_model(
            helper.make_graph([node], "layer", inputs, results, constants),
            opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
            ir_version=IR_VERSION,
        )
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)

    def write(self, name: str) -> Path:
        """Writes the layer into the cache, where it stays so that a slow one can be looked into."""
        path = CACHE / "layers" / f"{name}.onnx"
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")  # Another checkout may be reading the file.
        partial.write_bytes(self.model().SerializeToString())
        return partial.replace(path)


class Chain(Layer):
    """Layers in a row. Each takes the first result of the one before as its first operand."""

    def __init__(self, first: Layer, *later: Layer):
        self._first, self._later = first, later

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return self._first.ranges

    def model(self) -> onnx.ModelProto:
        whole = self._first.model()
        for number, layer in enumerate(self._later):
            part = onnx.compose.add_prefix(layer.model(), f"after{number}_")
            link = whole.graph.output[0].name, part.graph.input[0].name
            whole = onnx.compose.merge_models(whole, part, [link])
            del whole.opset_import[1:]  # Merging repeats them.
        return whole


def conv(
    image: Input, outputs: int, *kernel: int, stride: int = 1, dilation: int = 1, group: int = 1
) -> Layer:
    """A convolution with a bias, padded so that only its stride shrinks the image."""
    return Layer(
        "Conv",
        image,
        w(outputs, image.shape[1] // group, *kernel),
        w(outputs),
        strides=[stride] * len(kernel),
        dilations=[dilation] * len(kernel),
        pads=[dilation * (extent - 1) // 2 for extent in kernel] * 2,
        group=group,
    )


def transposed(image: Input, outputs: int, *kernel: int, stride: int, pad: int = 0) -> Layer:
    return Layer(
        "ConvTranspose",
        image,
        w(image.shape[1], outputs, *kernel),
        strides=[stride] * len(kernel),
        pads=[pad] * 2 * len(kernel),
    )


def pool(operator: str, image: Input, size: int, stride: int, pad: int = 0) -> Layer:
    axes = len(image.shape) - 2
    return Layer(
        operator, image, kernel_shape=[size] * axes, strides=[stride] * axes, pads=[pad] * 2 * axes
    )


def positive(*shape: int) -> Input:
    return Input(shape, (0.1, 4))


def indices(limit: int, *shape: int) -> Input:
    return Input(shape, (0, limit - 1), "int64")


LAYERS = {
    "conv_stem": conv(x(1, 3, 224, 224), 64, 7, 7, stride=2),
    "conv_3x3": conv(x(1, 64, 56, 56), 64, 3, 3),
    "conv_3x3_small": conv(x(1, 512, 7, 7), 512, 3, 3),
    "conv_3x3_strided": conv(x(1, 128, 56, 56), 128, 3, 3, stride=2),
    "conv_3x3_to_rgb": conv(x(1, 64, 128, 128), 3, 3, 3),
    "conv_1x1": conv(x(1, 256, 56, 56), 64, 1, 1),
    "conv_1x7": conv(x(1, 128, 17, 17), 192, 1, 7),
    "conv_dilated": conv(x(1, 256, 33, 33), 256, 3, 3, dilation=6),
    "conv_patches": Layer("Conv", x(1, 3, 224, 224), w(768, 3, 16, 16), w(768), strides=[16, 16]),
    "conv_grouped": conv(x(1, 256, 28, 28), 256, 3, 3, group=32),
    "conv_1d": conv(x(1, 80, 3000), 384, 3),
    "conv_1d_wave": conv(x(1, 1, 16000), 512, 10, stride=5),
    "conv_3d": conv(x(1, 32, 16, 28, 28), 32, 3, 3, 3),
    "depthwise_3x3": conv(x(1, 144, 56, 56), 144, 3, 3, group=144),
    "depthwise_strided": conv(x(1, 96, 112, 112), 96, 3, 3, stride=2, group=96),
    "depthwise_7x7": conv(x(1, 384, 14, 14), 384, 7, 7, group=384),
    "depthwise_1d": conv(x(1, 256, 500), 256, 31, group=256),
    "transposed_2x2": transposed(x(1, 256, 32, 32), 128, 2, 2, stride=2),
    "transposed_4x4": transposed(x(1, 128, 32, 32), 64, 4, 4, stride=2, pad=1),
    "transposed_1d": transposed(x(1, 256, 200), 128, 16, stride=8, pad=4),
    "transposed_3d": transposed(x(1, 64, 8, 16, 16), 32, 2, 2, 2, stride=2),
    "inverse_stft": transposed(x(1, 1026, 100), 1, 1024, stride=256),
    "matmul": Layer("MatMul", x(128, 768), w(768, 3072)),
    "matmul_batched": Layer("MatMul", x(12, 197, 64), x(12, 64, 197)),
    "gemm_one_row": Layer("Gemm", x(1, 2048), w(1000, 2048), w(1000), transB=1),
    "einsum": Layer("Einsum", x(8, 128, 64), x(8, 128, 64), equation="hqd,hkd->hqk"),
    "max_pool_3x3": pool("MaxPool", x(1, 64, 112, 112), 3, stride=2, pad=1),
    "max_pool_2x2": pool("MaxPool", x(1, 128, 112, 112), 2, stride=2),
    "average_pool": pool("AveragePool", x(1, 192, 35, 35), 3, stride=1, pad=1),
    "global_pool": Layer("GlobalAveragePool", x(8, 2048, 7, 7)),
    "reduce_sum_rows": Layer("ReduceSum", x(1024, 1024), [0]),
    "reduce_mean": Layer("ReduceMean", x(512, 768), [-1]),
    "reduce_max": Layer("ReduceMax", x(1, 256, 56, 56), [1]),
    "reduce_prod": Layer("ReduceProd", Input((1024, 512), (0.9, 1.1)), [-1]),
    "reduce_prod_short": Layer("ReduceProd", Input((4096, 64), (0.9, 1.1)), [-1]),
    "arg_max": Layer("ArgMax", x(16, 32000), axis=-1),
    "layer_norm": Layer("LayerNormalization", x(1, 197, 768), w(768), w(768)),
    "instance_norm": Layer("InstanceNormalization", x(1, 64, 128, 128), w(64), w(64)),
    "batch_norm": Layer(
        "BatchNormalization", x(1, 256, 56, 56), w(256), w(256), w(256), [2.0] * 256
    ),
    "softmax": Layer("Softmax", x(12, 197, 197)),
    "softmax_channels": Layer("Softmax", x(1, 21, 128, 128), axis=1),
    "log_softmax": Layer("LogSoftmax", x(16, 32000)),
    "gelu": Layer("Gelu", x(197, 3072)),
    "sigmoid": Layer("Sigmoid", x(1, 96, 56, 56)),
    "tanh": Layer("Tanh", x(512, 1024)),
    "prelu": Layer("PRelu", x(1, 64, 112, 112), w(64, 1, 1)),
    "add": Layer("Add", x(1, 256, 56, 56), x(1, 256, 56, 56)),
    "log": Layer("Log", positive(80, 3000)),
    "sin": Layer("Sin", Input((1, 128, 2000), (-30, 30))),
    "pow": Layer("Pow", positive(512, 512), -1.5),
    "resize_nearest": Layer("Resize", x(1, 128, 40, 40), None, [1.0, 1, 2, 2], mode="nearest"),
    "resize_linear": Layer("Resize", x(1, 64, 64, 64), None, [1.0, 1, 2, 2], mode="linear"),
    "pad_reflect": Layer("Pad", x(1, 64, 128, 128), [0, 0, 1, 1] * 2, mode="reflect"),
    "transpose_image": Layer("Transpose", x(1, 96, 56, 56), perm=[0, 2, 3, 1]),
    "transpose_heads": Layer("Transpose", x(1, 512, 12, 64), perm=[0, 2, 1, 3]),
    "depth_to_space": Layer("DepthToSpace", x(1, 64, 128, 128), blocksize=2, mode="CRD"),
    "concat": Layer("Concat", x(1, 128, 56, 56), x(1, 64, 56, 56), axis=1),
    "slice_strided": Layer("Slice", x(1, 3, 640, 640), [0, 1], [640, 640], [2, 3], [2, 2]),
    "gather": Layer("Gather", w(8000, 768), indices(8000, 1, 512)),
}
