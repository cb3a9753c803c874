"""What both type checkers must accept and infer. It is never run."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any, TypeGuard, assert_type

from npipeline import (
    BatchNode,
    Channel,
    CompositeNode,
    DataStream,
    DeadLetter,
    Failure,
    ListSink,
    LookupNode,
    Outlet,
    PipelineBuilder,
    PipelineContext,
    PipelineRunner,
    Retry,
    Skip,
    SourceNode,
    TransformNode,
)
from npipeline.connectors.csv import CsvSink, CsvSource


class Numbers(SourceNode[int]):
    def open_stream(self, context: PipelineContext) -> Iterator[int]:
        yield 1


class Spell(TransformNode[int, str]):
    async def transform(self, number: int, _: PipelineContext) -> str:
        return str(number)


class Lengths(CompositeNode[str, int]):
    def define(self, upstream: Outlet[str]) -> Outlet[int]:
        return upstream.map(len)


class Named(LookupNode[int, str, bytes, float]):
    concurrency = 4
    on_error = Retry(2)

    def get_key(self, item: int) -> str:
        return str(item)

    async def lookup(self, key: str, context: PipelineContext) -> bytes | None:
        return None

    def create_output(self, item: int, value: bytes | None) -> float:
        return 0.5


@dataclass
class Row:
    name: str


async def halve(number: int) -> float:
    return number / 2


async def digits(number: int) -> AsyncIterator[str]:
    yield str(number)


def is_present(value: int | None) -> TypeGuard[int]:
    return value is not None


builder = PipelineBuilder()
numbers = builder.add_source(Numbers)
spell = builder.add_transform(Spell)
builder.connect(numbers, spell)
builder.connect(spell, builder.add_sink(ListSink[object]()))

assert_type(numbers, Outlet[int])
assert_type(numbers.map(lambda number: number > 1), Outlet[bool])
assert_type(numbers.map(halve), Outlet[float])
assert_type(numbers.flat_map(digits), Outlet[str])
assert_type(numbers.flat_map(lambda number: [number / 2]), Outlet[float])
assert_type(numbers.batch(2).flatten(), Outlet[int])
assert_type(numbers.via(BatchNode[int](2)), Outlet[list[int]])
assert_type(numbers.via(Spell).via(Lengths).tap(ListSink[int]()).take(1), Outlet[int])
assert_type(numbers.merge(spell), Outlet[int | str])
assert_type(numbers.route(big=lambda number: number > 9)["big"], Outlet[int])
assert_type(builder.add_source(Channel[int | None](1)).filter(is_present), Outlet[int])
assert_type(builder.add_source(CsvSource("a.csv", Row)), Outlet[Row])
assert_type(builder.add_source(CsvSource("a.csv")), Outlet[dict[str, Any]])
assert_type(numbers.map(halve, concurrency=2, on_error=[Skip(), DeadLetter()]), Outlet[float])
assert_type(
    numbers.lookup({1: "one"}, key=lambda number: number % 2), Outlet[tuple[int, str | None]]
)
assert_type(numbers.lookup(halve, key="real", cache=9), Outlet[tuple[int, float]])
assert_type(numbers.via(Named, timeout=1), Outlet[float])
assert_type(builder.dead_letters, Outlet[Failure])
numbers.map(lambda number: {"n": number}).to(CsvSink("a.csv"))

with PipelineRunner().stream(numbers) as items:
    assert_type(items, DataStream[int])
    assert_type(next(iter(items.batches())), list[int])


async def receive(channel: Channel[int]) -> None:
    assert_type(await channel.receive(), int)
    async for item in channel:
        assert_type(item, int)
