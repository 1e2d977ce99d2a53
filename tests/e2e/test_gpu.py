"""GPU runners and CUDA libraries, on the test driver."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, ROOT, TIMEOUT_SECONDS, Cluster, wait_until
from small_models import Graph
from test_models import MODEL, assert_agree, build, call_library

TINY = ("matmul", "M=12", "N=20", "K=8")


@pytest.fixture(autouse=True)
def emulated_gpu(monkeypatch, tmp_path, tmp_path_factory):
    """Gives the test driver, with one GPU, to every program that a test starts."""
    cache = tmp_path_factory.getbasetemp() / "emulation"
    cache.mkdir(exist_ok=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BIN.parent / "test_driver"))
    monkeypatch.setenv("HONE_EMULATION_CACHE", str(cache))
    monkeypatch.setenv("HONE_TEST_FAULTS", str(tmp_path))
    monkeypatch.setenv("HONE_LOCK_DIR", str(tmp_path))


@pytest.fixture
def empty_cluster(tmp_path_factory):
    """Without calibration, whose kernel takes seconds on an emulated GPU."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), "--calibration-seconds", 0)
    yield cluster
    cluster.stop()


def test_a_job_on_two_unlike_gpus_outlives_a_sticky_error_and_a_hang(
    empty_cluster, monkeypatch, tmp_path
):
    hone = empty_cluster.hone
    monkeypatch.setenv("HONE_TEST_GPUS", "61 80 90")
    empty_cluster.add_builder()
    runner = empty_cluster.add_runner("--device", "cuda", "--name", "box")

    def gpus():
        return {w["info"]["name"]: w for w in hone.json("runners") if w["info"]["target"]}

    wait_until(lambda: len(gpus()) == 2, "both GPUs have joined")
    older, newer = (gpus()[name]["info"] for name in ("box-cuda1", "box-cuda2"))
    assert (older["cuda_version"], older["driver"]) == (13000, "NVIDIA 0.0-test, CUDA 13.0")
    assert "cuda:0 (Test GPU 61" in (empty_cluster.folder / "hone-runner.log").read_text()
    assert "ambiguous" in hone.refusal("tune", *TINY, "--target", "cuda")

    (tmp_path / "1").write_text("baseline default fault")
    (tmp_path / "2").write_text("baseline default hang")
    targets = ("--target", "cuda:sm_80", "--target", "cuda:sm_90")
    job = hone.json("tune", *TINY, *targets, "--trials", 4, "--seed", 1)[-1]
    assert (job["state"], job["trials_done"]) == ("JOB_STATE_DONE", 8)
    for info, failure in ((older, "OUTCOME_OUT_OF_BOUNDS"), (newer, "OUTCOME_TIMEOUT")):
        records = [r for r in hone.json("records") if r["runner"] == info["name"]]
        assert sorted(r["outcome"] for r in records) == ["OUTCOME_OK"] * 3 + [failure]
        assert {r["target"] for r in records} == {info["target"]}
        assert info["target"].endswith(":emulated=1")

    runner.terminate()
    assert runner.wait(TIMEOUT_SECONDS) == 0


@pytest.mark.parametrize(("level", "bits"), [("tf32", 11), ("bf16", 8)])
def test_a_level_that_rounds_factors_is_checked_and_run_on_tensor_cores(hone, level, bits):
    flags = ("matmul", "M=20", "N=24", "K=40", "--target", "cuda", "--math", level)
    rewrite = "round_to_tf32" if level == "tf32" else "round_factors"
    depth = 8 if level == "tf32" else 16
    schedule = hone.write(
        "rounded.schedule",
        f"rewrite Z as {rewrite}\nZ: split i by 16; split j by 8; split k by {depth}\n"
        f"blocks i.0 j.0; registers i.1 j.1 k.1; instruction mma_m16n8k{depth}_{level}\n",
    )
    hone("measure", *flags, "--schedule", schedule)

    rng = np.random.default_rng(1)
    x, y = (rng.uniform(1, 2, shape).astype(np.float32) for shape in ((1, 20, 40), (1, 40, 24)))
    np.save(hone.folder / "x.npy", x)
    np.save(hone.folder / "y.npy", y)
    files = ("--input", "X=x.npy", "--input", "Y=y.npy", "--output", "Z=z.npy")
    hone("run", *flags, "--schedule", schedule, *files)
    unit = 2.0 ** (1 - bits)
    expected = (np.round(x / unit) * unit) @ (np.round(y / unit) * unit)
    np.testing.assert_allclose(np.load(hone.folder / "z.npy"), expected, 2e-6)


def test_a_tuned_kernel_runs_and_its_record_serves_no_real_gpu(hone):
    hone("tune", *TINY, "--target", "cuda", "--trials", 2, "--seed", 1)
    rng = np.random.default_rng(1)
    x, y = (rng.standard_normal(shape, np.float32) for shape in ((1, 12, 8), (1, 8, 20)))
    np.save(hone.folder / "x.npy", x)
    np.save(hone.folder / "y.npy", y)
    files = ("--input", "X=x.npy", "--input", "Y=y.npy", "--output", "Z=z.npy")
    hone("run", *TINY, "--target", "cuda", "--strict", *files)
    np.testing.assert_allclose(np.load(hone.folder / "z.npy"), x @ y, atol=1e-5)

    real = hone.json("best", *TINY, "--target", "cuda")[0]["target"].removesuffix(":emulated=1")
    hone("best", *TINY, "--target", real, status=3)
    hone("best", *TINY, "--target", real, "--nearest", status=3)
    assert "cannot time" in hone.refusal("tune", *TINY, "--target", real)


def test_a_model_runs_on_the_gpu_and_on_both_devices(hone):
    g = Graph()
    x = g.node("Relu", "fc1/relu", g.dense("fc1", g.input("x", g.floats(3, 8)), 8, 12))
    y = g.dense("fc3", g.dense("fc2", x, 12, 12), 12, 5)
    g.save(hone, y, x)

    place = ("--place", "fc2/*=cuda")
    hone("tune", MODEL, *place, "--trials", 3)
    origins = build(hone, *place, "--strict").values()
    assert [origin["target"].split(":")[0] for origin in origins] == ["cpu", "cuda", "cpu"]
    ctypes.CDLL(BIN.parent / "test_driver/libcuda.so.1")  # For the library to find in this process.
    assert_agree(call_library(hone.folder / "out", g), g.expected())

    np.save(hone.folder / "x.npy", g.inputs["x"])
    files = ("--input", "x=x.npy", "--output", f"{y}=y.npy")
    assert "fc2" in hone("run", MODEL, "--target", "cuda", "--time-layers", *files).stdout
    assert_agree([np.load(hone.folder / "y.npy")], g.expected()[:1])
    assert hone.json("measure", MODEL, "--target", "cuda")[0]["outcome"] == "OUTCOME_OK"


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [
        ("LD_LIBRARY_PATH", ".", "no NVIDIA driver here"),
        ("HONE_TEST_GPUS", "", "finds no GPU; see that nvidia-smi"),
        ("HONE_TEST_GPUS", "70", "sm_75 or later"),
        ("HONE_TEST_CUDA_VERSION", "11080", "supports CUDA 11.8, and 12.0 is needed; install"),
    ],
)
def test_a_machine_without_a_usable_gpu_says_what_it_lacks(hone, variable, value, advice):
    hone.write("libcuda.so.1", "")
    hone.env[variable] = value
    assert advice in hone.refusal("tune", *TINY, "--target", "cuda")
    assert advice in hone.refusal("measure", *TINY, "--target", "cuda:sm_90")
    runner = subprocess.run(
        [BIN / "hone-runner", "--device", "cuda"],
        env=hone.env,
        cwd=hone.folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (runner.returncode, advice in runner.stderr) == (2, True)


def test_a_broken_driver_does_not_stop_the_cpu(hone):
    hone.env["HONE_TEST_CUDA_VERSION"] = "0"
    assert hone.json("measure", *TINY)[0]["outcome"] == "OUTCOME_OK"


def test_a_workload_too_large_for_the_gpu_is_refused(hone):
    hone.env["HONE_TEST_GPU_MIB"] = "8"
    assert "use smaller sizes" in hone.refusal("measure", "matmul", "--target", "cuda")


@pytest.fixture
def start_check(tmp_path):
    """Starts the GPU check on one small workload."""
    (tmp_path / "scale.hone").write_text(
        "input X: f16[50]\nconst W: f32[50]\noutput Y[i:50] = f32(X[i]) * W[i]"
    )
    (tmp_path / "rows.txt").write_text("# One row.\r\nscale scale.hone\r\n")
    check = [sys.executable, BIN.parent / "lib/hone/gpu_check/check.py", "--trials", "1"]
    return lambda *flags: subprocess.Popen(
        [*check, "--rows", tmp_path / "rows.txt", *flags], stdout=subprocess.PIPE, text=True
    )


def steps_of(output):
    return list(dict.fromkeys(re.findall(r"^ *\d+s \w+ +(\w+)", output, re.MULTILINE)))


@pytest.mark.parametrize("bad_access", ["700", "719"])
def test_the_gpu_check_passes_and_plants_its_faults_last(start_check, monkeypatch, bad_access):
    monkeypatch.setenv("HONE_TEST_BAD_ACCESS", bad_access)
    check = start_check("--only", "faults", "workloads", "timing")
    first_line = check.stdout.readline()
    assert "libcuda.so" in Path(f"/proc/{check.pid}/maps").read_text(), "the driver is held open"
    output = first_line + check.stdout.read()
    assert check.wait() == 0, output
    assert steps_of(output) == ["workloads", "timing", "faults"]
    assert "faults planted: 15 caught" in output
    assert "measured directly" in output
    assert output.endswith("2 passed, 1 skipped\n")


def test_the_gpu_check_is_two_calls_with_speed_first_and_faults_only_on_request(start_check):
    """With no time, each call only lists its items."""
    first, second, third = (
        start_check(*flags, "--seconds", "0").communicate()[0]
        for flags in ([], ["correctness"], ["correctness", "--faults"])
    )
    assert steps_of(first) == ["speed", "pytorch"]
    assert first.endswith("check.py correctness\n")
    assert steps_of(second) == ["workloads", "timing", "sanitizer"]
    assert steps_of(third) == [*steps_of(second), "faults"]


def test_the_gpu_check_ends_at_its_limit_and_leaves_no_process(start_check, hone, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(hone.temporary))
    monkeypatch.setenv("PATH", f"{hone.folder}:{os.environ['PATH']}")
    hone.write("compute-sanitizer", "#!/bin/sh\nsleep 1000 &\nwait\n")
    (hone.folder / "compute-sanitizer").chmod(0o755)
    check = start_check("--only", "sanitizer", "--seconds", "3")
    assert "time ran out" in check.communicate(timeout=TIMEOUT_SECONDS)[0]
    assert check.returncode == 1
    wait_until(lambda: not hone.processes(), "no process is left")


def test_a_users_kernel_gets_a_best_on_each_of_two_unlike_gpus(empty_cluster, monkeypatch):
    hone = empty_cluster.hone
    monkeypatch.setenv("HONE_TEST_GPUS", "80 90")
    empty_cluster.add_builder()
    empty_cluster.add_runner("--device", "cuda")
    wait_until(lambda: len(hone.json("runners")) == 3, "both GPUs have joined")
    example = (ROOT / "examples" / "own_kernel" / "transpose.cu", "N=40")
    targets = ("--target", "cuda:sm_80", "--target", "cuda:sm_90")
    job = hone.json("tune", *example, *targets, "--trials", 3)[-1]
    assert [(p["trials_done"], p["failures"]) for p in job["progress"]] == [(3, [])] * 2
    for model in ("sm_80", "sm_90"):
        (best,) = hone.json("best", *example, "--target", f"cuda:{model}")
        assert best["confirmed"]
        assert best["target"].startswith(f"cuda:{model}:")


def test_a_users_kernel_may_have_headers_constants_shared_memory_and_an_inout(hone):
    hone.write("warp.cuh", """#pragma once
template <typename T> __device__ T WarpSum(T x) {
  for (int by = 16; by > 0; by /= 2) x += __shfl_down_sync(0xffffffff, x, by);
  return x;
}""")  # fmt: skip
    hone.write("dot.cu", """#pragma hone const W: f32[200]
#pragma hone input X: f32[200]
#pragma hone inout Total: f32[1]
#pragma hone knob THREADS = [32, 64, 2048], SKIP = 0..1
#pragma hone entry dot<float>
#pragma hone grid ceil_div(200, THREADS)
#pragma hone block THREADS
#pragma hone shared 4 * THREADS
#include <cuda_runtime.h>
#include <stdint.h>
#include "warp.cuh"
template <typename T> __global__ void dot(const T* W, const T* X, T* Total) {
  extern __shared__ float products[];
  const int32_t i = blockIdx.x * THREADS + threadIdx.x;
  products[threadIdx.x] = i < 200 - SKIP ? W[i] * X[i] : 0;
  __syncthreads();
  const T sum = WarpSum(products[THREADS - 1 - threadIdx.x]);
  if (threadIdx.x % 32 == 0) atomicAdd(Total, sum);
}""")  # fmt: skip
    hone("tune", "dot.cu", "--seed", 1)
    outcomes = sorted(record["outcome"] for record in hone.json("records", "dot.cu"))
    assert outcomes == ["OUTCOME_OK"] * 2 + ["OUTCOME_WRONG_RESULT"] * 2

    for name, value, count in (("W", 2, 200), ("X", 3, 200), ("Total", 5, 1)):
        np.save(hone.folder / f"{name}.npy", np.full(count, value, np.float32))
    inputs = [f"--input={name}={name}.npy" for name in ("W", "X", "Total")]
    hone("run", "dot.cu", *inputs, "--output", "Total=out.npy")
    assert np.load(hone.folder / "out.npy") == [1205]
