"""Writing many records at once, and finding those that cannot be written."""

from collections.abc import Callable
from typing import Any

from npipeline.model.context import PipelineContext
from npipeline.model.errors import RecordError


def write_or_reject(
    records: list[Any],
    write: Callable[[list[Any]], object],
    context: PipelineContext,
    later: int = 0,
) -> None:
    """Write a sink's latest records in order, and hand those that are refused to `context.reject`.

    `write` takes all of a list, or raises `RecordError` having taken none. The list is then halved
    until the record is found. `later` is how many items the sink has read since these.
    """
    try:
        write(records)
    except RecordError as error:
        if len(records) == 1:
            context.reject(records[0], error, later)
            return
    else:
        return
    half = len(records) // 2
    write_or_reject(records[:half], write, context, later + len(records) - half)
    write_or_reject(records[half:], write, context, later)
