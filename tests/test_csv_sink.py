"""Writing CSV files, whole or not at all."""

import csv
import os
import random
import stat
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import NamedTuple

import files
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from npipeline import (
    CancellationToken,
    Channel,
    PipelineBuilder,
    PipelineCancelled,
    PipelineContext,
    PipelineRunner,
    RecordError,
)
from npipeline.connectors.csv import CsvSink, CsvSource
from support import Boom, fail_on, wait_until


class Colour(Enum):
    RED = "red"


@dataclass
class Everything:
    text: str
    count: int | None
    ratio: float
    flag: bool
    price: Decimal
    day: date
    moment: datetime
    colour: Colour


class Pair(NamedTuple):
    b: int
    a: int


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.csv"


def write(path, records, **options):
    builder = PipelineBuilder()
    builder.add_source(records).to(CsvSink(path, **options))
    PipelineRunner().run(builder)
    return path.read_bytes()


@pytest.mark.parametrize("name", ["out.csv", "out.csv.zip"])
def test_records_come_back_as_they_were(tmp_path, name):
    moment = datetime(2024, 3, 4, 5, 6, 7, 8)
    records = [
        Everything(
            'a,"b"\r\n', None, 0.1, True, Decimal("1.50"), moment.date(), moment, Colour.RED
        ),
        Everything(
            "=1", 10**30, 1e300, False, Decimal(0), date.min, moment.replace(tzinfo=UTC), Colour.RED
        ),
    ] * 5000
    write(tmp_path / name, records)
    assert list(CsvSource(tmp_path / name, Everything).open_stream(PipelineContext())) == records


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 2), st.lists(st.text('a,"\r\n é\t', max_size=4), min_size=2))
def test_both_the_standard_library_and_our_reader_get_the_text_back(tmp_path_factory, width, cells):
    rows = [dict(zip("ab", row, strict=False)) for row in zip(*[iter(cells)] * width, strict=False)]
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write(path, rows)
    with path.open(newline="", encoding="utf-8") as file:
        assert list(csv.DictReader(file)) == rows
    assert list(CsvSource(path).open_stream(PipelineContext())) == rows


def test_the_first_record_fixes_the_columns(path):
    records = [{"a": 1, "b": 2}, {"b": 4, "a": 3}, {"b": 5}, Pair(7, 6)]
    assert write(path, records, delimiter=";") == b"a;b\n1;2\n3;4\n;5\n6;7\n"


def test_no_records(path):
    assert (write(path, []), write(path, [], record=Pair)) == (b"", b"b,a\n")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"a": 1, "extra": 2}, "column 'extra': there is no such column"),
        ({"other": 1}, "column 'other': there is no such column"),
        ({"a": [1]}, r"column 'a', value \[1\]: a cell cannot hold a list"),
        ({"a": object()}, "has no text form"),
        ({"a": "\ud800"}, "column 'a'.*surrogates"),
        ((1,), "expected a dict, or a dataclass, NamedTuple"),
    ],
)
def test_a_record_that_does_not_fit_is_never_cut_down(path, record, message):
    with pytest.raises(RecordError, match=message):
        write(path, [{"a": 0}, record])
    assert os.listdir(path.parent) == []


def test_for_spreadsheet_keeps_formulas_as_text(path):
    records = [{"=name": value} for value in ("=1+1", "-2", "@x", " +y", "plain", -3, Decimal(-4))]
    lines = write(path, records, for_spreadsheet=True).decode().splitlines()
    assert lines == ["\ufeff'=name", "'=1+1", "'-2", "'@x", "' +y", "plain", "-3", "-4"]
    assert write(path, records[:1]) == b"=name\n=1+1\n"


@pytest.mark.parametrize("ending", ["failure", "cancel", "drain"])
def test_a_run_that_does_not_succeed_leaves_the_old_file(run, path, ending):
    path.write_text("old")
    token, builder = CancellationToken(), PipelineBuilder()
    end = {
        "failure": fail_on(0),
        "cancel": lambda _: token.cancel(),
        "drain": lambda _: token.drain(),
    }
    builder.add_source([{"n": 1}]).to(CsvSink(path))

    def once_staged(number):
        wait_until(lambda: number or len(os.listdir(path.parent)) == 2)
        end[ending](number)

    builder.add_source(range(10)).for_each(once_staged)
    context = PipelineContext(cancellation=token)
    if ending == "drain":
        assert run(builder, context).drained
    else:
        with pytest.raises(Boom if ending == "failure" else PipelineCancelled):
            run(builder, context)
    assert (os.listdir(path.parent), path.read_text()) == (["out.csv"], "old")


def test_replacing_keeps_permissions_and_links(path, tmp_path):
    path.write_text("old")
    path.chmod(0o640)
    (link := tmp_path / "link.csv").symlink_to(path)
    write(link, [{"n": 1}])
    assert (path.read_text(), link.is_symlink()) == ("n\n1\n", True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_file_can_be_rewritten_from_itself(path):
    path.write_text("n\n1\n2\n")
    builder = PipelineBuilder()
    builder.add_source(CsvSource(path)).filter(lambda row: row["n"] == "2").to(CsvSink(path))
    for _ in range(2):
        PipelineRunner().run(builder)
    assert path.read_text() == "n\n2\n"


def test_two_sinks_cannot_write_one_file(path):
    builder = PipelineBuilder()
    for _ in range(2):
        builder.add_source([{"n": 1}]).to(CsvSink(path))
    with pytest.raises(OSError, match="Another sink is already writing"):
        PipelineRunner().run(builder)
    assert os.listdir(path.parent) == []


def test_a_missing_folder_is_reported_by_the_targets_name(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing.out\.csv'"):
        write(tmp_path / "missing" / "out.csv", [])


def test_appending_goes_under_the_existing_header(path):
    path.write_bytes(b"\xef\xbb\xbfa,b\r\n1,2")
    assert write(path, [Pair(4, 3)], append=True) == b"\xef\xbb\xbfa,b\r\n1,2\n3,4\n"
    with pytest.raises(RecordError, match="no such column"):
        write(path, [{"c": 1}], append=True)


def test_appending_flushes_as_it_goes(path):
    channel, builder = Channel(1), PipelineBuilder()
    builder.add_source(channel).to(CsvSink(path, append=True))
    with PipelineRunner().start(builder):
        channel.send_blocking({"n": 1})
        wait_until(lambda: path.exists() and path.read_text() == "n\n1\n")


def test_appending_keeps_the_records_before_a_bad_one(path):
    with pytest.raises(RecordError):
        write(path, [{"n": 1}, {"n": [2]}], append=True)
    assert path.read_text() == "n\n1\n"


def test_a_number_that_holds_the_delimiter_is_quoted(path):
    assert write(path, [Pair(-1, 2)], delimiter="-") == b'b-a\n"-1"-2\n'


def test_floats_and_times_are_spelled_as_python_does(tmp_path):
    draw = random.Random(1)
    floats = [draw.uniform(-1, 1) * 10 ** draw.randint(-8, 18) for _ in range(5000)]
    floats += [0.0, -0.0, 1e-4, 1e15, 5.0]
    times = [datetime(5, 1, 2, 3, 4, 5), datetime(2024, 12, 31, 23, 59, 59, 1)]
    files.write([{"a": each} for each in floats + times], CsvSink(tmp_path / "a.csv"))
    expected = ["a", *map(repr, floats), *map(datetime.isoformat, times)]
    assert (tmp_path / "a.csv").read_text().split() == expected
