"""Making records from columns of values that have types of their own."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from npipeline._core import Shape
from npipeline.records.cells import CellFormat
from npipeline.records.chunks import Chunk, Rejected, extend_past_errors
from npipeline.records.header import Header
from npipeline.records.values import Convert, converter


class TableMapper:
    """Makes the records of one file. `spelling` is given if the values are a sheet's cells.

    Attributes:
        converters: For each field that has a column, by its number.
    """

    def __init__(self, header: Header, file: str, spelling: CellFormat | None = None) -> None:
        self.header = header
        self.converters = header.for_each_type(partial(converter, spelling=spelling))
        self._file = file
        self._shape = Shape(*header.shape)

    def chunk(
        self,
        place: object,
        columns: Mapping[int, tuple[Sequence[Any], Convert | None]],
        lines: Sequence[int],
        row_at: Callable[[int], object],
    ) -> Chunk:
        """Make a record for each of `lines`.

        `columns` has each field's values by its number, with any function that they still need.
        `row_at` gives what to reject for a row.
        """
        errors: dict[int, Exception] = {}
        filled = [
            self._converted(number, *columns[number], lines, errors)
            if number in columns
            else repeat(field.default, len(lines))
            for number, field in enumerate(self.header.fields)
        ]
        rows: Any = zip(*filled, strict=True) if filled else repeat((), len(lines))
        if errors:
            # `None` is no tuple, so the core stops there.
            rows = (None if index in errors else row for index, row in enumerate(rows))
        entries: list[Any] = []

        def rejected(cause: Exception) -> Rejected:
            index = len(entries)
            error = errors.get(index) or self.header.error(cause, self._file, lines[index])
            return Rejected(row_at(index), error)

        has_rejects = extend_past_errors(
            entries, partial(self._shape.extend, entries, rows), rejected
        )
        return Chunk(place, entries, has_rejects)

    def _converted(
        self,
        field: int,
        values: Sequence[Any],
        convert: Convert | None,
        lines: Sequence[int],
        errors: dict[int, Exception],
    ) -> Sequence[Any]:
        if convert is None:
            return values
        done: list[Any] = []

        def note(cause: Exception) -> None:
            index = len(done)
            error = self.header.error(cause, self._file, lines[index], field, values[index])
            errors.setdefault(index, error)

        extend_past_errors(done, partial(done.extend, map(convert, values)), note)
        return done
