"""Finds stages that can be woken only by each other.

The last of them to wait finds the others asleep. It does not go to sleep itself, so no second
stage can see the same deadlock while the first deals with it.
"""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from npipeline._core import Signal
from npipeline.model.errors import DeadlockError
from npipeline.runtime.queues import Queue

if TYPE_CHECKING:
    from npipeline.runtime.stage import Stage


@dataclass(eq=False, repr=False)
class Wait:
    """A stage's wait for room in one queue, or for an item in any of several.

    Attributes:
        patience: User code might give this wait up, as by a timeout. So it is a deadlock only
            if nothing moves for this many seconds.
    """

    stage: "Stage"
    signal: Signal
    queues: list[Queue]
    is_sending: bool
    patience: float


class DeadlockWatch:
    """Knows what each sleeping stage waits for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waits: defaultdict[Stage, list[Wait]] = defaultdict(list)
        self._suspicions: dict[frozenset[Stage], tuple[int, float]] = {}

    def begin(self, wait: Wait) -> float | None:
        """Give how long the stage may sleep before it looks again, or raise `DeadlockError`."""
        with self._lock:
            self._waits[wait.stage].append(wait)
            stuck = self._stuck_with(wait.stage)
            if not stuck:
                return None
            self._waits[wait.stage].remove(wait)
        full = [queue for each in stuck if each.is_sending for queue in each.queues]
        widened = [queue.edge.widen() for queue in full]
        if any(widened):
            return 0
        remaining = self._remaining_patience(stuck)
        if remaining > 0:
            return remaining
        raise DeadlockError(_describe(full, stuck))

    def end(self, wait: Wait) -> None:
        """Note that the stage is awake. Its signal may be cleared only after this."""
        with self._lock:
            if wait in self._waits[wait.stage]:
                self._waits[wait.stage].remove(wait)

    def _stuck_with(self, start: "Stage") -> list[Wait]:
        stuck: list[Wait] = []
        seen, pending = {start}, [start]
        while pending:
            waits = self._waits[pending.pop()]
            if not waits or any(wait.signal.notified for wait in waits):
                return []
            stuck += waits
            peers = {q.receiver if w.is_sending else q.sender for w in waits for q in w.queues}
            pending += peers - seen
            seen |= peers
        return stuck

    def _remaining_patience(self, stuck: list[Wait]) -> float:
        stages = frozenset(wait.stage for wait in stuck)
        progress = sum(member.state.items_in for stage in stages for member in stage.members)
        now = time.monotonic()
        known, since = self._suspicions.get(stages, (None, now))
        if known != progress:
            since = now
        self._suspicions[stages] = progress, since
        return since + max(wait.patience for wait in stuck) - now


def _describe(full: list[Queue], stuck: list[Wait]) -> str:
    empty = [queue for wait in stuck if not wait.is_sending for queue in wait.queues]
    lines = [
        "these stages wait only for each other:",
        *(f"  {queue.connection} is full, at capacity {queue.edge.capacity}" for queue in full),
        *(f"  {queue.connection} is empty" for queue in empty),
        "One stream feeds branches that are not read at the same pace, as by concat(). Read the "
        "source once for each branch, use merge(), or add a buffer() that can hold the difference",
    ]
    return "\n".join(lines)
