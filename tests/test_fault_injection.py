"""Random graphs whose steps fail at random: every item is accounted for, and order holds."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass

import anyio.lowlevel
import pytest
from npipeline import DeadLetter, Outlet, PipelineBuilder, Retry, Skip
from support import ASYNC, DEADLINE, SYNC, Kit, Runner

METHODS = ["map", "filter", "flat_map", "lookup"]
ATTEMPTS = 3


@dataclass
class Stream:
    """`items` is what it carries. If a queue before it drops, it is the most that it may."""

    outlet: Outlet
    items: list
    is_ordered: bool = True
    is_exact: bool = True
    is_used: bool = False


def make_function(name, method, failures, is_async):
    """An item fails `failures[item]` times, with an error that says how to be rid of it."""
    calls = {}

    def function(item):
        number = item[0]
        calls[item] = calls.get(item, 0) + 1
        if calls[item] <= failures[number]:
            raise (KeyError if number % 2 else IndexError)(name)
        if method == "flat_map":
            return ((*item, name, each) for each in range(number % 3))
        return number % 4 if method == "filter" else (*item, name)

    async def function_async(item):
        for _ in range(item[0] % 4):
            await anyio.lowlevel.checkpoint()
        return function(item)

    return function_async if is_async else function


class FaultyGraph:
    """An item is a tuple: its number, and then its path, which makes it unique."""

    def __init__(self, seed):
        self.random, self.builder = random.Random(seed), PipelineBuilder()
        self.streams, self.expected, self.names = [], {}, (f"n{n}" for n in itertools.count())
        self.processes_left = seed % 20 == 0
        for _ in range(self.random.randint(1, 2)):
            name = next(self.names)
            items = [(number, name) for number in range(self.random.choice([0, 3, 60, 60]))]
            source = self.kit().source(items)
            self.streams.append(Stream(self.builder.add_source(source, name), items))
        shapes = [self.add_step] * 6 + [self.add_merge, self.add_buffer]
        for add in self.random.choices(shapes, k=self.random.randint(2, 7)):
            self.streams.append(add(self.pick(), next(self.names)))

    def kit(self):
        return Kit(self.random.choice([SYNC, ASYNC]))

    def pick(self):
        stream = self.random.choice(self.streams[-3:])
        stream.is_used = True
        return stream

    def add_merge(self, before, name):
        other = self.pick()
        tagged = other.outlet.map(lambda item: (*item, name))
        items = before.items + [(*item, name) for item in other.items]
        is_exact = before.is_exact and other.is_exact
        return Stream(before.outlet.merge(tagged, name=name), items, False, is_exact)

    def add_buffer(self, before, name):
        overflow = self.random.choice(["block", "drop_oldest", "drop_newest"])
        outlet = before.outlet.buffer(2, overflow, name=name)
        return Stream(
            outlet, before.items, before.is_ordered, before.is_exact and overflow == "block"
        )

    def add_step(self, before, name):
        choose, method = self.random.choice, self.random.choice(METHODS)
        failures = [choose([0, 0, 0, 0, 1, 2, ATTEMPTS]) for _ in range(60)]
        options = {"concurrency": choose([1, 1, 2, 5]), "ordered": choose([True, True, False])}
        options |= choose([{}, {}, {"timeout": DEADLINE}, {"rate": 1e6}])
        options["on_error"] = Retry(ATTEMPTS, backoff=0, then=[Skip(KeyError), DeadLetter()])
        is_async = choose([True, False])
        if self.processes_left:
            self.processes_left = is_async = False
            options["executor"] = "processes"
        function = make_function(name, method, failures, is_async)
        if method == "lookup":
            pairs = before.outlet.lookup(function, lambda item: item, name=name, **options)
            outlet = pairs.map(lambda pair: pair[1])
        else:
            outlet = getattr(before.outlet, method)(function, name=name, **options)

        plain = make_function(name, method, [0] * 60, is_async=False)
        good = [item for item in before.items if failures[item[0]] < ATTEMPTS]
        items = {
            "filter": lambda: list(filter(plain, good)),
            "flat_map": lambda: [each for item in good for each in plain(item)],
        }.get(method, lambda: list(map(plain, good)))()
        self.expected[name] = method, before, failures, len(items)
        is_ordered = before.is_ordered and (options["ordered"] or options["concurrency"] == 1)
        return Stream(outlet, items, is_ordered, before.is_exact)

    def run_and_check(self):
        ends = [(each, self.kit().sink()) for each in self.streams if not each.is_used]
        for stream, sink in ends:
            stream.outlet.to(sink)
        self.builder.dead_letters.to(letters := self.kit().sink())
        nodes = Runner(self.random.choice(["blocking", "asyncio", "trio"]))(self.builder).nodes
        for stream, sink in ends:
            arrived, once = set(sink.items), Counter(sink.items)
            expected = [each for each in stream.items if stream.is_exact or each in arrived]
            assert sink.items == expected if stream.is_ordered else once == Counter(expected)
        for name, node in nodes.items():
            if name in self.expected:
                self.check_step(node, name, [each for each in letters.items if each.node == name])
            elif node.kind not in ("source", "sink"):
                assert node.items_in == node.items_out + node.dropped, name
        assert len(letters.items) == sum(node.dead_lettered for node in nodes.values())

    def check_step(self, node, name, letters):
        method, before, failures, items_out = self.expected[name]
        assert node.dead_lettered == len(letters)
        assert all(each.attempts == ATTEMPTS and each.error.args == (name,) for each in letters)
        if method in ("map", "lookup"):
            assert node.items_in == node.items_out + node.skipped + node.dead_lettered
        if not before.is_exact:
            return
        bad = [item for item in before.items if failures[item[0]] == ATTEMPTS]
        assert (node.items_in, node.items_out) == (len(before.items), items_out)
        assert node.skipped == sum(item[0] % 2 for item in bad)
        assert sorted(each.item for each in letters) == sorted(i for i in bad if i[0] % 2 == 0)
        assert node.retries == sum(min(failures[item[0]], ATTEMPTS - 1) for item in before.items)
        if method == "filter":
            filtered = sum(item not in bad and item[0] % 4 == 0 for item in before.items)
            assert node.items_in == node.items_out + filtered + node.skipped + node.dead_lettered
        if before.is_ordered:
            assert all(before.items[each.position - 1] == each.item for each in letters)


@pytest.mark.parametrize("seed", range(300))
def test_every_item_is_accounted_for(seed):
    FaultyGraph(seed).run_and_check()
