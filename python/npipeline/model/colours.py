"""Whether code runs on a thread or in a task."""

import inspect
from collections.abc import Callable
from enum import Enum
from functools import partial
from types import FunctionType


class Colour(Enum):
    """How a hook is written, which decides where it runs."""

    SYNC = "def"
    ASYNC = "async def"


def is_coroutine_function(function: object) -> bool:
    """Say whether calling it gives a coroutine."""
    return _either_way(inspect.iscoroutinefunction, function)


def colour_of(function: object) -> Colour:
    """Give `ASYNC` for a coroutine function or an async generator function."""
    is_async = is_coroutine_function(function) or _either_way(inspect.isasyncgenfunction, function)
    return Colour.ASYNC if is_async else Colour.SYNC


def _either_way(test: Callable[[object], bool], function: object) -> bool:
    # `inspect` does not look at an object's `__call__`.
    while isinstance(function, partial):
        function = function.func
    if test(function):
        return True
    return not isinstance(function, FunctionType) and test(type(function).__call__)
