"""The user functions that every contender shares, and each library's source and summing sink."""

from datetime import UTC, datetime, timedelta
from itertools import islice

from bytewax import operators
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.operators.windowing import EventClock
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from npipeline import SinkNode

BYTEWAX_BATCH = 1000


def numbers(count):
    for number in range(count):  # noqa: UP028 - `yield from` would be a cheaper source
        yield number


def increment(number):
    return number + 1


def double(number):
    return number * 2


def not_multiple_of_three(number):
    return number % 3 != 0


def decrement(number):
    return number - 1


class Total(SinkNode):
    def consume(self, stream, context):
        self.total = sum(stream)


class _Batches(DynamicSource, StatelessSourcePartition):
    def __init__(self, items):
        self._items = iter(items)

    def build(self, step_id, worker_index, worker_count):
        return self

    def next_batch(self):
        if batch := list(islice(self._items, BYTEWAX_BATCH)):
            return batch
        raise StopIteration


class BytewaxSink(DynamicSink, StatelessSinkPartition):
    def __init__(self, on_batch=None):
        self.total = 0
        self._on_batch = on_batch or sum

    def build(self, step_id, worker_index, worker_count):
        return self

    def write_batch(self, items):
        self.total += self._on_batch(items)


def bytewax_input(flow, items, name="input"):
    return operators.input(name, flow, _Batches(items))


def event_clock(time_of=lambda event: event.time):
    """Its watermark also moves with the system's clock, so that is stopped."""
    now = datetime.now(UTC)
    return EventClock(time_of, timedelta(0), now_getter=lambda: now, to_system_utc=lambda _: None)
