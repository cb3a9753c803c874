"""Operations that run no user code, and so take the colour of their stage."""

import copy
from collections.abc import Iterator
from typing import Any, Self

from npipeline.graph.operations.base import Assembly, NodeFactory, NodeOperation, Operation
from npipeline.model.kinds import NodeKind
from npipeline.model.options import check_count, to_seconds
from npipeline.nodes.batch import BatchNode


class PassThrough(Operation):
    """Only counts: a buffer, a merge, or an end of a composite. The work is in its connections."""

    nests = False

    def __init__(self, label: str, kind: NodeKind) -> None:
        self.label = label
        self.kind = kind


class Discard(Operation):
    """Ends a stream by dropping its items."""

    kind = NodeKind.SINK
    label = "discard"
    ports = ()

    async def lower(self, assembly: Assembly) -> None:
        """Count and drop."""
        assembly.chain.discard(assembly.state)


class Take(Operation):
    """Passes the first items, and then stops upstream."""

    label = "take"
    has_own_state = True

    def __init__(self, count: int) -> None:
        self._count = check_count("take", "count", count, least=0)

    def state_shape(self) -> Iterator[str]:
        """Give its count."""
        yield f"count={self._count}"

    async def lower(self, assembly: Assembly) -> None:
        """Add the native operator."""
        assembly.chain.enter(assembly.state)
        assembly.chain.take(assembly.state, self._count)


class Flatten(Operation):
    """Replaces each item with its elements."""

    label = "flatten"

    def output_type(self, received: Any) -> Any:
        """Give `Any`."""
        return Any

    async def lower(self, assembly: Assembly) -> None:
        """Add the native operator."""
        assembly.chain.enter(assembly.state)
        assembly.chain.flatten(assembly.state, None, None)


class Concat(Operation):
    """Reads its inputs one after another."""

    kind = NodeKind.MERGE
    label = "concat"
    separates_inputs = True

    def __init__(self, inputs: int) -> None:
        self._inputs = inputs

    async def lower(self, assembly: Assembly) -> None:
        """Add the native operator."""
        assembly.chain.enter(assembly.state)
        assembly.chain.concat(assembly.state, self._inputs)


class Batch(NodeOperation):
    """A `BatchNode`."""

    base = BatchNode
    needs_end = has_own_state = True
    _was_planned_timed = False

    def __init__(self, node: Any) -> None:
        super().__init__(node)
        if type(node) is BatchNode:
            self.label = "batch"

    @property
    def is_timed(self) -> bool:
        """Whether it has a timeout."""
        return self.node.timeout is not None

    def instantiate(self, factory: NodeFactory | None) -> Self:
        """Give it for one run, noting what the planner will see."""
        made = copy.copy(super().instantiate(factory))
        made._was_planned_timed = made.is_timed
        return made

    def output_type(self, received: Any) -> Any:
        """Give a list of what it receives."""
        return list[received]

    def state_shape(self) -> Iterator[str]:
        """Give its size."""
        yield f"size={self.node.size}"

    async def lower(self, assembly: Assembly) -> None:
        """Add the native operator."""
        # A subclass may give the options as class attributes, which nothing has checked yet.
        checked = BatchNode[Any](self.node.size, self.node.timeout)
        if checked.timeout is not None and not self._was_planned_timed:
            raise ValueError("a batch's timeout must be set before the run, not in setup()")
        timeout = None if checked.timeout is None else to_seconds(checked.timeout)
        assembly.chain.enter(assembly.state)
        assembly.chain.batch(assembly.state, checked.size, timeout, assembly.feeds_event_time())
