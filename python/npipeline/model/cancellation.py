"""Stopping a run from outside it."""

from npipeline.model.options import Duration, to_seconds
from npipeline.model.waiting import Latch


class CancellationToken:
    """Cancels or drains the runs that are given it, from any thread or signal handler."""

    def __init__(self) -> None:
        self._cancelled = Latch()
        self._drained = Latch()

    def cancel(self) -> None:
        """Stop at once. The run raises `PipelineCancelled`, and publishes nothing."""
        self._cancelled.set()

    def drain(self) -> None:
        """Stop the sources and let the rest finish. The run returns, with `drained` set."""
        self._drained.set()

    @property
    def cancelled(self) -> bool:
        """Whether to stop. In a node, also true after a failure, or once it is not needed."""
        return self._cancelled.is_set

    def wait(self, timeout: Duration | None = None) -> bool:
        """Block until `cancelled` or the timeout, and return `cancelled`."""
        return self._cancelled.wait(None if timeout is None else to_seconds(timeout))

    async def wait_async(self, timeout: Duration | None = None) -> bool:
        """Wait in a task until `cancelled` or the timeout, and return `cancelled`."""
        return await self._cancelled.wait_async(None if timeout is None else to_seconds(timeout))


class NodeToken(CancellationToken):
    """One node's view: it fires when that node should stop, and its requests go to the run."""

    def __init__(self, run: CancellationToken) -> None:
        super().__init__()
        self._run = run

    def cancel(self) -> None:
        """Cancel the whole run."""
        self._run.cancel()

    def drain(self) -> None:
        """Drain the whole run."""
        self._run.drain()

    def fire(self) -> None:
        """Tell this node alone to stop."""
        self._cancelled.set()
