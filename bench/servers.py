"""PostgreSQL and hone's daemons as processes of their own, for benchmarks and tests."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.hone import run_json
from bench.rows import BIN, BenchError

PATIENCE_SECONDS = 120


class Postgres:
    """A server on a Unix socket in `folder`, where it finds or makes its data."""

    def __init__(self, folder: Path, durable: bool = True):
        self.folder = folder.resolve()
        self.folder.chmod(0o777)
        self.url = f"postgresql://hone@/postgres?host={self.folder}"
        self._bin = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
        self._options = f"--options=-k {self.folder} -h '' -c fsync={durable}"
        if not (self.folder / "data").exists():
            self._run("initdb", "--no-sync", "--auth=trust", "-Uhone", "--no-locale", "data")
        self.control("start")

    def control(self, action: str, mode: str = "immediate") -> None:
        """Does "start", "stop" or "restart". By default it stops as in a crash."""
        self._run("pg_ctl", "--pgdata=data", "--log=log", f"--mode={mode}", self._options, action)

    def sql(self, statements: str) -> list[str]:
        """The rows that they give."""
        return self._run("psql", "-XAtq", "-d", self.url, "-c", statements).splitlines()

    def pid(self) -> int:
        return int((self.folder / "data" / "postmaster.pid").read_text().split()[0])

    def _run(self, program: str, *words: str) -> str:
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        command = [str(self._bin / program), *words]
        return subprocess.check_output(command, cwd=self.folder, user=user, text=True)


class Daemon:
    """A program that runs until it is killed, with its standard error added to `log`."""

    def __init__(self, log: Path, environment: Mapping[str, str], program: Path, *words: object):
        self._log = log
        self._environment = environment
        self._command = [str(word) for word in (program, *words)]
        self.start()

    def start(self) -> None:
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, env=self._environment, stdout=subprocess.PIPE, stderr=log, text=True
            )

    def announcement(self) -> str:
        """The address at the end of the next line that it prints."""
        assert self.process.stdout
        words = self.process.stdout.readline().split()
        if not words:
            raise BenchError(f"{self._command[0]} did not start:\n{self._log.read_text()}")
        return str(words[-1])

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        assert self.process.stdout
        self.process.stdout.close()


class Cluster:
    """A coordinator on PostgreSQL. Leaving `stack` ends it, and whatever is started beside it."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack):
        self._folder = folder
        self._stack = stack
        self.postgres = Postgres(folder)
        stack.callback(self.postgres.control, "stop", "fast")
        flags = ("--listen", "127.0.0.1:0", "--db", self.postgres.url)
        self.coordinator = self.start(BIN / "hone-coordinator", *flags)
        self.address = self.coordinator.announcement()

    def start(self, program: Path, *words: object) -> Daemon:
        environment = os.environ | {"HONE_LOCK_DIR": str(self._folder)}
        daemon = Daemon(self._folder / "daemons.log", environment, program, *words)
        self._stack.callback(daemon.kill)
        return daemon

    def hone(self, command: str, *words: object) -> list[dict[str, Any]]:
        return run_json((), command, *words, "--server", self.address)


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting until {what}")
        time.sleep(0.2)


@dataclass
class Usage:
    """Of a process and its live descendants."""

    processes: int = 0
    threads: int = 0
    descriptors: int = 0
    megabytes: float = 0  # Resident.
    peak_megabytes: float = 0
    cpu_seconds: float = 0


def _family(pid: int) -> Iterator[Path]:
    folder = Path("/proc", str(pid))
    yield folder
    for children in folder.glob("task/*/children"):
        with contextlib.suppress(OSError):  # The thread has ended.
            for child in children.read_text().split():
                yield from _family(int(child))


def usage_of(pid: int) -> Usage:
    usage = Usage()
    for folder in _family(pid):
        with contextlib.suppress(OSError):  # The process has ended.
            lines = (folder / "status").read_text().splitlines()
            status = {name: value.split() for name, value in (line.split(":", 1) for line in lines)}
            user, system = (folder / "stat").read_text().rsplit(")", 1)[1].split()[11:13]
            usage.processes += 1
            usage.threads += int(status["Threads"][0])
            usage.megabytes += int(status.get("VmRSS", "0")[0]) * 1024 / 1e6
            usage.peak_megabytes += int(status.get("VmHWM", "0")[0]) * 1024 / 1e6
            usage.cpu_seconds += (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
            usage.descriptors += len(os.listdir(folder / "fd"))
    return usage
