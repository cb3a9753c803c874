"""CSV files."""

import codecs
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, TypedDict, TypeVar, Unpack, overload

from npipeline import DataStream, PipelineContext, RecordError, SinkNode, SourceNode
from npipeline.connectors.files import (
    FileOutput,
    StrPath,
    check_path,
    find_files,
    is_zip,
    open_for_reading,
)
from npipeline.records import (
    CellFormat,
    DelimitedFormat,
    DelimitedWriter,
    RecordType,
    RowLayout,
    column_names,
    read_delimited,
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


class CsvSource(SourceNode[T]):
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

    bounded = True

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
        paths = path if isinstance(path, list | tuple) else [path]
        self._paths = [check_path("CsvSource", each) for each in paths]
        if not self._paths:
            raise ValueError("CsvSource(): the list of paths is empty")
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

    def partitions(self) -> list[str]:
        """List the files."""
        return find_files(self._paths)

    def open_stream(self, context: PipelineContext, /) -> Iterator[T]:
        """Yield the records of `context.partition`, or of every file if there is none."""
        for path in [context.partition] if context.partition else self.partitions():
            with open_for_reading(path) as file:
                yield from read_delimited(file, path, self._format, context.reject)


class CsvSink(SinkNode[Any]):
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
        self._path = check_path("CsvSink", path)
        _check_delimiter("CsvSink", delimiter)
        if append and is_zip(self._path):
            raise ValueError("CsvSink(): a .zip cannot be appended to")
        self._delimiter = delimiter
        self._append = append
        self._for_spreadsheet = for_spreadsheet
        self._columns = None if record is None else column_names(RecordType(record).cls)
        self._output = FileOutput(self._path, append)
        # With a queue before it, one write covers all the records that are ready.
        self.own_stage = append

    def consume(self, stream: DataStream[Any], context: PipelineContext, /) -> None:
        """Write the records."""
        batches: Iterable[Iterable[Any]] = stream.batches() if self._append else [stream]
        with self._output.open() as file:
            writer = self._resume(file)
            if writer is None and self._columns:
                writer = self._begin(file, self._columns)
            for batch in batches:
                writer = self._write_and_flush(file, writer, batch, context)

    def publish(self) -> None:
        """Replace the file with what was written."""
        self._output.publish()

    def dispose(self) -> None:
        """Remove what was written, unless it was published or appended."""
        self._output.release()

    def _write_and_flush(
        self,
        file: IO[bytes],
        writer: DelimitedWriter | None,
        records: Iterable[Any],
        context: PipelineContext,
    ) -> DelimitedWriter | None:
        """Give the writer, which the first record makes if there is none yet."""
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
            if writer:
                file.write(writer.take())
                file.flush()
        return writer

    def _writer(self, columns: list[Any]) -> DelimitedWriter:
        layout = RowLayout(columns)
        return DelimitedWriter(layout, self._path, self._delimiter, self._for_spreadsheet)

    def _begin(self, file: IO[bytes], columns: list[Any]) -> DelimitedWriter:
        writer = self._writer(columns)
        writer.write_header()
        file.write((codecs.BOM_UTF8 if self._for_spreadsheet else b"") + writer.take())
        return writer

    def _resume(self, file: IO[bytes]) -> DelimitedWriter | None:
        if not self._append or not os.path.isfile(self._path):
            return None
        with open(self._path, "rb") as existing:
            columns = read_header(existing, self._path, self._delimiter)
            if columns is None:
                return None
            existing.seek(-1, os.SEEK_END)
            if existing.read() not in b"\r\n":
                file.write(b"\n")
        return self._writer(columns)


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
