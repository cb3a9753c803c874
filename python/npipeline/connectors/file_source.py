"""What file sources share: a partition for each file, and resuming in the middle of one."""

import os
import stat
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Protocol, TypeVar

from npipeline import CheckpointError, PipelineContext, SourceNode
from npipeline.connectors.files import StrPath, check_path, find_files, open_for_reading

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# A larger file would hold up its first checkpoint, so it is known by its time of change instead.
_LARGEST_SUMMED = 256 * 2**20

# The size, the time of the last change, and the checksum if there is one.
Fingerprint = tuple[int, int, int | None]


class Reading(Protocol[T_co]):
    """The records of one open file."""

    def __iter__(self) -> Iterator[T_co]:
        """Give the records, and `SAFE_POINT` whenever the context wants one."""

    def position(self) -> Any:
        """Give a picklable value from which to go on, at a safe point."""


@dataclass
class _Progress:
    run: object = None
    files: dict[str, Fingerprint] = field(default_factory=dict)
    to_sum: list[str] = field(default_factory=list)
    path: str | None = None
    position: Any = None
    reading: Reading[Any] | None = None


class FileSource(SourceNode[T]):
    """Reads a path, a glob or a list of them. A subclass says how to `read` one file."""

    bounded = True

    def __init__(self, path: StrPath | Sequence[StrPath]) -> None:
        owner = type(self).__name__
        paths = path if isinstance(path, list | tuple) else [path]
        self._paths = [check_path(owner, each) for each in paths]
        if not self._paths:
            raise ValueError(f"{owner}(): the list of paths is empty")
        self.checkpoint_hint = ", ".join(map(os.path.basename, self._paths))
        self._restored = self._progress = _Progress()

    @abstractmethod
    def read(
        self, file: IO[bytes], path: str, context: PipelineContext, position: Any
    ) -> Reading[T]:
        """Begin to read a file: at its start, or at a `position` that a reading of it gave."""

    def partitions(self) -> list[str]:
        """List the files."""
        return find_files(self._paths)

    def open_stream(self, context: PipelineContext, /) -> Iterator[T]:
        """Yield the records of `context.partition`, or of every file if there is none."""
        progress = self._progress_in(context)
        for path in [context.partition] if context.partition else self.partitions():
            position = progress.position if path == progress.path else None
            if context.checkpoints and path not in progress.files:
                progress.files[path] = *_size_and_time(path), None
                progress.to_sum.append(path)
            with open_for_reading(path) as file:
                progress.path, progress.reading = path, self.read(file, path, context, position)
                yield from progress.reading
            progress.path = progress.reading = None

    def snapshot(self) -> dict[str, Any] | None:
        """Give the files that it has begun, and its position in the last."""
        progress = self._progress
        if not progress.files:
            return None
        while progress.to_sum:
            size, changed, _ = progress.files[path := progress.to_sum.pop()]
            if size <= _LARGEST_SUMMED:
                progress.files[path] = size, changed, _checksum_if_still(path, size, changed)
        position = progress.reading.position() if progress.reading else None
        return {"files": progress.files, "path": progress.path, "position": position}

    def restore(self, state: dict[str, Any] | None, /) -> None:
        """Go on from a snapshot, unless a file that it had begun has changed."""
        self._restored = _Progress(**state or {})
        for path, fingerprint in self._restored.files.items():
            if change := _change(path, *fingerprint):
                raise CheckpointError.refusal(f"{path} has changed since the checkpoint: {change}")

    def _progress_in(self, context: PipelineContext) -> _Progress:
        """One instance may serve several runs, of which each gives it a token of its own."""
        if context.checkpoints is None:
            return _Progress()
        if self._progress.run is not context.cancellation:
            self._progress = self._restored if context.restored else _Progress()
            self._progress.run = context.cancellation
        return self._progress


def _size_and_time(path: str) -> tuple[int, int]:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        raise CheckpointError(f"{path} is a pipe or a device, which cannot be read again")
    return status.st_size, status.st_mtime_ns


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(2**18):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _checksum_if_still(path: str, size: int, changed: int) -> int | None:
    """Give `None` if the file is no longer the one that was opened."""
    try:
        checksum = _checksum(path)
        return checksum if _size_and_time(path) == (size, changed) else None
    except FileNotFoundError:
        return None


def _change(path: str, size: int, changed: int, checksum: int | None) -> str | None:
    if not os.path.isfile(path):
        return "it is gone"
    size_now, changed_now = _size_and_time(path)
    if size_now != size:
        return f"it had {size} bytes, and now has {size_now}"
    if checksum is None:
        return None if changed_now == changed else "its time of last change is another"
    return None if _checksum(path) == checksum else "its contents differ"
