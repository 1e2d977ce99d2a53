"""Operators that sample, transform or write slices, and those of ONNX Runtime's optimisers."""

import itertools
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx_graphs import declare, make_model, run_model, run_together
from small_models import Graph
from test_gpu import emulated_gpu  # noqa: F401
from test_onnx_import import reference

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_data():
    """A test's data does not depend on which tests ran before it."""
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def uniform(low, high, *shape):
    return RANDOM.uniform(low, high, shape).astype(np.float32)


def layer(operator, *operands, outputs=1, dimensions=None, **attributes):
    """A model of one node, and its inputs. An array is an input, None is left out, and anything
    else is a constant. `dimensions` gives the shapes to declare, by position."""
    names = ["" if x is None else f"x{n}" for n, x in enumerate(operands)]
    given = {name: x for name, x in zip(names, operands, strict=True) if name}
    inputs = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    constants = {name: x for name, x in given.items() if name not in inputs}
    results = [f"y{n}" for n in range(outputs)]
    domain, _, operator = operator.rpartition(".")
    node = helper.make_node(operator, names, results, domain=domain, **attributes)
    declared = [declare(k, x, (dimensions or {}).get(int(k[1:]))) for k, x in inputs.items()]
    model = make_model([node], declared, results, constants, opset=20)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, inputs


def assert_same(actual, expected, model):
    text = onnx.printer.to_text(model.graph)[:2000]
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 2e-4, 2e-4, err_msg=text, strict=True)


def check(hone, layers, *flags):
    results = run_together(hone, *zip(*layers, strict=True), *flags)
    for (model, inputs), actual in zip(layers, results, strict=True):
        assert_same(actual, reference(model, inputs), model)


def test_grid_sample_in_every_mode_and_with_every_padding(hone):
    modes = itertools.product(["nearest", "linear", "cubic"], ["zeros", "border", "reflection"])
    layers = []
    for n, (mode, padding) in enumerate(modes):
        for corners in (0, 1) if padding == "reflection" else (n % 2,):
            image = (5, 7) if mode == "cubic" or (n // 2 + corners) % 2 else (3, 4, 5)
            grid = uniform(-3, 3, 2, *(extent + 2 for extent in image), len(image))
            attributes = {"mode": mode, "padding_mode": padding, "align_corners": corners}
            layers.append(layer("GridSample", normal(2, 2 + n * 2, *image), grid, **attributes))
    check(hone, layers)


def test_an_infinite_pixel_does_not_reach_the_zeros_around_the_image(hone):
    grid = np.float32([[[[-9, 0], [3, 3], [1e30, 0]]]])
    [y] = run_model(hone, *layer("GridSample", np.full((1, 1, 2, 2), np.inf, np.float32), grid))
    assert y.tolist() == [[[[0, 0, 0]]]]


def test_an_image_is_sampled_from_a_stored_copy_with_its_channels_last(hone):
    model, _ = layer("GridSample", normal(1, 32, 5, 6), normal(1, 9, 9, 2))
    onnx.save(model, hone.folder / "model.onnx")
    source = hone("tasks", "model.onnx", "--source").stdout
    [copy] = re.findall(r"(\w+)\[h:5, i:6, j:32\] = X2?\[j, h, i\]", source)
    assert f"{copy}:\n" in hone("show", "schedule", "model.onnx").stdout


def regions(count):
    """Boxes of all sizes, some far outside the image, and the number of each one's image."""
    corners = uniform(-8, 25, count, 2)
    sizes = np.exp(uniform(-2, 5, count, 2))
    return np.hstack([corners, corners + sizes]), RANDOM.integers(0, 2, count)


def test_roi_align_with_fixed_and_adaptive_sampling(hone):
    forms = [("avg", 0), ("avg", 0), ("avg", 1), ("avg", 3), ("max", 2)]
    shared = {"output_height": 3, "output_width": 4, "spatial_scale": 0.5}
    layers = []
    for (mode, ratio), centres in zip(forms, itertools.cycle(["half_pixel", "output_half_pixel"])):
        own = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": centres}
        layers.append(layer("RoiAlign", normal(2, 9, 11, 13), *regions(30), **shared, **own))
    boxes = np.column_stack(regions(30)[::-1]).astype(np.float32)
    pooled = layer(
        "MaxRoiPool", normal(2, 3, 11, 13), boxes, pooled_shape=[3, 4], spatial_scale=0.5
    )
    check(hone, [*layers, pooled])


def deformable(channels, groups, offset_groups, mask, **attributes):
    x, weights = normal(2, channels, 7, 9), normal(6, channels // groups, 3, 2)
    [plain] = reference(*layer("Conv", x, weights, group=groups, **attributes))
    offsets, masks = (normal(2, offset_groups * n, *plain.shape[2:]) * 2 for n in (12, 6))
    operands = x, weights, offsets, normal(6), masks if mask else None
    return layer("DeformConv", *operands, group=groups, offset_group=offset_groups, **attributes)


def columns(image, block, strides, dilations, pads):
    attributes = {"strides": strides, "dilations": dilations, "pads": pads}
    [plain] = reference(*layer("Conv", normal(1, 1, *image), normal(1, 1, *block), **attributes))
    return layer("Col2Im", normal(2, 3 * np.prod(block), plain.size), image, block, **attributes)


def test_operators_on_columns(hone):
    layers = [
        deformable(16, 1, 1, True, pads=[1, 0, 1, 1]),
        deformable(12, 2, 3, False, strides=[2, 1], dilations=[1, 2]),
        deformable(16, 1, 2, True),
        columns([9, 20], [3, 3], [1, 1], [1, 1], [1, 1, 1, 1]),
        columns([14, 21], [4, 5], [2, 3], [1, 1], [1, 0, 2, 1]),
        columns([20, 23], [3, 4], [4, 3], [6, 2], [0, 3, 1, 0]),
        columns([9, 11], [2, 2], [3, 2], [1, 1], [0, 0, 0, 0]),
    ]
    check(hone, layers)


def as_parts(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


# The lengths have one radix, two and three; a prime that is a radix, and one that is too large.
@pytest.mark.parametrize("length", [1, 15, 400, 2 * 67, 131, 2048])
def test_fourier_transforms_agree_with_numpy(hone, length):
    x, real = normal(3, length, 2), normal(length + 2, 2, 1)
    z = x[..., 0] + 1j * x[..., 1]
    back = np.fft.irfft(z[:, : length // 2 + 1], length)[..., None].astype(np.float32)
    cases = [
        (layer("DFT", x), as_parts(np.fft.fft(z))),
        (layer("DFT", x, inverse=1), as_parts(np.fft.ifft(z))),
        (layer("DFT", real, length, 0, onesided=1), as_parts(np.fft.rfft(real[..., 0], length, 0))),
        (layer("DFT", x[:, : length // 2 + 1], length, onesided=1, inverse=1), back),
    ]
    layers, expected = zip(*cases, strict=True)
    results = run_together(hone, *zip(*layers, strict=True))
    for (model, _), actual, wanted in zip(layers, results, expected, strict=True):
        assert_same(actual, [wanted], model)


def test_a_transform_in_f64_has_that_precision(hone):
    x = RANDOM.standard_normal((2, 1009, 2))
    [y] = run_model(hone, *layer("DFT", x))
    np.testing.assert_allclose(y @ [1, 1j], np.fft.fft(x @ [1, 1j]), 0, 1e-11)


def test_small_operators(hone):
    labels = RANDOM.integers(-1, 5, (4, 3))
    layers = [
        layer("STFT", normal(2, 700, 1), 50, normal(128)),
        layer("STFT", normal(1, 90, 2), 7, None, 20, onesided=0),
        layer("MelWeightMatrix", 40, 512, 16000, np.float32(20), np.float32(7600)),
        layer("AffineGrid", normal(2, 2, 3), [2, 1, 5, 21]),
        layer("AffineGrid", normal(2, 3, 4), [2, 1, 3, 2, 9], align_corners=1),
        layer("CenterCropPad", normal(4, 7, 6), [4, 9], axes=[1, 2]),
        layer("ReverseSequence", normal(5, 3, 2), np.int64([5, 1, 3])),
        layer("SoftmaxCrossEntropyLoss", normal(4, 5, 3), labels, normal(5) ** 2, ignore_index=-1),
        *(layer("Det", normal(5, size, size)) for size in (1, 3, 4, 7)),
        layer("Det", np.ones((6, 6), np.float32)),
    ]
    check(hone, layers)


def grid_of(*lines):
    return np.stack(np.meshgrid(*lines, indexing="ij"), -1)


def test_scatters_to_constant_positions(hone):
    def scatter(points, **attributes):
        updates = normal(*points.shape[:-1], *(5, 8, 9)[points.shape[-1] :])
        return layer("ScatterND", normal(5, 8, 9), points.tolist(), updates, **attributes)

    block = grid_of([1, 2, 3], [7, 4, 1], [-4, -2])
    almost = block.copy()
    almost[2, 1, 1, 0] = 0
    rows = np.broadcast_to([[6], [4]], (3, 2, 9)).tolist()
    layers = [
        scatter(block),
        scatter(block.reshape(-1, 3), reduction="mul"),
        scatter(block.transpose(2, 0, 1, 3), reduction="mul"),
        scatter(almost),
        scatter(grid_of([4], [0, 1, 2]), reduction="max"),
        scatter(grid_of([-1, 0, 1])),
        scatter(grid_of([2, 2], [0, 1]), reduction="add"),
        layer("ScatterElements", normal(5, 8, 9), rows, normal(3, 2, 9), axis=1, reduction="mul"),
    ]
    check(hone, layers)


def test_a_slice_assignment_from_ranges_is_one_elementwise_stage(hone):
    g = Graph()
    x = g.input("x", g.floats(30, 700, 4), ["n", 700, 4])
    patch = g.input("patch", g.floats(30, 300, 4), ["n", 300, 4])
    count = g.node("Gather", "count", g.node("Shape", "shape", x), 0)
    rows = g.node("Unsqueeze", "rows", g.node("Range", "all", 0, count, 1), [1])
    lines = [rows, g.node("Range", "columns", 50, 650, 2)]
    shape = g.node("Shape", "grid", g.node("Add", "both", *lines))
    parts = [g.node("Expand", f"wide{n}", line, shape) for n, line in enumerate(lines)]
    parts = [g.node("Unsqueeze", f"{part}/part", part, [-1]) for part in parts]
    g.save(hone, g.node("ScatterND", "y", x, g.node("Concat", "at", *parts, axis=-1), patch))
    for size in ("n=30", "n=1..64"):
        source = hone("tasks", "model.onnx", size, "--source").stdout
        assert source.count("] = ") == 1
        assert_same(run_model(hone, g.model, g.inputs, size), g.expected(), g.model)


def test_sizes_stay_symbolic(hone):
    image, grid = normal(2, 8, 6, 7), uniform(-2, 2, 2, 9, 5, 2)
    pictures = {0: ["n", 8, "h", "w"], 1: ["n", "m", 5, 2]}
    boxes = {0: [2, 8, "h", "w"], 1: ["m", 4], 2: ["m"]}
    layers = [
        layer("GridSample", image, grid, dimensions=pictures, padding_mode="reflection"),
        layer("RoiAlign", image, *regions(9), dimensions=boxes, output_width=2, sampling_ratio=2),
        layer("RoiAlign", image, *regions(9), dimensions=boxes, output_width=2),
        # ONNX Runtime's error grows with the signal, even where the true result is 0.
        layer("STFT", normal(2, 300, 1) / 8, 20, normal(100), dimensions={0: ["n", "t", 1]}),
        layer("DFT", normal(2, 9, 1), dimensions={0: ["n", "m", 1]}, onesided=1),
    ]
    check(hone, layers, "n=1..4", "h=1..20", "w=2..20", "m=1..40", "t=100..900")


def test_a_gpu_samples_and_transforms_too(hone):
    layers = [
        layer("Atan", normal(40) * 3),
        layer("GridSample", normal(1, 8, 4, 5), uniform(-2, 2, 1, 6, 5, 2)),
        layer("DFT", normal(2, 128, 2)),
        columns([6, 7], [3, 3], [2, 1], [1, 1], [1, 1, 1, 1]),
    ]
    check(hone, layers, "--target", "cuda")


def fused(operator, *operands, **attributes):
    return layer(f"com.microsoft.{operator}", *operands, **attributes)


def test_fused_products_and_activations(hone):
    image, filters, x, bias = normal(1, 3, 6, 6), normal(4, 3, 3, 3), normal(2, 5, 8), normal(8)
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1}
    layers = [
        fused("FusedConv", image, filters, activation="Clip", activation_params=[0.0, 2.0]),
        fused("FusedConv", image, filters, activation="HardSigmoid", activation_params=[0.1, 0.4]),
        fused("FusedConv", image, filters, normal(4), normal(1, 4, 4, 4), activation="Relu"),
        fused("FusedGemm", x[0], x[1], normal(5), **leaky),
        fused("FusedMatMul", x, x, transB=1, alpha=0.25),
        fused(
            "FusedMatMul", normal(8, 2, 3), normal(8, 2, 5), transA=1, transBatchA=1, transBatchB=1
        ),
        fused("Gelu", x),
        fused("BiasGelu", x, bias),
        fused("FastGelu", x, bias),
        fused("QuickGelu", x),
        fused("SkipLayerNormalization", x, x[:1] ** 2, normal(8), normal(8), bias),
        fused("SkipSimplifiedLayerNormalization", x, x**2, normal(8), bias, epsilon=0.1),
        layer("SimplifiedLayerNormalization", x, bias, epsilon=0.1),
        fused("DynamicQuantizeMatMul", x, np.int8(normal(8, 3) * 15), normal(3), None, normal(3)),
        fused("MatMulIntegerToFloat", np.uint8(x**2), np.int8(normal(8, 3) * 15), *normal(2, 1)),
    ]
    check(hone, layers)


def test_fused_parts_of_transformers(hone):
    x, weights, bias = normal(2, 5, 8), normal(8, 24) / 3, normal(24)
    keys, values, past = normal(2, 7, 8), normal(2, 7, 8), normal(2, 2, 2, 3, 4)
    mask = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    ids, tables = np.int32(RANDOM.integers(0, 6, (2, 5))), normal(3, 6, 8)
    two = {"num_heads": 2}
    integers = np.uint8(x * x * 9), np.int8(weights * 40), bias, np.float32(0.1), bias / 30
    layers = [
        fused("Attention", x, weights, bias, mask, None, normal(1, 2, 5, 5), **two),
        fused("Attention", x, weights, bias, np.int32([5, 2]), scale=0.3, **two),
        fused("Attention", x, weights, bias, np.int32([5, 4, 0, 2]), **two),
        fused("Attention", x, weights, bias, qkv_hidden_sizes=[6, 6, 12], **two),
        fused("Attention", x, weights, bias, None, past, unidirectional=1, outputs=2, **two),
        fused("QAttention", *integers, mask, np.uint8(7), **two),
        fused("MultiHeadAttention", x, keys, values, bias, np.int32([7, 3]), **two),
        fused("MultiHeadAttention", x, x, x, None, np.int32(normal(2, 5, 5) > -1), **two),
        fused("MultiHeadAttention", x, *past, **two),
        fused("MultiHeadAttention", x, x, x, bias, None, None, *past, outputs=3, **two),
        fused("EmbedLayerNormalization", ids, ids // 3, *tables, *normal(2, 8), mask, outputs=3),
        fused("RotaryEmbedding", x, np.int64([2]), *normal(2, 9, 2)),
        fused("RotaryEmbedding", x, np.int64(ids), *normal(2, 9, 2), interleaved=1),
    ]
    check(hone, layers)


def test_a_model_that_onnx_runtime_optimised_and_saved(hone):
    g = Graph()
    x = g.node("Relu", "relu", g.conv("stem", g.input("image", g.floats(2, 3, 6, 6)), 4, 3, 3, 3))
    x = g.node("Flatten", "flat", g.node("Mul", "swish", x, g.node("Sigmoid", "gate", x)))
    g.save(hone, g.node("Tanh", "y", g.dense("head", x, 144, 5)))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(hone.folder / "saved.onnx")
    onnxruntime.InferenceSession(hone.folder / "model.onnx", options)
    saved = onnx.load(options.optimized_model_filepath)
    assert {"FusedConv", "QuickGelu", "FusedGemm"} <= {node.op_type for node in saved.graph.node}
    assert_same(run_model(hone, saved, g.inputs), g.expected(), saved)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (layer("GridSample", normal(1, 1, 2, 2), normal(1, 2, 2, 3)), "does not fit the input"),
        (layer("RoiAlign", normal(2, 1, 4, 4), *regions(1), mode="max"), "sampling_ratio=0"),
        (layer("DFT", normal(1, 4, 2), onesided=1), "takes a real signal"),
        (layer("STFT", normal(1, 9, 1), 2, None, 16), "a frame of 16 does not fit"),
        (layer("Det", normal(65, 65)), "hone takes up to 64"),
        (layer("ScatterND", normal(4), [[3], [4]], normal(2)), "the index 4 is out of range"),
        (fused("Attention", normal(1, 1, 4), normal(4, 12), do_rotary=1), "hone lacks do_rotary"),
        (fused("nchwc.ReorderInput", normal(1, 8, 2, 2)), "save the model at ORT_ENABLE_EXTENDED"),
    ],
)
def test_a_refusal_names_its_cause(hone, case, message):
    onnx.save(case[0], hone.folder / "model.onnx")
    assert message in hone.refusal("build", "model.onnx", "-o", "out")
