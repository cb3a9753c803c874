"""CSV files."""

import codecs
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import IO, Any, TypedDict, TypeVar, Unpack, overload

from npipeline import DataStream, PipelineContext, RecordError
from npipeline.connectors.file_sink import FileSink
from npipeline.connectors.file_source import FileSource
from npipeline.connectors.files import StrPath
from npipeline.records import (
    CellFormat,
    DelimitedFormat,
    DelimitedReader,
    DelimitedWriter,
    RecordType,
    RowLayout,
    column_names,
    read_header,
)

__all__ = ["CsvSink", "CsvSource"]

T = TypeVar("T")

_WRITE_SIZE = 256 * 1024


class _SourceOptions(TypedDict, total=False):
    delimiter: str | None
    encoding: str
    decimal: str | None
    date_format: str | None
    missing: Collection[str] | None
    header: bool
    columns: Mapping[str, str] | None
    max_record_size: int


class CsvSource(FileSource[T]):
    """Reads CSV files as records. Each file is a partition.

    A value that does not fit its field is a `RecordError` with the file, line, column and value.

    Args:
        path: A path, a glob or a list of them. A `.zip` must hold one file.
        record: A dataclass or `NamedTuple`. Its fields are matched to columns, ignoring case,
            spaces, hyphens and underscores. Without it, rows are dicts of text.
        delimiter: By default a comma, semicolon, tab or pipe, whichever the header shows.
        encoding: Any of Python's.
        decimal: `"."` or `","`, for numbers such as `1,234` that could be read either way.
        date_format: A `strptime` format, for dates that are not ISO.
        missing: The texts that mean `None` in any optional field, besides an empty cell. By
            default `NA`, `N/A`, `NULL` and `\\N`, except in text fields.
        header: `False` if there is none. Fields then take the columns in order, and a dict's
            keys are `"1"`, `"2"` and so on.
        columns: The header of each field whose name does not match it.
        max_record_size: The most bytes in one row.
    """

    @overload
    def __init__(
        self: "CsvSource[dict[str, Any]]",
        path: StrPath | Sequence[StrPath],
        record: None = None,
        **options: Unpack[_SourceOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, path: StrPath | Sequence[StrPath], record: type[T], **options: Unpack[_SourceOptions]
    ) -> None: ...
    def __init__(
        self,
        path: StrPath | Sequence[StrPath],
        record: type[T] | None = None,
        *,
        delimiter: str | None = None,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
        date_format: str | None = None,
        missing: Collection[str] | None = None,
        header: bool = True,
        columns: Mapping[str, str] | None = None,
        max_record_size: int = DelimitedFormat.max_record_size,
    ) -> None:
        super().__init__(path)
        if delimiter is not None:
            _check_delimiter("CsvSource", delimiter)
        if decimal not in (None, ".", ","):
            raise ValueError(f"CsvSource(): decimal must be '.' or ',', got {decimal!r}")
        if max_record_size < 1:
            raise ValueError(
                f"CsvSource(): max_record_size must be at least 1, got {max_record_size}"
            )
        codecs.lookup(encoding)
        self.item_type = record or dict
        self._format = DelimitedFormat(
            None if record in (None, dict) else _checked_record(self.item_type, columns or {}),
            delimiter,
            encoding,
            decimal,
            date_format,
            [missing] if isinstance(missing, str) else missing,
            header,
            dict(columns or {}),
            max_record_size,
        )

    def read(
        self, file: IO[bytes], path: str, context: PipelineContext, position: Any
    ) -> DelimitedReader:
        """Begin to read one file."""
        return DelimitedReader(file, path, self._format, context, position)


class CsvSink(FileSink[Any]):
    """Writes dicts, dataclasses or `NamedTuple`s as UTF-8 CSV, with a header row.

    The file changes only when the whole run succeeds. The first record fixes the columns, and a
    later key that has none is a `RecordError`.

    Args:
        path: The file, which is compressed if it ends in `.zip`.
        delimiter: One ASCII character.
        append: Add to the file as records come, under its existing header if it has one.
        for_spreadsheet: Add a byte-order mark, and keep text from being run as a formula.
        record: A class to take the columns from, so that even an empty file has its header.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        delimiter: str = ",",
        append: bool = False,
        for_spreadsheet: bool = False,
        record: type | None = None,
    ) -> None:
        super().__init__(path, append)
        _check_delimiter("CsvSink", delimiter)
        self._delimiter = delimiter
        self._for_spreadsheet = for_spreadsheet
        self._columns = None if record is None else column_names(RecordType(record).cls)
        self.options.update(
            delimiter=delimiter, for_spreadsheet=for_spreadsheet, record=self._columns
        )
        self._writer: DelimitedWriter | None = None
        # With a queue before it, one write covers all the records that are ready.
        self.own_stage = append

    def consume(self, stream: DataStream[Any], context: PipelineContext, /) -> None:
        """Write the records."""
        batches: Iterable[Iterable[Any]] = stream.batches() if self.append else [stream]
        with self.open(context) as file:
            self._writer = None
            if columns := self.resumed_format or self._existing_columns(file):
                self._use(columns)
            elif self._columns:
                self._begin(file, self._columns)
            for batch in batches:
                self._write_and_flush(file, batch, context)

    def flush(self, file: IO[bytes]) -> list[Any] | None:
        """Write the rows that are held back, and give the columns."""
        if self._writer is None:
            return None
        file.write(self._writer.take())
        return self._writer.columns

    def _write_and_flush(
        self, file: IO[bytes], records: Iterable[Any], context: PipelineContext
    ) -> None:
        writer = self._writer
        try:
            for record in records:
                try:
                    writer = writer or self._begin(file, column_names(record))
                    if writer.write(record) >= _WRITE_SIZE:
                        file.write(writer.take())
                except RecordError as error:
                    context.reject(record, error)
        finally:
            # An appended file keeps the rows that came before a failure.
            self.flush(file)
            file.flush()

    def _use(self, columns: list[Any]) -> DelimitedWriter:
        layout = RowLayout(columns)
        self._writer = DelimitedWriter(layout, self.path, self._delimiter, self._for_spreadsheet)
        return self._writer

    def _begin(self, file: IO[bytes], columns: list[Any]) -> DelimitedWriter:
        writer = self._use(columns)
        writer.write_header()
        file.write((codecs.BOM_UTF8 if self._for_spreadsheet else b"") + writer.take())
        return writer

    def _existing_columns(self, file: IO[bytes]) -> list[str] | None:
        """Give the header of the file that it appends to, and end its last line."""
        if not self.append or not os.path.isfile(self.path):
            return None
        with open(self.path, "rb") as existing:
            columns = read_header(existing, self.path, self._delimiter)
            if columns is not None:
                existing.seek(-1, os.SEEK_END)
                if existing.read() not in b"\r\n":
                    file.write(b"\n")
        return columns


def _check_delimiter(owner: str, delimiter: object) -> None:
    is_one = isinstance(delimiter, str) and len(delimiter) == 1 and delimiter.isascii()
    if not is_one or delimiter in ('"', "\r", "\n"):
        raise ValueError(
            f"{owner}(): delimiter must be one ASCII character, and no quote or line end; "
            f"got {delimiter!r}"
        )


def _checked_record(cls: type, columns: Mapping[str, str]) -> RecordType:
    record = RecordType(cls)
    names = [field.name for field in record.fields]
    for name in columns:
        if name not in names:
            raise ValueError(f"CsvSource(): columns= names {name!r}, but the fields are {names}")
    for field in record.fields:
        try:
            # A field with a default may be one that no file is meant to fill.
            if field.is_required:
                CellFormat().reader(field.annotation)
        except TypeError as error:
            raise TypeError(f"CsvSource(): field {field.name!r}: {error}") from None
    return record
