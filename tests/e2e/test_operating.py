"""A cluster as an operator runs it: with PostgreSQL, unlike runners and credentials."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from harness import BIN, SMALL, Hone, wait_until


def calibrated_runners(hone, count):
    def runners():
        found = [worker for worker in hone.json("runners") if "calibration_time" in worker]
        return found if len(found) == count else None

    return wait_until(runners, "the runners are calibrated")


def grpcurl(server, method, request):
    command = ["grpcurl", "-plaintext", "-d", json.dumps(request), server, method]
    return json.loads(subprocess.check_output(command))


def test_unlike_runners_each_get_a_best_that_any_client_can_fetch(hone, start, postgres, tmp_path):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("needs two cores")
    coordinator = start("hone-coordinator", "--listen", "127.0.0.1:0", "--db", postgres.url)
    server = hone.env["HONE_SERVER"] = coordinator.announcement()
    for count in (1, 2):
        start("hone-builder", "--jobs", 1)
        start("hone-runner", "--cores", ",".join(map(str, cores[:count])))
    runners = calibrated_runners(hone, 2)
    assert all(runner["calibration_seconds"] > 0 for runner in runners)
    assert {runner["health"] for runner in runners} <= {"ok", "noisy"}
    targets = [runner["info"]["target"] for runner in runners]
    assert targets[0] != targets[1]

    (job,) = hone.json("tune", *SMALL, "--trials", 4, *(f"--target={t}" for t in targets))
    bests = [progress["best"] for progress in job["progress"]]
    assert [(best["target"], best["confirmed"]) for best in bests] == [(t, True) for t in targets]

    export = hone("records", "--json").stdout
    on_sqlite = Hone(tmp_path / "sqlite")
    on_sqlite("import", "-", stdin=export)
    assert on_sqlite("records", "--json").stdout == export
    postgres.sql("CREATE DATABASE other")
    other = ("--db", postgres.url.replace("/postgres?", "/other?"))
    on_sqlite("import", "-", *other, stdin=export)
    assert on_sqlite("records", "--json", *other).stdout == export

    if not shutil.which("grpcurl"):
        pytest.skip("all but grpcurl, which is not installed")
    assert grpcurl(server, "grpc.health.v1.Health/Check", {}) == {"status": "SERVING"}
    workload = {"name": SMALL[0], "params": dict(param.split("=") for param in SMALL[1:])}
    for best in bests:
        request = {"workload": workload, "target": best["target"]}
        assert grpcurl(server, "hone.v1.Tuning/GetBest", request)["records"][0]["id"] == best["id"]


def test_sigterm_drains_each_daemon_and_the_job_goes_on_after_a_restart(hone, start):
    server = hone.env["HONE_SERVER"] = f"unix:{hone.folder}/socket"
    daemons = [start("hone-coordinator", "--listen", server)]
    daemons[0].announcement()
    daemons += [start("hone-builder"), start("hone-runner")]
    tune = hone.start("tune", *SMALL, "--trials", 40, "--json")
    assert any("best" in line for line in tune.stderr)
    for daemon in reversed(daemons):
        daemon.process.send_signal(signal.SIGTERM)
        assert daemon.process.wait() == 0
    for daemon in daemons:
        daemon.kill()
        daemon.start()
    job = json.loads(tune.communicate()[0])
    assert (tune.returncode, job["trials_done"], job["progress"][0]["failures"]) == (0, 40, [])


def test_a_hint_does_not_repeat_a_password(hone, postgres):
    url = postgres.url + "&password=swordfish"
    result = hone("tune", "softmax", "M=8", "N=40", "--trials", 1, "--db", url)
    assert "--db URL" in result.stdout
    assert "swordfish" not in result.stdout + result.stderr


def test_a_database_that_is_away_is_named(hone, start, postgres):
    coordinator = start("hone-coordinator", "--listen", "127.0.0.1:0", "--db", postgres.url)
    server = coordinator.announcement()
    postgres.control("stop")
    assert "PostgreSQL" in hone.refusal("jobs", "--server", server, status=1)
    assert "PostgreSQL" in hone.refusal("jobs", "--db", postgres.url, status=1)
    postgres.control("start")
    wait_until(lambda: hone("jobs", "--server", server, status=None).returncode == 0, "it is back")


def test_an_address_that_is_not_loopback_needs_credentials(hone):
    command = [BIN / "hone-coordinator", "--listen", "0.0.0.0:0", "--db", hone.folder]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "--credentials" in result.stderr


def test_a_secured_cluster_tunes_and_logs_no_token(hone, start, keys):
    flags = ("--listen", "127.0.0.1:0", "--credentials", keys)
    coordinator = start("hone-coordinator", *flags)
    server = coordinator.announcement()
    tokens = {path.stem: path.read_text().strip() for path in keys.glob("*.token")}
    hone.env |= {"HONE_SERVER": server, "HONE_TLS_CA": str(keys / "server.crt")}

    hone.env["HONE_TOKEN"] = tokens["worker"]
    start("hone-builder", "--server", server)
    start("hone-runner", "--server", server)
    assert "submitter" in hone.refusal("tune", *SMALL, status=1)
    hone.env["HONE_TOKEN"] = tokens["submitter"]
    assert hone.json("tune", *SMALL, "--trials", 2)[0]["trials_done"] == 2

    log = (hone.folder / "daemons.log").read_text()
    assert "runner joined" in log
    assert not any(token in log for token in tokens.values())
