"""The exceptions that npipeline raises itself. A user's own come out unchanged."""

from collections.abc import Sequence
from datetime import datetime, timedelta


class PipelineError(Exception):
    """The base of npipeline's own exceptions."""


class PipelineValidationError(PipelineError):
    """The graph cannot run. `problems` lists every reason, by node name."""

    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__(problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        return "the pipeline is not valid:" + "".join(f"\n  - {each}" for each in self.problems)


class PipelineCancelled(PipelineError):
    """The run was cancelled.

    A node that is reading a stream also gets this when the run fails or the node is no longer
    needed, so that a broken stream never looks like a finished one.
    """


class CheckpointError(PipelineError):
    """A run cannot save its state, or refuses to resume. A refusal changes nothing."""

    @classmethod
    def refusal(cls, reason: str) -> "CheckpointError":
        """Give the error for something that has changed since the checkpoint."""
        return cls(
            f"{reason}. Undo that to resume. To start afresh, delete the folder of checkpoints, "
            "and any rows that the run has appended"
        )


class DeadlockError(PipelineError):
    """Some stages can be woken only by each other, and their queues can grow no more."""


class WorkerError(PipelineError):
    """A step's workers cannot go on, which fails the run whatever its `on_error`.

    A process died, something cannot be pickled, or too many timed-out calls are still running.
    """


class UnroutedItemError(PipelineError):
    """An item matched no predicate of a route whose `otherwise` is not connected."""


class LateItemError(PipelineError):
    """An item came after its window had closed.

    `time` is the item's, and `behind` is how far that is behind the newest from its origin.
    """

    def __init__(self, time: datetime, behind: timedelta, lateness: timedelta) -> None:
        super().__init__(time, behind, lateness)
        self.time = time
        self.behind = behind
        self._lateness = lateness

    def __str__(self) -> str:
        if self.behind > self._lateness:
            cause = f"it is {self.behind} behind the newest, and lateness= allows {self._lateness}"
            hint = "A join, or a step that reorders items, may be why. "
        else:
            cause = "its window was emitted before its origin had joined, or while that was idle"
            hint = "A longer idle= may help. "
        return (
            f"the item at {self.time} is late: {cause}. {hint}Raise lateness=, give lateness=None "
            "to wait for the end of input, or give on_error= to set late items aside"
        )


class RecordError(PipelineError, ValueError):
    """A record cannot be read or written.

    `file`, `line` (from 1), `column` and `value` say where and what, and are `None` if unknown.
    """

    def __init__(
        self,
        reason: str,
        file: str | None = None,
        line: int | None = None,
        column: str | None = None,
        value: object = None,
    ) -> None:
        super().__init__(reason, file, line, column, value)
        self.reason = reason
        self.file = file
        self.line = line
        self.column = column
        self.value = value

    def __str__(self) -> str:
        parts = [
            self.file,
            None if self.line is None else f"line {self.line}",
            None if self.column is None else f"column {self.column!r}",
            None if self.value is None else f"value {abbreviate(self.value)}",
        ]
        place = ", ".join(part for part in parts if part)
        return f"{place}: {self.reason}" if place else self.reason


class ChannelFull(PipelineError):
    """`send_nowait` found no room."""


class ChannelEmpty(PipelineError):
    """`receive_nowait` found no item, and the channel is still open."""


class ChannelClosed(PipelineError):
    """A send to a closed channel, or a receive from one that is closed and empty."""


def abbreviate(value: object, length: int = 120) -> str:
    """Give a `repr` that is short enough for a message."""
    text = repr(value)
    return text if len(text) <= length else f"{text[:length]}..."
