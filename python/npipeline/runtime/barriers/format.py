"""A checkpoint as bytes. `docs/recovery.md` describes the format, which must stay readable."""

import hashlib
import json
import struct
from typing import Any, Literal, NamedTuple

VERSION = 1

_MAGIC = b"npipeline checkpoint\n"
# The magic, the version, and the length and SHA-256 of all that follows.
_HEADER = struct.Struct(f">{len(_MAGIC)}sIQ32s")
_PICKLES = ("node", "operator")

# A node that is stopped was no longer needed, or is the sink of a tap that failed.
Status = Literal["running", "ended", "stopped"]


class Entry(NamedTuple):
    """One node in a checkpoint.

    Attributes:
        shape: What its state depends on, or `None` if it has no state.
        hint: What may tell it from others of its kind and shape.
        after: For each of its inputs, the keys of the nearest nodes before it that have state.
        node: What its `snapshot()` gave, pickled. In a run without checkpoints, in a tuple.
        operator: The pickled state that the engine keeps for it.
    """

    name: str
    shape: str | None
    hint: str
    after: list[list[str]]
    status: Status = "running"
    counts: dict[str, Any] | None = None
    node: Any = None
    operator: Any = None


class Checkpoint(NamedTuple):
    """Each node's entry by its key. That of a run that has finished has none."""

    entries: dict[str, Entry]
    is_finished: bool = False


class Unreadable(Exception):
    """The bytes are no checkpoint that this version can read. The message says why."""


class Torn(Unreadable):
    """They are the start of one."""


def encode(checkpoint: Checkpoint) -> list[bytes]:
    """Give the parts of a file, of which the first is the same only for equal contents."""
    nodes, pickles = {}, []
    for key, entry in checkpoint.entries.items():
        nodes[key] = fields = entry._asdict()
        for name in _PICKLES:
            if fields[name] is not None:
                pickles.append(fields[name])
                fields[name] = len(fields[name])
    manifest = json.dumps({"finished": checkpoint.is_finished, "nodes": nodes})
    body, digest = [manifest.encode() + b"\n", *pickles], hashlib.sha256()
    for part in body:
        digest.update(part)
    return [_HEADER.pack(_MAGIC, VERSION, sum(map(len, body)), digest.digest()), *body]


def decode(data: bytes) -> Checkpoint:
    """Read a file's bytes, without unpickling any of them."""
    if not _MAGIC.startswith(data[: len(_MAGIC)]):
        raise Unreadable("is damaged: it does not begin as a checkpoint does")
    if len(data) < _HEADER.size:
        raise Torn("is damaged: it is cut short")
    _, version, length, digest = _HEADER.unpack_from(data)
    if version > VERSION:
        raise Unreadable(
            f"has format {version}, but this npipeline reads only up to format {VERSION}. "
            "Upgrade npipeline"
        )
    body = memoryview(data)[_HEADER.size :]
    is_whole = hashlib.sha256(body).digest() == digest
    if len(body) < length and not is_whole:
        raise Torn("is damaged: it is cut short")
    if version < 1 or len(body) != length or not is_whole:
        raise Unreadable("is damaged: its checksum is wrong")
    offset = data.index(b"\n", _HEADER.size) + 1
    manifest, entries = json.loads(data[_HEADER.size : offset]), {}
    for key, fields in manifest["nodes"].items():
        for name in _PICKLES:
            if (size := fields[name]) is not None:
                fields[name], offset = data[offset : offset + size], offset + size
        entries[key] = Entry(**fields)
    return Checkpoint(entries, manifest["finished"])
