"""What makes a run resumable."""

import os
from enum import Enum
from typing import Any

from npipeline.model.options import Duration, check_duration


class SafePoint(Enum):
    """A source yields it where its `snapshot()` covers all that it has yielded."""

    SAFE_POINT = "SAFE_POINT"

    def __repr__(self) -> str:
        return self.value


# `Any`, so that a source of any type may yield it.
SAFE_POINT: Any = SafePoint.SAFE_POINT


class Checkpoints:
    """Has a run save its state as it goes, and resume from the last that was saved.

    Args:
        folder: Where they are kept. It is made if need be, and serves one pipeline.
        every: The time from the end of one checkpoint to the start of the next.
        rerun: Start afresh if the folder's run has finished, instead of refusing to.
    """

    def __init__(
        self, folder: str | os.PathLike[str], every: Duration = 5, rerun: bool = False
    ) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise TypeError(f"Checkpoints(): expected the path of a folder, got {folder!r}")
        if "://" in os.fsdecode(folder):
            raise ValueError("Checkpoints(): the folder must be local, not a URL")
        if not isinstance(rerun, bool):
            raise TypeError(f"Checkpoints(): rerun must be True or False, got {rerun!r}")
        self.folder = os.path.abspath(os.path.expanduser(os.fsdecode(folder)))
        self.every = check_duration("Checkpoints", "every", every)
        self.rerun = rerun

    def __repr__(self) -> str:
        return f"Checkpoints({self.folder!r}, every={self.every}, rerun={self.rerun})"
