"""Building, checking, planning and drawing."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Generic, Literal, NewType, Protocol, TypedDict, TypeVar

import anyio
import pytest
from npipeline import (
    BatchNode,
    Channel,
    CompositeNode,
    ListSink,
    NodeKind,
    PipelineBuilder,
    PipelineRunner,
    PipelineValidationError,
    SinkNode,
    SourceNode,
    TapNode,
    TransformNode,
)
from npipeline.connectors.csv import CsvSource
from support import Apply, AsyncSink, Sink, Source, unchanged

T = TypeVar("T")


def problems_of(builder):
    try:
        builder.build()
    except PipelineValidationError as error:
        return error.problems
    return []


def test_one_error_lists_every_problem():
    builder = PipelineBuilder()
    first, second = (builder.add_transform(Apply(abs), name) for name in "ab")
    builder.connect(first, second)
    builder.connect(second, first)
    builder.add_sink(ListSink, "a")
    second.route("split", big=bool)
    assert problems_of(builder) == [
        "no source: add one with add_source()",
        "duplicate name: 2 nodes are called 'a'",
        "loose end: nothing is connected to the input of 'a'",
        "loose end: route 'big' of 'split' goes nowhere. End it with to(), for_each() or discard()",
        "cycle: 'a' -> 'b' -> 'a'",
    ]


def test_one_instance_with_a_lifetime_cannot_be_two_nodes():
    builder, sink, stateless = PipelineBuilder(), Sink(), ListSink()
    source = builder.add_source([1])
    for each in (sink, sink, stateless, stateless):
        source.to(each)
    [problem] = problems_of(builder)
    assert problem.startswith("shared node: 'Sink' and 'Sink-2'")


class Named(Protocol):
    name: str


class Row(TypedDict):
    name: str


def typed(given, wanted, between=unchanged):
    builder = PipelineBuilder()
    between(builder.add_source(SourceNode[given], "from")).to(SinkNode[wanted], "to")
    return problems_of(builder)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (bool, int),
        (int, float),
        (int, object),
        (int, int | None),
        (int | str, int),
        (Any, int),
        (T, int),
        (list[int], Sequence[int]),
        (dict[str, Any], Row),
        (Row, dict),
        (int, Named),
        (str, Literal["a"]),
        (NewType("Id", int), int),
        ("Later", int),
    ],
)
def test_what_may_be_valid_passes(given, wanted):
    assert typed(given, wanted) == []


@pytest.mark.parametrize(
    ("given", "wanted", "between"),
    [
        (int, str, unchanged),
        (float, int, unchanged),
        (int | None, str, unchanged),
        (list[int], list[str], unchanged),
        (int, str, lambda outlet: outlet.buffer().take(1).filter(bool).tap(ListSink)),
        (int, int, lambda outlet: outlet.batch(2)),
    ],
)
def test_a_type_mismatch_names_both_nodes(given, wanted, between):
    [problem] = typed(given, wanted, between)
    assert problem.startswith("type mismatch: ")
    assert "but 'to' takes" in problem


def test_a_filter_may_narrow():
    assert typed(object, int, lambda outlet: outlet.filter(bool)) == []
    assert typed(object, list[int], lambda outlet: outlet.filter(bool).batch(2)) == []


def test_types_come_from_generic_bases_annotations_and_records():
    class Base(TransformNode[T, str], Generic[T]):
        pass

    class Child(Base[int]):
        pass

    def length(text: "str") -> int:
        return len(text)

    builder = PipelineBuilder()
    rows = builder.add_source(CsvSource("rows.csv"))
    rows.via(Child).map(length).map(length).to(ListSink[str]())
    assert problems_of(builder) == [
        "type mismatch: 'CsvSource' gives dict, but 'Child' takes int",
        "type mismatch: 'length' gives int, but 'length-2' takes str",
        "type mismatch: 'length-2' gives int, but 'ListSink' takes str",
    ]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda o: o.batch(0), ValueError, r"batch\(\): size must be at least 1, got 0"),
        (lambda o: o.batch(1, -1), ValueError, "timeout must be more than 0"),
        (lambda o: o.take("3"), TypeError, "count must be a whole number"),
        (lambda o: o.buffer(0), ValueError, "capacity must be at least 1"),
        (lambda o: o.buffer(1, "drop"), ValueError, "'block', 'drop_oldest', 'drop_newest'"),
        (lambda o: o.map(3), TypeError, "expected a function"),
        (lambda o: o.via(abs), TypeError, "For a function, use map"),
        (lambda o: o.to(Apply), TypeError, "expected a SinkNode"),
        (lambda o: o.tap(print), TypeError, "expected a SinkNode"),
        (lambda o: o.route(), ValueError, "at least one predicate"),
        (lambda o: o.merge([1]), TypeError, "a handle with an output"),
        (lambda o: o.merge(PipelineBuilder().add_source([])), ValueError, "another builder"),
        (lambda o: o.builder.connect(o, o), TypeError, "a handle with an input"),
        (lambda o: o.builder.add_source(unchanged), TypeError, "generator function, call it"),
        (lambda o: PipelineRunner().run(o), TypeError, "use runner.stream"),
    ],
)
def test_a_bad_argument_is_refused_when_given_and_changes_nothing(call, error, message):
    outlet = PipelineBuilder().add_source([1])
    with pytest.raises(error, match=message):
        call(outlet)
    outlet.discard()
    assert problems_of(outlet.builder) == []


def test_a_built_pipeline_does_not_change_with_its_builder():
    builder = PipelineBuilder()
    source = builder.add_source([1])
    source.discard()
    pipeline = builder.build()
    source.map(abs)
    assert list(PipelineRunner().run(pipeline).nodes) == ["source", "discard"]


def test_default_names_avoid_given_ones():
    builder = PipelineBuilder()
    builder.add_source([1]).map(abs).map(partial(abs)).map(lambda x: x).discard(name="abs")
    assert list(PipelineRunner().run(builder).nodes) == ["source", "abs-2", "abs-3", "map", "abs"]


class Clean(CompositeNode):
    def define(self, upstream):
        return upstream.map(str.strip).filter(bool, name="kept")


class Words(CompositeNode):
    def define(self, upstream):
        return upstream.flat_map(lambda line: line.split(","), name="split").via(Clean, "clean")


def test_composites_are_inlined_and_nest():
    builder, sink = PipelineBuilder(), ListSink()
    builder.add_source(["a, ,b"]).via(Words, "words").to(sink)
    result = PipelineRunner().run(builder)
    assert (sink.items, len(result.stages)) == (["a", "b"], 1)
    assert result.nodes["words/clean/kept"].items_in == 3
    whole = result.nodes["words"]
    assert (whole.kind, whole.items_in, whole.items_out) == (NodeKind.COMPOSITE, 1, 2)
    assert result.nodes["words/(input)"].kind is NodeKind.COMPOSITE_INPUT


def test_handles_from_add_methods_connect():
    builder, tapped, sink = PipelineBuilder(), [ListSink(), ListSink()], ListSink()
    handles = [
        builder.add_source(range(3)),
        builder.add_tap(tapped[0], critical=True),
        builder.add_tap(TapNode(tapped[1])),
        builder.add_transform(BatchNode(2)),
        builder.add_sink(sink),
    ]
    for outlet, inlet in zip(handles, handles[1:], strict=False):  # noqa: RUF007
        builder.connect(outlet, inlet)
    PipelineRunner().run(builder)
    assert [each.items for each in (*tapped, sink)] == [[0, 1, 2], [0, 1, 2], [[0, 1], [2]]]


async def fetch(item):
    return item


def test_explain_gives_each_stage_and_why_it_was_cut():
    builder = PipelineBuilder()
    fetched = builder.add_source(Source([])).map(abs).take(9).map(fetch).tap(ListSink)
    fetched.batch(2, 1).merge(fetched.buffer(4, "drop_oldest")).to(AsyncSink)
    assert builder.build().explain().splitlines() == [
        "stage 1 (thread): Source -> abs -> take",
        "stage 2 (task): fetch -> tap",
        "  cut: a change of colour, from def to async def",
        "  queue from take: adaptive",
        "stage 3 (thread): tap/ListSink",
        "  cut: a tap",
        "  queue from tap: adaptive",
        "stage 4 (task): batch",
        "  cut: a fan-out",
        "  queue from tap: adaptive",
        "stage 5 (task): buffer",
        "  cut: a buffer",
        "  queue from tap: capacity 4, drop_oldest",
        "stage 6 (task): merge -> AsyncSink",
        "  cut: a merge",
        "  queue from batch: adaptive",
        "  queue from buffer: adaptive",
    ]


class Timed(SinkNode):
    async def consume(self, stream, context):
        with anyio.move_on_after(1):
            async for _ in stream:
                pass


class HandsOn(SinkNode):
    async def consume(self, stream, context):
        await fetch(item async for item in stream)


class Bulk(SinkNode):
    def consume(self, stream, context):
        list(stream.batches())


class Remote(Sink):
    own_stage = True


@pytest.mark.parametrize(
    ("finish", "reasons"),
    [
        (lambda o: o.map(fetch).batch(2).flatten().map(fetch).to(AsyncSink), []),
        (lambda o: o.map(abs).batch(2, 1).discard(), ["a timer"]),
        (lambda o: o.buffer().batch(2, 1).discard(), ["a buffer"]),
        (lambda o: o.map(fetch).to(Timed), ["a timeout in this reader"]),
        (lambda o: o.map(fetch).to(HandsOn), ["a timeout in this reader"]),
        (lambda o: o.to(Timed), []),
        (lambda o: o.map(abs).to(Bulk), ["batches()"]),
        (lambda o: o.to(Remote), ["a node asks"]),
        (lambda o: o.map(fetch).for_each(Channel(1).send), []),
    ],
)
def test_where_stages_are_cut(finish, reasons):
    builder = PipelineBuilder()
    finish(builder.add_source([1]))
    cuts = builder.build().explain().split("cut: ")[1:]
    assert [cut[: len(reason)] for cut, reason in zip(cuts, reasons, strict=True)] == reasons


def test_a_source_that_may_block_is_cut_off_only_if_the_run_can_be_drained():
    builder = PipelineBuilder()
    builder.add_source(Source([])).map(abs).to(Sink)
    assert "cut" not in builder.build().explain()
    assert "a drain cannot interrupt" in builder.build().explain(drainable=True)


def test_mermaid_keeps_names_as_text():
    builder = PipelineBuilder()
    routes = builder.add_source([], 'a"]<b>\n`').via(Clean).route(big=bool)
    routes["big"].tap(ListSink, "drop_oldest").discard()
    assert builder.build().to_mermaid().splitlines() == [
        "flowchart LR",
        '    n0(["a#34;#93;#60;b#62;#10;#96;<br/>source"])',
        '    subgraph n1_group ["Clean"]',
        '        n1["Clean/(input)<br/>composite input"]',
        '        n2["Clean/strip<br/>transform"]',
        '        n3["Clean/kept<br/>transform"]',
        '        n4["Clean/(output)<br/>composite output"]',
        "    end",
        '    n5{"route<br/>route"}',
        '    n6["tap<br/>tap"]',
        '    n7[("tap/ListSink<br/>sink")]',
        '    n8[("discard<br/>sink")]',
        "    n1 --> n2",
        "    n2 --> n3",
        "    n3 --> n4",
        '    n6 -.->|"drop_oldest"| n7',
        "    n0 --> n1",
        "    n4 --> n5",
        '    n5 -->|"big"| n6',
        "    n6 --> n8",
    ]


def test_a_very_long_chain_runs(kit):
    builder, sink = PipelineBuilder(), ListSink()
    outlet = builder.add_source(range(3))
    for _ in range(1500):
        outlet = outlet.via(kit.stream_transform(unchanged)).take(9)
    outlet.to(sink)
    PipelineRunner().run(builder)
    assert sink.items == [0, 1, 2]


def test_a_timeout_that_the_planner_could_not_see_is_refused():
    class Late(BatchNode):
        def setup(self, context):
            self.timeout = 1

    builder = PipelineBuilder()
    builder.add_source([1]).via(Late(2)).discard()
    with pytest.raises(ValueError, match="before the run"):
        PipelineRunner().run(builder)
