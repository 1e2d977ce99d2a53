"""The installed `hone` command, which starts private services and reads ONNX models."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
import warnings
from collections.abc import Sequence

from hone.errors import BadInputError, HoneError, NotInstalledError

_BAD_INPUT_EXIT = 2

_HOW_TO_INSTALL = """\
hone's programs are not in {places}. This package needs them for ONNX models, and whenever no
cluster is given by server= or $HONE_SERVER. To install them, do one of these:
  sudo apt install ./hone_*.deb
  tar -xf hone-*.tar.xz, and add its bin folder to $PATH or set $HONE_BIN to it
  in hone's repository: ./dev build && cmake --install build --prefix ~/.local
`./dev package` makes the first two; see docs/installing.md."""


def _find() -> str:
    folder = os.environ.get("HONE_BIN")
    # The last is this environment's own folder, which is not on $PATH unless it is activated.
    path = folder or os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    # Not `hone` itself: other software has that name too.
    coordinator = shutil.which("hone-coordinator", path=path)
    program = coordinator and shutil.which("hone", path=os.path.dirname(coordinator))
    if not program:
        places = f"$HONE_BIN ({folder})" if folder else "$PATH"
        raise NotInstalledError(_HOW_TO_INSTALL.format(places=places))
    return program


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
        warnings.warn(result.stderr.decode(errors="replace").strip(), stacklevel=5)
    return result.stdout.splitlines()


class PrivateServices:
    """Runs `hone serve`. Its services end when this is closed, and when this process dies."""

    def __init__(self, db: str | None, flags: Sequence[str]) -> None:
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
            warnings.warn(warning.decode(errors="replace").strip(), stacklevel=6)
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
