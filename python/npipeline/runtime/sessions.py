"""A run that goes on while its caller does something else, until the caller leaves it."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from npipeline.runtime.loop import finish_now, make_thread
from npipeline.runtime.run import Run
from npipeline.runtime.stage import Stage


def caller_of(run: Run) -> Stage | None:
    """Give the stage that ends in the caller, if the run is streamed."""
    return next((stage for stage in run.stages if stage.is_caller), None)


def _raise_interrupt(run: Run) -> None:
    """Keep the block from running after a Ctrl-C that the run has caught as it started."""
    if isinstance(run.outcome.failure, KeyboardInterrupt):
        raise run.outcome.failure


async def _leave(run: Run, error: BaseException | None) -> None:
    # `GeneratorExit` is a generator's way to leave early, and no failure.
    is_failure = not isinstance(error, GeneratorExit)
    # What the caller makes of a failure that it has seen is its own affair.
    if error is not None and is_failure and not run.failure_was_raised:
        run.fail(error)
    if caller := caller_of(run):
        await caller.close()
    elif run.outcome.failure is None:
        run.drain(unbounded_only=True)


class ThreadSession:
    """For `with`. A thread supervises, unless the caller's stage is the whole run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._thread: threading.Thread | None = None

    def enter(self) -> None:
        """Start the run."""
        run, caller = self._run, caller_of(self._run)
        try:
            run.start(inline=caller)
            if run.stages != [caller]:
                self._thread = make_thread("supervisor", run.supervisor.wait)
                self._thread.start()
            if caller:
                finish_now(caller.open())
            _raise_interrupt(run)
        except BaseException as error:
            if self._thread not in threading.enumerate():
                self._thread = None
            self.exit(error)
            raise

    def exit(self, error: BaseException | None) -> None:
        """End the run, and raise its failure unless that is `error`, which is on its way."""
        run = self._run
        try:
            finish_now(_leave(run, error))
            self._wait()
        except BaseException as interrupt:
            run.fail(interrupt)
            run.failure_was_raised = False
            self._wait()
        run.supervisor.conclude(raised=error)

    def _wait(self) -> None:
        if self._thread is None:
            self._run.supervisor.wait()
        else:
            self._run.supervisor.done.wait()
            self._thread.join()


@asynccontextmanager
async def task_session(run: Run) -> AsyncIterator[None]:
    """For `async with`. The run's tasks are shielded, and its failure is raised outside them."""
    import anyio

    async def supervise() -> None:
        await run.loop.insist(run.supervisor.wait_async)

    error: BaseException | None = None
    caller = caller_of(run)
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run.loop.serve)
            run.loop.spawn(supervise)
            try:
                run.start(inline=caller)
                if caller:
                    await caller.open()
                _raise_interrupt(run)
                yield
            except BaseException as raised:
                error = raised
            try:
                await _leave(run, error)
                await run.supervisor.done.wait_async()
            except BaseException as interrupt:
                run.fail(interrupt)
                run.failure_was_raised = False
    except BaseException as interrupt:
        # A cancellation or Ctrl-C came while the task group waited. That outranks any failure.
        while isinstance(interrupt, BaseExceptionGroup):
            interrupt = interrupt.exceptions[0]
        run.fail(interrupt)
        run.failure_was_raised = False
    run.supervisor.conclude(raised=error)
    if error is not None:
        raise error
