"""Commands harm no file of the user's: no input, and no database."""

import contextlib
import os
import resource
import shutil
import sqlite3
import stat

import numpy as np
import onnx
import pytest
from harness import ROOT, SMALL, wait_until

DOUBLE = "input X: f32[3]\noutput Y[i:3] = 2 * X[i]\n"
RELEASED = ROOT / "tests/released/37c0904"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def run(hone):
    """The start of a command that runs DOUBLE."""
    np.save(hone.folder / "x.npy", np.ones(3, np.float32))
    return ("run", hone.write("w.hone", DOUBLE), "--input", "X=x.npy")


@pytest.mark.parametrize("output", ["./w.hone", "x.npy", "link", "hard", "tmp/../s.txt"])
def test_an_output_never_replaces_an_input(hone, run, output):
    (hone.folder / "link").symlink_to("x.npy")
    (hone.folder / "hard").hardlink_to(hone.folder / "w.hone")
    schedule = hone.write("s.txt", "version 1\n")
    before = contents(hone.folder)
    assert "reads that file" in hone.refusal(*run, "--schedule", schedule, f"--output=Y={output}")
    assert before.items() <= contents(hone.folder).items()


def test_a_library_never_replaces_a_models_external_data(hone):
    external = {"save_as_external_data": True, "location": "net.weights", "size_threshold": 0}
    onnx.save(onnx.load(RELEASED / "net.onnx"), hone.folder / "net.onnx", **external)
    before = contents(hone.folder)
    assert "reads that file" in hone.refusal("build", "net.onnx", "batch=2")
    assert before.items() <= contents(hone.folder).items()
    assert not list(hone.folder.glob("lib*"))


@pytest.mark.parametrize("suffix", ["", "-wal"])
def test_a_report_never_replaces_the_database(empty_cluster, suffix):
    hone, database = empty_cluster.hone, empty_cluster.database
    job = hone("tune", *SMALL, "--detach").stdout.strip()
    for where in ((), ("--db", database)):
        assert "database" in hone.refusal("report", job, "-o", f"{database}{suffix}", *where)
    assert job in hone("jobs", "--db", database).stdout


def test_an_output_is_synced_before_it_is_renamed_and_keeps_the_mode(hone, run):
    (hone.folder / "y.npy").touch()
    (hone.folder / "y.npy").chmod(0o640)
    hone.prefix = ["strace", "-y", "-o", "calls", "-e", "trace=fsync,/rename", "-e", "signal=none"]
    hone(*run, "--output", "Y=y.npy")
    assert mode_of(hone.folder / "y.npy") == 0o640
    calls = (hone.folder / "calls").read_text().splitlines()[:3]
    assert [(call[:5], ".partial" in call) for call in calls] == [
        ("fsync", True),
        ("renam", True),
        ("fsync", False),
    ]


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE notes (text); INSERT INTO notes VALUES (1)",
        "CREATE TABLE schema_version (version); INSERT INTO schema_version VALUES (1)",
        "PRAGMA application_id = 77",
        "PRAGMA user_version = 1",
    ],
)
def test_another_programs_database_is_refused_and_left_alone(hone, script):
    with contextlib.closing(sqlite3.connect(hone.folder / "app.db")) as database:
        database.executescript(script)
    before = contents(hone.folder)
    for command in (("jobs",), ("tune", *SMALL, "--trials", 1)):
        assert "another program's" in hone.refusal(*command, "--db", "app.db")
    assert contents(hone.folder) == before


def test_a_command_that_only_reads_makes_no_database(hone, run, package):
    typo = ("--db", "new/typo.db")
    for command in ("jobs", "records", "targets", "watch a", "cancel a", "report a"):
        assert "no database 'new/typo.db'" in hone.refusal(*command.split(), *typo)
    for command in (("best", *SMALL), ("build", *SMALL, "--strict")):
        assert "no database 'new/typo.db'" in hone.refusal(*command, *typo, status=3)
    assert "no database 'new/typo.db'" in hone(*run, "--output", "Y=y.npy", *typo).stderr
    with pytest.raises(package.BadInputError, match="no database"):
        package.records(db=typo[1])
    with pytest.raises(package.NoRecordError), pytest.warns(UserWarning, match="no database"):
        package.best(DOUBLE, db=typo[1])
    assert not (hone.folder / "new").exists()
    assert not list(hone.temporary.iterdir())


def test_a_new_database_is_private_and_its_name_is_only_a_name(hone):
    name = "lr=0.1/a%20b?c#.db"
    hone("import", "-", "--db", name)
    assert mode_of(hone.folder / name) == 0o600


@pytest.mark.parametrize("folder_mode", [0o555, 0o777])
def test_a_database_that_cannot_be_written_can_be_read(other_user, folder_mode):
    folder = other_user.folder / "shared"
    folder.mkdir()
    shutil.copy(RELEASED / "hone.db", folder)
    folder.chmod(folder_mode)
    before = contents(folder)
    other_user.env["HONE_DB"] = "shared/hone.db"
    records = other_user.json("records")
    assert len(records) == 21
    workload = ("matmul", "M=30", "N=40", "K=24", "--target", records[0]["target"])
    assert other_user.json("build", *workload)[0]["record"]["confirmed"]
    assert "readonly" in other_user.refusal("tune", *SMALL, status=1)
    assert contents(folder) == before


def test_a_reader_sees_what_is_still_in_the_write_ahead_log(hone, other_user, start):
    database = other_user.folder / "h.db"
    database.touch(0o644)
    coordinator = start("hone-coordinator", "--listen", "127.0.0.1:0", "--db", database)
    job = hone("tune", *SMALL, "--detach", "--server", coordinator.announcement()).stdout.strip()
    assert job in other_user("jobs", "--db", database).stdout
    coordinator.kill()
    os.remove(f"{database}-shm")
    assert job in other_user("jobs", "--db", database).stdout


def test_a_clusters_job_waits_while_the_disk_is_full(hone, start):
    # Python ignores SIGXFSZ, so under this launcher a write past the limit only fails.
    launcher = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
    hone.prefix = ["/usr/bin/python3", "-c", launcher]
    with hone.start("--listen", "127.0.0.1:0", program="hone-coordinator") as coordinator:
        try:
            hone.prefix = []
            hone.env["HONE_SERVER"] = coordinator.stdout.readline().split()[-1]
            tune = hone.start("tune", *SMALL, "--trials", 3, "--json")
            wait_until(lambda: hone.json("jobs"), "the job is there")
            unlimited = resource.RLIM_INFINITY
            room = (hone.folder / "data/hone/hone.db-wal").stat().st_size
            resource.prlimit(coordinator.pid, resource.RLIMIT_FSIZE, (room, unlimited))
            start("hone-builder")
            start("hone-runner")
            assert any("standing by" in line for line in coordinator.stderr)
            resource.prlimit(coordinator.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
            output, errors = tune.communicate()
            assert tune.returncode == 0, errors
            assert "JOB_STATE_DONE" in output
        finally:
            coordinator.kill()
