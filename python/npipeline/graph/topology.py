"""The graph itself: vertices and connections."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from npipeline.graph.operations.base import Operation
from npipeline.model.options import Overflow


class Default(Enum):
    """Stands for an option that was not given, where `None` has a meaning."""

    RECORDS = "mutable records"


DEFAULT_NAME = "pipeline"

Copy = Callable[[Any], Any] | Default | None


@dataclass(eq=False)
class Vertex:
    """A node's place in a graph.

    Attributes:
        name: Empty until `build()` chooses one, if the user gave none.
        is_named: The user gave its name.
        given_names: Those that the user gave to what it is inside, and to it.
        composite: The name of the composite that it is an end of.
        may_fail: It is the sink of a tap that is not critical.
    """

    operation: Operation
    name: str = ""
    composite: str = ""
    may_fail: bool = False
    is_named: bool = False
    given_names: tuple[str, ...] = ()


@dataclass(eq=False, frozen=True)
class Connection:
    """An output port of one vertex, feeding another.

    Attributes:
        is_buffer: It is a queue even with the default options.
        is_side: It feeds a tap's sink, and so keeps nothing alive.
        inlet: Which of the target's inputs it feeds.
    """

    source: Vertex
    port: int
    target: Vertex
    capacity: int | None = None
    overflow: Overflow = "block"
    is_buffer: bool = False
    is_side: bool = False
    inlet: int = 0

    def __str__(self) -> str:
        return f"{self.source.name!r} -> {self.target.name!r}"


@dataclass(eq=False, repr=False)
class Graph:
    """Vertices and connections, each in the order added."""

    copy: Copy = Default.RECORDS
    name: str = DEFAULT_NAME
    vertices: list[Vertex] = field(default_factory=list)
    connections: list[Connection] = field(default_factory=list)
    inputs: defaultdict[Vertex, list[Connection]] = field(default_factory=lambda: defaultdict(list))
    outputs: defaultdict[Vertex, list[Connection]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def add(self, vertex: Vertex) -> Vertex:
        """Add a vertex, and give it back."""
        self.vertices.append(vertex)
        return vertex

    def connect(self, connection: Connection) -> None:
        """Add a connection."""
        self.connections.append(connection)
        self.inputs[connection.target].append(connection)
        self.outputs[connection.source].append(connection)

    def clone(self) -> tuple["Graph", dict[Vertex, Vertex]]:
        """Give a copy that can be changed, and its vertex for each of these."""
        graph = Graph(self.copy, self.name)
        twins = {vertex: graph.add(replace(vertex)) for vertex in self.vertices}
        for each in self.connections:
            graph.connect(replace(each, source=twins[each.source], target=twins[each.target]))
        return graph, twins

    def in_flow_order(self) -> list[Vertex]:
        """Give each vertex after all that feed it. Those on or after a cycle are left out."""
        waiting = {vertex: len(self.inputs[vertex]) for vertex in self.vertices}
        ready = [vertex for vertex in reversed(self.vertices) if not waiting[vertex]]
        order = []
        while ready:
            order.append(ready.pop())
            for connection in reversed(self.outputs[order[-1]]):
                waiting[connection.target] -= 1
                if not waiting[connection.target]:
                    ready.append(connection.target)
        return order
