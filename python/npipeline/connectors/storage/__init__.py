"""Where files are: on this machine, at a URL that fsspec opens, or the standard streams."""

import os
import re
from collections.abc import Mapping
from typing import Any

from npipeline.connectors.drivers import needs_extra
from npipeline.connectors.storage.base import Staged, StoredFile
from npipeline.connectors.storage.compression import compression_of
from npipeline.connectors.storage.local import LocalFile
from npipeline.connectors.storage.standard import StandardStream

__all__ = ["LocalFile", "Staged", "StoredFile", "StrPath", "locate"]

StrPath = str | os.PathLike[str]

_EXTRAS = {"s3": "s3", "s3a": "s3", "sftp": "sftp", "ssh": "sftp"}


def locate(owner: str, path: object, storage_options: Mapping[str, Any] | None) -> StoredFile:
    """Give what a path, a URL or `"-"` stands for, or say why it cannot. It opens nothing."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{owner}(): expected a path, got {type(path).__name__}")
    text = os.fsdecode(path)
    file: StoredFile
    if re.match(r"\w[\w+]+(://|::.*://)", text):
        protocol = text.partition(":")[0]
        with needs_extra(_EXTRAS.get(protocol, "fsspec")):
            from npipeline.connectors.storage.urls import locate_url

            file = locate_url(owner, protocol, text, storage_options or {})
    elif storage_options:
        raise ValueError(f"{owner}(): storage_options are for a URL, but {text!r} is a local path")
    elif not text:
        raise ValueError(f"{owner}(): the path is empty")
    else:
        file = StandardStream() if path == "-" else LocalFile(os.path.expanduser(text))
    if compression := compression_of(file.name):
        compression.module()
    return file
