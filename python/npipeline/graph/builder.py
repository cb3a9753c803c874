"""Adding nodes and connecting them."""

from collections.abc import AsyncIterable, Iterable
from typing import Any, TypeVar, Unpack

from npipeline.graph.dead_letters import DeadLetters, find_dead_letters
from npipeline.graph.expansion import Expansion
from npipeline.graph.handles import Inlet, JoinHandle, Outlet, StepHandle
from npipeline.graph.operations.base import NodeFactory, NodeOperation, Operation, node_class
from npipeline.graph.operations.choice import choose, choose_source, choose_step
from npipeline.graph.operations.nested import Tap
from npipeline.graph.operations.streams import CustomMerge, Sink
from npipeline.graph.pipeline import Pipeline
from npipeline.graph.policy import ErrorOptions, StepOptions
from npipeline.graph.topology import DEFAULT_NAME, Connection, Copy, Default, Graph, Vertex
from npipeline.graph.validation import validate
from npipeline.model.failure import Failure
from npipeline.model.options import Overflow, check_queue
from npipeline.nodes.base import StepNode
from npipeline.nodes.join import KeyedJoinNode
from npipeline.nodes.merge import MergeNode
from npipeline.nodes.sink import SinkNode
from npipeline.nodes.source import SourceNode
from npipeline.nodes.tap import TapNode

T = TypeVar("T")
U = TypeVar("U")
Out = TypeVar("Out")


class PipelineBuilder:
    """Collects nodes and connections. Nothing is opened until the pipeline runs.

    A node is an instance, or a class to make anew for each run. Without a name, it gets a unique
    one from its class or function.

    Where a stream splits, each branch gets its own shallow copy of a mutable record. `copy=None`
    shares every item instead, and a function, such as `copy.deepcopy`, makes each copy.

    `name` is the pipeline's in reports and metrics. A definition's is that of its class.
    """

    def __init__(self, *, copy: Copy = Default.RECORDS, name: str = DEFAULT_NAME) -> None:
        if not isinstance(name, str):
            raise TypeError(f"PipelineBuilder(): name must be text, got {name!r}")
        if not (copy is None or copy is Default.RECORDS or callable(copy)):
            raise TypeError(f"PipelineBuilder(): copy must be a function or None, got {copy!r}")
        self._graph = Graph(copy, name)

    @property
    def dead_letters(self) -> Outlet[Failure]:
        """A `Failure` for each item that any node's `DeadLetter` sets aside.

        What it feeds ends normally and publishes even if the rest of the run fails.
        """
        return Outlet(self, find_dead_letters(self._graph) or self._add(DeadLetters(), None))

    def add_source(
        self,
        node: SourceNode[T] | type[SourceNode[T]] | Iterable[T] | AsyncIterable[T],
        name: str | None = None,
        **options: Unpack[ErrorOptions],
    ) -> Outlet[T]:
        """Add a `SourceNode`, a `Channel`, or any iterable or async iterable."""
        return Outlet(self, self._add(choose_source(node).configure("add_source", options), name))

    def add_transform(
        self,
        node: StepNode[T, U] | type[StepNode[T, U]],
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> StepHandle[T, U]:
        """Add any node with one input and one output."""
        operation = choose_step("add_transform", node).configure("add_transform", options)
        return StepHandle(self, self._add(operation, name))

    def add_tap(
        self,
        node: SinkNode[T] | type[SinkNode[T]] | TapNode[T] | type[TapNode[T]],
        name: str | None = None,
        **options: Any,
    ) -> StepHandle[T, T]:
        """Add a `TapNode`, or a sink to make one of. `options` are then those of `TapNode`."""
        tap: Any = node
        if not issubclass(node_class(node), TapNode):
            choose("add_tap", node, Sink, Tap)
            tap = TapNode(tap, **options)
        elif options:
            raise TypeError(f"add_tap(): give {', '.join(options)} to the TapNode itself")
        return StepHandle(self, self._add(Tap(tap), name))

    def add_join(
        self,
        node: KeyedJoinNode[Any, T, U, Out] | type[KeyedJoinNode[Any, T, U, Out]],
        name: str | None = None,
        **options: Unpack[ErrorOptions],
    ) -> JoinHandle[T, U, Out]:
        """Add a `KeyedJoinNode` or `TimeWindowedJoinNode`. Connect to its `left` and `right`."""
        from npipeline.graph.operations.keyed.join import NodeJoin

        operation = choose("add_join", node, NodeJoin).configure("add_join", options)
        return JoinHandle(self, self._add(operation, name))

    def add_merge(
        self,
        node: MergeNode[T] | type[MergeNode[T]],
        name: str | None = None,
        **options: Unpack[ErrorOptions],
    ) -> StepHandle[T, T]:
        """Add a `MergeNode`. Each connection into it becomes one of its streams."""
        operation = choose("add_merge", node, CustomMerge).configure("add_merge", options)
        return StepHandle(self, self._add(operation, name))

    def add_sink(
        self,
        node: SinkNode[T] | type[SinkNode[T]],
        name: str | None = None,
        **options: Unpack[ErrorOptions],
    ) -> Inlet[T]:
        """Add a `SinkNode`."""
        operation = choose("add_sink", node, Sink).configure("add_sink", options)
        return Inlet(self, self._add(operation, name))

    def connect(
        self,
        outlet: Outlet[T],
        inlet: Inlet[T],
        capacity: int | None = None,
        overflow: Overflow = "block",
    ) -> None:
        """Send an outlet's items to an inlet.

        An outlet that is used twice fans out, and two connections into one inlet interleave.
        `capacity` or `overflow` puts a queue between the two, as `Outlet.buffer` does.
        """
        if not isinstance(inlet, Inlet):
            hint = ". Connect to its .left or .right" if isinstance(inlet, JoinHandle) else ""
            raise TypeError(f"connect(): expected a handle with an input, got {inlet!r}{hint}")
        self._check_own(inlet)
        self._connect(
            outlet,
            inlet._vertex,
            check_queue("connect", capacity, overflow),
            overflow,
            inlet=inlet._port,
        )

    def build(self) -> Pipeline:
        """Check the graph. Raises one `PipelineValidationError` that lists every problem."""
        return Pipeline(flatten(self._graph, None))

    def _add(self, operation: Operation, name: str | None) -> Vertex:
        if name is not None and not (isinstance(name, str) and name):
            raise TypeError(f"a node's name must be text that is not empty, got {name!r}")
        return self._graph.add(Vertex(operation, name or ""))

    def _connect(
        self,
        outlet: Outlet[Any],
        target: Vertex,
        capacity: int | None = None,
        overflow: Overflow = "block",
        is_buffer: bool = False,
        inlet: int = 0,
    ) -> None:
        self._check_outlet(outlet)
        self._graph.connect(
            Connection(
                outlet._vertex, outlet._port, target, capacity, overflow, is_buffer, inlet=inlet
            )
        )

    def _check_outlet(self, outlet: object) -> None:
        if not isinstance(outlet, Outlet):
            raise TypeError(f"expected a handle with an output, got {outlet!r}")
        self._check_own(outlet)

    def _check_own(self, handle: Inlet[Any] | Outlet[Any]) -> None:
        if handle.builder is not self:
            raise ValueError(f"{handle!r} belongs to another builder")


def flatten(graph: Graph, factory: NodeFactory | None) -> Graph:
    """Give a builder's graph expanded, named and checked."""
    flat = Expansion(graph, _define, factory).graph
    validate(flat)
    return flat


def _define(composite: NodeOperation) -> tuple[Graph, Vertex, tuple[Vertex, int]]:
    builder = PipelineBuilder()
    upstream = builder._add(composite, None)
    outlet = composite.node.define(Outlet(builder, upstream))
    if not isinstance(outlet, Outlet) or outlet.builder is not builder:
        raise TypeError(
            f"{composite.label}.define() must be a plain `def` that returns an outlet chained "
            f"from its `upstream`, got {outlet!r}"
        )
    return builder._graph, upstream, (outlet._vertex, outlet._port)
