"""Starts and stops the workers of a concurrent step."""

import threading
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from npipeline._core import Pool, Seat
from npipeline.model.errors import PipelineError
from npipeline.model.waiting import Latch
from npipeline.runtime.calls.executor import own_error
from npipeline.runtime.calls.layers import Layers
from npipeline.runtime.calls.recovery import Recovery
from npipeline.runtime.calls.worker import Worker
from npipeline.runtime.loop import GRACE, finish_now, make_thread, start_task

if TYPE_CHECKING:
    from npipeline.runtime.stage import Stage


class Crew:
    """The workers of a stage's last node. The pool says when it needs one more.

    Attributes:
        expands: The node is a `flat_map`.
    """

    def __init__(
        self, stage: "Stage", pool: Pool, layers: Layers, recovery: Recovery, expands: bool
    ) -> None:
        self.stage = stage
        self.recovery = recovery
        self.expands = expands
        self.nothing = pool.nothing
        self.is_dismissed = False
        self._pool = pool
        self._layers = layers
        self._name = stage.names[-1]
        self._workers: list[Worker] = []
        self._threads: dict[Worker, threading.Thread] = {}
        self._tasks: list[object] = []
        self._calling = _Countdown()
        self._living = _Countdown()

    async def work(self, seats: Any) -> None:
        """Start a worker for each seat that the driver gives, and wait until none is in a call."""
        stage = self.stage
        try:
            if stage.is_task:
                async for seat in seats:
                    self._start(seat)
            else:
                for seat in seats:
                    self._start(seat)
        except BaseException as error:
            stage.blame(self._name, error)
        stage.protect_cleanup()
        self.dismiss()
        if not seats.ended:
            for worker in self._workers:
                worker.interrupt()
            if not stage.is_task and not self._calling.zero.wait(GRACE / 2):
                self.kill(calling_only=True)
        await stage.pause(self._calling.zero)

    def dismiss(self) -> None:
        """Give the workers no more items."""
        if not self.is_dismissed:
            self.is_dismissed = True
            self._pool.dismiss()
            self._calling.remove()
            self._living.remove()

    async def close(self) -> None:
        """Wait for the workers to clean up."""
        self.dismiss()
        await self.stage.pause(self._living.zero)
        for thread in self._threads.values():
            thread.join(GRACE)

    def kill(self, calling_only: bool = False) -> None:
        """End the workers that can be ended by force."""
        for worker in self._workers:
            if worker.is_calling or not calling_only:
                worker.executor.kill()

    def busy_thread(self) -> threading.Thread | None:
        """Give a thread that has yet to stop."""
        return next((thread for thread in self._threads.values() if thread.is_alive()), None)

    def blame(self, error: BaseException, place: str | None) -> None:
        """Report a worker's error."""
        self.stage.blame(self._name, own_error(error), place)

    def worker_stopped_calling(self) -> None:
        """Note that a worker has only its own clean-up left."""
        self._calling.remove()

    def _start(self, seat: Seat) -> None:
        worker = Worker(self, seat, self._layers.make())
        self._calling.add()
        self._living.add()
        try:
            if self.stage.is_task:
                live = partial(self._live_in_scopes, worker)
                self._tasks.append(start_task(live, partial(self._worker_ended, worker)))
            else:
                thread = make_thread(f"{self._name} worker", partial(self._live_on_thread, worker))
                thread.start()
                self._threads[worker] = thread
        except BaseException:
            self._calling.remove()
            self._living.remove()
            raise
        self._workers.append(worker)

    def _live_on_thread(self, worker: Worker) -> None:
        try:
            finish_now(worker.live())
        finally:
            self._worker_ended(worker)

    async def _live_in_scopes(self, worker: Worker) -> None:
        from npipeline.runtime.interrupter import Interrupter, softened

        with ExitStack() as scopes:
            worker.interrupter = Interrupter(scopes, "stopped")
            await softened(worker.live(), worker.interrupter.soften)

    def _worker_ended(self, worker: Worker) -> None:
        # A task that is cancelled before its first step runs none of its code.
        if worker.is_calling:
            worker.is_calling = False
            self.blame(PipelineError("a worker was ended before it began"), None)
            self._calling.remove()
        self._living.remove()


class _Countdown:
    """Counts the crew itself as one, so that it reaches zero only once no worker can be added."""

    def __init__(self) -> None:
        self.zero = Latch()
        self._count = 1
        self._lock = threading.Lock()

    def add(self) -> None:
        with self._lock:
            self._count += 1

    def remove(self) -> None:
        with self._lock:
            self._count -= 1
            is_zero = self._count == 0
        if is_zero:
            self.zero.set()
