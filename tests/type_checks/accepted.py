"""What both type checkers must accept and infer. It is never run."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any, TypeGuard, assert_type

from npipeline import (
    Aggregated,
    BatchNode,
    Channel,
    CompositeNode,
    Count,
    DataStream,
    DeadLetter,
    Failure,
    KeyedJoinNode,
    ListSink,
    LookupNode,
    Outlet,
    PipelineBuilder,
    PipelineContext,
    PipelineRunner,
    Retry,
    Skip,
    SourceNode,
    Sum,
    TransformNode,
    Tumbling,
    Windowed,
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


class Repeat(KeyedJoinNode[int, int, str, bytes]):
    def left_key(self, item: int) -> int:
        return item

    def right_key(self, item: str) -> int:
        return len(item)

    def create_output(self, left: int, right: str) -> bytes:
        return right.encode() * left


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
assert_type(numbers.aggregate(Count(), key=lambda number: number % 2), Outlet[Aggregated[Any, int]])
assert_type(
    numbers.aggregate({"n": Count(), "sum": Sum()}, window=Tumbling(1), time=float),
    Outlet[Windowed[Any, dict[str, Any]]],
)
assert_type(numbers.join(spell, str, str), Outlet[tuple[int, str]])
assert_type(numbers.join(spell, str, how="left"), Outlet[tuple[int, str | None]])
assert_type(numbers.join(spell, str, how="right"), Outlet[tuple[int | None, str]])
assert_type(numbers.join(spell, str, how="full"), Outlet[tuple[int | None, str | None]])
assert_type(numbers.distinct().batch(2, key=bool), Outlet[list[int]])
assert_type(numbers.map_with_state(lambda state, number: (state, number / 2), str), Outlet[float])
repeat = builder.add_join(Repeat)
builder.connect(numbers, repeat.left)
builder.connect(spell, repeat.right)
assert_type(repeat.take(1), Outlet[bytes])
numbers.map(lambda number: {"n": number}).to(CsvSink("a.csv"))

with PipelineRunner().stream(numbers) as items:
    assert_type(items, DataStream[int])
    assert_type(next(iter(items.batches())), list[int])


async def receive(channel: Channel[int]) -> None:
    assert_type(await channel.receive(), int)
    async for item in channel:
        assert_type(item, int)
