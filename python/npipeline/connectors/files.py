"""What file connectors share: finding files, opening them, and replacing one whole."""

import errno
import glob
import os
import re
import secrets
import shutil
import threading
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

StrPath = str | os.PathLike[str]

_UNSUPPORTED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")

_claimed: set[Path] = set()
_claims_lock = threading.Lock()


def check_path(owner: str, path: object) -> str:
    """Give a local path as text, or say why it cannot be used."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{owner}(): expected a path, got {type(path).__name__}")
    text = os.path.expanduser(os.fsdecode(path))
    if re.match(r"\w\w+://", text):
        # The URL may hold a password, so it is not repeated.
        raise ValueError(f"{owner}(): only local files are supported, not URLs")
    if text.lower().endswith(_UNSUPPORTED_SUFFIXES):
        raise ValueError(f"{owner}(): {text!r} is compressed, and only .zip is supported")
    return text


def is_zip(path: str) -> bool:
    """Say whether the name is a zip archive's."""
    return path.lower().endswith(".zip")


def find_files(paths: Iterable[str]) -> list[str]:
    """Give each path, or the sorted files that it matches if it is a glob."""
    files = []
    for path in paths:
        if os.path.exists(path) or not glob.has_magic(path):
            files.append(path)
        elif matches := sorted(filter(os.path.isfile, glob.glob(path, recursive=True))):
            files += matches
        else:
            raise FileNotFoundError(errno.ENOENT, "No file matches", path)
    return files


@contextmanager
def open_for_reading(path: str) -> Iterator[IO[bytes]]:
    """Open a file, or the one file in a `.zip`."""
    if not is_zip(path):
        with open(path, "rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        # The Finder adds a folder of its own to each archive that it makes.
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
        if len(names) != 1:
            raise ValueError(f"{path} must hold one file, but holds {len(names)}: {names[:10]}")
        with archive.open(names[0]) as member:
            yield member


class FileOutput:
    """A sink's file. Unless it appends, it is written beside its target until `publish`."""

    def __init__(self, path: str, append: bool) -> None:
        self._path = path
        self._append = append
        self._target: Path | None = None
        self._staged: Path | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Give the file to write. Leaving without an error syncs it to disk."""
        if os.path.exists(self._path) and not os.path.isfile(self._path):
            # A pipe or device cannot be replaced, and a folder gives its error here.
            with open(self._path, "ab") as stream:
                yield stream
            return
        self._claim()
        with open(self._path, "ab") if self._append else self._stage() as file:
            with ExitStack() as inner:
                yield self._zip_member(file, inner) if is_zip(self._path) else file
            file.flush()
            os.fsync(file.fileno())

    def publish(self) -> None:
        """Put the staged file in its target's place."""
        if self._staged is None or self._target is None:
            return
        os.replace(self._staged, self._target)
        folder, self._staged = self._target.parent, None
        self.release()
        # Not every system can sync a folder, and the file is in place either way.
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def release(self) -> None:
        """Remove what was staged and not published, and let others write the target."""
        staged, target, self._staged, self._target = self._staged, self._target, None, None
        if target is not None:
            _claimed.discard(target)
        if staged is not None:
            staged.unlink(missing_ok=True)

    def _claim(self) -> None:
        target = Path(self._path).resolve()
        with _claims_lock:
            if target in _claimed:
                raise OSError(errno.EBUSY, "Another sink is already writing", self._path)
            _claimed.add(target)
        self._target = target

    def _stage(self) -> IO[bytes]:
        assert self._target is not None
        staged = self._target.with_name(f".{self._target.name[:50]}.{secrets.token_hex(4)}.part")
        replaces = self._target.exists()
        # Private from the start, in case the file that it replaces is.
        mode = 0o600 if replaces else 0o666
        try:
            file = open(staged, "xb", opener=lambda path, flags: os.open(path, flags, mode))  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._path) from None
        self._staged = staged
        if replaces:
            with suppress(OSError):  # Some file systems have no permissions.
                shutil.copymode(self._target, staged)
        return file

    def _zip_member(self, file: IO[bytes], stack: ExitStack) -> IO[bytes]:
        archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
        return stack.enter_context(archive.open(Path(self._path).stem, "w", force_zip64=True))
