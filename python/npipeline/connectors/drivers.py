"""The libraries that connectors are built on, each of which is an extra."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Have a missing import in the block say how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"this needs {error.name}. Install it with: pip install 'npipeline[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from None
