"""Jobs outlive the failure of any part of a cluster."""

import contextlib
import os
import random
import signal
import socket
import threading
import time

import pytest
from harness import SMALL, json_lines, wait_until

JOB_TRIALS = 48


class Relay:
    """Passes connections from a port on loopback to a Unix socket, until they are cut."""

    def __init__(self, path):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = []
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=(str(path),), daemon=True).start()

    def cut(self):
        ends, self._open = self._open, []
        self._hang_up(*ends)

    def close(self):
        self._hang_up(self._listener)
        self._listener.close()

    def _accept(self, path):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                far.connect_ex(path)
                self._open += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with source, contextlib.suppress(OSError):
            try:
                while data := source.recv(1 << 16):
                    sink.sendall(data)
            finally:
                self._hang_up(source, sink)

    @staticmethod
    def _hang_up(*ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay():
    """Makes a relay to a Unix socket."""
    with contextlib.ExitStack() as stack:
        yield lambda path: stack.enter_context(contextlib.closing(Relay(path)))


class Jobs:
    """Keeps one job running, with a watcher, and remembers every trial that was acknowledged."""

    def __init__(self, hone):
        self.hone = hone
        self.finished = 0
        self.acknowledged = {}
        self._submit()

    def await_progress(self):
        """Returns in mid-job, after a trial more has been stored."""
        before = len(self.acknowledged)
        while len(self.acknowledged) == before or self._stored == JOB_TRIALS:
            if self._stored == JOB_TRIALS:
                self.finish()
                self._submit()
            assert self.watch.poll() in (None, 0), self.watch.communicate()
            wait_until(self._has_advanced, "a trial more is stored")

    def finish(self):
        output, errors = self.watch.communicate()
        assert self.watch.returncode == 0, errors
        (job,) = json_lines(output)
        assert (job["state"], job["trials_done"]) == ("JOB_STATE_DONE", JOB_TRIALS)
        records = wait_until(self._records, "the records can be read")
        assert len(records) == len({record["schedule"] for record in records}) == JOB_TRIALS
        self.finished += 1

    def _submit(self):
        workload = (*SMALL[:-1], f"K={16 + self.finished}")
        flags = ("--trials", JOB_TRIALS, "--search", "random", "--detach")
        self.id = self.hone("tune", *workload, *flags).stdout.strip()
        self.watch = self.hone.start("watch", self.id, "--json")
        self.watch.stderr.readline()
        self._stored = 0

    def _has_advanced(self):
        before = self._stored
        self._records()
        return self._stored > before

    def _records(self):
        result = self.hone("records", "--job", self.id, "--json", status=None)
        if result.returncode != 0:
            return []
        records = json_lines(result.stdout)
        assert len(records) >= self._stored
        self._stored = len(records)
        self.acknowledged |= {record["id"]: record["schedule"] for record in records}
        return records


def test_jobs_outlive_faults_with_exactly_their_trials(hone, start, postgres, relay):
    """HONE_FAULTS and HONE_SEED choose a longer run, in which a freeze may outlast every lease."""
    rng = random.Random(int(os.environ.get("HONE_SEED", "1")))
    to_database = relay(postgres.folder / ".s.PGSQL.5432")
    url = f"postgresql://hone@127.0.0.1:{to_database.port}/postgres"
    sockets = [hone.folder / "a", hone.folder / "b"]
    coordinators = [
        start("hone-coordinator", "--listen", f"unix:{s}", "--db", url) for s in sockets
    ]
    for coordinator in coordinators:
        coordinator.announcement()
    relays = [relay(path) for path in sockets]
    addresses = [f"127.0.0.1:{each.port}" for each in relays]
    hone.env["HONE_SERVER"] = ",".join(addresses)
    builder, runner = start("hone-builder"), start("hone-runner")

    def leader():
        leads = hone("runners", "--server", addresses[0], status=None).returncode == 0
        return coordinators[0 if leads else 1]

    def kill(*daemons):
        for daemon in daemons:
            daemon.kill()
        for daemon in daemons:
            daemon.start()

    def freeze(daemon):
        daemon.process.send_signal(signal.SIGSTOP)
        time.sleep(rng.choice([0.2, 0.5, 2, 13]) if count > len(kinds) else 0.2)
        daemon.process.send_signal(signal.SIGCONT)

    kinds = {
        "kill the builder": lambda: kill(builder),
        "kill the runner": lambda: kill(runner),
        "kill the leader": lambda: kill(leader()),
        "kill both coordinators": lambda: kill(*coordinators),
        "restart PostgreSQL": lambda: postgres.control("restart"),
        "cut the database's connections": to_database.cut,
        "cut the coordinators' connections": lambda: [each.cut() for each in relays],
        "freeze the builder": lambda: freeze(builder),
        "freeze the runner": lambda: freeze(runner),
        "freeze the leader": lambda: freeze(leader()),
    }
    count = int(os.environ.get("HONE_FAULTS", len(kinds)))
    faults = [*kinds, *rng.choices([*kinds], k=count - len(kinds))]
    rng.shuffle(faults)

    jobs = Jobs(hone)
    for fault in faults:
        jobs.await_progress()
        print(fault, flush=True)
        kinds[fault]()
    jobs.await_progress()
    jobs.finish()
    records = hone.json("records")
    assert len(records) == jobs.finished * JOB_TRIALS
    assert {record["id"]: record["schedule"] for record in records} == jobs.acknowledged
    print(f"{len(faults)} faults, {jobs.finished} jobs, {len(records)} trials")


def test_a_standby_takes_over_from_a_frozen_leader(hone, start, postgres):
    leader = start("hone-coordinator", "--listen", "127.0.0.1:0", "--db", postgres.url)
    first = leader.announcement()
    standby = start("hone-coordinator", "--listen", "127.0.0.1:0", "--db", postgres.url)
    second = standby.announcement()
    assert "standing by" in hone.refusal("jobs", "--server", second, status=1)
    both = f"{first},{second}"
    tune = hone.start("tune", *SMALL, "--trials", 3, "--server", both, "--json")
    assert any("waiting for" in line for line in tune.stderr)

    leader.process.send_signal(signal.SIGSTOP)
    frozen = time.monotonic()
    start("hone-builder", "--server", both)
    start("hone-runner", "--server", both)
    wait_until(lambda: hone("jobs", "--server", second, status=None).returncode == 0, "a takeover")
    print(f"the standby took over in {time.monotonic() - frozen:.1f} s")
    assert json_lines(tune.communicate()[0])[0]["trials_done"] == 3
    leader.process.send_signal(signal.SIGCONT)
    wait_until(lambda: hone("jobs", "--server", first, status=None).returncode == 1, "it yields")
