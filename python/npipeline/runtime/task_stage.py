"""A stage of `async def` nodes."""

import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple

from npipeline._core import Edge, Signal, TaskDriver
from npipeline.model.waiting import Latch, checkpoint, loop_caller, suspend
from npipeline.runtime.member import Member
from npipeline.runtime.stage import Stage

if TYPE_CHECKING:
    from anyio import CancelScope


class _Scopes(NamedTuple):
    """Outermost first.

    All are entered before any user code, and a shield is raised rather than a scope added, because
    a generator may hold a scope of its own open across a `yield`.
    """

    drain: "CancelScope"
    past_source: "CancelScope"
    halt: "CancelScope"
    cleanup: "CancelScope"


class TaskStage(Stage):
    """Runs in one task: its own, or the caller's."""

    driver_class = TaskDriver
    _scopes: _Scopes | None = None
    _call_soon: Callable[[Callable[[], object]], None] | None = None
    _task_id: int | None = None

    def start(self) -> None:
        """Run in a new task."""
        self.run.loop.spawn(self._live_in_scopes)

    async def _live_in_scopes(self) -> None:
        import anyio

        scopes = _Scopes(*(anyio.CancelScope() for _ in _Scopes._fields))
        outside = anyio.CancelScope(shield=True)
        with outside, scopes.drain, scopes.past_source, scopes.halt, scopes.cleanup:
            self._task_id = anyio.get_current_task().id
            self._scopes, self._call_soon = scopes, loop_caller()
            await self.live()

    async def settle(self, coroutine: Coroutine[Any, Any, Any], member: Member | None) -> Any:
        """Await it."""
        return await coroutine

    async def pause(self, latch: Latch) -> None:
        """Suspend."""
        await self.run.loop.insist(latch.wait_async)

    async def exhaust(self, driver: Any) -> None:
        """Pull it to its end."""
        async for _ in driver:
            pass

    def as_hook(self, step: Callable[[], Coroutine[Any, Any, Any]]) -> Callable[[], Any]:
        """Give it as it is."""
        return step

    def is_here(self) -> bool:
        """Compare tasks."""
        import anyio

        return anyio.get_current_task().id == self._task_id

    def interrupt(self) -> None:
        """Cancel whatever it awaits."""
        if self._scopes and self._call_soon:
            self._call_soon(self._scopes.halt.cancel)

    def interrupt_source(self) -> None:
        """Cancel what the source awaits. If it is not running, it will not be asked again."""
        if self._call_soon:
            self._call_soon(self._cancel_source)

    def _cancel_source(self) -> None:
        if self._scopes and self.members[0].state.producing:
            self._scopes.drain.cancel()

    def source_drained(self, error: BaseException | None) -> bool:
        """Keep the drain's cancellation from the nodes after the source."""
        if self._scopes:
            self._scopes.past_source.shield = True
        return super().source_drained(error)

    def protect_cleanup(self) -> None:
        """Raise the innermost shield."""
        if self._scopes:
            self._scopes.cleanup.shield = True

    async def breathe(self) -> None:
        """Let other tasks run."""
        await checkpoint()

    async def wait(
        self, signal: Signal, timeout: float | None, edges: list[Edge], is_sending: bool
    ) -> None:
        """Sleep for a driver."""
        began = time.perf_counter()
        wait, timeout = self.begin_wait(signal, timeout, edges, is_sending)
        try:
            await suspend(signal, timeout)
        finally:
            self.end_wait(wait, is_sending, began)
