"""Which kind of storage a URL is in."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from npipeline.connectors.storage.base import StoredFile
from npipeline.connectors.storage.local import LocalFile
from npipeline.connectors.storage.remote import RemoteFile


def locate_url(owner: str, protocol: str, url: str, options: Mapping[str, Any]) -> StoredFile:
    """Give the file at a URL, once its library is known to be there."""
    if protocol in ("sftp", "ssh"):
        from npipeline.connectors.storage.sftp import SftpFile

        return SftpFile(url, options)
    if protocol in ("s3", "s3a"):
        # fsspec's own error would not name our extra.
        import_module("s3fs")
    try:
        system = fsspec.get_filesystem_class(protocol)
    except ValueError:
        raise ValueError(f"{owner}(): fsspec knows no storage called {protocol!r}") from None
    if issubclass(system, LocalFileSystem):
        return LocalFile(fsspec.core.strip_protocol(url))
    return RemoteFile(url, options)
