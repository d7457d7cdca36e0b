"""Any kind of table as named columns, and a column's cells as numbers."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsr.errors import InputError

# What people and spreadsheets put in a cell that has no value.
MISSING = frozenset(
    {"", "-", "--", "—", "–", "?", "na", "n/a", "n.a.", "nan", "nat", "<na>", "nd", "n.d."}  # noqa: RUF001
    | {"none", "null", "#n/a", "#div/0!", "#value!", "#num!", "#ref!"}
)
MOST_ROWS, MOST_COLUMNS = 20_000_000, 10_000
_TRUTH = {"true": 1.0, "false": 0.0}
# A number with something that a number cannot have: a unit, a sign of a limit, digit groups.
_ALMOST_A_NUMBER = re.compile(r"[<>~$€£(]?\s*[-+]?\d[\d.,' ]*(e[-+]?\d+)?\s*(%|\)| \S+)?", re.I)


class NotNumbers(InputError):
    """A column of something else altogether, such as names or dates."""

    def __init__(self, name: str, kind: str) -> None:
        super().__init__(f"column {name!r} holds {kind}, not numbers")
        self.kind = kind


def columns_of(table: Any) -> dict[str, np.ndarray]:
    """The columns of a frame, a mapping or an array, whose own are called x0, x1, ..."""
    if len(shape := getattr(table, "shape", ())) == 2:
        check_shape(*shape)
    if isinstance(table, Mapping):
        pairs = list(table.items())
    elif hasattr(table, "columns"):
        pairs = [(name, table[name]) for name in table.columns]
    elif getattr(getattr(table, "dtype", None), "names", None):
        pairs = [(name, table[name]) for name in table.dtype.names]
    else:
        array = as_array("the table", table)
        if array.ndim not in (1, 2):
            raise InputError(
                "the table must be a data frame, a mapping of names to columns or a 2-D array, "
                f"not {type(table).__name__}" + f" of shape {array.shape}" * (array.ndim > 0)
            )
        pairs = [(f"x{i}", column) for i, column in enumerate(np.atleast_2d(array.T))]
    check_shape(0, len(pairs))
    names = [str(name) for name, _ in pairs]
    if len(set(names)) < len(names):
        raise InputError(f"two columns are named {max(names, key=names.count)!r}")
    columns = {str(name): as_column(f"column {str(name)!r}", cells) for name, cells in pairs}
    for name, column in columns.items():
        if len(column) != (rows := len(columns[names[0]])):
            raise InputError(f"column {name!r} has {len(column)} rows but {names[0]!r} has {rows}")
    return columns


def check_shape(rows: int, columns: int) -> None:
    for what, count, most in (("rows", rows, MOST_ROWS), ("columns", columns, MOST_COLUMNS)):
        if count > most:
            raise InputError(f"the table has {count:,} {what}; the most is {most:,}")


def as_array(what: str, cells: Any) -> np.ndarray:
    """An array in which a masked cell is empty."""
    if np.ma.isMaskedArray(cells):
        return np.where(np.ma.getmaskarray(cells), None, cells.data)  # type: ignore[call-overload]
    try:
        return np.asarray(cells)
    except ValueError:
        raise InputError(f"{what} has rows of different lengths") from None


def as_column(what: str, cells: Any) -> np.ndarray:
    """One value for each row."""
    array = as_array(what, cells)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise InputError(f"{what} must have one value a row, but has the shape {array.shape}")
    check_shape(len(array), 1)
    return array.ravel()


def numbers(name: str, cells: np.ndarray) -> np.ndarray:
    """A column as float64, with NaN for an empty cell."""
    if cells.dtype.kind in "biuf":
        return cells.astype(np.float64)
    if cells.dtype.kind in "cmM":
        raise NotNumbers(name, "complex values" if cells.dtype.kind == "c" else "dates or times")
    texts = [str(cell).strip() for cell in cells.tolist()]
    values = {text: _number(text) for text in set(texts)}
    strays = [row for row, text in enumerate(texts) if values[text] is None]
    if not strays:
        return np.array([values[text] for text in texts], np.float64)
    numeric = sum(value is not None and value == value for value in map(values.get, texts))
    almost = sum(bool(_ALMOST_A_NUMBER.fullmatch(texts[row])) for row in strays)
    if numeric + almost < len(strays) - almost:
        raise NotNumbers(name, "text")
    raise InputError(
        f"column {name!r} has {texts[strays[0]]!r} in data row {strays[0] + 1}, which is not a "
        "number; correct or empty that cell, or leave the column out of the features"
    )


def labels(name: str, cells: np.ndarray, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The different labels on some rows, in the order they appear, and each row's place among them.

    A label written only on the first of its rows, as spreadsheets have it, counts for those below.
    """
    texts = np.array(
        [
            str(int(c) if isinstance(c, float) and c.is_integer() else c).strip()
            for c in cells.tolist()
        ]
    )
    written = ~np.isin(np.char.lower(texts), ["", "nan", "none", "<na>", "nat"])
    if not written.all():
        if not written[: rows[0] + 1].any() or len({*texts[written]}) < written.sum():
            if (empty := rows[~written[rows]]).size:
                raise InputError(f"column {name!r} is empty in data row {empty[0] + 1}")
        else:
            texts = texts[np.maximum.accumulate(np.arange(len(texts)) * written)]
    names, firsts, places = np.unique(texts[rows], return_index=True, return_inverse=True)
    return names[np.argsort(firsts)].tolist(), np.argsort(np.argsort(firsts))[places]


def _number(text: str) -> float | None:
    text = text.lower().replace("\N{MINUS SIGN}", "-")
    if text in MISSING:
        return np.nan
    try:
        # Python would read the label 1_2 as twelve.
        return None if "_" in text else float(text)
    except ValueError:
        return _TRUTH.get(text)
