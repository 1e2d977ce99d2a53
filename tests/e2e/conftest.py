"""Fixtures for tests of whole programs, which are found in $HONE_BIN or build/bin."""

import importlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import BIN, ROOT, SMALL, Cluster, Hone

from bench.servers import Daemon, Postgres


def pytest_configure():
    # A shell's background jobs ignore Ctrl-C, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def hone(tmp_path):
    """The command with private services, run in `tmp_path` on an empty database."""
    return Hone(tmp_path)


@pytest.fixture
def other_user():
    """The command as the user `nobody`, in a folder that all users may write."""
    if os.geteuid() != 0:
        pytest.skip("only root can start a process as another user")
    with tempfile.TemporaryDirectory() as folder:
        hone = Hone(folder)
        hone.user = "nobody"
        hone.bin = shutil.copytree(BIN, hone.folder / "bin")
        for path in (hone.folder, hone.temporary):
            path.chmod(0o777)
        yield hone


@pytest.fixture
def empty_cluster(tmp_path_factory):
    """A coordinator with no workers; `empty_cluster.hone` is the command, pointed at it."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.stop()


@pytest.fixture
def cluster(empty_cluster):
    """A coordinator with one builder and one runner, which is called `first`."""
    empty_cluster.add_builder()
    empty_cluster.add_runner("--name", "first")
    return empty_cluster


@pytest.fixture
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder), durable=False)
        yield server
        server.control("stop")


@pytest.fixture
def start(hone):
    """Starts a daemon in the environment of `hone`. It is killed when the test ends."""
    daemons = []

    def start_daemon(program, *args):
        daemons.append(Daemon(hone.folder / "daemons.log", hone.env, BIN / program, *args))
        return daemons[-1]

    yield start_daemon
    for daemon in daemons:
        daemon.kill()


@pytest.fixture(scope="session")
def tuned(tmp_path_factory):
    """The command on a database with one job of six trials of SMALL. Tests add no records to it."""
    hone = Hone(tmp_path_factory.mktemp("tuned"))
    hone("tune", *SMALL, "--trials", 6)
    return hone


@pytest.fixture
def serve(tmp_path):
    """Starts a coordinator with --http and further flags. Those of one test share a database."""
    started = []

    def start(*flags, http="127.0.0.1:0"):
        started.append(Cluster(tmp_path, "--http", http, *flags))
        return started[-1]

    yield start
    for cluster in started:
        cluster.stop()


@pytest.fixture
def keys(tmp_path):
    """A folder for --credentials."""
    folder = tmp_path / "keys"
    subprocess.run([BIN / "hone-coordinator", "make-credentials", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A folder with the Python package, which pip has built without the programs."""
    folder = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    client_only = "--config-settings=cmake.define.HONE_PROGRAMS=OFF"
    subprocess.run([*pip, client_only, "--no-compile", "--target", folder, ROOT], check=True)
    return folder


@pytest.fixture
def package(site, hone, monkeypatch):
    """The Python package, in the folder and on the database of `hone`, whose children find it."""
    hone.env |= {"HONE_BIN": str(BIN), "PYTHONPATH": str(site)}
    for name in ["HONE_SERVER", "HONE_DB"]:
        monkeypatch.delenv(name, raising=False)
    for name in ["HONE_BIN", "HONE_CACHE_DIR", "HONE_LOCK_DIR", "TMPDIR", "XDG_DATA_HOME"]:
        monkeypatch.setenv(name, hone.env[name])
    monkeypatch.chdir(hone.folder)
    monkeypatch.syspath_prepend(site)
    return importlib.import_module("hone")
