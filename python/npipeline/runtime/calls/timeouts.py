"""Limits how long an attempt may take. Time spent waiting for room downstream does not count."""

import os
import threading
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from npipeline._core import Signal
from npipeline.model.clock import Clock
from npipeline.model.errors import PipelineCancelled, WorkerError
from npipeline.model.waiting import asyncio_task, loop_caller
from npipeline.runtime.calls.executor import Executor, Layer, Output, Restricted
from npipeline.runtime.forks import end_fork
from npipeline.runtime.loop import finish_now, make_thread

if TYPE_CHECKING:
    from npipeline.runtime.stage import Stage

# A step may have this many timed-out threads still running, or two for each worker if that is more.
MOST_ABANDONED = 32

_abandoned_threads: WeakSet[threading.Thread] = WeakSet()


def is_abandoned(thread: threading.Thread) -> bool:
    """Say whether a thread's call has timed out, so that it no longer speaks for its node."""
    return thread in _abandoned_threads


class _Countdown:
    """One attempt's time, and its `Output`. `on_change` hears of each new `until`."""

    def __init__(
        self, clock: Clock, seconds: float, output: Any, on_change: Callable[[], object]
    ) -> None:
        self.until: float | None = clock.now() + seconds
        self._clock = clock
        self._output = output
        self._on_change = on_change
        self.has_expired = False
        self._lock = threading.Lock()

    def as_output(self) -> Output | None:
        return None if self._output is None else self

    def expire_if_due(self) -> bool:
        """From then on, a thread that still runs the attempt can add nothing to the stream."""
        with self._lock:
            self.has_expired = self.until is not None and self.until <= self._clock.now()
        return self.has_expired

    def stop(self) -> None:
        """Also let go of `on_change`, so that no cycle is left for the collector."""
        self.until = None
        del self._on_change

    def _check(self) -> None:
        if self.has_expired:
            raise PipelineCancelled("this call has timed out")

    def put(self, element: object, /) -> bool:
        with self._lock:
            self._check()
            return bool(self._output.put(element))

    def put_many(self, elements: Sequence[object], /) -> None:
        with self._lock:
            self._check()
            self._output.put_many(elements)

    async def room(self) -> None:
        with self._lock:
            self._check()
            left = (self.until or 0) - self._clock.now()
            # If its time is up, this wait is where it gets cancelled.
            self.until = None if left > 0 else self.until
        self._on_change()
        await self._output.room()
        self.until = self._clock.now() + left
        self._on_change()


class _Timed(Layer):
    def __init__(self, inner: Executor, seconds: float, clock: Clock) -> None:
        super().__init__(inner)
        self._seconds = seconds
        self._clock = clock

    def _timed_out(self) -> TimeoutError:
        return TimeoutError(f"the call took longer than its timeout of {self._seconds:g} s")


class TimedTask(_Timed):
    """Cancels the call, in the way that is usual for the event loop."""

    _call_soon: Callable[[Callable[[], object]], None] | None = None

    async def run(self, item: Any, output: Output | None = None) -> Any:
        """Await the call within a timeout."""
        if task := asyncio_task():
            import asyncio

            timeout, now = asyncio.timeout(None), task.get_loop().time

            def cancel_in(seconds: float | None) -> None:
                if not timeout.expired():
                    timeout.reschedule(None if seconds is None else now() + seconds)

            try:
                async with timeout:
                    return await self._count_down(item, output, cancel_in)
            except TimeoutError as error:
                if not timeout.expired():
                    raise
                raise self._timed_out() from error.__cause__
        import anyio

        def move_deadline(seconds: float | None) -> None:
            scope.deadline = float("inf") if seconds is None else anyio.current_time() + seconds

        with anyio.CancelScope() as scope:
            return await self._count_down(item, output, move_deadline)
        raise self._timed_out()

    async def _count_down(
        self, item: Any, output: Output | None, cancel_in: Callable[[float | None], None]
    ) -> Any:
        clock = self._clock
        self._call_soon = self._call_soon or loop_caller()

        def expire() -> None:
            if countdown.expire_if_due():
                cancel_in(0)

        def follow() -> None:
            clock.clear_alarm(ring)
            cancel_in(None if countdown.until is None else clock.set_alarm(countdown.until, ring))

        ring = partial(self._call_soon, expire)
        countdown: _Countdown = _Countdown(clock, self._seconds, output, follow)
        follow()
        try:
            return await self._inner.run(item, countdown.as_output())
        finally:
            countdown.stop()
            clock.clear_alarm(ring)


class _Job:
    def __init__(self, attempt: Coroutine[Any, Any, Any], done: Signal) -> None:
        self.is_done = False
        self._attempt = attempt
        self._done = done
        self._results: list[Any] = []
        self._errors: list[BaseException] = []

    def run(self) -> None:
        process = os.getpid()
        try:
            self._results.append(finish_now(self._attempt))
        except BaseException as error:
            self._errors.append(error)
        if os.getpid() != process:
            end_fork(*self._errors)
        self.is_done = True
        self._done.notify()

    def result(self) -> Any:
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()


class Abandoned:
    """A step's threads whose calls timed out."""

    def __init__(self, concurrency: int) -> None:
        self._most = max(MOST_ABANDONED, 2 * concurrency)
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def add(self, thread: threading.Thread) -> None:
        """Raise `WorkerError` if there are now too many."""
        with self._lock:
            self._threads = [each for each in self._threads if each.is_alive()] + [thread]
            if len(self._threads) > self._most:
                raise WorkerError(
                    f"more than {self._most} calls have timed out and are still running, since a "
                    "thread cannot be stopped. Give the call a timeout of its own, or use an "
                    "`async def` or executor='processes'"
                )


class TimedThread(_Timed):
    """Hands the call to another thread. In time it kills the call's process, or else leaves it."""

    def __init__(
        self, inner: Executor, seconds: float, stage: "Stage", name: str, abandoned: Abandoned
    ) -> None:
        super().__init__(inner, seconds, stage.run.clock)
        self._at_work = stage.timed_threads
        self._name = name
        self._abandoned = abandoned
        self._thread: threading.Thread | None = None
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()

    async def run(self, item: Any, output: Output | None = None) -> Any:
        """Block until the call is over or its time is up."""
        self._inner.prepare(item)
        if self._thread is None:
            self._thread = make_thread(f"{self._name} call", partial(_serve, self._jobs))
            self._thread.start()
        signal, thread = Signal(), self._thread
        countdown = _Countdown(self._clock, self._seconds, output, signal.notify)
        job = _Job(self._inner.run(item, countdown.as_output()), signal)
        self._at_work.add(thread)
        self._jobs.put(job)
        while not job.is_done and not countdown.expire_if_due():
            await self._clock.sleep(signal, countdown.until, in_task=False)
            signal.clear()
        self._at_work.discard(thread)
        if not countdown.has_expired:
            return job.result()
        if self._inner.kill():
            self.close()
            raise self._timed_out()
        _abandoned_threads.add(thread)
        self._let_thread_go()
        self._abandoned.add(thread)
        raise Restricted(self._timed_out(), "the call cannot be stopped, and may yet take effect")

    def close(self) -> None:
        """End the thread, and close the inner one."""
        self._let_thread_go()
        super().close()

    def _let_thread_go(self) -> None:
        thread, self._thread = self._thread, None
        self._jobs.put(None)
        self._jobs = SimpleQueue()
        # It is still at work only if Ctrl-C has ended the wait for it.
        if thread and thread.is_alive() and not (thread in self._at_work or is_abandoned(thread)):
            thread.join()


def _serve(jobs: "SimpleQueue[_Job | None]") -> None:
    while job := jobs.get():
        job.run()
        del job
