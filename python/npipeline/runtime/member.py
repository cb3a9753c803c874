"""One node's part in one run."""

from dataclasses import dataclass

from npipeline._core import NodeState
from npipeline.graph.operations.base import Operation
from npipeline.graph.topology import Vertex
from npipeline.model.cancellation import CancellationToken, NodeToken
from npipeline.model.context import PipelineContext


@dataclass(eq=False, slots=True)
class Member:
    """A vertex with its counters, context and token."""

    vertex: Vertex
    state: NodeState
    context: PipelineContext
    token: NodeToken

    @classmethod
    def of(
        cls,
        vertex: Vertex,
        context: PipelineContext,
        requests: CancellationToken,
        partition: object = None,
    ) -> "Member":
        """Make a member whose calls to cancel or drain go to `requests`."""
        token, name = NodeToken(requests), vertex.composite or vertex.name
        return cls(vertex, NodeState(vertex.name), context._for_node(name, token, partition), token)

    @property
    def operation(self) -> Operation:
        """What it does."""
        return self.vertex.operation
