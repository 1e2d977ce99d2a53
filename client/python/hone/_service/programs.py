"""The installed `hone` command, which starts private services and reads ONNX models."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence

from hone._warn import warn
from hone.errors import BadInputError, HoneError, NotInstalledError

_BAD_INPUT_EXIT = 2
_BUNDLED = os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin")

_HOW_TO_INSTALL = """\
They are needed for ONNX models, and whenever no
cluster is given by server= or $HONE_SERVER. To install them, do one of these:
  pip install ./hone_tuner-*.whl
  sudo apt install ./hone_*.deb
  tar -xf hone-*.tar.xz, and add its bin folder to $PATH or set $HONE_BIN to it
`./dev package` makes all three; see docs/installing.md."""


def _find() -> str:
    folder = os.environ.get("HONE_BIN")
    # The last is this environment's own folder, which is not on $PATH unless it is activated.
    path = folder or os.pathsep.join([_BUNDLED, *os.get_exec_path(), sysconfig.get_path("scripts")])
    # Not `hone` itself: other software has that name too.
    coordinator = shutil.which("hone-coordinator", path=path)
    program = coordinator and shutil.which("hone", path=os.path.dirname(coordinator))
    if not program:
        cause = (
            f"hone's programs are not in $HONE_BIN ({folder})."
            if folder
            else "hone's programs are neither in this package nor on $PATH."
        )
        raise NotInstalledError(f"{cause} {_HOW_TO_INSTALL}")
    return program


def identity() -> list[object]:
    """Returns a value that changes when the programs do, or what they compile with."""
    folder = os.path.dirname(os.path.realpath(_find()))
    files = [os.path.join(folder, name) for name in ("hone", "hone-coordinator", "hone-builder")]
    states = [os.stat(file) for file in files if os.path.exists(file)]
    variables = [os.environ.get(name) for name in ("CC", "CXX", "HONE_NVRTC")]
    return [folder, *((s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in states), *variables]


def _failure(status: int, output: bytes) -> HoneError:
    message = output.decode(errors="replace").strip().removeprefix("hone: ")
    kind = BadInputError if status == _BAD_INPUT_EXIT else HoneError
    return kind(message or f"the hone command ended with status {status}")


def run(arguments: Sequence[str]) -> list[bytes]:
    """Runs a command, and returns the lines that it prints."""
    result = subprocess.run(
        [_find(), *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if result.returncode != 0:
        raise _failure(result.returncode, result.stderr)
    if result.stderr:
        warn(result.stderr.decode(errors="replace").strip())
    return result.stdout.splitlines()


class PrivateServices:
    """Runs `hone serve`. Its services end when this is closed, and when this process dies."""

    def __init__(self, db: str, flags: Sequence[str]) -> None:
        command = [_find(), "serve", *flags]
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            command,
            # Not a flag, since other users can read those and a URL may hold a password.
            env={**os.environ, "HONE_SERVER": ""} | ({"HONE_DB": db} if db else {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,  # Ctrl-C is for Python, which then needs them to end the job.
        )

    def await_start(self) -> tuple[str, int]:
        """Returns the coordinator's address, and how many workers will join it."""
        assert self._process.stdout is not None
        address, _, workers = self._process.stdout.readline().decode().rpartition(" ")
        if not address:
            raise self.failure() or HoneError("the private services gave no address")
        # Any warning came before the address. Reading must not move the offset that they write at.
        if warning := os.pread(self._errors.fileno(), 1 << 16, 0):
            warn(warning.decode(errors="replace").strip())
        return address, int(workers)

    def failure(self) -> HoneError | None:
        """Returns why the services have ended, or None if they still run after a short wait."""
        try:
            status = self._process.wait(timeout=6)
        except subprocess.TimeoutExpired:
            return None
        self._errors.seek(0)
        return _failure(status, self._errors.read())

    def close(self) -> None:
        # Closing its input would not do: a forked child may hold that too.
        with self._errors, self._process:
            self._process.terminate()
