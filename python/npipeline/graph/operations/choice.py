"""Finds the operation for what a user passed as a node."""

from collections.abc import AsyncIterable, Iterable, Iterator
from typing import Any

from npipeline.graph.operations.base import NodeOperation, Operation, node_class
from npipeline.graph.operations.calls import Transform
from npipeline.graph.operations.native import Batch
from npipeline.graph.operations.nested import Composite, Tap
from npipeline.graph.operations.sources import ChannelSource, IterableSource, NodeSource
from npipeline.graph.operations.streams import StreamTransform
from npipeline.model.channel import Channel
from npipeline.model.errors import abbreviate


def choose(method: str, node: Any, *choices: type[NodeOperation]) -> NodeOperation:
    """Give the first of `choices` that fits the node, or say what `method` takes."""
    return _first_to_fit(method, node, choices)


def choose_step(method: str, node: Any) -> NodeOperation:
    """Do as `choose`, for any node with one input and one output."""
    return _first_to_fit(method, node, _steps())


def _steps() -> Iterator[type[NodeOperation]]:
    yield from (Transform, StreamTransform)
    from npipeline.graph.operations.keyed.aggregate import NodeAggregate
    from npipeline.graph.operations.lookup import NodeLookup

    yield from (NodeLookup, NodeAggregate, Batch, Tap, Composite)


def _first_to_fit(method: str, node: Any, choices: Iterable[type[NodeOperation]]) -> NodeOperation:
    names = []
    for choice in choices:
        if issubclass(node_class(node), choice.base):
            return choice(node)
        names.append(choice.base.__name__)
    expected = " or ".join(names)
    is_function = callable(node) and not isinstance(node, type)
    hint = ". For a function, use map() or for_each()" if is_function else ""
    raise TypeError(f"{method}(): expected a {expected}, got {abbreviate(node)}{hint}")


def choose_source(source: Any) -> Operation:
    """Give the operation for a source node, a channel or an iterable."""
    if issubclass(node_class(source), NodeSource.base):
        return NodeSource(source)
    if isinstance(source, Channel):
        return ChannelSource(source)
    if isinstance(source, Iterable | AsyncIterable):
        return IterableSource(source)
    hint = ". If it is a generator function, call it" if callable(source) else ""
    raise TypeError(
        "add_source(): expected a SourceNode, an iterable or an async iterable, "
        f"got {abbreviate(source)}{hint}"
    )
