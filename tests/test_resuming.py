"""A run with checkpoints that fails or is drained is finished by the next, exactly once."""

import asyncio
import itertools
import threading
import time
from collections import Counter
from contextlib import nullcontext, suppress

import anyio
import pytest
from npipeline import (
    ARRIVAL,
    SAFE_POINT,
    AggregateNode,
    CancellationToken,
    CheckpointError,
    Checkpoints,
    Count,
    DeadLetter,
    Fold,
    ListSink,
    PipelineBuilder,
    PipelineCancelled,
    PipelineContext,
    PipelineRunner,
    PipelineValidationError,
    SinkNode,
    Skip,
    SourceNode,
    Sum,
    TransformNode,
    Tumbling,
)
from npipeline.testing import ManualClock
from recoverable import (
    AsyncLedger,
    AsyncShards,
    Broker,
    Consumer,
    Fuse,
    Ledger,
    RunningTotal,
    Shards,
    chain,
    consumer,
    ledger,
)
from support import DEADLINE, Boom, Gates, fail_on, notes, unchanged, wait_until


def test_a_record_that_raised_is_processed_once_the_code_is_fixed(kit, run, checkpoints):
    broker, rows = Broker(range(1, 10)), []

    def job(function):
        source = consumer(kit, broker, syncs=[3])
        return chain(source, lambda o: o.map(kit.function(function)), ledger(kit, rows))

    with pytest.raises(Boom):
        run(job(fail_on(5)), checkpoints=checkpoints)
    assert rows == [1, 2, 3]
    result = run(job(unchanged), checkpoints=checkpoints)
    assert rows == list(range(1, 10))
    assert (broker.acknowledged, result.resumed, result.drained) == (9, True, False)
    assert result.nodes["sink"].items_in == 9
    kit.assert_cleaned_up()


class Numbered(TransformNode):
    def __init__(self):
        self.seen, self.lock = set(), threading.Lock()

    def transform(self, item, context):
        with self.lock:
            assert item not in self.seen
            self.seen.add(item)
            return len(self.seen)

    def snapshot(self):
        return self.seen

    def restore(self, state):
        self.seen = state


class Tally:
    def __init__(self):
        self.items = []

    def __eq__(self, other):
        return self.items == other.items


class Tallies(AggregateNode):
    def setup(self, context):
        self.window = Tumbling(10)

    def get_key(self, item):
        return item % 2

    def get_time(self, item):
        return item

    def create_accumulator(self):
        return Tally()

    def accumulate(self, tally, item):
        tally.items.append(item)
        return tally


def halves(outlet):
    routes = outlet.route(even=lambda n: n % 2 == 0)
    return routes["even"].merge(routes.otherwise.buffer(1)).aggregate(Fold(list, sorted_in))


def sorted_in(items, item):
    return sorted([*items, item])


def parity(number):
    return number % 2


STEPS = {
    "batch": lambda o: o.batch(4),
    "timed batch": lambda o: o.batch(4, 3600),
    "keyed batch": lambda o: o.batch(4, key=parity),
    "take": lambda o: o.take(20),
    "distinct": lambda o: o.distinct(lambda n: n % 13),
    "state": lambda o: o.map_with_state(lambda total, n: ((total or 0) + n,) * 2, parity, ttl=3600),
    "total": lambda o: o.aggregate(Sum(unchanged)),
    "windows": lambda o: o.aggregate(Count(), parity, Tumbling(10), unchanged),
    "aggregate node": lambda o: o.via(Tallies),
    "join": lambda o: o.join(o.map(lambda n: n + 9), unchanged).aggregate(Sum(0)),
    "interval join": lambda o: o.join(o, parity, within=4, time=unchanged).aggregate(Count()),
    "stream transform": lambda o: o.via(RunningTotal).map(str),
    "concurrent node": lambda o: o.via(Numbered, concurrency=4).aggregate(Sum(unchanged)),
    "concurrent flat_map": lambda o: o.flat_map(range, concurrency=3),
    "processes": lambda o: o.map(abs, executor="processes"),
    "route and merge": halves,
}


@pytest.mark.parametrize("name", STEPS)
def test_a_resumed_step_gives_what_a_clean_run_does(name, kit, run, checkpoints):
    PipelineRunner().run(chain(range(30), STEPS[name], expected := ListSink()))
    broker, rows, fuse = Broker(range(30)), [], Fuse(0, 8, 16)

    def job():
        source = consumer(kit, broker, syncs=[7, 15])
        return chain(source, lambda o: STEPS[name](o.map(fuse)), ledger(kit, rows))

    for acknowledged in (0, 7, 15):
        with pytest.raises(Boom):
            run(job(), checkpoints=checkpoints)
        assert broker.acknowledged == acknowledged
    run(job(), checkpoints=checkpoints)
    assert rows == expected.items
    kit.assert_cleaned_up()


class Pacer(TransformNode):
    """Has a checkpoint taken after about every item."""

    def __init__(self, fuse=unchanged):
        self.fuse = fuse

    def transform(self, item, context):
        context.request_barrier()
        context.cancellation.wait(0.002)
        return self.fuse(item)


@pytest.mark.parametrize("kind", [list, tuple, unchanged])
def test_a_sequence_resumes_at_any_item(kind, run, checkpoints):
    items, sink, taken = kind(range(200)), ListSink(), []
    with pytest.raises(Boom):
        run(chain(items, lambda o: o.via(Pacer(Fuse(150))), sink), checkpoints=checkpoints)
    job = chain(items, lambda o: o.filter(lambda n: not taken.append(n)), sink)
    run(job, checkpoints=checkpoints)
    assert sink.items == list(range(200))
    assert 0 < taken[0] <= 150


def test_an_open_window_closes_though_its_key_never_returns(kit, run, checkpoints):
    broker, rows, fuse = Broker([("a", 1), ("a", 2), ("b", 3), ("b", 11)]), [], Fuse(("b", 3))

    def job(idles):
        source = consumer(kit, broker, syncs=[2, 4], idles=idles)
        windows = lambda o: o.map(fuse).aggregate(Count(), 0, Tumbling(10), 1)  # noqa: E731
        return chain(source, lambda o: windows(o).map(lambda w: (w.key, w.value)), Ledger(rows))

    with pytest.raises(Boom):
        run(job(idles=False), checkpoints=checkpoints)
    with PipelineRunner(checkpoints=checkpoints).start(job(idles=True)):
        wait_until(lambda: broker.acknowledged == 4)
        assert rows == [("a", 2), ("b", 1)]


@pytest.mark.parametrize("timing", [{"time": 1, "idle": 5}, {"time": ARRIVAL}])
def test_a_timer_closes_a_restored_window_without_any_item(timing, checkpoints):
    broker, clock = Broker([("a", 1), ("a", 2)]), ManualClock()
    runner = PipelineRunner(checkpoints=checkpoints, clock=clock)

    def job(sink):
        source = Consumer(broker, syncs=[2], idles=True)
        return chain(source, lambda o: o.aggregate(Count(), 0, Tumbling(10), **timing), sink)

    with runner.start(job(sink := ListSink())):
        wait_until(lambda: broker.acknowledged == 2)
    assert sink.items == []
    with runner.start(job(sink)):
        wait_until(lambda: clock.advance(1) or sink.items)
    assert [(each.key, each.value) for each in sink.items] == [("a", 2)]


def test_an_input_that_waits_at_a_barrier_is_not_idle(checkpoints):
    clock, release = ManualClock(), threading.Event()

    class Held(Consumer):
        def open_stream(self, context):
            yield 1
            context.request_barrier()
            wait_until(lambda: context.wants_safe_point)
            yield SAFE_POINT
            yield 2

    class Busy(Consumer):
        def open_stream(self, context):
            yield 1
            assert release.wait(DEADLINE)
            yield 50

    builder, sink, held = PipelineBuilder(), ListSink(), Held([], bounded=True)
    both = builder.add_source(held, "held").merge(builder.add_source(Busy([], bounded=True)))
    both.aggregate(Count(), window=Tumbling(10), time=unchanged, idle=5, name="count").to(sink)
    with PipelineRunner(checkpoints=checkpoints, clock=clock).start(builder) as run:
        wait_until(lambda: run.nodes["count"].items_in == 2 and not clock.alarms)
        clock.advance(60)
        release.set()
        wait_until(lambda: run.done)
    assert [each.value for each in sink.items] == [3, 1]


def test_each_origin_gets_its_own_watermark_back(kit, run, checkpoints):
    """Were they mixed up, the partitions that are behind would be late."""
    sink, shards = ListSink(), AsyncShards if kit.is_async else Shards
    ahead = {"a": 1000, "b": 0, "c": 500, "d": 2000}

    for length in (10, 20, 30):
        builder, token = PipelineBuilder(), CancellationToken()
        left, right = (shards(dict.fromkeys(names, length)) for names in ("ab", "cd"))
        both = builder.add_source(left).merge(builder.add_source(right))

        seen = itertools.count(1)

        def time_of(item, seen=seen, token=token):
            if next(seen) == 4 * 10:
                token.drain()
            return ahead[item[0]] + item[1]

        both.aggregate(Count(), 0, Tumbling(5), time_of).to(sink)
        assert run(builder, PipelineContext(cancellation=token), checkpoints=checkpoints).drained
        assert left.commits[-1] == {"a": length, "b": length}
        assert [(each.key, each.value) for each in sink.items] == [("b", 5)] * (length // 5 - 1)


def test_a_drain_leaves_windows_open_and_publishes_nothing(kit, run, checkpoints):
    class Published(ListSink):
        published = None

        def publish(self):
            self.published = list(self.items)

    broker, sink, token = Broker(range(25)), Published(), CancellationToken()

    def job():
        def step(outlet):
            watched = outlet.filter(lambda n: n != 14 or not token.drain())
            return watched.aggregate(Count(), None, Tumbling(10), unchanged).map(lambda w: w.value)

        return chain(consumer(kit, broker, idles=not token._drained.is_set), step, sink)

    result = run(job(), PipelineContext(cancellation=token), checkpoints=checkpoints)
    assert (result.drained, result.resumed, sink.published) == (True, False, None)
    assert broker.acknowledged == result.nodes["source"].items_out >= 15
    assert sum(sink.items) < broker.acknowledged
    run(job(), checkpoints=checkpoints)
    assert sink.published == [10, 10, 5]
    kit.assert_cleaned_up()


def test_a_drained_stream_does_not_look_finished_to_a_sink(kit, run, checkpoints):
    token, sink = CancellationToken(), ledger(kit)
    token.drain()
    job = chain(consumer(kit, [], idles=True), unchanged, sink)
    assert run(job, PipelineContext(cancellation=token), checkpoints=checkpoints).drained
    assert sink.ends == 0


def test_leaving_start_waits_for_bounded_sources(checkpoints):
    builder, sink = PipelineBuilder(), Ledger()
    slow = builder.add_source(range(50)).via(Pacer())
    slow.merge(builder.add_source(Consumer([], idles=True))).to(sink)
    with PipelineRunner(checkpoints=checkpoints).start(builder) as run:
        pass
    assert run.result.drained
    assert sink.rows == list(range(50))


def test_what_has_ended_gives_nothing_again(kit, run, checkpoints):
    broker, fuse, rows, ledgers = Broker(range(9)), Fuse(5), [[], [], []], []

    class Later(Consumer):
        def open_stream(self, context):
            while not (rows[0] and rows[1]):
                context.request_barrier()
                context.cancellation.wait(0.001)
                yield SAFE_POINT
            yield from super().open_stream(context)

    def job():
        builder = PipelineBuilder()
        ledgers.append(sinks := [ledger(kit, each) for each in rows])
        short = builder.add_source([4, 8])
        short.via(RunningTotal).to(sinks[0])
        short.aggregate(Count()).map(lambda total: total.value).to(sinks[1])
        builder.add_source(Later(broker, syncs=[2])).map(fuse).to(sinks[2])
        return builder

    with pytest.raises(Boom):
        run(job(), checkpoints=checkpoints)
    run(job(), checkpoints=checkpoints)
    assert rows == [[4, 12, ("end", 12)], [2], list(range(9))]
    assert [[sink.ends for sink in sinks] for sinks in ledgers] == [[1, 1, 0], [0, 0, 1]]
    kit.assert_cleaned_up()


def test_a_branch_that_stopped_early_stays_stopped(kit, run, checkpoints):
    broker, fuse, taken, rows = Broker(range(20)), Fuse(12), [], []
    firsts = []

    def job():
        builder = PipelineBuilder()
        source = builder.add_source(consumer(kit, broker, syncs=[10]))
        source.map_with_state(lambda n, item: (1, item), None).take(3).to(ledger(kit, taken))
        firsts.append(first := kit.sink(limit=2))
        first.stateless, first.is_whole_output = True, False
        source.to(first)
        source.map(fuse).to(ledger(kit, rows))
        return builder

    with pytest.raises(Boom):
        run(job(), checkpoints=checkpoints)
    run(job(), checkpoints=checkpoints)
    assert (taken, rows) == ([0, 1, 2], list(range(20)))
    assert [(first.items, first.published) for first in firsts] == [([0, 1], 0), ([], 1)]


def test_a_failed_tap_stays_failed_and_one_that_commits_fails_the_run(kit, run, checkpoints):
    broker, fuse, taps = Broker(range(9)), Fuse(6), []

    def job():
        taps.append(tap := kit.sink(on_item=fail_on(1)))
        tap.stateless, tap.is_whole_output = True, False
        source = consumer(kit, broker, syncs=[4])
        return chain(source, lambda o: o.tap(tap).map(fuse), ListSink())

    with pytest.raises(Boom, match="6"):
        run(job(), checkpoints=checkpoints)
    run(job(), checkpoints=checkpoints)
    assert [(tap.items, tap.published) for tap in taps] == [([0, 1], 0), ([], 0)]

    class Broken(Ledger):
        def consume(self, stream, context):
            raise Boom("tap")

    with pytest.raises(Boom, match="tap"):
        run(chain(Consumer([1]), lambda o: o.tap(Broken()), ListSink()))


@pytest.mark.parametrize("concurrency", [1, 3])
def test_dead_letters_come_once_and_keep_their_positions(concurrency, kit, run, checkpoints):
    broker, fuse, letters = Broker(range(12)), Fuse(7), []

    def job():
        check = kit.function(lambda n: 1 // (n % 3))
        options = {"on_error": DeadLetter(), "concurrency": concurrency, "name": "check"}
        source = consumer(kit, broker, syncs=[5])
        builder = chain(source, lambda o: o.map(fuse).map(check, **options), ListSink())
        builder.dead_letters.map(lambda f: (f.item, f.position)).to(ledger(kit, letters))
        return builder

    with pytest.raises(Boom):
        run(job(), checkpoints=checkpoints)
    assert sorted(letters) == [(0, 1), (3, 4)]
    assert run(job(), checkpoints=checkpoints).nodes["check"].dead_lettered == 4
    assert sorted(letters) == [(0, 1), (3, 4), (6, 7), (9, 10)]


def test_a_run_may_resume_with_its_first_dead_letter(run, checkpoints):
    broker, letters = Broker(range(6)), []

    def job(**options):
        step = lambda o: o.map(fail_on(4), **options)  # noqa: E731
        builder = chain(Consumer(broker, syncs=[2]), step, ListSink())
        builder.dead_letters.map(lambda failure: failure.item).to(Ledger(letters))
        return builder

    with pytest.raises(Boom):
        run(job(), checkpoints=checkpoints)
    run(job(on_error=DeadLetter()), checkpoints=checkpoints)
    assert letters == [4]


def test_a_limit_on_skips_holds_for_the_whole_job(run, checkpoints):
    broker, fuse = Broker(range(9)), Fuse(5)

    def job():
        skip = Skip(ZeroDivisionError, limit=2)
        step = lambda o: o.map(fuse).map(lambda n: 1 // (n % 3), on_error=skip)  # noqa: E731
        return chain(Consumer(broker, syncs=[4]), step, ListSink())

    with pytest.raises(Boom):
        run(job(), checkpoints=checkpoints)
    with pytest.raises(ZeroDivisionError) as caught:
        run(job(), checkpoints=checkpoints)
    assert "at item 7" in notes(caught.value)


def test_partitions_that_were_read_are_not_opened_again(run, checkpoints):
    opened, sink = [], ListSink()

    class Pages(SourceNode):
        bounded = True

        def __init__(self, names):
            self.names = names

        def partitions(self):
            return self.names

        def open_stream(self, context):
            opened.append(context.partition)
            yield context.partition
            context.request_barrier()
            wait_until(lambda: context.wants_safe_point)

        def snapshot(self):
            pass

        def restore(self, state):
            pass

    with pytest.raises(Boom):
        run(chain(Pages("abcd"), lambda o: o.map(fail_on("d")), sink), checkpoints=checkpoints)
    with pytest.raises(CheckpointError, match="partition 2 was 'b', and is now 'x'"):
        run(chain(Pages("axcd"), unchanged, sink), checkpoints=checkpoints)
    opened.clear()
    run(chain(Pages("abcde"), unchanged, sink), checkpoints=checkpoints)
    assert opened in (list("cde"), list("de"))
    assert sink.items == list("abcde")


def test_hooks_come_in_order_and_sinks_commit_first(kit, run, checkpoints):
    log, broker, fuse = [], Broker(range(3)), Fuse(2)

    def logged(node, name):
        for hook in ("restore", "setup", "commit", "dispose"):

            def call(*arguments, hook=hook, original=getattr(node, hook)):  # noqa: B008
                log.append(f"{name} {hook}")
                return original(*arguments)

            setattr(node, hook, call)
        return node

    def job():
        source, sink = consumer(kit, broker, syncs=[1]), ledger(kit, rows)
        return chain(logged(source, "source"), lambda o: o.map(fuse), logged(sink, "sink"))

    rows = []
    with pytest.raises(Boom):
        run(job(), checkpoints=checkpoints)
    log.clear()
    run(job(), checkpoints=checkpoints)
    hooks = [each.split()[1] for each in log]
    assert (hooks[:4], hooks[-2:]) == (["restore"] * 2 + ["setup"] * 2, ["dispose"] * 2)
    assert log[4:-2] == ["sink commit", "source commit"] * 2


def test_the_hooks_of_a_def_node_run_on_its_own_thread(run, checkpoints):
    threads = Counter()

    class Watched(Ledger):
        def __getattribute__(self, name):
            if name in ("staged", "rows", "written"):
                threads[threading.get_ident()] += 1
            return super().__getattribute__(name)

    job = chain(Consumer(range(5), syncs=[2, 4]), lambda o: o.buffer(), Watched())
    run(job, checkpoints=checkpoints)
    assert len(threads) == 1


def test_a_checkpoint_waits_for_a_slow_call(kit, run, checkpoints):
    broker, rows, gates = Broker(range(1, 6)), [], Gates(kit, held=lambda item: item == 1)
    source = consumer(kit, broker, syncs=[5])
    step = lambda o: o.map(gates.function, concurrency=8, ordered=False)  # noqa: E731
    with PipelineRunner(checkpoints=checkpoints).start(chain(source, step, Ledger(rows))):
        wait_until(lambda: len(gates.left) == 4)
        assert (broker.acknowledged, rows) == (0, [])
        gates.open(1)
        wait_until(lambda: broker.acknowledged == 5)
    assert sorted(rows) == [1, 2, 3, 4, 5]


def test_batches_never_span_a_barrier(run, tmp_path):
    class Batched(SinkNode):
        count = 0

        def consume(self, stream, context):
            for batch in stream.batches():
                self.count += len(batch)

        def snapshot(self):
            return self.count

        def commit(self, state):
            counts.append(state)

    counts, source = [], Consumer(range(50_000))
    job = chain(source, unchanged, Batched())
    run(job, checkpoints=Checkpoints(tmp_path / "state", every=0.001))
    assert counts == source.commits


@pytest.mark.anyio
async def test_a_timeout_around_a_read_does_not_break_into_a_snapshot(anyio_backend, checkpoints):
    class Impatient(Ledger):
        async def consume(self, stream, context):
            items = aiter(stream)
            while True:
                try:
                    if anyio_backend == "asyncio":
                        item = await asyncio.wait_for(anext(items), 0.002)
                    else:
                        with anyio.fail_after(0.002):
                            item = await anext(items)
                    self.staged.append(item)
                except TimeoutError:
                    assert not self.is_busy
                except StopAsyncIteration:
                    return

        is_busy = False

        async def snapshot(self):
            self.is_busy = True
            await anyio.sleep(0.02)
            self.is_busy = False
            return super().snapshot()

    sink = Impatient()
    job = chain(Consumer(range(9), syncs=[3, 6]), unchanged, sink)
    await PipelineRunner(checkpoints=checkpoints).run_async(job)
    assert sink.rows == list(range(9))


@pytest.mark.parametrize("hook", ["snapshot", "commit"])
@pytest.mark.parametrize("is_source", [True, False])
def test_a_hook_that_raises_fails_the_run(hook, is_source, kit, run, checkpoints):
    source, sink = consumer(kit, range(5), syncs=[2]), ledger(kit)

    def explode(*arguments):
        raise Boom

    setattr(source if is_source else sink, hook, explode)
    with pytest.raises(Boom) as caught:
        run(chain(source, unchanged, sink), checkpoints=checkpoints)
    assert notes(caught.value) == f"in node {'source' if is_source else 'sink'!r}, in {hook}()"
    assert source.broker.acknowledged == 0
    kit.assert_cleaned_up()


def test_a_refusal_is_not_hidden_by_the_tasks_that_it_stops(run, checkpoints):
    class Slow(AsyncLedger):
        async def restore(self, state):
            await anyio.sleep_forever()

    class Refusing(Consumer):
        def restore(self, state):
            time.sleep(0.05)
            raise Boom

    failing = chain(Consumer(range(3), syncs=[1]), lambda o: o.map(fail_on(2)), Slow())
    with pytest.raises(Boom):
        run(failing, checkpoints=checkpoints)
    builder = PipelineBuilder()
    builder.add_source(Refusing([]), "source").to(Slow(), "sink")
    with pytest.raises(Boom):
        run(builder, checkpoints=checkpoints)


def test_cancelling_breaks_into_a_commit_that_hangs(run, checkpoints):
    class Hanging(Ledger):
        async def commit(self, state):
            token.cancel()
            await anyio.sleep_forever()

    token = CancellationToken()
    with pytest.raises(PipelineCancelled):
        run(
            chain([1], unchanged, Hanging()),
            PipelineContext(cancellation=token),
            checkpoints=checkpoints,
        )


def test_state_that_cannot_be_pickled_names_its_node(run, checkpoints):
    fold = Fold(threading.Lock, lambda lock, item: lock)
    job = chain([1], lambda o: o.aggregate(fold, name="locks"), ListSink())
    with pytest.raises(CheckpointError, match="the state of 'locks' cannot be pickled"):
        run(job, checkpoints=checkpoints)


class Totalling(SinkNode):
    def consume(self, stream, context):
        self.total = sum(stream)

    def publish(self):
        pass


def test_a_sink_that_would_forget_its_total_is_refused(run, checkpoints):
    sink = Totalling()
    sink.stateless = True
    with pytest.raises(PipelineValidationError, match="would publish only what came after"):
        run(chain([1], unchanged, sink), checkpoints=checkpoints)
    sink.snapshot = lambda: 0
    with pytest.raises(CheckpointError, match="no restore"):
        run(chain([1], unchanged, sink), checkpoints=checkpoints)


def test_where_an_endless_source_chose_to_start_is_kept(kit, run, checkpoints):
    broker, sink, fuse = Broker(range(9)), ListSink(), Fuse(4)
    for newest in (3, 9):
        broker.acknowledged = newest
        with suppress(Boom):
            run(chain(consumer(kit, broker), lambda o: o.map(fuse), sink), checkpoints=checkpoints)
    assert sink.items == list(range(3, 9))


def test_a_snapshot_may_need_what_only_opening_sets(run, checkpoints):
    class Lazy(Consumer):
        def open_stream(self, context):
            self.cursor = 0
            yield 1

        def snapshot(self):
            return self.cursor

    run(chain(Lazy([]), unchanged, sink := ListSink()), checkpoints=checkpoints)
    assert sink.items == [1]


def test_a_source_that_could_not_resume_is_an_error(run, checkpoints):
    class Forgetful(SourceNode):
        def open_stream(self, context):
            yield 1

        def snapshot(self):
            return 1

    with pytest.raises(CheckpointError, match="no restore"):
        run(chain(Forgetful, unchanged, ListSink()), checkpoints=checkpoints)


def test_a_caller_that_leaves_early_resumes_and_one_that_is_drained_sees_an_end(checkpoints):
    runner, broker = PipelineRunner(checkpoints=checkpoints), Broker(range(9))

    def outlet(**options):
        return PipelineBuilder().add_source(Consumer(broker, **options)).batch(2)

    with runner.stream(outlet(syncs=[3])) as items:
        assert list(itertools.islice(items, 3)) == [[0, 1], [2, 3], [4, 5]]
    assert broker.acknowledged == 3
    token = CancellationToken()
    with runner.stream(outlet(idles=True), PipelineContext(cancellation=token)) as items:
        seen = [batch for batch in items if batch != [6, 7] or not token.drain()]
    assert seen == [[2, 3], [4, 5], [6, 7]]
    with runner.stream(outlet()) as items:
        assert list(items) == [[8]]
    with pytest.raises(CheckpointError, match="has finished"), runner.stream(outlet()):
        pass


@pytest.mark.anyio
async def test_an_async_caller_is_a_sink_too(checkpoints):
    runner, token, seen = PipelineRunner(checkpoints=checkpoints), CancellationToken(), []
    context, broker = PipelineContext(cancellation=token), Broker(range(5))
    for idles, given in ((True, context), (False, None)):
        outlet = PipelineBuilder().add_source(Consumer(broker, idles=idles))
        async with runner.stream(outlet, given) as items:
            async for item in items:
                seen.append(item)
                token.drain()
    assert seen == list(range(5))


def test_a_tap_sees_no_end_when_the_caller_leaves(checkpoints):
    outlet = PipelineBuilder().add_source(Consumer(range(3), idles=True)).tap(tap := Ledger())
    with PipelineRunner(checkpoints=checkpoints).stream(outlet) as items:
        assert next(iter(items)) == 0
    assert tap.ends == 0


@pytest.mark.anyio
async def test_an_async_caller_can_be_cancelled_while_a_barrier_is_stuck(checkpoints):
    class Stuck(Ledger):
        async def setup(self, context):
            await anyio.sleep_forever()

    source = PipelineBuilder().add_source([1])
    source.to(Stuck())
    with anyio.move_on_after(0.1) as scope:
        async with PipelineRunner(checkpoints=checkpoints).stream(source) as items:
            await anext(aiter(items))
    assert scope.cancelled_caught


def test_a_step_that_is_stopped_just_after_it_passed_a_barrier_on_resumes(tmp_path):
    async def on_a_busy_loop(item):
        await anyio.sleep(0.01 if is_first else 0)
        asyncio.get_running_loop().call_soon(time.sleep, 0.05 if is_first else 0)
        return item

    class Quitter(ListSink):
        snapshots, has_quit = 0, False

        def consume(self, stream, context):
            for item in stream:
                self.items.append(item)
                if is_first and self.snapshots >= 2:
                    self.has_quit = True
                    return

        def snapshot(self):
            if self.has_quit:
                time.sleep(0.3)
                raise Boom
            self.snapshots += 1
            return super().snapshot()

    for is_first in (True, False):
        builder, sink = PipelineBuilder(), Quitter()
        slow = builder.add_source(range(100)).map(on_a_busy_loop, concurrency=2)
        slow.merge(builder.add_source(Consumer([None] * 10**5, idles=is_first))).to(sink)
        with pytest.raises(Boom) if is_first else nullcontext():
            PipelineRunner(checkpoints=Checkpoints(tmp_path / "state", every=0.02)).run(builder)
    assert [item for item in sink.items if item is not None] == list(range(100))
