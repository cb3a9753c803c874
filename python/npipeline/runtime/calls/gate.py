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
from npipeline.runtime.calls.local import Local
from npipeline.runtime.loop import finish_now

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
        self.has_breaker = policy.breaker is not None
        self._stage = stage
        self._now = stage.run.clock.now
        self._line: deque[Signal] = deque()
        self._lock = threading.Lock()
        # What a shared limit knows this step by. It keeps nothing of the run alive.
        self._identity = object()

    def admit_now(self) -> int | None:
        """If a call may start at once, give what `report` needs."""
        if self._line:
            return None
        until, era = self._ask()
        return era if until is None else None

    async def admit(self) -> int:
        """Wait in line until a call may start. Gives what `report` needs."""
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
        if self._breaker is None:
            return
        if error is None or not isinstance(error := own_error(error), PipelineCancelled):
            self._breaker._report(era, error, self._now)

    def _ask(self) -> tuple[float | None, int]:
        if self._breaker:
            return self._breaker._take(self._now(), self._rate, self._identity)
        return self._rate._take(self._now(), self._identity) if self._rate else None, 0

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
        if (era := self._gate.admit_now()) is None:
            era = await self._gate.admit()
        try:
            result = await self._inner.run(item, output)
        except Exception as error:
            self._gate.report(era, error)
            raise
        self._gate.report(era, None)
        return result

    def as_function(self, in_task: bool) -> tuple[Callable[[Any], Any], bool]:
        """Spare a plain call that need not wait the cost of coroutines."""
        if in_task or not isinstance(self._inner, Local):
            return super().as_function(in_task)
        gate, (call, _) = self._gate, self._inner.as_function(in_task)

        def paced(item: Any) -> Any:
            if gate.admit_now() is None:
                finish_now(gate.admit())
            return call(item)

        def reported(item: Any) -> Any:
            if (era := gate.admit_now()) is None:
                era = finish_now(gate.admit())
            try:
                result = call(item)
            except Exception as error:
                gate.report(era, error)
                raise
            gate.report(era, None)
            return result

        return reported if gate.has_breaker else paced, False
