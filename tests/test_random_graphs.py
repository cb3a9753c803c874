"""Random graphs, with mixed colours and tiny queues, against plain list operations."""

from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st
from npipeline import Outlet, PipelineBuilder
from support import ASYNC, SYNC, Kit, Runner

STEPS = "map node stream filter flat_map batch timed take buffer connect tap route merge concat"


@dataclass
class Stream:
    outlet: Outlet
    items: list
    is_ordered: bool = True
    is_used: bool = False


class RandomGraph:
    def __init__(self, draw):
        self.draw, self.builder = draw, PipelineBuilder()
        self.kits, self.streams, self.checks = [Kit(SYNC), Kit(ASYNC)], [], []

    def kit(self):
        return self.kits[self.draw(st.booleans())]

    def small(self):
        return self.draw(st.integers(1, 4))

    def pick(self):
        stream = self.streams[-1 - self.draw(st.integers(0, len(self.streams) - 1))]
        stream.is_used = True
        return stream

    def add_source(self):
        items = list(range(self.draw(st.integers(0, 25))))
        source = self.kit().source(items) if self.draw(st.booleans()) else items
        self.streams.append(Stream(self.builder.add_source(source), items))

    def add_step(self, step):
        before, kit, size = self.pick(), self.kit(), self.small()
        outlet, items, is_ordered = before.outlet, before.items, before.is_ordered

        def shift(number):
            return number + size

        def keep(number):
            return number % size == 0

        def repeat(number):
            return [number] * (number % 3)

        match step:
            case "map":
                outlet, items = outlet.map(kit.function(shift)), map(shift, items)
            case "node":
                outlet, items = outlet.via(kit.transform(shift)), map(shift, items)
            case "stream":
                outlet, items = outlet.via(kit.stream_transform(shift)), map(shift, items)
            case "filter":
                outlet, items = outlet.filter(kit.function(keep)), filter(keep, items)
            case "flat_map":
                outlet = outlet.flat_map(kit.generator(repeat))
                items = [each for number in items for each in repeat(number)]
            case "batch" if is_ordered:
                outlet = outlet.batch(size).map(sum)
                items = [sum(items[at : at + size]) for at in range(0, len(items), size)]
            case "batch" | "timed":
                outlet = outlet.batch(size, 0.0005).flatten()
            case "take" if is_ordered:
                outlet, items = outlet.take(size * 3 - 3), items[: size * 3 - 3]
            case "take" | "buffer":
                outlet = outlet.buffer(size)
            case "connect":
                handle = self.builder.add_transform(kit.transform(shift))
                self.builder.connect(outlet, handle, capacity=size)
                outlet, items = handle, map(shift, items)
            case "tap":
                sink = kit.sink()
                outlet = outlet.tap(sink, capacity=size)
                self.checks.append(lambda: self.assert_part_of(sink.items, before))
            case "route":
                routes = outlet.route(kept=kit.function(keep))
                others = [number for number in items if not keep(number)]
                self.streams.append(Stream(routes.otherwise, others, is_ordered))
                outlet, items = routes["kept"], filter(keep, items)
            case "merge":
                other = self.pick()
                outlet, items, is_ordered = outlet.merge(other.outlet), items + other.items, False
            case "concat":
                # Its own queues are adaptive, and large enough for any of these streams.
                other = self.pick()
                outlet, items = outlet.concat(other.outlet), items + other.items
                is_ordered = is_ordered and other.is_ordered
        self.streams.append(Stream(outlet, list(items), is_ordered))

    def assert_part_of(self, seen, stream):
        # A `take` further on may stop a tap early.
        if stream.is_ordered:
            assert seen == stream.items[: len(seen)]
        assert all(seen.count(each) <= stream.items.count(each) for each in set(seen))

    def run_and_compare(self, mode):
        ends = [(each, self.kit().sink()) for each in self.streams if not each.is_used]
        for stream, sink in ends:
            stream.outlet.to(sink)
        Runner(mode)(self.builder)
        for stream, sink in ends:
            arrange = list if stream.is_ordered else sorted
            assert arrange(sink.items) == arrange(stream.items)
            assert (sink.saw_end, sink.published) == (True, 1)
        for check in self.checks:
            check()
        for kit in self.kits:
            kit.assert_cleaned_up()


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_random_graphs_agree_with_lists(data):
    graph = RandomGraph(data.draw)
    for _ in range(data.draw(st.integers(1, 3))):
        graph.add_source()
    for step in data.draw(st.lists(st.sampled_from(STEPS.split()), min_size=2, max_size=10)):
        graph.add_step(step)
    graph.run_and_compare(data.draw(st.sampled_from(["blocking", "asyncio", "trio"])))
