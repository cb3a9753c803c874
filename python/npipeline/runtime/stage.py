"""The life of a stage, written once for threads and tasks.

The steps are coroutines. In a task they are awaited; on a thread they never suspend.
"""

import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from npipeline._core import Driver, Edge, NodeState, Signal, StageState, TaskDriver, ThreadDriver
from npipeline.graph.operations.sources import Source
from npipeline.graph.operations.streams import Caller, CustomMerge
from npipeline.model.errors import DeadlockError, PipelineCancelled, PipelineError
from npipeline.model.waiting import Latch
from npipeline.nodes.base import Node, overrides
from npipeline.nodes.sink import SinkNode
from npipeline.runtime.assembly import StageAssembly
from npipeline.runtime.deadlock import Wait
from npipeline.runtime.loop import is_cancellation
from npipeline.runtime.member import Member
from npipeline.runtime.queues import Queue
from npipeline.runtime.result import StageStats

if TYPE_CHECKING:
    from npipeline.runtime.run import Run

# How long a `MergeNode` must stand still to be deadlocked: when its own task waits, perhaps under
# a timeout, and when it has started other tasks or threads, which may be at work.
_OWN_PATIENCE = 2.0
_HELPER_PATIENCE = 60.0


class Stage(ABC):
    """Fused nodes on one thread or task. It is also the host that their drivers call.

    Attributes:
        feeders: The stages that it started to read its source.
        deadline: When to leave it, if it is still stuck in user code.
        is_settled: Nothing is left for it to do but to publish.
    """

    driver_class: type[ThreadDriver] | type[TaskDriver]

    def __init__(self, run: "Run", members: list[Member]) -> None:
        self.run = run
        self.members = members
        self.state = StageState()
        self.inputs: list[Queue] = []
        self.outputs: list[Queue] = []
        self.feeders: list[Stage] = []
        self.drivers: list[Driver] = []
        self.finished = Latch()
        self.deadline: float | None = None
        self.is_caller = isinstance(members[-1].operation, Caller)
        self.is_draining = False
        self.is_cleaning = False
        self.is_settled = False
        self.has_failed = False
        self.assembly = StageAssembly(self)
        self._set_up: list[Member] = []
        self._to_close: list[tuple[str, Any]] = []
        self._began = self._ended = self._starved = self._blocked = 0.0

    @property
    def source(self) -> Source | None:
        """Its first operation, if that is a source."""
        head = self.members[0].operation
        return head if isinstance(head, Source) else None

    @property
    def names(self) -> tuple[str, ...]:
        """The names of its nodes."""
        return tuple(member.vertex.name for member in self.members)

    @property
    def has_begun(self) -> bool:
        """Whether its thread or task has got as far as `open`."""
        return self._began != 0

    def stats(self) -> StageStats:
        """Give its times."""
        total = (self._ended or time.perf_counter()) - self._began if self._began else 0.0
        busy = max(total - self._starved - self._blocked, 0.0)
        return StageStats(self.names, busy, self._starved, self._blocked)

    # What differs between a thread and a task.

    @abstractmethod
    def start(self) -> None:
        """Run `live` on a new thread or task."""

    @abstractmethod
    async def settle(self, coroutine: Coroutine[Any, Any, Any], member: Member | None) -> Any:
        """Give the result of a hook's coroutine. It is cancelled if `member` is told to stop."""

    @abstractmethod
    async def pause(self, latch: Latch) -> None:
        """Wait for a latch."""

    @abstractmethod
    async def exhaust(self, driver: Any) -> None:
        """Pull a driver whose chain keeps its items."""

    @abstractmethod
    def as_hook(self, step: Callable[[], Coroutine[Any, Any, Any]]) -> Callable[[], Any]:
        """Give a step in the form in which this stage's driver calls it."""

    @abstractmethod
    def is_here(self) -> bool:
        """Say whether the caller is this stage's own thread or task."""

    def interrupt(self) -> None:  # noqa: B027 - a thread cannot be interrupted
        """Break into user code, after a halt."""

    def interrupt_source(self) -> None:  # noqa: B027
        """Break into the source's code alone, after a drain."""

    def protect_cleanup(self) -> None:  # noqa: B027
        """Keep cancellation from all that follows."""

    # Its life.

    async def live(self) -> None:
        """Set up, work, and clean up. Errors go to the run."""
        try:
            await self.open()
            if not self.state.halted:
                await self._work()
        except BaseException as error:
            self.blame(self.names[-1], error)
        finally:
            await self.close()

    async def open(self) -> None:
        """Set up the nodes, and assemble them. A failure halts the stage."""
        self._began = time.perf_counter()
        for member in self.members:
            node = member.operation.node
            if self.state.halted:
                return
            if node is not None:
                hook = partial(node.setup, member.context)
                if not await self._attempt(member.vertex.name, "setup()", hook, member):
                    return
                self._set_up.append(member)
        await self.assembly.assemble()

    async def _work(self) -> None:
        sink, driver, consumer = self.members[-1], self.drivers[-1], self.assembly.consumer
        if consumer is None:
            await self.exhaust(driver)
            return
        try:
            result = consumer()
            if inspect.iscoroutine(result):
                await self.result_of(result, "consume")
            elif inspect.isgenerator(result) or inspect.isasyncgen(result):
                raise TypeError("consume() must not yield. Use a StreamTransformNode for that")
            if not driver.started and not self.state.halted:
                raise PipelineError(
                    "consume() returned without reading its stream. To drop the items, end with "
                    "discard() instead"
                )
        except BaseException as error:
            self.blame(sink.vertex.name, error, _position(sink.state.items_in))

    async def result_of(self, result: Any, hook: str) -> Any:
        """Await what a hook that handles items returned, if it is a coroutine."""
        if not inspect.iscoroutine(result):
            return result
        if self.driver_class is ThreadDriver:
            result.close()
            raise TypeError(f"{hook}() is a plain `def` but returned a coroutine: make it async")
        return await result

    async def close(self) -> None:
        """Close every generator, dispose every node, and publish if the run succeeds."""
        self.protect_cleanup()
        self.is_cleaning = True
        self._ended = time.perf_counter()
        try:
            await self._close_streams()
            last = self.members[-1]
            publishes = last in self._set_up and _publishes(last)
            await self._dispose(keep=last if publishes else None)
            self.run.settled(self)
            if publishes:
                await self.pause(self.run.decided)
                if not self.has_failed and self.run.may_publish(last):
                    await self._attempt(last.vertex.name, "publish()", last.operation.node.publish)
        except BaseException as interrupt:
            self.blame(self.names[-1], interrupt)
        finally:
            await self._dispose()
            self.run.finish(self)

    async def _close_streams(self) -> None:
        # Only a sink can stop reading without the stage hearing of it.
        if not self.drivers or not self.drivers[-1].ended or self.state.halted:
            self.run.stop(self.let_go(len(self.members) - 1))
        # Each generator is closed before the one that it reads from.
        unfinished = [(node.name, it) for each in self.drivers for node, it in each.release()]
        order = {name: index for index, name in enumerate(self.names)}
        self._to_close = sorted(self._to_close + unfinished, key=lambda each: order[each[0]])
        while self._to_close:
            await self._close(*self._to_close.pop())
        for feeder in self.feeders:
            await self.pause(feeder.finished)

    def close_later(self, name: str, stream: object) -> None:
        """Close a node's generator when the stage ends."""
        self._to_close.append((name, stream))

    async def close_now(self, name: str) -> None:
        """Close what `close_later` was given for a node."""
        for index in reversed(range(len(self._to_close))):
            if self._to_close[index][0] == name:
                await self._close(*self._to_close.pop(index))

    async def _close(self, name: str, stream: Any) -> None:
        async def aclose() -> None:
            await stream.aclose()

        if hasattr(stream, "aclose"):
            await self._attempt(name, "closing its stream", aclose)
        elif hasattr(stream, "close"):
            await self._attempt(name, "closing its stream", stream.close)

    async def _dispose(self, keep: Member | None = None) -> None:
        for member in reversed(self._set_up.copy()):
            if member is not keep:
                self._set_up.remove(member)
                if overrides(member.operation.node, "dispose", Node):
                    await self._attempt(
                        member.vertex.name, "dispose()", member.operation.node.dispose
                    )

    async def _attempt(
        self, name: str, doing: str, hook: Callable[[], Any], member: Member | None = None
    ) -> bool:
        try:
            result = hook()
            if inspect.iscoroutine(result):
                await self.settle(result, member)
        except BaseException as error:
            self.blame(name, error, f"in {doing}")
            return False
        return True

    def blame(self, name: str, error: BaseException, detail: str | None = None) -> None:
        """Report a node's error, unless it is only the echo of a halt."""
        if is_cancellation(error) and not self.state.halted:
            cause, error = error, PipelineError("the node was cancelled, but not by the pipeline")
            error.__cause__ = cause
        elif self.state.halted and _is_echo(error):
            return
        self.has_failed = True
        place = f"in node {name!r}" + (f", {detail}" if detail else "")
        if self.members[-1].vertex.may_fail and isinstance(error, Exception):
            self.run.outcome.record_tap(error, place)
            self.run.stop([self])
        else:
            self.run.fail(error, place)

    # Requests from other threads.

    def wake(self) -> None:
        """Make everything in the stage notice that it is halted."""
        for driver in self.drivers:
            driver.signal.notify()
        for member in self.members:
            member.token.fire()
        self.interrupt()

    def let_go(self, count: int) -> list["Stage"]:
        """Stop the first `count` nodes. Gives the stages that now feed nothing."""
        stopped = {member.vertex for member in self.members[:count]}
        for member in self.members[:count]:
            member.token.fire()
        if self.source:
            self.source.refuse_more()
        for queue in self.inputs:
            queue.is_abandoned = True
            queue.edge.discard()
        if self.run.outcome.failure is not None:
            return []
        for queue in self.outputs:
            if queue.connection.is_side and queue.connection.source in stopped:
                queue.edge.end()
        senders = [queue.sender for queue in self.inputs if not queue.connection.is_side]
        return [
            sender
            for sender in senders
            if all(each.is_abandoned or each.connection.is_side for each in sender.outputs)
        ]

    def drain(self) -> None:
        """End its source."""
        if self.source is None:
            return
        self.is_draining = True
        self.members[0].state.drain()
        self.members[0].token.fire()
        self.source.refuse_more()
        self.interrupt_source()
        self.run.supervisor.expect_progress(self)
        for feeder in self.feeders:
            feeder.drain()

    # What its drivers call.

    def node_failed(self, node: NodeState, error: BaseException, position: int) -> BaseException:
        """Fail the run, and give what the reader of the stream should get."""
        self.blame(node.name, error, _position(position))
        return self.interruption() if isinstance(error, Exception) else error

    def interruption(self) -> BaseException:
        """Give what a halted stream raises."""
        failure = self.run.outcome.failure
        if failure is None:
            return PipelineCancelled("this stream is no longer needed")
        if self.is_caller and not isinstance(failure, StopIteration | StopAsyncIteration):
            self.run.failure_was_raised = True
            return failure
        return PipelineCancelled(f"the run was stopped by {type(failure).__name__}")

    def stopped_reading(self, node: NodeState) -> None:
        """Stop what feeds a node that needs no more."""
        self.run.stop(self.let_go(self.names.index(node.name)))

    def source_drained(self, error: BaseException | None) -> bool:
        """Note that a drain has reached the source. Says whether `error` is the drain's doing."""
        if self.source and self.source.bounded:
            self.run.was_cut_short = True
        return is_cancellation(error)

    def begin_wait(
        self, signal: Signal, timeout: float | None, edges: list[Edge], is_sending: bool
    ) -> tuple[Wait | None, float | None]:
        """Tell the deadlock watch. Gives what `end_wait` needs, and how long to sleep."""
        watch = self.run.deadlock_watch
        if watch is None or timeout is not None or not edges:
            return None, timeout
        patience = 0.0
        if not is_sending and isinstance(self.members[0].operation, CustomMerge):
            if not self.is_here():
                patience = _HELPER_PATIENCE
            elif self.driver_class is TaskDriver:
                patience = _OWN_PATIENCE
        wait = Wait(self, signal, [self.run.queues[edge] for edge in edges], is_sending, patience)
        try:
            return wait, watch.begin(wait)
        except DeadlockError as error:
            self.run.fail(error)
            return None, 0

    def end_wait(self, wait: Wait | None, is_sending: bool, began: float) -> None:
        """Undo `begin_wait`, and count the time."""
        if wait and self.run.deadlock_watch:
            self.run.deadlock_watch.end(wait)
        if is_sending:
            self._blocked += time.perf_counter() - began
        else:
            self._starved += time.perf_counter() - began


def _position(position: int) -> str:
    return f"at item {position}" if position else "before its first item"


def _is_echo(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_echo, error.exceptions))
    return isinstance(error, PipelineCancelled) or is_cancellation(error)


def _publishes(member: Member) -> bool:
    node = member.operation.node
    return isinstance(node, SinkNode) and overrides(node, "publish", SinkNode)
