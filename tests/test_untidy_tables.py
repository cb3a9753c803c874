"""What people type into a table means the same in CSV and in a sheet."""

import csv
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal

import openpyxl
import pytest
from files import CSV, EXCEL, name_of, read
from npipeline import RecordError


@pytest.fixture(params=[CSV, EXCEL], ids=name_of)
def table(request, tmp_path):
    path = tmp_path / request.param.name

    def table(rows, record=None, **options):
        if request.param is CSV:
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file, delimiter="\t").writerows(rows)
        else:
            workbook = openpyxl.Workbook()
            for row in rows:
                workbook.active.append(row)
            workbook.save(path)
        return read(request.param.source(path, record, **options))

    return table


@pytest.fixture
def cell(table):
    def cell(text, annotation, **options):
        record = make_dataclass("Record", [("id", int), ("value", annotation)])
        return table([["id", "value"], ["1", text]], record, **options)[0].value

    return cell


@dataclass
class Order:
    customer_name: str
    amount: int | None


def test_titles_blank_rows_and_spaces_make_no_difference(table):
    rows = [["Orders in March"], [], ["", " Customer Name ", "AMOUNT ", "Note"]]
    rows += [["", "Ada", " 1 ", "x"], ["", "", "", ""], [], ["", "NA", "N/A", ""]]
    assert table(rows, Order) == [Order("Ada", 1), Order("NA", None)]


MARCH_4 = date(2024, 3, 4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("TRUE", True),
        ("no", False),
        ("1e+05", 100_000),
        ("3.0", 3),
        ("1,5", 1.5),
        ("-1\xa0234,5", -1234.5),
        ("1'234'567", 1_234_567),
        ("20240304", MARCH_4),
        ("1.234,50", Decimal("1234.50")),
        ("1,234.50", Decimal("1234.50")),
        *((each, MARCH_4) for each in ("2024-03-04", "2024/03/04", "2024/3/4", "04.03.2024")),
        *((each, MARCH_4) for each in ("4 March 2024", "Mar 4, 2024", "04-MAR-2024", "4.3.2024")),
        ("Monday, March 4th, 2024", MARCH_4),
        ("2024-03-04 05:06", datetime(2024, 3, 4, 5, 6)),
        ("2024-03-04T05:06:07Z", datetime(2024, 3, 4, 5, 6, 7, tzinfo=UTC)),
        ("2024-03-04 05:06:07 UTC", datetime(2024, 3, 4, 5, 6, 7, tzinfo=UTC)),
        ("04.03.2024 17:06", datetime(2024, 3, 4, 17, 6)),
        ("Mar 4, 2024 12:06 AM", datetime(2024, 3, 4, 0, 6)),
        ("9:05 pm", time(21, 5)),
    ],
)
def test_a_spelling_with_one_meaning_is_read(cell, text, expected):
    value = cell(text, type(expected))
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize("text", ["", "NA", "N/A", "n/a", "NULL", "\\N"])
def test_a_marker_is_none_except_in_text(cell, text):
    assert cell(text, date | None) is None
    assert cell(text, str | None) == (text or None)


@pytest.mark.parametrize(
    ("text", "annotation", "option", "expected"),
    [
        ("1,234", float, {"decimal": ","}, 1.234),
        ("1,234", int, {"decimal": "."}, 1234),
        ("1.234", int, {"decimal": ","}, 1234),
        ("03/04/2024", date, {"date_format": "%m/%d/%Y"}, MARCH_4),
        ("25/12/2024", date, {"date_format": "%d/%m/%Y"}, date(2024, 12, 25)),
        ("04.03.24", date, {"date_format": "%d.%m.%y"}, MARCH_4),
    ],
)
def test_an_ambiguous_one_names_the_option_that_settles_it(
    cell, text, annotation, option, expected
):
    with pytest.raises(RecordError, match=f"line 2, column 'value'.*ambiguous.*Set {min(option)}="):
        cell(text, annotation)
    assert cell(text, annotation, **option) == expected


@pytest.mark.parametrize(
    ("text", "annotation"),
    [
        ("3.5", int),
        ("31.02.2024", date),
        ("4 Marsh 2024", date),
        ("13:05 pm", time),
        ("", int),
        *[
            (each, datetime)
            for each in (
                "1701011200000",
                "2024-03-04 10.30",
                "2024-03-04+02:00",
                "2024-02-30T00:00:00",
            )
        ],
        *[(each, time) for each in ("09.30", "09:30.5", "20240304", "1" + " " * 30_000 + "x")],
        ("1710121234", date),
    ],
    ids=lambda each: str(each)[:20],
)
def test_one_with_no_meaning_is_refused(cell, text, annotation):
    with pytest.raises(RecordError, match="line 2, column 'value'"):
        cell(text, annotation)


def test_without_a_header_fields_take_the_columns_in_order(table):
    assert table([["Ada", "1"]], Order, header=False) == [Order("Ada", 1)]
    assert table([["Ada", "1"]], header=False) == [{"1": "Ada", "2": "1"}]


def test_a_dict_loses_no_value_under_a_title(table):
    with pytest.raises(RecordError, match="title, give a record class"):
        table([["Orders"], ["name", "amount"], ["Ada", "1"]])


def test_a_number_may_be_the_marker(table):
    rows = [["customer_name", "amount"], ["Ada", -999]]
    assert table(rows, Order, missing=["-999"]) == [Order("Ada", None)]
    assert table(rows, missing=["-999"]) == [{"customer_name": "Ada", "amount": None}]


def test_the_header_is_the_row_that_names_the_most_fields(table):
    record = make_dataclass("Person", [("name", str), ("age", int | None, None)])
    assert table([["Name", "Staff"], ["name", "age"], ["Ada", "3"]], record) == [record("Ada", 3)]
    with pytest.raises(RecordError, match=r"line 2.*The columns are \['customer', 'amount'\]"):
        table([["Report"], ["customer", "amount"]], Order)


@pytest.mark.parametrize(
    ("text", "annotation", "expected"),
    [
        ("3", int | float, 3),
        ("3.5", int | float, 3.5),
        ("2024-03-04", date | datetime, MARCH_4),
        ("2024-03-04 05:00", date | datetime, datetime(2024, 3, 4, 5)),
    ],
)
def test_a_union_takes_the_first_type_that_loses_nothing(cell, text, annotation, expected):
    assert repr(cell(text, annotation)) == repr(expected)


def test_several_columns_without_a_header_go_by_their_numbers(table):
    (row,) = table([["a", "", "b", "", "c"], ["1", "", "2", "note", "3"]])
    assert (list(row), row["4"]) == (["a", "2", "b", "4", "c"], "note")
