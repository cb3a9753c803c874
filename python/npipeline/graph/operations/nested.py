"""Operations that hold other nodes, which `build()` brings into the graph."""

from typing import Any

from npipeline.graph.operations.base import Assembly, NodeOperation
from npipeline.model.kinds import NodeKind
from npipeline.nodes.composite import CompositeNode
from npipeline.nodes.tap import BranchNode, TapNode

SIDE_PORT = 1


class Tap(NodeOperation):
    """A `TapNode` or `BranchNode`. Its sinks are connected to `SIDE_PORT`."""

    base = TapNode
    ports = ("", "copy")

    def __init__(self, node: Any) -> None:
        super().__init__(node)
        if type(node) in (TapNode, BranchNode):
            self.label = self.kind.value

    def output_type(self, received: Any) -> Any:
        """Give what it receives."""
        return received

    async def lower(self, assembly: Assembly) -> None:
        """Copy to the side without leaving the stage."""
        assembly.chain.pass_through(assembly.state)
        assembly.tap()


class Composite(NodeOperation):
    """A `CompositeNode`. Once inlined, it stays as the input of its inner nodes."""

    base = CompositeNode

    def __init__(self, node: Any) -> None:
        super().__init__(node)
        self.kind = NodeKind.COMPOSITE_INPUT

    def output_type(self, received: Any) -> Any:
        """Give what it receives, or else what it declares that it does."""
        return self.input_type() if received is Any else received

    def declared_output_type(self) -> Any:
        """Give the type that its inner nodes should end in."""
        return super().output_type(Any)
