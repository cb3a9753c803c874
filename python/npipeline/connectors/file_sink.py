"""What file sinks share: output that appears whole, or is appended, and either way exactly once."""

import errno
import os
import secrets
import shutil
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from npipeline import CheckpointError, Checkpoints, PipelineContext, SinkNode
from npipeline.connectors.files import StrPath, check_path, is_zip, open_for_reading
from npipeline.records import sync_folder

T = TypeVar("T")

# How much of the end of the output a checkpoint knows it by.
_TAIL = 4096

_claimed: set[Path] = set()
_claims_lock = threading.Lock()


class FileSink(SinkNode[T]):
    """Writes one file. Unless it appends, that is staged beside its target until `publish`.

    A subclass writes to what `open` gives. A checkpoint holds the size of the output, and a resume
    cuts it back to that.

    Attributes:
        options: The subclass's own, by name, which must not change while a run is unfinished.
        resumed_format: What `flush` gave for the checkpoint that this run resumes from.
    """

    resumed_format: Any = None

    def __init__(self, path: StrPath, append: bool) -> None:
        owner = type(self).__name__
        self.path = check_path(owner, path)
        self.append = append
        self.options: dict[str, object] = {}
        self.is_whole_output = not append
        self.checkpoint_hint = os.path.basename(self.path)
        if append and is_zip(self.path):
            raise ValueError(f"{owner}(): a .zip cannot be appended to")
        self._checkpoints: Checkpoints | None = None
        self._is_resumable = False
        self._restored: dict[str, Any] | None = None
        self._target: Path | None = None
        self._staged: Path | None = None
        self._file: IO[bytes] | None = None

    def flush(self, file: IO[bytes]) -> Any:
        """Write all that is held back. Give what a resume needs to write on in the same format."""

    @contextmanager
    def open(self, context: PipelineContext) -> Iterator[IO[bytes]]:
        """Give the file to write. Leaving without an error syncs it to disk."""
        self._checkpoints = context.checkpoints
        # One instance may serve several runs.
        if not context.restored:
            self._restored = self._staged = None
        self.resumed_format = self._restored and self._restored["format"]
        self._is_resumable = self._checkpoints is not None
        with ExitStack() as stack:
            if os.path.exists(self.path) and not os.path.isfile(self.path):
                if self._checkpoints and not os.path.isdir(self.path):
                    raise CheckpointError(f"{self.path} is a pipe or a device, which cannot resume")
                # It cannot be replaced, and a folder gives its error here.
                file: IO[bytes] = stack.enter_context(open(self.path, "ab"))
            else:
                # An archive cannot be cut back, so with checkpoints it is made at the end.
                is_zipped = is_zip(self.path) and not self._checkpoints
                file = stack.enter_context(self._synced(self._open_output(), is_zipped))
            self._file = file
            stack.callback(setattr, self, "_file", None)
            yield file

    def snapshot(self) -> dict[str, Any] | None:
        """Make what was written durable, and give its extent."""
        file, target = self._file, self._target
        layout = file and self.flush(file)
        if file:
            file.flush()
        if file and target and (self.append or self._checkpoints):
            os.fsync(file.fileno())
        if self._checkpoints is None or target is None:
            return None
        written = self._staged or target
        size = written.stat().st_size
        with open(written, "rb") as output:
            tail = _checksum_before(output, size)
        return {
            "settings": self._settings(),
            "places": self._places(target),
            "staged": self._staged and self._staged.name,
            "size": size,
            "tail": tail,
            "is_complete": file is None,
            "format": layout,
        }

    def restore(self, state: dict[str, Any] | None, /) -> None:
        """Go on from a snapshot, unless the output is no longer what it was."""
        self._restored = state
        if state is None:
            return
        for name, now in self._settings().items():
            if (was := state["settings"].get(name, now)) != now:
                raise CheckpointError.refusal(f"this sink's {name} was {was!r}, and is now {now!r}")
        target = Path(self.path).resolve()
        written = target.with_name(state["staged"] or target.name)
        if state["is_complete"] and not written.exists() and _holds(self.path, state, True):
            state["staged"] = None  # It was published just before the crash.
        elif not _holds(str(written), state):
            raise CheckpointError.refusal(
                f"{written} does not hold the {state['size']} bytes that this sink had written to "
                f"it, for {state['places'][0]}"
            )
        # A sink that had ended is published without being opened again.
        self._is_resumable, self._staged = True, written if state["staged"] else None

    def publish(self) -> None:
        """Replace the file with what was written."""
        staged, target = self._staged, self._target or Path(self.path).resolve()
        if staged is None:
            return
        if is_zip(self.path) and self._is_resumable:
            archive = staged.with_suffix(".zip.part")
            with (
                open(staged, "rb") as rows,
                self._synced(self._create(archive, target), True) as member,
            ):
                shutil.copyfileobj(rows, member)
            _replace(archive, target)
            sync_folder(target.parent)
            staged.unlink()
        else:
            _replace(staged, target)
        self._staged = None
        self._release()
        sync_folder(target.parent)

    def dispose(self) -> None:
        """Remove what was staged and not published, unless a run may resume it."""
        self._release()

    def _settings(self) -> dict[str, object]:
        return {"file": Path(self.path).name, "append": self.append, **self.options}

    def _places(self, target: Path) -> list[str]:
        """Give its path, also from the checkpoints, along with which it may have been moved."""
        assert self._checkpoints is not None
        places = [str(target)]
        with suppress(ValueError):  # They are on different drives.
            places.append(os.path.relpath(target, os.path.realpath(self._checkpoints.folder)))
        return places

    def _open_output(self) -> IO[bytes]:
        file: IO[bytes]
        target, saved = self._claim(), self._restored
        if saved:
            if self.append and set(self._places(target)).isdisjoint(saved["places"]):
                raise CheckpointError.refusal(f"this sink was appending to {saved['places'][0]}")
            file = open(self._staged or target, "ab")  # noqa: SIM115
            file.truncate(saved["size"])
        elif self.append:
            file = open(self.path, "ab")  # noqa: SIM115
        else:
            staged = target.with_name(f".{target.name[:50]}.{self._suffix(target)}.part")
            file, self._staged = self._create(staged, target), staged
        if self.append or self._checkpoints:
            sync_folder(target.parent)
        return file

    def _suffix(self, target: Path) -> str:
        """With checkpoints it is always the same, so that starting afresh leaves nothing behind."""
        if self._checkpoints is None:
            return secrets.token_hex(4)
        job = os.fsencode(self._places(target)[-1] + os.path.basename(self._checkpoints.folder))
        return f"{zlib.crc32(job):08x}"

    def _create(self, staged: Path, target: Path) -> IO[bytes]:
        # Private until it is published, in case the file that it replaces is.
        mode = 0o600 if target.exists() else 0o666
        try:
            if self._is_resumable:
                staged.unlink(missing_ok=True)
            return open(staged, "xb", opener=lambda path, flags: os.open(path, flags, mode))
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.path) from None

    @contextmanager
    def _synced(self, file: IO[bytes], is_zipped: bool) -> Iterator[IO[bytes]]:
        with file:
            if is_zipped:
                with (
                    zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
                    archive.open(Path(self.path).stem, "w", force_zip64=True) as member,
                ):
                    yield member
            else:
                yield file
            file.flush()
            os.fsync(file.fileno())

    def _claim(self) -> Path:
        target = Path(self.path).resolve()
        with _claims_lock:
            if target in _claimed:
                raise OSError(errno.EBUSY, "Another sink is already writing", self.path)
            _claimed.add(target)
        self._target = target
        return target

    def _release(self) -> None:
        staged, target, self._staged, self._target = self._staged, self._target, None, None
        if target is not None:
            _claimed.discard(target)
        if staged is not None and not self._is_resumable:
            staged.unlink(missing_ok=True)


def _replace(staged: Path, target: Path) -> None:
    # There may be no target, and some file systems have no permissions.
    with suppress(OSError):
        shutil.copymode(target, staged)
    os.replace(staged, target)


def _checksum_before(file: IO[bytes], end: int) -> int:
    file.seek(max(end - _TAIL, 0))
    return zlib.crc32(file.read(min(end, _TAIL)))


def _holds(path: str, state: dict[str, Any], and_no_more: bool = False) -> bool:
    """Say whether a file has all that was written, as far as its end shows, and perhaps no more."""
    try:
        with open_for_reading(path) as file:
            has_all: bool = _checksum_before(file, state["size"]) == state["tail"]
            return has_all and not (and_no_more and file.read(1))
    except (FileNotFoundError, zipfile.BadZipFile):
        return bool(state["size"] == 0 and not state["is_complete"])
