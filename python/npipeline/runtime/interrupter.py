"""Cancels a stage's task, and then lets its `finally` blocks await."""

import asyncio
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import ExitStack
from typing import Any

import anyio

from npipeline.runtime.loop import GRACE


class Interrupter:
    """Cancel scopes around a task's work, to be used on its event loop.

    All are entered before any user code, and later only changed, because a generator may hold a
    scope of its own open across a `yield`.
    """

    def __init__(self, scopes: ExitStack, reason: str) -> None:
        self._reason = f"npipeline: {reason}"
        self._request, self._respite, self._overdue, self._protection = (
            scopes.enter_context(anyio.CancelScope()) for _ in range(4)
        )

    def interrupt(self) -> None:
        """Cancel what the task awaits."""
        self._request.cancel(self._reason)

    def give_respite(self) -> None:
        """The code has been told to stop. Let it await for the grace period."""
        if not self._respite.shield:
            self._respite.shield = True
            self._overdue.deadline = anyio.current_time() + GRACE

    def protect(self, is_protected: bool = True) -> None:
        """Keep this interrupter, and those outside it, from cancelling anything."""
        self._protection.shield = is_protected

    def soften(self, error: BaseException) -> BaseException:
        """Make its own cancellation the single one that asyncio code expects.

        anyio would cancel each later `await` too. The plain error that replaces anyio's cannot be
        taken for their own by the user's scopes, from which the respite hides the real cause.
        """
        if isinstance(error, asyncio.CancelledError) and self._reason in str(error):
            self.give_respite()
            return asyncio.CancelledError()
        return error


@types.coroutine
def with_throws_changed(
    coroutine: Coroutine[Any, Any, None], change: Callable[[BaseException], BaseException]
) -> Generator[Any, Any, None]:
    """Await a coroutine, changing what asyncio throws into it."""
    resume: Callable[[Any], Any] = coroutine.send
    value: Any = None
    while True:
        try:
            yielded = resume(value)
        except StopIteration:
            return
        try:
            resume, value = coroutine.send, (yield yielded)
        except BaseException as error:
            resume, value = coroutine.throw, change(error)
