"""Operations that call user code once an item."""

from collections.abc import Callable
from functools import partial
from typing import Any

from npipeline.graph.item_types import Narrowed, parameter_type, return_type
from npipeline.graph.operations.base import Assembly, NodeOperation, Operation
from npipeline.graph.operations.work import Effect, Work
from npipeline.graph.policy import STEP_OPTIONS
from npipeline.model.colours import Colour, colour_of, is_coroutine_function
from npipeline.model.kinds import NodeKind
from npipeline.nodes.transform import TransformNode


class CallOperation(Operation):
    """Takes every step option."""

    options = STEP_OPTIONS
    can_retry = True
    nests = False

    @property
    def has_workers(self) -> bool:
        """Whether its calls overlap, or run in other processes."""
        return self.policy.concurrency > 1 or self.policy.is_remote

    @property
    def needs_end(self) -> bool:
        """Whether it has a node to dispose, or perhaps a thread for timed calls."""
        return super().needs_end or self.policy.timeout is not None

    def work(self) -> Work:
        """Describe its calls."""
        raise NotImplementedError

    async def lower(self, assembly: Assembly) -> None:
        """Join the stage's tight loop, or start a pool."""
        assembly.call(self.work())


class FunctionOperation(CallOperation):
    """Calls a function on each item. `method` is the chain method that makes it."""

    kind = NodeKind.TRANSFORM
    method: Effect

    def __init__(self, function: Callable[[Any], Any]) -> None:
        if not callable(function):
            raise TypeError(f"{self.method}(): expected a function, got {function!r}")
        self._function = function
        self._is_awaited = is_coroutine_function(function)
        self.label = function_label(function, self.method)

    @property
    def colour(self) -> Colour:
        """The function's colour."""
        return Colour.ASYNC if self._is_awaited else colour_of(self._function)

    def input_type(self) -> Any:
        """Give the annotation of the function's parameter."""
        return parameter_type(self._function)

    def work(self) -> Work:
        """Describe the function."""
        return Work(self.method, self._function, self._is_awaited)


class Map(FunctionOperation):
    """Replaces each item."""

    method = "map"

    def output_type(self, received: Any) -> Any:
        """Give the function's return annotation."""
        return return_type(self._function)


class Filter(FunctionOperation):
    """Keeps some items."""

    method = "filter"

    def output_type(self, received: Any) -> Any:
        """Give some subtype of what it receives."""
        return Narrowed(received)


class FlatMap(FunctionOperation):
    """Replaces each item with the elements of an iterable."""

    kind = NodeKind.STREAM_TRANSFORM
    nests = True
    method = "flat_map"

    @property
    def has_workers(self) -> bool:
        """Also when an attempt is timed or counted, since one worker must then see all of it."""
        return super().has_workers or self.policy.guards_calls

    def output_type(self, received: Any) -> Any:
        """Give `Any`."""
        return Any


class ForEach(FunctionOperation):
    """Ends in a function."""

    kind = NodeKind.SINK
    method = "for_each"
    ports = ()


class Transform(CallOperation, NodeOperation):
    """A `TransformNode`."""

    base = TransformNode
    hook = "transform"

    def work(self) -> Work:
        """Describe the node's hook."""
        hook = self.node.transform
        return Work("map", hook, is_coroutine_function(hook), self.node)


def function_label(function: object, default: str) -> str:
    """Give a function's name, unless it has none that would suit a node."""
    name = getattr(function.func if isinstance(function, partial) else function, "__name__", "")
    return name if isinstance(name, str) and name.isidentifier() else default
