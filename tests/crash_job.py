"""The pipeline that `test_crashes.py` kills. It works in the current folder.

Its argument is `clean`, for no timed checkpoints, or `boundary:occasion`, to kill itself there.
"""

import itertools
import os
import signal
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import anyio
from npipeline import (
    SAFE_POINT,
    CheckpointError,
    Checkpoints,
    Count,
    DeadLetter,
    Fold,
    PipelineBuilder,
    PipelineRunner,
    Session,
    SinkNode,
    Sliding,
    SourceNode,
    Sum,
    Tumbling,
)
from npipeline.connectors.csv import CsvSink, CsvSource
from npipeline.runtime.barriers.store import Store

PAYMENTS = 3000


@dataclass
class Order:
    number: int
    customer: str
    time: int
    amount: int


class Payments(SourceNode):
    """Stands for a queue, which forgets what is acknowledged and delivers the rest again."""

    has_ended = False

    def setup(self, context):
        if not context.restored:
            self.position = self.acknowledged()

    def acknowledged(self):
        return int(os.readlink("acknowledged")) if os.path.islink("acknowledged") else 0

    def open_stream(self, context):
        assert self.position >= self.acknowledged(), "a message was acknowledged, and is lost"
        while self.position < PAYMENTS:
            yield {"order": self.position * 2, "time": self.position * 2 + 3}
            self.position += 1
            # As with a bounded prefetch, only so many may be unacknowledged.
            if self.position % 500 == 0:
                context.request_barrier()
                while self.acknowledged() < self.position:
                    context.cancellation.wait(0.001)
                    yield SAFE_POINT
            yield SAFE_POINT
        Payments.has_ended = True

    def snapshot(self):
        return self.position

    def restore(self, state):
        self.position = state

    def commit(self, state):
        Path("acknowledging").unlink(missing_ok=True)
        os.symlink(str(state), "acknowledging")
        os.replace("acknowledging", "acknowledged")


class Table(SinkNode):
    """Stages rows in its state, and stores them in one transaction with that state's number."""

    has_ended = False

    def __init__(self):
        self.number, self.rows = 0, []

    def consume(self, stream, context):
        for item in stream:
            self.rows.append(repr(item))
        Table.has_ended = True

    def snapshot(self):
        self.number += 1
        rows, self.rows = self.rows, []
        return self.number, rows

    def restore(self, state):
        self.number = state[0]

    def commit(self, state):
        with closing(sqlite3.connect("table.db")) as database, database:
            database.execute("pragma synchronous = off")
            database.execute("create table if not exists rows (state, text)")
            if not database.execute("select 1 from rows where state = ?", state[:1]).fetchone():
                rows = [(state[0], row) for row in state[1]]
                database.executemany("insert into rows values (?, ?)", rows)


async def with_tax(order):
    await anyio.sleep(order.number % 3 / 1000)
    return Order(order.number, order.customer, order.time, order.amount + 100 // order.amount)


def as_row(pair):
    order, payment = pair
    return {"order": order and order.number, "paid": payment and payment["time"]}


def pipeline():
    builder = PipelineBuilder()
    read = builder.add_source(CsvSource("orders-*.csv", Order), on_error=DeadLetter())
    orders = read.map(with_tax, concurrency=32, on_error=DeadLetter())
    timed = {"time": "time", "lateness": 10}

    orders.tap(CsvSink("taxed.csv", append=True), critical=True).batch(7).map(
        lambda batch: {"first": batch[0].number, "size": len(batch)}
    ).to(CsvSink("batches.zip"))
    totals = {"orders": Count(), "amount": Sum("amount")}
    orders.aggregate(totals, "customer", Sliding(100, 50), **timed).to(CsvSink("totals.csv"))
    numbers = Fold(tuple, lambda numbers, order: (*numbers, order.number))
    orders.aggregate(numbers, "customer", Session(20), **timed).to(Table())

    payments = builder.add_source(Payments)
    paid = orders.join(payments, "number", "order", how="full", within=15, **timed)
    paid.map(as_row).to(CsvSink("paid.csv", append=True))
    paid.aggregate(Count(), lambda pair: None in pair).to(CsvSink("unmatched.csv"))
    payments.aggregate(Count(), window=Tumbling(500), **timed).to(CsvSink("payments.csv"))
    builder.dead_letters.to(CsvSink("rejected.csv"))
    return builder


BOUNDARIES = {
    "source snapshot": (Payments, "snapshot"),
    "file snapshot": (CsvSink, "snapshot"),
    "sink snapshot": (Table, "snapshot"),
    "durable": (Store, "write"),
    "rename": (os, "replace"),
    "sink commit": (Table, "commit"),
    "source commit": (Payments, "commit"),
    "publish": (CsvSink, "publish"),
}


def arrange_to_die(place, occasion):
    """Kill the process before or after a step: its nth time, or once a stream has ended."""
    side, name = place.split(" ", 1)
    owner, method = BOUNDARIES[name]
    original, calls = getattr(owner, method), itertools.count(1)
    ending = Payments if owner is Payments else Table

    def check():
        if occasion == str(next(calls)) or (occasion == "last" and ending.has_ended):
            os.kill(os.getpid(), signal.SIGKILL)

    def step(*arguments):
        if side == "before":
            check()
        result = original(*arguments)
        if side == "after":
            check()
        return result

    setattr(owner, method, step)


def main(mode=""):
    if ":" in mode:
        arrange_to_die(*mode.split(":"))
    runner = PipelineRunner(
        checkpoints=Checkpoints("state", every=3600 if mode == "clean" else 0.01)
    )
    builder = pipeline()
    print("ready", flush=True)
    try:
        runner.run(builder)
    except CheckpointError as error:
        # It was killed between its last checkpoint and its exit.
        if "has finished" not in str(error):
            raise


if __name__ == "__main__":
    main(*sys.argv[1:])
