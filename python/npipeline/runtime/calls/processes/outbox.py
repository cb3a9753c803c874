"""A worker process's results, on their way to the run."""

import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from npipeline.runtime.calls.processes.errors import Packed
from npipeline.runtime.calls.processes.wire import Codec, unpicklable
from npipeline.runtime.calls.remote import CHUNK_TIME

# A generator's elements are sent when there are this many. A full pipe then holds it back.
_MOST_ELEMENTS = 64


class Outbox:
    """Gathers results to send together. A thread sends those that a slow call would hold up.

    Attributes:
        is_broken: Something could not be pickled. The run has been told, and gets no more results.
    """

    def __init__(self, pipe: Connection, codec: Codec) -> None:
        self.results: list[Any] = []
        self.is_broken = False
        self._pipe = pipe
        self._codec = codec
        self._lock = threading.RLock()
        self._is_filling = threading.Event()
        threading.Thread(target=self._send_late_results, daemon=True).start()

    def expect_results(self) -> None:
        """Note that a chunk has begun."""
        self._is_filling.set()

    def send(self, kind: str | None = None, detail: object = None) -> None:
        """Send the results so far, and then some news."""
        with self._lock:
            if kind in ("done", "failed"):
                self._is_filling.clear()
            results = self.results[:]
            del self.results[: len(results)]
            if self.is_broken:
                results = []
            if results or (kind and not self.is_broken) or kind == "closed":
                self._pipe.send_bytes(self._pickled(results, kind, detail))

    def _pickled(self, results: list[Any], kind: str | None, detail: object) -> memoryview:
        try:
            return self._codec.dumps((results, kind, detail))
        except Exception as problem:
            self.is_broken = True
            culprit = self._codec.first_unpicklable(results, "result")
            count, error = culprit or (0, unpicklable("a rejected item", problem))
            failure = 0, 0, Packed.of(error, self._codec)
            return self._codec.dumps((results[:count], "failed", failure))

    def _send_late_results(self) -> None:
        while self._is_filling.wait():
            time.sleep(2 * CHUNK_TIME)
            try:
                self.send()
            except OSError:
                return  # The run has gone.

    def put(self, element: object, /) -> bool:
        """Add an element, as an `Output`."""
        self.results.append(element)
        return len(self.results) < _MOST_ELEMENTS

    def put_many(self, elements: Sequence[object], /) -> None:
        """Add elements, as an `Output`."""
        self.results.extend(elements)
