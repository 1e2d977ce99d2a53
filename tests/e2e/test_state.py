"""Tensors that a handle keeps between calls, in workloads and in models."""

import ctypes
import runpy
import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import ROOT, TIMEOUT_SECONDS, resident_bytes
from onnx import TensorProto, helper
from onnx_graphs import make_model, run_file
from small_decoders import STATE, VOCABULARY, Decoder
from test_gpu import emulated_gpu  # noqa: F401
from test_python_models import GpuArray

pytestmark = pytest.mark.filterwarnings("ignore:.*default schedule")

# `Before` reads the old state, and `Sum` the extended one.
RUNNING = """param L in 0..4, D = 3
param Past in 0..9
input X: f32[L, D]
state Seen: f32[Past, D]
Twice[t:L, d:D] = 2 * X[t, d]
All = append(Seen, Twice)
output Before[d:D] = sum[p:Past](Seen[p, d])
output Sum[d:D] = sum[p:Past + L](All[p, d] * (p + 1))
"""

PROGRAM = r"""
#include <stdio.h>

#include "running.h"

static void Step(running_kernel* kernel, int64_t rows, float value) {
  float x[4 * WIDTH], before[WIDTH], sum[WIDTH];
  void* const arguments[] = {x, before, sum};
  for (int i = 0; i < 4 * WIDTH; ++i) x[i] = value + (float)(i % WIDTH);
  if (running_run_on_host(kernel, &rows, arguments) != 0) puts(running_error());
  else printf("%d: %g %g\n", (int)running_length(kernel), before[0], sum[2]);
}

int main(void) {
  running_kernel *kernel = running_create(), *other = running_create();
  if (running_length(kernel) != 0 || running_length(NULL) != -1) return 1;
  Step(kernel, 3, 1);
  Step(other, 1, 7);
  Step(kernel, 4, 0);
  Step(kernel, 3, 5);
  Step(kernel, 5, 5);
  Step(kernel, 0, 5);
  Step(kernel, 2, 1);
  if (running_truncate(kernel, 10) == 0) return 2;
  puts(running_error());
  if (running_truncate(kernel, -1) == 0 || running_truncate(kernel, 2) != 0) return 3;
  Step(kernel, 1, 3);
  if (running_reset(kernel) != 0) return 4;
  Step(kernel, 1, 3);
  running_destroy(kernel);
  running_destroy(other);
  return 0;
}
"""
CUDA = ("--target", "cuda")


# A GPU writes rows of 16 bytes in place, and copies those of 12.
@pytest.mark.parametrize(
    ("width", "flags"),
    [
        (3, ()),
        (3, CUDA),
        (4, CUDA),
        (3, ("--place", "Sum=cuda")),
        (4, ("--place", "Twice=cuda", "--place", "Before=cuda")),
    ],
)
def test_a_c_program_extends_cuts_and_overfills_a_state(hone, width, flags):
    hone("build", hone.write("running.hone", RUNNING), f"D={width}", "-o", ".", *flags)
    header = (hone.folder / "running.h").read_text()
    assert f"state Seen: f32[Past, {width}]" in header
    assert "kernel, int64_t L, const float* X, float* Before, float* Sum" in header
    options = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread", f"-DWIDTH={width}"]
    command = ["cc", *options, hone.write("main.c", PROGRAM), "librunning.a", "-lm"]
    subprocess.run(command, cwd=hone.folder, check=True)
    assert subprocess.check_output([hone.folder / "a.out"], text=True).splitlines() == [
        "3: 0 36",
        "1: 0 18",
        "7: 6 124",
        "the state is full: its capacity is 9, it holds 7, and this call would add 3; reset or "
        "truncate it, or build with a wider range of Past",
        "the size L is 5, and its range is 0..4",
        "7: 6 124",
        "9: 6 226",
        "the state's length is 9, so it cannot be cut back to 10",
        "3: 4 48",
        "1: 0 10",
    ]


def test_a_state_of_inputs_grows_by_a_fixed_number_of_rows(package):
    source = """param Past in 0..3
    input X: i32[1]
    state Seen: i32[Past]
    All = append(Seen, X)
    output Y[p:Past + 1] = All[Past - p]"""
    kernel = package.load(source)
    assert (kernel.capacity, kernel.sizes, [x.name for x in kernel.inputs]) == (3, {}, ["X"])
    assert [kernel(np.int32([n])).tolist() for n in (4, 5, 6)] == [[4], [5, 4], [6, 5, 4]]
    with pytest.raises(package.KernelError, match="its capacity is 3"):
        kernel(np.int32([7]))
    with pytest.raises(package.ArgumentError, match="length is 3, so it cannot be cut back to 4"):
        kernel.truncate(4)
    kernel.truncate(1)
    assert kernel(np.int32([8])).tolist() == [8, 4]


def test_only_the_rows_in_use_are_resident(package):
    count, row = 16, 1024
    lines = ["param Past in 0..8192", f"input X: f32[1, {row}]"]
    for n in range(count):
        lines += [f"state S{n}: f32[Past, {row}]", f"A{n} = append(S{n}, X)"]
    terms = " + ".join(f"A{n}[p, d]" for n in range(count))
    kernel = package.load("\n".join([*lines, f"output Y[d:{row}] = sum[p:Past + 1]({terms})"]))
    before = resident_bytes()
    for _ in range(10):
        y = kernel(np.ones((1, row), np.float32))
    assert (y == 10 * count).all()
    # The rows take 0.6 MiB, a huge page for each state 32 MiB, and the capacity 512 MiB.
    assert resident_bytes() - before < 12 << 20


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("state S: f32[4, P]", "a state's first extent is its length"),
        ("state S: f32[L, 4]", "a state's first extent is its length"),
        ("state S: f32[P, P]", "only a state's first extent"),
        ("state S: f32[P, 4]", "nothing extends this state"),
        ("state S: f32[P, 4]\nparam M in 1..2", "declare it before the states' length"),
        ("state S: f32[P, 5]\nA = append(S, X)", "differ from their state only"),
        ("state S: f16[P, 4]\nA = append(S, X)", "differ from their state only"),
        ("A = append(X, X)", "X is none"),
        ("state S: f32[P, 4]\nA = append(S, L)", "a tensor's name"),
        ("state S: f32[P, 4]\nA = append(S, X)\nB = append(S, X)", "extended already"),
        (
            "state S: f32[P, 4]\nstate T: f32[P, 4]\nA = append(S, X)\nB = append(T, A)",
            "grow alike",
        ),
        ("state S: f32[P, 4]\nrecur H: f32[t:8]\nA = append(S, X)", "within the recurrence"),
    ],
)
def test_a_misused_state_is_refused(hone, lines, cause):
    source = f"param L in 1..3, P in 0..9\ninput X: f32[L, 4]\n{lines}\noutput Y[] = X[0, 0]\n"
    assert cause in hone.refusal("tasks", hone.write("bad.hone", source))


SIZES = {"batch_size": 1, "sequence_length": "1..6", "past_sequence_length": "0..12"}
IDS = np.random.default_rng(0).integers(0, VOCABULARY, (2, 12))


def words(**changes):
    sizes = [f"{name}={value}" for name, value in (SIZES | changes).items() if value]
    return ["model.onnx", *sizes, "--state", "past_key_values.*=present.*"]


def feed(kernel, ids):
    return kernel(ids.copy(), np.ones((len(ids), kernel.length + ids.shape[1]), np.int64))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, strict=True)


def test_attention_may_normalise_its_heads_and_ask_for_a_sliding_cache(package, hone):
    Decoder(True, normalised="within", local_window_size=5, sliding_window_cache=1).write(hone)
    kernel = package.load("model.onnx", params=SIZES | {"batch_size": "2"}, state=STATE)
    pieces = [feed(kernel, part) for part in np.split(IDS, [5, 6, 7, 10], axis=1)]
    spelled_out = Decoder(True, normalised="before", local_window_size=5)
    assert_close(np.concatenate(pieces, axis=1), spelled_out.logits(IDS))


def test_expand_broadcasts_a_size_in_the_calls_in_which_it_is_1(package):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        spread (float[N] new, float[P] past) => (float[T] y) {
            all = Concat<axis = 0>(past, new)
            shape = Shape(all)
            y = Expand(new, shape)
        }""")
    kernel = package.load(model, params={"N": "1..4", "P": "0..9"})
    new, past = np.float32([7, 8, 9]), np.zeros(5, np.float32)
    assert kernel(new[:1], past).tolist() == [7] * 6
    assert kernel(new, past[:0]).tolist() == [7, 8, 9]
    with pytest.raises(package.ArgumentError, match="they are 3 and 8"):
        kernel(new, past)


@pytest.mark.parametrize("fused", [True, False])
def test_a_decoder_takes_its_tokens_in_any_pieces(package, hone, fused):
    model = Decoder(fused, local_window_size=5).write(hone)
    kernel = package.load("model.onnx", params=SIZES | {"batch_size": "1..2"}, state=STATE)
    assert [x.name for x in kernel.inputs + kernel.outputs] == [
        "input_ids",
        "attention_mask",
        "logits",
    ]
    pieces = [feed(kernel, part) for part in np.split(IDS, [5, 6, 7, 10], axis=1)]
    assert_close(np.concatenate(pieces, axis=1), model.logits(IDS))

    with pytest.raises(package.KernelError, match="its capacity is 12"):
        feed(kernel, IDS[:, :1])
    kernel.truncate(4)
    with pytest.raises(package.KernelError, match="filled with batch_size=2, and this call has 1"):
        feed(kernel, IDS[:1, :1])
    with pytest.raises(package.KernelError, match="the index 99 is out of range"):
        feed(kernel, np.full((2, 3), 99))
    with pytest.raises(package.ArgumentError, match=r"axis 1 of 'attention_mask' is 1.* must be 5"):
        kernel(IDS[:, :1].copy(), np.ones((2, 1), np.int64))
    other = np.hstack([IDS[:, :4], IDS[::-1, :3]])
    assert_close(feed(kernel, other[:, 4:]), model.logits(other)[:, 4:])

    kernel.reset()
    mask = np.int64([[1, 0, 1, 1]])
    if fused:
        with pytest.raises(package.KernelError, match=r"no padded sequences.* 3 here, and not 2"):
            kernel(IDS[:1, :4], mask)
        assert kernel.length == 0
    else:
        assert_close(kernel(IDS[:1, :4], mask), model.logits(IDS[:1, :4], mask))


def test_the_example_generates_until_the_cache_is_full(package, hone):
    model = Decoder(fused=True).write(hone)
    kernel = package.load("model.onnx", params=SIZES, state=STATE, last="sequence_length")
    greedy_tokens = runpy.run_path(ROOT / "examples" / "generate.py")["greedy_tokens"]
    prompt = IDS[0, :8].tolist()  # One call takes only 6.
    tokens = list(greedy_tokens(kernel, prompt))
    assert len(tokens) == 5
    assert model.logits(np.array([prompt + tokens]))[0, 7:-1].argmax(-1).tolist() == tokens


def generate_on_the_gpu(packed):
    import hone

    kernel = hone.load("libmodel.so")
    driver = ctypes.CDLL("libcuda.so.1")
    device, context = ctypes.c_int(), ctypes.c_void_p()
    assert driver.cuDeviceGet(ctypes.byref(device), 0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    for part in np.split(IDS[:1, :7], [4, 5], axis=1):
        end = kernel.length + part.shape[1]
        arrays = [
            part.copy(),
            np.ones((1, end), np.int64),
            np.zeros((1, 1, VOCABULARY), np.float32),
        ]
        ids, mask, logits = (GpuArray(driver, array, gpu=0) for array in arrays)
        for x in (ids, mask, logits):
            x.shape = x.array.shape
            assert driver.cuMemcpyHtoDAsync_v2(x.address, x.host, x.size, None) == 0
        kernel(ids, mask, out=logits)
        assert driver.cuMemcpyDtoHAsync_v2(logits.host, logits.address, logits.size, None) == 0
        assert driver.cuStreamSynchronize(None) == 0
        assert_close(logits.array, Decoder(True, packed).logits(IDS[:1, :end])[:, -1:])


@pytest.mark.usefixtures("package")
@pytest.mark.parametrize("packed", [False, True])
def test_a_decoder_keeps_its_cache_on_a_gpu(hone, packed):
    Decoder(True, packed).write(hone)
    hone("build", *words(), "--last", "sequence_length", "-o", ".", *CUDA)
    program = f"import {__name__}; {__name__}.generate_on_the_gpu({packed})"
    env = hone.env | {"PYTHONPATH": ":".join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=env, check=True, timeout=TIMEOUT_SECONDS)


@pytest.mark.parametrize("fused", [True, False])
def test_only_the_last_position_goes_through_the_last_layers(hone, fused):
    model = Decoder(fused).write(hone)
    flags = [*words()[1:], "--last", "sequence_length"]
    tasks = hone.json("tasks", "model.onnx", *flags)
    for layer, has_rows in [("0/o/product", True), ("1/o/product", False), ("logits", False)]:
        (task,) = (task for task in tasks if layer in task["names"])
        assert ("SequenceLength" in task["shapes"].split("->")[1]) == has_rows
    inputs = {"input_ids": IDS[:1, :5], "attention_mask": np.ones((1, 5), np.int64)}
    (logits,) = run_file(hone, "model.onnx", inputs, ["logits"], *flags, "--time-layers")
    assert_close(logits, model.logits(IDS[:1, :5])[:, -1:])


def test_a_decoder_is_tuned_and_measured_on_a_cluster(cluster):
    hone = cluster.hone
    Decoder(fused=True).write(hone)
    hone("tune", *words(), "--only", "0/attention", "--trials", 4)
    at = ["--at", "sequence_length=1", "--at", "past_sequence_length=0"]
    assert "=1 " in hone("measure", *words(), *at).stdout


def test_the_capacity_may_come_from_the_total_length(package, hone):
    Decoder(fused=True).write(hone)
    sizes = SIZES | {"past_sequence_length": "0..11", "total_sequence_length": "1..12"}
    one, other = (package.tasks("model.onnx", params=p, state=STATE) for p in (sizes, SIZES))
    assert [task.workload_key for task in one] == [task.workload_key for task in other]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([*words(), "--state", "cache.*=present.*"], "matches no input"),
        ([*words()[:-1], "past_key_values.*=new.*"], "'new.0.key', which is no output"),
        ([*words()[:-1], "past_key_values.*=present.0.key"], "both sides have one '*'"),
        ([*words()[:-1], "past_key_values.0.key=logits"], "joins unlike tensors"),
        ([*words()[:-1], "past_key_values.*.key=present.*.value"], "joins unlike tensors"),
        ([*words(), "--state", "past_key_values.0.*=present.0.*"], "twice"),
        (words(past_sequence_length=12), "needs a range that ends at the capacity"),
        (words(past_sequence_length=None), "needs a capacity"),
        (words(sequence_length=None), "'sequence_length'"),
        ([*words(), "--last", "vocabulary"], "no output has that dimension"),
        (["matmul", *words()[-2:]], "for an ONNX model"),
    ],
)
def test_a_wrong_state_is_refused(hone, flags, cause):
    Decoder(fused=False).write(hone)
    assert cause in hone.refusal("tasks", *flags)


def test_a_state_cannot_outgrow_the_table_of_angles(hone):
    Decoder(fused=True).write(hone)
    refusal = hone.refusal("tasks", *words(past_sequence_length="0..41"))
    assert "angles for 40 positions, and the state's capacity is 41" in refusal


def test_a_cache_of_halves_is_read_by_onnx_attention(package, hone):
    def declare(name, length):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT16, [1, 2, length, 8])

    node = helper.make_node(
        "Attention", ["x", "x", "x", "", "k", "v"], ["y", "k2", "v2"], is_causal=1
    )
    inputs = [declare("x", "L"), declare("k", "P"), declare("v", "P")]
    outputs = [declare("y", "L"), declare("k2", "T"), declare("v2", "T")]
    onnx.save(make_model([node], inputs, outputs, opset=23), hone.folder / "model.onnx")
    sizes = {"L": "1..8", "P": "0..8"}
    kernel = package.load("model.onnx", params=sizes, state={"k": "k2", "v": "v2"})
    x = np.random.default_rng(0).normal(size=(1, 2, 8, 8)).astype(np.float16)
    scores = np.tril(np.exp(np.float32(x) @ np.float32(x).swapaxes(2, 3) / 8**0.5))
    y = np.concatenate([kernel(part.copy()) for part in np.split(x, [3, 4], axis=2)], axis=2)
    np.testing.assert_allclose(y, scores / scores.sum(-1, keepdims=True) @ x, atol=3e-3)
