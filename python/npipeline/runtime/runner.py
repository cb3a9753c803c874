"""Running pipelines."""

from typing import TypeVar

from npipeline.graph.barriers import has_barriers, prepare_for_barriers
from npipeline.graph.handles import Outlet
from npipeline.graph.operations.base import NodeFactory
from npipeline.graph.operations.sources import Source
from npipeline.graph.planner import StagePlan, plan
from npipeline.graph.topology import Graph
from npipeline.model.checkpoints import Checkpoints
from npipeline.model.clock import Clock
from npipeline.model.colours import Colour
from npipeline.model.context import PipelineContext
from npipeline.model.errors import abbreviate
from npipeline.model.waiting import is_loop_running
from npipeline.runtime.background import BackgroundRun, StreamedRun
from npipeline.runtime.loop import finish_now
from npipeline.runtime.preparation import Runnable, prepare, prepare_stream
from npipeline.runtime.result import RunResult
from npipeline.runtime.run import Run
from npipeline.runtime.sessions import TaskSession

T = TypeVar("T")


class PipelineRunner:
    """Runs a `PipelineDefinition` (a class or an instance), a builder or a `Pipeline`.

    The first failure stops a run. That exception comes out as itself, with a note that names the
    node and the item's position, counted from 1. Later errors become further notes.

    With `checkpoints`, a run that stops for any reason is resumed by the next.
    `node_factory` makes each node that was given as a class, as for dependency injection.
    `clock` lets a test move time itself, with a `npipeline.testing.ManualClock`.
    """

    def __init__(
        self,
        *,
        checkpoints: Checkpoints | None = None,
        node_factory: NodeFactory | None = None,
        clock: Clock | None = None,
    ) -> None:
        if not isinstance(checkpoints, Checkpoints | None):
            raise TypeError(
                f"PipelineRunner(): checkpoints must be a Checkpoints(folder), got {checkpoints!r}"
            )
        if not isinstance(clock, Clock | None):
            raise TypeError(f"PipelineRunner(): clock must be a ManualClock, got {clock!r}")
        self._checkpoints = checkpoints
        self._factory = node_factory
        self._clock = clock or Clock()

    def run(self, pipeline: Runnable, context: PipelineContext | None = None) -> RunResult:
        """Run to the end, blocking. Async nodes get an event loop on a thread of their own."""
        context = _checked(context)
        graph = finish_now(prepare(pipeline, context, self._factory, in_task=False))
        run = self._make_run(graph, context, on_callers_loop=False)
        inline = run.stages[0] if _suits_calling_thread(run.plans, context) else None
        try:
            run.start(inline)
            if inline:
                finish_now(inline.live())
            run.supervisor.wait()
        except BaseException as interrupt:
            run.fail(interrupt)
            if inline:
                run.finish(inline)
            run.supervisor.wait()
        run.supervisor.conclude()
        return run.result()

    async def run_async(
        self, pipeline: Runnable, context: PipelineContext | None = None
    ) -> RunResult:
        """Run to the end. Async nodes run on the caller's asyncio or trio loop, others on threads.

        Cancelling the caller stops the run, and waits for its clean-up.
        """
        context = _checked(context)
        graph = await prepare(pipeline, context, self._factory, in_task=True)
        run = self._make_run(graph, context, on_callers_loop=True)
        session = TaskSession(run)
        await session.enter()
        await session.wait()
        return run.result()

    def start(self, pipeline: Runnable, context: PipelineContext | None = None) -> BackgroundRun:
        """Run in the background of a `with` or `async with` block."""
        context = _checked(context)

        async def make_run(in_task: bool) -> Run:
            graph = await prepare(pipeline, context, self._factory, in_task)
            return self._make_run(graph, context, in_task, is_background=True)

        return BackgroundRun(make_run)

    def stream(self, outlet: Outlet[T], context: PipelineContext | None = None) -> StreamedRun[T]:
        """Run the outlet's graph with a `with` or `async with` block as that outlet's sink."""
        if not isinstance(outlet, Outlet):
            raise TypeError(f"stream(): expected an outlet, got {abbreviate(outlet)}")
        context = _checked(context)

        async def make_run(in_task: bool) -> Run:
            graph = prepare_stream(outlet, Colour.ASYNC if in_task else Colour.SYNC, self._factory)
            return self._make_run(graph, context, in_task, is_streamed=True)

        return StreamedRun(make_run)

    def _make_run(
        self,
        graph: Graph,
        context: PipelineContext,
        on_callers_loop: bool,
        is_background: bool = False,
        is_streamed: bool = False,
    ) -> Run:
        checkpoints = self._checkpoints
        if barriers := has_barriers(graph, checkpoints is not None):
            prepare_for_barriers(graph, checkpoints is not None)
        drainable = is_background or context._was_given_token
        plans = plan(graph, drainable=drainable, barriers=barriers)
        if is_streamed and not _suits_calling_thread(plans, context):
            plans = plan(graph, drainable=drainable, caller_alone=True, barriers=barriers)
        return Run(graph, plans, context, self._clock, on_callers_loop, barriers, checkpoints)


def _checked(context: PipelineContext | None) -> PipelineContext:
    if context is not None and not isinstance(context, PipelineContext):
        raise TypeError(f"expected a PipelineContext, got {abbreviate(context)}")
    return context or PipelineContext()


def _suits_calling_thread(plans: list[StagePlan], context: PipelineContext) -> bool:
    """The caller's thread cannot be left behind, so no other may have a reason to stop it."""
    head = plans[0].head
    return (
        len(plans) == 1
        and plans[0].colour is not Colour.ASYNC
        and not (isinstance(head, Source) and head.reads_together)
        and not context._was_given_token
        and not is_loop_running()
    )
