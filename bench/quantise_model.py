"""Quantises an image model to int8 with ONNX Runtime's defaults: quantise_model SOURCE FILE.

Those give QuantizeLinear and DequantizeLinear nodes round float operators, signed activations and
weights, and one scale for each tensor.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime import quantization

CALIBRATION_IMAGES = 8


class RandomImages(quantization.CalibrationDataReader):  # type: ignore[misc]
    """Images from the range that the benchmark draws its inputs from."""

    def __init__(self, image: onnx.ValueInfoProto):
        shape = [dimension.dim_value for dimension in image.type.tensor_type.shape.dim]
        images = np.random.default_rng(1).uniform(-1, 1, [CALIBRATION_IMAGES, *shape])
        self._feeds: Iterator[Any] = ({image.name: one.astype(np.float32)} for one in images)

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        return next(self._feeds, None)


def main(source: str, path: str) -> None:
    model = onnx.load(source)
    quantization.quantize_static(model, path, RandomImages(model.graph.input[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
