"""The command against separately started daemons."""

import os
import signal

from harness import SMALL, json_lines, wait_until


def job_named(hone, job_id):
    return next(job for job in hone.json("jobs") if job["id"] == job_id)


def test_a_detached_job_waits_for_workers_and_is_watched_to_its_end(empty_cluster):
    hone = empty_cluster.hone
    job_id = hone("tune", *SMALL, "--trials", 3, "--detach").stdout.strip()
    watch = hone.start("watch", job_id, "--json")
    assert any("waiting for" in line for line in watch.stderr)
    assert "waiting for" in hone("jobs").stdout

    empty_cluster.add_builder()
    empty_cluster.add_runner("--name", "late")
    (job,) = json_lines(watch.communicate()[0])
    assert (watch.returncode, job["state"], job["trials_done"]) == (0, "JOB_STATE_DONE", 3)
    assert [record["runner"] for record in hone.json("records", "--job", job_id)] == ["late"] * 3
    assert hone.json("best", *SMALL)[0]["id"] in hone("watch", job_id).stdout
    assert not (hone.folder / "data").exists()


def test_leaving_a_watch_leaves_the_job_and_cancel_keeps_its_results(cluster):
    hone = cluster.hone
    (job,) = hone.json("tune", *SMALL, "--time", "10m", "--detach")
    watch = hone.start("watch", job["id"])
    assert any("best" in line for line in watch.stderr)
    os.killpg(watch.pid, signal.SIGINT)
    watch.communicate()
    assert job_named(hone, job["id"])["state"] == "JOB_STATE_RUNNING"

    (cancelled,) = hone.json("cancel", job["id"])
    assert cancelled["state"] == "JOB_STATE_CANCELLED"
    assert len(hone.json("records")) == cancelled["trials_done"] > 0
    assert "cancelled" in hone.refusal("watch", job["id"], status=1)
    assert hone.json("build", *SMALL, "--strict")[0]["checked"]


def test_ctrl_c_cancels_the_job_that_tune_started(empty_cluster):
    hone = empty_cluster.hone
    process = hone.start("tune", *SMALL)
    (job,) = wait_until(lambda: hone.json("jobs"), "the job is there")
    os.killpg(process.pid, signal.SIGINT)
    process.communicate()
    assert process.returncode == 1
    assert job_named(hone, job["id"])["state"] == "JOB_STATE_CANCELLED"


def test_each_of_several_targets_gets_the_whole_budget(cluster):
    hone = cluster.hone
    assert "first" in hone("runners").stdout
    (warm,) = [w["info"]["target"] for w in hone.json("runners") if w["info"]["name"] == "first"]
    cold = warm.replace("warm", "cold")
    (job,) = hone.json("tune", *SMALL, "--target", warm, "--target", cold, "--trials", 2)
    assert job["trials_done"] == 4
    assert {t["target"]: t["records"] for t in hone.json("targets")} == {warm: 2, cold: 2}


def test_losing_the_coordinator_for_good_is_reported(empty_cluster):
    process = empty_cluster.hone.start("tune", *SMALL, "--reconnect", "0.3s")
    assert any("waiting for" in line for line in process.stderr)
    empty_cluster.processes[0].kill()
    _, errors = process.communicate()
    assert process.returncode == 1
    assert empty_cluster.address in errors


def test_a_detached_job_with_an_unknown_strategy_is_refused_at_once(empty_cluster):
    hone = empty_cluster.hone
    assert "'randon'" in hone.refusal("tune", *SMALL, "--detach", "--search", "randon")
    assert hone.json("jobs") == []
