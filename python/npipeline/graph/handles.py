"""The typed ends of a node, and the chain methods.

Keyed operations are imported on first use, since they would add a tenth to `import npipeline`.
"""

from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeGuard, TypeVar, Unpack, overload

from npipeline.graph.operations.base import Operation
from npipeline.graph.operations.calls import Filter, FlatMap, ForEach, Map
from npipeline.graph.operations.choice import choose, choose_step
from npipeline.graph.operations.native import Batch, Concat, Discard, Flatten, PassThrough, Take
from npipeline.graph.operations.route import Route
from npipeline.graph.operations.streams import Sink
from npipeline.graph.policy import ErrorOptions, Place, StepOptions
from npipeline.graph.topology import Vertex
from npipeline.model.aggregated import Aggregated, Windowed
from npipeline.model.handlers import OnError
from npipeline.model.kinds import NodeKind
from npipeline.model.options import Duration, How, Overflow, check_queue
from npipeline.model.reducers import Reducer
from npipeline.model.selectors import SelectorOf
from npipeline.model.windows import Arrival, Window
from npipeline.nodes.base import StepNode
from npipeline.nodes.batch import BatchNode
from npipeline.nodes.sink import SinkNode
from npipeline.nodes.tap import TapNode

if TYPE_CHECKING:
    from npipeline.graph.builder import PipelineBuilder

U = TypeVar("U")
T_co = TypeVar("T_co", covariant=True)
T_contra = TypeVar("T_contra", contravariant=True)
U_contra = TypeVar("U_contra", contravariant=True)


class _NodeOptions(ErrorOptions, total=False):
    name: str | None


class _TimeOptions(_NodeOptions, total=False):
    lateness: Duration | None
    idle: Duration | None


class _JoinOptions(_TimeOptions, total=False):
    window: Window | None
    within: Duration | None
    time: SelectorOf[Any] | Arrival | None
    right_time: SelectorOf[Any] | Arrival | None


class _Handle:
    def __init__(self, builder: "PipelineBuilder", vertex: Vertex, port: int = 0) -> None:
        self._builder = builder
        self._vertex = vertex
        self._port = port

    @property
    def builder(self) -> "PipelineBuilder":
        """The builder that the node was added to."""
        return self._builder

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._vertex.name or self._vertex.operation.label!r}>"


class Inlet(_Handle, Generic[T_contra]):
    """A node's input, for `PipelineBuilder.connect`."""


class Outlet(_Handle, Generic[T_co]):
    """A node's output. Each method adds a node, connects it, and gives that node's output.

    A step's function may be `def` or `async def`. Using one outlet twice fans it out. `name` is
    the new node's, and `options` are those of `StepOptions` or `ErrorOptions`.

    A `key` or a `time` is a selector: a plain function of the item, the name of an attribute or of
    a mapping's key, an index, or a tuple of names and indexes. A duration is a `timedelta` or
    seconds.
    """

    def _then(
        self, operation: Operation, name: str | None, *others: "Outlet[Any]"
    ) -> "Outlet[Any]":
        for other in others:
            self._builder._check_outlet(other)
        vertex = self._builder._add(operation, name)
        for index, outlet in enumerate((self, *others)):
            self._builder._connect(outlet, vertex, inlet=index % len(operation.inlets))
        return Outlet(self._builder, vertex)

    def via(
        self,
        node: StepNode[T_co, U] | type[StepNode[T_co, U]],
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> "Outlet[U]":
        """Pass the items through any node with one input and one output."""
        return self._then(choose_step("via", node).configure("via", options), name)

    def to(
        self,
        sink: SinkNode[T_co] | type[SinkNode[T_co]],
        name: str | None = None,
        **options: Unpack[ErrorOptions],
    ) -> None:
        """End in a sink."""
        self._then(choose("to", sink, Sink).configure("to", options), name)

    def for_each(
        self,
        function: Callable[[T_co], object],
        /,
        *,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> None:
        """End by calling a function on each item."""
        self._then(ForEach(function).configure("for_each", options), name)

    def discard(self, *, name: str | None = None) -> None:
        """End by dropping each item."""
        self._then(Discard(), name)

    @overload
    def map(
        self,
        function: Callable[[T_co], Coroutine[Any, Any, U]],
        /,
        *,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> "Outlet[U]": ...
    @overload
    def map(
        self,
        function: Callable[[T_co], U],
        /,
        *,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> "Outlet[U]": ...
    def map(
        self,
        function: Callable[[T_co], Any],
        /,
        *,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> "Outlet[Any]":
        """Replace each item with the function's result."""
        return self._then(Map(function).configure("map", options), name)

    @overload
    def filter(
        self,
        predicate: Callable[[T_co], TypeGuard[U]],
        /,
        *,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> "Outlet[U]": ...
    @overload
    def filter(
        self,
        predicate: Callable[[T_co], object],
        /,
        *,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> "Outlet[T_co]": ...
    def filter(
        self,
        predicate: Callable[[T_co], object],
        /,
        *,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> "Outlet[Any]":
        """Keep the items for which the predicate is true."""
        return self._then(Filter(predicate).configure("filter", options), name)

    def flat_map(
        self,
        function: Callable[
            [T_co], Iterable[U] | AsyncIterable[U] | Awaitable[Iterable[U] | AsyncIterable[U]]
        ],
        /,
        *,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> "Outlet[U]":
        """Replace each item with all that the function returns or yields, taken one at a time."""
        return self._then(FlatMap(function).configure("flat_map", options), name)

    @overload
    def lookup(
        self,
        table: Mapping[Any, U],
        /,
        key: SelectorOf[T_co],
        *,
        cache: int | None = None,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> "Outlet[tuple[T_co, U | None]]": ...
    @overload
    def lookup(
        self,
        table: Callable[[Any], Coroutine[Any, Any, U]],
        /,
        key: SelectorOf[T_co],
        *,
        cache: int | None = None,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> "Outlet[tuple[T_co, U]]": ...
    @overload
    def lookup(
        self,
        table: Callable[[Any], U],
        /,
        key: SelectorOf[T_co],
        *,
        cache: int | None = None,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> "Outlet[tuple[T_co, U]]": ...
    def lookup(
        self,
        table: Any,
        /,
        key: SelectorOf[T_co],
        *,
        cache: int | None = None,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> "Outlet[Any]":
        """Pair each item with the value for its key, or with `None` if a mapping has none.

        `table` is a mapping, or a function of the key. `cache` is how many keys' values to keep;
        errors are not kept. Concurrent lookups of one key share a call.
        """
        from npipeline.graph.operations.lookup import Lookup

        return self._then(Lookup(table, key, cache).configure("lookup", options), name)

    def flatten(self: "Outlet[Iterable[U]]", *, name: str | None = None) -> "Outlet[U]":
        """Replace each item with its elements. It undoes `batch`."""
        return self._then(Flatten(), name)

    def take(self, count: int, /, *, name: str | None = None) -> "Outlet[T_co]":
        """Pass the first `count` items, and then stop whatever feeds only this."""
        return self._then(Take(count), name)

    def batch(
        self,
        size: int,
        timeout: Duration | None = None,
        key: SelectorOf[T_co] | None = None,
        *,
        name: str | None = None,
        **options: Unpack[ErrorOptions],
    ) -> "Outlet[list[T_co]]":
        """Group the items into lists, as `BatchNode` does. With a `key`, each key has its own."""
        if key is None:
            return self._then(Batch(BatchNode(size, timeout)).configure("batch", options), name)
        from npipeline.graph.operations.keyed.per_key import KeyedBatch

        return self._then(KeyedBatch(size, timeout, key).configure("batch", options), name)

    def distinct(
        self,
        key: SelectorOf[T_co] | None = None,
        ttl: Duration | None = None,
        *,
        name: str | None = None,
        **options: Unpack[ErrorOptions],
    ) -> "Outlet[T_co]":
        """Keep the first item of each key, which by default is the item itself.

        With a `ttl`, a key is forgotten that long after its last item, by the clock.
        """
        from npipeline.graph.operations.keyed.per_key import Distinct

        return self._then(Distinct(key, ttl).configure("distinct", options), name)

    def map_with_state(
        self,
        function: Callable[[Any, T_co], tuple[Any, U] | Awaitable[tuple[Any, U]]],
        /,
        key: SelectorOf[T_co] | None,
        ttl: Duration | None = None,
        *,
        name: str | None = None,
        **options: Unpack[ErrorOptions],
    ) -> "Outlet[U]":
        """Call `function(state, item)`, which returns `(state, output)`, with each key's own state.

        A new key's state is `None`, and returning `None` forgets the key. So does a `ttl`, that
        long after the key's last item. With `key=None` all items share one state.
        """
        from npipeline.graph.operations.keyed.per_key import MapWithState

        operation = MapWithState(function, key, ttl).configure("map_with_state", options)
        return self._then(operation, name)

    @overload
    def aggregate(
        self,
        reducer: Reducer[U],
        key: SelectorOf[T_co] | None = None,
        **options: Unpack[_NodeOptions],
    ) -> "Outlet[Aggregated[Any, U]]": ...
    @overload
    def aggregate(
        self,
        reducer: Mapping[str, Reducer[Any]],
        key: SelectorOf[T_co] | None = None,
        **options: Unpack[_NodeOptions],
    ) -> "Outlet[Aggregated[Any, dict[str, Any]]]": ...
    @overload
    def aggregate(
        self,
        reducer: Reducer[U],
        key: SelectorOf[T_co] | None = None,
        *,
        window: Window,
        time: SelectorOf[T_co] | Arrival,
        **options: Unpack[_TimeOptions],
    ) -> "Outlet[Windowed[Any, U]]": ...
    @overload
    def aggregate(
        self,
        reducer: Mapping[str, Reducer[Any]],
        key: SelectorOf[T_co] | None = None,
        *,
        window: Window,
        time: SelectorOf[T_co] | Arrival,
        **options: Unpack[_TimeOptions],
    ) -> "Outlet[Windowed[Any, dict[str, Any]]]": ...
    def aggregate(
        self,
        reducer: Any,
        key: Any = None,
        window: Window | None = None,
        time: Any = None,
        lateness: Duration | None = 0,
        idle: Duration | None = None,
        *,
        name: str | None = None,
        **options: Unpack[ErrorOptions],
    ) -> "Outlet[Any]":
        """Reduce the items of each key to one result, at the end of input or of each window.

        Each result is an `Aggregated`, or with a window a `Windowed`.

        Args:
            reducer: A `Reducer`, or a dict of them, which makes each value a dict.
            key: A selector. Without it, all items are one group.
            window: It closes once every origin is `lateness` past its end.
            time: For a window: a selector of each item's time, or `ARRIVAL`.
            lateness: How far out of order an origin may be. `None` waits for the end of input.
            idle: How long an origin may be quiet before it stops holding windows open.
            name: The node's.
            options: `on_error` gets an item that is late, or cannot be read.
        """
        from npipeline.graph.operations.keyed.aggregate import Aggregate
        from npipeline.graph.operations.keyed.base import check_timing

        timing = check_timing("aggregate", window, None, [time], lateness, idle)
        return self._then(Aggregate(reducer, key, timing).configure("aggregate", options), name)

    @overload
    def join(
        self,
        right: "Outlet[U]",
        key: SelectorOf[T_co],
        right_key: SelectorOf[U] | None = None,
        how: Literal["inner"] = "inner",
        **options: Unpack[_JoinOptions],
    ) -> "Outlet[tuple[T_co, U]]": ...
    @overload
    def join(
        self,
        right: "Outlet[U]",
        key: SelectorOf[T_co],
        right_key: SelectorOf[U] | None = None,
        *,
        how: Literal["left"],
        **options: Unpack[_JoinOptions],
    ) -> "Outlet[tuple[T_co, U | None]]": ...
    @overload
    def join(
        self,
        right: "Outlet[U]",
        key: SelectorOf[T_co],
        right_key: SelectorOf[U] | None = None,
        *,
        how: Literal["right"],
        **options: Unpack[_JoinOptions],
    ) -> "Outlet[tuple[T_co | None, U]]": ...
    @overload
    def join(
        self,
        right: "Outlet[U]",
        key: SelectorOf[T_co],
        right_key: SelectorOf[U] | None = None,
        how: How = ...,
        **options: Unpack[_JoinOptions],
    ) -> "Outlet[tuple[T_co | None, U | None]]": ...
    def join(
        self,
        right: "Outlet[Any]",
        key: Any,
        right_key: Any = None,
        how: How = "inner",
        window: Window | None = None,
        within: Duration | None = None,
        time: Any = None,
        right_time: Any = None,
        lateness: Duration | None = 0,
        idle: Duration | None = None,
        *,
        name: str | None = None,
        **options: Unpack[ErrorOptions],
    ) -> "Outlet[Any]":
        """Give `(left, right)` for every two items with equal keys, as SQL does.

        `how` says whose items without a match are given too, beside `None`. With a `window`, or
        `within` a time of each other, items are kept only while they can match, and `time`,
        `lateness` and `idle` are as for `aggregate`. `right_key` and `right_time` default to the
        left's.
        """
        from npipeline.graph.operations.keyed.base import check_timing
        from npipeline.graph.operations.keyed.join import Join

        times = time, time if right_time is None else right_time
        timing = check_timing("join", window, within, times, lateness, idle)
        operation = Join(key, right_key, how, timing).configure("join", options)
        return self._then(operation, name, right)

    def buffer(
        self, capacity: int | None = None, overflow: Overflow = "block", *, name: str | None = None
    ) -> "Outlet[T_co]":
        """Put a queue here, so that the two sides work at the same time.

        At most `capacity` items wait; by default it adapts, from 8 to 4,096. When it is full,
        `"block"` holds the sender back, and `"drop_oldest"` and `"drop_newest"` drop an item and
        count it in this node's `dropped`.
        """
        capacity = check_queue("buffer", capacity, overflow)
        vertex = self._builder._add(PassThrough("buffer", NodeKind.STREAM_TRANSFORM), name)
        self._builder._connect(self, vertex, capacity, overflow, is_buffer=True)
        return Outlet(self._builder, vertex)

    def tap(
        self,
        sink: SinkNode[T_co] | type[SinkNode[T_co]],
        overflow: Overflow = "block",
        critical: bool = False,
        *,
        capacity: int | None = None,
        name: str | None = None,
    ) -> "Outlet[T_co]":
        """Pass the items on, and send a copy of each to a sink, as `TapNode` does."""
        choose("tap", sink, Sink)
        return self.via(TapNode(sink, overflow, critical, capacity=capacity), name)

    def route(
        self,
        name: str | None = None,
        /,
        *,
        on_error: OnError | None = None,
        run_on: Place | None = None,
        **predicates: Callable[[T_co], object],
    ) -> "Routes[T_co]":
        """Send each item to the route of the first predicate that is true for it.

        `on_error` gets an item whose predicate raises, or that has no route. `name` is the node's,
        and is given by position, since any other keyword names a route.
        """
        operation = Route(predicates).configure("route", {"on_error": on_error, "run_on": run_on})
        return Routes(self._then(operation, name))

    def merge(self, *others: "Outlet[U]", name: str | None = None) -> "Outlet[T_co | U]":
        """Interleave with other streams, as items arrive. Each keeps its own order."""
        return self._then(PassThrough("merge", NodeKind.MERGE), name, *others)

    def concat(self, *others: "Outlet[U]", name: str | None = None) -> "Outlet[T_co | U]":
        """Give all of this stream, and then all of each other in turn."""
        return self._then(Concat(1 + len(others)), name, *others)


class StepHandle(Inlet[T_contra], Outlet[T_co]):
    """Both ends of a node that has an input and an output."""


class JoinHandle(Outlet[T_co], Generic[T_contra, U_contra, T_co]):
    """A join's output, and its two inputs."""

    @property
    def left(self) -> Inlet[T_contra]:
        """The left input."""
        return Inlet(self._builder, self._vertex, 0)

    @property
    def right(self) -> Inlet[U_contra]:
        """The right input."""
        return Inlet(self._builder, self._vertex, 1)


class Routes(Generic[T_co]):
    """The outputs of `Outlet.route`: `routes["name"]` for each predicate, and `otherwise`."""

    def __init__(self, route: Outlet[T_co]) -> None:
        self._outlets: dict[str, Outlet[T_co]] = {
            name: Outlet(route.builder, route._vertex, port)
            for port, name in enumerate(route._vertex.operation.ports)
        }

    def __getitem__(self, name: str) -> Outlet[T_co]:
        if name not in self._outlets:
            raise KeyError(f"there is no route {name!r}, only {', '.join(self._outlets)}")
        return self._outlets[name]

    @property
    def otherwise(self) -> Outlet[T_co]:
        """The items that match no predicate. If it is not connected, such an item is an error."""
        return self._outlets["otherwise"]
