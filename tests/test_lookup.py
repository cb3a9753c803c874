from collections import Counter, defaultdict
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace
from typing import NamedTuple

import pytest
from npipeline import (
    LookupNode,
    NodeKind,
    PipelineBuilder,
    PipelineRunner,
    PipelineValidationError,
    Retry,
    Skip,
    SourceNode,
)
from npipeline.testing import ManualClock
from support import Boom, Gates, Tracked, collect, running, unchanged, wait_until, wait_until_still


@dataclass(frozen=True)
class Order:
    country: str
    year: int


class Row(NamedTuple):
    country: str
    year: int


def looked_up(items, *arguments, **options):
    builder, sink = collect(items, lambda o: o.lookup(*arguments, **options))
    PipelineRunner().run(builder)
    return sink.items


@pytest.mark.parametrize("mapping", [dict, MappingProxyType, lambda d: defaultdict(list, d)])
def test_a_mapping_gives_its_value_or_none(mapping):
    table = mapping({"NO": "Norway", "XX": 0})
    assert looked_up(["NO", "XX", "SE"], table, key=unchanged) == [
        ("NO", "Norway"),
        ("XX", 0),
        ("SE", None),
    ]
    assert len(table) == 2


@pytest.mark.parametrize(
    "item",
    [
        Order("NO", 2024),
        Row("NO", 2024),
        SimpleNamespace(country="NO", year=2024),
        {"country": "NO", "year": 2024},
        MappingProxyType({"country": "NO", "year": 2024}),
    ],
)
@pytest.mark.parametrize("options", [{}, {"cache": 5}, {"concurrency": 2}])
def test_a_name_is_an_attribute_or_a_mappings_key(item, options):
    assert looked_up([item], unchanged, key="country", **options) == [(item, "NO")]
    assert looked_up([item], unchanged, key=("year", "country"), **options) == [
        (item, (2024, "NO"))
    ]


def test_an_index_and_a_key_that_is_also_a_method_of_dict():
    assert looked_up([("a", "b")], unchanged, key=-1) == [(("a", "b"), "b")]
    assert looked_up([{"items": 3}], unchanged, key="items") == [({"items": 3}, 3)]


def test_an_item_without_the_key_is_an_error_that_names_the_node():
    with pytest.raises(KeyError, match="in node 'countries', at item 2"):
        looked_up([{"country": 1}, {}], {}, key="country", name="countries")
    assert looked_up([{}, {"country": []}], {}, key="country", on_error=Skip()) == []


def test_a_dict_lookup_joins_a_stage_of_either_colour(kit):
    def add(outlet):
        return outlet.map(kit.function(unchanged)).lookup({"a": 1}, key=0)

    builder, sink = collect(["ab"], add, kit.sink())
    assert "stage 2" not in builder.build().explain()
    assert PipelineRunner().run(builder).nodes["lookup"].kind is NodeKind.LOOKUP
    assert sink.items == [("ab", 1)]


@pytest.mark.parametrize(("cache", "calls"), [(None, "abacab"), (2, "abcb"), (9, "abc")])
@pytest.mark.parametrize("rate", [None, 1e9])
def test_the_cache_keeps_the_keys_that_were_used_last_and_keeps_none(kit, cache, calls, rate):
    asked = []
    found = looked_up("abacab", kit.function(asked.append), key=unchanged, cache=cache, rate=rate)
    assert (found, "".join(asked)) == ([(each, None) for each in "abacab"], calls)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_errors_are_not_cached(kit, concurrency):
    calls = Counter()

    def find(key):
        calls[key] += 1
        if calls[key] == 1:
            raise Boom
        return key.upper()

    options = {"key": unchanged, "cache": 9, "concurrency": concurrency, "on_error": Skip()}
    assert looked_up("aaaa", kit.function(find), **options) == [("a", "A")] * 3
    assert calls == {"a": 2}


@pytest.mark.parametrize("cache", [None, 1])
def test_concurrent_misses_on_a_key_share_one_call(kit, run, cache):
    gates, keyed = Gates(kit, result=str.upper), []

    def key(item):
        keyed.append(item)
        return item

    options = {"key": key, "cache": cache, "concurrency": 6}
    builder, sink = collect("ababab", lambda o: o.lookup(gates.function, **options))
    with running(run, builder):
        wait_until(lambda: len(keyed) == 6)
        wait_until_still(lambda: len(gates.entered))
        gates.open("a", "b")
    assert sorted(gates.entered) == ["a", "b"]
    assert sink.items == [(each, each.upper()) for each in "ababab"]


def test_a_value_that_is_known_uses_up_no_rate(kit):
    clock = ManualClock(jumps=True)
    options = {"key": unchanged, "cache": 9, "rate": 1}
    builder, sink = collect("ab" * 50, lambda o: o.lookup(kit.function(str.upper), **options))
    PipelineRunner(clock=clock).run(builder)
    assert (len(sink.items), round(clock.now())) == (100, 1)


def test_each_run_has_its_own_cache():
    table = {"a": 1}
    builder, sink = collect("a", lambda o: o.lookup(table.get, key=unchanged, cache=9))
    PipelineRunner().run(builder)
    table["a"] = 2
    PipelineRunner().run(builder)
    assert sink.items == [("a", 1), ("a", 2)]


class Countries(Tracked, LookupNode[Order, str, str, str]):
    cache = 10
    on_error = Retry(2, backoff=0)

    def __init__(self):
        self.asked = []

    def get_key(self, item):
        return item.country

    def lookup(self, key, context):
        self.asked.append(key)
        if len(self.asked) == 1:
            raise Boom
        return {"NO": context.node_name}.get(key)

    def create_output(self, item, value):
        return f"{item.year} {value}"


class AsyncCountries(Countries):
    async def lookup(self, key, context):
        return super().lookup(key, context)


@pytest.mark.parametrize("concurrency", [1, 3])
def test_a_lookup_node(kit, run, concurrency):
    node = AsyncCountries() if kit.is_async else Countries()
    orders = [Order("NO", 1), Order("SE", 2), Order("NO", 3), Order("SE", 4)]
    builder, sink = collect(orders, lambda o: o.via(node, "names", concurrency=concurrency))
    run(builder)
    assert sink.items == ["1 names", "2 None", "3 names", "4 None"]
    assert (len(node.asked), node.setups, node.disposals) == (3, 1, 1)


def source_of(item_type):
    class Typed(SourceNode[item_type]):
        def open_stream(self, context):
            return []

    return PipelineBuilder().add_source(Typed)


@pytest.mark.parametrize("item_type", [Order, Row])
def test_build_finds_a_key_that_names_no_field(item_type):
    outlet = source_of(item_type).filter(bool).lookup({}, key=("year", "contry"))
    outlet.discard()
    with pytest.raises(PipelineValidationError) as caught:
        outlet.builder.build()
    assert caught.value.problems == [
        f"unknown field: in 'lookup', key 'contry' is no field of {item_type.__name__}, "
        "which has country, year"
    ]


def test_build_passes_a_key_that_an_item_might_have():
    @dataclass
    class Open:
        year: int

    @dataclass(frozen=True)
    class Derived:
        year: int
        country = property(lambda self: "NO")

    for item_type in (Open, Derived, dict):
        (outlet := source_of(item_type).lookup({}, key="country")).discard()
        assert "lookup" in outlet.builder.build().explain()


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_key_needs_no_hash_without_a_cache(kit, concurrency):
    found = looked_up([([1],)], kit.function(len), key=0, concurrency=concurrency)
    assert found == [(([1],), 1)]
