"""DuckDB, as the reference for aggregates and joins. It is given and gives naive UTC times."""

import csv
import dataclasses
import sysconfig
import warnings
from collections import Counter
from datetime import UTC, datetime
from functools import cache

import pytest

# It must not fetch extensions.
_OFFLINE = {"autoinstall_known_extensions": False, "threads": 1}


@cache
def database():
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("importing DuckDB would turn the GIL on")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import duckdb
    return duckdb.connect(config=_OFFLINE)


def naive(value):
    is_aware = isinstance(value, datetime) and value.tzinfo
    return value.astimezone(UTC).replace(tzinfo=None) if is_aware else value


def create(name, columns, rows):
    """Makes a table of whole numbers and nulls."""
    cell = lambda value: "null" if value is None else str(value)  # noqa: E731
    database().execute(
        f"create or replace table {name} ({', '.join(f'{c} bigint' for c in columns)})"
    )
    if rows:
        values = ", ".join(f"({', '.join(map(cell, row))})" for row in rows)
        database().execute(f"insert into {name} values {values}")


def load(name, records, folder):
    """Makes a table of dataclasses."""
    with open(folder / name, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(field.name for field in dataclasses.fields(records[0]))
        writer.writerows(map(naive, dataclasses.astuple(each)) for each in records)
    database().execute(f"create or replace table {name} as from read_csv(?)", [str(folder / name)])


def answer(query, *parameters):
    return bag(database().execute(query, parameters).fetchall())


def bag(rows):
    """Rows in any order, with floats rounded."""
    return Counter(
        tuple(round(each, 6) if isinstance(each, float) else naive(each) for each in row)
        for row in rows
    )
