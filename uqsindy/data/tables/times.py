"""Read a column of dates or clock times: every usual format is tried, and those that fit must agree."""

import datetime
import re

import numpy as np
import pandas as pd

from ...errors import DataError
from . import cells

# Any punctuation may stand for the slashes.
_DATE_FORMATS = (
    *("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%Y/%m", "%m/%Y"),
    *("%d/%b/%Y", "%b/%d/%Y", "%d/%b/%y", "%b/%d/%y", "%Y/%b/%d", "%b/%Y", "%Y/%b"),
)
_PACKED_DATES = ("%Y%m", "%y%m%d", "%Y%j", "%Y%m%d", "%d%m%Y", "%m%d%Y", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
_PACKED_CLOCKS = ("%H%M", "%H%M%S")
_SAMPLE = 1000  # cells, enough to tell dates from numbers
_DATE_AND_CLOCK = r"(?i)^(.*?)(?:(?:^|[T ,]+)(\d\d?(?::\d\d| ?[ap]\.?m\b).*))?$"
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?"
_DURATION = r"(?:\d+ days?,? )?\d+:\d\d:\d\d(?:\.\d+)?"
TIME_START = re.compile(rf"(?i)\s*{_WEEKDAY}(?:[-+−.,]*|(?:{_MONTHS})[a-z]*\W*)\d")


def holds_dates(column: pd.Series) -> bool:
    """Whether a column of times is made of dates or durations rather than numbers."""
    if cells.is_typed(column):
        return column.dtype.kind not in "biufc"
    sample = [cell for cell in cells.as_text(column.iloc[:50]) if cell]
    return 2 * sum(map(cells.is_number, sample)) < len(sample)


def check_not_packed_dates(t: np.ndarray, column: pd.Series) -> None:
    """As numbers, 20240131 and 20240201 would lie 70 apart, and 0950 and 1000 would lie 50 apart."""
    if not np.isfinite(t).all() or (t % 1 != 0).any() or np.ptp(t // 100) == 0:
        return
    text = cells.as_labels(column.iloc[:: 1 + len(column) // _SAMPLE])
    forms = [*_PACKED_DATES, *(_PACKED_CLOCKS if text.str.match(r"0\d").any() else ())]
    forms = [form for form in forms if text.str.len().between(_width(form) - 1, _width(form)).all()]
    if forms := [form for form in forms if _parse(text, form).dt.year.between(1900, 2100).all()]:
        reason = f"which seems to be a date or a clock time. {_ask_for(forms)}. If not, subtract the first time."
        cells.refuse(t > 0, column, reason)


def read_dates(column: pd.Series, date_format: str | None, series: list[np.ndarray]) -> np.ndarray:
    """The column as datetime64, or as timedelta64 if it gives no day. `series` labels rows that follow each other."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "m" or all(isinstance(cell, datetime.timedelta) for cell in column):
        return pd.to_timedelta(column).to_numpy()
    if column.dtype.kind == "M" or all(isinstance(cell, datetime.date) for cell in column):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy()
    text = cells.as_text(cells.as_labels(column))
    try:
        if date_format is not None and not re.search("%|ISO8601", date_format):
            raise ValueError("it has no field such as %d")
        readings = _readings(text, date_format)
    except (ValueError, TypeError, re.error) as error:
        raise DataError(f'{date_format=} is not a format: {error}. Write it as in "%d/%m/%Y %H:%M".') from None
    best = max(readings.values(), key=pd.Series.count)
    cause = f"does not fit {date_format!r}" if date_format else "is neither a number nor a date like the others"
    cells.refuse(best.isna(), text, f'which {cause}. Correct it, or pass its form, as in date_format="%d/%m/%Y %H:%M".')
    forms = [form for form, times in readings.items() if times.notna().all()]
    for form in forms:
        reason = f"where the day, the month and the year could stand in several orders. {_ask_for(forms)}."
        cells.refuse(readings[form] != best, text, reason)
    if "%y" in forms[0]:
        best = _in_nearest_centuries(best, text)
    # Without a year the calendar starts again, and without a day the clock does, unless it counts past 24 hours.
    if not re.search("%[YyGFcx]|ISO", forms[0]) and (best.dtype.kind == "M" or best.max() < pd.Timedelta(days=1)):
        reason = (
            "which is earlier than the row before, so the times may pass midnight or the new year. Add the full "
            "dates. If they do not, sort the rows, or name the column that tells runs apart in run=."
        )
        cells.refuse(best.groupby(series).diff() < pd.Timedelta(0), text, reason)
    return best.to_numpy()


def _readings(text: pd.Series, stated: str | None) -> dict[str, pd.Series]:
    """The times under each format that is worth trying, with NaT where it fails."""
    if stated is not None and re.search("%[HIMSTXc]|ISO8601", stated):
        dates = _parse(text, stated.replace("%H", "%I") if "%p" in stated else stated)  # %H ignores pm
        return {stated: dates if re.search("%[^HIMSfpXT]|ISO8601", stated) else dates - dates.dt.normalize()}
    if stated is None and text.str.fullmatch(_DURATION).all():
        return {"%H:%M:%S": pd.to_timedelta(text, errors="coerce")}
    if stated is None and (dates := _parse(text, "ISO8601")).notna().all():
        return {"ISO8601": dates}
    day, clock = (part.fillna("") for _, part in text.str.extract(_DATE_AND_CLOCK).items())
    clock = clock.str.replace(r"(?:GMT|UTC)(?=[+-])", "", regex=True)  # pandas takes GMT+1 for an hour behind
    since_midnight = _parse("2000-01-01 " + clock, "mixed") - pd.Timestamp("2000-01-01")
    if stated is not None:
        return {stated: _parse(day, stated) + since_midnight}
    if (day == "").all():  # 12:30 alone could be hours or minutes
        return {"%I:%M %p": since_midnight.where(clock.str.contains(r"(?i)[ap]\.?m|:.*:"))}
    fields, mark = day.map({cell: _date_fields(cell) for cell in day.unique()}), re.search(r"\W+|$", day.iloc[0])
    return {form.replace("/", mark[0] if mark else ""): _parse(fields, form) + since_midnight for form in _DATE_FORMATS}


def _date_fields(day: str) -> str:
    """A date's fields between slashes: "Fri, January 5th, 2024" gives Jan/5/2024."""
    day = re.sub(rf"(?i)^{_WEEKDAY}|(?<=\d)(?:st|nd|rd|th)\b", "", day)
    return "/".join(re.findall(r"\d+|[^\W\d]+", re.sub(rf"(?i)({_MONTHS})[a-z]*", r"\1", day)))


def _in_nearest_centuries(dates: pd.Series, text: pd.Series) -> pd.Series:
    """Years of two digits, so that 68 stays next to 69, where `strptime` would put them 99 years apart."""
    years = np.unique(dates.dt.year)
    gaps = np.diff(years, append=years[0] + 100)
    moved = dates.mask(dates.dt.year > years[gaps.argmax()], dates - pd.DateOffset(years=100))
    reason = "and the years span too long to tell its century. Write them in a format with four digits."
    cells.refuse((moved.dt.year > moved.dt.year.min() + 50), text, reason)
    return moved


def _parse(text: pd.Series, form: str) -> pd.Series:
    if re.fullmatch("(%[YymdjHMS])+", form):  # packed into numbers, from which a spreadsheet takes the leading zeros
        text = text.str.zfill(_width(form))
    return pd.to_datetime(text, format=form, utc=True, errors="coerce").dt.tz_localize(None)


def _width(form: str) -> int:
    return len(f"{pd.Timestamp(0):{form}}")


def _ask_for(forms: list[str]) -> str:
    return f"Pass date_format={' or '.join(map(repr, forms))}"
