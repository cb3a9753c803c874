"""Every operator, in both colours and on each backend, through each way that a run can end."""

import gc
import itertools
import weakref
from dataclasses import dataclass
from operator import iadd

import anyio.lowlevel
import pytest
from npipeline import (
    BatchNode,
    BranchNode,
    CancellationToken,
    CircuitBreaker,
    CompositeNode,
    DeadLetter,
    Fold,
    PipelineBuilder,
    PipelineCancelled,
    PipelineContext,
    Retry,
    Session,
    Skip,
    Sliding,
    TapNode,
    Tumbling,
)
from support import DEADLINE, Boom, notes, unchanged


def define_item():
    """A local class goes to a worker process by value, which spares it importing pytest."""

    @dataclass(frozen=True, order=True)
    class Item:
        number: int

    return Item


Item = define_item()


class Twice(CompositeNode):
    def __init__(self, function):
        self.function = function

    def define(self, upstream):
        return upstream.map(self.function).buffer().map(self.function)


def is_even(item):
    return item.number % 2 == 0


def routed(outlet, kit):
    routes = outlet.route(even=kit.function(is_even))
    routes.otherwise.discard()
    return routes["even"]


def custom_merged(outlet, kit):
    merge = outlet.builder.add_merge(kit.alternate())
    outlet.builder.connect(outlet, merge)
    outlet.builder.connect(outlet, merge)
    return merge


def first_of(pairs):
    return pairs.flat_map(lambda pair: pair[:1])


def refuse_odd(item):
    if not is_even(item):
        raise LookupError
    return item


def failing_once():
    failed = set()

    def check(item):
        if item.number not in failed:
            failed.add(item.number)
            raise LookupError
        return item

    return check


def dead_lettered(outlet, kit, **options):
    outlet.builder.dead_letters.discard()
    return outlet.map(kit.function(refuse_odd), on_error=DeadLetter(), **options)


def twice(item):
    return [item, item]


def collected(outlet, window, merge=None, **options):
    fold = Fold(list, lambda items, item: [*items, item], merge)
    groups = outlet.aggregate(fold, window=window, time="number", **options)
    return groups.flat_map(lambda group: group.value)


def self_joined(outlet, **options):
    return first_of(outlet.join(outlet, "number", **options))


def with_state(outlet, kit):
    async def keep_async(state, item):
        await anyio.lowlevel.checkpoint()
        return item, item

    return outlet.map_with_state(keep_async if kit.is_async else lambda _, x: (x, x), is_even)


RETRY = Retry(2, backoff=0)
GUARDS = {"timeout": DEADLINE, "rate": 1e9, "breaker": CircuitBreaker(10**9, 1)}


def same(items):
    return items


def evens(items):
    return [item for item in items if is_even(item)]


def doubled(items):
    return [item for item in items for _ in range(2)]


def empty(outlet):
    return outlet.builder.add_source([])


# How to add each operator, and what it makes of a list.
OPERATORS = {
    "nothing": (lambda o, k: o, same),
    "map": (lambda o, k: o.map(k.function(unchanged)), same),
    "filter": (lambda o, k: o.filter(k.function(is_even)), evens),
    "flat_map of lists": (lambda o, k: o.flat_map(k.function(lambda x: [x, x])), doubled),
    "flat_map of generators": (lambda o, k: o.flat_map(k.generator(lambda x: [x, x])), doubled),
    "batch and flatten": (lambda o, k: o.batch(3).flatten(), same),
    "timed batch": (lambda o, k: o.via(BatchNode(3, 0.001)).flatten(), same),
    "take": (lambda o, k: o.take(10**9), same),
    "buffer": (lambda o, k: o.buffer(), same),
    "small buffer": (lambda o, k: o.buffer(1), same),
    "tap": (lambda o, k: o.via(TapNode(k.sink(), capacity=2)), same),
    "branch": (lambda o, k: o.via(BranchNode(k.sink(), k.sink())), same),
    "route": (routed, evens),
    "merge": (lambda o, k: o.merge(empty(o)), same),
    "concat": (lambda o, k: empty(o).concat(o, empty(o)), same),
    "custom merge": (custom_merged, doubled),
    "transform": (lambda o, k: o.via(k.transform(unchanged)), same),
    "stream transform": (lambda o, k: o.via(k.stream_transform(unchanged)), same),
    "composite": (lambda o, k: o.via(Twice(k.function(unchanged))), same),
    "concurrent map": (lambda o, k: o.map(k.function(unchanged), concurrency=3), same),
    "concurrent filter": (lambda o, k: o.filter(k.function(is_even), concurrency=3), evens),
    "concurrent lists": (lambda o, k: o.flat_map(k.function(twice), concurrency=3), doubled),
    "concurrent generators": (lambda o, k: o.flat_map(k.generator(twice), concurrency=3), doubled),
    "concurrent transform": (lambda o, k: o.via(k.transform(unchanged), concurrency=3), same),
    "guarded map": (lambda o, k: o.map(k.function(unchanged), **GUARDS), same),
    "guarded generators": (lambda o, k: o.flat_map(k.generator(twice), **GUARDS), doubled),
    "guarded and concurrent": (
        lambda o, k: o.via(k.transform(unchanged), concurrency=3, **GUARDS),
        same,
    ),
    "retry": (lambda o, k: o.map(k.function(failing_once()), on_error=RETRY), same),
    "concurrent retry": (
        lambda o, k: o.map(k.function(failing_once()), on_error=RETRY, concurrency=3),
        same,
    ),
    "skip": (lambda o, k: o.map(k.function(refuse_odd), on_error=Skip()), evens),
    "skipping flat_map": (
        lambda o, k: o.flat_map(k.generator(lambda x: [refuse_odd(x)]), on_error=Skip()),
        evens,
    ),
    "dead letter": (dead_lettered, evens),
    "concurrent dead letter": (lambda o, k: dead_lettered(o, k, concurrency=3), evens),
    "lookup in a dict": (lambda o, k: first_of(o.lookup({1: 1}, "number")), same),
    "cached lookup": (lambda o, k: first_of(o.lookup(k.function(str), is_even, cache=1)), same),
    "concurrent lookup": (
        lambda o, k: first_of(o.lookup(k.function(str), is_even, concurrency=3)),
        same,
    ),
    "distinct": (lambda o, k: o.distinct(ttl=DEADLINE), same),
    "state": (with_state, same),
    "keyed batch": (lambda o, k: o.batch(2, 0.001, key=bool).flatten(), same),
    "tumbling": (lambda o, k: collected(o, Tumbling(3), idle=DEADLINE), same),
    "sliding": (lambda o, k: collected(o, Sliding(2, 1), iadd), doubled),
    "sessions": (lambda o, k: collected(o, Session(1)), same),
    "join": (lambda o, k: self_joined(o), same),
    "windowed join": (lambda o, k: self_joined(o, window=Tumbling(2), time="number"), same),
    "interval join": (lambda o, k: self_joined(o, within=1, time="number"), same),
    "processes": (lambda o, k: o.map(lambda x: x, concurrency=2, executor="processes"), same),
}


class Case:
    def __init__(self, name, kit):
        self.name, self.kit = name, kit
        self.add, self.model = OPERATORS[name]
        self.alive = weakref.WeakSet()

    def items(self, numbers):
        for number in numbers:
            self.alive.add(item := Item(number))
            yield item

    def build(self, items, sink, **source_options):
        builder = PipelineBuilder()
        source = builder.add_source(self.kit.source(items, **source_options), "source")
        self.add(source, self.kit).to(sink, "sink")
        return builder

    def assert_prefix(self, sink):
        expected = self.model([Item(number) for number in range(2 * len(sink.items) + 1)])
        assert sink.items == expected[: len(sink.items)]

    def assert_nothing_leaked(self):
        self.kit.assert_cleaned_up()
        for node in self.kit.nodes:
            vars(node).clear()
        if self.alive:
            gc.collect()
        assert not self.alive


@pytest.fixture(params=OPERATORS)
def case(request, kit):
    case = Case(request.param, kit)
    yield case
    case.assert_nothing_leaked()


@pytest.mark.parametrize("count", [0, 50])
def test_end_of_input(case, kit, run, count):
    sink = kit.sink()
    result = run(case.build(case.items(range(count)), sink))
    assert sink.items == case.model([Item(number) for number in range(count)])
    assert (sink.saw_end, sink.published) == (True, 1)
    assert result.nodes["source"].items_out == count
    assert result.nodes["sink"].items_in == len(sink.items)


def test_early_stop(case, kit, run):
    sink = kit.sink(limit=5)
    builder = PipelineBuilder()
    # `route` has a second branch, which would keep an endless source going.
    numbers = range(100) if case.name == "route" else itertools.count()
    case.add(builder.add_source(kit.source(case.items(numbers))), kit).to(sink)
    run(builder)
    assert (len(sink.items), sink.published) == (5, 1)
    case.assert_prefix(sink)


def test_failure_upstream(case, kit, run):
    def items():
        yield from case.items(range(20))
        raise Boom

    sink = kit.sink()
    with pytest.raises(Boom, match="in node 'source', at item 21"):
        run(case.build(items(), sink))
    case.assert_prefix(sink)
    assert not any(
        getattr(node, "saw_end", 0) or getattr(node, "published", 0) for node in kit.nodes
    )


def test_failure_downstream(case, kit, run):
    def fail_on_fifth(item):
        if len(sink.items) == 5:
            raise Boom

    sink = kit.sink(on_item=fail_on_fifth)
    with pytest.raises(Boom) as caught:
        run(case.build(case.items(itertools.count()), sink))
    assert notes(caught.value) == "in node 'sink', at item 5"
    assert not any(getattr(node, "published", 0) for node in kit.nodes)
    del caught


@pytest.mark.parametrize("idles", [False, True])
def test_cancellation(case, kit, run, idles):
    token = CancellationToken()
    sink = kit.sink(on_item=lambda _: len(sink.items) == 3 and token.cancel())
    items = case.items(range(6) if idles else itertools.count())
    with pytest.raises(PipelineCancelled) as caught:
        run(case.build(items, sink, idles=idles), PipelineContext(cancellation=token))
    assert notes(caught.value) == ""
    assert (sink.saw_end, sink.published) == (False, 0)
    del caught


@pytest.mark.parametrize("idles", [False, True])
def test_drain(case, kit, run, idles):
    token = CancellationToken()
    sink = kit.sink(on_item=lambda _: len(sink.items) == 3 and token.drain())
    items = case.items(range(7) if idles else itertools.count())
    result = run(case.build(items, sink, idles=idles), PipelineContext(cancellation=token))
    produced = kit.nodes[1].produced
    assert sink.items == case.model([Item(number) for number in range(produced)])
    assert (result.drained, sink.saw_end, sink.published) == (True, True, 1)
