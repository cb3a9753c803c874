"""Making a change to a folder last."""

import os
from contextlib import suppress


def sync_folder(folder: str | os.PathLike[str]) -> None:
    """Make the creation, renaming or removal of its files durable, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
