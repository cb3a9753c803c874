"""Dates and times as people write them, where that can mean only one thing."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3])
} | {"sept": 9}

_DAY, _NAME, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>\d{4})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
_ORDINAL = r"(?:st|nd|rd|th|\.)?"
_DATES = [
    re.compile(pattern + r"(?:(?:t|,?\s+(?:at\s+)?)(?P<time>\d.*))?", re.ASCII | re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark){_DAY}",
        rf"{_DAY}\. ?(?P<month>\d\d?)\. ?{_YEAR}",
        rf"{_WEEKDAY}{_DAY}{_ORDINAL}[-/ ]*{_NAME},?[-/ ]*{_YEAR}",
        rf"{_WEEKDAY}{_NAME}[-/ ]*{_DAY}{_ORDINAL}(?:,\s*|[-/ ]+){_YEAR}",
        rf"{_YEAR}[-/ ]{_NAME}[-/ ]{_DAY}",
    )
]
_AMBIGUOUS = re.compile(r"\d\d?[-/]\d\d?[-/]\d{2,4}\b|\d\d?[-/. ]\w+[-/. ]\d\d\b", re.ASCII)
# `fromisoformat` takes more, and would read `1710121234` as a date, or `09.30` as nine o'clock.
_CLOCK = r"\d\d(?:(?P<colon>:?)\d\d(?:(?P=colon)\d\d(?:[.,]\d+)?)?)?(?:Z|[-+][\d:.]+)?"
_ISO_TIME = re.compile(f"T?{_CLOCK}", re.ASCII)
_ISO_DATE = re.compile(rf"\d{{4}}(?:-\d\d-\d\d|\d{{4}}|-?W\d\d-?\d)(?:[T ]{_CLOCK})?", re.ASCII)
_LONGEST = 100
_TIME = re.compile(
    r"(?P<hour>\d\d?)(?P<rest>(?::\d\d(?::\d\d(?:[.,]\d+)?)?)?)\s*+(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*+(?P<utc>z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?",
    re.ASCII | re.IGNORECASE,
)


def read_datetime(text: str, date_format: str | None) -> datetime:
    """Read a date, perhaps with a time. Raises `ValueError` with the reason if it cannot."""
    if len(text) > _LONGEST:
        raise ValueError("this is too long to be a date")
    if date_format is not None:
        with suppress(ValueError):
            return datetime.strptime(text, date_format)
    if _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    # With a format of the user's, another order of day and month must not be guessed at.
    match = next(filter(None, (each.fullmatch(text) for each in _DATES)), None)
    if match and date_format is None:
        month = match["month"].lower()
        number = int(month) if month.isdigit() else _MONTH_NUMBERS.get(month)
        if number is not None:
            day = date(int(match["year"]), number, int(match["day"]))
            return datetime.combine(day, read_time(match["time"]) if match["time"] else time())
    if date_format is not None:
        raise ValueError(f"this is not a date in ISO format or {date_format!r}")
    if _AMBIGUOUS.match(text):
        raise ValueError(
            "the order of day, month and year is ambiguous in this form. Set date_format=, such as "
            "'%d/%m/%Y' or '%m/%d/%Y'"
        )
    raise ValueError("this is not a date in ISO format or another known one. Set date_format=")


def read_time(text: str) -> time:
    """Read a time of day. Raises `ValueError` with the reason if it cannot."""
    if _ISO_TIME.fullmatch(text):
        return time.fromisoformat(text)
    match = _TIME.fullmatch(text)
    if match and (match["half"] or ":" in match["rest"]):
        hour, half = int(match["hour"]), (match["half"] or "").lower()
        if not half or 1 <= hour <= 12:
            hour = hour % 12 + 12 * (half == "p") if half else hour
            read = time.fromisoformat(f"{hour:02}{match['rest']}{match['offset'] or ''}")
            return read.replace(tzinfo=UTC) if match["utc"] and not match["offset"] else read
    raise ValueError("this is not a time in ISO format, or as in 9:05 or 9:05 PM")
