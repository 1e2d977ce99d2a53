"""Tuning with private services: results, interruptions, and sharing a database."""

import os
import pty
import re
import shlex
import signal
import subprocess

import pytest
from harness import BIN, ROOT, SMALL, json_lines, wait_until


def reported_trials(process, at_least):
    """Reads plain progress until it reports that many trials, and returns how many it did."""
    for line in process.stderr:
        if (count := re.match(r"(\d+) trials?,", line)) and int(count[1]) >= at_least:
            return int(count[1])
    raise AssertionError("the job ended first")


def test_a_job_stores_its_budget_of_checked_trials(tuned):
    (job,) = tuned.json("jobs")
    assert (job["state"], job["trials_done"]) == ("JOB_STATE_DONE", 6)
    assert job["owner"]
    records = tuned.json("records")
    assert len({record["schedule"] for record in records}) == len(records) == 6
    for record in records:
        assert (record["job_id"], record["outcome"]) == (job["id"], "OUTCOME_OK")
        assert min(record["samples"]) <= record["seconds"] <= max(record["samples"])
        assert record["params"] == {"M": "24", "N": "40", "K": "16"}
        for field in ("id", "workload_key", "target", "runner", "source", "compiler", "driver"):
            assert record[field], field
    (target,) = tuned.json("targets")
    assert (target["target"], target["records"]) == (records[0]["target"], 6)


def test_listings_for_people_show_the_same(tuned):
    records = tuned.json("records")
    rows = tuned("records", *SMALL).stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == [record["id"] for record in records]
    assert re.search(r"tune +done +6 ", tuned("jobs").stdout)
    listed = tuned("targets").stdout.splitlines()[1].split()[0]
    assert tuned.json("records", "--target", listed) == records


def test_best_is_confirmed_and_top_adds_others(tuned):
    (best,) = tuned.json("best", *SMALL)
    assert best["confirmed"]
    assert best["id"] in tuned("best", *SMALL).stdout
    top = tuned.json("best", *SMALL, "--top", 3)
    assert top[0] == best
    assert len({record["schedule"] for record in top}) == 3


def test_a_miss_exits_3_and_lists_near_targets(tuned):
    assert "hone tune matmul M=25" in tuned.refusal("best", "matmul", "M=25", status=3)
    (best,) = tuned.json("best", *SMALL)
    assert best["target"] in tuned.refusal("best", *SMALL, "--cache", "cold", status=3)
    assert tuned.json("best", *SMALL, "--cache", "cold", "--nearest") == [best]
    assert tuned.json("best", *SMALL, "--target", best["target"]) == [best]


def test_a_renamed_workload_gets_the_same_records_in_its_own_names(tuned):
    source = (ROOT / "workloads" / "matmul.hone").read_text()
    for old, new in {"X": "Left", "Y": "Right", "Z": "Product", "i": "row"}.items():
        source = re.sub(rf"\b{old}\b", new, source)
    (renamed,) = tuned.json("best", tuned.write("renamed.hone", source), *SMALL[1:])
    assert renamed["id"] == tuned.json("best", *SMALL)[0]["id"]
    assert "Product:" in renamed["schedule"]


def test_the_result_ends_with_a_command_that_builds_it(hone):
    result = hone("tune", *SMALL, "--time", "300ms", "--threads", 1, "--db", "my store.db")
    assert "GFLOP/s" in result.stdout
    assert "\x1b" not in result.stderr
    command = shlex.split(result.stdout.splitlines()[-1].removeprefix("Next: hone "))
    (origin,) = hone.json(*command, "--strict")
    assert origin["record"]["id"] in result.stdout
    assert (hone.folder / "out" / "libmatmul.so").exists()


def test_progress_on_a_terminal_is_drawn_in_place(hone):
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [BIN / "hone", "tune", *SMALL, "--trials", "3", "--json"],
        env=hone.env | {"TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=terminal,
        text=True,
    )
    drawn = b""
    while b"3/3 trials" not in drawn:
        drawn += os.read(screen, 4096)
    (job,) = json_lines(process.communicate()[0])
    os.close(screen)
    os.close(terminal)
    assert job["trials_done"] == 3
    assert re.search(rb"\x1b\[\d+A", drawn)


def test_ctrl_c_prints_the_best_and_the_same_command_repeats_no_trial(hone):
    command = ("tune", *SMALL, "--seed", 1)
    process = hone.start(*command, "--time", "10m")
    reported = reported_trials(process, at_least=2)
    os.killpg(process.pid, signal.SIGINT)
    output, _ = process.communicate()
    assert process.returncode == 0
    assert hone.json("best", *SMALL)[0]["id"] in output
    before = len(hone.json("records"))
    assert before >= reported

    (job,) = hone.json(*command, "--trials", 4)
    assert (job["trials_done"], job["progress"][0]["earlier_trials"]) == (4, before)
    assert len({record["schedule"] for record in hone.json("records")}) == before + 4


def test_kill_9_leaves_no_process_and_loses_no_reported_trial(hone):
    process = hone.start("tune", *SMALL, "--time", "10m")
    reported = reported_trials(process, at_least=2)
    assert {"hone-builder", "hone-runner"} <= set(hone.processes().values())
    process.kill()
    process.communicate()
    wait_until(lambda: not hone.processes(), "no process is left")
    assert list(hone.temporary.iterdir()) == []

    assert len(hone.json("records")) >= reported
    (origin,) = hone.json("build", *SMALL, "--strict")
    assert origin["record"]["id"] == hone.json("best", *SMALL)[0]["id"]
    assert origin["checked"]
    wait_until(lambda: hone.json("jobs")[0]["state"] != "JOB_STATE_RUNNING", "the job has ended")


def test_the_death_of_a_private_service_ends_the_command(hone):
    process = hone.start("tune", *SMALL, "--time", "10m")
    reported_trials(process, at_least=1)
    os.kill(min(p for p, name in hone.processes().items() if name == "hone-builder"), 9)
    _, errors = process.communicate()
    assert process.returncode == 1
    assert "hone-builder was killed by SIGKILL" in errors
    wait_until(lambda: not hone.processes(), "no process is left")


def test_two_tunes_share_a_database_and_the_cores(hone):
    workloads = (SMALL, ("softmax", "M=8", "N=40"))
    processes = [hone.start("tune", *workload, "--trials", 8, "--json") for workload in workloads]
    for process in processes:
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        assert json_lines(output)[0]["trials_done"] == 8
    assert [record["outcome"] for record in hone.json("records")] == ["OUTCOME_OK"] * 16


def test_a_job_whose_trials_all_fail_ends_and_says_why(hone):
    message = hone.refusal("tune", *SMALL, "--trials", 3, "--compile-timeout", "1us", status=1)
    assert "compil" in message
    assert hone.json("jobs")[0]["state"] == "JOB_STATE_FAILED"
    hone("best", *SMALL, status=3)


def test_the_nearest_record_is_measured_for_the_target_that_was_asked_for(hone):
    hone("tune", *SMALL, "--trials", 1, "--cache", "cold")
    (record,) = hone.json("measure", *SMALL, "--nearest")
    assert "cache=warm" in record["target"]


def test_the_nearest_record_is_built_for_the_threads_that_were_asked_for(tuned):
    (origin,) = tuned.json("build", *SMALL, "--nearest", "--threads", 37, "-o", "nearest")
    assert ":threads=37:" in origin["target"]
    assert not origin["is_default"]


def test_a_build_says_whether_its_kernel_was_checked(tuned):
    assert "unchecked" not in tuned("build", *SMALL, "-o", "checked").stdout
    default = ("build", *SMALL, "-o", "checked", "--schedule", "default")
    assert "unchecked" not in tuned(*default).stdout
    assert "unchecked" in tuned(*default, "--threads", 999).stdout


def test_the_gain_is_that_of_the_last_alternation(hone):
    template = hone.write("t.schedule", "knob F = 1..6\nZ: split j by F")
    (job,) = hone.json("tune", *SMALL, "--schedule", template, "--trials", 6)
    (totals,) = job["totals"]
    assert totals["gain"] == pytest.approx(job["progress"][0]["gain"])
    assert totals["gain"] > 0
    assert totals["seconds"] == job["progress"][0]["best"]["seconds"]
    gains = re.findall(r"([\d.]+)x as fast", hone("watch", job["id"]).stdout)
    assert gains == [f"{totals['gain']:.2f}"] * (totals["gain"] >= 1.005)
