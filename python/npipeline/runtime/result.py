"""What a run reports."""

from collections.abc import Mapping
from dataclasses import dataclass

from npipeline.model.kinds import NodeKind


@dataclass(frozen=True)
class NodeStats:
    """One node's counts.

    Attributes:
        items_in: Items sent to it, including those that its queue dropped.
        items_out: Items that it passed on. An item that fans out counts once.
        dropped: Items dropped by its queue's overflow policy; for a tap, by its sink's queue.
        retries: Calls that were repeated after an error.
        skipped: Items skipped after an error.
        dead_lettered: Items set aside after an error.
    """

    kind: NodeKind
    items_in: int
    items_out: int
    dropped: int = 0
    retries: int = 0
    skipped: int = 0
    dead_lettered: int = 0


@dataclass(frozen=True)
class StageStats:
    """How one stage spent its time, in seconds. The busiest is the bottleneck.

    Attributes:
        nodes: The names of its nodes.
        busy: Working, which includes any waiting inside user code.
        starved: Waiting for input.
        blocked: Waiting for room downstream.
    """

    nodes: tuple[str, ...]
    busy: float
    starved: float
    blocked: float


@dataclass(frozen=True)
class RunResult:
    """A run that succeeded.

    Attributes:
        duration: Seconds from start to end.
        nodes: Each node's counts, by name.
        stages: Each stage's times, in the order of `Pipeline.explain`.
        tap_errors: The exceptions of taps that failed without failing the run.
        drained: Whether a drain ended it.
        resumed: Whether it began at a checkpoint. The nodes' counts then go on from there.
    """

    duration: float
    nodes: Mapping[str, NodeStats]
    stages: list[StageStats]
    tap_errors: list[BaseException]
    drained: bool
    resumed: bool = False
