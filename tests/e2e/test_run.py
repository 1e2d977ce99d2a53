"""`hone run` on .npy files as NumPy writes them."""

import io
import os

import numpy as np
import pytest

TYPES = {
    "f16": "f2",
    "f32": "f4",
    "f64": "f8",
    "i8": "i1",
    "u8": "u1",
    "i16": "i2",
    "i32": "i4",
    "u32": "u4",
    "i64": "i8",
}
DOUBLE = "input X: f32[2, 3]\noutput Y[i:2, j:3] = 2 * X[i, j]\n"
FILES = ("--input", "X=x.npy", "--output", "Y=y.npy")


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


GOOD = npy(np.arange(6, dtype="f4").reshape(2, 3))


def copy_all(hone, cases):
    """Runs a workload that copies each (type, file's bytes, shape), and returns the copies."""
    source, flags = "", []
    for n, (kind, contents, shape) in enumerate(cases):
        axes = [f"a{axis}" for axis in range(len(shape))]
        domain = ", ".join(f"{axis}:{extent}" for axis, extent in zip(axes, shape, strict=True))
        source += f"{'const' if n % 2 else 'input'} X{n}: {kind}{list(shape)}\n"
        source += f"output Y{n}[{domain}] = X{n}[{', '.join(axes)}]\n"
        (hone.folder / f"x{n}.npy").write_bytes(contents)
        flags += ["--input", f"X{n}=x{n}.npy", "--output", f"Y{n}=y{n}.npy"]
    hone("run", hone.write("copy.hone", source), *flags)
    return [np.load(hone.folder / f"y{n}.npy") for n in range(len(cases))]


def test_every_type_order_and_version_reads_right(hone):
    random = np.random.default_rng(1)
    shapes = [(), (5,), (3, 70), (2, 3, 4, 5), (3, 1, 2), (2, 3, 2, 4, 3), (1, 1)]
    arrays, cases = [], []
    for kind, code in TYPES.items():
        for byte_order, element_order in ("<C", "<F", ">C", ">F"):
            shape = shapes[len(cases) % len(shapes)]
            array = np.asarray(random.integers(0, 120, shape), code)
            saved = array.astype(byte_order + code, order=element_order)
            arrays.append(array)
            cases.append((kind, npy(saved, (len(cases) % 3 + 1, 0)), shape))
    for array, copy in zip(arrays, copy_all(hone, cases), strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)


def test_bf16_is_its_bits(hone):
    bits = (np.array([1.5, -2, np.inf], "f4").view("u4") >> 16).astype("u2")
    for copy in copy_all(hone, [("bf16", npy(saved), (3,)) for saved in (bits, bits.view("V2"))]):
        np.testing.assert_array_equal(copy, bits, strict=True)


def test_a_header_from_another_writer_reads_right(hone):
    header = b'{"shape":(2L,3L),"fortran_order":False,"descr":"=f4"}\n'
    unaligned = b"\x93NUMPY\1\0" + bytes([len(header) + 1, 0]) + b" " + header + GOOD[-24:]
    (copy,) = copy_all(hone, [("f32", unaligned, (2, 3))])
    assert copy.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_an_output_is_written_through_a_link(hone):
    (hone.folder / "x.npy").write_bytes(GOOD)
    (hone.folder / "older.npy").write_bytes(GOOD)
    (hone.folder / "y.npy").symlink_to("older.npy")
    hone("run", hone.write("double.hone", DOUBLE), *FILES)
    assert np.load(hone.folder / "older.npy").tolist() == [[0, 2, 4], [6, 8, 10]]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (npy(np.zeros((3, 2), "f4")), "has shape (3, 2), and 'X' has shape (2, 3)"),
        (npy(np.zeros((2, 3))), "holds float64, and 'X' is f32; save it as float32"),
        (npy(np.zeros((2, 3), "f4,f4")), "holds records"),
        (npy(np.zeros((2, 3), object)), "holds object"),
        (GOOD[:-1], "is cut short: it has 23 bytes of elements, and its header promises 24"),
        (GOOD[:40], "is cut short inside its header"),
        (GOOD + GOOD, "holds more than one array"),
        (GOOD.replace(b"shape", b"shade"), "has a malformed header"),
        (GOOD.replace(b"NUMPY\1", b"NUMPY\4"), "is in version 4"),
        (b"PK\3\4", "is an .npz archive"),
        (b"", "is not a .npy file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused_and_the_output_kept(hone, contents, cause):
    (hone.folder / "x.npy").write_bytes(contents)
    hone.write("y.npy", "older")
    assert f"'x.npy' {cause}" in hone.refusal("run", hone.write("double.hone", DOUBLE), *FILES)
    assert (hone.folder / "y.npy").read_text() == "older"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--output Y=y.npy", "--input NAME=FILE is missing for X: f32[2, 3]"),
        ("--input X=x.npy", "--output NAME=FILE is missing for Y: f32[2, 3]"),
        ("--input Q=x.npy --output Y=y.npy", "no input 'Q'"),
        ("--input X=x.npy --output X=y.npy", "no output 'X'"),
        ("--input x.npy --output Y=y.npy", "expected --input NAME=FILE"),
        ("--input X=gone.npy --output Y=y.npy", "cannot read 'gone.npy'"),
        ("--input X=x.npy --output Y=gone/y.npy", "cannot write 'gone/y.npy'"),
        ("--input X=x.npy --output Y=pipe", "not a regular file"),
    ],
)
def test_wrong_arguments_are_named(hone, flags, cause):
    (hone.folder / "x.npy").write_bytes(GOOD)
    os.mkfifo(hone.folder / "pipe")
    assert cause in hone.refusal("run", hone.write("double.hone", DOUBLE), *flags.split())


def test_a_failed_run_leaves_no_file(hone):
    (hone.folder / "x.npy").write_bytes(GOOD)
    hone("run", hone.write("double.hone", DOUBLE), *FILES, "--strict", status=3)
    assert list(hone.folder.glob("y.npy*")) == []
