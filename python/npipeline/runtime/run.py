"""One run of a pipeline: its stages, and how it ends."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from npipeline._core import Edge
from npipeline.graph.dead_letters import fed_by_letters_alone
from npipeline.graph.operations.base import Operation
from npipeline.graph.operations.sources import Source
from npipeline.graph.planner import StagePlan
from npipeline.graph.topology import Connection, Graph, Vertex
from npipeline.model.cancellation import CancellationToken
from npipeline.model.checkpoints import Checkpoints
from npipeline.model.clock import Clock
from npipeline.model.colours import Colour
from npipeline.model.context import PipelineContext, get_logger
from npipeline.model.errors import PipelineCancelled
from npipeline.model.team import ALONE, Team
from npipeline.model.waiting import Latch
from npipeline.runtime import stopping
from npipeline.runtime.deadlock import DeadlockWatch
from npipeline.runtime.loop import Loop
from npipeline.runtime.member import Member
from npipeline.runtime.outcome import Outcome
from npipeline.runtime.queues import Queue, after_batches, is_bounded, passed_on
from npipeline.runtime.result import NodeStats, RunResult, with_composites
from npipeline.runtime.stage import Stage
from npipeline.runtime.supervisor import Supervisor
from npipeline.runtime.thread_stage import ThreadStage

if TYPE_CHECKING:
    from npipeline.runtime.barriers.coordinator import Coordinator
    from npipeline.runtime.calls.judge import Judge
    from npipeline.runtime.observing.monitor import Monitor
    from npipeline.runtime.observing.observer import Observer


class Run:
    """Any thread may call it. Failure, cancel and stop go from here straight to each stage.

    Attributes:
        planned: Its stages, each after those that feed it. `stages` also has their feeders.
        barriers: Their coordinator, if it has them.
        monitor: What tells its observers, if it has any.
        caller: The stage that ends in the caller, if the run is streamed.
        decided: Set when it is known whether to publish.
        was_cut_short: A drain ended a bounded source early.
        failure_was_raised: The caller has had the failure from its stream.
        is_alone: It is the whole run, rather than one process's part of it.
    """

    is_alone = True

    def __init__(
        self,
        graph: Graph,
        plans: list[StagePlan],
        context: PipelineContext,
        clock: Clock,
        on_callers_loop: bool,
        has_barriers: bool,
        checkpoints: Checkpoints | None,
        observers: Sequence["Observer"],
    ) -> None:
        self.graph = graph
        self.plans = plans
        self.clock = clock
        self.outcome = Outcome()
        self.loop = Loop(self.fail, on_callers_loop)
        self.supervisor = Supervisor(self)
        self.decided = Latch()
        self.queues: dict[Edge, Queue] = {}
        self.was_cut_short = False
        self.failure_was_raised = False
        self._was_drained = False
        self._letters_go_on = True
        self._context = context
        self._requests = CancellationToken()
        self._lock = threading.RLock()
        self._began = time.perf_counter()
        self._duration = 0.0

        operations = [vertex.operation for vertex in graph.vertices]
        self._nodes = tuple(each.node for each in operations if each.node is not None)
        self._is_bounded = self.has_bounded_sources()
        self.stages = [self._make_stage(plan.colour, plan.vertices) for plan in plans]
        self.planned = tuple(self.stages)
        self._unsettled: set[object] = set(self.stages)
        self.caller = next((stage for stage in self.stages if stage.is_caller), None)
        if len(plans) > 1:
            self._make_queues(graph)
        self._prepare_for_errors(set() if checkpoints else fed_by_letters_alone(graph))
        self.barriers: Coordinator | None = None
        if has_barriers:
            self.barriers = self._make_coordinator(checkpoints)
            self._unsettled.add(self.barriers)
        # Only paths that meet again can wait for each other.
        has_merge = any(len(stage.inputs) > 1 for stage in self.stages)
        self.deadlock_watch = DeadlockWatch() if has_merge else None
        self.monitor: Monitor | None = None
        if observers:
            from npipeline.runtime.observing import monitor

            self.monitor = monitor.Monitor(self, observers)

    def _make_stage(
        self, colour: Colour | None, vertices: list[Vertex], partition: object = None
    ) -> Stage:
        members = [Member.of(each, self._context, self._requests, partition) for each in vertices]
        for member in members:
            member.context.nodes, member.context.bounded = self._nodes, self._is_bounded
            member.context.team = self.team_of(member.vertex.name)
        if colour is not Colour.ASYNC:
            return ThreadStage(self, members)
        from npipeline.runtime.task_stage import TaskStage

        return TaskStage(self, members)

    def _make_queues(self, graph: Graph) -> None:
        stage_of = {member.vertex: stage for stage in self.stages for member in stage.members}
        batched = after_batches(graph)
        for each in graph.connections:
            if stage_of[each.source] is not stage_of[each.target]:
                self._join(
                    each, stage_of[each.source], stage_of[each.target], each.source in batched
                )

    def _prepare_for_errors(self, spared: set[Vertex]) -> None:
        for stage in self.stages:
            stage.is_spared = stage.members[0].vertex in spared
            for member in stage.members:
                if member.operation.policy.on_error:
                    _add_recovery(stage, member)

    def _join(self, connection: Connection, sender: Stage, receiver: Stage, batched: bool) -> Edge:
        least = getattr(connection.target.operation.node, "least_capacity", 0)
        edge = Edge(connection.capacity, connection.overflow, batched, least)
        queue = self.queues[edge] = Queue(connection, edge, sender, receiver)
        sender.outputs.append(queue)
        receiver.inputs.append(queue)
        return edge

    def start(self, inline: Stage | None = None) -> None:
        """Start every stage but the one that the caller runs itself."""
        # Receivers start first, so that no queue fills before its reader exists.
        unstarted = [stage for stage in self.planned if stage is not inline]
        try:
            self.supervisor.watch(inline)
            if self.monitor:
                self.monitor.start()
            if self.barriers:
                self.barriers.start()
            for token in (self._context.cancellation, self._requests):
                token._cancelled.listen(self._cancel)
                token._drained.listen(self.drain)
            while unstarted:
                unstarted[-1].start()
                unstarted.pop()
        except BaseException as error:
            self._abort_start(unstarted, error)
            raise

    def _abort_start(self, stages: list[Stage], error: BaseException) -> None:
        self.fail(error)
        for stage in stages:
            # Ctrl-C can interrupt the start of a stage that runs all the same.
            if stage.claim():
                self.finish(stage)

    def start_feeder(self, owner: Stage, source: Operation, partition: object) -> Edge:
        """Start a stage that reads one stream of the owner's source, and give its queue."""
        whole = owner.members[0].vertex
        vertex = Vertex(source, whole.name)
        feeder = self._make_stage(source.colour, [vertex], partition)
        if judge := owner.members[0].judge:
            _add_recovery(feeder, feeder.members[0], judge)
        with self._lock:
            edge = self._join(Connection(vertex, 0, whole), feeder, owner, batched=False)
            self._unsettled.add(feeder)
            self.stages.append(feeder)
            owner.feeders.append(feeder)
        if self.barriers:
            self.barriers.add_feeder(feeder, owner)
        # A request may have passed over the owner just before it had this feeder.
        if owner.state.halted or self.outcome.failure is not None:
            stopping.stop([feeder])
        if owner.is_draining:
            stopping.drain(feeder)
        try:
            feeder.start()
        except BaseException as error:
            self._abort_start([feeder], error)
            raise
        return edge

    def fail(
        self, error: BaseException, place: str | None = None, spares_letters: bool = False
    ) -> None:
        """Record an error, and halt every stage, but perhaps those that explain the failure."""
        if not spares_letters or not isinstance(error, Exception):
            self._letters_go_on = False
        self.outcome.record(error, place)
        stages = [stage for stage in self.stages.copy() if self.has_failed_for(stage)]
        # All first, so that no stage takes another's stopping for the end of its input.
        for stage in stages:
            stage.state.halt()
        self.decided.set()
        if self.barriers:
            self.barriers.notify()
        for stage in self.planned:
            if stage.is_spared:
                self.supervisor.expect_progress(stage)
        for stage in stages:
            stopping.wake(stage)
            if stage.participant:
                stage.participant.failed.set()
            if stage.source:
                stage.source.refuse_more()
            # It holds no node, and its task may never leave the block before the loop ends.
            if stage.is_caller and self.loop.is_callers:
                self.finish(stage)

    def has_failed_for(self, stage: Stage) -> bool:
        """Say whether there is a failure that this stage is not spared."""
        return self.outcome.failure is not None and not (stage.is_spared and self._letters_go_on)

    def letters_move_off_loop(self) -> bool:
        """Say whether dead letters can reach their sinks while the event loop is held."""
        readers = [stage for stage in self.planned if stage.is_spared and not self.barriers]
        ends_there = all(queue.receiver.is_spared for stage in readers for queue in stage.outputs)
        return bool(readers) and ends_there and not any(stage.is_task for stage in readers)

    def _cancel(self) -> None:
        with self._lock:
            failure = self.outcome.failure
            # Once publishing has begun, it is too late to leave the old output in place.
            if failure is None and self.decided.is_set:
                return
            if failure is None:
                self.outcome.record(failure := PipelineCancelled("the run was cancelled"))
            elif not self._letters_go_on:
                return
        self.fail(failure)

    def drain(self, unbounded_only: bool = False) -> None:
        """End the sources, and let the rest finish."""
        if self.barriers and self.barriers.checkpoints:
            self.barriers.drain(unbounded_only)
            return
        if not unbounded_only and not self.decided.is_set:
            self._was_drained = True
        for stage in self.planned:
            source = stage.source
            is_running = not stage.is_cleaning and not stage.state.halted
            if source and is_running and not (unbounded_only and source.bounded):
                self._was_drained = True
                if stage.participant:
                    stage.participant.drain()
                else:
                    stopping.drain(stage)

    @property
    def is_suspended(self) -> bool:
        """Whether it has stopped at a checkpoint, from which another run may resume."""
        return self.barriers is not None and self.barriers.is_suspended

    @property
    def is_drained(self) -> bool:
        """Whether a drain has ended it, or will."""
        return self._was_drained or self.is_suspended

    @property
    def is_resumed(self) -> bool:
        """Whether it began at a checkpoint."""
        return self.barriers is not None and self.barriers.is_resumed

    def heed_cancellation(self) -> None:
        """A source that watches the caller's token can end before the run has heard from it."""
        if self._context.cancellation.cancelled:
            self._cancel()

    def settled(self, part: object) -> None:
        """Note that a part of the run can no longer fail it, but by publishing."""
        self.heed_cancellation()
        if isinstance(part, Stage):
            part.end_dead_letters()
        with self._lock:
            is_last = self._unsettled == {part}
            self._unsettled.discard(part)
            if is_last:
                self._all_settled()

    def awaits_outcome(self, stage: Stage) -> bool:
        """Say whether a stage has nothing to do until the others have ended."""
        return stage not in self._unsettled and not self.decided.is_set

    def may_publish(self, stage: Stage, sink: Member | None) -> bool:
        """Say whether the run has succeeded, with all of its input, or the stage is spared."""
        if stage.is_spared:
            return not self.has_failed_for(stage)
        if self.outcome.failure is not None:
            return False
        if sink and self.was_cut_short and sink.operation.node.is_whole_output:
            message = "%r publishes nothing: a drain cut a bounded source short"
            get_logger().warning(message, sink.vertex.name)
        return not (self.was_cut_short or self.is_suspended)

    def finish(self, stage: Stage) -> None:
        """Note that a stage is over, or has been left."""
        self.settled(stage)
        if self.has_failed_for(stage):
            stopping.abandon_inputs(stage)
        stage.state.set_open(False)
        if self.monitor:
            for member in stage.members:
                self.monitor.node_ended(member)
        stage.published.set()
        stage.finished.set()
        if stage.participant:
            stage.participant.leave()
        self.supervisor.notify()

    def ended(self) -> None:
        """Let go of the caller's token and of queued items. Every stage has finished."""
        self._duration = time.perf_counter() - self._began
        self.forget_tokens()
        for edge in self.queues:
            edge.discard()
        self.loop.close()

    def forget_tokens(self) -> None:
        """Hear no more requests to cancel or drain."""
        for token in (self._context.cancellation, self._requests):
            token._cancelled.forget(self._cancel)
            token._drained.forget(self.drain)

    def node_stats(self) -> dict[str, NodeStats]:
        """Give each node's counts so far."""
        return with_composites(self.own_stats(), self.graph)

    def own_stats(self) -> dict[str, NodeStats]:
        """Give those of its vertices."""
        before: Counter[Vertex] = Counter()
        beside: Counter[Vertex] = Counter()
        for queue in list(self.queues.values()):
            if queue.connection.is_side:
                beside[queue.connection.source] += queue.edge.dropped
            else:
                before[queue.connection.target] += queue.edge.dropped
        return {
            member.vertex.name: member.stats(before[member.vertex], beside[member.vertex])
            for stage in self.planned
            for member in stage.members
        }

    def result(self) -> RunResult:
        """Give the result of a run that has ended without failure."""
        stages = [stage.stats() for stage in self.planned]
        return RunResult(
            self._duration,
            self.node_stats(),
            stages,
            self.outcome.tap_errors,
            self.is_drained,
            self.is_resumed,
            self.monitor.observed.status.bottleneck() if self.monitor else None,
        )

    # What differs for a part of a run that other processes share.

    @property
    def is_waited_for(self) -> bool:
        """Whether anything but its stages has yet to end."""
        return self.barriers is not None and self.barriers.is_running

    def has_bounded_sources(self) -> bool:
        """Say whether all are known to end."""
        return is_bounded(self.graph)

    def share_of(self, source: Source, name: str, partitions: list[Any]) -> list[Any]:
        """Give the partitions that are this process's to read."""
        return partitions

    def team_of(self, name: str) -> Team:
        """Give a node's copies."""
        return ALONE

    def opened(self, stage: Stage) -> None:
        """Note that a stage's nodes are set up, and its items may move."""
        stage.state.set_open(True)

    def closing(self, stage: Stage) -> None:
        """Note that no more of them will."""
        stage.state.set_open(False)

    async def await_published(self, stage: Stage) -> bool:
        """Wait for every sink, and say whether all of the stage's items got to one."""
        for other in self.planned:
            await stage.pause(other.published)
        read_whole = passed_on(self.planned, lambda each: each.stopped is None)
        return self.outcome.failure is None and stage in read_whole

    def await_others(self) -> None:
        """Block until the other processes have ended."""

    def _all_settled(self) -> None:
        self.decided.set()

    def _make_coordinator(self, checkpoints: Checkpoints | None) -> "Coordinator":
        from npipeline.runtime.barriers.coordinator import Coordinator

        return Coordinator(self, checkpoints)


def _add_recovery(stage: Stage, member: Member, judge: "Judge | None" = None) -> None:
    # Imported late, like all of `calls`, so that `import npipeline` stays quick.
    from npipeline.runtime.calls.lowering import add_recovery

    add_recovery(stage, member, judge)
