"""Mapping between records and rows, for connectors."""

from npipeline.records.cells import CellFormat
from npipeline.records.columns import match_columns
from npipeline.records.delimited import (
    DelimitedFormat,
    DelimitedReader,
    DelimitedWriter,
    read_header,
)
from npipeline.records.disk import sync_folder
from npipeline.records.fields import Field, RecordType
from npipeline.records.rows import RowLayout, column_names

__all__ = [
    "CellFormat",
    "DelimitedFormat",
    "DelimitedReader",
    "DelimitedWriter",
    "Field",
    "RecordType",
    "RowLayout",
    "column_names",
    "match_columns",
    "read_header",
    "sync_folder",
]
