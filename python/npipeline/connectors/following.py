"""Reading a log as it grows, and across its rotations."""

import codecs
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from npipeline import CheckpointError, PipelineContext, RecordError
from npipeline._core import split_lines
from npipeline.connectors.rotations import open_successor, rotations
from npipeline.connectors.storage import LocalFile, StoredFile
from npipeline.connectors.storage.compression import compression_of
from npipeline.records import Chunk, ChunkedReading, refuse_long_lines, with_line_feeds

_POLL = 0.1
_BLOCK_SIZE = 64 * 1024
# A file is known by so much of what was read last, under whatever name it has now.
_TAIL = 1024


class _Place(NamedTuple):
    """The start of a line, and some bytes that were read, by which to know the file again."""

    offset: int = 0
    line: int = 1
    known_at: int = 0
    known_size: int = 0
    checksum: int = 0
    inode: int = 0

    def fits(self, file: IO[bytes]) -> bool:
        file.seek(self.known_at)
        return zlib.crc32(file.read(self.known_size)) == self.checksum


def check_followable(owner: str, files: list[StoredFile], encoding: str) -> None:
    """Raise unless these can be followed."""
    if not all(isinstance(each, LocalFile) and not compression_of(each.name) for each in files):
        raise ValueError(f"{owner}(): only local files that are not compressed can be followed")
    if "a\n".encode(encoding)[-2:] != b"a\n":
        raise ValueError(f"{owner}(): a file in {encoding} cannot be followed")


class Follower:
    """The lines of one log, which go on until the context is cancelled.

    When the name comes to stand for another file, or the file is truncated, it finishes the one
    that it was reading, under its new name if need be, then any later rotations, then the new file.
    """

    def __init__(
        self, path: str, encoding: str, longest: int, context: PipelineContext, position: Any
    ) -> None:
        self._path = Path(path)
        self._encoding = encoding
        self._longest = longest
        self._context = context
        self._file: IO[bytes] | None = None
        self._reading = ChunkedReading(self._chunks, context, position)
        self._start = _Place()
        self._next: IO[bytes] | None = None

    def position(self) -> Any:
        """Give where to go on. Even before a first line, that says which file."""
        place, count = self._reading.position()
        return place or tuple(self._start), count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._hold(None)
        if self._next:
            self._next.close()

    def __iter__(self) -> Iterator[str]:
        return iter(self._reading)

    def _chunks(self, saved: tuple[int, ...] | None) -> Iterator[Chunk]:
        place = _Place(*saved or ())
        file = self._find(place) if saved else self._hold(self._path)
        if file is None:
            raise CheckpointError.refusal(
                f"{self._path} has changed since the checkpoint, and no rotated file beside it "
                "that is not compressed holds what it did"
            )
        self._start = place._replace(inode=os.fstat(file.fileno()).st_ino)
        while not self._context.cancellation.cancelled:
            data = self._read(file, place, is_last=self._next is not None)
            if not place.fits(file):
                file, place = self._after_truncation(place)
            elif data:
                lines, tail = self._decode(data, place), data[-_TAIL:]
                end, inode = place.offset + len(data), os.fstat(file.fileno()).st_ino
                known = end - len(tail), len(tail), zlib.crc32(tail), inode
                yield Chunk((place.offset, place.line, *known), lines)
                place = _Place(end, place.line + len(lines), *known)
            elif self._next:
                file.close()
                self._file = file = self._next
                self._next, place = None, _Place()
            else:
                self._next = open_successor(self._path, os.fstat(file.fileno()))
                if self._next is None:
                    yield Chunk(None, [])
                    self._context.cancellation.wait(_POLL)

    def _read(self, file: IO[bytes], place: _Place, is_last: bool) -> bytes:
        """Give whole lines. The last of a file that is finished needs no line end."""
        file.seek(place.offset)
        data = b""
        while more := file.read(max(_BLOCK_SIZE, len(data))):
            data += more
            if cut := max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1:
                return data[:cut]
            if len(data) > self._longest:
                self._decode(data, place, is_whole=False)
        return data if is_last else b""

    def _decode(self, data: bytes, place: _Place, is_whole: bool = True) -> list[str]:
        try:
            text = codecs.getincrementaldecoder(self._encoding)().decode(data, is_whole)
        except UnicodeDecodeError as error:
            reason = f"this is not {self._encoding} text: {error.reason}. Set encoding="
            line = place.line + data.count(b"\n", 0, error.start)
            raise RecordError(reason, str(self._path), line) from None
        text = with_line_feeds(text.removeprefix("\ufeff") if place.offset == 0 else text)
        refuse_long_lines(text, str(self._path), place.line, self._longest)
        return split_lines(text)

    def _hold(self, path: Path | None) -> IO[bytes] | None:
        file = None if path is None else open(path, "rb", buffering=0)  # noqa: SIM115
        if self._file:
            self._file.close()
        self._file = file
        return file

    def _find(self, place: _Place, but_for_own_name: bool = False) -> IO[bytes] | None:
        """Open the file that has this place: the same one if it is there, or else a copy."""
        paths = [
            path for path, _ in reversed(rotations(self._path)) if not compression_of(path.name)
        ]
        fitting = []
        for path in paths if but_for_own_name else [self._path, *paths]:
            with suppress(FileNotFoundError), open(path, "rb") as file:
                if place.fits(file):
                    fitting.append((os.fstat(file.fileno()).st_ino != place.inode, path))
        return self._hold(min(fitting, key=lambda each: each[0])[1]) if fitting else None

    def _after_truncation(self, place: _Place) -> tuple[IO[bytes], _Place]:
        if copy := self._find(place, but_for_own_name=True):
            return copy, place
        self._context.logger.warning("%s was truncated, and is read from its start", self._path)
        file = self._hold(self._path)
        assert file is not None
        return file, _Place()
