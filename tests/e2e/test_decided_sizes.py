"""Sizes that data decides, in workloads and in models."""

import subprocess

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_graphs import run_file
from small_models import Graph
from test_gpu import emulated_gpu  # noqa: F401
from test_models import MODEL

pytestmark = pytest.mark.filterwarnings("ignore:.*default schedule")

# The size is held within 2..6. The second size follows from the first, and shrinks as that grows.
BEST = """param L in 0..50
input X: f32[L]
const Scale: f32[2]
Count[] = sum[i:L](i32(X[i] > 0))
param Kept = Count[] in 2..6
Order[r:min(Kept, L)] = argsort[i:L](-X[i])
output Y[c:2, r:min(Kept, L)] = X[Order[r]] * Scale[c]
Large[] = sum[r:min(Kept, L)](i32(Y[0, r] > 10))
param Few = Large[] + 1 in 0..9
output Z[i:9 - Few] = i32(i * Kept)
"""
SCALE = np.array([1, -2], np.float32)
CASES = [[3, -1, 12, 0, 5], [-4, -1, -2], [], list(range(20))]

PROGRAM = r"""
#include <stdio.h>

#include "best.h"

int main(void) {
  const float scale[] = {1, -2}, x[] = {3, -1, 12, 0, 5};
  float y[12] = {0};
  int32_t z[9];
  const int64_t length = 5;
  int64_t shape[2];
  best_kernel* kernel = best_create(scale);
  if (best_last_shape(kernel, 1, shape) != -1) return 1;
  puts(best_error());
  if (best_shape(&length, 1, shape) != 2) return 2;
  printf("room %d %d\n", (int)shape[0], (int)shape[1]);
  if (best_run(kernel, length, x, y, z) != 0 || best_last_shape(kernel, 1, shape) != 2) return 3;
  printf("shape %d %d\n", (int)shape[0], (int)shape[1]);
  for (int i = 0; i < 7; ++i) printf("%g ", y[i]);
  if (best_last_shape(kernel, 3, shape) != -1) return 4;
  if (best_run(kernel, 51, x, y, z) == 0 || best_last_shape(kernel, 1, shape) != -1) return 5;
  best_destroy(kernel);
  return 0;
}
"""


def best_of(x):
    kept = min(max((x > 0).sum(), 2), 6)
    y = SCALE[:, None] * np.sort(x)[::-1][:kept]
    return y, (np.arange(8 - (y[0] > 10).sum()) * kept).astype(np.int32)


def assert_equal(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_c_program_gives_room_and_learns_the_shape(hone):
    hone("build", hone.write("best.hone", BEST), "-o", ".")
    assert (
        "output Y: f32[2, min(Kept, L)], in room for [2, 6]" in (hone.folder / "best.h").read_text()
    )
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread"]
    command = ["cc", *flags, hone.write("main.c", PROGRAM), "libbest.a", "-lm"]
    subprocess.run(command, cwd=hone.folder, check=True)
    assert subprocess.check_output([hone.folder / "a.out"], text=True).splitlines() == [
        "the handle has not run yet, or its last run failed",
        "room 2 6",
        "shape 2 3",
        "12 5 3 -24 -10 -6 0 ",
    ]


@pytest.mark.parametrize(
    "flags", [(), ("--target", "cuda"), ("--place", "Count=cuda", "--place", "Y=cuda")]
)
def test_run_writes_outputs_at_their_decided_shapes(hone, flags):
    x = np.array(CASES[0], np.float32)
    np.save(hone.folder / "x.npy", x)
    np.save(hone.folder / "scale.npy", SCALE)
    files = ["--input=X=x.npy", "--input=Scale=scale.npy", "--output=Y=y.npy", "--output=Z=z.npy"]
    hone("run", hone.write("best.hone", BEST), *files, *flags)
    assert_equal([np.load(hone.folder / name) for name in ("y.npy", "z.npy")], best_of(x))


def test_python_tunes_and_returns_arrays_at_their_decided_shapes(package, hone):
    job = package.tune(BEST, trials=2, progress=False)
    assert len(job.progress) == len(package.tasks(BEST)) > 1
    kernel = package.load(BEST, constants={"Scale": SCALE})
    for case in CASES:
        x = np.array(case, np.float32)
        assert_equal(kernel(x), best_of(x))
    room = np.zeros((2, 6), np.float32), np.zeros(9, np.int32)
    x = np.array(CASES[0], np.float32)
    views = kernel(x, out=room)
    assert_equal(views, best_of(x))
    assert all(np.shares_memory(view, whole) for view, whole in zip(views, room, strict=True))
    with pytest.raises(package.BadInputError, match="a kernel for each task"):
        package.best(BEST)


def test_the_commands_take_such_a_workload_as_they_take_a_model(hone):
    name = hone.write("best.hone", BEST)
    tasks = hone.json("tasks", name)
    assert not any("Count" in task["names"] and "Order" in task["names"] for task in tasks)
    hone("tune", name, "--only", "Count", "--trials", 2)
    assert "# Layer Order" in hone("show", "schedule", name).stdout
    assert "L=30 Kept=3 " in hone("measure", name, "--at", "L=30", "--at", "Kept=3").stdout
    assert '"workload_key"' in hone("records", name, "--json").stdout


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("param K = X[0] in 0..9", "a size is a whole number"),
        ("param K = N[] in 0..9\ninput Z: f32[K]", "an input's shape cannot have"),
        ("param K = N[] in 0..9\nconst Z: f32[K]", "a const has fixed extents"),
        ("param K = N[] in 0..9, L in 1..4", "declare it before those that data decides"),
        ("param K = N[]", "only numbers and parameters"),
        ("param K = N[] in 0..9\nZ[i:K] = X[i]", "out of range"),
        ("recur H: f32[t:8]\nparam K = N[] in 0..9", "cannot stand within the recurrence"),
    ],
)
def test_a_misused_size_is_refused(hone, lines, cause):
    source = f"input X: f32[8]\ninput N: i32[]\n{lines}\noutput Y[i:8] = X[i]\n"
    assert cause in hone.refusal("tasks", hone.write("bad.hone", source))


def detector(hone):
    """Keeps the boxes with a good score, suppresses overlaps in each class, and gathers the rest.
    The scores have ties, and half the boxes have their corners swapped."""
    g = Graph()
    corners = g.random.uniform(0, 40, (150, 2))
    boxes = np.hstack([corners, corners + g.random.uniform(5, 25, (150, 2))]).astype(np.float32)
    boxes[::2] = boxes[::2, [2, 3, 0, 1]]
    g.input("boxes", boxes, ["count", 4])
    g.input("scores", np.round(abs(g.floats(3, 150)), 1), [3, "count"])
    best = g.node("ReduceMax", "best", "scores", axes=[0], keepdims=0)
    good = g.node("Greater", "good", best, np.float32(0.55))
    places = g.node("Transpose", "places", g.node("NonZero", "nonzero", good))
    boxes = g.node("GatherND", "good_boxes", "boxes", places)
    scores = g.node("Compress", "good_scores", "scores", good, axis=1)
    batches = [g.node("Unsqueeze", f"{x}/batch", x, [0]) for x in (boxes, scores)]
    limits = [25], np.float32([0.3]), np.float32([0.25])
    picks = g.node("NonMaxSuppression", "nms", *batches, *limits)
    kept = g.node("Gather", "kept", boxes, g.node("Gather", "column", picks, 2, axis=1))
    return g.save(hone, picks, kept, g.node("Shape", "shape", kept))


def test_a_detector_agrees_with_onnx_runtime_however_many_boxes_it_keeps(package, hone):
    g = detector(hone)
    kernel = package.load(MODEL, params={"count": "1..200"}, threads=1)
    boxes, scores = g.inputs.values()
    lengths = set()
    for count, scale in [(150, 1), (150, 0.6), (150, 0.1), (31, 1), (1, 9)]:
        g.inputs = {"boxes": boxes[:count], "scores": scores[:, :count] * np.float32(scale)}
        results = kernel(g.inputs)
        assert_equal(results, g.expected())
        lengths.add(len(results[0]))
    assert {0, 75} < lengths


def test_suppression_among_many_scores_agrees_with_onnx_runtime(package, hone):
    """A row's last block of scores is not full, and the limit is the one that PyTorch exports."""
    g = Graph()
    boxes = g.input("boxes", abs(g.floats(2, 333, 4)), [2, "count", 4])
    scores = g.input("scores", g.floats(2, 50, 333), [2, 50, "count"])
    limits = [2**63 - 1], np.float32([0.4]), np.float32([0.9])
    g.save(hone, g.node("NonMaxSuppression", "nms", boxes, scores, *limits, center_point_box=1))
    kernel = package.load(MODEL, params={"count": "319..333"}, threads=1)
    boxes, scores = g.inputs.values()
    for count, scale in [(333, 1), (333, 0.91), (333, 0.5), (320, 1.2), (319, 1)]:
        g.inputs["boxes"] = boxes[:, :count].copy()
        g.inputs["scores"] = scores[..., :count] * np.float32(scale)
        assert_equal([kernel(g.inputs)], g.expected())


def test_a_detector_is_right_on_a_gpu(hone):
    g = detector(hone)
    results = run_file(hone, MODEL, g.inputs, g.outputs, "count=150", "--target", "cuda")
    assert_equal(results, g.expected())


def test_two_decided_sizes_that_must_be_equal_are_checked_in_each_run(package, hone):
    g = Graph()
    x, y = (g.input(name, np.float32([1, 0, 2, 0])) for name in "xy")
    g.save(hone, g.node("Add", "add", g.node("NonZero", "a", x), g.node("NonZero", "b", y)))
    kernel = package.load(MODEL)
    assert_equal([kernel(g.inputs["x"], np.float32([0, 0, 1, 1]))], [np.int64([[2, 5]])])
    with pytest.raises(package.KernelError, match=r"'add'.* with this data they are"):
        kernel(g.inputs["x"], np.float32([0, 1, 1, 1]))


def test_a_branch_on_a_decided_size_keeps_the_result_of_one_side(package, hone):
    def side(*nodes):
        result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.INT64, None)
        return helper.make_graph(nodes, "side", [], [result])

    g = Graph()
    places = g.node("NonZero", "places", g.input("x", np.float32([0, 3, 4])))
    is_empty = g.node("Equal", "is_empty", g.node("Size", "size", places), 0)
    fallback = helper.make_tensor("value", TensorProto.INT64, [1, 1], [-1])
    sides = {
        "then_branch": side(helper.make_node("Constant", [], ["fallback"], value=fallback)),
        "else_branch": side(helper.make_node("Add", [places, places], ["twice"])),
    }
    g.save(hone, g.node("If", "branch", is_empty, **sides))
    kernel = package.load(MODEL)
    for x in ([0, 3, 4], [0, 0, 0]):
        g.inputs["x"] = np.float32(x)
        assert_equal([kernel(g.inputs)], g.expected())


def test_a_node_that_needs_a_number_names_the_decided_size(hone):
    g = Graph()
    g.save(hone, g.node("Squeeze", "squeeze", g.node("NonZero", "find", g.input("x", g.floats(5)))))
    assert "the extent 'find.count', which data decides" in hone.refusal("tasks", MODEL)
