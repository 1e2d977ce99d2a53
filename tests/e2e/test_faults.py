"""Coordinators as an operator runs them: with PostgreSQL, a standby, credentials and faults."""

import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness import BIN, SMALL, Hone, wait_until


class Postgres:
    """A server of its own, on a Unix socket in a temporary folder."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.chmod(0o777)
        self.bin = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
        self.url = f"postgresql://hone@/postgres?host={folder}"
        self._run("initdb", "--no-sync", "--auth=trust", "--username=hone", "--no-locale", "data")
        self.control("start")

    def control(self, action):
        options = f"--options=-k {self.folder} -h '' -F"
        self._run("pg_ctl", "--pgdata=data", "--log=log", "--mode=immediate", options, action)

    def _run(self, program, *args):
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        command = [self.bin / program, *args]
        subprocess.run(command, cwd=self.folder, user=user, stdout=subprocess.DEVNULL, check=True)


class Daemon:
    def __init__(self, hone, program, *args):
        self.hone = hone
        self.command = [BIN / program, *map(str, args)]
        self.start()

    def start(self):
        with (self.hone.folder / "daemons.log").open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.hone.env, stdout=subprocess.PIPE, stderr=log, text=True
            )

    def announcement(self):
        """The address at the end of the next line that it prints."""
        return self.process.stdout.readline().split()[-1]

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


@pytest.fixture
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        yield server
        server.control("stop")


@pytest.fixture
def start(hone):
    """Starts a daemon that is killed when the test ends."""
    daemons = []
    yield lambda *args: daemons.append(Daemon(hone, *args)) or daemons[-1]
    for daemon in daemons:
        daemon.kill()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def test_a_job_outlives_faults_with_exactly_its_trials(hone, start, postgres, tmp_path):
    """HONE_FAULTS and HONE_SEED choose a longer run; each kind of fault comes at least once."""
    rng = random.Random(int(os.environ.get("HONE_SEED", "1")))
    addresses = [free_address(), free_address()]
    coordinators = [
        start("hone-coordinator", "--listen", address, "--db", postgres.url)
        for address in addresses
    ]
    assert [daemon.announcement() for daemon in coordinators] == addresses
    server = hone.env["HONE_SERVER"] = ",".join(addresses)
    builder = start("hone-builder", "--server", server)
    runner = start("hone-runner", "--server", server)

    def restart(*daemons):
        for daemon in daemons:
            daemon.kill()
            daemon.start()

    def freeze():
        daemon = rng.choice([builder, runner, *coordinators])
        daemon.process.send_signal(signal.SIGSTOP)
        time.sleep(rng.uniform(0.1, 1))
        daemon.process.send_signal(signal.SIGCONT)

    kinds = [
        lambda: restart(builder),
        lambda: restart(runner),
        lambda: restart(*coordinators),
        lambda: postgres.control("restart"),
        freeze,
    ]
    count = int(os.environ.get("HONE_FAULTS", len(kinds)))
    faults = kinds + rng.choices(kinds, k=count - len(kinds))
    rng.shuffle(faults)

    trials = 30 * len(faults)
    job_id = hone("tune", *SMALL, "--trials", trials, "--detach").stdout.strip()
    shown = 0

    def has_advanced():
        nonlocal shown
        result = hone("records", "--json", status=None)
        if result.returncode != 0:
            return False
        before, shown = shown, len(result.stdout.splitlines())
        assert shown >= before
        return shown > before or shown == trials

    for fault in faults:
        wait_until(has_advanced, "the job has gone on")
        fault()
    wait_until(has_advanced, "the job has gone on")
    (job,) = hone.json("watch", job_id)
    records = hone.json("records")
    assert (job["state"], job["trials_done"]) == ("JOB_STATE_DONE", trials)
    assert len(records) == len({record["schedule"] for record in records}) == trials

    local = Hone(tmp_path / "local")
    export = hone("records", "--json").stdout
    local("import", local.write("export.jsonl", export))
    assert local("records", "--json").stdout == export
    assert local.json("best", *SMALL) == hone.json("best", *SMALL)


def test_a_standby_takes_over_from_a_frozen_leader(hone, start, postgres):
    leader = start("hone-coordinator", "--listen", "127.0.0.1:0", "--db", postgres.url)
    first = leader.announcement()
    standby = start("hone-coordinator", "--listen", "127.0.0.1:0", "--db", postgres.url)
    second = standby.announcement()
    assert "standing by" in hone.refusal("jobs", "--server", second, status=1)
    job_id = hone("tune", *SMALL, "--trials", 3, "--detach", "--server", first).stdout.strip()

    leader.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: hone("jobs", "--server", second, status=None).returncode == 0, "a takeover")
    leader.process.send_signal(signal.SIGCONT)
    wait_until(lambda: hone("jobs", "--server", first, status=None).returncode == 1, "it yields")
    both = f"{first},{second}"
    start("hone-builder", "--server", both)
    start("hone-runner", "--server", both)
    assert hone.json("watch", job_id, "--server", both)[0]["trials_done"] == 3


def test_an_address_that_is_not_loopback_needs_credentials(hone):
    command = [BIN / "hone-coordinator", "--listen", "0.0.0.0:0", "--db", hone.folder]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "--credentials" in result.stderr


def test_a_secured_cluster_tunes_and_logs_no_token(hone, start):
    keys = hone.folder / "keys"
    subprocess.run([BIN / "hone-coordinator", "make-credentials", keys], check=True)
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
