"""NEXMark's queries. The tests check the same pipelines against SQL."""

from datetime import timedelta

import bytewax.operators as op
import bytewax.operators.windowing as win
import nexmark
import pytest
from bytewax.dataflow import Dataflow
from bytewax.testing import run_main
from contenders import BytewaxSink, bytewax_input, event_clock
from nexmark import PERIOD, SLIDE, START
from npipeline import PipelineRunner, SinkNode


@pytest.fixture(scope="module")
def events():
    return nexmark.Events(200_000)


def checksum(rows):
    total = 0
    for row in rows:
        total += hash(row)
    return total


class Checksum(SinkNode):
    def consume(self, stream, context):
        self.total = checksum(stream)


def ours(number, events):
    outlet = nexmark.QUERIES[number](events)
    outlet.to(sink := Checksum())
    PipelineRunner().run(outlet.builder)
    return sink.total


def currency_conversion(events):
    in_euros, total = nexmark.in_euros, 0
    for bid in events.bids:
        total += hash(in_euros(bid))
    return total


def selection(events):
    is_selected, auction_and_price, total = nexmark.is_selected, nexmark.auction_and_price, 0
    for bid in events.bids:
        if is_selected(bid):
            total += hash(auction_and_price(bid))
    return total


def keyed(flow, name, items, key, keep=None):
    stream = bytewax_input(flow, items, name)
    return op.key_on(
        f"key {name}", op.filter(f"keep {name}", stream, keep) if keep else stream, key
    )


def matches(left, right):
    joined = op.join("join", left, right, insert_mode="product", emit_mode="final")
    return op.filter_map("inner", joined, lambda row: None if None in row[1] else row[1])


def local_items(flow, events):
    auctions = keyed(flow, "a", events.auctions, lambda a: str(a.seller), nexmark.is_in_category)
    people = keyed(flow, "p", events.people, lambda person: str(person.id), nexmark.is_local)
    return op.map("row", matches(auctions, people), lambda pair: (pair[1].name, pair[0].id))


def average_price(flow, events):
    auctions = keyed(flow, "a", events.auctions, lambda auction: str(auction.id))
    bids = keyed(flow, "b", events.bids, lambda bid: str(bid.auction))
    valid = op.filter("valid", matches(auctions, bids), nexmark.is_in_time)
    prices = op.map("price", valid, lambda p: (f"{p[0].category} {p[0].id}", p[1].price))
    winning = op.map("category", op.max_final("max", prices), lambda row: (row[0][:2], row[1]))
    sums = op.fold_final("sum", winning, lambda: (0, 0), lambda s, price: (s[0] + price, s[1] + 1))
    return op.map("row", sums, lambda row: (int(row[0]), row[1][0] / row[1][1]))


def counted(bids, windower):
    count = lambda total, bid: total + 1  # noqa: E731
    return win.fold_window("count", bids, event_clock(), windower, int, count, int.__add__, False)


def hot_items(flow, events):
    bids = keyed(flow, "b", events.bids, lambda bid: str(bid.auction))
    counts = counted(bids, win.SlidingWindower(PERIOD, SLIDE, START)).down
    by_window = op.map("window", counts, lambda row: (str(row[1][0]), (int(row[0]), row[1][1])))
    best = op.fold_final("best", by_window, list, nexmark.keep_best(lambda count: count[1]))
    return op.flat_map("row", best, lambda row: [(START + int(row[0]) * SLIDE, *c) for c in row[1]])


def highest_bid(flow, events):
    bids, windower = (
        keyed(flow, "b", events.bids, lambda _: "all"),
        win.TumblingWindower(PERIOD, START),
    )
    step = nexmark.keep_highest_bids
    best = win.fold_window("best", bids, event_clock(), windower, list, step, list.__add__, False)
    return op.flat_map("row", best.down, lambda row: [(bid.time, bid.price) for bid in row[1][1]])


def new_users(flow, events):
    people = keyed(flow, "p", events.people, lambda person: str(person.id))
    auctions = keyed(flow, "a", events.auctions, lambda auction: str(auction.seller))
    windower = win.TumblingWindower(PERIOD, START)
    pairs = win.join_window("join", event_clock(), windower, people, auctions, ordered=False).down
    both = op.filter_map("inner", pairs, lambda row: None if None in row[1][1] else row[1][1][0])
    return op.map("row", both, lambda person: (person.id, person.name))


def user_sessions(flow, events):
    bids = keyed(flow, "b", events.bids, lambda bid: str(bid.bidder))
    # Its sessions also take an item that is exactly the gap away.
    windower = win.SessionWindower(PERIOD - timedelta(microseconds=1))
    step = lambda so_far, bid: (so_far[0] or bid.time, so_far[1] + 1)  # noqa: E731
    sessions = win.fold_window(
        "n", bids, event_clock(), windower, lambda: (None, 0), step, max, False
    )
    return op.map("row", sessions.down, lambda row: (int(row[0]), *row[1][1]))


class Streamed:
    """The same bids from a generator, as the chain benchmarks' items come."""

    def __init__(self, events):
        self._bids = events.bids

    @property
    def bids(self):
        for bid in self._bids:  # noqa: UP028 - `yield from` would be a cheaper source
            yield bid


def by_built_ins(number, events):
    """The least that any iterator can cost: `map` and `filter`, into the same sink."""
    if number == 1:
        return checksum(map(nexmark.in_euros, events.bids))
    return checksum(map(nexmark.auction_and_price, filter(nexmark.is_selected, events.bids)))


@pytest.mark.parametrize(("number", "loop"), [(1, currency_conversion), (2, selection)])
@pytest.mark.parametrize("source", ["a generator", "a list"])
def test_stateless_query(race, number, loop, source):
    events = nexmark.Events(1_000_000)
    count, given = len(events.bids), Streamed(events) if source == "a generator" else events
    peers = {
        "loop": (lambda: loop(given), 0.95),
        "built-in map": (lambda: by_built_ins(number, given), None),
    }
    race(f"NEXMark {number}, from {source}", count, lambda: ours(number, given), peers)


@pytest.mark.parametrize(
    ("number", "query", "inputs"),
    [
        (3, local_items, "people auctions"),
        (4, average_price, "auctions bids"),
        (5, hot_items, "bids"),
        (7, highest_bid, "bids"),
        (8, new_users, "people auctions"),
        (11, user_sessions, "bids"),
    ],
)
def test_keyed_query(race, events, number, query, inputs):
    def bytewax():
        flow, sink = Dataflow("query"), BytewaxSink(checksum)
        op.output("out", query(flow, events), sink)
        run_main(flow)
        return sink.total

    count = sum(len(getattr(events, name)) for name in inputs.split())
    race(f"NEXMark {number}", count, lambda: ours(number, events), {"Bytewax": (bytewax, 3)}, 3)
