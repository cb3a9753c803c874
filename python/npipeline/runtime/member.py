"""One node's part in one run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from npipeline._core import NodeState
from npipeline.graph.operations.base import Operation
from npipeline.graph.topology import Vertex
from npipeline.model.cancellation import CancellationToken, NodeToken
from npipeline.model.context import PipelineContext

if TYPE_CHECKING:
    from npipeline.runtime.calls.judge import Judge
    from npipeline.runtime.calls.recovery import Recovery


@dataclass(eq=False, slots=True)
class Member:
    """A vertex with its counters, context and token, and any error handling."""

    vertex: Vertex
    state: NodeState
    context: PipelineContext
    token: NodeToken
    judge: "Judge | None" = None
    recovery: "Recovery | None" = None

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
        own = context._for_node(name, token, partition)
        # The run's context may be that of a node in another run.
        own._on_reject = None
        return cls(vertex, NodeState(vertex.name), own, token)

    @property
    def operation(self) -> Operation:
        """What it does."""
        return self.vertex.operation
