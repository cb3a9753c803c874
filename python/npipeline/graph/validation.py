"""Finds everything that would keep a graph from running."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from npipeline.graph.dead_letters import stranded_letters
from npipeline.graph.item_types import clashes, type_name
from npipeline.graph.topology import Graph, Vertex
from npipeline.model.errors import PipelineValidationError
from npipeline.model.kinds import NodeKind
from npipeline.nodes.base import Node

_LIFETIME = ("setup", "dispose", "publish", "commit")


def validate(graph: Graph) -> None:
    """Raise one `PipelineValidationError` that lists every problem."""
    order = graph.in_flow_order()
    problems = [
        *_duplicate_names(graph),
        *_loose_ends(graph),
        *(_cycles(graph) if len(order) < len(graph.vertices) else ()),
        *_type_mismatches(graph, order),
        *_shared_instances(graph),
        *stranded_letters(graph),
    ]
    if not any(vertex.operation.kind is NodeKind.SOURCE for vertex in graph.vertices):
        problems.insert(0, "no source: add one with add_source()")
    if problems:
        raise PipelineValidationError(problems)


def _duplicate_names(graph: Graph) -> Iterator[str]:
    names = [
        vertex.composite or vertex.name
        for vertex in graph.vertices
        if vertex.operation.kind is not NodeKind.COMPOSITE_OUTPUT
    ]
    for name, count in Counter(names).items():
        if count > 1:
            yield f"duplicate name: {count} nodes are called {name!r}"


def _loose_ends(graph: Graph) -> Iterator[str]:
    for vertex in graph.vertices:
        operation, name = vertex.operation, vertex.composite or vertex.name
        fed = {connection.inlet for connection in graph.inputs[vertex]}
        for inlet, side in enumerate(operation.inlets):
            if operation.needs_input and inlet not in fed:
                the_input = f"the {side} input" if side else "the input"
                yield f"loose end: nothing is connected to {the_input} of {name!r}"
        connected = {connection.port for connection in graph.outputs[vertex]}
        for port, port_name in enumerate(operation.ports):
            if port not in connected and port not in operation.optional_ports:
                output = f"route {port_name!r}" if port_name else "the output"
                yield (
                    f"loose end: {output} of {vertex.name!r} goes nowhere. "
                    "End it with to(), for_each() or discard()"
                )


def _cycles(graph: Graph) -> Iterator[str]:
    feeders = {vertex: [each.source for each in graph.inputs[vertex]] for vertex in graph.vertices}
    while True:
        try:
            TopologicalSorter(feeders).prepare()
            return
        except CycleError as error:
            cycle: list[Vertex] = error.args[1]
            yield "cycle: " + " -> ".join(repr(vertex.name) for vertex in cycle)
            feeders[cycle[1]] = [each for each in feeders[cycle[1]] if each is not cycle[0]]


def _type_mismatches(graph: Graph, order: list[Vertex]) -> Iterator[str]:
    produced: dict[Vertex, Any] = {}
    for vertex in order:
        operation, item_type = vertex.operation, Any
        for inlet in range(len(operation.inlets)):
            wanted = operation.inlet_type(inlet)
            senders = [each.source for each in graph.inputs[vertex] if each.inlet == inlet]
            received = [produced[sender] for sender in senders]
            for sender, given in zip(senders, received, strict=True):
                if clashes(given, wanted):
                    yield (
                        f"type mismatch: {sender.name!r} gives {type_name(given)}, "
                        f"but {vertex.name!r} takes {type_name(wanted)}"
                    )
            is_uniform = received and all(each == received[0] for each in received)
            item_type = received[0] if is_uniform else Any
            for problem in operation.problems(item_type, inlet):
                yield f"unknown field: in {vertex.name!r}, {problem}"
        produced[vertex] = operation.output_type(item_type)


def _shared_instances(graph: Graph) -> Iterator[str]:
    places: defaultdict[int, list[Vertex]] = defaultdict(list)
    for vertex in graph.vertices:
        operation = vertex.operation
        if isinstance(operation.node, Node) and not operation.policy.is_remote:
            places[id(operation.node)].append(vertex)
    for vertices in places.values():
        if len(vertices) > 1 and any(map(vertices[0].operation.defines, _LIFETIME)):
            names = " and ".join(repr(vertex.name) for vertex in vertices)
            yield (
                f"shared node: {names} are one instance, which would be set up and disposed "
                "twice. Make an instance for each, or connect both outlets to one node"
            )
