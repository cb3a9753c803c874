"""One node's part in one run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from npipeline._core import NodeState
from npipeline.graph.operations.base import Operation
from npipeline.graph.topology import Vertex
from npipeline.model.cancellation import CancellationToken, NodeToken
from npipeline.model.context import UNTIED, PipelineContext
from npipeline.runtime.result import NodeStats

if TYPE_CHECKING:
    from npipeline.runtime.barriers.keeper import Keeper
    from npipeline.runtime.calls.judge import Judge
    from npipeline.runtime.calls.recovery import Recovery


@dataclass(eq=False, repr=False, slots=True)
class Member:
    """A vertex with its counters, context and token, and any error handling."""

    vertex: Vertex
    state: NodeState
    context: PipelineContext
    token: NodeToken
    judge: "Judge | None" = None
    recovery: "Recovery | None" = None
    keeper: "Keeper | None" = None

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
        own, state = context._for_node(name, token, partition), NodeState(vertex.name)
        # The run's context may be that of a node in another run.
        vars(own).update(UNTIED, _state=state)
        return cls(vertex, state, own, token)

    @property
    def operation(self) -> Operation:
        """What it does."""
        return self.vertex.operation

    def stats(self, before: int = 0, beside: int = 0) -> NodeStats:
        """Give its counts, with those of the items that its own queues and its taps' dropped."""
        state, judge = self.state, self.judge
        handled = (judge.retries, judge.skipped, judge.dead_lettered) if judge else ()
        return NodeStats(
            self.operation.kind, state.items_in + before, state.items_out, before + beside, *handled
        )

    def counts(self) -> dict[str, Any]:
        """Give what it has counted, for a checkpoint."""
        counts: dict[str, Any] = {"in": self.state.items_in, "out": self.state.items_out}
        if self.judge and self.recovery:
            counts.update(self.judge.counts(), rejected=self.recovery.rejected)
        return counts

    def count_from(self, counts: dict[str, Any]) -> None:
        """Count on from a checkpoint, so that positions and limits are those of the whole job."""
        self.state.count_from(counts["in"], counts["out"])
        if self.judge and self.recovery and "rejected" in counts:
            self.judge.count_from(counts)
            self.recovery.rejected = counts["rejected"]
