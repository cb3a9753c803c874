"""The interface between a kind of node and the engine."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol, Self, get_origin

from npipeline._core import Chain, NodeState
from npipeline.graph.item_types import declared_types
from npipeline.graph.operations.work import Work
from npipeline.graph.policy import NO_OPTIONS, STEP_OPTIONS, check_policy, class_defaults
from npipeline.model.clock import Clock
from npipeline.model.colours import Colour, colour_of
from npipeline.model.context import PipelineContext
from npipeline.model.kinds import NodeKind
from npipeline.model.stream import DataStream
from npipeline.nodes.base import Node, overrides
from npipeline.nodes.sink import SinkNode

if TYPE_CHECKING:
    from npipeline.graph.operations.sources import Source

NodeFactory = Callable[[type[Any]], Any]


class Assembly(Protocol):
    """A stage under construction, as one of its nodes sees it.

    Attributes:
        chain: The nodes before this one, to add to.
    """

    chain: Chain

    @property
    def state(self) -> NodeState:
        """This node's counters."""

    @property
    def context(self) -> PipelineContext:
        """This node's context."""

    @property
    def clock(self) -> Clock:
        """The run's clock."""

    async def read_source(self, source: "Source") -> None:
        """Start the chain at a source."""

    def call(self, work: Work) -> None:
        """Run user code for each item, as this node's policy says."""

    def rescue(self) -> Callable[..., Any] | None:
        """Give this node's error handling, for a native operator."""

    def read(self) -> DataStream[Any]:
        """End the chain in a stream for user code."""

    def read_each(self) -> list[DataStream[Any]]:
        """Give a stream for each of the stage's inputs."""

    def generate(self, generator: Callable[[], object]) -> None:
        """Start the chain anew, at what a user's hook yields."""

    def consume(self, consumer: Callable[[], object] | None) -> None:
        """End the stage in a user's hook, or in the run's caller."""

    def tap(self) -> None:
        """Send a copy of each item to this node's side connections."""

    def feeds_event_time(self) -> bool:
        """Say whether a later node keeps a watermark for each origin of this one's output."""

    def is_connected(self, port: int) -> bool:
        """Say whether anything reads this output of the node."""

    def in_stage_colour(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Give a function that this stage can call for an `async def`, even from a thread."""


class Operation:
    """What a vertex does. The defaults describe a step without user code that passes items on.

    Attributes:
        label: The default name.
        node: The user's node or node class, if there is one.
        ports: The names of its outputs, of which `optional_ports` may be left unconnected.
        inlets: The names of its inputs.
        separates_inputs: Each connection is its own input, rather than interleaved.
        pulls: User code reads its input as a stream.
        nests: It calls the nodes before it, rather than sharing their loop.
        options: The step options that it takes. `policy` holds their values.
        can_retry: It can be given an item again.
        has_own_state: The engine keeps a state for it, which a checkpoint must hold.
        keeps_by_key: That state holds on to what its items gave, even past a barrier.
    """

    kind = NodeKind.STREAM_TRANSFORM
    label: str
    node: Any = None
    ports: tuple[str, ...] = ("",)
    optional_ports: frozenset[int] = frozenset()
    inlets: tuple[str, ...] = ("",)
    separates_inputs = False
    pulls = False
    nests = True
    needs_input = True
    options: tuple[str, ...] = ()
    policy = NO_OPTIONS
    can_retry = False
    has_own_state = False
    keeps_by_key = False

    def configure(self, method: str, given: Mapping[str, Any]) -> Self:
        """Take the options that a user gave to `method`, or say what is wrong with them."""
        for name in given:
            if name not in STEP_OPTIONS:
                raise TypeError(f"{method}() got an unexpected keyword argument {name!r}")
            if name not in self.options:
                kind = self.kind if self.node is None else self.node.kind
                raise TypeError(
                    f"{method}(): {name} does not apply to a {kind} node, which takes "
                    f"{', '.join(('name', *self.options))}. It is for steps that make a call "
                    "for each item, such as map() or a TransformNode"
                )
        if self.node is not None and (own := class_defaults(node_class(self.node), self.options)):
            given = {**own, **given}
            method = f"{self.label} in {method}"
        if given:
            self.policy = check_policy(method, given, self.colour, self.can_retry)
        return self

    @property
    def has_workers(self) -> bool:
        """Whether a pool of workers runs it, in a stage of its own."""
        return False

    @property
    def colour(self) -> Colour | None:
        """How its user code is written, or `None` if it can run anywhere."""
        return None

    @property
    def is_timed(self) -> bool:
        """Whether it acts on a timer, so that nothing before it in its stage may block."""
        return False

    @property
    def has_watermarks(self) -> bool:
        """Whether it needs to know the origin of each item."""
        return False

    @property
    def needs_end(self) -> bool:
        """Whether it has work left when its input ends."""
        return self.pulls or self.defines("dispose")

    def defines(self, hook: str) -> bool:
        """Say whether its node has its own version of a hook of `Node`, or of `SinkNode`."""
        if self.node is None:
            return False
        if hook == "publish":
            return self.kind is NodeKind.SINK and overrides(self.node, hook, SinkNode)
        return overrides(self.node, hook, Node)

    @property
    def state_label(self) -> str:
        """Its kind, in a checkpoint. That must outlast the renaming of a function."""
        return self.label

    def state_shape(self) -> Iterator[str]:
        """Describe each option that its own state would be wrong without. Checkpoints hold this."""
        return iter(())

    def state_hints(self) -> Iterator[str]:
        """Give what may tell it from others of its kind and shape, but may also be edited."""
        if self.node is not None and self.node.checkpoint_hint:
            yield self.node.checkpoint_hint

    @property
    def reader(self) -> object:
        """The hook that reads its stream, if it is known."""
        return None

    def input_type(self) -> Any:
        """Give the declared type of its input, or `Any`."""
        return Any

    def inlet_type(self, inlet: int) -> Any:
        """Give the same for one of several inputs."""
        return self.input_type()

    def output_type(self, received: Any) -> Any:
        """Give the type of its output, or `Any`, when it receives this type."""
        return received

    def problems(self, received: Any, inlet: int) -> Iterator[str]:
        """Describe whatever else would keep an input from taking this type."""
        return iter(())

    def instantiate(self, factory: NodeFactory | None) -> Self:
        """Give this operation for one run, with a new node if it was given a class."""
        return self

    async def lower(self, assembly: Assembly) -> None:
        """Add it to a stage. Its node has been set up."""
        assembly.chain.pass_through(assembly.state)


class NodeOperation(Operation):
    """The operation of a node instance or class.

    Attributes:
        hook: The method that handles items, and decides its colour.
        plain_hooks: Those that must not be `async def`, if it has them.
    """

    hook: str | None = None
    plain_hooks: tuple[str, ...] = ()
    base: type[Node]

    def __init__(self, node: Any) -> None:
        self._declared = node
        self.node = get_origin(node) or node
        self.kind = self.node.kind
        self.label = node_class(node).__name__
        for hook in self.plain_hooks:
            if colour_of(getattr(self.node, hook, len)) is Colour.ASYNC:
                raise TypeError(f"{self.label}.{hook}() must be a plain `def`")

    @property
    def colour(self) -> Colour | None:
        """The colour of its hook."""
        return None if self.hook is None else colour_of(getattr(self.node, self.hook))

    @property
    def reader(self) -> object:
        """Its hook, if that reads a stream."""
        return getattr(self.node, self.hook) if self.pulls and self.hook else None

    def input_type(self) -> Any:
        """Give the first type argument of its base class."""
        return declared_types(self._declared, self.base)[0]

    def output_type(self, received: Any) -> Any:
        """Give the last type argument of its base class."""
        return declared_types(self._declared, self.base)[-1]

    def instantiate(self, factory: NodeFactory | None) -> Self:
        """Give this operation for one run, with a new node if it was given a class."""
        if not isinstance(self.node, type):
            return self
        made = copy.copy(self)
        made.node = self.node() if factory is None else factory(self.node)
        if not isinstance(made.node, self.base):
            raise TypeError(
                f"node_factory gave {made.node!r} for {self.label}, not a {self.base.__name__}"
            )
        return made


def node_class(node: object) -> type:
    """Give the class of a node that is given as an instance, a class or `Class[T]`."""
    origin = get_origin(node) or node
    return origin if isinstance(origin, type) else type(origin)
