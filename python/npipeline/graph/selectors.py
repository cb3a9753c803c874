"""Whether a selector fits an item's type."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from npipeline.graph.item_types import Narrowed
from npipeline.model.copying import is_named_tuple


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
