"""What `cmake --install` leaves, used from outside the checkout. test_packages.py has the rest."""

import os
import re
import subprocess

import pytest
from harness import BIN, TIMEOUT_SECONDS, Hone
from manual import examples

MAIN = """
#include "gemm.h"
static float x[64 * 64], y[64 * 64], z[64 * 64];
int main(void) {
  for (int i = 0; i < 64 * 64; ++i) x[i] = 2, y[i] = i % 64;
  gemm_kernel* kernel = gemm_create();
  return !kernel || gemm_run(kernel, x, y, z) != 0 || z[64 * 64 - 1] != 2 * 63 * 64;
}
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An install that has since been moved."""
    folder = tmp_path_factory.mktemp("installed")
    command = ["cmake", "--install", BIN.parent, "--prefix", folder / "first"]
    subprocess.run(command, check=True, capture_output=True)
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture
def shell(prefix, tmp_path):
    environment = Hone(tmp_path).env | {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}

    def run(script, succeeds=True):
        result = subprocess.run(
            ["bash", "-ec", script],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
        return result.stdout

    return run


def test_the_manuals_project_builds_from_an_export_alone(shell, tmp_path):
    shell(examples("installing.md", "sh", "Checking a host")[0])
    shell(examples("installing.md", "sh", "Kernels in a CMake project")[0] + "rm -r data")
    (tmp_path / "CMakeLists.txt").write_text(examples("installing.md", "cmake")[0])
    (tmp_path / "main.c").write_text(MAIN)
    shell("cmake -B build -G Ninja && cmake --build build && build/app")
    assert "no work to do" in shell("cmake --build build")

    # A record of a machine with more cores than this one still builds, but cannot be checked.
    records = re.sub(r"threads=\d+", "threads=999", (tmp_path / "records.json").read_text())
    (tmp_path / "records.json").write_text(records)
    shell("sed -i 's/RECORDS/OPTIONS --threads 999 RECORDS/' CMakeLists.txt")
    assert "unchecked" in shell("cmake --build build")

    (tmp_path / "records.json").write_text("")
    assert "no record" in shell("cmake --build build", succeeds=False)


def test_the_proto_files_need_nothing_else(shell, prefix):
    shell(f"protoc -I '{prefix}/share/hone/proto' -o tuning.pb hone/v1/tuning.proto")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("hone ta", ["targets", "tasks"]),
        ("hone tune matmul_f", ["matmul_f16"]),
        ("hone show asm matmul_f", ["matmul_f16"]),
        ("hone tune matmul --tr", ["--trials"]),
        ("hone build matmul --ou", ["--output"]),
        ("hone best matmul --cache c", ["cold"]),
        ("hone-runner --co", ["--cores"]),
        ("hone ser", []),
    ],
)
def test_completion(shell, prefix, line, offered):
    words = line.split()
    script = f"""
        source '{prefix}/share/bash-completion/completions/{words[0]}'
        COMP_WORDS=({line}) COMP_CWORD={len(words) - 1}
        _hone {words[0]} {words[-1]} {words[-2]}
        echo "${{COMPREPLY[@]}}"
    """
    assert sorted(shell(script).split()) == offered


def test_doctor_says_what_is_missing_and_leaves_nothing(hone):
    hone.env |= {"HONE_NVRTC": "/nowhere/libnvrtc.so", "CUDA_VISIBLE_DEVICES": ""}
    hone.env["HONE_SERVER"] = "unix:no-such-socket"  # It is about this host, not a cluster.
    findings = {finding["check"]: finding for finding in hone.json("doctor")}
    assert findings["cpu"]["verdict"] == "VERDICT_OK"
    assert "tunes cpu:" in findings["cpu"]["detail"]
    assert findings["nvrtc"]["verdict"] == findings["cuda"]["verdict"] == "VERDICT_UNAVAILABLE"
    assert "HONE_NVRTC" in findings["nvrtc"]["detail"]
    assert "NVIDIA" in findings["cuda"]["detail"] or "GPU" in findings["cuda"]["detail"]
    assert {"quota", "governor", "load"} <= findings.keys()
    assert not list(hone.temporary.iterdir())
    assert not (hone.folder / "data").exists()
