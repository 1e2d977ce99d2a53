"""Timing while other programs use the same cores."""

import os
import subprocess

import pytest
from harness import SMALL


@pytest.fixture
def load():
    """Keeps one core busy, and confines the programs that a test starts to it."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as busy:
        yield
        busy.kill()
    os.sched_setaffinity(0, cores)


@pytest.mark.usefixtures("load")
def test_a_measurement_says_that_it_was_disturbed(hone):
    assert "disturbed" in hone("measure", *SMALL).stdout


@pytest.mark.usefixtures("load")
def test_tuning_gets_on_and_marks_its_records(hone):
    job = hone.json("tune", *SMALL, "--trials", 3, "--min-time", "50ms")[-1]
    assert job["trials_done"] == 3
    assert any(record["disturbed"] for record in hone.json("records"))
