"""What to do about an item that fails: the values of `on_error`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from npipeline.model.colours import is_coroutine_function
from npipeline.model.failure import Failure
from npipeline.model.options import Duration, check_count, check_duration, to_seconds

ErrorTest = type[Exception] | tuple[type[Exception], ...] | Callable[[Any], object]
_CLASSES = type, tuple


class ErrorHandler(ABC):
    """Chooses what becomes of a failed item. Cancellation and Ctrl-C never reach it."""

    @abstractmethod
    def handle(self, failure: Failure, /) -> "OnError | None":
        """Return the `Retry`, `Skip`, `DeadLetter` or list to apply, or `None` for no match.

        It is a plain `def`, called on the failed step's thread or task, perhaps on several at once.
        """


OnError = ErrorHandler | Sequence[ErrorHandler]


class _BuiltIn(ErrorHandler):
    on: ErrorTest

    def handle(self, failure: Failure, /) -> "OnError | None":
        """Give itself, if the error matches `on`."""
        return self if matches(self.on, failure.error) else None


@dataclass(frozen=True)
class Retry(_BuiltIn):
    """Calls the step again with the same item, after a pause.

    Attributes:
        attempts: The most calls for one item, counting the first.
        on: An exception class, a tuple of them, or a predicate on the error.
        backoff: The first pause. Each later one doubles, and jitter takes up to half off each.
        max_backoff: The longest pause, unless the error's `retry_after` asks for more.
        then: What to do when no attempt is left. By default the run fails.
    """

    attempts: int
    on: ErrorTest = Exception
    backoff: Duration = 0.1
    max_backoff: Duration = 30
    then: OnError | None = None

    def __post_init__(self) -> None:
        check_count("Retry", "attempts", self.attempts)
        check_error_test("Retry", self.on)
        check_duration("Retry", "backoff", self.backoff, allows_zero=True)
        check_duration("Retry", "max_backoff", self.max_backoff, allows_zero=True)
        object.__setattr__(self, "then", check_on_error("Retry", "then", self.then))

    def pause_after(self, failure: Failure, jitter: float) -> float:
        """Give the seconds to wait before the next attempt. `jitter` is from 0 to 1."""
        doubled = to_seconds(self.backoff) * 2.0 ** min(failure.attempts - 1, 1000)
        pause = min(doubled, to_seconds(self.max_backoff)) * (1 - jitter / 2)
        return max(pause, _retry_after(failure.error))


@dataclass(frozen=True)
class _SetAside(_BuiltIn):
    on: ErrorTest = Exception
    limit: int | None = None

    def __post_init__(self) -> None:
        check_error_test(type(self).__name__, self.on)
        if self.limit is not None:
            check_count(type(self).__name__, "limit", self.limit, least=0)


class Skip(_SetAside):
    """Drops the item, and counts it in the node's `skipped`.

    Attributes:
        on: An exception class, a tuple of them, or a predicate on the error.
        limit: The most items that one node may skip, with any resumes. One more fails the run.
    """


class DeadLetter(_SetAside):
    """Sends a `Failure` to `builder.dead_letters`, and counts it in the node's `dead_lettered`.

    Attributes:
        on: An exception class, a tuple of them, or a predicate on the error.
        limit: The most items that one node may send, with any resumes. One more fails the run.
    """


_BUILT_IN = Retry, Skip, DeadLetter


def first_match(on_error: OnError | None, failure: Failure) -> Retry | Skip | DeadLetter | None:
    """Give the built-in handler that applies, asking users' handlers for theirs."""
    for handler in _listed(on_error):
        choice = handler.handle(failure)
        if choice is handler and isinstance(choice, _BUILT_IN):
            return choice
        choice = check_on_error(f"{type(handler).__name__}.handle", "its result", choice)
        if match := first_match(choice, failure):
            return match
    return None


def declared_handlers(on_error: OnError | None) -> Iterator[ErrorHandler]:
    """Give every handler that is known before the run, also those after a `then`."""
    for handler in _listed(on_error):
        yield handler
        if isinstance(handler, Retry):
            yield from declared_handlers(handler.then)


def may_dead_letter(on_error: OnError | None) -> bool:
    """Say whether it holds a `DeadLetter`, or a user's handler, which might choose one."""
    return any(type(each) not in (Retry, Skip) for each in declared_handlers(on_error))


def matches(test: ErrorTest, error: BaseException) -> bool:
    """Apply an `on`."""
    return isinstance(error, test) if isinstance(test, _CLASSES) else bool(test(error))


def check_on_error(owner: str, name: str, value: Any) -> OnError | None:
    """Give handlers in a form that cannot change, or say what is wrong with them."""
    handlers = tuple(value) if isinstance(value, list | tuple) else _listed(value)
    for each in handlers:
        if not isinstance(each, ErrorHandler):
            is_class = isinstance(each, type) and issubclass(each, ErrorHandler)
            raise TypeError(
                f"{owner}(): {name} must be Retry(...), Skip(), DeadLetter(), an ErrorHandler or "
                f"a list of them, got {each!r}" + (". Make an instance of it" if is_class else "")
            )
        if is_coroutine_function(each.handle):
            raise TypeError(f"{owner}(): {type(each).__name__}.handle must be a plain `def`")
    return (handlers or None) if isinstance(value, list | tuple) else value


def check_error_test(owner: str, test: object) -> None:
    """Say what is wrong with an `on`, if anything."""
    if callable(test) and not isinstance(test, type) and not is_coroutine_function(test):
        return
    for each in test if isinstance(test, tuple) and test else [test]:
        if not (isinstance(each, type) and issubclass(each, BaseException)):
            raise TypeError(
                f"{owner}(): on must be an exception class, a tuple of them, or a plain function "
                f"of the error, got {each!r}"
            )
        if not issubclass(each, Exception):
            raise ValueError(
                f"{owner}(): on must derive from Exception, got {each.__name__}. Cancellation, "
                "Ctrl-C and exits always stop the run"
            )


def _listed(on_error: Any) -> tuple[ErrorHandler, ...]:
    if on_error is None:
        return ()
    return on_error if isinstance(on_error, tuple) else (on_error,)


def _retry_after(error: Exception) -> float:
    """Read seconds, a timedelta, or the digits of a `Retry-After` header."""
    asked: Any = getattr(error, "retry_after", 0)
    try:
        seconds = to_seconds(asked) if isinstance(asked, timedelta) else float(asked)
    except (TypeError, ValueError):
        return 0
    return seconds if math.isfinite(seconds) else 0
