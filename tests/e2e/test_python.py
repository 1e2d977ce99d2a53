"""The Python package's functions, on private services and on clusters."""

import datetime
import signal
import subprocess
import sys

import numpy as np
import pytest
from harness import BIN, TIMEOUT_SECONDS, wait_until
from manual import examples

SIZE = {"M": 24, "N": 40, "K": 16}
DOUBLE = "input X: f32[8]\noutput Y[i:8] = 2 * X[i]\n"


def start_python(hone, program):
    return subprocess.Popen(
        [sys.executable, "-W", "error", "-c", program],
        env=hone.env,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def test_the_manuals_examples_run(package, hone):
    program = "".join(examples("python.md", "python")).replace("trials=20", "trials=3")
    python = start_python(hone, program)
    _, errors = python.communicate(timeout=TIMEOUT_SECONDS)
    assert python.returncode == 0, errors
    assert "100%" in errors
    assert "3 trials, best " in errors
    assert not hone.processes()
    assert not list(hone.temporary.iterdir())


def test_it_reads_what_the_command_tuned(package, tuned):
    db = tuned.folder / "data/hone/hone.db"
    exported = tuned.json("records")
    rows = package.records("matmul", params=SIZE, db=db)
    assert {row["id"] for row in rows} == {record["id"] for record in exported}
    assert rows[0].keys() >= {"seconds", "outcome", "confirmed", "params", "samples", "message"}
    assert isinstance(rows[0]["create_time"], datetime.datetime)

    best = package.best("matmul", params=SIZE, db=db)
    kernel = package.load("matmul", params=SIZE, db=db, strict=True)
    assert best.confirmed
    assert kernel.origins[0].record.id == best.id
    # Names are no part of a workload.
    assert package.best("bik,bkj->bij", shapes=[(1, 24, 16), (1, 16, 40)], db=db).id == best.id


def test_a_miss(package):
    with pytest.raises(package.NoRecordError, match="no record"):
        package.best(DOUBLE)
    with pytest.warns(UserWarning, match="default schedule") as caught:
        assert package.load(DOUBLE).origins[0].is_default
    assert caught[0].filename == __file__


def test_a_file_as_windows_saves_it(package, hone):
    (clean,) = package.tasks(DOUBLE)
    for encoding in ["utf-8-sig", "latin-1"]:
        (hone.folder / "twice.hone").write_text("# \u00e9\n" + DOUBLE, encoding, newline="\r\n")
        assert package.tasks("twice.hone")[0].workload_key == clean.workload_key
    (hone.folder / "twice.hone").write_text(DOUBLE, "utf-16")
    with pytest.raises(package.BadInputError, match="UTF-8"):
        package.tasks("twice.hone")


def test_bad_input_names_its_cause(package, cluster, monkeypatch):
    monkeypatch.setenv("HONE_SERVER", cluster.address)
    for workload, keywords, cause in [
        ("matmull", {}, "matmul'"),
        ("matmul", {"params": {"Q": 1}}, "'Q'"),
        ("input X: f32[8]\noutput Y[i:9] = X[i]", {}, "2:19: the read"),
        ("missing.hone", {}, "No such file"),
        ("ij,jk->ik", {}, "needs shapes="),
        ("ij,jk->ik", {"shapes": [2, 3]}, "for each operand"),
        ("i->i", {"shapes": [(2,)], "dtype": np.complex64}, "complex64"),
        (DOUBLE, {"trials": 0}, "trials="),
        (DOUBLE, {"time": "30"}, "time="),
        (DOUBLE, {"cache": "hot"}, "cache="),
        (DOUBLE, {"search": "psychic"}, "psychic"),
        (DOUBLE, {"schedule": "Y: split q by 2"}, "'q'"),
        (DOUBLE, {"server": "nowhere"}, "HOST:PORT"),
    ]:
        with pytest.raises(package.BadInputError, match=cause):
            package.tune(workload, **keywords)
    with pytest.raises(TypeError, match="trails"):
        package.tune(DOUBLE, trails=3)


def test_private_services_give_their_own_reason(package, hone):
    with pytest.raises(package.HoneError, match="not a database"):
        package.records(db=hone.write("notes.txt", "These are only notes.\n" * 50))
    assert not hone.processes()


def test_without_the_programs_only_a_cluster_works(package, cluster, monkeypatch, tmp_path):
    monkeypatch.delenv("HONE_BIN")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(package.NotInstalledError, match="apt install"):
        package.tune(DOUBLE)

    job = package.tune(DOUBLE, trials=1, server=cluster.address, progress=False)
    kernel = package.load(DOUBLE, server=cluster.address)
    assert kernel.origins[0].record.job_id == job.id
    assert kernel(np.ones(8, np.float32)).tolist() == [2] * 8


def test_a_job_is_submitted_waited_for_listed_and_cancelled(package, empty_cluster):
    server = {"server": empty_cluster.address}
    with pytest.raises(package.BadInputError, match="submit needs server="):
        package.submit(DOUBLE)
    long = package.submit("matmul", params=SIZE, time="10m", **server)
    short = package.submit(DOUBLE, trials=1, **server)
    with pytest.raises(TimeoutError):
        package.wait(long, timeout=0.2, progress=False)
    assert [(job.id, job.HasField("end_time")) for job in package.jobs(**server)] == [
        (short.id, False),
        (long.id, False),
    ]
    assert package.cancel(long).HasField("end_time")
    with pytest.raises(package.JobError, match="cancelled"):
        package.wait(long.id, progress=False, **server)
    with pytest.raises(package.NoRecordError, match="no job"):
        package.wait("none", **server)

    empty_cluster.add_builder()
    empty_cluster.add_runner()
    assert package.wait(short, progress=False).trials_done == 1
    (best,) = package.bests("y FROM", **server)
    assert (best.name, best.job_id) == ("Y from X", short.id)


def test_tls_tokens_and_a_dead_standby(package, tmp_path):
    keys = tmp_path / "keys"
    coordinator = BIN / "hone-coordinator"
    subprocess.run([coordinator, "make-credentials", keys], check=True, capture_output=True)
    command = [coordinator, "--listen", "127.0.0.1:0", "--credentials", keys]

    def start():
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        return process, process.stdout.readline().split()[-1]

    def cluster(address, token):
        return package.Cluster(address, token=token, certificate=keys / "server.crt")

    ended, dead = start()
    ended.terminate()
    ended.communicate()
    reader = (keys / "reader.token").read_text()
    with pytest.raises(package.UnavailableError, match=dead):
        package.records(server=cluster(dead, reader))

    leader, address = start()
    try:
        assert package.records(server=cluster(f"{dead},{address}", reader)) == []
        with pytest.raises(package.AccessError):
            package.tune(DOUBLE, server=cluster(address, reader))
        with pytest.raises(package.AccessError):
            package.records(server=cluster(address, "wrong"))
        with pytest.raises(package.BadInputError, match="only sent over TLS"):
            package.records(server=package.Cluster(address, token=reader))
    finally:
        leader.kill()
        leader.communicate()


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_tuning_keeps_its_results_and_leaves_nothing(package, hone, end):
    python = start_python(hone, f"import hone; hone.tune('matmul', params={SIZE}, time='10m')")
    wait_until(lambda: any(row["confirmed"] for row in hone.json("records")), "there is a best")
    python.send_signal(end)
    _, errors = python.communicate(timeout=TIMEOUT_SECONDS)
    if end == signal.SIGINT:
        assert "KeyboardInterrupt" in errors
        assert "trials are kept" in errors
    wait_until(lambda: not hone.processes(), "the services have ended")
    assert package.best("matmul", params=SIZE).seconds > 0
    assert not list(hone.temporary.iterdir())
