"""Decimal marks and digit groups in a file's numbers.

Only a number such as 1,500 or 1.500 can be read in two ways. The other numbers of its column
decide, or else those of the file. If nothing does, it is refused.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd

from jaxsr.errors import InputError

_CELL = re.compile(
    r"(?P<before>(?:[<>≤≥]=?\s*)?[-+\u2212]?)(?P<digits>(?=[.,]?\d)[\d.,'\u2019\s]*[\d.,])"
    r"(?P<after>(?:[eE][-+\u2212]?\d+)?\s?%?)"
)
_EITHER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_SPACES = re.compile(r"(?<=\d)['\u2019\s](?=\d{3}(?!\d))")
_WITH_MARK = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)\.\d*|[1-9]\d{0,2}(,\d{3}){2,}"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+|[1-9]\d{0,2}(\.\d{3}){2,}"),
}
# Text that pandas can match at speed: what may be a number, and what plainly is one.
_NUMBER_LIKE = "[-+\u2212<>≤≥=0-9.,'\u2019 \u00a0\u2009\u202feE%]+"
_PLAIN = "-?[0-9]+([.,][0-9]+)?"
_PLAIN_EITHER = "-?[1-9][0-9]{0,2}[.,][0-9]{3}"
_OTHER = {".": ",", ",": "."}
_NAMES = {".": "point", ",": "comma"}
# Beside a number of this size, 1.500 is likelier to be fifteen hundred than one and a half.
HUNDREDS = 100


class Notation(NamedTuple):
    """What a column's cells show of the way they were written."""

    marks: frozenset[str]  # the decimal marks of the numbers that can be read in only one way
    doubtful: list[str]  # the others
    largest: float  # of the numbers that are not in doubt
    largest_whole: float  # of those with no mark at all


def telling_cells(text: pd.Series) -> list[str]:
    """Few cells of a column that show as much of its notation as all of them do."""
    plain = _matching(text, _PLAIN) & ~_matching(text, _PLAIN_EITHER)
    cells = list(text[_matching(text, _NUMBER_LIKE) & ~plain].unique())
    for form in ("-?[0-9]+", ".*,.*", r".*\..*"):
        alike = text[plain & _matching(text, form)]
        if len(alike):
            whole_digits = alike.str.replace("-|[.,].*", "", regex=True).str.len()
            cells.append(alike.iloc[whole_digits.argmax()])
    return cells


def notation_of(cells: Iterable[str]) -> Notation:
    marks = set()
    doubtful = []
    largest = largest_whole = 0.0
    for cell in filter(None, map(_CELL.fullmatch, cells)):
        digits = _SPACES.sub("", cell["digits"])
        if digits.isdecimal():
            largest_whole = max(largest_whole, float(digits))
        elif _EITHER.fullmatch(digits) and not cell["after"].lower().startswith("e"):
            doubtful.append(digits)
        elif mark := _mark_of(digits):
            marks.add(mark)
            largest = max(largest, float(_with_point(digits, mark)))
    return Notation(frozenset(marks), doubtful, max(largest, largest_whole), largest_whole)


def groups_thousands(
    name: str, column: Notation, file_marks: frozenset[str], separator: str
) -> frozenset[str]:
    """Which of the point and the comma group thousands in a column's doubtful numbers."""
    signs = {number[-4]: number for number in reversed(column.doubtful)}
    if len(signs) > 1 and len(column.marks or file_marks) != 1:
        _refuse(name, signs[","])
    return frozenset(
        sign
        for sign, example in signs.items()
        if _groups(name, example, column, file_marks, separator)
    )


def standardised(text: pd.Series, grouping: frozenset[str]) -> np.ndarray:
    """A column with each number written with a decimal point and no groups. Text stays as it is."""
    plain = _matching(text, _PLAIN) & (not grouping)
    cells = text.where(~plain, text.str.replace(",", ".")).to_numpy(object, copy=True)
    others = _matching(text, _NUMBER_LIKE) & ~plain
    cells[others] = [_standard(cell, grouping) for cell in cells[others]]
    return cells


def _matching(text: pd.Series, pattern: str) -> np.ndarray:
    return text.str.fullmatch(pattern, na=False).to_numpy(bool)


def _standard(cell: str, grouping: frozenset[str]) -> str:
    if not (parts := _CELL.fullmatch(cell)):
        return cell
    digits = _SPACES.sub("", parts["digits"])
    if (either := _EITHER.fullmatch(digits)) and not parts["after"].lower().startswith("e"):
        digits = _with_point(digits, _OTHER[either[1]] if either[1] in grouping else either[1])
    elif mark := _mark_of(digits):
        digits = _with_point(digits, mark)
    elif not digits.isdecimal():
        return cell
    return parts["before"] + digits + parts["after"]


def _groups(
    name: str, example: str, column: Notation, file_marks: frozenset[str], separator: str
) -> bool:
    sign = example[-4]
    other = _OTHER[sign]
    if sign in column.marks:
        return False
    if other in column.marks:
        # Among small numbers it may as well be one that was typed with the wrong mark.
        return True if column.largest >= HUNDREDS else _refuse(name, example)
    # A program writes 100.000 beside 1.500, and a person 100 beside 1.5.
    padded = any(number.endswith("0") for number in column.doubtful)
    looks_grouped = padded and column.largest_whole >= HUNDREDS
    if file_marks == {other}:
        if sign == "," and separator != ";":
            return True
        return True if column.largest_whole >= HUNDREDS else _refuse(name, example)
    if sign in file_marks:
        is_odd = other in file_marks or (sign == "." and separator == ";")
        return _refuse(name, example) if looks_grouped and is_odd else False
    # Nothing in the file shows its mark. Semicolons are used where the comma marks decimals.
    if looks_grouped and separator != ",":
        _refuse(name, example)
    if sign == ",":
        return False if separator == ";" else _refuse(name, example)
    all_padded = all(number.endswith("0") for number in column.doubtful)
    if separator == ";" and (all_padded or column.largest_whole >= HUNDREDS):
        _refuse(name, example)
    return False


def _mark_of(digits: str) -> str | None:
    return next((mark for mark, form in _WITH_MARK.items() if form.fullmatch(digits)), None)


def _with_point(digits: str, mark: str) -> str:
    return digits.replace(_OTHER[mark], "").replace(mark, ".")


def _refuse(name: str, number: str) -> NoReturn:
    raise InputError(
        f"the {_NAMES[number[-4]]} in {number!r} could mark decimals or thousands; write column "
        f"{name!r} without digit groups, or with another number of decimals than three"
    )
