"""A clock that a test moves."""

import threading
from collections.abc import Callable

from npipeline.model.clock import Clock
from npipeline.model.options import Duration, check_duration


class ManualClock(Clock):
    """Stands still until it is advanced. Give it to `PipelineRunner(clock=...)`.

    It starts at 0, which for `ARRIVAL` is the Unix epoch. With `jumps`, it goes straight to any
    time that something waits for, which suits a sequential step without a timeout.
    """

    is_manual = True

    def __init__(self, *, jumps: bool = False) -> None:
        self._now = 0.0
        self._jumps = jumps
        self._alarms: dict[Callable[[], object], float] = {}
        self._lock = threading.Lock()

    def now(self) -> float:
        """Give the seconds by which it has been advanced."""
        return self._now

    def wall_at_zero(self) -> float:
        """Give 0."""
        return 0

    @property
    def alarms(self) -> list[float]:
        """The times that threads and tasks are waiting for, soonest first."""
        with self._lock:
            return sorted(self._alarms.values())

    def advance(self, duration: Duration) -> None:
        """Move on, and wake whatever has come due. Any thread may call it."""
        seconds = check_duration("advance", "duration", duration, allows_zero=True)
        self.advance_to(round(self._now + seconds, 9))

    def advance_to(self, time: float) -> None:
        """Move on to a time, such as one of `alarms`. It never goes back."""
        with self._lock:
            self._now = max(self._now, time)
            due = [ring for ring, until in self._alarms.items() if until <= self._now]
            for ring in due:
                del self._alarms[ring]
        for ring in due:
            ring()

    def set_alarm(self, until: float, ring: Callable[[], object]) -> None:
        """Call `ring` when it reaches that time."""
        with self._lock:
            self._alarms[ring] = until
        self.advance_to(until if self._jumps else 0)

    def clear_alarm(self, ring: Callable[[], object]) -> None:
        """Undo `set_alarm`."""
        with self._lock:
            self._alarms.pop(ring, None)
