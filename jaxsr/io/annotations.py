"""The lines among and below a file's rows that are no data: comments, summaries and notes."""

import re

import numpy as np
import pandas as pd

from jaxsr.data.steps import stretches
from jaxsr.io.cells import ALMOST_A_NUMBER, MISSING
from jaxsr.io.layout import is_empty, is_value

_COMMENT = re.compile(r"^ *\"?#.*", re.M)
_SUMMARY = re.compile(
    r"(?=[a-z%]|95)(?![a-z]\d)((grand|sub|overall|column) ?-?)?(?:"
    r"(?P<mean>means?|averages?|avg|mittelwert|moyenne)|(?P<sum>totals?|sum|summe|gesamt)"
    r"|(?P<extreme>(min|max)(imum)?)|median|s\.?[de]\.?m?|std"
    r"|(st|std|standard)\.? ?(dev|err)[a-z.]*"
    r"|%? ?(cv|rsd)( ?%)?|var(iance)?|count|range|n|95 ?% ?ci"
    r")( ?(±|\+/-) ?\w+| values?| of .*)?[.:]? ?([(\[].*[)\]]|,? n ?= ?\d+)?:?",
    re.I,
)
# A label such as `mean of A` or `Average rate` marks a summary only if its numbers bear that out.
_MENTION = re.compile(r"\b(?:(?P<mean>mean|average|avg)|(?P<sum>total|sum))\b(?P<extreme>)", re.I)
# A summary agrees with its rows to this share, since it is often rounded.
ROUNDING = 0.02
FEWEST_SUMMED = 5  # rows; in fewer, such as 1, 2, 3, 6, the last is the sum by chance
LOOK = 200  # rows, to tell the columns of numbers from those of labels
_EMPTY, _VALUE, _WORD = range(3)


def without_comments(body: str, separator: str, width: int) -> tuple[str, int]:
    """The text with each line that starts with # made empty, and how many those are.

    A row may start with # too: with a spreadsheet's #N/A, or with labels such as #1, #2, ...
    """
    if "#" not in body:
        return body, 0
    starts = {}
    quotes = end = 0
    for comment in _COMMENT.finditer(body):
        quotes += body.count('"', end, comment.start())
        end = comment.start()
        if quotes % 2 == 0:  # or else the line continues a quoted cell
            starts[comment.start()] = comment[0]
            end = comment.end()
    lines = list(starts.values())
    cells = {line: line.split(None if separator == " " else separator) for line in lines}
    row_like = [line for line in lines if len(cells[line]) >= width > 1]
    row_like = [line for line in row_like if not line.lstrip(' "').startswith("# ")]
    are_labels = 2 * len(row_like) > body.strip().count("\n")
    rows = {line for line in lines if cells[line][0].strip(' "').lower() in MISSING}
    rows |= {line for line in row_like if are_labels}
    comments = {start for start, line in starts.items() if line not in rows}
    return _COMMENT.sub(lambda line: "" if line.start() in comments else line[0], body), len(
        comments
    )


def annotation_rows(frame: pd.DataFrame, header: list[str]) -> dict[str, np.ndarray]:
    """For each reason, which of a frame's rows are no data. Its columns are numbered from 0."""
    texts = {p: _texts(column) for p, column in frame.items() if column.dtype.kind not in "biuf"}
    if not texts or frame.empty:
        return {"summary rows": _unlabelled_total(frame)}
    filled = frame.notna().to_numpy()

    def kinds(row: int) -> np.ndarray:
        found = np.where(filled[row], _VALUE, _EMPTY)
        found[list(texts)] = [_kind(cells[row]) for cells in texts.values()]
        return found

    first_rows = np.array([kinds(row) for row in range(min(len(frame), LOOK))])
    first_rows = first_rows[(first_rows == _VALUE).any(axis=1)]
    if not len(first_rows):
        return {}
    numeric = (first_rows == _VALUE).sum(axis=0) > (first_rows == _WORD).sum(axis=0)
    # Many summaries under few rows must not make a column of numbers look like one of labels.
    numeric |= (first_rows[:3] == _VALUE).all(axis=0)

    headers = np.ones(len(frame), bool)
    for place, name in enumerate(header):
        headers &= texts[place] == name if place in texts else ~filled[:, place] & (not name)
    summaries = _summaries(frame, texts, numeric)
    notes = np.zeros(len(frame), bool)
    for row in reversed(range(1, len(frame))):
        if headers[row] or summaries[row] or (kinds(row) == _EMPTY).all():
            continue
        if not _is_note(row, texts, kinds(row), numeric):
            break
        notes[row] = True
    return {"repeated headers": headers, "summary rows": summaries, "below the table": notes}


def _texts(column: pd.Series) -> np.ndarray:
    return column.astype(str).where(column.notna(), "").str.strip().to_numpy(object)


def _kind(cell: str) -> int:
    if is_empty(cell):
        return _EMPTY
    return _VALUE if is_value(cell) or cell.lower() in ("true", "false", "inf", "-inf") else _WORD


def _is_note(
    row: int, texts: dict[int, np.ndarray], kinds: np.ndarray, numeric: np.ndarray
) -> bool:
    """Whether a row that nothing but notes follows is one too."""
    place = int(np.argmax(kinds != _EMPTY))
    if kinds[place] == _VALUE:
        return False
    first = texts[place][row]
    values = (kinds == _VALUE)[numeric]
    if numeric[place]:
        # A mistyped number is still a row of data, and gets an error that names it.
        is_full = values.sum() == numeric.sum() - 1 > 0
        return not (
            is_full and (first[0].isdigit() or ALMOST_A_NUMBER.fullmatch(first.split()[-1]))
        )
    above = texts[place][max(row - LOOK, 0) : row]
    # Where labels name groups of rows, `Temperature,25` is no group of its own.
    is_key = "" not in above and first not in above and 2 * len({*above}) <= len(above)
    if first.endswith(":") or is_key:
        return not values.all()
    # Text in a column of labels is a note if it is longer than they are, and has no values.
    longest = max(len(label.split()) for label in texts[place][: min(row, LOOK)])
    is_label = len(first.split()) <= longest and any(map(str.isalnum, first))
    return not values.any() and (not is_label or _WORD in kinds[numeric])


def _summaries(
    frame: pd.DataFrame, texts: dict[int, np.ndarray], numeric: np.ndarray
) -> np.ndarray:
    """The rows such as `Mean (n=24)` or `Max`, under the table or under a part of it."""
    summaries = np.zeros(len(frame), bool)
    for place, cells in texts.items():
        words = {word.string: word for word in filter(None, map(_SUMMARY.fullmatch, cells))}
        if not numeric[place]:
            words = _mentions(cells) | words
        if not words:
            continue
        marked = np.array([cell in words for cell in cells])
        if numeric[place]:
            # Further right, `max` is more likely to say that an instrument was out of range.
            summaries |= marked & (np.argmax(frame.notna().to_numpy(), axis=1) == place)
        elif numeric.any():
            numbers = frame.loc[:, numeric].apply(_numbers).to_numpy(float)
            summaries |= _summaries_among_labels(cells, words, marked, numbers)
    return summaries


def _mentions(labels: np.ndarray) -> dict[str, re.Match[str]]:
    # Most columns have none, which one search of all their text shows sooner.
    text = " ".join(labels).lower()
    if not any(word in text for word in ("mean", "average", "avg", "total", "sum")):
        return {}
    return {word.string: word for word in filter(None, map(_MENTION.search, labels))}


def _summaries_among_labels(
    labels: np.ndarray, words: dict[str, re.Match[str]], marked: np.ndarray, numbers: np.ndarray
) -> np.ndarray:
    """Which marked rows are summaries. Max may be a person and SD a place, so it takes evidence.

    That is either their numbers, or a plain word such as `Mean` only at the end of the table.
    """
    blocks = stretches(marked)
    last_row = np.flatnonzero(np.isfinite(numbers).any(axis=1)).max(initial=0)

    def sums_up(first: int, end: int, above: np.ndarray) -> bool:
        return any(_sums_up(words[labels[row]], numbers[row], above) for row in range(first, end))

    confirmed = [
        sums_up(first, end, numbers[start:first])
        or (end > last_row and sums_up(first, end, numbers[~marked]))
        for start, (first, end) in zip([0, *blocks[:-1, 1]], blocks, strict=True)
    ]
    # If most blocks are summaries then all are, and one among many rows of data is a coincidence.
    if 2 * sum(confirmed) > len(blocks):
        return marked
    first, end = blocks[-1]
    closing = [words[label] for label in labels[first:end]]
    is_plain = any(w.re is _SUMMARY and len(w[0]) > 1 and not w["extreme"] for w in closing)
    is_new = len({*labels[first:end]} - {*labels[:first]}) == end - first
    is_summary = first > 0 and end > last_row and is_new and (is_plain or confirmed[-1])
    return marked & (np.arange(len(labels)) >= first) & is_summary


def _unlabelled_total(frame: pd.DataFrame) -> np.ndarray:
    """The last row, if it is the sum of the others in each of several columns."""
    total = np.zeros(len(frame), bool)
    if len(frame) > FEWEST_SUMMED:
        last = frame.iloc[-1].to_numpy(float)
        sums = frame.iloc[:-1].sum().to_numpy(float)
        given = np.isfinite(last) & (last != 0)
        total[-1] = given.sum() > 1 and np.allclose(last[given], sums[given], rtol=1e-9, atol=0)
    return total


def _numbers(column: pd.Series) -> pd.Series:
    if column.dtype.kind not in "biuf":
        column = column.astype(str).str.replace(",", ".")
    return pd.to_numeric(column, errors="coerce")


def _sums_up(word: re.Match[str], row: np.ndarray, above: np.ndarray) -> bool:
    """Whether each of a row's numbers is the statistic that it names of the rows above."""
    given = np.isfinite(row) & (np.isfinite(above).sum(axis=0) > 1)
    if not given.any() or not (word["mean"] or word["sum"] or word["extreme"]):
        return False
    cells = above[:, given]
    if word["extreme"]:
        is_max = word["extreme"].lower().startswith("max")
        return np.array_equal(row[given], np.nanmax(cells, 0) if is_max else np.nanmin(cells, 0))
    statistic = np.nanmean(cells, 0) if word["mean"] else np.nansum(cells, 0)
    return np.allclose(row[given], statistic, rtol=ROUNDING, atol=0)
