"""Which runs have barriers, and which graphs cannot take them."""

from collections import defaultdict
from collections.abc import Iterator

from npipeline.graph.dead_letters import hold_dead_letters_open
from npipeline.graph.operations.base import Operation
from npipeline.graph.operations.sources import Source
from npipeline.graph.topology import Graph, Vertex
from npipeline.model.errors import PipelineValidationError
from npipeline.model.kinds import NodeKind
from npipeline.nodes.sink import SinkNode


def has_barriers(graph: Graph, has_checkpoints: bool) -> bool:
    """Say whether a run needs them, for its checkpoints or to acknowledge as it goes."""
    return has_checkpoints or any(map(_acknowledges_as_it_goes, graph.vertices))


def prepare_for_barriers(graph: Graph, has_checkpoints: bool) -> None:
    """Adjust one run's graph, or raise a `PipelineValidationError` that lists every obstacle."""
    obstacles = [
        f"{vertex.name!r} {obstacle}"
        for vertex in graph.vertices
        if (obstacle := _obstacle(vertex.operation, has_checkpoints))
    ]
    obstacles += _shared_state(graph)
    cause = "a run with checkpoints" if has_checkpoints else "a source that acknowledges"
    problems = [f"{cause} needs barriers, but {each}" for each in obstacles]
    if not has_checkpoints:
        problems += _acknowledged_too_soon(graph)
    if problems:
        raise PipelineValidationError(problems)
    for vertex in graph.vertices:
        vertex.may_fail &= not vertex.operation.defines("commit")
    if has_checkpoints:
        hold_dead_letters_open(graph)


def _acknowledges_as_it_goes(vertex: Vertex) -> bool:
    operation = vertex.operation
    return isinstance(operation, Source) and operation.defines("commit") and not operation.bounded


def _obstacle(operation: Operation, has_checkpoints: bool) -> str | None:
    has_snapshot = operation.defines("snapshot")
    if operation.separates_inputs:
        return "reads its inputs in an order of its own, so none could pass it. Use merge()"
    if isinstance(operation, Source) and not (has_snapshot or operation.is_sequence):
        return (
            "cannot say how far it has read. Use a list, a tuple, a range, or a SourceNode that "
            "defines snapshot()"
        )
    if has_checkpoints and not has_snapshot and _is_whole_output(operation):
        return (
            "would publish only what came after a resume. Define snapshot() and restore(), or set "
            "stateless = True and is_whole_output = False if it holds nothing back"
        )
    if operation.reader and not (has_snapshot or operation.node.stateless):
        return (
            "may hold items when one passes. Define snapshot(), or set stateless = True if it "
            "has finished with each item when it takes the next"
        )
    if operation.policy.is_remote and (has_snapshot or operation.defines("commit")):
        return "has a copy in each process, so it cannot have one snapshot(). Use threads"
    return None


def _shared_state(graph: Graph) -> Iterator[str]:
    names: defaultdict[int, list[str]] = defaultdict(list)
    for vertex in graph.vertices:
        if vertex.operation.defines("snapshot"):
            names[id(vertex.operation.node)].append(repr(vertex.name))
    for shared in names.values():
        if len(shared) > 1:
            yield f"{' and '.join(shared)} are one instance, with one state. Make one for each"


def _acknowledged_too_soon(graph: Graph) -> Iterator[str]:
    sources: dict[Vertex, Vertex] = {}
    for vertex in graph.in_flow_order():
        fed = (sources[each.source] for each in graph.inputs[vertex] if each.source in sources)
        source = vertex if _acknowledges_as_it_goes(vertex) else next(fed, None)
        if source is None:
            continue
        sources[vertex] = source
        if held := _what_it_holds(vertex.operation):
            yield (
                f"{source.name!r} acknowledges its items as it goes, but {vertex.name!r} {held}, "
                "which a crash would lose. Give PipelineRunner checkpoints="
            )


def _what_it_holds(operation: Operation) -> str | None:
    if operation.keeps_by_key:
        return "keeps state by key"
    if _is_whole_output(operation):
        return "keeps its output back until the end"
    if operation.reader and operation.kind is not NodeKind.SINK and not operation.node.stateless:
        return "is not stateless, and may keep items"
    return None


def _is_whole_output(operation: Operation) -> bool:
    return isinstance(operation.node, SinkNode) and operation.node.is_whole_output
