"""What an aggregate gives for each group."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Generic, TypeVar

Key_co = TypeVar("Key_co", covariant=True)
Value_co = TypeVar("Value_co", covariant=True)


@dataclass(frozen=True)
class Aggregated(Generic[Key_co, Value_co]):
    """One group's result. A sink writes it as a column for each part of its key and its value."""

    __slots__ = {
        "_key_names": "The names that the key was read by, if it was, for a sink's columns.",
        "key": "The group's key, or `None` if the aggregate has none.",
        "value": "The reducer's result, or a dict of them.",
    }
    key: Key_co
    value: Value_co

    def __reduce__(self) -> tuple[Any, ...]:
        values = [getattr(self, field.name) for field in fields(self)]
        return _rebuild, (type(self), values, getattr(self, "_key_names", None))


@dataclass(frozen=True)
class Windowed(Aggregated[Key_co, Value_co]):
    """One group's result in one window."""

    __slots__ = {
        "end": "The first time after the window.",
        "start": "The first time in the window.",
    }
    start: datetime
    end: datetime


def _rebuild(cls: type, values: list[Any], key_names: object) -> object:
    record = cls(*values)
    object.__setattr__(record, "_key_names", key_names)
    return record
