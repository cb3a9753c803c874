"""A stage of `def` nodes."""

import sys
import threading
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from npipeline._core import Edge, Signal, ThreadDriver
from npipeline.model.waiting import Latch, block
from npipeline.runtime.loop import GRACE, finish_now, make_thread
from npipeline.runtime.stage import Stage
from npipeline.runtime.waits import Reason

if TYPE_CHECKING:
    from npipeline.runtime.barriers.participant import Occasion


class ThreadStage(Stage):
    """Runs on one thread: its own, or the caller's."""

    driver_class = ThreadDriver
    is_task = False
    thread: threading.Thread | None = None

    def start(self) -> None:
        """Run on a new thread."""
        self.thread = make_thread(self.names[0], lambda: finish_now(self.live()))
        self.thread.start()

    def join(self) -> None:
        """Wait for the last moments of a finished stage's thread."""
        if self.thread and self.thread.is_alive():
            self.thread.join(GRACE)

    async def settle(self, coroutine: Coroutine[Any, Any, Any], cancel: Latch | None) -> Any:
        """Run it on the run's event loop, and wait."""
        return self.run.loop.call(coroutine, cancel)

    async def pause(self, latch: Latch) -> None:
        """Block, unless the other threads are gone."""
        if not sys.is_finalizing():
            latch.wait()

    async def exhaust(self, driver: Any) -> None:
        """Pull it to its end."""
        next(driver, None)

    def as_hook(self, step: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
        """Give a plain function."""
        return lambda *arguments: finish_now(step(*arguments))

    def is_here(self) -> bool:
        """Compare threads."""
        return self.thread is threading.current_thread()

    def breathe(self) -> None:
        """Do nothing. Entering Python code is what runs signal handlers and hands over the GIL."""

    def attend(self, occasion: "Occasion", detail: Any) -> None:
        """Do a driver's part in a barrier."""
        assert self.participant is not None
        finish_now(self.participant.attend(occasion, detail))

    def wait(self, signal: Signal, until: float | None, edges: list[Edge], reason: Reason) -> None:
        """Sleep for a driver."""
        began = time.perf_counter()
        wait, timeout = self.waits.begin(signal, until, edges, reason)
        try:
            block(signal, timeout)
        finally:
            self.waits.end(signal, wait, reason, began)
