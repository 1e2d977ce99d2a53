"""All that an earlier release wrote still opens whole, and its bests still ship."""

import ctypes
import math
import os
import shutil

import numpy as np
import onnxruntime
import pytest
from harness import ROOT, json_lines

RELEASES = sorted(path.name for path in (ROOT / "tests/released").iterdir() if path.is_dir())
LAYER = ("layer.hone", "M=20", "N=48", "K=40")
MATMUL = ("matmul", "M=30", "N=40", "K=24")
NET = ("net.onnx", "batch=2")


@pytest.fixture(params=RELEASES)
def export(request, hone):
    """Copies a release's files into the folder of `hone`, and gives the records of its export."""
    shutil.copytree(ROOT / "tests/released" / request.param, hone.folder, dirs_exist_ok=True)
    return json_lines((hone.folder / "records.jsonl").read_text())


@pytest.fixture(params=["database", "export"])
def store(request, hone, export):
    """Points `hone` at the release's own database, or at a new one that its export has filled."""
    if request.param == "database":
        hone.env["HONE_DB"] = "hone.db"
    else:
        assert hone.json("import", "records.jsonl")[0]["imported"] == len(export)


def target_of(export, cache):
    (target,) = {record["target"] for record in export if f"cache={cache}" in record["target"]}
    return target


def assert_holds_all_of(records, export):
    """A later release may add fields to a record."""
    assert [{k: new[k] for k in old} for new, old in zip(records, export, strict=True)] == export


def random(*shape):
    return np.random.default_rng(math.prod(shape)).standard_normal(shape, np.float32)


def call(library, kernel, name, *arrays):
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
    assert kernel
    assert library[f"{name}_run"](ctypes.c_void_p(kernel), *pointers) == 0


def test_every_job_is_there(hone, export):
    jobs = hone.json("jobs", "--db", "hone.db")
    assert [(job["workload"].split()[0], job["state"], job["trials_done"]) for job in jobs] == [
        ("net.onnx", "JOB_STATE_DONE", 9),
        ("matmul", "JOB_STATE_DONE", 4),
        ("layer.hone", "JOB_STATE_DONE", 8),
    ]
    for job in jobs:
        assert all(part["best"]["confirmed"] for part in job["progress"])
        hone("report", job["id"], "--db", "hone.db", "-o", "report.html")
        assert job["id"] in (hone.folder / "report.html").read_text()


@pytest.mark.usefixtures("store")
def test_every_record_is_there_under_the_same_key(hone, export):
    assert_holds_all_of(hone.json("records"), export)
    by_workload = [record for w in (LAYER, MATMUL, NET) for record in hone.json("records", *w)]
    assert sorted(r["id"] for r in by_workload) == sorted(r["id"] for r in export)
    within = ("--schedule", "gemm.schedule", "--target", target_of(export, "warm"))
    assert "split i by" in hone("show", "schedule", *MATMUL, *within).stdout


@pytest.mark.usefixtures("store")
def test_the_bests_build_under_strict_and_are_right(hone, export):
    here = next(w["info"]["target"] for w in hone.json("runners") if w["info"]["target"])
    warm, model = target_of(export, "warm"), target_of(export, "model")
    if here.split(":")[1] != warm.split(":")[1] or len(os.sched_getaffinity(0)) < 2:
        pytest.skip(f"no runner here can check a kernel for {warm}")

    def build(name, workload, *flags):
        origins = hone.json("build", *workload, "--strict", "-o", "out", "--name", name, *flags)
        confirmed = {record["id"] for record in export if record["confirmed"]}
        assert all(o["checked"] and o["record"]["id"] in confirmed for o in origins)
        library = ctypes.CDLL(hone.folder / "out" / f"lib{name}.so")
        getattr(library, f"{name}_create").restype = ctypes.c_void_p
        return library

    x, w, bias, y = random(20, 40), random(48, 40), random(48), np.empty((20, 48), np.float32)
    library = build("layer", LAYER, "--target", warm)
    kernel = library.layer_create(*(ctypes.c_void_p(a.ctypes.data) for a in (w, bias)))
    call(library, kernel, "layer", x, y)
    pre = x.astype(float) @ w.T + bias
    np.testing.assert_allclose(y, pre / 2 * (1 + np.vectorize(math.erf)(pre / 2**0.5)), atol=1e-4)

    x, y, z = random(30, 24), random(24, 40), np.empty((30, 40), np.float32)
    library = build("gemm", MATMUL, "--target", warm, "--schedule", "gemm.schedule")
    call(library, library.gemm_create(), "gemm", x, y, z)
    np.testing.assert_allclose(z, x.astype(float) @ y, atol=1e-4)

    # The new library reads the weights file of the release.
    image, logits = random(2, 8, 12, 12), np.empty((2, 10), np.float32)
    library = build("net", NET, "--target", model)
    call(library, library.net_create(bytes(hone.folder / "net.weights")), "net", image, logits)
    session = onnxruntime.InferenceSession(hone.folder / "net.onnx")
    np.testing.assert_allclose(logits, session.run(None, {"image": image})[0], atol=1e-5)
