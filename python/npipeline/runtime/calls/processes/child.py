"""A worker process. `parent.py` describes what it is sent."""

import inspect
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from npipeline._core import die_with_parent
from npipeline.graph.operations.work import Work
from npipeline.model.cancellation import CancellationToken, NodeToken
from npipeline.model.errors import PipelineCancelled
from npipeline.runtime.calls.executor import Executor
from npipeline.runtime.calls.local import Local, check_plain
from npipeline.runtime.calls.lookups import Lookups, Table
from npipeline.runtime.calls.processes.errors import Packed
from npipeline.runtime.calls.processes.outbox import Outbox
from npipeline.runtime.calls.processes.wire import Codec, unpicklable
from npipeline.runtime.calls.remote import CHUNK_TIME, Mark
from npipeline.runtime.loop import Loop, finish_now


class _Interrupted(BaseException):
    """The run has stopped."""


def main(descriptor: int) -> None:
    """Serve a run, over the pipe that it has passed."""
    die_with_parent()
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    del sys.argv[1:]
    # The run learns of this process's death by the pipe's closing, so no other may hold it.
    os.set_inheritable(descriptor, False)
    pipe = Connection(descriptor)
    os.register_at_fork(after_in_child=pipe.close)
    with pipe, suppress(EOFError, ConnectionError):
        _Child(pipe).serve()


class _Child:
    _work: Work
    _executor: Executor

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._codec = Codec()
        self._outbox = Outbox(pipe, self._codec)
        self.put, self.put_many = self._outbox.put, self._outbox.put_many
        requests = CancellationToken()
        requests._cancelled.listen(partial(self._tell, "cancel"))
        requests._drained.listen(partial(self._tell, "drain"))
        self._token = NodeToken(requests)
        self._loop = Loop(lambda interrupt: None, is_callers=False)
        self._node: Any = None
        self._calls = 0
        self._may_interrupt = self._was_told_to_stop = False
        self._asking = threading.Lock()

    def serve(self) -> None:
        signal.signal(signal.SIGUSR1, self._on_interrupt)
        handle: Callable[[Any], None] = self._set_up
        while not self._was_told_to_stop:
            data = self._pipe.recv_bytes()
            began, self._calls, packed = time.perf_counter(), 0, None
            try:
                if (request := self._unpickled(data)) is None:
                    break
                self._interruptibly(partial(handle, request))
            except BaseException as error:
                is_echo = isinstance(error, _Interrupted)
                packed = Packed.of(PipelineCancelled() if is_echo else error, self._codec)
            _flush_prints()
            cost = self._calls, time.perf_counter() - began
            self._outbox.send("failed" if packed else "done", (*cost, packed))
            handle = self._run_chunk
        self._dispose()

    def _unpickled(self, data: bytes) -> Any:
        try:
            return self._codec.loads(data)
        except Exception as problem:
            raise unpicklable("what a worker was sent", problem, "unpickled") from problem

    def _set_up(self, request: tuple[Work, Any]) -> None:
        work, context = self._work, _ = request
        self._executor = Local(work, context, in_task=False)
        if work.keyed:
            self._executor = Lookups(self._executor, work.keyed, Table(work.keyed.cache, None))
        if work.node is not None:
            context.cancellation, context._on_reject = self._token, self._reject
            self._settle(work.node.setup(context))
            self._node = work.node

    def _run_chunk(self, items: list[Any]) -> None:
        """Stop early if the items turn out slow, so that other workers can have the rest."""
        outbox, effect, clock = self._outbox, self._work.effect, time.perf_counter
        call, _ = self._executor.as_function(in_task=False)
        enough = clock() + 2 * CHUNK_TIME
        outbox.expect_results()
        for item in items:
            self._calls += 1
            result: Any = Mark.END_OF_ITEM
            if effect == "flat_map":
                finish_now(self._executor.run(item, self))
            else:
                check_plain(result := call(item))
                if effect != "map":
                    result = effect == "filter" and bool(result)
            outbox.results.append(result)
            if clock() > enough:
                return

    def _dispose(self) -> None:
        packed = None
        try:
            if self._node is not None:
                self._settle(self._node.dispose())
        except BaseException as error:
            packed = Packed.of(error, self._codec)
        self._loop.close()
        self._loop.join()
        _flush_prints()
        self._outbox.send("closed", packed)

    def _settle(self, result: object) -> None:
        if inspect.iscoroutine(result):
            self._loop.call(result)

    # Being interrupted.

    def _on_interrupt(self, *_: object) -> None:
        self._token.fire()
        if self._may_interrupt:
            self._may_interrupt = False
            raise _Interrupted

    def _interruptibly(self, act: Callable[[], None]) -> None:
        try:
            self._may_interrupt = True
            if self._token.cancelled:
                raise _Interrupted
            act()
        finally:
            self._may_interrupt = False

    @contextmanager
    def _undisturbed(self) -> Iterator[None]:
        """Half a message would leave the pipe useless. Only the main thread gets signals."""
        if not self._may_interrupt or threading.current_thread() is not threading.main_thread():
            yield
            return
        self._may_interrupt = False
        yield
        self._interruptibly(lambda: None)
        self._may_interrupt = True

    # What user code reaches.

    async def room(self) -> None:
        self._tell(None)

    def _tell(self, kind: str | None) -> None:
        with self._undisturbed():
            self._outbox.send(kind)

    def _reject(self, item: object, error: Exception) -> None:
        if self._was_told_to_stop:
            raise error
        with self._asking, self._undisturbed():
            self._outbox.send("reject", (item, Packed.of(error, self._codec)))
            is_handled = self._codec.loads(self._pipe.recv_bytes())
            self._was_told_to_stop = is_handled is None
        if not is_handled:
            raise PipelineCancelled if self._was_told_to_stop else error


def _flush_prints() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
