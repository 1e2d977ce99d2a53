"""The Python package with ONNX models, and with CUDA kernels on the test driver."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest
from harness import BIN, TIMEOUT_SECONDS
from onnx import TensorProto, helper
from onnx_graphs import declare, make_model, run_model
from small_models import Graph


def test_a_model_is_tuned_and_called_by_its_own_names(package, hone):
    g = Graph()
    x = g.dense("fc1", g.input("input.1", g.floats(3, 8)), 8, 12)
    kept = g.node("Where", "kept", g.input("mask", g.floats(3, 12) > 0), x, np.float32(0))
    y = g.dense("fc2", kept, 12, 5)
    g.save(hone, y, g.node("Greater", "positive", y, np.float32(0)))

    job = package.tune("model.onnx", only="fc1/*", trials=2, progress=False)
    (task,) = package.tasks("model.onnx", only="fc1/*")
    assert package.best(task).job_id == job.id
    rows = package.records("model.onnx", target="cpu")
    assert {row["workload_key"] for row in rows} == {task.workload_key}
    with pytest.raises(package.BadInputError, match="each task"):
        package.best("model.onnx")

    with pytest.warns(UserWarning, match=r"for \d of \d tasks") as caught:
        model = package.load("model.onnx")
    assert len(caught) == 1
    assert [output.name for output in model.outputs] == list(g.outputs)
    for ours, theirs in zip(model(**g.inputs), g.expected(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)
    assert not list(hone.temporary.iterdir())


def test_every_byte_of_a_bool_input_but_zero_is_true(package, hone):
    mask = np.array([0, 1, 2, 255], np.uint8).view(bool)
    nodes = [helper.make_node("Cast", ["mask"], ["y"], to=TensorProto.FLOAT)]
    model = make_model(nodes, [declare("mask", mask)], ["y"])
    assert run_model(hone, model, {"mask": mask})[0].tolist() == [0, 1, 1, 1]
    kernel = package.load("model.onnx", schedule="default")
    assert kernel(mask).tolist() == [0, 1, 1, 1]
    assert mask.view(np.uint8).tolist() == [0, 1, 2, 255]
    with pytest.raises(package.ArgumentError, match="must have the type bool, not uint8"):
        kernel(mask.view(np.uint8))


def test_a_layer_takes_a_schedule_of_its_own(package, hone):
    g = Graph()
    g.save(hone, g.dense("fc2", g.dense("fc1", g.input("x", g.floats(3, 8)), 8, 12), 12, 5))
    package.tune("model.onnx", trials=2, progress=False)
    model = package.load("model.onnx", schedule={"fc2/*": "default"})
    assert [origin.is_default for origin in model.origins] == [False, True]


def test_cuda_means_this_machines_gpu_and_not_that_of_a_record(package, hone, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BIN.parent / "test_driver"))
    monkeypatch.setenv("HONE_EMULATION_CACHE", str(hone.folder))
    monkeypatch.setenv("HONE_TEST_GPUS", "80")
    source = "input X: f32[8]\noutput Y[i:8] = X[i] + 1"
    package.tune(source, target="cuda", trials=1, progress=False)
    assert package.best(source, target="cuda").target.startswith("cuda:sm_80")
    monkeypatch.setenv("HONE_TEST_GPUS", "90")
    with pytest.raises(package.NoRecordError, match="for cuda:sm_90"):
        package.best(source, target="cuda")


def test_a_broken_model(package, hone):
    with pytest.raises(package.BadInputError, match=r"model\.onnx"):
        package.load(hone.write("model.onnx", "not a model"))


class GpuArray:
    """A copy of `array` in the memory of the current context, which is that of GPU `gpu`."""

    def __init__(self, driver, array, gpu):
        self.array, self.gpu, self.address, self.streams = array, gpu, ctypes.c_void_p(), []
        self.host, self.size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
        assert driver.cuMemAlloc_v2(ctypes.byref(self.address), self.size) == 0

    def __dlpack__(self, stream):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_void_p.from_address(tensor).value = self.address.value
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = [2, self.gpu]
        return capsule


def call_on_the_second_gpu():
    import hone

    source = "input X: f32[40]\nconst W: f32[40]\noutput Y[i:40] = X[i] * W[i]"
    values = np.arange(40, dtype=np.float32)
    kernel = hone.load(source, constants={"W": values}, target="cuda", schedule="default", gpu=1)

    driver = ctypes.CDLL("libcuda.so.1")
    device, context, stream = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuDeviceGet(ctypes.byref(device), 1) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
    x, y = GpuArray(driver, values + 1, gpu=1), GpuArray(driver, 0 * values, gpu=1)

    assert driver.cuMemcpyHtoDAsync_v2(x.address, x.host, x.size, stream) == 0
    kernel(x, out=y, stream=stream.value)
    assert driver.cuMemcpyDtoHAsync_v2(y.host, y.address, y.size, stream) == 0
    assert driver.cuStreamSynchronize(stream) == 0
    assert np.array_equal(y.array, (values + 1) * values)
    assert x.streams == [stream.value]

    for misplaced in (values, GpuArray(driver, values, gpu=0)):
        with pytest.raises(hone.ArgumentError, match="X must be on cuda:1"):
            kernel(misplaced, out=y)
    with pytest.raises(hone.ArgumentError, match="with out="):
        kernel(x)
    with pytest.raises(hone.KernelError, match="GPU 2"):
        hone.load(source, constants={"W": values}, target="cuda", schedule="default", gpu=2)


def test_a_cuda_kernel_takes_tensors_on_its_gpu_and_runs_on_their_stream(package, hone):
    hone.env |= {"LD_LIBRARY_PATH": str(BIN.parent / "test_driver"), "HONE_TEST_GPUS": "80 80"}
    hone.env["HONE_EMULATION_CACHE"] = str(hone.folder)
    hone.env["PYTHONPATH"] = ":".join(sys.path)
    program = f"import {__name__}; {__name__}.call_on_the_second_gpu()"
    subprocess.run(
        [sys.executable, "-c", program], env=hone.env, check=True, timeout=TIMEOUT_SECONDS
    )
