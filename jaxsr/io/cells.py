"""A column's cells as numbers, as measurements that may be limits, or as labels."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxsr.errors import InputError

# What people and spreadsheets put in a cell that has no value.
MISSING = frozenset(
    {"", "-", "--", "—", "–", "?", "na", "n/a", "n.a.", "nan", "nat", "<na>"}  # noqa: RUF001
    | {"none", "null", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?"}
)
# A reading beyond a limit that the cell does not state.
NOT_DETECTED = re.compile(
    r"([<>≤≥]=?|below|above)?\s*([lu]?lo[dq]|[mr]?dl|[qr]l|(detection |quantification )?limit)"
    r"|n[./]? ?[dqn]\.?|b\.?[dq]\.?l\.?|bl[dq]|blo[dq]|not detected|undetected|below detection",
    re.I,
)
# The sign of a limit, a number, and a percent sign.
_MARKED = re.compile(r"(?:([<>≤≥⩽⩾])=?)?\s*(.+?)\s*(%)?")
# The typographer's minus, and the signs of East Asian keyboards. Python reads their digits.
PLAIN_SIGNS = str.maketrans("\u2212\uff0d\uff0b\uff0e", "--+.")
_BELOW = "<≤⩽"
_NO_LABEL = ("", "nan", "NaN", "<NA>", "NaT", "#N/A")
_TRUTH = {"true": 1.0, "false": 0.0}
# A number with something that a number cannot have: a unit, a sign of a limit, digit groups.
ALMOST_A_NUMBER = re.compile(
    r"[<>≤≥~$€£(]?=?\s*[-+]?\d[\d.,' ]*(e[-+]?\d+)?\s*(%|\)|\*+|±.*| \S+)?", re.I
)


class NotNumbers(InputError):
    """A column of something else altogether, such as names or dates."""

    def __init__(self, name: str, kind: str) -> None:
        super().__init__(f"column {name!r} holds {kind}, not numbers")
        self.kind = kind


class Parsed(np.ndarray):
    """A file's column that can still give its cells as they were written.

    As numbers 1.1 and 1.10 are equal, and as labels they are not. Few columns serve as labels, so
    the text is fetched only on demand. It follows a choice of rows, and no other operation.
    """

    written: Callable[[], np.ndarray] | None = None

    @classmethod
    def of(cls, values: np.ndarray, written: Callable[[], np.ndarray]) -> "Parsed":
        column = values.view(cls)
        column.written = written
        return column

    def __getitem__(self, rows: Any) -> Any:
        chosen, written = super().__getitem__(rows), self.written
        if written is not None and isinstance(chosen, Parsed):
            chosen.written = lambda: written()[rows]
        return chosen

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.written is None:
            return np.asarray(self).__reduce_ex__(protocol)
        return Parsed.of, (np.asarray(self), partial(np.asarray, self.written()))


class Measurements(NamedTuple):
    values: np.ndarray  # float64: the limit in a censored cell, and NaN in an empty one
    censored: np.ndarray  # int8: -1 below the limit, +1 above it, 0 measured
    not_detected: int  # how many of the empty cells say <LOD, n.d. or the like
    in_percent: bool = False  # whether cells such as 2.6% were read as fractions


def numbers(name: str, cells: np.ndarray) -> np.ndarray:
    """A column as float64, with NaN for an empty cell."""
    values, censored = measurements(name, cells)[:2]
    if censored.any():
        row = np.flatnonzero(censored)[0]
        raise InputError(
            f"column {name!r} has {str(cells[row]).strip()!r} in data row {row + 1}, but only a "
            "target or a state can be given as a limit; write a number there, or empty that cell"
        )
    return values


def measurements(name: str, cells: np.ndarray) -> Measurements:
    """A column of numbers in which a cell such as `<0.02` gives a limit of the value."""
    if cells.dtype.kind in "biuf":
        return Measurements(np.array(cells, np.float64), np.zeros(len(cells), np.int8), 0)
    if cells.dtype.kind in "cmM":
        raise NotNumbers(name, "complex values" if cells.dtype.kind == "c" else "dates or times")
    texts = [str(cell).strip() for cell in cells.tolist()]
    values = {text: _number(text) for text in set(texts)}
    sides: dict[str, int] = {}
    undetected = set()
    percentages = set()
    # Under a header such as `yield (%)`, 2.6% is 2.6.
    exponent = 0 if re.search("%|percent", name, re.I) else -2
    for text in [text for text, value in values.items() if value is None]:
        if NOT_DETECTED.fullmatch(text):
            values[text] = np.nan
            undetected.add(text)
        elif (marked := _MARKED.fullmatch(text)) and (value := _plain(marked[2])) is not None:
            if marked[1]:
                sides[text] = -1 if marked[1] in _BELOW else 1
            if marked[3] and exponent:
                value = float(Decimal(repr(value)).scaleb(exponent))
                percentages.add(text)
            values[text] = value if marked[1] or marked[3] else None
    _refuse_strays(name, texts, values)
    if percentages:
        for row, text in enumerate(texts):
            if text not in percentages and abs(values[text] or 0) > 0:
                raise InputError(
                    f"column {name!r} has percentages, but {text!r} in data row {row + 1} has no "
                    "% sign; write it in all of the cells or in none"
                )
    return Measurements(
        np.array([values[text] for text in texts], np.float64),
        np.array([sides.get(text, 0) for text in texts], np.int8),
        sum(text in undetected for text in texts),
        bool(percentages),
    )


def special_cells(columns: Mapping[str, np.ndarray]) -> tuple[dict[str, int], tuple[str, ...]]:
    """Each column's count of `<LOD`, `n.d.` and the like, and a note for each in percent."""
    texts = {name: cells for name, cells in columns.items() if cells.dtype.kind in "OUT"}
    read = {name: measurements(name, cells) for name, cells in texts.items()}
    counts = {name: column.not_detected for name, column in read.items() if column.not_detected}
    return counts, tuple(
        f"The percentages in {name!r} were read as fractions: 1% is 0.01."
        for name, column in read.items()
        if column.in_percent
    )


def labels(name: str, cells: np.ndarray, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The different labels on some rows, in the order they appear, and each row's place among them.

    A label written only on the first of its rows, as spreadsheets have it, counts for those below.
    """
    if isinstance(cells, Parsed) and cells.written is not None:
        cells = cells.written()
    # As Python objects, NumPy's finest dates are integers, and its float32 0.1 is 0.10000000149.
    plain = cells.dtype.kind not in "mMf" or cells.dtype == np.float64
    texts = np.array([_label(cell) for cell in (cells.tolist() if plain else cells)])
    written = ~np.isin(texts, _NO_LABEL)
    if not written.all():
        if not written[: rows[0] + 1].any() or len({*texts[written]}) < written.sum():
            if (empty := rows[~written[rows]]).size:
                raise InputError(f"column {name!r} is empty in data row {empty[0] + 1}")
        else:
            texts = texts[np.maximum.accumulate(np.arange(len(texts)) * written)]
    names, firsts, places = np.unique(texts[rows], return_index=True, return_inverse=True)
    return names[np.argsort(firsts)].tolist(), np.argsort(np.argsort(firsts))[places]


def same_label(label: str, known: list[str]) -> str | None:
    """The label itself if it is known, or else the only known one that is the same number."""
    if label in known:
        return label
    value = _number(label)
    equal = [other for other in known if value is not None and _number(other) == value]
    return equal[0] if len(equal) == 1 else None


def _label(cell: object) -> str:
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell).strip()


def _refuse_strays(name: str, texts: list[str], values: dict[str, float | None]) -> None:
    """Text among numbers is a mistake in one cell, unless most of the column is text."""
    strays = [row for row, text in enumerate(texts) if values[text] is None]
    if not strays:
        return
    numeric = sum(value is not None and value == value for value in map(values.get, texts))
    almost = sum(bool(ALMOST_A_NUMBER.fullmatch(texts[row])) for row in strays)
    if numeric + almost < len(strays) - almost:
        raise NotNumbers(name, "text")
    raise InputError(
        f"column {name!r} has {texts[strays[0]]!r} in data row {strays[0] + 1}, which is not a "
        "number; correct or empty that cell, or leave the column out of the features"
    )


def _plain(text: str) -> float | None:
    """The number beside <, > or %. A comma marks decimals, unless it could group thousands."""
    if not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        text = text.replace(",", ".")
    value = _number(text)
    return value if value is not None and np.isfinite(value) else None


def _number(text: str) -> float | None:
    text = text.lower().translate(PLAIN_SIGNS)
    if text in MISSING:
        return np.nan
    try:
        # Python would read the label 1_2 as twelve.
        return None if "_" in text else float(text)
    except ValueError:
        return _TRUTH.get(text)
