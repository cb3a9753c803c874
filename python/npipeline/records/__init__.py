"""Mapping between records and rows, for connectors."""

from npipeline.records.cells import CellFormat
from npipeline.records.columns import match_columns
from npipeline.records.delimited import (
    DelimitedFormat,
    DelimitedWriter,
    read_delimited,
    read_header,
)
from npipeline.records.fields import Field, RecordType
from npipeline.records.rows import RowLayout, column_names

__all__ = [
    "CellFormat",
    "DelimitedFormat",
    "DelimitedWriter",
    "Field",
    "RecordType",
    "RowLayout",
    "column_names",
    "match_columns",
    "read_delimited",
    "read_header",
]
