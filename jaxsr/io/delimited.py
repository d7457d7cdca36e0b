"""Delimited text as a table."""

import io
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from jaxsr.errors import InputError
from jaxsr.io.annotations import annotation_rows, without_comments
from jaxsr.io.cells import Parsed
from jaxsr.io.columns import Table, check_shape
from jaxsr.io.headers import named
from jaxsr.io.layout import SEPARATORS, Layout, find_layout, split
from jaxsr.io.names import matches
from jaxsr.io.notation import HUNDREDS, groups_thousands, notation_of, standardised, telling_cells

# The lines in which the header is sought, and those if the expected column is not among them.
LOOK, LOOK_FURTHER = 60, 2000
# Before 3.1, pandas' default parser loses the last digits, and all of 0.00000000000000000123.
_EXACTLY: dict[str, Any] = (
    {"float_precision": "round_trip"}
    if np.lib.NumpyVersion(pd.__version__) < np.lib.NumpyVersion("3.1.0")
    else {}
)


def parse_table(text: str, source: str, expected: str, typed: bool = False) -> Table:
    """The table in a text from some `source`. An `expected` name tells the header from others.

    A `typed` text was written from a workbook: it has tabs, and its numbers have decimal points.
    """
    layout = _layout(text, SEPARATORS[:1] if typed else SEPARATORS, expected)
    if not layout.header:
        raise InputError(f"{source} needs a first line that names its columns")
    separator = layout.separator
    lines = text.split("\n", layout.body)
    # Blank lines stand in for those above, so that the parser's messages count lines as editors do.
    body = "\n" * layout.body + "".join(lines[layout.body :])
    body, comments = without_comments(body, separator, len(layout.header))
    last_rows = [cells for cells, _ in split(body.rsplit("\n", LOOK)[1:], separator)]
    sample = layout.sample + last_rows
    width = max(map(len, [layout.header, *sample]))
    check_shape(body.count("\n") - layout.body, width)

    frame = _frame(body, separator, width).dropna(how="all")
    annotations = annotation_rows(frame, layout.header)
    if any(rows.any() for rows in annotations.values()):
        # Without them the columns of numbers parse as those of a clean file do.
        data = frame.index[~np.any(list(annotations.values()), axis=0)]
        cells = _frame(body, separator, width, dtype=str, na_filter=False).loc[data]
        body = cells.to_csv(header=False, index=False, lineterminator="\n")
        separator = ","
        frame = _frame(body, separator, width)
    written = cache(partial(_written, body, separator, width, frame.index))
    columns = _columns(frame, layout, sample, written, typed)
    table = named(
        [Parsed.of(cells, partial(written, place)) for place, cells in enumerate(columns)],
        layout.header,
        layout.subheader,
    )
    table.units = {
        name: unit[1:-1] if re.fullmatch(r"\([^()]*\)|\[.*\]", unit) else unit
        for name, unit in zip(layout.header, layout.units, strict=False)
        if name in table and unit
    }
    counts = {reason: int(rows.sum()) for reason, rows in annotations.items()}
    counts = layout.lines_left_out | {"comments": comments} | counts
    table.lines_left_out = {reason: count for reason, count in counts.items() if count}
    return table


def _layout(text: str, separators: tuple[str, ...], expected: str) -> Layout:
    for look in (LOOK, LOOK_FURTHER):
        lines = text.split("\n", look)
        layout = find_layout(lines[:look], separators, expected)
        is_clear = matches(expected, layout.header) if expected else layout.header
        if len(lines) <= look or (is_clear and len(layout.sample) > LOOK // 2):
            break
    return layout


def _frame(body: str, separator: str, width: int, **options: Any) -> pd.DataFrame:
    return pd.read_csv(
        io.BytesIO(body.encode()),
        sep=r"\s+" if separator == " " else separator,
        names=range(width),
        index_col=False,
        skipinitialspace=True,
        low_memory=False,
        **_EXACTLY,
        **options,
    )


def _written(body: str, separator: str, width: int, rows: pd.Index, place: int) -> np.ndarray:
    """One column's cells as text."""
    as_text = _frame(body, separator, width, dtype={place: str}, na_filter=False)
    return as_text[place].loc[rows].str.strip().to_numpy(object)


def _columns(
    frame: pd.DataFrame,
    layout: Layout,
    sample: list[list[str]],
    written: Callable[[int], np.ndarray],
    typed: bool,
) -> list[np.ndarray]:
    """The frame's columns, with each number that is still text in the standard notation."""
    columns = [frame[place].to_numpy() for place in frame]
    texts = {
        place: pd.Series(cells).str.strip()
        for place, cells in enumerate(columns)
        if cells.dtype.kind == "O" and any(isinstance(cell, str) for cell in cells)
    }
    notations = {place: notation_of(telling_cells(text)) for place, text in texts.items()}
    has_commas = any("," in notation.marks for notation in notations.values())
    if not texts and (typed or layout.separator == ","):
        return columns
    for place, cells in enumerate(columns):
        if cells.dtype.kind != "f":
            continue
        seen = notation_of(row[place] for row in sample if place < len(row))
        # Sorted numbers show their hundreds or their thousands in the first or the last rows.
        may_be_grouped = seen.doubtful and not seen.marks and not typed
        has_hundreds = seen.largest_whole >= HUNDREDS and layout.separator != ","
        if may_be_grouped and (has_commas or has_hundreds or layout.separator == ";"):
            notations[place] = notation_of(pd.unique(written(place)))
        else:
            notations[place] = seen._replace(doubtful=[])
    file_marks = frozenset().union(*(notation.marks for notation in notations.values()))
    for place, notation in notations.items():
        name = "".join(layout.header[place : place + 1]) or f"column {place + 1}"
        grouping = groups_thousands(name, notation, file_marks, layout.separator)
        if place in texts or grouping:
            text = texts[place] if place in texts else pd.Series(written(place))
            columns[place] = standardised(text, grouping)
    return columns
