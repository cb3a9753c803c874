"""The queues between a run's stages."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from npipeline._core import Edge
from npipeline.graph.topology import Connection, Graph, Vertex
from npipeline.model.kinds import NodeKind

if TYPE_CHECKING:
    from npipeline.runtime.stage import Stage


@dataclass(eq=False)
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
