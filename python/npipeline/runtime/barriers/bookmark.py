"""How far the engine has read a source: its partitions, and the items of a sequence."""

from collections.abc import Sequence
from datetime import date
from pathlib import PurePath
from typing import Any

from npipeline.graph.operations.sources import IterableSource
from npipeline.model.errors import CheckpointError
from npipeline.runtime.streams import SourceOpener


def bookmark_of(opener: SourceOpener, produced: int, is_between: bool) -> dict[str, Any]:
    """Give what `resume` needs, for a source that is at a safe point."""
    if isinstance(opener.source, IterableSource):
        return {"taken": produced, "items": _describe_items(opener.source.items, produced)}
    begun = [] if opener.is_together else opener.partitions[: opener.begun]
    done = len(begun) if is_between else max(len(begun) - 1, 0)
    return {"done": done, "partitions": list(map(_describe, begun))}


def resume(opener: SourceOpener, bookmark: dict[str, Any]) -> None:
    """Have the opener pass over what was read, or refuse if that is no longer what it was."""
    if isinstance(opener.source, IterableSource):
        opener.items_done = taken = bookmark["taken"]
        was, now = bookmark["items"], _describe_items(opener.source.items, taken)
        if taken and was != now:
            raise _changed(f"its items were {was}, and are now {now}")
        return
    for index, was in enumerate(bookmark["partitions"]):
        now = _describe(opener.partitions[index]) if index < len(opener.partitions) else "gone"
        if was != now:
            raise _changed(f"its partition {index + 1} was {was}, and is now {now}")
    opener.begun = bookmark["done"]


def _changed(how: str) -> CheckpointError:
    return CheckpointError(
        f"this source has changed since the checkpoint: {how}. Undo that to resume, or delete the "
        "folder of checkpoints to start afresh"
    )


def _describe_items(items: Any, taken: int) -> str:
    if isinstance(items, range):
        return repr(items)
    sequence: Sequence[object] = items
    last = "".join(f", with {_describe(each)} at {taken}" for each in sequence[taken - 1 : taken])
    return f"{len(sequence)} in all{last}"


def _describe(value: object) -> str:
    """Give the `repr` of a value if that is sure to be the same in every run."""
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe, value[:10]))})"
    if isinstance(value, PurePath | date):
        return repr(str(value))
    if type(value) in (str, bytes, int, float, type(None)):
        text = repr(value)
        return text if len(text) < 1000 else f"{text[:500]}...{text[-500:]}"
    return f"a {type(value).__name__}"
