"""The queues between a run's stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from npipeline._core import Edge
from npipeline.graph.operations.sources import Source
from npipeline.graph.topology import Connection, Graph, Vertex
from npipeline.model.kinds import NodeKind

if TYPE_CHECKING:
    from npipeline.runtime.stage import Stage

_NEW_ORIGINS = (NodeKind.AGGREGATE, NodeKind.JOIN)


@dataclass(eq=False, repr=False)
class Queue:
    """A connection that the planner cut."""

    connection: Connection
    edge: Edge
    sender: "Stage"
    receiver: "Stage"
    is_abandoned: bool = False


def after_batches(graph: Graph) -> set[Vertex]:
    """Give the vertices whose lists count as batches, and so weigh their length in a queue."""
    found: set[Vertex] = set()
    for vertex in graph.in_flow_order():
        if vertex.operation.kind is NodeKind.BATCH or any(
            connection.source in found for connection in graph.inputs[vertex]
        ):
            found.add(vertex)
    return found


def is_bounded(graph: Graph) -> bool:
    """Say whether all of its sources are known to end."""
    operations = (vertex.operation for vertex in graph.vertices)
    return all(each.bounded for each in operations if isinstance(each, Source))


def passed_on(stages: Sequence["Stage"], has_read_all: Callable[["Stage"], bool]) -> set["Stage"]:
    """Give the stages whose input got to a sink by some path on which no early stop dropped it."""
    found: set[Stage] = set()
    for stage in reversed(stages):
        if has_read_all(stage) and (not stage.receivers or not found.isdisjoint(stage.receivers)):
            found.add(stage)
    return found


def feeds_watermarks(graph: Graph, vertex: Vertex) -> bool:
    """Say whether a vertex's origins reach a node that keeps a watermark for each."""
    seen: set[Vertex] = set()
    pending = [vertex]
    while pending:
        targets = {each.target for each in graph.outputs[pending.pop()] if not each.is_side} - seen
        seen |= targets
        pending += [each for each in targets if each.operation.kind not in _NEW_ORIGINS]
    return any(each.operation.has_watermarks for each in seen)
