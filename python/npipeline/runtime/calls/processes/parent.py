"""The run's end of a worker process.

Each request gets replies of `(results, kind, detail)`, up to one whose kind is "done" or "failed".
The first request is the work and its context. The others are a list of items, or `None` to stop.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from npipeline.graph.operations.work import Work
from npipeline.model.context import PipelineContext
from npipeline.model.errors import PipelineCancelled, WorkerError
from npipeline.runtime.calls.executor import Restricted
from npipeline.runtime.calls.processes.context import portable_context
from npipeline.runtime.calls.processes.wire import Codec, unpicklable
from npipeline.runtime.calls.remote import Deliver, Remote
from npipeline.runtime.loop import GRACE, finish_now

# A new interpreter, not a fork, which is unsafe among threads. It does not run the main script.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from npipeline.runtime.calls.processes.child import main; main(int(sys.argv[1]))"
)


class ProcessExecutor(Remote):
    """One process, with its own copy of the node. After `close`, `open` starts another."""

    _pipe: Connection

    def __init__(self, work: Work, context: PipelineContext) -> None:
        self._work = work
        self._context = context
        self._codec = Codec()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_interrupted = self._was_killed = self._is_lost = False
        self._traffic = 0
        self._sent_per_item = 0.0
        # Keeps a signal from going to a process number that has been given up.
        self._lock = threading.Lock()

    def open(self) -> None:
        """Start the process, and wait for its `setup`."""
        if self._process is not None:
            return
        work, self._codec = self._work, Codec()
        context = None if work.node is None else portable_context(self._context, self._codec)
        try:
            request = self._codec.dumps((work, context))
        except Exception as problem:
            what = "the function" if work.node is None else "the node (open things in setup)"
            raise unpicklable(what, problem) from problem
        self._start()
        finish_now(self._exchange(request, _nothing_to_deliver))

    async def run_chunk(self, items: list[Any], deliver: Deliver) -> None:
        """Send the items, as far as they can be pickled."""
        try:
            request = self._codec.dumps(items)
        except Exception as problem:
            culprit = self._codec.first_unpicklable(items, "item")
            count, error = culprit or (0, unpicklable("a chunk of items", problem))
            if count == 0:
                raise error from error.__cause__
            request = self._codec.dumps(items := items[:count])
        self._traffic = 0
        self._sent_per_item = len(request) / len(items)
        await self._exchange(request, deliver)

    def close(self) -> None:
        """Have the process dispose its node, and see it gone."""
        if self._process is None:
            return
        try:
            if not (self._was_killed or self._is_lost):
                self._dispose()
        finally:
            self._reap()

    def interrupt(self) -> None:
        """Raise an exception in the call, as Ctrl-C would."""
        with self._lock:
            self._is_interrupted = True
            if self._process:
                self._process.send_signal(signal.SIGUSR1)

    def kill(self) -> bool:
        """Kill the process, and any that it started."""
        with self._lock:
            if self._process and self._process.returncode is None and not self._was_killed:
                self._was_killed = True
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                if self._is_interrupted:
                    self._context.logger.warning("a worker did not stop in time, and was killed")
        return True

    def _start(self) -> None:
        flags: list[str] = vars(subprocess)["_args_from_interpreter_flags"]()
        paths = [each for each in sys.path if isinstance(each, str)]
        with self._lock:
            if self._is_interrupted:
                raise PipelineCancelled
            self._was_killed = self._is_lost = False
            self._pipe, theirs = Pipe()
            with theirs:
                # Its input is the lifeline. In a group of its own, it does not get our Ctrl-C.
                self._process = subprocess.Popen(
                    [sys.executable, *flags, "-c", _BOOT, str(theirs.fileno()), *paths],
                    stdin=subprocess.PIPE,
                    pass_fds=[theirs.fileno()],
                    process_group=0,
                )

    async def _exchange(self, request: memoryview, deliver: Deliver) -> None:
        self._send(request)
        while True:
            results, kind, detail = self._receive()
            if results:
                await deliver(results)
            if kind in ("done", "failed"):
                count, seconds, packed = detail
                self.measure(count, seconds, int(self._traffic + count * self._sent_per_item))
                if packed:
                    raise packed.unpack()
                return
            self._serve(kind, detail)

    def _serve(self, kind: str | None, detail: Any) -> None:
        """Do what a node asked of its context."""
        if kind == "cancel":
            self._context.cancellation.cancel()
        elif kind == "drain":
            self._context.cancellation.drain()
        elif kind == "reject":
            item, error = detail[0], detail[1].unpack()
            try:
                self._context.reject(item, error)
            except Exception as raised:
                self._send(self._codec.dumps(False))
                if raised is not error:
                    raise Restricted(raised) from None
            else:
                self._send(self._codec.dumps(True))

    def _dispose(self) -> None:
        # Replies to a request that was given up come first.
        with suppress(PipelineCancelled):
            self._send(self._codec.dumps(None))
            while (reply := self._receive())[1] != "closed":
                pass
            if reply[2]:
                raise reply[2].unpack()

    def _send(self, data: memoryview) -> None:
        try:
            self._pipe.send_bytes(data)
        except OSError:
            raise self._lost() from None

    def _receive(self) -> Any:
        try:
            data = self._pipe.recv_bytes()
        except (EOFError, OSError):
            raise self._lost() from None
        self._traffic += len(data)
        try:
            return self._codec.loads(data)
        except Exception as problem:
            raise unpicklable("a worker's result", problem, "unpickled") from problem

    def _lost(self) -> Exception:
        self._is_lost = True
        if self._is_interrupted or self._was_killed:
            return PipelineCancelled()
        code = self._wait()
        how = f"by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"with code {code}"
        hint = ". The system may have run out of memory" if code == -signal.SIGKILL else ""
        return WorkerError(f"a worker process ended {how}{hint}")

    def _wait(self) -> int:
        assert self._process is not None
        try:
            return self._process.wait(GRACE)
        except subprocess.TimeoutExpired:
            self.kill()
            return self._process.wait()

    def _reap(self) -> None:
        self._pipe.close()
        self._wait()
        with self._lock:
            process, self._process = self._process, None
        if process and process.stdin:
            process.stdin.close()


async def _nothing_to_deliver(results: list[Any]) -> None:
    raise AssertionError("setup gave results")


make_executor = ProcessExecutor
