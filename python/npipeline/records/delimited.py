"""Reading and writing delimited text, on the native reader and writer."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from numbers import Number
from typing import IO, Any, NamedTuple, NoReturn

from npipeline._core import CsvReader, CsvWriter
from npipeline.model.context import PipelineContext
from npipeline.model.errors import RecordError
from npipeline.records.cells import CellFormat, to_text
from npipeline.records.chunks import summons_of
from npipeline.records.decoding import Place, TextReader
from npipeline.records.fields import RecordType
from npipeline.records.header import MOST_TITLE_ROWS, Header, find_header, titles_of
from npipeline.records.lines import MAX_RECORD_SIZE
from npipeline.records.rows import Row, RowLayout

_DELIMITERS = ",;\t|"
_SAMPLE_SIZE = 64 * 1024


@dataclass(frozen=True)
class DelimitedFormat:
    """The options of `CsvSource`, which describes them."""

    record: RecordType | None = None
    delimiter: str | None = None
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    date_format: str | None = None
    missing: Collection[str] | None = None
    header: bool = True
    columns: Mapping[str, str] = field(default_factory=dict)
    max_record_size: int = MAX_RECORD_SIZE


class DelimitedReader:
    """The records of an open file. Each bad row goes to `context.reject`, with a `RecordError`.

    Among them is `SAFE_POINT` whenever the context wants one. A reader that is given the `position`
    at one reads the header, and goes straight on from there.
    """

    def __init__(
        self,
        file: IO[bytes],
        name: str,
        form: DelimitedFormat,
        context: PipelineContext,
        position: tuple[Place, int] | None = None,
    ) -> None:
        self._text = TextReader(file, name, form.encoding, context.checkpoints is not None)
        self._reader = _Table(self._text, name, form, context).records(position)
        self._reader.give_safe_points(summons_of(context))

    def __iter__(self) -> Iterator[Any]:
        return self._reader

    def position(self) -> tuple[Place, int]:
        """Give the place and the line of the next row, in a run with checkpoints."""
        offset, line = self._reader.position()
        return self._text.place_of(offset), line


def read_header(file: IO[bytes], name: str, delimiter: str) -> list[str] | None:
    """Give the first row of an open UTF-8 file, or `None` if it has none."""
    form = DelimitedFormat()
    host = _Table(TextReader(file, name, form.encoding), name, form, PipelineContext())
    first = CsvReader(host, ord(delimiter), form.max_record_size).peek()
    return first[1] if first else None


class _Sample:
    """The start of a file, as a host for readers that try out a delimiter."""

    def __init__(self, text: str) -> None:
        self._text = text

    def read(self, size: int, offset: int) -> str:
        text, self._text = self._text, ""
        return text

    def damaged(self, line: int, is_too_large: bool) -> None:
        pass


class _Table:
    """One file, as the host of its native reader."""

    def __init__(
        self, text: TextReader, name: str, form: DelimitedFormat, context: PipelineContext
    ) -> None:
        self._text = text
        self._name = name
        self._form = form
        self._reject = context.reject

    def records(self, position: tuple[Place, int] | None) -> CsvReader:
        form = self._form
        delimiter, title_rows = self._find_header(self._text.sample(_SAMPLE_SIZE, is_patient=True))
        reader = CsvReader(self, ord(delimiter), form.max_record_size)
        for _ in range(title_rows):
            reader.peek()
            reader.skip()
        if first := reader.peek():
            line, cells = first
            if position:
                self._text.seek(position[0])
                reader = CsvReader(self, ord(delimiter), form.max_record_size, position[1])
            try:
                self._bind(reader, cells, delimiter)
            except RecordError as error:
                raise RecordError(error.reason, self._name, line) from None
            if form.header and not position:
                reader.skip()
        return reader

    def _find_header(self, sample: str) -> tuple[str, int]:
        """Give the delimiter, and the number of rows above the header."""
        form = self._form
        delimiters = form.delimiter or _DELIMITERS
        if form.record and form.header:
            rows = (
                ((each, number), row)
                for each in delimiters
                for number, row in enumerate(_first_rows(sample, each))
            )
            if found := find_header(form.record, rows, form.columns):
                return found
        fits = {each: _fit_of(each, sample) for each in delimiters}
        best = [each for each in delimiters if fits[each] == max(fits.values())]
        if len(best) > 1 and fits[best[0]].is_even:
            reason = f"either of {best} could be what separates its cells. Set delimiter="
            raise RecordError(reason, self._name)
        return best[0], 0

    def _bind(self, reader: CsvReader, cells: list[str], delimiter: str) -> None:
        form = self._form
        titles = titles_of(cells) if form.header else [str(n + 1) for n in range(len(cells))]
        untyped = str if form.missing is None else str | None
        self._header = header = Header(titles, form.record, form.columns, untyped, form.header)
        spelling = CellFormat(delimiter, form.decimal, form.date_format, form.missing)
        readers = header.for_each_type(spelling.reader)
        columns = [
            (None, None, each.default) if index is None else (index, *readers[number])
            for number, (each, index) in enumerate(zip(header.fields, header.indexes, strict=True))
        ]
        reader.bind(len(titles), columns, *header.shape)

    # What the native reader calls.

    def read(self, size: int, offset: int) -> str:
        return self._text.read(size, offset)

    def bad_row(
        self, line: int, cells: list[str], field: int | None, error: Exception | None
    ) -> None:
        header = self._header
        if error is None:
            reason = f"this row has {len(cells)} cells, but the first has {len(header.titles)}"
            if len(header.titles) == 1:
                reason += ". For one column, set delimiter= to a character that no cell holds"
                if self._form.record is None:
                    reason += ". If that is a title, give a record class, to find the header by"
            self._reject(cells, RecordError(reason, self._name, line))
            return
        index = None if field is None else header.indexes[field]
        value = None if index is None else cells[index]
        self._reject(cells, header.error(error, self._name, line, field, value))

    def damaged(self, line: int, is_too_large: bool) -> NoReturn:
        reason = "a quote opens in this row and is not closed"
        if is_too_large:
            reason = (
                f"this row is longer than {self._form.max_record_size} bytes. Look for a quote "
                "that is not closed, or raise max_record_size="
            )
        raise RecordError(reason, self._name, line)


def _first_rows(sample: str, delimiter: str) -> Iterator[list[str]]:
    reader = CsvReader(_Sample(sample), ord(delimiter), len(sample) * 4)
    for _ in range(MOST_TITLE_ROWS + 1):
        if row := reader.peek():
            yield row[1]
            reader.skip()


class _Fit(NamedTuple):
    """How well a delimiter makes a table of a file's first rows, by what counts most."""

    is_even: bool = False
    keeps_quotes_whole: bool = False
    splits_first_row: bool = False
    # As one column, a table under a title would pass for good rows.
    is_even_under_title: bool = False


def _fit_of(delimiter: str, sample: str) -> _Fit:
    rows = list(_first_rows(sample, delimiter)) if delimiter in sample or delimiter == "," else []
    # The sample may end in the middle of its last row.
    rows = rows[:-1] if len(rows) > 1 and len(sample) >= _SAMPLE_SIZE // 4 else rows
    widths = [len(row) for row in rows] or [0]
    is_even = widths[0] > 1 and len(set(widths)) == 1
    is_whole = is_even and not any(cell.count('"') % 2 for row in rows for cell in row)
    is_titled = len(widths) > 2 and widths == sorted(widths) and {*widths} == {1, widths[-2]} != {1}
    return _Fit(is_even, is_whole, widths[0] > 1, is_titled)


class DelimitedWriter:
    """Gathers records as rows of UTF-8.

    `for_spreadsheet` puts an apostrophe before text that a spreadsheet would run as a formula.
    """

    def __init__(self, layout: RowLayout, name: str, delimiter: str, for_spreadsheet: bool) -> None:
        self._layout = layout
        self._name = name
        self._for_spreadsheet = for_spreadsheet
        self._writer = CsvWriter(ord(delimiter), to_text)
        self.take = self._writer.take

    def write_header(self) -> None:
        """Add the row of column names."""
        row = tuple(self._layout.columns)
        self._writer.write(_neutralised(row) if self._for_spreadsheet else row)

    def write(self, record: object) -> int:
        """Add a record, or raise `RecordError`. Gives how many bytes `take` would."""
        try:
            row = self._layout.row(record)
        except RecordError as error:
            raise RecordError(error.reason, self._name, column=error.column) from None
        try:
            return self._writer.write(_neutralised(row) if self._for_spreadsheet else row)
        except ValueError:
            for column, value in zip(self._layout.columns, row, strict=True):
                try:
                    CsvWriter(0, to_text).write((value,))
                except ValueError as error:
                    raise RecordError(str(error), self._name, None, str(column), value) from None
            raise


def _neutralised(row: Row) -> Row:
    return tuple(map(_as_text_only, row))


def _as_text_only(value: object) -> object:
    if value is None or (isinstance(value, Number) and not isinstance(value, Enum)):
        return value
    text = to_text(value)
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text
