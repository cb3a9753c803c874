"""The interface of whatever makes one attempt at an item."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from npipeline.runtime.loop import finish_now


class Output(Protocol):
    """Where the elements of a `flat_map` go."""

    def put(self, element: object, /) -> bool:
        """Add an element. After `False`, `room` must be awaited before the next."""

    def put_many(self, elements: Sequence[object], /) -> None:
        """Add the last elements, which are in memory already."""

    async def room(self) -> None:
        """Wait until more is wanted."""


class Executor:
    """Makes attempts for one worker, one at a time."""

    async def run(self, item: Any, output: Output | None = None) -> Any:
        """Give the item's result, or if there is an `output`, put its elements there."""
        raise NotImplementedError

    def as_function(self, in_task: bool) -> tuple[Callable[[Any], Any], bool]:
        """Give the quickest way to `run` without an output, and whether it must be awaited."""
        return (self.run, True) if in_task else (lambda item: finish_now(self.run(item)), False)

    def open(self) -> None:
        """Get ready, once. Like the next two, it may block only where it is a thread's."""

    def prepare(self, item: object) -> None:
        """Do what must not count as part of an attempt at this item."""

    def close(self) -> None:
        """Release what it holds."""

    def interrupt(self, lets_call_end: bool) -> None:
        """From another thread, ask it to make no more calls, and perhaps to break off this one."""

    def kill(self) -> bool:
        """From another thread, end a call by force. Says whether it can."""
        return False


class Layer(Executor):
    """An executor that adds something to another."""

    def __init__(self, inner: Executor) -> None:
        self._inner = inner

    def open(self) -> None:
        """Open the inner one."""
        self._inner.open()

    def prepare(self, item: object) -> None:
        """Prepare the inner one."""
        self._inner.prepare(item)

    def close(self) -> None:
        """Close the inner one."""
        self._inner.close()

    def interrupt(self, lets_call_end: bool) -> None:
        """Interrupt the inner one."""
        self._inner.interrupt(lets_call_end)

    def kill(self) -> bool:
        """Kill the inner one."""
        return self._inner.kill()


class Restricted(Exception):
    """Carries an attempt's error to the node's error handling, with a limit on what that may do.

    Attributes:
        why_no_retry: Why the item may be set aside but not retried. Without it, the run fails.
    """

    def __init__(self, error: Exception, why_no_retry: str | None = None) -> None:
        self.error = error
        self.why_no_retry = why_no_retry


def own_error(error: BaseException) -> BaseException:
    """Give the exception that an attempt really failed with."""
    if isinstance(error, Restricted):
        return error.error
    # A `StopIteration` from a plain function becomes a `RuntimeError` in the layers' coroutines.
    cause = error.__cause__
    if type(error) is RuntimeError and isinstance(cause, StopIteration) and cause.__traceback__:
        module = cause.__traceback__.tb_frame.f_globals.get("__name__", "")
        return cause if module.startswith(f"{__package__}.") else error
    return error
