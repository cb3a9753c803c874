"""A lookup's cache, and the sharing of calls for one key."""

import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any

from npipeline._core import Selector, Signal
from npipeline.graph.operations.work import Keyed
from npipeline.model.waiting import Latch
from npipeline.runtime.calls.executor import Executor, Layer, Output
from npipeline.runtime.loop import finish_now

_UNKNOWN: Any = object()


class _Flight:
    """A call that is under way."""

    def __init__(self) -> None:
        self.landed = Latch()
        self.value = _UNKNOWN


class Table:
    """What a step's workers know of its keys. `sleep` is `None` if there is only one worker."""

    def __init__(self, size: int, sleep: Callable[[Signal], Awaitable[None]] | None) -> None:
        self._size = size
        self._sleep = sleep
        self._values: OrderedDict[Any, Any] = OrderedDict()
        self._flights: dict[Any, _Flight] = {}
        self._lock = threading.Lock()

    def cached(self, key: Any) -> Any:
        """Give the key's value if it is kept, and otherwise `_UNKNOWN`."""
        value = self._values.get(key, _UNKNOWN) if self._size else _UNKNOWN
        if value is not _UNKNOWN:
            try:  # noqa: SIM105 - it runs for every item
                self._values.move_to_end(key)
            except KeyError:
                pass  # Another worker has just pushed it out.
        return value

    async def fetch(self, key: Any, executor: Executor) -> Any:
        """Call for a key, or wait for the call of another worker.

        If that fails, the next in line makes its own, so an item fails only by its own attempt.
        """
        if self._sleep is None or not _has_hash(key):
            return self._keep(key, await executor.run(key))
        mine = _Flight()
        while (flight := self._flights.setdefault(key, mine)) is not mine:
            signal = Signal()
            flight.landed.listen(signal.notify)
            await self._sleep(signal)
            if flight.value is not _UNKNOWN:
                return flight.value
        try:
            # A call may have ended since this worker looked.
            if (value := self.cached(key)) is _UNKNOWN:
                value = self._keep(key, await executor.run(key))
            mine.value = value
            return value
        finally:
            self._flights.pop(key, None)
            mine.landed.set()

    def _keep(self, key: Any, value: Any) -> Any:
        if self._size:
            with self._lock:
                self._values[key] = value
                if len(self._values) > self._size:
                    self._values.popitem(last=False)
        return value


class Lookups(Layer):
    """The outermost layer, so that a value that is known uses up no rate and waits for nothing."""

    def __init__(self, inner: Executor, keyed: Keyed, table: Table) -> None:
        super().__init__(inner)
        self._read_key = Selector(keyed.key).read
        self._combine = keyed.combine
        self._table = table

    async def run(self, item: Any, output: Output | None = None) -> Any:
        """Give the item's output."""
        key = self._read_key(item)
        if (value := self._table.cached(key)) is _UNKNOWN:
            value = await self._table.fetch(key, self._inner)
        return (item, value) if self._combine is None else self._combine(item, value)

    def as_function(self, in_task: bool) -> tuple[Callable[[Any], Any], bool]:
        """On a thread, spare a value that is known the cost of a coroutine."""
        if in_task:
            return self.run, True
        read_key, table, combine = self._read_key, self._table, self._combine

        def run(item: Any) -> Any:
            key = read_key(item)
            if (value := table.cached(key)) is _UNKNOWN:
                value = finish_now(table.fetch(key, self._inner))
            return (item, value) if combine is None else combine(item, value)

        return run, False


def _has_hash(key: object) -> bool:
    try:
        hash(key)
    except TypeError:
        return False
    return True
