"""Sending a copy of a stream to the side."""

from typing import TypeVar

from npipeline.model.kinds import NodeKind
from npipeline.model.options import Overflow, check_queue
from npipeline.nodes.base import StepNode
from npipeline.nodes.sink import SinkNode

T = TypeVar("T")


class TapNode(StepNode[T, T]):
    """Passes each item on, and sends a copy to `sink` on a queue of its own.

    If the sink fails, that is logged and listed in `RunResult.tap_errors`, and the run goes on,
    unless the tap is `critical`. `capacity` and `overflow` are as for `Outlet.buffer`.
    """

    kind = NodeKind.TAP

    def __init__(
        self,
        sink: SinkNode[T] | type[SinkNode[T]],
        overflow: Overflow = "block",
        critical: bool = False,
        *,
        capacity: int | None = None,
    ) -> None:
        self.sinks = [sink]
        self.capacity = check_queue("tap", capacity, overflow)
        self.overflow: Overflow = overflow
        self.critical = critical


class BranchNode(TapNode[T]):
    """Passes each item on, and sends a copy to each of `sinks`. A failure of any fails the run."""

    kind = NodeKind.BRANCH

    def __init__(self, *sinks: SinkNode[T] | type[SinkNode[T]]) -> None:
        if not sinks:
            raise ValueError("BranchNode(): give at least one sink")
        super().__init__(sinks[0], critical=True)
        self.sinks = list(sinks)
