"""Workloads and models whose sizes each call chooses."""

import ctypes

import numpy as np
import pytest
from harness import BIN
from onnx import TensorProto
from onnx_graphs import run_file
from small_models import Graph
from test_models import MODEL, assert_agree

DENSE = """param M = 5 in 0..40, K in 0..20
input X: f32[M, K]
input W: f32[K, 24]
output Y[i:M, j:24] = sum[k:K](X[i, k] * W[k, j])
"""


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def run_dense(hone, x, w, *flags, status=0):
    np.save(hone.folder / "x.npy", x)
    np.save(hone.folder / "w.npy", w)
    files = ("--input", "X=x.npy", "--input", "W=w.npy", "--output", "Y=y.npy")
    return hone("run", hone.write("dense.hone", DENSE), *flags, *files, status=status)


def test_one_tuning_serves_every_size_and_shows_speed_across_the_range(hone):
    hone("tune", hone.write("dense.hone", DENSE), "--trials", 4)
    (best,) = hone.json("best", "dense.hone")
    assert len(best["points"]) >= 3
    assert all(point["seconds"] > 0 for point in best["points"])
    assert "M=5" in hone("best", "dense.hone").stdout
    assert "M=33 K=7" in hone("measure", "dense.hone", "--at", "M=33", "--at", "K=7").stdout
    for rows, depth in [(40, 20), (7, 3), (0, 5), (3, 0)]:
        x, w = floats(rows, depth), floats(depth, 24)
        run_dense(hone, x, w, "--strict")
        np.testing.assert_allclose(np.load(hone.folder / "y.npy"), x @ w, atol=1e-5, strict=True)


def test_typical_values_are_no_part_of_the_key_and_a_value_fixes_a_size(hone):
    def key(*settings):
        return hone.json("tasks", *settings)[0]["workload_key"]

    assert key("matmul", "M=1..64") == key("matmul", "M=1..64@3,24") != key("matmul", "M=1..65")
    fixed = hone.write("fixed.hone", DENSE.replace("5 in 0..40, K in 0..20", "8, K = 4"))
    assert key(hone.write("dense.hone", DENSE), "M=8", "K=4") == key(fixed)


def test_a_fixed_shape_starts_from_the_records_of_its_range(hone):
    shape = ("matmul", "N=40", "K=16")
    hone("tune", *shape, "M=1..64", "--knob", "MR=2", "--knob", "KU=4", "--trials", 1)
    hone("tune", *shape, "M=24", "--trials", 2)
    schedules = [record["schedule"] for record in hone.json("records", *shape, "M=24")]
    assert any("MR = 2," in schedule and "KU = 4," in schedule for schedule in schedules)


BUCKETS = """Y: split j by 8; vector j.1
bucket M <= 2
Y: order k i j
bucket M <= 9
Y: split i by 3; order i.0 j k i.1; registers i.1
"""


def test_a_tiny_typical_value_has_a_bucket_of_its_own(hone):
    workload = ("matmul", "M=1..512@1,512", "N=40", "K=16")
    hone("tune", *workload, "--trials", 2)
    for record in hone.json("records", *workload):
        assert [part.split()[0] for part in record["schedule"].split("\nbucket M <= ")[1:]] == ["1"]
        assert {"M=1", "M=512"} <= {point["point"] for point in record["points"]}


def test_buckets_are_searched_and_each_serves_its_own_sizes(hone):
    workload = ("matmul", "M=1..1000", "N=40", "K=16")
    hone("tune", *workload, "--trials", 6)
    records = hone.json("records", *workload)
    parts = [record["schedule"].split("\nbucket M <= ") for record in records]
    assert all([part.split()[0] for part in own[1:]] == ["4", "16", "64"] for own in parts)
    assert all(len(set(schedules)) > 1 for schedules in zip(*parts, strict=True))
    assert all({"M=3", "M=9", "M=33"} <= {p["point"] for p in r["points"]} for r in records)

    for rows in (2, 3, 9, 10):
        x, w = floats(rows, 5), floats(5, 24)
        run_dense(hone, x, w, "--schedule", hone.write("buckets", BUCKETS))
        np.testing.assert_allclose(np.load(hone.folder / "y.npy"), x @ w, atol=1e-5)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("bucket N <= 20", "no size 'N'"),
        ("bucket K <= 12", "same size"),
        ("bucket M <= 9", "within 10..39"),
        ("bucket M <= 40", "within 10..39"),
        ("bucket M <= 20\nY: vector k; vector j", "line 7"),
    ],
)
def test_a_bad_bucket_is_refused(hone, line, cause):
    files = (hone.write("dense.hone", DENSE), "--schedule", hone.write("s", BUCKETS + line))
    assert cause in hone.refusal("show", "loops", *files)


def test_the_library_takes_sizes_first_and_writes_nothing_when_they_are_wrong(hone):
    hone("build", hone.write("dense.hone", DENSE), "-o", "out")
    header = (hone.folder / "out/dense.h").read_text()
    assert "dense_run(dense_kernel* kernel, int64_t M, int64_t K, const float* X," in header
    assert "output Y: f32[M, 24]" in header
    library = ctypes.CDLL(hone.folder / "out/libdense.so")
    library.dense_create.restype, library.dense_error.restype = ctypes.c_void_p, ctypes.c_char_p
    kernel, word = ctypes.c_void_p(library.dense_create()), ctypes.c_int64
    x, w, y = floats(9, 11), floats(11, 24), np.full((10, 24), 7, np.float32)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (x, w, y)]

    assert library.dense_run(kernel, word(41), word(11), *pointers) != 0
    assert library.dense_error() == b"the size M is 41, and its range is 0..40"
    assert (y == 7).all()
    assert library.dense_run(kernel, word(0), word(11), None, pointers[1], None) == 0
    assert library.dense_run(kernel, word(9), word(11), *pointers) == 0
    np.testing.assert_allclose(y[:9], x @ w, atol=1e-5)
    assert (y[9] == 7).all()
    shape = (word * 2)()
    assert (library.dense_shape((word * 2)(9, 11), 2, shape), *shape) == (2, 9, 24)
    library.dense_destroy(kernel)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("M=9..3", ["M", "9..3", "empty"]),
        ("M=-1..3", ["M", "-1"]),
        ("M=1..99999999999999999999", ["M", "99999999999999999999"]),
        ("M=1..2000000000", ["M", "2000000000"]),
        ("M=1..8@9", ["M", "9", "1..8"]),
    ],
)
def test_a_bad_range_is_refused_with_its_numbers(hone, setting, words):
    message = hone.refusal("build", "matmul", setting, "-o", "out")
    assert all(word in message for word in words), message
    assert not (hone.folder / "out").exists()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("input X: f32[L]\noutput Y[i:L] = X[i + 1]", "out of range"),
        ("input X: f32[L]\noutput Y[] = X[1]", "range"),
        ("require L % 2 == 0\ninput X: f32[L]\noutput Y[i:L] = X[i]", "L=1..8"),
        ("const W: f32[L]\noutput Y[i:L] = W[i]", "fixed"),
    ],
)
def test_what_holds_at_only_some_sizes_is_refused(hone, source, cause):
    file = hone.write("w.hone", "param L in 1..8\n" + source)
    assert cause in hone.refusal("show", "loops", file)


def test_inputs_that_are_out_of_range_or_disagree_are_refused(hone):
    assert "M is 41, and its range is 0..40" in (
        run_dense(hone, floats(41, 3), floats(3, 24), status=2).stderr
    )
    message = run_dense(hone, floats(4, 3), floats(5, 24), status=2).stderr
    assert all(word in message for word in ["'W' is 5", "K=3"]), message
    assert not (hone.folder / "y.npy").exists()


def test_python_reads_sizes_from_the_inputs(package):
    kernel = package.load("matmul", params={"M": "0..9", "N": 20, "K": 8}, schedule="default")
    assert kernel.sizes == {"M": range(10)}
    y = floats(1, 8, 20)
    for rows in (9, 0, 4, 9):
        x = floats(1, rows, 8)
        np.testing.assert_allclose(kernel(x, y), x @ y, atol=1e-5, strict=True)
    with pytest.raises(package.ArgumentError, match=r"M is 10, and its range is 0\.\.9"):
        kernel(floats(1, 10, 8), y)


def test_a_size_that_no_input_shows_is_given_at_the_call(package, hone):
    source = "param L in 1..9\ninput X: f32[]\noutput Y[i:L] = X[] * f32(i)"
    kernel = package.load(hone.write("ramp.hone", source), schedule="default")
    assert kernel(np.array(2, np.float32), at={"L": 3}).tolist() == [0, 2, 4]
    with pytest.raises(package.ArgumentError, match="size L"):
        kernel(np.array(2, np.float32))


def decoder(hone):
    """Positions, heads and a causal mask, with the shape arithmetic that exporters write."""
    g = Graph()
    ids = g.input("ids", np.zeros((1, 1), np.int64), ["batch", "length"])
    shape = g.node("Shape", "shape", ids)
    length = g.node("Gather", "length", shape, 1)
    places = g.node(
        "Slice", "places", g.floats(40, 16), [0], g.node("Unsqueeze", "end", length, [0])
    )
    x = g.node("Add", "x", g.node("Gather", "embed", g.floats(50, 16), ids), places)
    split = g.node("Concat", "split", shape, [2, -1], axis=0)

    def heads(name, order):
        y = g.node("Reshape", f"{name}/split", g.dense(name, x, 16, 16), split)
        return g.node("Transpose", f"{name}/heads", y, perm=order)

    steps = g.node("Range", "steps", 0, length, 1)
    later = g.node("Greater", "later", steps, g.node("Unsqueeze", "rows", steps, [1]))
    y = g.node("MatMul", "scores", heads("q", [0, 2, 1, 3]), heads("k", [0, 2, 3, 1]))
    y = g.node("Softmax", "softmax", g.node("Where", "masked", later, np.float32(-1e9), y))
    y = g.node(
        "Transpose", "back", g.node("MatMul", "mix", y, heads("v", [0, 2, 1, 3])), perm=[0, 2, 1, 3]
    )
    y = g.dense("out", g.node("Reshape", "flat", y, [-1, 16]), 16, 16)
    last = g.node("Slice", "last", x, [-1], [2**62], [1])
    return g.save(hone, y, last, g.node("Cast", "count", length, to=TensorProto.FLOAT))


def image_net(hone):
    """Down and up again, with a skip connection and a normalisation by groups."""
    g = Graph()
    x = g.conv("in", g.input("image", g.floats(1, 3, 4, 4), [1, 3, "H", "W"]), 32, 3, 3, 3)
    y = g.node("MaxPool", "pool", x, kernel_shape=[2, 2], strides=[2, 2])
    y = g.conv("middle", y, 32, 32, 3, 3)
    groups = g.node("Reshape", "groups", y, [0, 4, -1])
    groups = g.node("InstanceNormalization", "norm", groups, g.floats(4), g.floats(4))
    y = g.node("Reshape", "back", groups, g.node("Shape", "shape", y))
    y = g.node("ConvTranspose", "up", y, g.floats(32, 4, 2, 2), strides=[2, 2])
    return g.save(hone, g.node("Concat", "skip", x, y, axis=1))


def test_a_decoder_agrees_with_onnx_runtime_and_fuses_as_at_a_fixed_shape(package, hone):
    g = decoder(hone)
    ranges = {"batch": "1..3", "length": "1..40"}
    model = package.load(MODEL, params=ranges, schedule="default")
    for shape in [(1, 1), (3, 40), (2, 17)]:
        g.inputs["ids"] = g.random.integers(0, 50, shape)
        assert_agree(model(**g.inputs), g.expected())

    def tasks_of_attention(params):
        names = {"scores", "masked", "softmax", "mix"}
        return sum(bool(names & {*task.names}) for task in package.tasks(MODEL, params=params))

    assert tasks_of_attention(ranges) == tasks_of_attention({"batch": 2, "length": 17}) == 1


def test_an_image_of_any_size_goes_through_winograd(package, hone):
    g = image_net(hone)
    model = package.load(
        MODEL, params={"H": "2..64", "W": "2..64"}, math="fast", schedule="default"
    )
    assert any("winograd" in origin.schedule for origin in model.origins)
    for height, width in [(2, 2), (64, 64), (14, 38)]:
        g.inputs["image"] = g.floats(1, 3, height, width)
        assert_agree([model(**g.inputs)], g.expected())
    with pytest.raises(
        package.ArgumentError, match=r"'skip' \(Concat\).* H=7 W=8 they are . and ."
    ):
        model(g.floats(1, 3, 7, 8))


def test_a_node_that_needs_a_number_names_the_dimension_to_fix(hone):
    g = Graph()
    x = g.input("x", g.floats(6, 4), ["tokens", 4])
    g.save(hone, g.node("Reshape", "traced", x, [6, 2, 2]))
    message = hone.refusal("tasks", MODEL, "tokens=1..9")
    assert all(word in message for word in ["'traced'", "'tokens'", "tokens=9"]), message
    hone("tasks", MODEL, "tokens=6")


def test_cuda_kernels_and_models_take_sizes_on_the_test_driver(hone):
    hone.env["LD_LIBRARY_PATH"] = str(BIN.parent / "test_driver")
    small = ("M=0..9", "K=0..4", "--target", "cuda")
    hone("tune", hone.write("dense.hone", DENSE), *small, "--trials", 1)
    for rows, depth in [(9, 3), (0, 2)]:
        x, w = floats(rows, depth), floats(depth, 24)
        run_dense(hone, x, w, *small, "--strict")
        np.testing.assert_allclose(np.load(hone.folder / "y.npy"), x @ w, atol=1e-5, strict=True)
    g = decoder(hone)
    g.inputs["ids"] = g.random.integers(0, 50, (2, 7))
    flags = ("batch=1..3", "length=1..20", "--target", "cuda")
    assert_agree(run_file(hone, MODEL, g.inputs, g.outputs, *flags), g.expected())


@pytest.mark.parametrize("length", ["3", "1..9"])
def test_a_dimension_that_is_a_formula_of_others_needs_no_value(package, hone, length):
    g = Graph()
    x = g.input("x", g.floats(3), ["length"])
    longer = g.input("longer", g.floats(7), ["2*length + 1"])
    joined = g.node("Concat", "joined", x, x, g.floats(1), axis=0)
    g.save(hone, g.node("Add", "y", joined, longer))
    model = package.load("model.onnx", params={"length": length}, schedule="default")
    np.testing.assert_allclose(model(g.inputs), g.expected()[0])
    with pytest.raises(package.ArgumentError, match="longer"):
        model(g.inputs | {"longer": g.floats(6)})
