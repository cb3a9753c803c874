"""A `Failure` as a row that any sink can write, whatever its item is."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from npipeline.model.failure import Failure
from npipeline.records.cells import to_text


def as_plain_values(failure: Failure) -> dict[str, str | int]:
    """Give its fields as text and numbers. An item that is not text becomes JSON if it can."""
    error, item = failure.error, failure.item
    message = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    return {
        "item": _encodable(item if isinstance(item, str) else _as_json(item)),
        "error": _encodable(message),
        "node": failure.node,
        "position": failure.position,
        "attempts": failure.attempts,
    }


def _as_json(item: object) -> str:
    import json

    try:
        return json.dumps(item, ensure_ascii=False, default=_simplified)
    except (TypeError, ValueError, RecursionError):
        return repr(item)


def _simplified(value: Any) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    try:
        return to_text(value)
    except ValueError:
        return repr(value)


def _encodable(text: str) -> str:
    """A lone surrogate may be the very reason that the item failed."""
    return text.encode(errors="backslashreplace").decode()
