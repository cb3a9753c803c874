import itertools
import weakref
from dataclasses import dataclass

import pytest
from npipeline import (
    Channel,
    DeadLetter,
    KeyedJoinNode,
    LateItemError,
    ListSink,
    PipelineBuilder,
    PipelineRunner,
    PipelineValidationError,
    Session,
    SourceNode,
    TimeWindowedJoinNode,
    Tumbling,
)
from support import Boom, Tracked, notes, output, unchanged, wait_until


def joined(left, right, key=0, **options):
    builder = PipelineBuilder()
    return builder.add_source(left).join(builder.add_source(right), key, name="join", **options)


def test_every_pair_of_one_key_is_a_row():
    assert len(output(joined(["c1"], ["c1", "c2", "c3"]))) == 3
    pairs = output(joined(["a1", "a2"], ["ax", "ay", "az"]))
    assert sorted(pairs) == list(itertools.product(["a1", "a2"], ["ax", "ay", "az"]))


def test_a_key_that_holds_none_at_any_depth_matches_nothing():
    keys = [None, (1, None), (1, (2, None)), 1]
    pairs = output(joined(keys, [*keys[:3], 1.0], unchanged, how="left"))
    assert sorted(pairs, key=repr) == sorted([*((key, None) for key in keys[:3]), (1, 1)], key=repr)


@pytest.mark.parametrize("endless", ["left", "right"])
def test_one_input_never_ends_and_matches_still_flow(kit, run, endless):
    sides = [kit.source(itertools.cycle(range(9))), kit.source([3, 4])]
    pairs = joined(*(sides if endless == "left" else reversed(sides)), unchanged)
    pairs.to(sink := kit.sink(limit=500))
    run(pairs.builder)
    assert set(sink.items) <= {(3, 3), (4, 4)}
    assert len(sink.items) == 500
    kit.assert_cleaned_up()


@pytest.mark.parametrize("options", [{"window": Tumbling(10)}, {"within": 3}])
def test_unmatched_rows_leave_once_they_can_no_longer_match(options):
    left, right, sink = Channel(9), Channel(9), ListSink()
    pairs = joined(left, right, how="full", time=1, **options)
    pairs.to(sink)
    with PipelineRunner().start(pairs.builder):
        left.send_many_blocking([("a", 1), ("b", 2), ("z", 15)])
        right.send_many_blocking([("a", 3), ("c", 4), ("z", 15)])
        early = {(("a", 1), ("a", 3)), (("b", 2), None), (None, ("c", 4))}
        wait_until(lambda: early <= set(sink.items))
    assert set(sink.items) - early == {(("z", 15), ("z", 15))}


def test_unmatched_rows_leave_at_once_when_the_other_input_has_ended():
    left, sink = Channel(9), ListSink()
    (pairs := joined(left, ["a"], how="left")).to(sink)
    with PipelineRunner().start(pairs.builder):
        left.send_many_blocking(["a", "b"])
        wait_until(lambda: len(sink.items) == 2)
    assert set(sink.items) == {("a", "a"), ("b", None)}


@pytest.mark.parametrize("options", [{"window": Tumbling(10)}, {"within": 3}])
def test_a_late_row_is_an_error_that_names_the_node(options):
    with pytest.raises(LateItemError, match="0:00:19 behind") as caught:
        output(joined([("a", 20), ("a", 1)], [], time=1, **options))
    assert notes(caught.value) == "in node 'join', at item 2"


@dataclass(eq=False)
class Row:
    time: int
    key: int = 0


class Rows:
    def __init__(self):
        self.alive = weakref.WeakSet()

    def every(self, step):
        for time in itertools.count(0, step):
            self.alive.add(row := Row(time))
            yield row


@pytest.mark.parametrize("options", [{"window": Tumbling(10)}, {"within": 5}])
def test_rows_are_freed_once_they_can_no_longer_match(options):
    rows = Rows()
    source = PipelineBuilder().add_source(rows.every(7))
    pairs = source.join(source, "key", time="time", **options)
    assert max(output(pairs.map(lambda pair: len(rows.alive)).take(100_000))) < 20_000


def test_an_endless_input_is_not_kept_once_the_other_has_ended():
    rows = Rows()
    pairs = joined(rows.every(1), [Row(0)], "key")
    assert output(pairs.map(lambda pair: len(rows.alive)).take(100_000))[-1] < 10_000


@pytest.mark.parametrize(
    "options", [{"window": Tumbling(10)}, {"window": Session(1)}, {"within": 0}]
)
def test_a_self_join_whose_one_side_is_nearly_silent_does_not_stall(options):
    numbers = PipelineBuilder().add_source(range(200_000))
    rare = numbers.filter(lambda number: number % 99_999 == 0)
    pairs = numbers.join(rare, unchanged, time=unchanged, **options)
    assert output(pairs) == [(number, number) for number in (0, 99_999, 199_998)]


class Named(Tracked, KeyedJoinNode[str, str, int, str]):
    def left_key(self, word):
        return len(word)

    def right_key(self, number):
        return number

    def create_output(self, word, number):
        if word == "bad":
            raise Boom
        return f"{word}={number}"


class LeftOuter(Named):
    def left_only(self, word):
        return f"{word}=?"


class Close(LeftOuter, TimeWindowedJoinNode[str, str, int, str]):
    within = 1

    def left_time(self, word):
        return ord(word[0]) - ord("a")

    def right_time(self, number):
        return number

    def right_only(self, number):
        return f"?={number}"


def through(node, words, *numbers, **options):
    builder = PipelineBuilder()
    join = builder.add_join(node, **options)
    for each in numbers:
        builder.connect(builder.add_source(each), join.right)
    builder.connect(builder.add_source(words), join.left)
    return join


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (Named, ["a=1", "zz=2"]),
        (LeftOuter, ["a=1", "bbbb=?", "zz=2"]),
        (Close, ["?=2", "?=3", "a=1", "bbbb=?", "zz=?"]),
    ],
)
def test_join_nodes(node, expected):
    made = node()
    assert sorted(output(through(made, ["a", "bbbb", "zz"], [1, 3], [2]))) == expected
    assert (made.setups, made.disposals) == (1, 1)


def test_an_output_that_fails_is_set_aside_as_its_pair():
    join, letters = through(Named, ["bad", "yes"], [3], on_error=DeadLetter()), ListSink()
    join.builder.dead_letters.to(letters)
    assert output(join) == ["yes=3"]
    assert [each.item for each in letters.items] == [("bad", 3)]


def test_build_checks_each_side_of_a_join():
    class Words(SourceNode[str]):
        def open_stream(self, context):
            return []

    builder = PipelineBuilder()
    join, words = builder.add_join(Named), builder.add_source(Words)
    builder.connect(words, join.right)
    join.discard()
    with pytest.raises(TypeError, match=r"Connect to its \.left or \.right"):
        builder.connect(words, join)
    with pytest.raises(PipelineValidationError) as caught:
        builder.build()
    assert caught.value.problems == [
        "loose end: nothing is connected to the left input of 'Named'",
        "type mismatch: 'Words' gives str, but 'Named' takes int",
    ]
