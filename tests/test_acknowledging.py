"""Without checkpoints, a source that has `commit` is told only what its sinks have flushed."""

import logging
import threading

import anyio
import pytest
from npipeline import (
    SAFE_POINT,
    CancellationToken,
    Channel,
    Count,
    DeadLetter,
    ListSink,
    PipelineBuilder,
    PipelineCancelled,
    PipelineContext,
    PipelineRunner,
    PipelineValidationError,
    SinkNode,
    SourceNode,
    StreamTransformNode,
    TransformNode,
)
from npipeline.connectors.csv import CsvSink
from npipeline.runtime.barriers import coordinator
from recoverable import AsyncShards, Broker, Consumer, Ledger, Shards, chain, consumer, ledger
from support import DEADLINE, Alternate, Boom, Sink, fail_on, output, unchanged, wait_until


@pytest.fixture(autouse=True)
def only_on_request(monkeypatch):
    monkeypatch.setattr(coordinator, "_ACKNOWLEDGE_EVERY", 3600)


def test_after_a_failure_the_record_comes_again_and_after_a_clean_run_none_does(kit, run):
    broker, seen = Broker(range(1, 10)), []

    def job(function):
        builder = PipelineBuilder()
        source = builder.add_source(consumer(kit, broker, syncs=[3]))
        source.map(kit.function(function)).for_each(kit.function(seen.append))
        return builder

    with pytest.raises(Boom):
        run(job(fail_on(5)))
    assert (seen, broker.acknowledged) == ([1, 2, 3, 4], 3)
    for expected in ([4, 5, 6, 7, 8, 9], []):
        seen.clear()
        run(job(unchanged))
        assert (seen, broker.acknowledged) == (expected, 9)
    kit.assert_cleaned_up()


class Nothing(StreamTransformNode):
    stateless = True

    def transform(self, stream, context):
        return (item for item in stream if item is None)


@pytest.mark.parametrize("step", [lambda o: o.filter(lambda _: False), lambda o: o.via(Nothing)])
def test_offsets_advance_when_every_message_is_filtered_out(step, kit, monkeypatch):
    monkeypatch.undo()
    broker = Broker(range(100))
    with PipelineRunner().start(chain(consumer(kit, broker, idles=True), step, ledger(kit))):
        wait_until(lambda: broker.acknowledged == 100)


@pytest.mark.parametrize("key", [None, bool])
def test_a_partial_batch_is_flushed_before_it_is_acknowledged(key, kit, run):
    sink = ledger(kit)
    run(chain(consumer(kit, range(1, 6), syncs=[2]), lambda o: o.batch(10, key=key), sink))
    assert sink.rows == [[1, 2], [3, 4, 5]]


def test_the_slowest_branch_decides(kit):
    broker, release, quick = Broker(range(3)), threading.Event(), ledger(kit)
    builder = PipelineBuilder()
    source = builder.add_source(consumer(kit, broker, syncs=[3], idles=True))
    source.to(quick)
    source.for_each(lambda _: release.wait(DEADLINE))
    with PipelineRunner().start(builder):
        wait_until(lambda: quick.written == 3)
        assert (broker.acknowledged, quick.rows) == (0, [])
        release.set()
        wait_until(lambda: broker.acknowledged == 3)
        assert quick.rows == [0, 1, 2]


def test_a_drain_ends_the_input_at_a_safe_point(kit, run):
    class Pairs(Consumer):
        def open_stream(self, context):
            while True:
                yield from (self.position, self.position + 1)
                self.position += 2
                yield SAFE_POINT

    token, source, sink = CancellationToken(), Pairs([]), ledger(kit)
    job = chain(source, lambda o: o.filter(lambda n: n != 6 or not token.drain()), sink)
    assert run(job, PipelineContext(cancellation=token)).drained
    assert (sink.rows, sink.ends) == (list(range(source.broker.acknowledged)), 1)
    assert len(sink.rows) >= 8


@pytest.mark.parametrize("cut", [unchanged, lambda o: o.buffer(), lambda o: o.buffer().buffer()])
def test_a_source_that_is_stopped_commits_only_the_barriers_that_passed(cut, kit, run):
    source = consumer(kit, range(8), syncs=[2])
    run(chain(source, lambda o: cut(o).take(5), sink := ledger(kit)))
    assert (sink.rows, source.commits[-1]) == ([0, 1, 2, 3, 4], 2)


class DelegatingShards(AsyncShards):
    def open_stream(self, context):
        return super().open_stream(context)


@pytest.mark.parametrize("shards", [Shards, AsyncShards, DelegatingShards])
def test_partitions_are_all_at_safe_points_for_a_snapshot(shards, run):
    class Asking(Ledger):
        def consume(self, stream, context):
            for item in stream:
                self.staged.append(item)
                context.request_barrier()
                if len(sizes) > 20:
                    context.cancellation.drain()

        def commit(self, state):
            sizes.append(state[0] + len(state[1]))

    source, sizes = shards({"a": 10**9, "b": 100, "c": 0}), []
    run(chain(source, unchanged, Asking()))
    assert [sum(each.values()) for each in source.commits] == sizes


class Published(Ledger):
    def __init__(self, source):
        super().__init__()
        self.source, self.at_publish = source, None

    def publish(self):
        self.at_publish = list(self.rows), list(self.source.commits)


def test_a_bounded_source_acknowledges_after_the_output_is_published(kit, run):
    source = consumer(kit, range(5), bounded=True)
    run(chain(source, lambda o: o.distinct(lambda n: n // 2), sink := Published(source)))
    assert (sink.at_publish, source.commits) == (([0, 2, 4], []), [5])
    kit.assert_cleaned_up()


def test_a_bounded_source_acknowledges_nothing_unless_all_succeeds(kit, run):
    class Unpublishable(ListSink):
        def publish(self):
            raise Boom

    token = CancellationToken()
    sources = [consumer(kit, range(50_000), bounded=True) for _ in range(3)]
    with pytest.raises(Boom):
        run(chain(sources[0], lambda o: o.buffer(), Unpublishable()))
    run(chain(sources[1], lambda o: o.buffer(10**6).take(49_999), ListSink()))
    draining = chain(sources[2], lambda o: o.map(lambda _: token.drain()), ListSink())
    run(draining, PipelineContext(cancellation=token))
    assert [source.commits for source in sources] == [[], [], []]
    kit.assert_cleaned_up()


def test_a_bounded_source_waits_for_success_even_beside_one_that_does_not(run):
    class HandingOver(Consumer):
        def snapshot(self):
            position, self.position = self.position, None
            return position

    bounded, endless = HandingOver(range(3), bounded=True), Consumer(range(9), syncs=[3, 6])
    builder = PipelineBuilder()
    builder.add_source(bounded).aggregate(Count()).discard()
    builder.add_source(endless).for_each(fail_on(7))
    with pytest.raises(Boom):
        run(builder)
    assert (bounded.commits, endless.broker.acknowledged) == ([], 6)
    builder = PipelineBuilder()
    builder.add_source(bounded).merge(builder.add_source(endless)).discard()
    run(builder)
    assert (bounded.commits, endless.broker.acknowledged) == ([3], 9)


def test_the_end_of_any_run_is_a_barrier_for_a_sink(kit, run):
    run(chain(iter(range(3)), unchanged, sink := ledger(kit)))
    assert sink.rows == [0, 1, 2]
    with pytest.raises(Boom):
        run(chain(range(3), lambda o: o.map(fail_on(2)), sink := ledger(kit)))
    assert sink.rows == []


def test_dead_letters_are_flushed_first_and_outlive_a_failure(kit, run):
    broker, letters = Broker(range(9)), ledger(kit)
    step = lambda o: o.map(fail_on(7)).map(lambda n: 1 // (n % 3), on_error=DeadLetter())  # noqa: E731
    builder = chain(consumer(kit, broker, syncs=[4]), step, ListSink())
    builder.dead_letters.map(lambda failure: failure.item).to(letters)
    with pytest.raises(Boom):
        run(builder)
    assert (broker.acknowledged, letters.rows) == (4, [0, 3, 6])


def test_a_letter_that_a_broken_barrier_had_taken_is_still_committed(run):
    letters = Ledger()

    def fail_once_it_is_taken(item):
        wait_until(lambda: letters.written == 1)
        raise Boom

    builder = PipelineBuilder()
    source = builder.add_source(Consumer([0], syncs=[1]))
    source.map(lambda n: 1 // n, on_error=DeadLetter()).discard()
    builder.add_source([1]).for_each(fail_once_it_is_taken)
    builder.dead_letters.map(lambda failure: failure.item).to(letters)
    with pytest.raises(Boom):
        run(builder)
    assert letters.rows == [0]


def test_cancelling_breaks_into_a_hook_that_dead_letters_feed(run):
    class Hanging(Ledger):
        async def snapshot(self):
            token.cancel()
            await anyio.sleep_forever()

    token = CancellationToken()
    builder = PipelineBuilder()
    builder.add_source(Consumer([0], syncs=[1])).for_each(abs, on_error=DeadLetter())
    builder.dead_letters.to(Hanging())
    with pytest.raises(PipelineCancelled):
        run(builder, PipelineContext(cancellation=token))


def test_an_async_snapshot_may_reject_more_than_a_queue_holds(kit, run):
    class Picky(Ledger):
        def setup(self, context):
            self.context = context

        async def snapshot(self):
            while self.staged:
                self.context.reject(self.staged.pop(), Boom())
            return super().snapshot()

    builder = PipelineBuilder()
    builder.add_source(Consumer(range(5000), syncs=[5000])).to(Picky(), on_error=DeadLetter())
    builder.dead_letters.to(letters := ledger(kit))
    run(builder)
    assert len(letters.rows) == 5000


def test_a_caller_that_has_read_all_holds_up_no_barrier():
    builder, broker, release = PipelineBuilder(), Broker(range(3)), threading.Event()
    source = builder.add_source(Consumer(broker, syncs=[3], idles=True))
    source.for_each(lambda _: release.wait(DEADLINE))
    with PipelineRunner().stream(builder.add_source([1])) as items:
        assert list(items) == [1]
        release.set()
        wait_until(lambda: broker.acknowledged == 3)


def test_a_commit_cannot_reject(run):
    class Late(Ledger):
        def setup(self, context):
            self.context = context

        def commit(self, state):
            self.context.reject("row", Boom())

    builder = PipelineBuilder()
    builder.add_source(Consumer([1], syncs=[1])).to(Late(), on_error=DeadLetter())
    builder.dead_letters.discard()
    with pytest.raises(Boom, match="Do it in snapshot"):
        run(builder)


def test_an_appended_file_holds_what_is_acknowledged(tmp_path):
    broker, path = Broker([{"n": 1}, {"n": 2}]), tmp_path / "out.csv"
    source = Consumer(broker, syncs=[2], idles=True)
    with PipelineRunner().start(chain(source, unchanged, CsvSink(path, append=True))):
        wait_until(lambda: broker.acknowledged == 2)
        assert path.read_text() == "n\n1\n2\n"


def test_safe_points_are_no_items_in_any_run(kit):
    source = kit.source([SAFE_POINT, 1, SAFE_POINT, SAFE_POINT, 2, *[SAFE_POINT] * 1000])
    assert output(PipelineBuilder().add_source(source).batch(9)) == [[1, 2]]


def test_a_source_without_safe_points_is_named_in_a_warning(monkeypatch, caplog):
    class Silent(Consumer):
        def open_stream(self, context):
            context.request_barrier()
            wait_until(lambda: caplog.records)
            yield 1

    monkeypatch.setattr(coordinator, "_SAFE_POINT_PATIENCE", 0.05)
    with caplog.at_level(logging.WARNING):
        PipelineRunner().run(chain(Silent([]), unchanged, ListSink()))
    assert "'source' to yield SAFE_POINT" in caplog.text


class Unknown(SourceNode):
    def open_stream(self, context):
        yield 1


class Holding(StreamTransformNode):
    def transform(self, stream, context):
        yield from stream


class Saving(Holding):
    def snapshot(self):
        return None


class Plain(SinkNode):
    def consume(self, stream, context):
        list(stream)


class Remote(TransformNode):
    executor = "processes"

    def transform(self, item, context):
        return item

    def snapshot(self):
        return None


def merged(outlet):
    merge = outlet.builder.add_merge(Alternate(), "x")
    outlet.builder.connect(outlet, merge)
    return merge


def with_source(source):
    return lambda o: o.merge(o.builder.add_source(source, "x"))


NEVER_WITH_BARRIERS = {
    "source node": (with_source(Unknown), "'x' cannot say how far it has read"),
    "iterator": (with_source(iter([])), "'x' cannot say how far it has read"),
    "set": (with_source({1}), "'x' cannot say how far it has read"),
    "channel": (with_source(Channel(1)), "'x' cannot say how far it has read"),
    "stream transform": (lambda o: o.via(Holding, name="x"), "'x' may hold items"),
    "tap": (lambda o: o.tap(Plain, name="x"), "'x/Plain' may hold items"),
    "concat": (lambda o: o.concat(o, name="x"), "'x' reads its inputs in an order"),
    "merge node": (merged, "'x' reads its inputs in an order"),
    "processes": (lambda o: o.via(Remote, name="x"), "'x' has a copy in each process"),
    "shared": (lambda o: o.via(node := Saving(), name="x").via(node), "'x' and 'Saving' are one"),
}


@pytest.mark.parametrize("name", NEVER_WITH_BARRIERS)
@pytest.mark.parametrize("has_checkpoints", [False, True])
def test_what_cannot_take_a_barrier_is_refused_by_name(
    name, has_checkpoints, checkpoints, tmp_path
):
    (step, message), source = NEVER_WITH_BARRIERS[name], Consumer([1])
    runner = PipelineRunner(checkpoints=checkpoints if has_checkpoints else None)
    with pytest.raises(PipelineValidationError, match=message):
        runner.run(chain(source, step, ListSink()))
    assert (source.setups, list(tmp_path.iterdir())) == (0, [])


def flushed_whole():
    sink = Sink()
    sink.snapshot = lambda: None
    return sink


ONLY_WITH_CHECKPOINTS = {
    "aggregate": (lambda o: o.aggregate(Count(), name="x"), "'x' keeps state by key"),
    "join": (lambda o: o.buffer().join(o, abs, name="x"), "'x' keeps state by key"),
    "distinct": (lambda o: o.distinct(name="x"), "'x' keeps state by key"),
    "stream transform": (lambda o: o.via(Saving, name="x"), "'x' is not stateless"),
    "whole output": (lambda o: o.tap(flushed_whole(), name="x"), "'x/Sink' keeps its output back"),
}


@pytest.mark.parametrize("name", ONLY_WITH_CHECKPOINTS)
def test_what_would_lose_acknowledged_items_needs_checkpoints(name, checkpoints):
    (step, message), source = ONLY_WITH_CHECKPOINTS[name], Consumer([1])
    with pytest.raises(PipelineValidationError, match=f"'source' acknowledges .* but {message}"):
        PipelineRunner().run(chain(source, step, ListSink()))
    PipelineRunner(checkpoints=checkpoints).run(chain(source, step, ListSink()))
    assert source.broker.acknowledged == 1
