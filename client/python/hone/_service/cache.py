"""A folder of files that `load` keeps, which any number of processes may share.

An entry is one file, which is renamed into place whole and never changed. Its key covers all that
its contents depend on. So there are no locks: a reader has an entry that is right or none at all,
and an entry that is open stays readable when another process removes it.
"""

import contextlib
import hashlib
import io
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path
from typing import BinaryIO

from hone._version import __version__
from hone._warn import warn
from hone.errors import BadInputError

_DEFAULT_MIB = 4096
_CHECKSUM_BYTES = 32
# A suffix marks a file that is being written, or whose writer died.
_ENTRY = re.compile(r"[0-9a-f]{64}\.hone(\.\w+)?")


def key_of(*parts: object) -> str:
    """Each part has a `repr` that is the same in every process."""
    return hashlib.sha256(ascii((__version__, parts)).encode()).hexdigest()


class Cache:
    """A cache that cannot be read or written is empty, and never a cause of failure."""

    def __init__(self, is_on: bool = True) -> None:
        self._limit_bytes = _limit_bytes() if is_on else 0
        self._folder = _private_folder() if self._limit_bytes else None
        self._reads = True
        self.was_hit = False

    @property
    def is_on(self) -> bool:
        return self._folder is not None

    def distrust(self) -> None:
        """Makes every later lookup miss, so that entries are made and written anew."""
        self._reads = self.was_hit = False

    def open(self, key: str) -> BinaryIO | None:
        """Opens what `copy_in` has stored."""
        if not (self._folder and self._reads):
            return None
        try:
            file = (self._folder / f"{key}.hone").open("rb")
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(file.fileno())  # The entry that was used longest ago goes first.
        self.was_hit = True
        return file

    def copy_in(self, key: str, source: BinaryIO) -> None:
        """Stores a file that has checksums of its own."""
        size = source.seek(0, os.SEEK_END)
        source.seek(0)
        if not self._folder or size > self._limit_bytes:
            return
        with contextlib.suppress(OSError):
            descriptor, partial = tempfile.mkstemp(prefix=f"{key}.hone.", dir=self._folder)
            try:
                with open(descriptor, "wb") as file:
                    shutil.copyfileobj(source, file, 1 << 20)
                os.replace(partial, self._folder / f"{key}.hone")
            finally:
                Path(partial).unlink(missing_ok=True)
            _trim(self._folder, self._limit_bytes)

    def read(self, key: str) -> bytes | None:
        """Returns what `write` has stored, unless it is damaged."""
        file = self.open(key)
        if file is None:
            return None
        with file:
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
        return data if checksum == _checksum(key, data) else None

    def write(self, key: str, data: bytes) -> None:
        self.copy_in(key, io.BytesIO(_checksum(key, data) + data))


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def _limit_bytes() -> int:
    text = os.environ.get("HONE_CACHE_MIB") or str(_DEFAULT_MIB)
    if not text.isdecimal():
        raise BadInputError(f"$HONE_CACHE_MIB is a whole number, or 0 for no cache; not '{text}'")
    return int(text) << 20


def _private_folder() -> Path | None:
    """The cache holds machine code, so a folder that another user could write is not used."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("HONE_CACHE_DIR") or Path(base, "hone")).resolve()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        state = folder.stat()
    except OSError:
        return None
    if state.st_uid == os.geteuid() and not state.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return folder
    warn(f"hone keeps no cache, since another user can write '{folder}'; set $HONE_CACHE_DIR")
    return None


def _trim(folder: Path, limit_bytes: int) -> None:
    entries = []
    for path in folder.iterdir():
        if _ENTRY.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):
                entries.append((path.stat(), path))
    total = 0
    for state, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += state.st_size
        if total > limit_bytes:
            path.unlink(missing_ok=True)
