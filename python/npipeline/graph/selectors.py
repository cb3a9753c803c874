"""Selectors, such as `key=`: what they may be, and whether they fit an item's type."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from npipeline.graph.item_types import Narrowed
from npipeline.model.colours import Colour, colour_of
from npipeline.records.fields import is_named_tuple

T = TypeVar("T")

SelectorOf = Callable[[T], Any] | str | int | tuple[str | int, ...]


def check_selector(owner: str, name: str, selector: object) -> None:
    """Say what is wrong with a selector, if anything."""
    if callable(selector):
        if colour_of(selector) is Colour.ASYNC:
            raise TypeError(f"{owner}(): {name} must be a plain `def`, not an `async def`")
        return
    parts = selector if isinstance(selector, tuple) and selector else [selector]
    if not all(isinstance(part, str | int) and not isinstance(part, bool) for part in parts):
        raise TypeError(
            f"{owner}(): {name} must be a function, a name, an index or a tuple of names, "
            f"got {selector!r}"
        )


def unknown_names(selector: object, item_type: Any) -> Iterator[str]:
    """Describe each name in a selector that no item of this type can have."""
    while isinstance(item_type, Narrowed):
        item_type = item_type.bound
    known = _field_names(item_type)
    for part in selector if isinstance(selector, tuple) else [selector]:
        if known and isinstance(part, str) and part not in known and not hasattr(item_type, part):
            yield f"{part!r} is no field of {item_type.__name__}, which has {', '.join(known)}"


def _field_names(cls: Any) -> list[str] | None:
    """Give `None` unless instances are sure to have no other attributes than their class shows."""
    if not isinstance(cls, type) or type.__subclasses__(cls) or hasattr(cls, "__getattr__"):
        return None
    if is_named_tuple(cls):
        return list(vars(cls).get("_fields", ())) or None
    if not dataclasses.is_dataclass(cls) or hasattr(cls, "keys"):
        return None
    record: Any = cls
    is_frozen = record.__dataclass_params__.frozen and not hasattr(cls, "__post_init__")
    is_closed = is_frozen or record.__dictoffset__ == 0
    return [field.name for field in dataclasses.fields(cls)] if is_closed else None
