"""Calling a loaded kernel on NumPy arrays, DLPack tensors and PyTorch tensors."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

SOURCE = """
input X: f32[4, 6]
const W: f32[6]
input Shift: i32[]
output Y[i:4, j:6] = X[i, j] * W[j] + f32(Shift[])
output Top[i:4] = max[j:6](Y[i, j])
"""
X = np.arange(24, dtype=np.float32).reshape(4, 6)
W = np.arange(6, dtype=np.float32) - 2
SHIFT = np.int32(3)
TYPES = {"f16": "f2", "f32": "f4", "f64": "f8", "i8": "i1", "u8": "u1"}
TYPES |= {"i16": "i2", "i32": "i4", "u32": "u4", "i64": "i8"}


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


class OldDlpack:
    """A tensor of a library from before DLPack 1.0, which cannot say whether it may be written."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class Immutable(OldDlpack):
    """Like an Arrow array, it has no buffer, and only DLPack 1.0 shows that it is read-only."""

    def __dlpack__(self, stream=None, max_version=None):
        view = self.array.view()
        view.flags.writeable = max_version is None
        return view.__dlpack__(stream=stream, max_version=max_version)


class Copying(OldDlpack):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(copy=True, **options)


@pytest.fixture
def load(package):
    return lambda source, **more: package.load(source, schedule="default", **more)


@pytest.fixture
def kernel(load):
    return load(SOURCE, constants={"W": W})


def test_inputs_in_order_or_by_name_and_outputs_new_or_given(load):
    w = np.repeat(W, 2)[::2]
    kernel = load(SOURCE, constants={"W": w})
    w[:] = 0  # It was copied.
    assert repr(kernel) == (
        "<hone.Kernel (X: f32[4, 6], Shift: i32[]) -> (Y: f32[4, 6], Top: f32[4])>"
    )
    y, top = kernel(X, SHIFT)
    assert np.array_equal(y, X * W + 3)
    assert y.ctypes.data % 64 == 0

    frozen = 2 * X
    frozen.flags.writeable = False
    again = kernel(Shift=SHIFT, X=frozen, out=[y, top])
    assert again[0] is y
    assert np.array_equal(top, (2 * X * W + 3).max(axis=1))

    kernel(OnlyDlpack(X), SHIFT, out=(OnlyDlpack(y), memoryview(top)))
    assert np.array_equal(y, X * W + 3)


def test_a_tensor_that_does_not_fit_is_named_and_nothing_is_written(package, kernel):
    y, top = np.zeros((4, 6), np.float32), np.zeros(4, np.float32)
    frozen = top.copy()
    frozen.flags.writeable = False
    unaligned = np.ndarray((4, 6), np.float32, np.zeros(100, np.uint8), offset=1)
    for inputs, out, cause in [
        ((X.astype(np.float64), SHIFT), (y, top), "X must have the type float32, not float64"),
        ((X.astype(np.int32), SHIFT), (y, top), "X must have the type"),
        ((X.astype(">f4"), SHIFT), (y, top), "X must have the type"),
        ((X.reshape(6, 4), SHIFT), (y, top), r"X must have the shape \(4, 6\), not \(6, 4\)"),
        ((X[None], SHIFT), (y, top), "X must have the shape"),
        ((np.asfortranarray(X), SHIFT), (y, top), "X must be contiguous"),
        ((X[::-1], SHIFT), (y, top), "X must be contiguous"),
        ((OnlyDlpack(np.asfortranarray(X)), SHIFT), (y, top), "X must be contiguous"),
        ((unaligned, SHIFT), (y, top), "X must be aligned"),
        ((X, 3), (y, top), "not int"),
        ((X,), (y, top), "inputs are X: f32"),
        ((X, SHIFT), y, "outputs are Y: f32"),
        ((X, SHIFT), (y, frozen), "Top must be writable"),
        ((y, SHIFT), (y, top), "Y must share no memory"),
        ((X, SHIFT), (y, y.ravel()[-4:]), "Top must share no memory"),
    ]:
        with pytest.raises(package.ArgumentError, match=cause):
            kernel(*inputs, out=out)
    assert not y.any()


def test_dlpack_inputs_may_be_read_only_and_outputs_must_be_known_writable(package, kernel):
    frozen = X.copy()
    frozen.flags.writeable = False
    for x in (OnlyDlpack(frozen), Immutable(X), OldDlpack(X), Copying(X)):
        assert np.array_equal(kernel(x, SHIFT)[0], X * W + 3)
    y, top = np.zeros((4, 6), np.float32), np.zeros(4, np.float32)
    for kind in (Immutable, OldDlpack, Copying):
        with pytest.raises(package.ArgumentError, match="must be writable"):
            kernel(X, SHIFT, out=(kind(y), top))
    assert not y.any()


def test_constants_are_checked_too(package, load):
    with pytest.raises(package.ArgumentError, match=r"constants are W: f32\[6\]; given: w"):
        load(SOURCE, constants={"w": W})
    with pytest.raises(package.ArgumentError, match="W must have the shape"):
        load(SOURCE, constants={"W": W[:5]})


def test_a_call_keeps_no_reference(package, kernel):
    x = X.copy()
    tensor = OnlyDlpack(x)
    before = sys.getrefcount(x)
    for given in (x, tensor):
        kernel(given, SHIFT)
        with pytest.raises(package.ArgumentError):
            kernel(given, X)
    del given
    assert sys.getrefcount(x) == before


def test_every_type_and_several_libraries_at_once(load, kernel):
    source = "".join(f"input X{t}: {t}[3]\n" for t in [*TYPES, "bf16"])
    source += "".join(f"output Y{t}[i:3] = X{t}[i] * 2\n" for t in [*TYPES, "bf16"])
    bits = (np.float32([1, 2, 3]).view(np.uint32) >> 16).astype(np.uint16)
    *outputs, brain = load(source)(*(np.array([1, 2, 3], code) for code in TYPES.values()), bits)
    assert [(y.dtype, y.tolist()) for y in outputs] == [(c, [2, 4, 6]) for c in TYPES.values()]
    assert (brain.view(np.uint16).astype(np.uint32) << 16).view(np.float32).tolist() == [2, 4, 6]
    assert np.array_equal(kernel(X, SHIFT)[0], X * W + 3)


def test_calls_release_the_gil_and_take_turns(load):
    kernel = load("input X: f64[]\noutput Y[] = sum[i:200000](sin(X[] + f64(i)))", threads=1)
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(kernel, map(np.float64, range(4))))
    assert np.allclose(sums, [np.sin(x + np.arange(200000)).sum() for x in range(4)], atol=1e-6)

    # With no forced switches, another thread runs only while a call has let go of the GIL.
    x, y, go, ran = np.zeros(()), np.zeros(()), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(kernel(x, out=y) is y and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_python_without_memfd_create_loads_kernels(package, monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    kernel = package.load("input X: f32[3]\noutput Y[i:3] = X[i] * 17", schedule="default")
    assert kernel(np.ones(3, np.float32)).tolist() == [17, 17, 17]
