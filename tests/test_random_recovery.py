"""Random graphs are failed, cancelled and drained until they finish, with a clean run's output."""

import random
import threading
import time

import pytest
from npipeline import (
    CancellationToken,
    Checkpoints,
    Count,
    DeadLetter,
    ListSink,
    PipelineBuilder,
    PipelineCancelled,
    PipelineContext,
    Sum,
    Tumbling,
)
from recoverable import Broker, RunningTotal, consumer, ledger
from support import ASYNC, SYNC, Boom, Kit, Runner, unchanged

ANY_ORDER = "map workers stream flat_map timed buffer tap route merge join total letters"
IN_ORDER = "batch take distinct state running windows"


class Job:
    """Builds the same graph for each attempt, on the same outside systems."""

    def __init__(self, seed):
        self.seed, self.brokers, self.rows = seed, {}, {}
        self.kits = [Kit(SYNC), Kit(ASYNC)]
        self._lock = threading.Lock()

    def build(self, calls_until_mishap, mishap):
        self.draw, self.builder = random.Random(self.seed), PipelineBuilder()
        self.countdown, self.mishap, self.sinks = calls_until_mishap, mishap, []
        self.open_ends, self.streams = [], []
        for index in range(self.draw.randint(1, 3)):
            items = range(self.draw.choice([0, 5, 60, 150]))
            source = consumer(self.kit(), self.brokers.setdefault(index, Broker(items)))
            self.add(self.builder.add_source(self.draw.choice([source, source, items])), True)
        for _ in range(self.draw.randint(1, 8)):
            self.add_step()
        for outlet, is_ordered in self.open_ends:
            outlet.map(self.kit().function(self.risk)).to(self.sink(is_ordered))
        self.builder.dead_letters.map(lambda failure: failure.item).to(self.sink(False))
        return self.builder

    def kit(self):
        return self.draw.choice(self.kits)

    def sink(self, is_ordered):
        rows = self.rows.setdefault(len(self.sinks), [])
        sink = self.draw.choice([ledger(self.kit(), rows), ListSink()])
        self.sinks.append((sink, is_ordered))
        return sink

    def output(self):
        found = [(getattr(s, "rows", None) or getattr(s, "items", []), o) for s, o in self.sinks]
        return [rows if is_ordered else sorted(rows) for rows, is_ordered in found]

    def add(self, outlet, is_ordered):
        self.streams.append((outlet, is_ordered))
        self.open_ends.append((outlet, is_ordered))

    def pick(self):
        stream = self.draw.choice([*self.streams, self.streams[-1]])
        self.open_ends = [each for each in self.open_ends if each[0] is not stream[0]]
        return stream

    def risk(self, item):
        with self._lock:
            self.countdown -= 1
            is_due = self.countdown == 0
        if is_due:
            self.mishap()
        if self.countdown % 8 == 0:
            time.sleep(0.0005)
        return item

    def add_step(self):
        (outlet, is_ordered), kit, size = self.pick(), self.kit(), self.draw.randint(2, 4)
        step = self.draw.choice(f"{ANY_ORDER} {IN_ORDER if is_ordered else ''}".split())
        risk = kit.function(self.risk)
        match step:
            case "map":
                outlet = outlet.map(risk)
            case "workers":
                ordered = size > 2
                outlet = outlet.map(risk, concurrency=size, ordered=ordered)
                is_ordered &= ordered
            case "stream":
                outlet = outlet.via(kit.stream_transform(self.risk))
            case "flat_map":
                outlet = outlet.flat_map(kit.generator(lambda n: [n] * (n % 3)))
            case "timed":
                outlet = outlet.batch(size, 0.0005).flatten()
            case "buffer":
                outlet = outlet.buffer(size)
            case "tap":
                outlet = outlet.tap(self.sink(is_ordered), critical=True)
            case "route":
                routes = outlet.route(even=lambda n: n % 2 == 0)
                self.add(routes.otherwise, is_ordered)
                outlet = routes["even"]
            case "merge":
                outlet, is_ordered = outlet.merge(self.pick()[0]), False
            case "join":
                pairs = outlet.join(self.pick()[0].distinct(), unchanged, how="full")
                outlet, is_ordered = pairs.map(lambda p: (p[0] or 0) + 2 * (p[1] or 0)), False
            case "total":
                totals = outlet.aggregate(Sum(unchanged), lambda n: n % 5)
                outlet, is_ordered = totals.map(lambda each: each.value), False
            case "letters":
                check = kit.function(lambda n: n + 0 // (n % 7))
                outlet = outlet.map(check, concurrency=size - 1, on_error=DeadLetter())
            case "batch":
                outlet = outlet.batch(size).map(sum)
            case "take":
                # What it alone reads from would be stopped at no certain point.
                outlet.discard()
                outlet = outlet.take(size * 7)
            case "distinct":
                outlet = outlet.distinct(lambda n: n % 23)
            case "state":
                outlet = outlet.map_with_state(lambda last, n: (n, n + (last or 0)), None)
            case "running":
                outlet = outlet.via(RunningTotal).filter(lambda each: isinstance(each, int))
            case "windows":
                numbered = outlet.map_with_state(lambda count, _: ((count or 0) + 1,) * 2, None)
                counts = numbered.aggregate(Count(), None, Tumbling(size * 3), unchanged)
                outlet = counts.map(lambda each: each.value)
        self.add(outlet, is_ordered)


def explode():
    raise Boom


@pytest.mark.parametrize("seed", range(120))
def test_mishaps_change_nothing(seed, tmp_path):
    draw, clean, job = random.Random(seed), Job(seed), Job(seed)
    run = Runner(draw.choice(["blocking", "asyncio", "trio"]))
    run(clean.build(-1, None), checkpoints=Checkpoints(tmp_path / "clean"))
    checkpoints = Checkpoints(tmp_path / "state", every=0.001)
    for attempt in range(1, 100):
        token = CancellationToken()
        mishap = draw.choice([explode, token.cancel, token.drain])
        builder = job.build(draw.randint(1, 40 * attempt), mishap)
        try:
            if not run(builder, PipelineContext(cancellation=token), None, checkpoints).drained:
                break
        except (Boom, PipelineCancelled):
            pass
    assert job.output() == clean.output()
    assert [each.acknowledged for each in job.brokers.values()] == [
        each.acknowledged for each in clean.brokers.values()
    ]
    for kit in job.kits:
        kit.assert_cleaned_up()
