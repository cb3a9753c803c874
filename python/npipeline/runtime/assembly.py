"""Lowers a stage's operations into native chains."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from npipeline._core import Chain, Driver, Edge, NodeState
from npipeline.graph.operations.sources import ChannelSource, Source
from npipeline.graph.operations.work import Work
from npipeline.graph.topology import Default
from npipeline.model.clock import Clock
from npipeline.model.colours import is_coroutine_function
from npipeline.model.context import PipelineContext
from npipeline.model.copying import how_to_copy
from npipeline.model.stream import DataStream
from npipeline.runtime.queues import Queue, feeds_watermarks
from npipeline.runtime.streams import GeneratorOpener, SourceOpener, Streams

if TYPE_CHECKING:
    from npipeline.runtime.stage import Stage

# The edges of each port, and either the user's way to copy an item or ours.
Wiring = tuple[list[list[Edge]], Callable[[Any], Any] | None, Callable[[type], object] | None]


class StageAssembly:
    """The `Assembly` of one stage.

    Attributes:
        consumer: The sink's hook, if the stage ends in one.
    """

    chain: Chain

    def __init__(self, stage: "Stage") -> None:
        self.consumer: Callable[[], object] | None = None
        self._stage = stage
        self._member = stage.members[0]
        self._readers: list[Driver] = []
        self._is_consumed = False

    @property
    def state(self) -> NodeState:
        """The current node's counters."""
        return self._member.state

    @property
    def context(self) -> PipelineContext:
        """The current node's context."""
        return self._member.context

    @property
    def clock(self) -> Clock:
        """The run's clock."""
        return self._stage.run.clock

    async def assemble(self) -> None:
        """Give the stage its drivers, of which the last pulls all the others."""
        stage = self._stage
        if stage.source is None:
            separate = self._member.operation.separates_inputs
            ports = [
                (queue.edge, index if separate else queue.connection.inlet)
                for index, queue in enumerate(stage.inputs)
            ]
            self.chain = Chain.from_edges(ports)
        try:
            for self._member in stage.members:
                await self._lower()
        except BaseException as error:
            stage.blame(self.state.name, error)
            return
        if self._is_consumed:
            return
        if self._member.operation.ports and not stage.crew:
            self.chain.split(self.state, self.wiring(), passes_on=False)
        self._drive(self.chain)

    async def _lower(self) -> None:
        keeper, operation = self._member.keeper, self._member.operation
        if keeper and keeper.is_over and isinstance(operation, Source):
            # Only to find out whether it has changed.
            keeper.resume_source(await SourceOpener.of(self._stage, operation))
            self.chain = Chain.from_edges([])
        elif keeper and keeper.is_over:
            self.chain.take(self.state, 0)
        else:
            await operation.lower(self)
            if keeper:
                keeper.resume_operator(self.chain)

    async def read_source(self, source: Source) -> None:
        """Start the chain at a source."""
        if isinstance(source, ChannelSource):
            self.chain = Chain.from_channel(self.state, source.channel)
            return
        opener = await SourceOpener.of(self._stage, source)
        if keeper := self._member.keeper:
            keeper.resume_source(opener)
        self.chain = Chain.from_streams(self.state, opener.streams())

    def call(self, work: Work) -> None:
        """Run user code for each item, as this node's policy says."""
        member = self._member
        if member.operation.has_workers or member.operation.policy.guards_calls or work.keyed:
            from npipeline.runtime.calls.lowering import lower_layered

            lower_layered(self._stage, member, work)
        elif work.effect == "flat_map":
            self.chain.enter(self.state)
            self.chain.flatten(self.state, (work.function, work.is_awaited), self.rescue())
        else:
            context = None if work.node is None else self.context
            self.chain.call(
                self.state, work.effect, work.function, context, work.is_awaited, self.rescue()
            )

    def rescue(self) -> Callable[..., Any] | None:
        """Give this node's error handling, for a native operator."""
        recovery = self._member.recovery
        return recovery.rescue if recovery else None

    def read(self) -> DataStream[Any]:
        """End the chain in a stream for user code."""
        self._readers = []
        return self._read(self.chain)

    def read_each(self) -> list[DataStream[Any]]:
        """Give a stream for each of the stage's inputs."""
        return [self._read(Chain.from_edges([(queue.edge, 0)])) for queue in self._stage.inputs]

    def generate(self, generator: Callable[[], object]) -> None:
        """Start the chain anew, at what a user's hook yields."""
        opener = GeneratorOpener(self._stage, self.state, generator, self._readers)
        self.chain = Chain.from_streams(self.state, Streams(self._stage.as_hook(opener.next)))
        if self._stage.participant:
            # The stage ends here, and all that was yielded is in its queues by the next read.
            self._readers[0].forward_markers([edge for port in self.wiring()[0] for edge in port])
        # A merge's output is an origin of its own.
        elif not self._member.operation.separates_inputs:
            self.chain.relay(self._readers[0])

    def consume(self, consumer: Callable[[], object] | None) -> None:
        """End the stage in a user's hook, or in the run's caller."""
        self.consumer, self._is_consumed = consumer, True
        stage = self._stage
        if stage.participant and stage.is_caller and stage.source is None:
            # Barriers must not wait for it to leave its block.
            self._readers[0].report_end()

    def stream_for_caller(self) -> DataStream[Any]:
        """Give the stream that the stage ends in."""
        if not self._is_consumed:
            # It was halted before it had one. Any stream of a halted stage raises the failure.
            self._drive(Chain.from_edges([]))
        driver: Any = self._stage.drivers[-1]
        return DataStream(driver)

    def tap(self) -> None:
        """Send a copy of each item to this node's side connections."""
        sides = [queue for queue in self._own_outputs() if queue.connection.is_side]
        self.chain.split(self.state, self._wire([sides]), passes_on=True)

    def feeds_event_time(self) -> bool:
        """Say whether a later node keeps a watermark for each origin of this one's output."""
        return feeds_watermarks(self._stage.run.graph, self._member.vertex)

    def is_connected(self, port: int) -> bool:
        """Say whether a queue leaves this output of the node."""
        return any(queue.connection.port == port for queue in self._own_outputs())

    def in_stage_colour(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Give a function that this stage can call for an `async def`, even from a thread."""
        if self._stage.is_task or not is_coroutine_function(function):
            return function
        loop, stop = self._stage.run.loop, self._stage.halted
        return lambda item: loop.call(function(item), stop)

    def wiring(self) -> Wiring:
        """Describe the queues that leave the stage's last node."""
        queues = [queue for queue in self._stage.outputs if not queue.connection.is_side]
        ports = range(len(self._member.operation.ports))
        return self._wire([[q for q in queues if q.connection.port == port] for port in ports])

    def _own_outputs(self) -> list[Queue]:
        vertex = self._member.vertex
        return [queue for queue in self._stage.outputs if queue.connection.source is vertex]

    def _wire(self, ports: list[list[Queue]]) -> Wiring:
        edges, copy = [[queue.edge for queue in port] for port in ports], self._stage.run.graph.copy
        return (edges, None, how_to_copy) if isinstance(copy, Default) else (edges, copy, None)

    def _read(self, chain: Chain) -> DataStream[Any]:
        chain.enter(self.state)
        driver = self._drive(chain)
        self._readers.append(driver)
        return DataStream(driver)

    def _drive(self, chain: Chain) -> Any:
        stage = self._stage
        stage.drivers.append(stage.driver_class(chain, stage, stage.state))
        return stage.drivers[-1]
