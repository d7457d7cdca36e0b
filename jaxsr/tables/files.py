"""Delimited text files, with their separator, header line and decimal mark found by looking."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd

from jaxsr.errors import InputError
from jaxsr.tables.columns import MISSING

_SEPARATORS = ("\t", ";", ",", "|", " ")
_LOOK = 200  # lines
_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.I)
_GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")


class _Layout(NamedTuple):
    numbers: int  # how many cells read as numbers: the more, the likelier this layout
    separator: str
    header: list[str]
    body: int  # the lines before the first row of data


def read_table(path: Path) -> dict[str, np.ndarray]:
    """The columns of a CSV or TSV file."""
    try:
        match = charset_normalizer.from_bytes(
            path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
        ).best()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    text = str(match or "")
    if match is None or "\0" in text:
        raise InputError(f"{path} is not a text file; save the table as CSV")
    lines = io.StringIO(text.removeprefix("\ufeff"), newline=None).readlines()
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty")
    try:
        layouts = [_layout(lines[:_LOOK], separator) for separator in _SEPARATORS]
        layout = max(layouts, key=lambda layout: (layout.numbers, len(layout.header) > 1))
        if not layout.header:
            raise InputError(f"{path} needs a first line that names its columns")
        return _columns(lines, layout)
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"cannot read {path}: {str(error).split('C error: ')[-1].strip()}"
        ) from None


def _layout(lines: list[str], separator: str) -> _Layout:
    """The header is the line of names just above the data, or just above a line of units."""
    spaced = [line.strip() for line in lines] if separator == " " else lines
    reader = csv.reader(spaced, delimiter=separator, skipinitialspace=True)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    rows = [(row, end) for row, end in rows if any(row)]
    counts = [sum(bool(_NUMBER.fullmatch(cell)) for cell in row) for row, _ in rows]
    if not any(counts):
        return _Layout(0, separator, *rows[0]) if rows else _Layout(0, separator, [], 0)
    usual = Counter(len(row) for (row, _), n in zip(rows, counts, strict=True) if n).most_common(1)
    width, filled = usual[0][0], max(sum(map(bool, row)) for row, _ in rows[-5:])
    header: list[str] = []
    body = 0
    for (row, end), count in zip(rows, counts, strict=True):
        named = sum(cell.lower() not in MISSING for cell in row) - count
        if named > count and 2 * (named + count) > min(filled, width) and not (header and count):
            units = bool(header) and all(re.fullmatch(r"|[(\[].*[)\]]", cell) for cell in row)
            header, body = header if units else row, end
        elif count and (header or 2 * count > filled):
            break
    numbers = sum(n for (row, end), n in zip(rows, counts, strict=True) if end > body)
    # A line split on the wrong separator can hold numbers too, but then the header does not match.
    fits = len(header) > 1 and len(header) >= min(width, filled)
    return _Layout(numbers if fits else 0, separator, header, body)


def _columns(lines: list[str], layout: _Layout) -> dict[str, np.ndarray]:
    header, separator = layout.header, layout.separator
    # Blank lines stand in for those above, so that the parser's messages count lines as editors do.
    body = "\n" * layout.body + "".join(
        "\n" if line.startswith("#") and separator not in line else line
        for line in islice(lines, layout.body, None)
    )
    width = max(
        [len(header), *(line.count(separator) + 1 for line in lines[layout.body :][:_LOOK])]
    )
    frame = pd.read_csv(
        io.StringIO(body),
        sep=r"\s+" if separator == " " else separator,
        names=range(width),
        index_col=False,
        skipinitialspace=True,
        low_memory=False,
    ).dropna(how="all")
    columns = {place: frame[place].to_numpy() for place in frame}
    _settle_decimal_mark(columns, separator)
    table = {}
    for place, cells in columns.items():
        name = " ".join(header[place].split()) if place < len(header) else ""
        if name in table:
            raise InputError(f"two columns are named {name!r}")
        if name:
            table[name] = cells
        elif place > 0 and frame[place].notna().any():
            row = int(np.argmax(frame[place].notna()))
            raise InputError(
                f"data row {row + 1} has {str(cells[row])!r} in column {place + 1}, "
                "which has no name"
            )
    return table


def _settle_decimal_mark(columns: dict[int, np.ndarray], separator: str) -> None:
    """Turn decimal commas into points, unless every one of them could be grouping thousands."""
    texts = {p: pd.Series(cells).str.strip() for p, cells in columns.items() if _is_text(cells)}
    marked = {
        p: text.str.fullmatch(_NUMBER, na=False) & text.str.contains(",", na=False)
        for p, text in texts.items()
    }
    commas = [cell for p, text in texts.items() for cell in text[marked[p]]]
    if commas and separator != ";" and all(map(_GROUPED.fullmatch, commas)):
        raise InputError(
            f"the comma in {commas[0]!r} could mark decimals or thousands; "
            "write a point or no comma"
        )
    for place, text in texts.items():
        columns[place] = text.where(~marked[place], text.str.replace(",", ".")).to_numpy()


def _is_text(cells: np.ndarray) -> bool:
    return cells.dtype.kind == "O" and any(isinstance(cell, str) for cell in cells)
