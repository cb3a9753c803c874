"""Checks on options, made when they are given."""

import operator
import sys
from datetime import timedelta
from typing import Any, Literal, SupportsIndex, get_args

Duration = timedelta | float
How = Literal["inner", "left", "right", "full"]
Overflow = Literal["block", "drop_oldest", "drop_newest"]

_CENTURY = 100 * 365 * 86_400


def check_count(owner: str, name: str, value: object, least: int = 1) -> int:
    """Give a whole number of at least `least`, or say what is wrong with it."""
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError(f"{owner}(): {name} must be a whole number, got {value!r}")
    count = operator.index(value)
    if count < least:
        raise ValueError(f"{owner}(): {name} must be at least {least}, got {count}")
    return min(count, sys.maxsize)


def to_seconds(duration: Duration) -> float:
    """Give a duration in seconds."""
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def check_duration(owner: str, name: str, value: object, allows_zero: bool = False) -> float:
    """Give a positive duration in seconds, or say what is wrong with it."""
    if isinstance(value, bool) or not isinstance(value, timedelta | int | float):
        raise TypeError(f"{owner}(): {name} must be seconds or a timedelta, got {value!r}")
    seconds = to_seconds(value)
    if not (seconds > 0 or (allows_zero and seconds == 0)):
        least = "at least 0" if allows_zero else "more than 0"
        raise ValueError(f"{owner}(): {name} must be {least}, got {value!r}")
    return seconds


def to_microseconds(duration: Duration) -> int:
    """Give a duration in whole microseconds, as a `timedelta` holds it."""
    exact = duration if isinstance(duration, timedelta) else timedelta(seconds=duration)
    return exact // timedelta(microseconds=1)


def check_span(owner: str, name: str, value: Any, allows_zero: bool = False) -> int:
    """Give a duration of at most a century in microseconds, or say what is wrong with it."""
    if check_duration(owner, name, value, allows_zero) > _CENTURY:
        raise ValueError(f"{owner}(): {name} must be at most 100 years, got {value!r}")
    if not allows_zero and to_microseconds(value) == 0:
        raise ValueError(f"{owner}(): {name} must be at least a microsecond, got {value!r}")
    return to_microseconds(value)


def check_queue(owner: str, capacity: int | None, overflow: Overflow) -> int | None:
    """Check a queue's options, and give its capacity."""
    if overflow not in get_args(Overflow):
        choices = ", ".join(map(repr, get_args(Overflow)))
        raise ValueError(f"{owner}(): overflow must be one of {choices}, got {overflow!r}")
    return None if capacity is None else check_count(owner, "capacity", capacity)
