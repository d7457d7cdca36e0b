"""A column of times as numbers: dates, clock times and durations count in seconds."""

import re
from typing import NamedTuple

import numpy as np

from jaxsr.errors import InputError
from jaxsr.io.cells import MISSING, numbers

DAY = 86_400
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_LAST = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(?!\d),?")
# Each of these starts a cell, and a time of day may follow it.
DATE = re.compile(
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_YEAR_LAST.pattern}"
    rf"|\d\d?\.?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}",
    re.I,
)
CLOCK = re.compile(
    r"(?P<sign>-)?((?P<days>\d+) ?(days?|d),? )?(?P<fields>\d+(:[0-5]\d){1,2})"
    r"(?P<fraction>[.,]\d+)?( ?(?P<half>[ap])\.?m\.?)?",
    re.I,
)
_IN_MINUTES = re.compile(r"(?<![:a-z])m+:ss|(?<![:a-z])min(ute)?s?\b", re.I)
_ZONE = re.compile(r":\d\d([.,]\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$")


class Times(NamedTuple):
    t: np.ndarray  # NaN in an empty cell
    kind: str  # "numbers", "durations", "clock times" (which are under a day) or "dates"


def read_times(name: str, cells: np.ndarray) -> Times:
    """Numbers as they are, and all else in seconds. Dates count from the earliest."""
    if cells.dtype.kind == "m":
        return Times(cells / np.timedelta64(1, "s"), "durations")
    if holds_dates(cells):
        dates = _dates(name, cells)
        return Times(_since_earliest(dates, dates), "dates")
    if cells.dtype.kind in "OUT" and any(":" in str(cell) for cell in cells.tolist()):
        t = np.array([_duration(name, text, row) for row, text in enumerate(_texts(cells))])
        return Times(t, "clock times" if np.nanmax(t) < DAY else "durations")
    return Times(numbers(name, cells), "numbers")


def read_times_beside(name: str, cells: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Further times, such as the runs' starts, on the scale of a `table`'s column of times."""
    if not holds_dates(cells):
        return read_times(name, cells).t
    if not holds_dates(table):
        raise InputError(f"initial gives {name!r} as a date, but the table does not")
    # Read together, the two agree on which number is the day, and on having a time zone.
    dates = _dates(name, np.array([*_texts(table), *_texts(cells)]))
    return _since_earliest(dates[len(table) :], dates[: len(table)])


def holds_dates(cells: np.ndarray) -> bool:
    """Whether the first cell that is not empty is a date."""
    if cells.dtype.kind not in "OUT":
        return cells.dtype.kind == "M" and len(cells) > 0
    texts = (str(cell).strip() for cell in cells)
    return bool(DATE.match(next((text for text in texts if text.lower() not in MISSING), "")))


def past_midnight(t: np.ndarray) -> np.ndarray:
    """One run's times of day, counted on through each midnight that they evidently pass."""
    steps = np.diff(t)
    # The step over midnight is like the others. A new run that starts its clock again is not.
    midnights = (steps < -DAY / 2) & (steps + DAY <= 3 * steps.max(initial=0))
    return t + DAY * np.append(0, np.cumsum(midnights))


def _texts(cells: np.ndarray) -> list[str]:
    """The cells as text, with "" for an empty one."""
    texts = (str(cell).strip() for cell in np.asarray(cells))
    return ["" if text.lower() in MISSING else text for text in texts]


def _duration(name: str, text: str, row: int) -> float:
    """Seconds. Two fields are hours and minutes, as in a spreadsheet, unless something says not."""
    if text in ("", "0"):
        return 0.0 if text else np.nan
    if not (clock := CLOCK.fullmatch(text)):
        raise InputError(
            f"column {name!r} has {text!r} in data row {row + 1}, which is no time like 0:05:00"
        )
    fields = [int(field) for field in clock["fields"].split(":")]
    if len(fields) == 2:
        in_minutes = not clock["half"] and (clock["fraction"] or _IN_MINUTES.search(name))
        fields = [0, *fields] if in_minutes else [*fields, 0]
    hours, minutes, seconds = fields
    if clock["half"]:
        hours = hours % 12 + 12 * (clock["half"].lower() == "p")
    fraction = float((clock["fraction"] or "0").replace(",", "."))
    within_day = 3600 * hours + 60 * minutes + seconds + fraction
    sign = -1 if clock["sign"] else 1
    # Python writes minus five minutes as "-1 day, 23:55:00".
    return sign * DAY * int(clock["days"]) + within_day if clock["days"] else sign * within_day


def _dates(name: str, cells: np.ndarray) -> np.ndarray:
    """The dates as datetime64, in UTC if they have a time zone."""
    if cells.dtype.kind == "M":
        return cells
    import pandas as pd

    written = _texts(cells)
    if len({bool(_ZONE.search(text)) for text in written if ":" in text}) > 1:
        raise InputError(f"some dates of {name!r} have a time zone; give one to all or to none")
    texts = np.array(_year_first(name, written), object)
    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if (dates.isna() & (texts != "")).any():
        whole = [text if DATE.match(text) else "" for text in texts]
        dates = pd.to_datetime(whole, format="mixed", utc=True, errors="coerce")
    for row in np.flatnonzero(dates.isna() & (texts != "")):
        raise InputError(f"column {name!r} has a bad date: {written[row]!r} in data row {row + 1}")
    return dates.tz_localize(None).to_numpy()


def _year_first(name: str, texts: list[str]) -> list[str]:
    """The texts with each date such as 17.03.2026 or 3/17/26 rewritten as 2026-03-17."""
    found = {text: date for text in texts if (date := _YEAR_LAST.match(text))}
    if not found:
        return texts
    firsts = {int(date[1]) for date in found.values()}
    seconds = {int(date[3]) for date in found.values()}
    example = next(iter(found))
    # Nobody writes the month first with points.
    day_first = max(seconds) <= 12 and (max(firsts) > 12 or found[example][2] == ".")
    one_day = len(firsts) == len(seconds) == 1 and len(found) == len({*texts} - {""})
    one_day = one_day and len({date[4] for date in found.values()}) == 1
    if not (day_first or one_day or max(seconds) > 12):
        raise InputError(
            f"column {name!r} has dates such as {example!r}, whose first number could be the day "
            "or the month; write them year first, as in 2026-03-17"
        )

    def rewritten(date: re.Match[str]) -> str:
        day, month = (date[1], date[3]) if day_first else (date[3], date[1])
        year = date[4] if len(date[4]) == 4 else ("20" if date[4] < "69" else "19") + date[4]
        return f"{year}-{month:0>2}-{day:0>2}{date.string[date.end() :]}"

    return [rewritten(found[text]) if text in found else text for text in texts]


def _since_earliest(dates: np.ndarray, reference: np.ndarray) -> np.ndarray:
    known = reference[~np.isnat(reference)]
    if not len(known):
        return np.full(len(dates), np.nan)
    return (dates - known.min()) / np.timedelta64(1, "s")
