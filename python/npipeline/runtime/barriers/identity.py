"""Which node of a graph is which of a checkpoint.

A node's default name depends on its function and on the steps around it, so it is not used. Its key
is its kind and its number among those. The kind is the name that it was given, or else its class or
method, within the composites and taps that were given names.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from npipeline.graph.dead_letters import LETTER_PORT
from npipeline.graph.operations.base import Operation
from npipeline.graph.topology import Graph, Vertex
from npipeline.runtime.barriers.format import Entry

# A shape that is known only once its node has been set up.
UNKNOWN = ""

Entries = Mapping[str, Entry]


def has_state(operation: Operation) -> bool:
    """Say whether a checkpoint holds more of it than its counts."""
    return operation.has_own_state or operation.defines("snapshot")


def shape_of(operation: Operation) -> str | None:
    """Describe what a node's state depends on."""
    if not has_state(operation):
        return None
    parts = [operation.kind.value, *operation.state_shape()]
    return ", ".join([*parts, "snapshot()"] if operation.defines("snapshot") else parts)


def keys_of(graph: Graph) -> dict[Vertex, str]:
    """Give each vertex its key."""
    keys, seen = {}, Counter[str]()
    for vertex in graph.vertices:
        parts = list(map(repr, vertex.given_names))
        kind = "/".join(parts if vertex.is_named else [*parts, vertex.operation.state_label])
        # Steps without state come and go, and must not take the numbers of those with it.
        kind += "" if has_state(vertex.operation) else " (stateless)"
        seen[kind] += 1
        keys[vertex] = f"{kind} #{seen[kind]}"
    return keys


def fresh_entries(graph: Graph, keys: Mapping[Vertex, str]) -> dict[str, Entry]:
    """Give the entry of each node before it has done anything."""
    entries: dict[Vertex, Entry] = {}
    # What each vertex passes on: the nearest nodes with state, and the routes taken since.
    nearest: dict[Vertex, set[str]] = {}
    routes: dict[Vertex, set[str]] = {}
    for vertex in graph.in_flow_order():
        operation, taken = vertex.operation, set[str]()
        inlets: list[set[str]] = [set() for _ in operation.inlets]
        for each in graph.inputs[vertex]:
            if each.port != LETTER_PORT:
                inlets[each.inlet] |= nearest[each.source]
                taken |= routes[each.source] | {each.source.operation.ports[each.port]} - {""}
        hint = ", ".join([*sorted(taken), *operation.state_hints()])
        if has_state(operation):
            is_set_later = operation.has_own_state and operation.defines("setup")
            shape = UNKNOWN if is_set_later else shape_of(operation)
            entries[vertex] = Entry(vertex.name, shape, hint, list(map(sorted, inlets)))
            nearest[vertex], routes[vertex] = {keys[vertex]}, set()
        else:
            entries[vertex] = Entry(vertex.name, None, hint, [])
            nearest[vertex], routes[vertex] = set().union(*inlets), taken
    return {key: entries[vertex] for vertex, key in keys.items()}


def rekeyed(saved: Entries, fresh: Entries) -> dict[str, Entry]:
    """Give the saved entries under the keys that their nodes have now, if they are still there."""
    new_keys: dict[str, str] = {}
    before, now = _by_kind(saved), _by_kind(fresh)
    for kind, olds in before.items():
        news = now[kind]
        for old, new in _told_apart(olds, news, saved, fresh):
            new_keys[old] = new
        olds = [key for key in olds if key not in new_keys]
        taken = {new_keys.get(key) for key in before[kind]}
        news = [key for key in news if key not in taken]
        if len(olds) == len(news) or (olds and saved[olds[0]].shape is not None):
            new_keys.update(zip(olds, news, strict=False))

    def new_key(key: str) -> str:
        return new_keys.get(key, f"{key}, gone")

    return {
        new_key(key): entry._replace(after=[sorted(map(new_key, each)) for each in entry.after])
        for key, entry in saved.items()
    }


def _by_kind(entries: Entries) -> defaultdict[str, list[str]]:
    kinds: defaultdict[str, list[str]] = defaultdict(list)
    for key in entries:
        kinds[key.rpartition(" #")[0]].append(key)
    return kinds


def _told_apart(
    olds: list[str], news: list[str], saved: Entries, fresh: Entries
) -> Iterator[tuple[str, str]]:
    """Pair the nodes that look the same as each other, and like no other of their kind."""
    looks: defaultdict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    shapes_are_known = all(fresh[key].shape != UNKNOWN for key in news)
    for side, (keys, entries) in enumerate([(olds, saved), (news, fresh)]):
        for key in keys:
            looks[shapes_are_known and entries[key].shape, entries[key].hint][side].append(key)
    return ((old[0], new[0]) for old, new in looks.values() if len(old) == len(new) == 1)


def changes(saved: Entries, fresh: Entries) -> Iterator[str]:
    """Describe each reason why the saved states do not fit the nodes."""
    for key, old in saved.items():
        if key in fresh:
            continue
        if old.shape is not None:
            yield f"{old.name!r} is gone, or has been given a name or another class"
        elif old.status != "running":
            yield f"{old.name!r} had stopped, and is gone or has a double. Give the other a name"
    for key, new in fresh.items():
        was = saved.get(key)
        if was is None:
            if new.shape is not None:
                yield f"{new.name!r} is new"
        elif new.shape not in (was.shape, UNKNOWN):
            yield f"{new.name!r} was ({was.shape}), and is now ({new.shape})"
        elif new.after != was.after:
            yield f"{new.name!r} is fed by other nodes"
