"""Grouping items into lists."""

from typing import TypeVar

from npipeline.model.kinds import NodeKind
from npipeline.model.options import Duration, check_count, check_duration
from npipeline.nodes.base import StepNode

T = TypeVar("T")


class BatchNode(StepNode[T, list[T]]):
    """Groups items into lists of `size`. The last may be shorter, and none is empty.

    With a `timeout`, a list also goes out that long after its first item, even if no more come.
    """

    kind = NodeKind.BATCH
    size: int
    timeout: Duration | None = None

    def __init__(self, size: int, timeout: Duration | None = None) -> None:
        self.size = check_count("batch", "size", size)
        self.timeout = None if timeout is None else check_duration("batch", "timeout", timeout)
