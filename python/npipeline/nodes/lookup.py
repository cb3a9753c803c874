"""Adding to each item what is found for its key."""

from abc import abstractmethod
from collections.abc import Awaitable
from typing import Generic, TypeVar

from npipeline.model.context import PipelineContext
from npipeline.model.kinds import NodeKind
from npipeline.nodes.base import In_contra, Out_co, StepNode

Key = TypeVar("Key")
Value = TypeVar("Value")


class LookupNode(StepNode[In_contra, Out_co], Generic[In_contra, Key, Value, Out_co]):
    """Finds a value for each item's key, and makes an output of the two.

    The class attribute `cache` is how many keys' values to keep, and other class attributes give
    the step's options, as for a `TransformNode`. Calls that are at work together share one
    `lookup` for a key. `timeout`, `rate` and `breaker` apply to `lookup` alone.
    """

    kind = NodeKind.LOOKUP

    @abstractmethod
    def get_key(self, item: In_contra, /) -> Key:
        """Return the item's key."""

    @abstractmethod
    def lookup(
        self, key: Key, context: PipelineContext, /
    ) -> Value | Awaitable[Value | None] | None:
        """Return the key's value, or `None` if it has none. It may be `async def`."""

    @abstractmethod
    def create_output(self, item: In_contra, value: Value | None, /) -> Out_co:
        """Return the item's output."""
