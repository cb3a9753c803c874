"""SFTP. On its own, fsspec trusts any host, and waits for an answer to every 32 KiB."""

import io
import os
import stat
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from npipeline.connectors.storage.remote import RemoteFile, Upload

_TIMEOUT = 60
_READ_AHEAD = 4 * 2**20


class SftpFile(RemoteFile):
    """Its options are those of paramiko's `connect`, and `known_hosts` or `host_key_policy`."""

    def connect(self, stack: ExitStack) -> tuple[Any, str]:
        """Log in."""
        # A pattern's question mark begins no query.
        url, options = urlsplit(self._url.replace("?", "\0"), allow_fragments=False), self._options
        in_url = {"port": url.port, "username": url.username, "password": url.password}
        given: dict[str, Any]
        given = {k: unquote(v) if isinstance(v, str) else v for k, v in in_url.items() if v}
        given |= {"timeout": _TIMEOUT, "skip_instance_cache": True} | options
        known_hosts = os.path.expanduser(given.pop("known_hosts", "~/.ssh/known_hosts"))
        given.setdefault("host_key_policy", _KnownHosts(known_hosts))
        system = _System(url.hostname, **given)
        stack.callback(system.client.close)
        system.ftp.get_channel().settimeout(given["timeout"])
        return system, self._path or url.path.replace("\0", "?").rstrip("/")

    def reader(self, system: Any, path: str) -> Any:
        """Read ahead."""
        return io.BufferedReader(_Reader(system.ftp.open(path, "rb")), _READ_AHEAD)

    def upload(self, system: Any, path: str, tag: str) -> Upload:
        """Write without waiting for each answer."""
        return _Upload(self, system, path, tag)


class _System(SFTPFileSystem):  # type: ignore[misc]
    def _connect(self) -> None:
        try:
            super()._connect()
        except BaseException:
            self.client.close()
            raise


class _KnownHosts(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    def __init__(self, path: str) -> None:
        self._path = path

    def missing_host_key(self, client: object, hostname: str, key: Any) -> None:
        known = paramiko.HostKeys(self._path if os.path.exists(self._path) else None)
        if not known.check(hostname, key):
            raise PermissionError(
                f"the key of {hostname}, {key.fingerprint}, is not the one in {self._path}. If it "
                "is the right one, add it there, or name another file by known_hosts in "
                "storage_options"
            )


class _Reader(io.RawIOBase):
    def __init__(self, file: Any) -> None:
        self._file = file
        self._size = file.stat().st_size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._size - self._position)
        data = b"".join(self._file.readv([(self._position, size)])) if size > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()


class _Upload(Upload):
    def _open(self) -> Any:
        file = self._system.ftp.open(self._staged, "wb", 2**20)
        with suppress(FileNotFoundError):
            file.chmod(stat.S_IMODE(self._system.ftp.stat(self._path).st_mode))
        file.set_pipelined()
        return file

    def finish(self) -> None:
        """Closing hides the errors of the last writes, so the size must show that all arrived."""
        super().finish()
        with self._guard():
            if self._system.ftp.stat(self._staged).st_size != self._sent.size:
                raise OSError(f"the server did not store all {self._sent.size} bytes")
