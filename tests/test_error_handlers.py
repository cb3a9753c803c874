"""`on_error`: each rule, in a fused step and in a concurrent one."""

import asyncio
import itertools
import random
from collections import Counter
from datetime import timedelta

import pytest
from npipeline import (
    CancellationToken,
    DeadLetter,
    ErrorHandler,
    ListSink,
    PipelineBuilder,
    PipelineCancelled,
    PipelineContext,
    PipelineError,
    PipelineRunner,
    Retry,
    SinkNode,
    Skip,
    SourceNode,
    StreamTransformNode,
    TransformNode,
    UnroutedItemError,
)
from npipeline.testing import ManualClock
from support import Boom, collect, fail_on, notes, running, wait_until


@pytest.fixture(params=[1, 3], ids=["fused", "concurrent"])
def step(request, kit):
    def add(function, on_error, method="map"):
        colour = kit.generator if method == "flat_map" else kit.function
        options = {"on_error": on_error, "concurrency": request.param, "name": "step"}
        return lambda outlet: getattr(outlet, method)(colour(function), **options)

    return add


class Flaky:
    """Fails each item the given number of times."""

    def __init__(self, failures, error=Boom):
        self.failures, self.error, self.calls = failures, error, Counter()

    def __call__(self, item):
        self.calls[item] += 1
        if self.calls[item] <= self.failures.get(item, 0):
            raise self.error(item)
        return item


def counts(result, name="step"):
    node = result.nodes[name]
    return node.items_in, node.items_out, node.retries, node.skipped, node.dead_lettered


def test_a_skipped_item_leaves_nothing_behind_and_none_passes(step, run):
    builder, sink = collect([0, None, "bad", False, "bad", ""], step(fail_on("bad"), Skip()))
    assert counts(run(builder)) == (6, 4, 0, 2, 0)
    assert sink.items == [0, None, False, ""]


@pytest.mark.parametrize("method", ["map", "filter"])
def test_retried_items_keep_their_place(step, run, method):
    flaky = Flaky({2: 2, 5: 1})
    builder, sink = collect(range(1, 9), step(flaky, Retry(3, backoff=0), method))
    assert counts(run(builder)) == (8, 8, 3, 0, 0)
    assert sink.items == list(range(1, 9))


def test_attempts_count_the_first_call_and_the_last_error_comes_out(step, run):
    calls = itertools.count(1)

    def fail(item):
        raise Boom(next(calls))

    with pytest.raises(Boom) as caught:
        run(collect([0], step(fail, Retry(3, backoff=0)))[0])
    assert (caught.value.args, next(calls)) == ((3,), 4)
    assert notes(caught.value) == "gave up after 3 attempts\nin node 'step', at item 1"
    assert caught.value.__context__ is None


def test_then_takes_over_when_no_attempt_is_left(step, run):
    builder, sink = collect(range(4), step(Flaky({1: 9, 2: 1}), Retry(2, backoff=0, then=Skip())))
    assert counts(run(builder)) == (4, 3, 2, 1, 0)
    assert sink.items == [0, 2, 3]


@pytest.mark.parametrize("on", [KeyError, (Boom, KeyError), lambda error: error.args == ("k",)])
def test_on_chooses_errors_and_others_fail_the_run(step, on):
    def fail(item):
        raise {"k": KeyError, "v": ValueError}[item](item)

    assert counts(PipelineRunner().run(collect("kk", step(fail, Skip(on)))[0])) == (2, 0, 0, 2, 0)
    with pytest.raises(ValueError, match="at item 2"):
        PipelineRunner().run(collect("kv", step(fail, Skip(on)))[0])


def test_the_first_match_in_a_list_decides(step):
    handlers = [Skip(KeyError), Retry(2, on=Boom, backoff=0), Skip()]
    for error, expected in [(KeyError, (1, 0, 0, 1, 0)), (Boom, (1, 1, 1, 0, 0))]:
        builder, _ = collect([0], step(Flaky({0: 1}, error), handlers))
        assert counts(PipelineRunner().run(builder)) == expected
    with pytest.raises(Boom, match=r"gave up after 2.*use Retry\(then="):
        PipelineRunner().run(collect([0], step(Flaky({0: 2}), handlers))[0])


def test_a_passed_limit_fails_with_the_last_error_and_starts_anew_each_run(step):
    handler = Skip(limit=2)
    builder, _ = collect(range(5), step(Flaky({1: 9, 3: 9}), handler))
    for _ in range(2):
        assert counts(PipelineRunner().run(builder)) == (5, 3, 0, 2, 0)
    builder, _ = collect(range(99), step(Flaky({1: 1, 3: 1, 90: 1}), handler))
    with pytest.raises(Boom) as caught:
        PipelineRunner().run(builder)
    assert caught.value.args == (90,)
    assert "the limit of Skip(limit=2) is passed" in notes(caught.value)


def pauses_of(step, handler, error=Boom):
    clock, times = ManualClock(jumps=True), []

    def fail(item):
        times.append(clock.now())
        raise error

    with pytest.raises(Boom):
        PipelineRunner(clock=clock).run(collect([0], step(fail, handler))[0])
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def test_backoff_doubles_up_to_its_maximum_with_jitter(step):
    state = random.getstate()
    pauses = pauses_of(step, Retry(30, backoff=timedelta(seconds=10), max_backoff=100))
    for pause, most in zip(pauses, [10, 20, 40, 80] + [100] * 25, strict=True):
        assert most / 2 <= pause <= most
    assert len({round(pause, 6) for pause in pauses[4:]}) > 20
    assert random.getstate() == state


@pytest.mark.parametrize(
    ("asked", "least"),
    [(90, 90), ("90", 90), (timedelta(minutes=2), 120), (None, 0), ("soon", 0), (float("inf"), 0)],
)
def test_a_pause_is_at_least_the_errors_retry_after(step, asked, least):
    error = Boom()
    error.retry_after = asked
    (pause,) = pauses_of(step, Retry(2, backoff=1), error)
    assert max(least, 0.5) <= pause <= max(least, 1)


def test_thousands_of_attempts_neither_overflow_nor_nest(step):
    assert len(pauses_of(step, Retry(3000))) == 2999


def test_cancelling_interrupts_a_backoff(step, run):
    clock, context = ManualClock(), PipelineContext(cancellation=CancellationToken())
    flaky = Flaky({0: 1})
    with running(run, collect([0], step(flaky, Retry(2)))[0], context, clock) as future:
        wait_until(lambda: clock.alarms)
        context.cancellation.cancel()
    assert isinstance(future.exception(), PipelineCancelled)
    assert (flaky.calls[0], clock.alarms) == (1, [])


def test_an_early_stop_interrupts_a_backoff_without_failing(step, run):
    add = step(Flaky({1: 1}), Retry(2, backoff=3600))
    builder, sink = collect(range(9), lambda o: add(o).buffer().take(1))
    run(builder)
    assert sink.items == [0]


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (KeyboardInterrupt, KeyboardInterrupt),
        (SystemExit, SystemExit),
        (PipelineCancelled, PipelineCancelled),
        (asyncio.CancelledError, PipelineError),
    ],
)
@pytest.mark.parametrize("method", ["map", "flat_map"])
def test_cancellation_and_ctrl_c_are_never_retried_or_skipped(step, raised, expected, method):
    flaky = Flaky({0: 1}, raised)
    handler = Retry(3, on=lambda error: True, backoff=0, then=Skip(lambda error: True))
    with pytest.raises(expected):
        PipelineRunner().run(collect([0], step(flaky, handler, method))[0])
    assert flaky.calls[0] == 1


def test_a_generator_is_retried_only_until_it_has_yielded(step, kit, run):
    flaky = Flaky({"early": 2})

    def generate(item):
        flaky(item)
        yield item
        if item == "late":
            raise Boom
        yield item

    handler = Retry(3, backoff=0, then=Skip())
    builder, sink = collect(["early", "late", "fine"], step(generate, handler, "flat_map"))
    assert counts(run(builder)) == (3, 5, 2, 1, 0)
    assert sink.items == ["early", "early", "late", "fine", "fine"]
    with pytest.raises(Boom, match="not retried: its first outputs would be repeated"):
        run(collect(["late"], step(generate, Retry(3), "flat_map"))[0])
    kit.assert_cleaned_up()


def test_a_sequential_step_finishes_an_item_before_the_next(kit, run):
    flaky, done, builder = Flaky({0: 2}), [], PipelineBuilder()
    call = kit.function(lambda item: done.append(flaky(item)))
    builder.add_source(range(3)).for_each(call, on_error=Retry(3, backoff=0.001), timeout=60)
    run(builder)
    assert done == [0, 1, 2]


class ByItem(ErrorHandler):
    def __init__(self):
        self.seen = []

    def handle(self, failure):
        self.seen.append((failure.item, failure.node, failure.position, failure.attempts))
        return {"again": Retry(2, backoff=0), "drop": Skip(limit=2)}.get(failure.item)


def test_a_users_handler_chooses_among_the_built_in_ones(step):
    handler, items = ByItem(), ["fine", "again", "drop", "other"]
    builder, sink = collect(items, step(Flaky(dict.fromkeys(items[1:], 1)), [handler, Skip()]))
    assert counts(PipelineRunner().run(builder)) == (4, 2, 1, 2, 0)
    assert sink.items == ["fine", "again"]
    assert sorted(handler.seen) == [(item, "step", n, 1) for n, item in enumerate(items[1:], 2)]
    with pytest.raises(Boom, match=r"Skip\(limit=2\) is passed"):
        PipelineRunner().run(collect(["drop"] * 3, step(Flaky({"drop": 3}), handler))[0])


@pytest.mark.parametrize(
    ("handle", "error", "message"),
    [
        (lambda failure: 1 / 0, ZeroDivisionError, "in node 'step'"),
        (lambda failure: True, TypeError, r"Mistaken.handle\(\): its result must be Retry"),
        (lambda failure: DeadLetter(), Boom, "nowhere to go"),
    ],
)
def test_a_mistake_in_a_handler_fails_the_run_and_shows_the_error(step, handle, error, message):
    mistaken = type("Mistaken", (ErrorHandler,), {"handle": staticmethod(handle)})()
    with pytest.raises(error, match=message) as caught:
        PipelineRunner().run(collect([0], step(fail_on(0), mistaken))[0])
    assert isinstance(caught.value.__context__ or caught.value, Boom)


def test_an_unrouted_item_goes_to_the_routes_handler(kit, run):
    builder, sink, letters = PipelineBuilder(), ListSink(), ListSink()
    is_small = kit.function(lambda item: item < 2)
    builder.add_source([0, 5, None, 1]).route(small=is_small, on_error=DeadLetter())["small"].to(
        sink
    )
    builder.dead_letters.to(letters)
    assert counts(run(builder), "route") == (4, 2, 0, 0, 2)
    assert sink.items == [0, 1]
    assert [(each.item, type(each.error)) for each in letters.items] == [
        (5, UnroutedItemError),
        (None, TypeError),
    ]


def test_a_dropping_buffers_source_fails_the_run(kit, run):
    source = kit.source(map(fail_on(500), range(1000)))
    with pytest.raises(Boom):
        run(collect(source, lambda o: o.buffer(2, "drop_oldest"))[0])


def good_ones(items, context):
    for item in items:
        if item == "bad":
            context.reject(item, Boom())
        else:
            yield item


class Picky(SourceNode):
    def open_stream(self, context):
        return good_ones(["a", "bad", "b", "bad"], context)


class PickyParts(Picky):
    def partitions(self):
        return [1]


class PickyStream(StreamTransformNode):
    def transform(self, stream, context):
        return good_ones(stream, context)


class PickyTransform(TransformNode):
    async def transform(self, item, context):
        await asyncio.sleep(0)
        return list(good_ones([item], context))


class PickySink(SinkNode):
    def consume(self, stream, context):
        list(good_ones(stream, context))


def letters_of(builder):
    return builder.add_source(["a", "bad", "b", "bad"])


REJECTERS = {
    "source": lambda b, **options: b.add_source(Picky, **options).discard(),
    "partitions": lambda b, **options: b.add_source(PickyParts, **options).discard(),
    "stream": lambda b, **options: letters_of(b).via(PickyStream, **options).discard(),
    "transform": lambda b, **options: letters_of(b).via(PickyTransform, **options).discard(),
    "workers": lambda b, **o: letters_of(b).via(PickyTransform, concurrency=4, **o).discard(),
    "sink": lambda b, **options: letters_of(b).to(PickySink, **options),
}


@pytest.mark.parametrize("kind", REJECTERS)
def test_reject_goes_to_the_nodes_handler_and_otherwise_raises(kind):
    builder, letters = PipelineBuilder(), ListSink()
    REJECTERS[kind](builder, name="picky", on_error=DeadLetter())
    builder.dead_letters.to(letters)
    assert PipelineRunner().run(builder).nodes["picky"].dead_lettered == 2
    found = sorted((each.item, each.node, each.position, each.attempts) for each in letters.items)
    assert found == [("bad", "picky", 2, 1), ("bad", "picky", 4, 1)]
    for on_error in (None, Skip(KeyError), Skip(limit=1)):
        REJECTERS[kind](builder := PipelineBuilder(), name="picky", on_error=on_error)
        with pytest.raises(Boom, match="in node 'picky'"):
            PipelineRunner().run(builder)


def test_an_error_that_ends_a_source_is_not_skipped(kit):
    builder = PipelineBuilder()
    builder.add_source(kit.source(map(fail_on(2), range(5))), on_error=Skip()).discard()
    with pytest.raises(Boom):
        PipelineRunner().run(builder)


def test_a_source_that_only_rejects_can_be_cancelled(run):
    class Hopeless(SourceNode):
        def open_stream(self, context):
            context.cancellation.cancel()
            return good_ones(itertools.repeat("bad"), context)

    builder = PipelineBuilder()
    builder.add_source(Hopeless, on_error=Skip()).discard()
    with pytest.raises(PipelineCancelled):
        run(builder)


def test_a_limit_works_with_a_predicate_that_has_no_hash(step):
    class Always:
        __hash__ = None

        def __call__(self, error):
            return True

    builder, _ = collect([0, 0], step(fail_on(0), Skip(Always(), limit=2)))
    assert counts(PipelineRunner().run(builder)) == (2, 0, 0, 2, 0)
