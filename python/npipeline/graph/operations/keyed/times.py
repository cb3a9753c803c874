"""The times that the core does not read itself, the errors about times, and where windows lie."""

import math
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from npipeline.model.errors import LateItemError, abbreviate
from npipeline.model.options import to_microseconds
from npipeline.model.windows import Session, Window

_NAIVE_EPOCH = datetime(1970, 1, 1)
_EPOCH = _NAIVE_EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_HOUR = 3_600_000_000


class Calendar(NamedTuple):
    """How to make the bounds of windows."""

    localize: Callable[[datetime], datetime] | None
    naive_epoch: datetime = _NAIVE_EPOCH
    aware_epoch: datetime = _EPOCH


class Grid(NamedTuple):
    """Windows of `size` panes that start every `step` panes."""

    pane: int
    size: int
    step: int
    offset: int
    instant_of: Any


def zone_of(window: Window | None) -> Any:
    """Give a window's `tzinfo`, if it has one."""
    return getattr(window, "tz", None)


def describe_window(window: Window) -> str:
    """Give the same text for the same windows, however they were written."""
    if isinstance(window, Session):
        return f"gap={to_microseconds(window.gap) / 1e6}"
    spans = {"size": window.size, "step": window.step, "offset": window.offset}
    parts = [f"{name}={to_microseconds(span) / 1e6}" for name, span in spans.items()]
    if zone := zone_of(window):
        seasons = (datetime(2020, month, 15, tzinfo=UTC).astimezone(zone) for month in (1, 7))
        parts.append("tz=" + "/".join(each.strftime("%z") for each in seasons))
    return ", ".join(parts)


def calendar_of(window: Window | None) -> Calendar:
    """Give the calendar of a window's zone."""
    zone = zone_of(window)
    return Calendar(partial(_localized, zone) if zone else None)


def _localized(zone: tzinfo, moment: datetime) -> datetime:
    local = moment.astimezone(zone)
    # In one zone, Python takes the two hours that the clocks show twice for equal.
    return local.astimezone(timezone(local.utcoffset() or timedelta())) if local.fold else local


def layout_of(window: Window | None) -> Grid | int | None:
    """Give a window's grid, or a session's gap."""
    if window is None or isinstance(window, Session):
        return None if window is None else to_microseconds(window.gap)
    size, step, offset = map(to_microseconds, (window.size, window.step, window.offset))
    pane, zone = math.gcd(size, step), zone_of(window)
    instant_of = partial(_instant_of, zone) if zone else None
    if zone and _HOUR % step == 0 and size < 24 * _HOUR:
        samples = (datetime(year, month, 15) for year in range(1970, 2040) for month in (1, 7))
        shifts = {zone.utcoffset(each) // _MICROSECOND % step for each in samples}
        # Where the clocks change only by whole steps, such windows keep their length.
        if len(shifts) == 1:
            offset, instant_of = offset - shifts.pop(), None
    return Grid(pane, size // pane, step // pane, offset % step, instant_of)


def _instant_of(zone: tzinfo, wall: int) -> int:
    """Give the first instant at which a zone's clocks show this time, or have passed it."""

    def shown(instant: int) -> int:
        local = (_EPOCH + instant * _MICROSECOND).astimezone(zone)
        return (local.replace(tzinfo=None) - _NAIVE_EPOCH) // _MICROSECOND

    # Only conversions from UTC, which every kind of zone gets right.
    guesses = [wall - (shown(near) - near) for near in (wall - 24 * _HOUR, wall + 24 * _HOUR)]
    if exact := [guess for guess in guesses if shown(guess) == wall]:
        return min(exact)
    before, after = sorted(guesses)
    while after - before > 1:
        middle = (before + after) // 2
        before, after = (middle, after) if shown(middle) < wall else (before, middle)
    return after


class Timekeeper:
    """Serves one node's native reader of times."""

    def __init__(self, lateness: int | None, has_zone: bool) -> None:
        self._lateness = lateness or 0
        self._has_zone = has_zone

    def read(self, value: object, was_naive: bool | None) -> tuple[int, bool, object]:
        """Give a time's microseconds, whether it is naive, and any zone that has a fixed offset."""
        moment = _as_datetime(value)
        offset = moment.utcoffset()
        if offset is None and self._has_zone:
            raise TypeError(
                f"the time {value} is naive, so tz= cannot place it. If it is local already, "
                "leave tz= out"
            )
        if was_naive is not None and was_naive != (offset is None):
            this, earlier = ("naive", "aware") if offset is None else ("aware", "naive")
            raise TypeError(
                f"the time {value} is {this}, but earlier ones were {earlier}. Dates count as "
                "naive, and epoch seconds as aware"
            )
        wall = (moment.replace(tzinfo=None) - _NAIVE_EPOCH) // _MICROSECOND
        shift = (offset or timedelta()) // _MICROSECOND
        fixed = (moment.tzinfo, shift) if isinstance(moment.tzinfo, timezone) else None
        return wall - shift, offset is None, fixed

    def late(self, instant: int, newest: int, is_naive: bool) -> LateItemError:
        """Give the error for an item whose window has closed."""
        moment = (_NAIVE_EPOCH if is_naive else _EPOCH) + instant * _MICROSECOND
        return LateItemError(
            moment, max(newest - instant, 0) * _MICROSECOND, self._lateness * _MICROSECOND
        )


def _as_datetime(value: Any) -> datetime:
    is_number = isinstance(value, Real) or type(value).__name__ == "Decimal"
    if isinstance(value, bool) or not (is_number or isinstance(value, date)):
        hint = ". Parse it first" if isinstance(value, str) else ""
        raise TypeError(
            "an item's time must be a datetime, a date or seconds since the Unix epoch, "
            f"got {abbreviate(value)}{hint}"
        )
    if isinstance(value, datetime):
        moment = value
    elif isinstance(value, date):
        moment = datetime.combine(value, time())
    elif math.isfinite(value) and -6e10 < value < 2.5e11:
        moment = _EPOCH + timedelta(seconds=float(value))
    else:
        raise ValueError(f"{value} is no time in seconds since the Unix epoch. Is it milliseconds?")
    # The bounds of its windows must be datetimes too. This also refuses pandas's NaT.
    if not 100 <= moment.year < 9900:
        raise ValueError(f"an item's time must be in the years 100 to 9899, got {value}")
    return moment
