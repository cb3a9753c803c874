"""A local file that a sink adds to, and that a resume cuts back to its size at the checkpoint."""

import zlib
from pathlib import Path
from typing import IO, NamedTuple

# How much of the end of the file a checkpoint knows it by.
_TAIL = 4096


class Extent(NamedTuple):
    """A file's size, and the checksum of its end."""

    size: int
    tail: int


def extent_of(path: Path) -> Extent:
    """Measure a file, all of which has been flushed."""
    size = path.stat().st_size
    return Extent(size, _checksum_before(path, size))


def holds(path: Path, extent: Extent) -> bool:
    """Say whether a file still has all that it had, as far as the end of that shows."""
    return path.is_file() and _checksum_before(path, extent.size) == extent.tail


def cut_back(path: Path, extent: Extent) -> IO[bytes]:
    """Open a file to add to what it had."""
    file = open(path, "ab")  # noqa: SIM115
    file.truncate(extent.size)
    return file


def _checksum_before(path: Path, end: int) -> int:
    with open(path, "rb") as file:
        file.seek(max(end - _TAIL, 0))
        return zlib.crc32(file.read(min(end, _TAIL)))
