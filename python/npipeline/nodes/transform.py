"""Nodes that turn items into other items."""

from abc import abstractmethod
from collections.abc import AsyncIterable, Awaitable, Iterable

from npipeline.model.context import PipelineContext
from npipeline.model.kinds import NodeKind
from npipeline.model.stream import DataStream
from npipeline.nodes.base import In_contra, Out_co, StepNode


class TransformNode(StepNode[In_contra, Out_co]):
    """Gives one output for each item.

    Class attributes give its defaults for the step options: `concurrency`, `ordered`, `executor`,
    `timeout`, `rate`, `breaker` and `on_error`. Threads and tasks share one instance, and each
    process has its own copy and its own `setup`.
    """

    kind = NodeKind.TRANSFORM

    @abstractmethod
    def transform(self, item: In_contra, context: PipelineContext, /) -> Out_co | Awaitable[Out_co]:
        """Return the item's output, which may be `None`. It may be `async def`."""


class StreamTransformNode(StepNode[In_contra, Out_co]):
    """Reads the whole stream and yields another, so it can keep state between items."""

    kind = NodeKind.STREAM_TRANSFORM

    @abstractmethod
    def transform(
        self, stream: DataStream[In_contra], context: PipelineContext, /
    ) -> Iterable[Out_co] | AsyncIterable[Out_co]:
        """Yield the outputs, as a generator or async generator. Returning early stops upstream."""
