"""`rate` and `breaker`, by a clock that the tests move."""

import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from npipeline import (
    CancellationToken,
    CircuitBreaker,
    ListSink,
    PipelineBuilder,
    PipelineCancelled,
    PipelineContext,
    PipelineRunner,
    RateLimit,
    Retry,
    Skip,
)
from npipeline.testing import ManualClock
from support import Boom, Gates, collect, running, wait_until


class Service:
    """Notes the time of each call, and fails while `is_down` says so."""

    def __init__(self, clock, is_down=lambda now: False):
        self.clock, self.is_down, self.calls = clock, is_down, []

    def __call__(self, item):
        self.calls.append((self.clock.now(), item))
        if self.is_down(self.calls[-1][0]):
            raise Boom(item)
        return item

    @property
    def times(self):
        return [time for time, _ in self.calls]


def times_of(kit, items, is_down=lambda now: False, **options):
    service = Service(ManualClock(jumps=True), is_down)
    builder, sink = collect(items, lambda o: o.map(kit.function(service), **options))
    PipelineRunner(clock=service.clock).run(builder)
    return service.times, sink.items


@pytest.mark.parametrize(
    ("rate", "interval"), [(10, 0.1), (0.25, 4), (2.5, 0.4), (lambda: RateLimit(3, per=60), 20)]
)
def test_calls_are_evenly_spaced(kit, rate, interval):
    times, _ = times_of(kit, range(20), rate=rate() if callable(rate) else rate)
    assert times == pytest.approx([interval * each for each in range(20)], rel=0.011, abs=0.011)


def test_retries_count_against_the_rate(kit):
    times, items = times_of(kit, "ab", lambda now: now < 2.5, rate=1, on_error=Retry(9, backoff=0))
    assert (times, items) == (pytest.approx([0, 1, 2, 3, 4], abs=0.05), ["a", "b"])


def test_a_burst_starts_together(kit):
    times, _ = times_of(kit, range(5), rate=RateLimit(1, per=10, burst=3))
    assert times == pytest.approx([0, 0, 0, 10, 20], abs=0.05)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 9), st.lists(st.tuples(st.floats(0, 0.03) | st.floats(0, 2), st.booleans())))
def test_no_period_holds_more_than_the_limit_however_late_the_callers(calls, arrivals):
    limit, now, granted = RateLimit(calls), 0, []
    for lateness, step in arrivals:
        while (until := limit._take(now, step)) is not None:
            now = until + lateness
        granted.append(now)
    assert all(
        late - early > 1 - 1e-9 for early, late in zip(granted, granted[calls:], strict=False)
    )


def test_workers_do_not_bunch_up_after_a_stall(kit, run):
    service = Service(clock := ManualClock())
    builder, sink = collect(range(5), lambda o: o.map(kit.function(service), rate=1, concurrency=8))
    with running(run, builder, clock=clock):
        for count in range(1, 5):
            wait_until(lambda count=count: clock.alarms and len(service.calls) >= count)
            assert (len(service.calls), len(clock.alarms)) == (count, 1)
            clock.advance(100)
    assert (service.times, sink.items) == ([0, 100, 200, 300, 400], list(range(5)))


def test_steps_that_share_a_limit_keep_to_it_together(kit, run):
    service, limit, builder = Service(clock := ManualClock()), RateLimit(1), PipelineBuilder()
    for name in "ab":
        builder.add_source([name] * 2).for_each(kit.function(service), rate=limit)
    with running(run, builder, clock=clock):
        for count in range(1, 4):
            wait_until(lambda count=count: len(service.calls) == count and clock.alarms)
            clock.advance(10)
    assert service.times == [0, 10, 20, 30]


def test_a_step_that_always_asks_first_does_not_starve_the_others():
    limit, asks_at, granted = RateLimit(1), dict.fromkeys("abc", 0), Counter()
    while granted.total() < 30:
        step = min(asks_at, key=asks_at.get)
        until = limit._take(asks_at[step], step)
        granted[step] += until is None
        asks_at[step] = until or asks_at[step]
    assert min(granted.values()) >= 9


@pytest.mark.parametrize("concurrency", [1, 3])
@pytest.mark.parametrize("guard", ["rate", "breaker"])
def test_cancelling_interrupts_the_wait(kit, run, concurrency, guard):
    service = Service(clock := ManualClock(), lambda now: True)
    options = {guard: 1 if guard == "rate" else CircuitBreaker(1, 60), "concurrency": concurrency}
    builder, _ = collect(
        range(9), lambda o: o.map(kit.function(service), on_error=Skip(), **options)
    )
    context = PipelineContext(cancellation=CancellationToken())
    with running(run, builder, context, clock) as future:
        wait_until(lambda: clock.alarms)
        context.cancellation.cancel()
    assert isinstance(future.exception(), PipelineCancelled)


def test_an_open_breaker_pauses_calls_and_throws_no_item_away(kit):
    breaker = CircuitBreaker(3, reset_after=60)
    options = {"breaker": breaker, "on_error": Retry(99, backoff=0)}
    times, items = times_of(kit, range(3), lambda now: now < 150, **options)
    assert (times, items) == ([0, 0, 0, 60, 120, 180, 180, 180], [0, 1, 2])
    assert not breaker.is_open


def test_only_matching_failures_in_a_row_open_it(kit):
    outcomes = itertools.cycle([True, True, False])
    options = {"breaker": CircuitBreaker(3, 60), "on_error": Skip()}
    assert times_of(kit, range(9), lambda now: next(outcomes), **options)[0] == [0] * 9
    options["breaker"] = CircuitBreaker(1, 60, on=ConnectionError)
    assert times_of(kit, range(9), lambda now: True, **options)[0] == [0] * 9


def opened(kit, clock):
    breaker = CircuitBreaker(1, 60)
    failing = kit.function(Service(clock, lambda now: True))
    builder, _ = collect([0], lambda o: o.map(failing, breaker=breaker, on_error=Skip()))
    PipelineRunner(clock=clock).run(builder)
    assert breaker.is_open
    return breaker


def test_one_trial_call_goes_first_and_its_success_frees_every_step(kit, run):
    clock, gates, builder, sink = ManualClock(), Gates(kit), PipelineBuilder(), ListSink()
    options = {"breaker": opened(kit, clock), "concurrency": 3}
    first, second = (
        builder.add_source(each).map(gates.function, **options) for each in ("abc", "xyz")
    )
    first.merge(second).to(sink)
    with running(run, builder, clock=clock):
        wait_until(lambda: clock.alarms == [60, 60])
        clock.advance(60)
        wait_until(lambda: clock.alarms == [120, 120] and gates.entered)
        assert len(gates.entered) == 1
        gates.open(*gates.entered)
        wait_until(lambda: len(gates.entered) == 6)
        gates.open(*"abcxyz")
    assert (sorted(sink.items), clock.now()) == (list("abcxyz"), 60)


def test_a_call_from_before_it_opened_does_not_close_it(kit, run):
    def outcome(item):
        if item == "bad":
            raise Boom

    breaker, gates = CircuitBreaker(1, 60), Gates(kit, result=outcome)
    options = {"breaker": breaker, "concurrency": 2, "on_error": Skip()}
    with running(run, collect(["slow", "bad"], lambda o: o.map(gates.function, **options))[0]):
        wait_until(lambda: len(gates.entered) == 2)
        gates.open("bad")
        wait_until(lambda: breaker.is_open)
        gates.open("slow")
    assert breaker.is_open
