"""Windows and joins."""

import random
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache

import bytewax.operators as op
import bytewax.operators.windowing as win
import pytest
from bytewax.dataflow import Dataflow
from bytewax.testing import run_main
from contenders import BytewaxSink, Total, bytewax_input, event_clock
from npipeline import PipelineBuilder, PipelineRunner, Sum, Tumbling

START = datetime(2024, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)


@dataclass(slots=True)
class Event:
    key: str
    time: datetime
    value: int


@cache
def events(count, keys, span):
    draw, names = random.Random(1), [f"key-{number}" for number in range(keys)]
    return [
        Event(draw.choice(names), START + span * number / count, draw.randrange(1000))
        for number in range(count)
    ]


def run(outlet):
    outlet.to(sink := Total())
    PipelineRunner().run(outlet.builder)
    return sink.total


def windows_by_hand(items):
    checksum, window, totals = 0, None, {}
    for event in items:
        minute = event.time.timestamp() // 60
        if minute != window:
            checksum += sum(total * total for total in totals.values())
            window, totals = minute, defaultdict(int)
        totals[event.key] += event.value
    return checksum + sum(total * total for total in totals.values())


def windows_in_bytewax(items):
    flow, sink = Dataflow("window"), BytewaxSink(lambda rows: sum(row[1][1] ** 2 for row in rows))
    keyed = op.key_on("key", bytewax_input(flow, items), lambda event: event.key)
    windower = win.TumblingWindower(MINUTE, START)
    add = lambda total, event: total + event.value  # noqa: E731
    totals = win.fold_window("sum", keyed, event_clock(), windower, int, add, int.__add__, False)
    op.output("out", totals.down, sink)
    run_main(flow)
    return sink.total


def windows(items, key="key", time="time", value="value"):
    source = PipelineBuilder().add_source(items)
    totals = source.aggregate(Sum(value), key, window=Tumbling(MINUTE), time=time)
    return run(totals.map(lambda group: group.value**2))


def test_window(race):
    items = events(300_000, 100, 50 * MINUTE)
    peers = {
        "loop": (lambda: windows_by_hand(items), 2),
        "Bytewax": (lambda: windows_in_bytewax(items), 10),
    }
    race("window", len(items), lambda: windows(items), peers)


def test_window_with_functions(race):
    items = events(300_000, 100, 50 * MINUTE)
    selectors = (lambda event: event.key, lambda event: event.time, lambda event: event.value)
    peers = {"loop": (lambda: windows_by_hand(items), None)}
    race("window, by functions", len(items), lambda: windows(items, *selectors), peers)


def test_window_with_a_million_keys(race):
    items = events(2_000_000, 1_000_000, MINUTE)
    peers = {"loop": (lambda: windows_by_hand(items), None)}
    race("window, a million keys", len(items), lambda: windows(items), peers, rounds=3)
    events.cache_clear()


def pairs(count, seed):
    """Each side has its own strings, as two files would."""
    numbers = list(range(count))
    random.Random(seed).shuffle(numbers)
    return [(f"key-{number}", number) for number in numbers]


def join_by_hand(left, right):
    table = defaultdict(list)
    for row in right:
        table[row[0]].append(row)
    return sum(product((row, other)) for row in left for other in table.get(row[0], ()))


def join_in_bytewax(left, right):
    flow = Dataflow("join")
    sink = BytewaxSink(lambda rows: sum(first * second for _, (first, second) in rows))
    sides = bytewax_input(flow, left, "left"), bytewax_input(flow, right, "right")
    op.output("out", op.join("join", *sides), sink)
    run_main(flow)
    return sink.total


def product(pair):
    return pair[0][1] * pair[1][1]


@pytest.mark.parametrize(
    ("name", "count", "key", "targets"),
    [
        ("join", 100_000, 0, (1.5, 10)),
        ("join, by functions", 100_000, lambda row: row[0], None),
        ("join, a million keys", 1_000_000, 0, None),
    ],
)
def test_join(race, name, count, key, targets):
    left, right = pairs(count, 1), pairs(count, 2)

    def ours():
        builder = PipelineBuilder()
        return run(builder.add_source(left).join(builder.add_source(right), key).map(product))

    peers = {"loop": (lambda: join_by_hand(left, right), targets and targets[0])}
    if targets:
        peers["Bytewax"] = (lambda: join_in_bytewax(left, right), targets[1])
    race(name, 2 * count, ours, peers, rounds=7 if targets else 3)
