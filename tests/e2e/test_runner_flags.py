"""hone-runner refuses a device or cores that it cannot serve, before it dials anybody."""

import subprocess

import pytest
from harness import BIN


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--device", "cuda:first"], "use cpu, cuda or cuda:N"),
        (["--device", "tpu"], "unknown device 'tpu'"),
        (["--cores", "3-1"], "not a list of cores"),
        (["--cores", "8191"], "may use only"),
    ],
)
def test_a_bad_flag_exits_2_and_names_the_cause(flags, cause, tmp_path):
    command = [BIN / "hone-runner", "--server", f"unix:{tmp_path}/nobody", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    assert result.returncode == 2
    assert cause in result.stderr


def test_a_folder_for_locks_that_cannot_be_used_stops_a_tuning(hone):
    hone.env["HONE_LOCK_DIR"] = str(hone.folder / "missing")
    refusal = hone.refusal("tune", "matmul", "--trials", 1)
    assert "missing/hone-cores-v1 to take turns on the cores: No such file" in refusal
