"""Carries out a judge's decisions on a stage's thread or task: backoffs, and waits for room."""

import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from npipeline._core import Edge, Seat, Signal
from npipeline.graph.operations.sources import Source
from npipeline.model.errors import PipelineCancelled, PipelineError, WorkerError
from npipeline.model.failure import Failure
from npipeline.model.waiting import block, is_loop_running
from npipeline.runtime.calls.executor import Restricted, own_error
from npipeline.runtime.calls.judge import Judge
from npipeline.runtime.calls.timeouts import is_abandoned
from npipeline.runtime.loop import finish_now
from npipeline.runtime.outcome import add_note

if TYPE_CHECKING:
    from npipeline.runtime.member import Member
    from npipeline.runtime.stage import Stage

current_seat: ContextVar[Seat | None] = ContextVar("current_seat", default=None)

# `reject` cannot suspend, so a task waits for room only at its next item. This bounds its lead.
MOST_UNSENT_LETTERS = 65_536

_NEVER_HANDLED = PipelineCancelled, WorkerError


class Recovery:
    """What happens when one node of a stage fails on an item.

    Attributes:
        rejected: How many records a source has rejected.
    """

    def __init__(self, stage: "Stage", member: "Member", judge: Judge) -> None:
        self._stage = stage
        self._member = member
        self._state = member.state
        self._operation = member.operation
        self._judge = judge
        self.rejected = 0
        self._last_failure = 0, 0

    async def after_failure(
        self, item: object, raised: BaseException, position: int, attempts: int, has_emitted: bool
    ) -> bool | BaseException:
        """Say whether to try again, after the backoff, or give the exception to fail with."""
        return await self._carry_out(self._decide(item, raised, position, attempts, has_emitted))

    def rescue(
        self, item: object, raised: BaseException, has_emitted: bool
    ) -> bool | BaseException | Coroutine[Any, Any, bool | BaseException]:
        """Do as `after_failure`, for a node that has one item at a time.

        Coroutines are a large part of a failure's cost, so a task gets one only if it may wait.
        """
        position, (last_position, attempts) = self._state.items_in, self._last_failure
        attempts = attempts + 1 if position == last_position else 1
        self._last_failure = position, attempts
        decision = self._decide(item, raised, position, attempts, has_emitted)
        if decision is None and not self._crowded_edge():
            return False
        waiting = self._carry_out(decision)
        return waiting if self._stage.is_task else finish_now(waiting)

    def _decide(
        self, item: object, raised: BaseException, position: int, attempts: int, has_emitted: bool
    ) -> float | BaseException | None:
        error = own_error(raised)
        why_no_retry = "its first outputs would be repeated" if has_emitted else None
        if isinstance(raised, Restricted) and not (why_no_retry := raised.why_no_retry):
            return error
        if not isinstance(error, Exception) or isinstance(error, _NEVER_HANDLED):
            return error
        failure = Failure(item, error, self._state.name, position, attempts)
        return self._judge.decide(failure, why_no_retry)

    async def _carry_out(self, decision: float | BaseException | None) -> bool | BaseException:
        if isinstance(decision, BaseException):
            return decision
        if decision is None:
            await self.await_room()
            return False
        await self._stage.sleep(Signal(), self._stage.run.clock.now() + decision)
        self._judge.count_retry()
        return True

    def reject(self, item: Any, error: Exception) -> None:
        """Serve `context.reject`."""
        if isinstance(error, PipelineCancelled):
            raise error
        if is_abandoned(threading.current_thread()):
            raise PipelineCancelled("this call has timed out")
        keeper = self._member.keeper
        if keeper and keeper.is_committing and self._operation.pulls:
            add_note(error, "commit() cannot reject: its barrier has passed. Do it in snapshot()")
            raise error
        failure = Failure(item, error, self._state.name, self._position_of_reject(), 1)
        # In a call, a reject that raises fails the call, and that can be retried.
        why_no_retry = "" if self._operation.can_retry else "the node itself rejected it"
        decision = self._judge.decide(failure, why_no_retry)
        if isinstance(decision, BaseException):
            raise decision
        stage = self._stage
        # A source may reject for ever, and never give its driver the chance to notice.
        if stage.state.halted and not stage.is_cleaning:
            raise PipelineCancelled("the node is no longer needed")
        if not (edge := self._crowded_edge()):
            return
        if not stage.is_task:
            # An `async def` hook of its node runs on the event loop, which the letters may need.
            if not is_loop_running():
                finish_now(self.await_room())
            return
        stage.owed.add(self)
        stage.state.request_breath()
        if edge.load >= MOST_UNSENT_LETTERS:
            self._hold_event_loop(edge)

    async def await_room(self) -> None:
        """Wait until the dead letters have room."""
        stage = self._stage
        if not (edge := self._crowded_edge()):
            return
        with self._watching(edge) as signal:
            while not stage.state.halted and not edge.has_room(signal):
                if waiting := stage.wait(signal, None, [edge], "room"):
                    await waiting
                signal.clear()

    def _crowded_edge(self) -> Edge | None:
        """A pool's workers never wait for it: the pool admits nothing meanwhile."""
        letters = self._judge.letters
        if letters is None or self._operation.has_workers or letters.is_abandoned:
            return None
        return letters.edge if letters.edge.load >= letters.edge.capacity else None

    def _hold_event_loop(self, edge: Edge) -> None:
        if not self._stage.run.letters_move_off_loop():
            raise PipelineError(
                f"{MOST_UNSENT_LETTERS} dead letters are waiting, and this async node rejects more "
                "without yielding or reading an item. Write it, or their sink, as a plain `def`"
            )
        with self._watching(edge) as signal:
            if not edge.has_room(signal):
                block(signal)

    @contextmanager
    def _watching(self, edge: Edge) -> Iterator[Signal]:
        signal, halted = Signal(), self._stage.halted
        halted.listen(signal.notify)
        try:
            yield signal
        finally:
            halted.forget(signal.notify)
            edge.withdraw(signal)

    def _position_of_reject(self) -> int:
        if isinstance(self._operation, Source):
            self.rejected += 1
            return self._state.items_out + self.rejected
        seat = current_seat.get() if self._operation.has_workers else None
        return seat.position if seat else self._state.items_in - self._member.context._behind
