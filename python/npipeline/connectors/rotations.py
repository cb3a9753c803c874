"""The files that a log has been rotated to, whose names may shift at any moment."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import IO

from npipeline.connectors.storage.compression import compression_of

Listing = list[tuple[Path, os.stat_result]]

# A higher number is a date.
_MOST_ROTATIONS = 9999


def rotations(log: Path) -> Listing:
    """Give the files such as `app.log.1` and `app.log-20240304.gz`, oldest first."""
    pattern = re.compile(re.escape(log.name) + r"[-_.](\d(?:[-_.:T\d]*\d)?)(\.[a-z]+\d?)?")
    found = []
    for path in log.parent.iterdir():
        if (match := pattern.fullmatch(path.name)) and (not match[2] or compression_of(path.name)):
            # Not by the time of last change, which may be equal, or be moved by a late write.
            parts = list(map(int, re.findall(r"\d+", match[1])))
            is_counted = len(parts) == 1 and parts[0] <= _MOST_ROTATIONS
            with suppress(FileNotFoundError):
                found.append(([-parts[0]] if is_counted else parts, path, path.stat()))
    return [each[1:] for each in sorted(found)]


def open_successor(log: Path, own: os.stat_result) -> IO[bytes] | None:
    """Open the file that follows one, once its writer has gone on. `None` means not yet."""
    with suppress(FileNotFoundError):
        if os.path.samestat(own, log.stat()):
            return None
        files = _with_rotations(log)
        later = _after(own, files)
        if any(status.st_size for _, status in later):
            file = open(later[0][0], "rb", buffering=0)  # noqa: SIM115
            with suppress(FileNotFoundError):
                if _identities(_with_rotations(log)) == _identities(files):
                    if not compression_of(later[0][0].name):
                        return file
                    file.close()
                    raise OSError(f"{later[0][0]} was compressed before its lines were read")
            file.close()
    return None


def _with_rotations(log: Path) -> Listing:
    return [*rotations(log), (log, log.stat())]


def _identities(files: Listing) -> list[tuple[Path, int]]:
    return [(path, status.st_ino) for path, status in files]


def _after(own: os.stat_result, files: Listing) -> Listing:
    for index, (_, status) in enumerate(files):
        if os.path.samestat(own, status):
            return files[index + 1 :]
    # It was moved away, or deleted. In that case a compressed file may be its own copy.
    return [
        (path, status)
        for path, status in files[:-1]
        if status.st_mtime_ns > own.st_mtime_ns and (own.st_nlink or not compression_of(path.name))
    ] + files[-1:]
