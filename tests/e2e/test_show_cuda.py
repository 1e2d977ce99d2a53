"""CUDA source is shown on any machine, with or without NVIDIA's software."""

import re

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
