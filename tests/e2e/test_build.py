"""`hone build`, and its libraries in a C program."""

import contextlib
import sqlite3
import subprocess

import pytest
from harness import SMALL

PROGRAM = r"""
#include <stdio.h>

#include "dense.h"
#include "gemm.h"

int main(void) {
  static float x[24][16], y[16][40], z[24][40];
  for (int k = 0; k < 16; ++k) {
    for (int i = 0; i < 24; ++i) x[i][k] = (float)(i - k);
    for (int j = 0; j < 40; ++j) y[k][j] = (float)(j * k % 7);
  }
  gemm_kernel* gemm = gemm_create();
  if (!gemm || gemm_run(gemm, x[0], y[0], z[0]) != 0) return puts(gemm_error()), 1;
  gemm_destroy(gemm);
  for (int i = 0; i < 24 * 40; ++i) printf("%g ", z[i / 40][i % 40]);

  int8_t weights[] = {1, -2, 3, 127, 127, -128};
  const int32_t bias[] = {10, 20};
  const uint8_t data[] = {255, 255, 2};
  int32_t result[2];
  dense_kernel* dense = dense_create(weights, bias);
  weights[0] = 99; /* The kernel has its own copy. */
  if (!dense || dense_run(dense, data, result) != 0) return puts(dense_error()), 1;
  dense_destroy(dense);
  printf("%d %d", result[0], result[1]);
  return 0;
}
"""


@pytest.mark.parametrize("suffix", ["so", "a"])
def test_two_libraries_link_into_a_c_program(tuned, tmp_path, suffix):
    assert tuned("build", *SMALL, "-o", tmp_path, "--name", "gemm").stderr == ""
    tuned("build", "dense_int8", "M=1", "N=2", "K=3", "-o", tmp_path, "--name", "dense")
    (tmp_path / "main.c").write_text(PROGRAM)
    libraries = [tmp_path / f"lib{name}.{suffix}" for name in ("gemm", "dense")]
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread", f"-Wl,-rpath,{tmp_path}"]
    subprocess.run(["cc", *flags, "main.c", *libraries, "-lm"], cwd=tmp_path, check=True)

    printed = subprocess.check_output([tmp_path / "a.out"], text=True)
    product = [sum((i - k) * (j * k % 7) for k in range(16)) for i in range(24) for j in range(40)]
    assert list(map(float, printed.split())) == [*product, -238, 64535]


def test_with_no_record_build_warns_and_strict_refuses(hone):
    hone("build", *SMALL, "-o", "out", "--strict", status=3)
    assert not (hone.folder / "out").exists()
    assert "default schedule" in hone("build", *SMALL, "-o", "out/deep", "--name", "k").stderr
    written = sorted(path.name for path in (hone.folder / "out" / "deep").iterdir())
    assert written == ["k.h", "libk.a", "libk.so"]


def test_a_build_that_cannot_write_one_file_changes_none(hone):
    hone.write("libk.so", "older")
    (hone.folder / "k.h").mkdir()
    assert "k.h" in hone.refusal("build", *SMALL, "--name", "k")
    assert (hone.folder / "libk.so").read_text() == "older"
    assert sorted(path.name for path in hone.folder.glob("*k.*")) == ["k.h", "libk.so"]


def test_only_a_strict_build_waits_for_a_long_check(hone):
    source = (
        "param N = 9\ninput X: f32[N]\noutput Y[] = sum[a:N, b:N]((X[a] - X[b]) * (X[a] - X[b]))"
    )
    pairs = hone.write("pairs.hone", source)
    (origin,) = hone.json("build", pairs, "N=300")
    assert origin["checked"]
    # The interpreter would need hours for this one.
    (origin,) = hone.json("build", pairs, "N=1000000")
    assert not origin["checked"]
    assert "60 million terms" in origin["warnings"][-1]
    schedule = hone.write("plain.schedule", "Y: split b by 16; vector b.1")
    (origin,) = hone.json("build", pairs, "N=8000", "--schedule", schedule, "--strict")
    assert origin["checked"]


def test_a_library_for_another_cpu_needs_no_runner(hone):
    (origin,) = hone.json("build", *SMALL, "--target", "cpu:skylake-avx512", "--threads", 48)
    assert origin["target"].startswith("cpu:skylake-avx512:threads=48")
    assert origin["is_default"]
    assert (hone.folder / "libmatmul.a").exists()


@pytest.mark.parametrize("choice", ["nearest", "record"])
def test_a_strict_build_for_other_threads_is_checked_or_refused(tuned, tmp_path, choice):
    (best,) = tuned.json("best", *SMALL)
    chosen = ("--nearest",) if choice == "nearest" else ("--record", best["id"])
    build = ("build", *SMALL, *chosen, "-o", tmp_path / "out", "--name", "k")
    header = tmp_path / "out" / "k.h"
    assert "unchecked" in tuned.refusal(*build, "--threads", 999, "--strict", status=1)
    assert not header.exists()

    assert not tuned.json(*build, "--threads", 999)[0]["checked"]
    assert "unchecked" in header.read_text()
    assert tuned.json(*build, "--threads", 1, "--strict")[0]["checked"]
    assert "unchecked" not in header.read_text()


def test_a_best_from_another_compiler_is_built_and_checked_again(hone):
    hone("tune", *SMALL, "--trials", 1, "--db", "h.db")
    build = ("build", *SMALL, "--strict", "--db", "h.db")
    compiler = hone.json(*build)[0]["kernel"]["compiler"]
    with contextlib.closing(sqlite3.connect(hone.folder / "h.db")) as database, database:
        ((kernel,),) = database.execute("SELECT kernel FROM kernels")
        older = kernel.replace(compiler.encode(), b"x" * len(compiler))
        database.execute("UPDATE kernels SET kernel = ?", (older,))
    (origin,) = hone.json(*build)
    assert (origin["kernel"]["compiler"], origin["checked"]) == (compiler, True)
