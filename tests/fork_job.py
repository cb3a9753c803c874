"""A job of each kind for the scripts that fork, or exit, around it. It works in their folder."""

import multiprocessing
import os
import sys
import threading
import warnings
from pathlib import Path

import anyio.lowlevel
from npipeline import Checkpoints, PipelineBuilder, PipelineRunner
from npipeline.connectors.csv import CsvSink, CsvSource
from npipeline.observe import Report

KINDS = ["plain", "threads", "tasks", "processes", "checkpoints", "observed"]
# Enough text that its blocks are split on another thread.
ROWS = 3000
TEXT = "number,text\n" + "".join(f"{number},{'x' * 500}\n" for number in range(ROWS))


def enter(folder):
    # From 3.12, Python warns of any fork among threads.
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    os.chdir(folder)
    Path("in.csv").write_text(TEXT)


async def suspending(row):
    await anyio.lowlevel.checkpoint()
    return row


class Job:
    """Copies the file, and calls `half_way` once. By default that waits for `go_on`."""

    def __init__(self, *kinds, name="out", half_way=None):
        self.is_half_way, self.go_on = threading.Event(), threading.Event()
        self.output, self.builder = Path(f"{name}.csv"), PipelineBuilder()
        half_way = half_way or self._wait

        def step(row):
            if int(row["number"]) == ROWS // 2:
                half_way()
            return row

        self.rows = self.builder.add_source(CsvSource("in.csv"))
        if "processes" in kinds:
            self.rows = self.rows.map(dict, executor="processes")
        if "tasks" in kinds:
            self.rows = self.rows.map(suspending, concurrency=2)
        timeout = 600 if "timed" in kinds else None
        self.rows = self.rows.map(step, concurrency=1 + ("threads" in kinds), timeout=timeout)
        checkpoints = Checkpoints(f"{name}-state", every=0.05, rerun=True)
        self.runner = PipelineRunner(
            checkpoints=checkpoints if "checkpoints" in kinds else None,
            observers=[Report(f"{name}.html")] if "observed" in kinds else [],
        )

    def _wait(self):
        self.is_half_way.set()
        self.go_on.wait()

    def whole(self):
        self.rows.to(CsvSink(self.output))
        return self.builder

    def check(self):
        assert self.output.read_text() == TEXT
        self.output.unlink()


def copy(*kinds, name="out", half_way=bool, backend=None):
    job = Job(*kinds, name=name, half_way=half_way)
    if backend:
        anyio.run(job.runner.run_async, job.whole(), backend=backend)
    else:
        job.runner.run(job.whole())
    job.check()


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def by_os(work):
    """Gives the exit code of a fork that works, and then leaves by way of its callers."""
    return exit_code(os.fork() or sys.exit(work()))


def by_multiprocessing(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    return child.exitcode


def lingering(then=bool):
    """Forks a child that waits. Gives a function that lets it go on, and gives its exit code."""
    theirs, ours = os.pipe()
    if child := os.fork():
        return lambda: os.close(ours) or exit_code(child)
    os.close(ours)
    os.read(theirs, 1)
    then()
    os._exit(0)
