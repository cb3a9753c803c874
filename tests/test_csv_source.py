"""Reading CSV files."""

import csv
import io
import json
import zipfile
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Literal, NamedTuple
from uuid import UUID

import pytest
from files import SHARED_DATA
from hypothesis import given, settings
from hypothesis import strategies as st
from npipeline import ListSink, PipelineBuilder, PipelineContext, PipelineRunner, RecordError
from npipeline.connectors.csv import CsvSource

SPECTRUM = SHARED_DATA / "csv-spectrum"


@dataclass
class Order:
    customer_name: str
    amount: int | None


class Size(Enum):
    SMALL = "s"
    UNKNOWN = "NA"


ORDERS = [Order("Ada", 1), Order("Zoë", None)]


@pytest.fixture
def read(tmp_path):
    def read(content, record=None, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(CsvSource(path, record, **options).open_stream(PipelineContext()))

    return read


@pytest.fixture
def cell(read):
    def cell(text, annotation, delimiter=",", **options):
        record = make_dataclass("Record", [("id", int), ("value", annotation)])
        return read(f'id{delimiter}value\n1{delimiter}"{text}"\n', record, **options)[0].value

    return cell


@pytest.mark.skipif(not SPECTRUM.is_dir(), reason="csv-spectrum is not in ../shared/data")
def test_csv_spectrum():
    paths = sorted(SPECTRUM.glob("*.csv"))
    assert paths
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
        assert list(CsvSource(path).open_stream(PipelineContext())) == expected, path.name


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.text('a,;"\r\n é\ufeff😀', max_size=6)] * 2)), st.booleans())
def test_it_reads_what_the_standard_library_writes(tmp_path_factory, rows, quotes_all):
    rows = [row for row in rows if quotes_all or "".join(row).strip()]
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL if quotes_all else csv.QUOTE_MINIMAL).writerows(
        [("a", "b"), *rows]
    )
    path = tmp_path_factory.getbasetemp() / "random.csv"
    path.write_bytes(text.getvalue().encode())
    assert [tuple(row.values()) for row in CsvSource(path).open_stream(PipelineContext())] == rows


@pytest.mark.parametrize(
    "content",
    [
        "customer_name,amount\nAda,1\nZoë,\n",
        "\ufeffcustomer_name,amount\r\nAda,1\r\nZoë,NA",
        "customer_name,amount\rAda,1\rZoë,N/A\r",
        "\n\n Customer Name , AMOUNT \n\nAda, 1 \n,\n  \nZoë,NULL\n\n",
        "extra;amount;customer-name\nx,y;1;Ada\nz;\\N;Zoë\n",
        "customer_name\tamount\t\t\nAda\t1\t\t\nZoë\t\n",
        "Orders, by customer\nMarch\n\ncustomer_name|amount\nAda|1.0\nZoë|\n",
    ],
)
def test_untidy_files_give_the_same_records(read, content):
    assert read(content, Order) == ORDERS


@pytest.mark.parametrize("content", ["", "\n", "customer_name,amount"])
def test_a_file_without_rows(read, content):
    assert read(content, Order) == read(content) == []


def test_dicts_hold_text(read):
    assert read("a;b\nNA; 1,5 \n") == [{"a": "NA", "b": " 1,5 "}]
    assert read("a,b\nNA,\n", missing=["NA"], columns={"x": "a"}) == [{"x": None, "b": None}]
    assert read("x,y\n", header=False) == [{"1": "x", "2": "y"}]


@pytest.mark.parametrize(
    ("text", "annotation", "value"),
    [
        ("-12", int, -12),
        ("+007", int, 7),
        ("1e+05", int, 100_000),
        ("3.0", int, 3),
        ("9" * 30, int, int("9" * 30)),
        ("1,234,567", int, 1_234_567),
        ("1.234", float, 1.234),
        (" -1e-3", float, -0.001),
        ("inf", float, float("inf")),
        ("0.10", Decimal, Decimal("0.10")),
        ("TRUE", bool, True),
        ("no", bool, False),
        ("NA", str | None, "NA"),
        ("", str | None, None),
        ("", str, ""),
        (" a ", str, " a "),
        ("NA", float | None, None),
        ("NA", Size | None, Size.UNKNOWN),
        ("NULL", Size | None, None),
        ("2", Literal[1, 2], 2),
        ("2024-03-04", date, date(2024, 3, 4)),
        ("10:30", time, time(10, 30)),
        ("2024-03-04 10:30:00", datetime, datetime(2024, 3, 4, 10, 30)),
        ("2024-03-04T10:30:00Z", datetime, datetime(2024, 3, 4, 10, 30, tzinfo=UTC)),
        (
            "2024-03-04T10:30:00.5+02:00",
            datetime,
            datetime(2024, 3, 4, 10, 30, 0, 500_000, timezone(timedelta(hours=2))),
        ),
        ("0" * 31 + "1", UUID, UUID(int=1)),
    ],
)
def test_the_declared_type_governs(cell, text, annotation, value):
    assert repr(cell(text, annotation)) == repr(value)


@pytest.mark.parametrize(
    ("text", "annotation", "reason"),
    [
        ("3.5", int, "not a whole number"),
        ("1_000", int, "not a number"),
        ("1e999999999", int, "more than 4300 digits"),
        ("1e999", float, "too large"),
        ("1,234", float, "ambiguous. Set decimal="),
        ("1.000", int, "ambiguous. Set decimal="),
        ("1,5", float, "Check decimal="),
        ("", int, r"add `\| None`"),
        ("NA", datetime, r"add `\| None`"),
        ("maybe", bool, "expected true or false"),
        ("m", Size, "expected one of 's', 'NA'"),
        ("03/04/2024", date, "Set date_format="),
        ("2024-03-04 10:30", date, "time of day"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(cell, text, annotation, reason):
    with pytest.raises(RecordError, match=reason):
        cell(text, annotation)


def test_options_settle_what_is_ambiguous(cell):
    assert cell("1,5", float, ";") == 1.5
    assert cell("1.234,5", float, ";") == 1234.5
    with pytest.raises(RecordError, match="ambiguous"):
        cell("1.234", float, ";")
    assert cell("1.234", float, decimal=",") == cell("1,234", int, decimal=".") == 1234
    with pytest.raises(RecordError, match="not a number"):
        cell("1.5", float, decimal=",")
    assert cell("03/04/2024", date, date_format="%d/%m/%Y") == date(2024, 4, 3)
    assert cell("-999", int | None, missing=["-999"]) is cell("-", str | None, missing="-") is None


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_error_names_file_line_column_and_value(read, tmp_path, end):
    content = "Customer Name,Amount\n" + '"two\nlines",1\n' * 100_000 + "\nAda,lots\n"
    with pytest.raises(RecordError) as caught:
        read(content.replace("\n", end), Order)
    error, path = caught.value, str(tmp_path / "data.csv")
    assert (error.file, error.line, error.column, error.value) == (path, 200_003, "Amount", "lots")
    assert str(error) == f"{path}, line 200003, column 'Amount', value 'lots': this is not a number"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("customer_name,total\n", r"line 1: there is no column for 'amount'.*'total'\]"),
        ("customer_name,amount,Amount\n", "'amount' and 'Amount' both match"),
        ("customer_name,amount\nAda\n", "line 2: this row has 1 cells, but the first has 2"),
        ("customer_name,amount\nAda,1,5\n", "line 2: this row has 3 cells"),
        ('customer_name,amount\n"Ada,1\nZoë,2\n', "line 2: a quote opens"),
        ('customer_name,amount\n"Ada,1\n"Zoë",2\n', "line 2: a quote opens"),
        ("customer_name,amount\nZoë,1\n".encode("cp1252"), "at byte 23. Set encoding="),
        ("customer_name,amount\n".encode("utf-16"), "Set encoding="),
        ("customer_name,amount\n".encode("utf-16-le"), "Set encoding="),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(RecordError, match=message):
        read(content, Order)


def test_a_repeated_header_is_refused_for_dicts(read):
    with pytest.raises(RecordError, match="2 columns are called 'a'"):
        read("a,a\n1,2\n")


def test_large_records_are_read_up_to_the_limit(read):
    large = "x" * 3_000_000
    assert read(f"a\n{large}\n") == [{"a": large}]
    with pytest.raises(RecordError, match="line 2: this row is longer than 1000000 bytes"):
        read(f'a\n"{large}\n', max_record_size=1_000_000)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings(read, encoding):
    content = "customer_name,amount\nAda,1\nZoë,\n".encode(encoding)
    assert read(content, Order, encoding=encoding) == ORDERS


def test_columns_by_position_or_by_another_name(read):
    assert read("Ada,1\nZoë,\n", Order, header=False) == ORDERS
    assert read("who,amount\nAda,1\nZoë,\n", Order, columns={"customer_name": "Who"}) == ORDERS


class Point(NamedTuple):
    x: int
    y: int = 7


@dataclass(frozen=True, slots=True)
class Frozen:
    x: int
    y: int = 7


@dataclass(kw_only=True)
class Made:
    x: int
    tags: list[str] = field(default_factory=list)
    seen: bool = field(default=False, init=False)


@dataclass
class Checked:
    x: int
    scale: InitVar[int] = 10

    def __post_init__(self, scale):
        if self.x < 0:
            raise ValueError("negative")
        self.x *= scale


@dataclass
class OwnInit:
    x: int

    def __init__(self, x):
        self.x = x + 1


class OwnNew(Point):
    def __new__(cls, x):
        return super().__new__(cls, x, x)


@pytest.mark.parametrize("record", [Point, Frozen, Made, Checked, OwnInit, OwnNew])
def test_a_record_is_as_if_its_class_had_been_called(read, record):
    records = read("x\n1\n2\n", record)
    assert records == [record(x=1), record(x=2)]
    assert type(records[0]) is record


def test_each_record_gets_its_own_default(read):
    first, second = read("x\n1\n2\n", Made)
    assert first.tags is not second.tags


def test_a_validators_error_gets_its_line(read):
    with pytest.raises(RecordError, match="line 3: ValueError: negative"):
        read("x\n1\n-1\n", Checked)


def test_repeated_short_strings_are_shared(read):
    first, second = read("a\nrepeated\nrepeated\n")
    assert first["a"] is second["a"]


def test_each_file_is_a_partition(tmp_path):
    (tmp_path / "b.csv").write_text("y,x\n0,2\n")
    (tmp_path / "a.csv").write_text("x\n1\n")
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        archive.writestr("folder/c.csv", "x\n3\n")
        archive.writestr("__MACOSX/folder/._c.csv", "")
    builder, sink = PipelineBuilder(), ListSink()
    builder.add_source(CsvSource([tmp_path / "*.csv", tmp_path / "c.zip"], Point)).to(sink)
    PipelineRunner().run(builder)
    assert sink.items == [Point(1), Point(2, 0), Point(3)]


def test_files_are_looked_for_only_when_the_run_starts(tmp_path):
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        archive.writestr("a", "")
        archive.writestr("b", "")
    for name, error in [
        ("no.csv", FileNotFoundError),
        ("*.tsv", FileNotFoundError),
        ("two.zip", ValueError),
    ]:
        builder = PipelineBuilder()
        builder.add_source(CsvSource(tmp_path / name)).discard()
        with pytest.raises(error, match=name[1:]):
            PipelineRunner().run(builder)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["nope://key:secret@bucket/a.csv"], {}, r"^CsvSource\(\): .* storage called 'nope'$"),
        (["a.csv"], {"storage_options": {"key": "x"}}, "are for a URL"),
        ([[]], {}, "empty"),
        (["a.csv", int], {}, "must be a dataclass, NamedTuple"),
        (["a.csv", make_dataclass("Nested", [("tags", list[str])])], {}, "field 'tags'"),
        (["a.csv", Order], {"columns": {"nope": "x"}}, "columns= names 'nope'"),
        (["a.csv"], {"delimiter": "::"}, "one ASCII character"),
        (["a.csv"], {"decimal": ";"}, "decimal must be"),
        (["a.csv"], {"encoding": "nope"}, "unknown encoding"),
    ],
)
def test_bad_options_are_refused_when_given(arguments, options, message):
    with pytest.raises((TypeError, ValueError, LookupError), match=message):
        CsvSource(*arguments, **options)


def test_a_file_that_two_delimiters_fit_is_not_guessed_at(read):
    content = "Datum;Betrag, EUR\n1.1.2024;3,50\n"
    with pytest.raises(RecordError, match="Set delimiter="):
        read(content)
    assert read(content, delimiter=";") == [{"Datum": "1.1.2024", "Betrag, EUR": "3,50"}]
    assert read('1,"a;b"\n', header=False) == [{"1": "1", "2": "a;b"}]
