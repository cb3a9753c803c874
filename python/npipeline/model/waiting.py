"""How a thread and a task sleep until a `Signal` is notified, from any thread.

anyio is imported on first use: a pipeline of plain functions never needs it.
"""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from npipeline._core import Signal
from npipeline.model.modules import if_loaded

if TYPE_CHECKING:
    import asyncio
if sys.version_info >= (3, 13):
    from queue import Empty, SimpleQueue

# On Windows no signal ends a wait, so the main thread comes up this often to run their handlers.
_LONGEST_DEAF = 0.1 if sys.platform == "win32" else None


def block(signal: Signal, timeout: float | None = None) -> None:
    """Sleep this thread, in a way that Ctrl-C interrupts."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    if signal.watch(timeout):
        return
    if not (_LONGEST_DEAF and threading.current_thread() is threading.main_thread()):
        _sleep(signal, timeout and deadline - time.monotonic())
        return
    while not signal.notified and (left := deadline - time.monotonic()) > 0:
        _sleep(signal, min(left, _LONGEST_DEAF))


def _sleep(signal: Signal, timeout: float | None) -> None:
    timeout = timeout and min(max(timeout, 0), threading.TIMEOUT_MAX)
    if sys.version_info < (3, 13):
        # There a `SimpleQueue` waits for ever if its thread is held up until the time has passed.
        (asleep := threading.Lock()).acquire()
        if signal.arm(asleep.release):
            asleep.acquire(True, -1 if timeout is None else timeout)
    else:
        # Not a lock: without the GIL that spins, for long under load, and misses a signal then.
        wakeups: SimpleQueue[None] = SimpleQueue()
        if signal.arm(partial(wakeups.put, None)):
            with suppress(Empty):
                wakeups.get(True, timeout)


async def suspend(
    signal: Signal, timeout: float | None = None, on_lost: Callable[[], object] | None = None
) -> None:
    """Sleep this task. It always yields to the event loop.

    `on_lost` is called instead of waking it, if its loop was closed under it.
    """
    if timeout is not None:
        import anyio

        with anyio.move_on_after(timeout):
            await suspend(signal, None, on_lost)
    elif (task := asyncio_task()) is not None:
        # A bare future wakes in half the time of an anyio event, which busy channels feel.
        future = task.get_loop().create_future()
        is_armed = signal.arm(partial(_resolve_from_anywhere, future, on_lost))
        await (future if is_armed else checkpoint())
    else:
        import anyio

        event, soon = anyio.Event(), loop_caller()
        await (event.wait() if signal.arm(lambda: soon(event.set)) else checkpoint())


async def checkpoint() -> None:
    """Let other tasks run, and cancellation arrive."""
    import anyio.lowlevel

    await anyio.lowlevel.checkpoint()


def loop_caller() -> Callable[[Callable[[], object]], None]:
    """Give a function by which any thread has the running loop make a call, if it still runs."""
    import anyio.lowlevel

    token = anyio.lowlevel.current_token()

    def call_soon(function: Callable[[], object]) -> None:
        with suppress(anyio.RunFinishedError):
            token.try_run_sync_soon(function)

    return call_soon


def is_loop_running() -> bool:
    """Say whether this thread is running an event loop."""
    asks = if_loaded("asyncio", "_get_running_loop"), if_loaded("trio.lowlevel", "in_trio_run")
    return any(ask and ask() for ask in asks)


def asyncio_task() -> "asyncio.Task[object] | None":
    """Give the running asyncio task, if there is one."""
    running_loop = if_loaded("asyncio", "_get_running_loop")
    loop = running_loop and running_loop()
    return sys.modules["asyncio"].current_task(loop) if loop else None


def _resolve_from_anywhere(
    future: "asyncio.Future[None]", on_lost: Callable[[], object] | None
) -> None:
    # Being on the loop's thread is not enough: a signal handler is, while the loop sleeps.
    task, loop = asyncio_task(), future.get_loop()
    if task is not None and task.get_loop() is loop:
        _resolve(future)
        return
    try:
        loop.call_soon_threadsafe(_resolve, future)
    except RuntimeError:
        if on_lost:
            on_lost()


def _resolve(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


class Latch:
    """Set once, and waited for by threads and tasks. Lock-free, so signal handlers may set it."""

    __slots__ = ("_listeners", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._listeners: dict[Callable[[], object], bool] = {}

    def set(self) -> None:
        """Call each listener once, oldest first."""
        self.is_set = True
        for listener in list(self._listeners):
            if self._listeners.pop(listener, False):
                listener()

    def listen(self, listener: Callable[[], object]) -> None:
        """Have `listener` called when the latch is set, or now if it is."""
        self._listeners[listener] = True
        if self.is_set:
            self.set()

    def forget(self, listener: Callable[[], object]) -> None:
        """Undo `listen`."""
        self._listeners.pop(listener, None)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the latch is set or the time is up, and say whether it is set."""
        wait_for_any([self], timeout)
        return self.is_set

    async def wait_async(self, timeout: float | None = None) -> bool:
        """Do as `wait`, in a task."""
        signal = Signal()
        try:
            self.listen(signal.notify)
            await suspend(signal, timeout)
        finally:
            self.forget(signal.notify)
        return self.is_set


def wait_for_any(latches: Sequence[Latch], timeout: float | None = None) -> None:
    """Block until one of them is set, or the time is up."""
    signal = Signal()
    try:
        for latch in latches:
            latch.listen(signal.notify)
        block(signal, timeout)
    finally:
        for latch in latches:
            latch.forget(signal.notify)
