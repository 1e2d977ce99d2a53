"""Kernels that users write themselves, in C and C++. test_gpu.py has those in CUDA."""

import ctypes
import json
import subprocess

import numpy as np
import pytest
from harness import ROOT, Cluster, Hone, wait_until

EXAMPLE = ROOT / "examples" / "own_kernel" / "matmul.c"
SMALL_PRODUCT = ("M=16", "N=64", "K=24")

DOUBLE = """\
#pragma hone param N = 100
#pragma hone input X: f32[N]
#pragma hone output Y[i:N] = 2 * X[i]
#pragma hone knob STEP = 1..3
void kernel(const float* X, float* Y) { for (int i = 0; i < N; ++i) Y[i] = 2 * X[i]; }
"""

FAULTY = """\
#pragma hone input X: f32[1000]
#pragma hone output %s
#pragma hone knob FAULT = 0..9
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include "parts/last.h"
void kernel(const float* X, float* Y) {
  for (int i = 0; i < 1000 - (FAULT == 1); ++i) Y[i] = X[i] + 1;
#if FAULT == 2
  undeclared = 1;
#endif
  if (FAULT == 3) *(volatile int*)0 = 1;
  while (FAULT == 4) __asm__ volatile("");
  if (FAULT == 5) Y[500] += 0.01f;
  if (FAULT == 6) Y[0] = Beyond(X);
  assert(FAULT != 7);
  if (FAULT == 8) fclose(fopen("anything", "r"));
  if (FAULT == 9) printf("%%s\\n", "harmless");
}
"""

SPARSE = """\
#pragma hone param ROWS = 50, ENTRIES = 200
#pragma hone input Starts: i32[ROWS + 1]
#pragma hone input Columns: i32[ENTRIES]
#pragma hone input Values: f32[ENTRIES]
#pragma hone input X: f32[ROWS]
#pragma hone inout Y: f32[ROWS]
#pragma hone knob BACKWARDS = 0..1, SPARE = 0..1
#include <assert.h>
void kernel(int* Starts, int* Columns, float* Values, float* X, float* Y) {
  for (int n = 0; n < ROWS; ++n) {
    const int row = BACKWARDS ? ROWS - 1 - n : n;
    assert(Y[row] * Y[row] <= 1); /* This fails unless Y is restored between calls. */
    Y[row] += 10;
    for (int k = Starts[row]; k < Starts[row + 1]; ++k) Y[row] += Values[k] * X[Columns[k]];
  }
}
"""


def by_knob(records, name):
    return {int(r["schedule"].split(f"{name} = ")[1].split(",")[0]): r for r in records}


def save(hone, flag="--input", **arrays):
    for name, array in arrays.items():
        np.save(hone.folder / f"{name}.npy", array)
    return [word for name in arrays for word in (flag, f"{name}={name}.npy")]


def test_the_example_is_tuned_beside_hones_own_kernel_and_ships_as_a_library(hone):
    job = hone.json("tune", EXAMPLE, *SMALL_PRODUCT, "--trials", 6)[-1]
    (progress,) = job["progress"]
    assert (job["trials_done"], progress["failures"]) == (6, [])
    assert any(name in progress["best"]["compiler"] for name in ("gcc", "clang"))
    assert progress["generated"]["ratio"] > 0
    assert progress["generated"]["id"] == ""

    # The formula is another workload, which the user's kernel never serves.
    hone("best", EXAMPLE, *SMALL_PRODUCT, "--formula", status=3)
    hone("tune", EXAMPLE, *SMALL_PRODUCT, "--formula", "--trials", 1)
    (own,) = hone.json("best", EXAMPLE, *SMALL_PRODUCT, "--formula")
    assert f"record {own['id']}" in hone("tune", EXAMPLE, *SMALL_PRODUCT, "--trials", 1).stdout

    (origin,) = hone.json("build", EXAMPLE, *SMALL_PRODUCT, "--name", "mine", "--strict")
    assert origin["checked"]
    library = ctypes.CDLL(str(hone.folder / "libmine.so"))
    library.mine_create.restype = ctypes.c_void_p
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=shape).astype(np.float32) for shape in [(16, 24), (24, 64)])
    c = np.empty((16, 64), np.float32)
    pointers = [ctypes.c_void_p(x.ctypes.data) for x in (a, b, c)]
    assert library.mine_run(ctypes.c_void_p(library.mine_create()), *pointers) == 0
    np.testing.assert_allclose(c, a @ b, atol=1e-4)
    assert "_run:" in hone("show", "asm", EXAMPLE, *SMALL_PRODUCT).stdout
    assert list(hone.temporary.iterdir()) == []


@pytest.mark.parametrize("output", ["Y[i:1000] = X[i] + 1", "Y: f32[1000]"])
def test_each_failure_is_stored_with_the_users_own_line(hone, output):
    (hone.folder / "parts").mkdir()
    hone.write("parts/last.h", "#pragma once\nfloat Beyond(const float* x) {\nreturn x[1000]; }\n")
    hone.write("k.c", FAULTY % output)
    hone("tune", "k.c", "--run-timeout", "300ms")
    records = by_knob(hone.json("records", "k.c"), "FAULT")
    expected = [
        ("OK", ""),
        ("WRONG_RESULT", "Y[999]"),
        ("COMPILE_ERROR", "k.c:11:3: error"),
        ("CRASH", "k.c:13: "),
        ("TIMEOUT", "k.c:14: "),
        ("WRONG_RESULT", "Y[500]"),
        ("OUT_OF_BOUNDS", "parts/last.h:3: the kernel read memory after X"),
        ("CRASH", "FAULT != 7"),
        ("FORBIDDEN_SYSCALL", "k.c:18: "),
        ("OK", ""),
    ]
    for fault, (outcome, text) in enumerate(expected):
        assert records[fault]["outcome"] == f"OUTCOME_{outcome}", records[fault]["message"]
        assert text in records[fault]["message"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("for (int i = 1; i < 8; ++i) Y[i] = X[i];", "Y[0]"),
        ("for (int i = 0; i < 8; ++i) Y[i] += X[i];", "declare the tensor 'inout'"),
        ("for (int i = 0; i < 8; ++i) Y[i] = 0 * X[i] / 0;", "mostly infinite or NaN"),
        ("Y[0] = ;", "k.c:3:"),
    ],
)
def test_a_kernel_that_cannot_be_the_reference_fails_the_job(hone, body, cause):
    head = "#pragma hone input X: f32[8]\n#pragma hone output Y: f32[8]\n"
    hone.write("k.c", f"{head}void kernel(const float* X, float* Y) {{ {body} }}\n")
    assert cause in hone.refusal("tune", "k.c", status=1)
    hone("best", "k.c", status=3)


def test_the_tolerance_decides_how_far_a_candidate_may_be_off(hone):
    source = """\
#pragma hone input X: f32[64]
#pragma hone output Y: f32[64]
#pragma hone knob OFF = [0, 5, 50]
#pragma hone tolerance 1e-2
#include <math.h>
void kernel(const float* X, float* Y) {
  for (int i = 0; i < 64; ++i)
    Y[i] = 9 * logf(X[i]) * (1 + OFF * 1e-3f) + sqrtf(X[i] * X[i] * X[i]);
}
"""
    hone("tune", hone.write("k.c", source))
    outcomes = {off: r["outcome"] for off, r in by_knob(hone.json("records"), "OFF").items()}
    assert outcomes == {0: "OUTCOME_OK", 5: "OUTCOME_OK", 50: "OUTCOME_WRONG_RESULT"}


def test_a_sparse_kernel_is_tuned_on_real_data_and_its_inout_is_restored(hone, package):
    hone.write("sparse.c", SPARSE)
    assert "initial values" in hone.refusal("tune", "sparse.c", status=1)
    rng = np.random.default_rng(1)
    structure = {
        "Starts": np.arange(0, 201, 4, dtype=np.int32),
        "Columns": rng.integers(0, 50, 200, dtype=np.int32),
    }
    job = hone.json("tune", "sparse.c", *save(hone, **structure))[-1]
    assert (job["trials_done"], job["progress"][0]["failures"]) == (4, [])
    assert hone.json("tune", "sparse.c", *save(hone, **structure))[-1]["trials_done"] == 0

    # Other data makes the trials new ones, and gives the best a time of its own.
    structure["Columns"] = structure["Columns"][::-1]
    again = package.tune("sparse.c", inputs=structure, progress=False)
    assert again.trials_done == 4
    assert again.progress[0].best.job_id == again.id

    values, x, y = (rng.uniform(-1, 1, n).astype(np.float32) for n in (200, 50, 50))
    expected = y + 10 + (values * x[structure["Columns"]]).reshape(50, 4).sum(1)
    flags = save(hone, **structure, Values=values, X=x, Y=y)
    hone("run", "sparse.c", *flags, "--output", "Y=out.npy", "--time-layers")
    np.testing.assert_allclose(np.load(hone.folder / "out.npy"), expected, atol=1e-5)
    kernel = package.load("sparse.c")
    assert kernel(structure["Starts"], structure["Columns"].copy(), values, x, y) is y
    np.testing.assert_allclose(y, expected, atol=1e-5)

    assert "has shape (50,)" in hone.refusal("tune", "sparse.c", *save(hone, X=values))
    with pytest.raises(package.BadInputError, match=r"must be i32\[51\], and is i64\[51\]"):
        package.tune("sparse.c", inputs={"Starts": np.arange(51)})


def test_real_data_serves_a_generated_kernel_too(hone):
    flags = save(hone, X=np.ones((1, 4, 4), np.float32))
    job = hone.json("tune", "matmul", "M=4", "N=4", "K=4", "--trials", 2, *flags)[-1]
    assert job["progress"][0]["best"]["inputs_digest"]


def test_two_cxx_kernels_with_templates_and_constants_link_into_one_program(hone):
    source = """\
#pragma hone const W: f32[16]
#pragma hone input X: f32[16]
#pragma hone output Y[i:16] = FACTOR * W[i] * X[i]
#pragma hone knob GROUP = [4, 8]
#pragma hone entry scale<GROUP>
#include <emmintrin.h>
#include <vector>
__attribute__((noinline)) inline float Factor() { return FACTOR; }
template <int kGroup, typename T> void scale(const T* W, const T* X, T* Y) {
  const std::vector<T> factors(kGroup, Factor());
  for (int i = 0; i < 16; i += 4) {
    _mm_storeu_ps(Y + i, _mm_loadu_ps(factors.data()) * _mm_loadu_ps(W + i) * _mm_loadu_ps(X + i));
  }
}
"""
    for name, factor in (("two", 2), ("three", 3)):
        hone("build", hone.write(f"{name}.cc", source.replace("FACTOR", str(factor))), "--strict",
             "--schedule", "default")  # fmt: skip
    assert "it also needs: " in (hone.folder / "two.h").read_text()
    main = """#include "two.h"
#include "three.h"
int main(void) {
  float w[16] = {5}, x[16] = {7}, a[16], b[16];
  return two_run(two_create(w), x, a) || three_run(three_create(w), x, b) || a[0] + b[0] != 175;
}"""
    command = ["cc", hone.write("main.c", main), "libtwo.a", "libthree.a", "-lstdc++", "-o", "main"]
    subprocess.run(command, cwd=hone.folder, check=True)
    subprocess.run([hone.folder / "main"], check=True)


def test_a_record_belongs_to_the_contents_and_survives_an_export(hone, tmp_path):
    hone.write("k.c", '#include "k.h"\n' + DOUBLE)
    hone.write("k.h", "// first\n")
    assert hone.json("tune", "k.c", "--knob", "STEP=2")[-1]["trials_done"] == 1
    hone.write("renamed.c", "\ufeff" + ('#include "k.h"\n' + DOUBLE).replace("\n", "\r\n"))
    (best,) = hone.json("best", "renamed.c")
    assert "STEP = 2" in best["schedule"]

    elsewhere = Hone(tmp_path / "elsewhere")
    elsewhere("import", "-", stdin=hone("records", "--json").stdout)
    assert elsewhere.json("build", hone.folder / "k.c", "--strict")[0]["record"]["id"] == best["id"]
    hone.write("k.h", "// second\n")
    hone("best", "k.c", status=3)


def test_the_compiler_reads_none_of_the_builders_files_and_is_held_to_its_limits(
    empty_cluster, tmp_path
):
    secret = tmp_path / "secret.h"
    secret.write_text("int hidden_word = ;\n")
    empty_cluster.add_builder("--max-build-mib", 256, "--max-build-seconds", 5)
    empty_cluster.add_runner()
    hone = empty_cluster.hone
    (builder,) = [w["info"] for w in hone.json("runners") if not w["info"]["target"]]
    assert {"C", "C++"} <= builder["source_compilers"].keys()
    doubling = "".join(f"#define D{n + 1} D{n} D{n}\n" for n in range(40))
    source = f"""{DOUBLE.replace("STEP = 1..3", "TRY = 0..4")}
#if TRY == 1
#include "{secret}"
#elif TRY == 2
__asm__(".incbin \\"{secret}\\"");
#elif TRY == 3
#define D0 1,
{doubling}
int swollen[] = {{D40}};
#elif TRY == 4
#define D0
{doubling}
D40
#endif
"""
    hone("tune", hone.write("k.c", source))
    records = by_knob(hone.json("records"), "TRY")
    assert records[0]["outcome"] == "OUTCOME_OK"
    assert "Permission denied" in records[1]["message"]
    assert records[2]["outcome"] == "OUTCOME_COMPILE_ERROR"
    assert "256 MiB" in records[3]["message"]
    assert records[4]["outcome"] in ("OUTCOME_COMPILE_TIMEOUT", "OUTCOME_COMPILE_CRASH")
    assert "hidden_word" not in json.dumps(records)


def test_a_compiler_ends_with_the_command_that_started_it(hone):
    endless = "constexpr long F(int n) { return n ? F(n - 1) + F(n - 1) : 1; }\n"
    endless += "".join(f"long v{n}() {{ return F({n + 40}); }}\n" for n in range(400))
    command = hone.start("tune", hone.write("k.cc", DOUBLE + endless))
    wait_until(lambda: list(hone.temporary.glob("*/job/source/.main")), "it compiles")
    command.kill()
    command.communicate()
    wait_until(lambda: not list(hone.temporary.iterdir()), "its files are gone")
    compilers = ["pgrep", "-f", str(hone.temporary)]
    wait_until(lambda: subprocess.run(compilers, check=False).returncode, "no compiler is left")


def test_a_kernel_finds_no_secret_in_its_environment(hone):
    hone.env["SOME_SECRET"] = "1"
    source = DOUBLE.replace("2 * X[i]; }", '2 * X[i] + !!getenv("SOME_SECRET"); }')
    job = hone.json("tune", hone.write("k.c", "#include <stdlib.h>\n" + source))[-1]
    assert job["progress"][0]["failures"] == []


def test_only_an_author_may_send_or_read_source(hone, keys, start):
    server = start("hone-coordinator", "--listen", "127.0.0.1:0", "--credentials", keys)
    hone.env |= {"HONE_SERVER": server.announcement(), "HONE_TLS_CA": str(keys / "server.crt")}

    def become(role):
        hone.env["HONE_TOKEN_FILE"] = str(keys / f"{role}.token")

    become("worker")
    start("hone-builder")
    start("hone-runner")
    hone.write("k.c", DOUBLE)
    become("author")
    job = hone.json("tune", "k.c")[-1]
    export = hone("records", "--json").stdout
    assert "void kernel" in export

    for role in ("reader", "submitter"):
        become(role)
        for command in (["tune"], ["measure"], ["build"], ["show", "asm"], ["best"]):
            assert "needs an author's token" in hone.refusal(*command, "k.c", status=1)
        hone("report", job["id"], "-o", "report.html")
        seen = hone("records", "--json").stdout + hone("jobs", "--json").stdout
        assert "STEP = " in seen
        assert "void kernel" not in seen + (hone.folder / "report.html").read_text()
    assert "needs an author's token" in hone.refusal("import", "-", stdin=export, status=1)


@pytest.mark.parametrize("flags", [(), ("--insecure-source",)])
def test_an_insecure_coordinator_takes_source_only_when_told_to(tmp_path, flags):
    cluster = Cluster(tmp_path, "--insecure", *flags)
    try:
        result = cluster.hone("tune", cluster.hone.write("k.c", DOUBLE), "--detach", status=None)
    finally:
        cluster.stop()
    assert (result.returncode, "--insecure-source" in result.stderr) == (
        (0, False) if flags else (1, True)
    )


def test_a_job_waits_for_a_builder_that_has_its_compiler(empty_cluster, monkeypatch):
    monkeypatch.setenv("HONE_CC", "no-such-compiler")
    empty_cluster.add_builder()
    empty_cluster.add_runner()
    hone = empty_cluster.hone
    hone("tune", hone.write("k.c", DOUBLE), "--detach")
    wait_until(lambda: "compiles your own C" in hone("jobs").stdout, "the job says what it lacks")
    monkeypatch.delenv("HONE_CC")
    empty_cluster.add_builder()
    wait_until(lambda: hone.json("jobs")[0]["state"] == "JOB_STATE_DONE", "the job is done")
