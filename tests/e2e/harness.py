"""Runs hone's programs the way that users and operators do."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("HONE_BIN", ROOT / "build" / "bin")).resolve()

# Long enough for a loaded machine; it only turns a hang into a failure.
TIMEOUT_SECONDS = 300

# A workload whose trials are quick, and whose space no test uses up.
SMALL = ("matmul", "M=24", "N=40", "K=16")


def wait_until(condition, what):
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return value


def resident_bytes():
    """The memory that this process has in use."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


class Hone:
    """The `hone` command, with `folder` as its working directory and a database of its own."""

    def __init__(self, folder, server=None):
        self.folder = Path(folder)
        self.bin = BIN
        self.user = None
        self.prefix = []  # A program that starts the command.
        self.temporary = self.folder / "tmp"
        self.temporary.mkdir(parents=True, exist_ok=True)
        self.env = {k: v for k, v in os.environ.items() if k not in ("HONE_SERVER", "HONE_DB")}
        self.env["TMPDIR"] = str(self.temporary)
        self.env["XDG_DATA_HOME"] = str(self.folder / "data")
        self.env["HONE_CACHE_DIR"] = str(self.folder / "cache")
        self.env["HONE_LOCK_DIR"] = str(self.folder)
        if server:
            self.env["HONE_SERVER"] = server

    def __call__(self, *args, status=0, stdin=""):
        """Runs a command to its end. Fails unless it exits with `status`; None accepts any."""
        result = subprocess.run(
            [*self.prefix, self.bin / "hone", *map(str, args)],
            cwd=self.folder,
            env=self.env,
            user=self.user,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        assert status in (None, result.returncode), (
            f"hone {' '.join(map(str, args))} exited {result.returncode}, not {status}\n"
            f"{result.stdout}{result.stderr}"
        )
        return result

    def json(self, *args):
        """The objects that a command prints with --json."""
        return json_lines(self(*args, "--json").stdout)

    def refusal(self, *args, status=2, stdin=""):
        """What a command that must fail says."""
        return self(*args, status=status, stdin=stdin).stderr

    def start(self, *args, program="hone"):
        """Starts a command in a session of its own, whose id is the process's."""
        return subprocess.Popen(
            [*self.prefix, self.bin / program, *map(str, args)],
            cwd=self.folder,
            env=self.env,
            user=self.user,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def processes(self):
        """The name of each live process that these commands started, by its id."""
        mark = f"TMPDIR={self.temporary}".encode()
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (process / "environ").read_bytes().split(b"\0"):
                    found[int(process.name)] = (process / "comm").read_text().strip()
        return found

    def write(self, name, text):
        """Writes a file in the working directory and returns its name."""
        (self.folder / name).write_bytes(text.encode())
        return name


class Cluster:
    """A coordinator on loopback, and the workers that a test adds, as separate processes."""

    def __init__(self, folder, *flags):
        self.folder = Path(folder)
        self.processes = []
        self.database = self.folder / "cluster.db"
        self.coordinator = self._start(
            "hone-coordinator", "--listen", "127.0.0.1:0", "--db", self.database, *flags
        )
        self.address = self.coordinator.stdout.readline().split()[-1]
        if "--http" in flags:
            self.url = self.coordinator.stdout.readline().split()[-1]
        self.hone = Hone(self.folder, server=self.address)

    def add_builder(self, *args):
        return self._add_worker("hone-builder", *args)

    def add_runner(self, *args):
        return self._add_worker("hone-runner", *args)

    def stop(self):
        """The coordinator must end cleanly, unless the test has ended it."""
        for process in self.processes[1:]:
            process.kill()
            process.communicate()
        running = self.coordinator.poll() is None
        self.coordinator.terminate()
        try:
            self.coordinator.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            self.coordinator.kill()
        assert self.coordinator.returncode == 0 or not running

    def _add_worker(self, program, *args):
        before = len(self.hone.json("runners"))
        process = self._start(program, "--server", self.address, *args)
        wait_until(lambda: len(self.hone.json("runners")) > before, f"{program} has joined")
        return process

    def _start(self, program, *args):
        with (self.folder / f"{program}.log").open("a") as log:
            process = subprocess.Popen(
                [BIN / program, *map(str, args)],
                env=os.environ | {"HONE_LOCK_DIR": str(self.folder)},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.processes.append(process)
        return process
