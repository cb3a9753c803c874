"""Operations that call user code once an item."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from npipeline.graph.item_types import Narrowed, parameter_type, return_type
from npipeline.graph.operations.base import Assembly, NodeOperation, Operation
from npipeline.model.colours import Colour, colour_of, is_coroutine_function
from npipeline.model.kinds import NodeKind
from npipeline.nodes.transform import TransformNode


class FunctionOperation(Operation):
    """Calls a function on each item. `method` is the chain method that makes it."""

    kind = NodeKind.TRANSFORM
    nests = False
    method: str
    effect: Literal["map", "expand", "filter", "for_each"]

    def __init__(self, function: Callable[[Any], Any]) -> None:
        if not callable(function):
            raise TypeError(f"{self.method}(): expected a function, got {function!r}")
        self._function = function
        self._is_awaited = is_coroutine_function(function)
        name = getattr(function.func if isinstance(function, partial) else function, "__name__", "")
        self.label = name if isinstance(name, str) and name.isidentifier() else self.method

    @property
    def colour(self) -> Colour:
        """The function's colour."""
        return Colour.ASYNC if self._is_awaited else colour_of(self._function)

    def input_type(self) -> Any:
        """Give the annotation of the function's parameter."""
        return parameter_type(self._function)

    async def lower(self, assembly: Assembly) -> None:
        """Join the stage's tight loop."""
        assembly.chain.call(assembly.state, self.effect, self._function, None, self._is_awaited)


class Map(FunctionOperation):
    """Replaces each item."""

    method = effect = "map"

    def output_type(self, received: Any) -> Any:
        """Give the function's return annotation."""
        return return_type(self._function)


class Filter(FunctionOperation):
    """Keeps some items."""

    method = effect = "filter"

    def output_type(self, received: Any) -> Any:
        """Give some subtype of what it receives."""
        return Narrowed(received)


class FlatMap(FunctionOperation):
    """Replaces each item with the elements of an iterable."""

    kind = NodeKind.STREAM_TRANSFORM
    nests = True
    method, effect = "flat_map", "expand"

    def output_type(self, received: Any) -> Any:
        """Give `Any`."""
        return Any

    async def lower(self, assembly: Assembly) -> None:
        """Call, and then flatten."""
        await super().lower(assembly)
        assembly.chain.flatten(assembly.state)


class ForEach(FunctionOperation):
    """Ends in a function."""

    kind = NodeKind.SINK
    method = effect = "for_each"
    ports = ()


class Transform(NodeOperation):
    """A `TransformNode`."""

    base = TransformNode
    hook = "transform"
    nests = False

    async def lower(self, assembly: Assembly) -> None:
        """Join the stage's tight loop."""
        hook = self.node.transform
        is_awaited = is_coroutine_function(hook)
        assembly.chain.call(assembly.state, "map", hook, assembly.context, is_awaited)
