"""Holds a step's calls back for its rate and its breaker."""

import math
import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from npipeline._core import Signal
from npipeline.graph.policy import Policy
from npipeline.model.errors import PipelineCancelled
from npipeline.model.limits import RateLimit
from npipeline.runtime.calls.executor import Executor, Layer, Output, own_error

if TYPE_CHECKING:
    from npipeline.runtime.stage import Stage


class Gate:
    """One step's workers wait here in line. Only the first watches the clock.

    A call is allowed at the moment that it starts, so calls cannot bunch up after a stall.
    """

    def __init__(self, stage: "Stage", policy: Policy) -> None:
        rate = policy.rate
        if isinstance(rate, int | float):
            calls = math.ceil(rate)
            rate = RateLimit(calls, per=calls / rate)
        self._rate = rate
        self._breaker = policy.breaker
        self._stage = stage
        self._now = stage.run.clock.now
        self._line: deque[Signal] = deque()
        self._lock = threading.Lock()
        # What a shared limit knows this step by. It keeps nothing of the run alive.
        self._identity = object()

    async def admit(self) -> int:
        """Wait until a call may start. Gives what `report` needs."""
        if not self._line:
            until, era = self._ask()
            if until is None:
                return era
        signal = Signal()
        waiters: set[Callable[[], object]] = self._breaker._waiters if self._breaker else set()
        self._line.append(signal)
        try:
            while self._line[0] is not signal:
                await self._stage.sleep(signal)
            waiters.add(signal.notify)
            while True:
                signal.clear()
                until, era = self._ask()
                if until is None:
                    return era
                await self._stage.sleep(signal, until)
        finally:
            waiters.discard(signal.notify)
            self._leave(signal)

    def report(self, era: int, error: BaseException | None) -> None:
        """Tell the breaker how a call went."""
        if self._breaker and not isinstance(error, PipelineCancelled):
            self._breaker._report(era, error, self._now())

    def _ask(self) -> tuple[float | None, int]:
        now = self._now()
        if self._breaker is None:
            return self._ask_rate(now), 0
        return self._breaker._take(now, self._ask_rate)

    def _ask_rate(self, now: float) -> float | None:
        return self._rate._take(now, self._identity) if self._rate else None

    def _leave(self, signal: Signal) -> None:
        with self._lock:
            self._line.remove(signal)
            following = self._line[0] if self._line else None
        if following:
            following.notify()


class Gated(Layer):
    """Passes each attempt through the step's gate."""

    def __init__(self, inner: Executor, gate: Gate) -> None:
        super().__init__(inner)
        self._gate = gate

    async def run(self, item: Any, output: Output | None = None) -> Any:
        """Wait, call, and report."""
        self._inner.prepare(item)
        era = await self._gate.admit()
        try:
            result = await self._inner.run(item, output)
        except Exception as error:
            self._gate.report(era, own_error(error))
            raise
        self._gate.report(era, None)
        return result
