"""Convolutions that read and write a model's own NCHW tensors, and so run along their rows."""

import numpy as np
import pytest
from onnx_graphs import run_model
from test_onnx_import import check_layers, one_layer, reference


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("image", "kernel", "attributes"),
    [
        ((1, 9, 5, 19), (2, 2), {"strides": [2, 2]}),
        ((2, 9, 6, 17), (4, 3), {"strides": [2, 3], "pads": [1, 0, 1, 1]}),
        ((1, 9, 21), (9,), {"strides": [4], "pads": [3, 2], "output_padding": [1]}),
    ],
)
def test_a_transposed_convolution_by_overlap_add(hone, image, kernel, attributes):
    model, inputs = one_layer("ConvTranspose", normal(*image), [normal(9, 5, *kernel)], attributes)
    (hone.folder / "rewrite.schedule").write_text("rewrite Dot as overlap_add\n")
    [actual] = run_model(hone, model, inputs, "--schedule", "rewrite.schedule")
    np.testing.assert_allclose(actual, reference(model, inputs)[0], 1e-4, 1e-4, strict=True)


def test_depthwise_convolutions_of_the_input(hone):
    def layer(channels, size, stride):
        attributes = {"group": channels, "strides": [stride] * 2, "pads": [size // 2] * 4}
        weights = normal(channels, 1, size, size)
        return one_layer("Conv", normal(1, channels, 13, 37), [weights], attributes)

    check_layers(hone, [layer(3, 5, 1), layer(10, 3, 2), layer(8, 7, 1)])
