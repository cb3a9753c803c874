"""Straight chains of steps."""

import asyncio

import pytest
from bytewax import operators as op
from bytewax.dataflow import Dataflow
from bytewax.testing import run_main
from contenders import (
    BytewaxSink,
    Total,
    bytewax_input,
    decrement,
    double,
    increment,
    not_multiple_of_three,
    numbers,
)
from npipeline import PipelineBuilder, PipelineRunner, SinkNode, SourceNode, TransformNode
from streamable import stream

COUNT = 1_000_000


def loop():
    total = 0
    for number in numbers(COUNT):
        number = double(increment(number))
        if not_multiple_of_three(number):
            total += decrement(number)
    return total


def test_chain(race):
    def ours():
        builder, sink = PipelineBuilder(), Total()
        doubled = builder.add_source(numbers(COUNT)).map(increment).map(double)
        doubled.filter(not_multiple_of_three).map(decrement).to(sink)
        PipelineRunner().run(builder)
        return sink.total

    def bytewax():
        flow, sink = Dataflow("chain"), BytewaxSink()
        items = op.map("increment", bytewax_input(flow, numbers(COUNT)), increment)
        items = op.filter("filter", op.map("double", items, double), not_multiple_of_three)
        op.output("sum", op.map("decrement", items, decrement), sink)
        run_main(flow)
        return sink.total

    def streamable():
        doubled = stream(numbers(COUNT)).map(increment).map(double)
        return sum(doubled.filter(not_multiple_of_three).map(decrement))

    peers = {"loop": (loop, 0.95), "Bytewax": (bytewax, 2), "streamable": (streamable, None)}
    race("chain", COUNT, ours, peers)


class Numbers(SourceNode[int]):
    def open_stream(self, context):
        return numbers(COUNT)


class Increment(TransformNode[int, int]):
    def transform(self, number, context):
        return number + 1


class Double(TransformNode[int, int]):
    def transform(self, number, context):
        return number * 2


class Decrement(TransformNode[int, int]):
    def transform(self, number, context):
        return number - 1


def test_chain_of_nodes(race):
    def ours():
        builder, sink = PipelineBuilder(), Total()
        doubled = builder.add_source(Numbers).via(Increment).via(Double)
        doubled.filter(not_multiple_of_three).via(Decrement).to(sink)
        PipelineRunner().run(builder)
        return sink.total

    race("chain of nodes", COUNT, ours, {"loop": (loop, 0.75)})


async def async_numbers():
    for number in range(COUNT):
        yield number


async def async_increment(number):
    return number + 1


async def async_double(number):
    return number * 2


async def async_decrement(number):
    return number - 1


async def async_sum(items):
    total = 0
    async for item in items:
        total += item
    return total


class AsyncTotal(SinkNode[int]):
    async def consume(self, stream, context):
        total = 0
        async for item in stream:
            total += item
        self.total = total


class QueuedTotal(SinkNode[int]):
    """It hands its stream on, so the planner puts a queue before it."""

    async def consume(self, stream, context):
        self.total = await async_sum(stream)


@pytest.mark.parametrize(
    ("workload", "sink_class"),
    [("async chain", AsyncTotal), ("async chain, with a queue", QueuedTotal)],
)
def test_async_chain(race, workload, sink_class):
    def ours():
        builder, sink = PipelineBuilder(), sink_class()
        items = builder.add_source(async_numbers()).map(async_increment)
        items.map(async_double).map(async_decrement).to(sink)
        asyncio.run(PipelineRunner().run_async(builder))
        return sink.total

    def streamable():
        items = stream(async_numbers()).map(async_increment)
        return asyncio.run(async_sum(items.map(async_double).map(async_decrement)))

    async def async_loop():
        total = 0
        async for number in async_numbers():
            total += await async_decrement(await async_double(await async_increment(number)))
        return total

    peers = {"streamable": (streamable, 2), "loop": (lambda: asyncio.run(async_loop()), None)}
    race(workload, COUNT, ours, peers)
