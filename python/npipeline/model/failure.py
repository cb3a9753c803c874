"""An item that a node could not process."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Failure:
    """An item that a node could not process, as error handlers and dead letters carry it.

    Attributes:
        item: What the node was given, or the record that it rejected.
        error: The exception of the last attempt.
        node: The node's name.
        position: The item's place in the node's input, from 1. For a source, its place among
            all that the source has yielded or rejected.
        attempts: How many times the node tried it.
    """

    item: Any
    error: Exception
    node: str
    position: int
    attempts: int
