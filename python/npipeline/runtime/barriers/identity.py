"""Which node of a graph is which of a checkpoint.

A node's default name depends on its function and on the steps around it, so it is not used. A node
with state is known by the name that it was given, or else by its place among others of its kind.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from npipeline.graph.dead_letters import LETTER_PORT
from npipeline.graph.operations.base import Operation
from npipeline.graph.topology import Graph, Vertex
from npipeline.model.errors import CheckpointError
from npipeline.runtime.barriers.format import Entry


def has_state(operation: Operation) -> bool:
    """Say whether a checkpoint holds more of it than its counts."""
    return operation.has_own_state or operation.defines("snapshot")


def shape_of(operation: Operation) -> str | None:
    """Describe what a node's state depends on. It may be known only after the node's `setup`."""
    if not has_state(operation):
        return None
    parts = [operation.kind.value, *operation.state_shape()]
    return ", ".join([*parts, "snapshot()"] if operation.defines("snapshot") else parts)


def keys_of(graph: Graph) -> dict[Vertex, str]:
    """Give each vertex its key."""
    kinds = {
        vertex: (vertex.operation.state_label, has_state(vertex.operation))
        for vertex in graph.vertices
        if not vertex.is_named
    }
    keys = {vertex: repr(vertex.name) for vertex in graph.vertices}
    totals, seen = Counter(kinds.values()), Counter[tuple[str, bool]]()
    for vertex, kind in kinds.items():
        seen[kind] += 1
        label, is_stateful = kind
        # Steps without state come and go, and one must not be taken for another.
        keys[vertex] = f"{label} #{seen[kind]}" + ("" if is_stateful else f" of {totals[kind]}")
    return keys


def predecessors(graph: Graph, keys: Mapping[Vertex, str]) -> dict[Vertex, list[list[str]]]:
    """Give the `Entry.after` of each vertex."""
    after: dict[Vertex, list[list[str]]] = {}
    nearest: dict[Vertex, set[str]] = {}
    for vertex in graph.in_flow_order():
        inlets: list[set[str]] = [set() for _ in vertex.operation.inlets]
        for each in graph.inputs[vertex]:
            if each.port != LETTER_PORT:
                inlets[each.inlet] |= nearest[each.source]
        is_stateful = has_state(vertex.operation)
        after[vertex] = list(map(sorted, inlets)) if is_stateful else []
        nearest[vertex] = {keys[vertex]} if is_stateful else set().union(*inlets)
    return after


def refuse_changes(fresh: Mapping[str, Entry], saved: Mapping[str, Entry], folder: str) -> None:
    """Raise unless the saved states fit the nodes. A shape of `""` is not known yet."""
    if changes := list(_changes(fresh, saved)):
        raise CheckpointError(
            f"the pipeline's stateful nodes have changed since the checkpoint in {folder}:"
            + "".join(f"\n  - {each}" for each in changes)
            + "\nUndo that to resume, or delete the folder to start afresh"
        )


def _changes(fresh: Mapping[str, Entry], saved: Mapping[str, Entry]) -> Iterator[str]:
    for key, old in saved.items():
        if key not in fresh and (old.shape is not None or old.status != "running"):
            yield f"{old.name!r} is gone"
    for key, new in fresh.items():
        was = saved.get(key)
        if was is None:
            if new.shape is not None:
                yield f"{new.name!r} is new"
        elif new.shape != was.shape and not (new.shape == "" and was.shape):
            before, now = (each.shape or "without state" for each in (was, new))
            yield f"{new.name!r} was ({before}), and is now ({now})"
        elif new.after != was.after:
            yield f"{new.name!r} is fed by other nodes"
