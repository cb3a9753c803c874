"""Selectors, such as `key=`: a function, a name, an index, or a tuple of names and indexes."""

from collections.abc import Callable
from typing import Any, TypeVar

from npipeline.model.colours import Colour, colour_of

T = TypeVar("T")

SelectorOf = Callable[[T], Any] | str | int | tuple[str | int, ...]


def check_selector(owner: str, name: str, selector: object) -> None:
    """Say what is wrong with a selector, if anything."""
    if callable(selector):
        check_plain_function(owner, name, selector)
        return
    parts = selector if isinstance(selector, tuple) and selector else [selector]
    if not all(isinstance(part, str | int) and not isinstance(part, bool) for part in parts):
        raise TypeError(
            f"{owner}(): {name} must be a function, a name, an index or a tuple of names, "
            f"got {selector!r}"
        )


def check_plain_function(owner: str, name: str, function: object) -> None:
    """Refuse what is not a function, or would have to be awaited."""
    if not callable(function):
        raise TypeError(f"{owner}(): {name} must be a function, got {function!r}")
    if colour_of(function) is Colour.ASYNC:
        raise TypeError(f"{owner}(): {name} must be a plain `def`, not an `async def`")
