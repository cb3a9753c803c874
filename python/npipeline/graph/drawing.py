"""A graph and its plan, as text."""

from npipeline.graph.planner import StagePlan
from npipeline.graph.topology import Connection, Graph
from npipeline.model.colours import Colour
from npipeline.model.kinds import NodeKind

_SHAPES = {
    NodeKind.SOURCE: ("([", "])"),
    NodeKind.SINK: ("[(", ")]"),
    NodeKind.ROUTE: ("{", "}"),
    NodeKind.MERGE: ("{{", "}}"),
    NodeKind.JOIN: ("{{", "}}"),
}


def to_mermaid(graph: Graph) -> str:
    """Give a Mermaid flowchart."""
    ids = {vertex: f"n{index}" for index, vertex in enumerate(graph.vertices)}
    lines, depth = ["flowchart LR"], 1
    # A composite's vertices are neighbours, from its input to its output.
    for vertex, id_ in ids.items():
        kind = vertex.operation.kind
        if kind is NodeKind.COMPOSITE_INPUT:
            lines.append(f'{"    " * depth}subgraph {id_}_group ["{_escape(vertex.composite)}"]')
            depth += 1
        start, end = _SHAPES.get(kind, ("[", "]"))
        lines.append(f'{"    " * depth}{id_}{start}"{_escape(vertex.name)}<br/>{kind}"{end}')
        if kind is NodeKind.COMPOSITE_OUTPUT:
            depth -= 1
            lines.append(f"{'    ' * depth}end")
    for each in graph.connections:
        route = "" if each.is_side else each.source.operation.ports[each.port]
        label = ", ".join(
            part
            for part in (route, each.target.operation.inlets[each.inlet], _queue_options(each))
            if part
        )
        arrow = ("-.->" if each.is_side else "-->") + (f'|"{_escape(label)}"|' if label else "")
        lines.append(f"    {ids[each.source]} {arrow} {ids[each.target]}")
    return "\n".join(lines)


def explain(graph: Graph, stages: list[StagePlan]) -> str:
    """List each stage's nodes, its queues, and why it was cut."""
    lines = []
    for number, stage in enumerate(stages, 1):
        names = " -> ".join(vertex.name for vertex in stage.vertices)
        lines.append(f"stage {number} ({_place(stage)}): {names}")
        if stage.reason:
            lines.append(f"  cut: {stage.reason}")
        for each in graph.inputs[stage.vertices[0]]:
            lines.append(f"  queue from {each.source.name}: {_queue_options(each) or 'adaptive'}")
    return "\n".join(lines)


def _place(stage: StagePlan) -> str:
    last = stage.vertices[-1].operation
    count = last.policy.concurrency
    if last.policy.executor == "processes":
        return "process" if count == 1 else f"{count} processes"
    place = "task" if stage.colour is Colour.ASYNC else "thread"
    return place if count == 1 else f"{count} {place}s"


def _queue_options(connection: Connection) -> str:
    options = [] if connection.capacity is None else [f"capacity {connection.capacity}"]
    if connection.overflow != "block":
        options.append(connection.overflow)
    return ", ".join(options)


def _escape(text: str) -> str:
    return "".join(
        character if character.isalnum() or character in " _-/().," else f"#{ord(character)};"
        for character in text
    )
