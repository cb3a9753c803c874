"""Matching the items of two inputs by key."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, get_args

from npipeline.graph.item_types import declared_types
from npipeline.graph.operations.base import Assembly
from npipeline.graph.operations.keyed.base import KeyedNode, KeyedOperation, Timing, check_timing
from npipeline.graph.operations.keyed.windows import layout_of
from npipeline.model.kinds import NodeKind
from npipeline.model.options import How
from npipeline.model.selectors import check_selector
from npipeline.nodes.base import overrides
from npipeline.nodes.join import KeyedJoinNode, TimeWindowedJoinNode


class Pairing(NamedTuple):
    """Which rows without a match the core gives, and what makes its three kinds of output."""

    keeps_unmatched: list[bool]
    makers: list[Callable[..., Any] | None]


class _Joining(KeyedOperation):
    inlets = ("left", "right")
    keeps_unmatched: list[bool]

    def state_shape(self) -> Iterator[str]:
        yield from super().state_shape()
        left, right = self.keeps_unmatched
        yield f"how={get_args(How)[left + 2 * right]}"

    def add(self, assembly: Assembly, makers: list[Callable[..., Any] | None]) -> None:
        timing, pairing = self.timing, Pairing(self.keeps_unmatched, makers)
        assembly.chain.join(self.enter(assembly), pairing, layout_of(timing.window), timing.within)


class Join(_Joining):
    """`Outlet.join`."""

    kind = NodeKind.JOIN
    label = "join"

    def __init__(self, key: Any, right_key: Any, how: How, timing: Timing) -> None:
        self.keys = key, key if right_key is None else right_key
        for name, selector in zip(("key", "right_key"), self.keys, strict=True):
            check_selector("join", name, selector)
        widths = {len(each) if isinstance(each, tuple) else 0 for each in self.keys}
        if len(widths) > 1 and not any(map(callable, self.keys)):
            raise ValueError(f"join(): {key!r} and {right_key!r} differ in shape, so never match")
        if how not in get_args(How):
            choices = ", ".join(map(repr, get_args(How)))
            raise ValueError(f"join(): how must be one of {choices}, got {how!r}")
        self.keeps_unmatched = [how in (side, "full") for side in self.inlets]
        self.timing = timing

    def output_type(self, received: Any) -> Any:
        """Give a tuple."""
        return tuple

    async def lower(self, assembly: Assembly) -> None:
        """Add the native operator."""
        self.add(assembly, [None] * 3)


class NodeJoin(KeyedNode, _Joining):
    """A `KeyedJoinNode` or `TimeWindowedJoinNode`."""

    base = KeyedJoinNode
    plain_hooks = (
        *("left_key", "right_key", "left_time", "right_time"),
        *("create_output", "left_only", "right_only"),
    )

    def inlet_type(self, inlet: int) -> Any:
        """Give the node's `Left` or `Right`."""
        return declared_types(self._declared, self.base)[1 + inlet]

    def read_node(self) -> None:
        """Take its keys and its timing."""
        node = self.node
        self.keys = node.left_key, node.right_key
        hooks = ("left_only", "right_only")
        self.keeps_unmatched = [overrides(node, hook, KeyedJoinNode) for hook in hooks]
        if isinstance(node, TimeWindowedJoinNode):
            if node.window is None and node.within is None:
                raise TypeError(f"{self.label} must have a window or a within")
            times = node.left_time, node.right_time
            options = node.window, node.within, times, node.lateness, node.idle
            self.timing = check_timing(self.label, *options)

    async def lower(self, assembly: Assembly) -> None:
        """Add the native operator."""
        self.read_node_again()
        node = self.node
        self.add(assembly, [node.create_output, node.left_only, node.right_only])
