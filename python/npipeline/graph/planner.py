"""Cuts a graph into stages: runs of nodes that share one thread or task, with no queue between."""

from dataclasses import dataclass, field

from npipeline.graph.dead_letters import DeadLetters
from npipeline.graph.operations.base import Operation
from npipeline.graph.operations.native import PassThrough
from npipeline.graph.operations.sources import Source
from npipeline.graph.operations.streams import Caller
from npipeline.graph.reading import asks_for_batches, may_interrupt_reads
from npipeline.graph.topology import Connection, Graph, Vertex
from npipeline.model.colours import Colour

# Few enough nested calls for a small thread stack, and for Python's recursion limit.
_DEEPEST = 64
# Past 8 nested generators, a queue costs less than the processor's mispredicted returns.
_GENERATOR_DEPTH = 8


@dataclass(eq=False, repr=False)
class StagePlan:
    """Fused vertices, in order.

    Attributes:
        reason: Why the first is not fused with what feeds it. Empty for a source.
        colour: The colour of its user code. Without any it runs on a thread, unless among tasks.
        depth: How deeply its operations nest.
    """

    reason: str
    vertices: list[Vertex] = field(default_factory=list)
    colour: Colour | None = None
    depth: int = 0

    @property
    def head(self) -> Operation:
        """The first operation."""
        return self.vertices[0].operation


def plan(
    graph: Graph, *, drainable: bool = False, caller_alone: bool = False, barriers: bool = False
) -> list[StagePlan]:
    """Give the stages, each after those that feed it.

    `drainable` says that another thread may drain the run. `caller_alone` keeps every node off
    the thread or task that called `runner.stream`. `barriers` says that the run has those.
    """
    stages: list[StagePlan] = []
    stage_of: dict[Vertex, StagePlan] = {}
    for vertex in graph.in_flow_order():
        inputs, operation = graph.inputs[vertex], vertex.operation
        if isinstance(operation, DeadLetters):
            reason: str | None = "dead letters"
        elif not inputs:
            reason = ""
        elif len(inputs) > 1 or operation.separates_inputs:
            reason = "a merge" if len(operation.inlets) == 1 else "a join"
        else:
            upstream = stage_of[inputs[0].source]
            reason = _shape_cut(graph, inputs[0]) or _work_cut(
                upstream, operation, drainable and not barriers
            )
            if barriers and inputs[0].source.operation.pulls:
                reason = reason or "a barrier must not wait for the generator before it to yield"
            if caller_alone and isinstance(operation, Caller):
                reason = reason or "the caller reads it"
        if reason is None:
            stage = stage_of[inputs[0].source]
        else:
            stage = StagePlan(reason)
            stages.append(stage)
        stage.vertices.append(vertex)
        stage.colour = stage.colour or operation.colour
        stage.depth += _GENERATOR_DEPTH if operation.pulls else operation.nests
        stage_of[vertex] = stage
    if len(stages) > 1:
        _join_tasks(graph, stages, stage_of)
    return stages


def _join_tasks(graph: Graph, stages: list[StagePlan], stage_of: dict[Vertex, StagePlan]) -> None:
    """Make a task of a stage without user code that feeds only tasks, or ends what they send.

    On a thread it would take the GIL from the event loop for every run of items.
    """
    for stage in reversed(stages):
        readers = [each.target for vertex in stage.vertices for each in graph.outputs[vertex]]
        peers = {stage_of[each] for each in readers} - {stage}
        peers = peers or {stage_of[each.source] for each in graph.inputs[stage.vertices[0]]}
        if stage.colour is None and {peer.colour for peer in peers} == {Colour.ASYNC}:
            stage.colour = Colour.ASYNC


def _shape_cut(graph: Graph, connection: Connection) -> str | None:
    if connection.is_side:
        return "a tap"
    if connection.is_buffer:
        return "a buffer"
    if connection.capacity is not None or connection.overflow != "block":
        return "a connection with a queue"
    outputs = graph.outputs[connection.source]
    if connection.source.operation.optional_ports:
        return "a route"
    if sum(not each.is_side for each in outputs) > 1:
        return "a fan-out"
    return None


def _work_cut(upstream: StagePlan, operation: Operation, drainable: bool) -> str | None:
    before, colour = upstream.vertices[-1].operation, operation.colour
    if all(isinstance(vertex.operation, PassThrough) for vertex in upstream.vertices):
        return None  # It would follow a queue directly, which is all that a cut gives.
    if before.has_workers or operation.has_workers:
        return "a step with workers of its own"
    if colour and upstream.colour and colour is not upstream.colour:
        return f"a change of colour, from {upstream.colour.value} to {colour.value}"
    if operation.nests and upstream.depth >= _DEEPEST:
        return "the depth of the stack"
    if operation.is_timed:
        return "a timer"
    if any(getattr(each.node, "own_stage", False) for each in (before, operation)):
        return "a node asks for its own stage"
    if upstream.colour and asks_for_batches(operation.reader):
        return "batches() takes what is ready in a queue"
    is_async_reader = operation.pulls and colour is upstream.colour is Colour.ASYNC
    if is_async_reader and may_interrupt_reads(operation.reader):
        # Fused, a timeout around one read would cancel the coroutine that holds the item.
        return "a timeout in this reader must not cancel the nodes before it"
    if drainable and operation.needs_end and may_block_forever(upstream.head):
        return "a drain cannot interrupt a blocked source"
    return None


def may_block_forever(operation: Operation) -> bool:
    """Say whether it is a source that may hold its thread in user code for good."""
    return (
        isinstance(operation, Source)
        and operation.colour is Colour.SYNC
        and not operation.bounded
        and not operation.reads_together
    )
