"""What `runner.start` and `runner.stream` give: context managers for `with` and `async with`."""

from collections.abc import Awaitable, Callable, Mapping
from types import TracebackType
from typing import Generic, Self, TypeVar

from npipeline.model.stream import DataStream
from npipeline.runtime.loop import finish_now
from npipeline.runtime.result import NodeStats, RunResult
from npipeline.runtime.run import Run
from npipeline.runtime.sessions import TaskSession, ThreadSession

T_co = TypeVar("T_co", covariant=True)

# Makes the run, for the caller's loop or not. Off a loop it never suspends.
MakeRun = Callable[[bool], Awaitable[Run]]


class _EnteredRun:
    _thread_session: ThreadSession
    _task_session: TaskSession

    def __init__(self, make_run: MakeRun) -> None:
        self._make_run = make_run
        self._run: Run | None = None

    @property
    def nodes(self) -> Mapping[str, NodeStats]:
        """Each node's counts at this moment."""
        return self._started().node_stats()

    @property
    def done(self) -> bool:
        """Whether the run has ended, well or not."""
        return self._run is not None and self._run.supervisor.done.is_set

    @property
    def result(self) -> RunResult | None:
        """The result once the run has succeeded, and otherwise `None`."""
        run = self._run
        return run.result() if run and self.done and run.outcome.failure is None else None

    def _started(self) -> Run:
        if self._run is None:
            raise RuntimeError("the run has not started: enter it by `with` or `async with`")
        return self._run

    async def _begin(self, in_task: bool) -> Run:
        if self._run is not None:
            raise RuntimeError("a run can be entered only once")
        self._run = await self._make_run(in_task)
        return self._run

    def _enter(self) -> None:
        self._thread_session = ThreadSession(finish_now(self._begin(False)))
        self._thread_session.enter()

    async def _enter_async(self) -> None:
        self._task_session = TaskSession(await self._begin(True))
        await self._task_session.enter()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._thread_session.exit(error)

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._task_session.exit(error)


class BackgroundRun(_EnteredRun):
    """A run that goes on during a `with` or `async with` block.

    Leaving the block waits for bounded sources, drains the others, and raises the run's failure.
    Leaving by an exception cancels the run.
    """

    def __enter__(self) -> Self:
        self._enter()
        return self

    async def __aenter__(self) -> Self:
        await self._enter_async()
        return self


class StreamedRun(_EnteredRun, Generic[T_co]):
    """A run whose sink is a `with` or `async with` block. Entering gives the items.

    A failure is raised by the loop that reads them. Leaving stops whatever feeds only the block,
    and ends the rest of the graph as leaving a `BackgroundRun` does.
    """

    def __enter__(self) -> DataStream[T_co]:
        self._enter()
        return self._items()

    async def __aenter__(self) -> DataStream[T_co]:
        await self._enter_async()
        return self._items()

    def _items(self) -> DataStream[T_co]:
        caller = self._started().caller
        assert caller is not None
        return caller.assembly.stream_for_caller()
