"""What checkpoints cost."""

import itertools
import random
import time
from datetime import timedelta
from functools import partial

from contenders import Total
from npipeline import (
    SAFE_POINT,
    Checkpoints,
    PipelineBuilder,
    PipelineRunner,
    SourceNode,
    Sum,
    Tumbling,
)
from npipeline.connectors.csv import CsvSink, CsvSource
from test_keyed import MINUTE, Event, events


class Replay(SourceNode):
    """Gives the same events several times over, so that a run lasts for some checkpoints."""

    bounded = True

    def __init__(self, items, times):
        self.chunks = [items[start : start + 1000] for start in range(0, len(items), 1000)] * times
        self.position = 0

    def open_stream(self, context):
        for chunk in self.chunks[self.position :]:
            yield from chunk
            self.position += 1
            yield SAFE_POINT

    def snapshot(self):
        return self.position

    def restore(self, state):
        self.position = state


class LastTotal(Total):
    stateless = True


def totals(source):
    builder = PipelineBuilder()
    grouped = builder.add_source(source).aggregate(Sum("value"), "key", Tumbling(MINUTE), "time")
    grouped.map(lambda group: group.value**2).to(sink := LastTotal())
    return builder, sink


def every_second(folder):
    return Checkpoints(folder, every=timedelta(seconds=1), rerun=True)


def test_checkpoints_every_second(race, tmp_path):
    items = events(500_000, 10_000, MINUTE)

    def run(checkpoints):
        builder, sink = totals(Replay(items, 80))
        PipelineRunner(checkpoints=checkpoints).run(builder)
        return sink.total

    peers = {"without": (partial(run, None), 1 / 1.1)}
    ours = partial(run, every_second(tmp_path))
    race("checkpoints each second, 10,000 keys", 80 * len(items), ours, peers, rounds=3)


def test_from_file_to_file(race, tmp_path):
    rows = [f"key-{number % 10_000},2024-01-01T00:00:00,{number}\n" for number in range(2_000_000)]
    (tmp_path / "in.csv").write_text("key,time,value\n" + "".join(rows))

    def run(checkpoints):
        builder = PipelineBuilder()
        builder.add_source(CsvSource(tmp_path / "in.csv", Event)).to(CsvSink(tmp_path / "out.csv"))
        PipelineRunner(checkpoints=checkpoints).run(builder)
        return (tmp_path / "out.csv").stat().st_size

    peers = {"without": (partial(run, None), 1 / 1.1)}
    ours = partial(run, every_second(tmp_path / "state"))
    race("checkpoints each second, CSV to CSV", len(rows), ours, peers, rounds=3)


class Stopwatch(Replay):
    """Gives its events, and then notes the longest wait between safe points over a checkpoint."""

    def __init__(self, items):
        super().__init__(items, 1)
        self.pause = 0.0

    def open_stream(self, context):
        self.opened = time.perf_counter()
        yield from super().open_stream(context)
        context.request_barrier()
        deadline = time.perf_counter() + 2
        for began, ended in itertools.pairwise(iter(time.perf_counter, None)):
            self.pause = max(self.pause, ended - began)
            if ended > deadline:
                context.cancellation.drain()
            yield SAFE_POINT


def test_a_million_keys(figure, tmp_path):
    draw, now = random.Random(1), events(1, 1, MINUTE)[0].time
    items = [Event(f"key-{number}", now, draw.randrange(10**6)) for number in range(1_000_000)]
    pauses, restores = [], []
    for attempt in range(3):
        runner = PipelineRunner(checkpoints=Checkpoints(tmp_path / str(attempt), every=3600))
        runner.run(totals(first := Stopwatch(items))[0])
        builder, began = totals(second := Stopwatch(items))[0], time.perf_counter()
        assert runner.run(builder).resumed
        pauses.append(first.pause)
        restores.append(second.opened - began)
    size = max(each.stat().st_size for each in (tmp_path / "0").iterdir())
    figure("a million keys: pause for a checkpoint", min(pauses) * 1000, " ms")
    figure("a million keys: restore", min(restores) * 1000, " ms")
    figure("a million keys: size of a checkpoint", size / 1e6, " MB")
