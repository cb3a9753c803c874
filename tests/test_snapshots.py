"""An operator that is saved, pickled and restored after any item gives the same output."""

import pickle
import random
from operator import iadd

import pytest
from npipeline import (
    Count,
    Fold,
    Max,
    Mean,
    PipelineBuilder,
    Session,
    Sliding,
    Sum,
    Tumbling,
)
from npipeline._core import Chain, Edge, NodeState, StageState, ThreadDriver
from npipeline.runtime.loop import finish_now
from npipeline.testing import ManualClock

TIMED = {"time": 1, "lateness": 2}
REDUCERS = {
    **{each.__name__: each(2) for each in (Count, Sum, Mean, Max)},
    "all": Fold(list, lambda items, item: [*items, item[2]], iadd),
}
UNMERGED = Fold(tuple, lambda items, item: (*items, item))

OPERATORS = {
    "take": lambda o: o.take(20),
    "batch": lambda o: o.batch(4),
    "keyed batch": lambda o: o.batch(3, key=0),
    "timed keyed batch": lambda o: o.batch(3, 4, key=0),
    "distinct": lambda o: o.distinct(0, ttl=3),
    "state": lambda o: o.map_with_state(lambda n, item: ((n or 0) + 1, n), 0, ttl=5),
    "total": lambda o: o.aggregate(REDUCERS),
    "by key": lambda o: o.aggregate(REDUCERS, 0),
    "tumbling": lambda o: o.aggregate(REDUCERS, 0, Tumbling(5), **TIMED),
    "sliding": lambda o: o.aggregate(REDUCERS, 0, Sliding(6, 4), **TIMED),
    "sliding, unmerged": lambda o: o.aggregate(UNMERGED, 0, Sliding(6, 2), **TIMED),
    "sessions": lambda o: o.aggregate({**REDUCERS, "kept": UNMERGED}, 0, Session(3), **TIMED),
    "join": lambda o: o.join(o, 0, how="full"),
    "windowed join": lambda o: o.join(o, 0, how="full", window=Sliding(6, 3), **TIMED),
    "interval join": lambda o: o.join(o, 0, how="full", within=2, **TIMED),
}


class Waiting(Exception):
    pass


class Rig:
    """Stands in for a stage, and drives one operation. Rejected items are its output too."""

    def __init__(self, operation, clock, saved):
        self.state, self.clock, self.output = NodeState("node"), clock, []
        self.saved = saved
        self.edges = [Edge(None, "block", False) for _ in operation.inlets]
        self.chain = Chain.from_edges([(edge, port) for port, edge in enumerate(self.edges)])
        finish_now(operation.lower(self))
        if saved:
            self.chain.restore(pickle.loads(saved))
        self.driver = ThreadDriver(self.chain, self, StageState(clock.now))

    def rescue(self):
        return lambda item, error, _: bool(self.output.append((item, str(error))))

    def feeds_event_time(self):
        return False

    def attend(self, occasion, states):
        self.saved = pickle.dumps(states["node"])

    def wait(self, *arguments):
        raise Waiting

    def breathe(self, *arguments):
        pass

    stopped_reading = breathe

    def run(self):
        try:
            self.output.extend(self.driver)
        except Waiting:
            return


def output_of(name, restart_after):
    operation = OPERATORS[name](PipelineBuilder().add_source([]))._vertex.operation
    draw, clock, output = random.Random(7), ManualClock(), []
    rig = Rig(operation, clock, None)
    for number in range(60):
        time = number - draw.choice([0, 0, 1, 2, 9])
        item = draw.choice(["a", "a", "b", "c", None]), time, draw.choice([None, 1, 2.5, 2**70])
        clock.advance(1)
        draw.choice(rig.edges).force(item)
        rig.run()
        if number in restart_after:
            for edge in rig.edges:
                edge.send_barrier(saves=True)
            rig.run()
            output += rig.output
            if rig.driver.ended:
                return list(map(repr, output))
            rig = Rig(operation, clock, rig.saved)
    for edge in rig.edges:
        edge.end()
    rig.run()
    return list(map(repr, output + rig.output))


@pytest.mark.parametrize("name", OPERATORS)
def test_restarts_change_nothing(name):
    expected = output_of(name, restart_after=[])
    assert expected
    assert output_of(name, restart_after=range(60)) == expected
    assert output_of(name, restart_after=[31]) == expected
