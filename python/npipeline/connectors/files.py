"""What file connectors share: finding files, and opening them."""

import errno
import glob
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

StrPath = str | os.PathLike[str]

_UNSUPPORTED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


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
