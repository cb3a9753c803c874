"""Long, wide and mixed graphs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

from contenders import Total, increment, numbers

from wide import awaited, nodes
from wide.case import Cases
from wide.plain import mapped

CASES = Cases()
LENGTH, WIDTH = 200, 64


def repeated(step):
    return lambda outlet: reduce(lambda last, _: step(last), range(LENGTH), outlet)


@CASES.add("200 TransformNodes", repeated(lambda o: o.via(nodes.Increment)), 50_000)
@CASES.add("200 maps", repeated(lambda o: o.map(increment)), 50_000)
def long_chain(items):
    total, functions = 0, [increment] * LENGTH
    for number in items:
        for function in functions:
            number = function(number)
        total += number
    return total


@CASES.add("200 StreamTransformNodes", repeated(lambda o: o.via(nodes.Increments)), 50_000)
def nested_generators(items):
    return sum(repeated(lambda stream: nodes.Increments().transform(stream, None))(items))


@CASES.add("200 async maps", repeated(lambda o: o.map(awaited.increment)), 20_000)
def long_async_chain(items):
    async def main():
        total, functions = 0, [awaited.increment] * LENGTH
        for number in items:
            for function in functions:
                number = await function(number)
            total += number
        return total

    return asyncio.run(main())


def fan_out(outlet):
    for _ in range(WIDTH - 1):
        outlet.map(increment).to(Total())
    return outlet.map(increment)


def branch_totals(items):
    totals, branches = [0] * WIDTH, list(enumerate([increment] * WIDTH))
    for number in items:
        for index, function in branches:
            totals[index] += function(number)
    return totals


def diamond(outlet):
    first, *rest = (outlet.map(increment) for _ in range(WIDTH))
    return first.merge(*rest)


CASES.add("64-way fan-out", fan_out, 100_000)(lambda items: branch_totals(items)[0])
CASES.add("64-way fan-out and merge", diamond, 100_000)(lambda items: sum(branch_totals(items)))


def merge(outlet):
    sources = (outlet.builder.add_source(numbers(50_000)) for _ in range(WIDTH - 1))
    return outlet.merge(*sources).map(increment)


@CASES.add("64-way merge, and then a buffer", lambda o: merge(o).buffer(), 50_000)
@CASES.add("64-way merge", merge, 50_000)
def many_sources(items):
    return mapped(items) + sum(mapped(numbers(50_000)) for _ in range(WIDTH - 1))


def alternating(outlet):
    for _ in range(4):
        outlet = outlet.map(increment).map(awaited.increment)
    return outlet


@CASES.add("8 alternating colours, against one task", alternating, 500_000)
def in_one_task(items):
    async def main():
        total = 0
        for number in items:
            for _ in range(4):
                number = await awaited.increment(increment(number))
            total += number
        return total

    return asyncio.run(main())


@CASES.add("8 alternating colours, against an executor", alternating, 2000)
def off_the_loop(items):
    async def main():
        total, loop = 0, asyncio.get_running_loop()
        with ThreadPoolExecutor(4) as pool:
            for number in items:
                for _ in range(4):
                    number = await loop.run_in_executor(pool, increment, number)
                    number = await awaited.increment(number)
                total += number
        return total

    return asyncio.run(main())
