"""CUDA source is shown on any machine, with or without NVIDIA's software."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import wait_until

TARGET = ("--target", "cuda:sm_90")


def test_the_default_schedule_of_a_half_product_uses_tensor_cores(hone):
    source = hone("show", "cuda", "matmul_f16", *TARGET).stdout
    assert "__global__" in source
    assert "  mma_m16n8k16_f16(" in source
    assert "await all but" in hone("show", "loops", "matmul_f16", *TARGET).stdout


def test_a_users_template_is_shown_or_refused_by_line(hone):
    steps = "Z: split i by 16; split j by 16; split k by {}\nblocks i.0 j.0; threads i.1 j.1\n"
    steps += "pack X at k.0\n"
    fits = hone.write("fits.schedule", steps.format(16))
    source = hone("show", "cuda", "matmul", "K=8192", *TARGET, "--schedule", fits).stdout
    assert "<<<4096, 256," in source
    large = hone.write("large.schedule", steps.format(8192))
    refusal = hone.refusal("show", "cuda", "matmul", "K=8192", *TARGET, "--schedule", large)
    assert re.search(r"(line |schedule:)3.*shared memory", refusal)


def test_without_nvrtc_what_needs_it_says_so_at_once(hone):
    hone.env["HONE_NVRTC"] = "/nowhere/libnvrtc.so"
    for command in (("show", "asm"), ("build", "-o", "out")):
        refusal = hone.refusal(*command, "matmul", *TARGET, status=1)
        assert "hone: compiling for CUDA needs NVRTC" in refusal


@pytest.fixture
def nvrtc(hone):
    """This machine's NVRTC and its builtins, which `hone` then cannot get from the loader."""
    listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=False)
    found = re.search(r"=> (.*/libnvrtc\.so\.1[23])$", listing.stdout, re.MULTILINE)
    if not found:
        pytest.skip("NVRTC is not installed")
    library = Path(found[1])
    builtins = next(library.parent.glob("libnvrtc-builtins.so.*.*"))
    (hone.folder / "hidden").mkdir()
    for name in ("libnvrtc.so.12", "libnvrtc.so.13", builtins.name):
        hone.write(f"hidden/{name}", "")
    hone.env["LD_LIBRARY_PATH"] = str(hone.folder / "hidden")
    for name in ("HONE_NVRTC", "CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
        hone.env.pop(name, None)
    return library, builtins


PACKAGES = "lib/python3.12/site-packages"


@pytest.mark.parametrize(
    ("variable", "value", "folder"),
    [
        ("HONE_NVRTC", "lib/{}", "lib"),
        ("CUDA_HOME", "", "lib64"),
        ("VIRTUAL_ENV", "", f"{PACKAGES}/nvidia/cu13/lib"),
        ("PATH", "bin", f"{PACKAGES}/nvidia/cuda_nvrtc/lib"),
        ("PYTHONPATH", "", "nvidia/cu13/lib"),
    ],
)
def test_nvrtc_and_its_builtins_are_found_where_they_are_installed(
    hone, nvrtc, variable, value, folder, empty_cluster, start
):
    root = hone.folder / "an [odd] name"
    for made in (folder, "bin"):
        (root / made).mkdir(parents=True)
    shutil.copy(nvrtc[0], root / folder)
    shutil.copy(nvrtc[1], root / folder)
    hone.env[variable] = str(root / value.format(nvrtc[0].name))
    start("hone-builder", "--server", empty_cluster.address)
    wait_until(lambda: empty_cluster.hone.json("runners"), "the builder has joined")
    maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in hone.processes())
    assert str(root / folder / nvrtc[0].name) in maps
    assert ".entry" in empty_cluster.hone("show", "asm", "softmax", *TARGET).stdout
    shutil.rmtree(root)


def test_an_nvrtc_without_its_builtins_is_not_a_kernels_fault(hone, nvrtc):
    hone.env["HONE_NVRTC"] = shutil.copy(nvrtc[0], hone.folder)
    refusal = hone.refusal("build", "softmax", *TARGET, status=1)
    assert "needs NVRTC" in refusal
    assert f"has no {nvrtc[1].name} beside it" in refusal
    Path(hone.env["HONE_NVRTC"]).unlink()
