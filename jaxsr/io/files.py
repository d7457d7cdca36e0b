"""Files of tables, with their separator, header line and decimal mark found by looking."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit

from jaxsr.errors import InputError
from jaxsr.io.cells import MISSING
from jaxsr.io.columns import Table, check_shape, columns_of
from jaxsr.io.names import matches
from jaxsr.io.workbooks import sheet_text

MOST_BYTES = 2e9
_PARQUET, _WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS: tuple[str, ...] = ("\t", ";", ",", "|", " ")
_LOOK = 200  # lines
_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.I)
_GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_POINT_GROUPED = re.compile(r"(?<![\w.,])[1-9]\d{0,2}\.\d{3}(?![\w.,])")
_SUMMARY = re.compile(r"\s*((grand )?total|sum|mean|average|avg|median|sd|std|stdev)[.:]?\s*", re.I)


class _Layout(NamedTuple):
    numbers: int  # how many cells read as numbers: the more, the likelier this layout
    separator: str
    header: list[str]
    body: int  # the lines before the first row of data


def read_table(path: Path, expected: str, sheet: str | None = None) -> Table:
    """The columns of a file. An `expected` name tells the header from other lines."""
    text: str | None
    suffix, separators = path.suffix.lower(), _SEPARATORS
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(
                f"{path} is larger than {MOST_BYTES / 1e9:.0f} GB; take a sample of it"
            )
        if suffix in _PARQUET:
            return _parquet(path)
        if suffix in _WORKBOOKS:
            text, separators = sheet_text(path, expected, sheet), _SEPARATORS[:1]
        else:
            text = UnicodeDammit(
                path.read_bytes(), user_encodings=["utf-8", "cp1252"]
            ).unicode_markup
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file; name a workbook .xlsx and Parquet .parquet")
    lines = io.StringIO(text, newline=None).readlines()
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty")
    try:
        layouts = [_layout(lines[:_LOOK], separator, expected) for separator in separators]
        layout = max(layouts, key=lambda layout: (layout.numbers, len(layout.header) > 1))
        if not layout.header:
            raise InputError(f"{path} needs a first line that names its columns")
        return _columns(lines, layout)
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"cannot read {path}: {str(error).split('C error: ')[-1].strip()}"
        ) from None


def _parquet(path: Path) -> Table:
    from pyarrow import ArrowException, parquet

    try:
        file = parquet.ParquetFile(path)
        check_shape(file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().to_pandas()
    except ArrowException as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from None
    return columns_of(frame.reset_index(drop=not any(frame.index.names)))


def _layout(lines: list[str], separator: str, expected: str) -> _Layout:
    """The header is the last line of names above the data, preferring those with `expected`."""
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
            kept = bool(matches(expected, header)) and not matches(expected, row)
            header, body = header if kept else row, end
        elif count and (header or 2 * count > filled):
            break
    numbers = sum(n for (row, end), n in zip(rows, counts, strict=True) if end > body)
    # A line split on the wrong separator can hold numbers too, but then the header does not match.
    fits = len(header) > 1 and len(header) >= min(width, filled)
    return _Layout(numbers if fits else 0, separator, header, body)


def _columns(lines: list[str], layout: _Layout) -> Table:
    header, separator = layout.header, layout.separator
    # Blank lines stand in for those above, so that the parser's messages count lines as editors do.
    body = "\n" * layout.body + "".join(
        "\n" if line.startswith("#") and separator not in line else line
        for line in islice(lines, layout.body, None)
    )
    width = max(
        [len(header), *(line.count(separator) + 1 for line in lines[layout.body :][:_LOOK])]
    )
    check_shape(len(lines) - layout.body, width)
    frame = pd.read_csv(
        io.StringIO(body),
        sep=r"\s+" if separator == " " else separator,
        names=range(width),
        index_col=False,
        skipinitialspace=True,
        low_memory=False,
    ).dropna(how="all")
    columns = {place: frame[place].to_numpy() for place in frame}
    _refuse_summaries(frame)
    _settle_decimal_mark(columns, separator, body)
    table = Table({})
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


def _refuse_summaries(frame: pd.DataFrame) -> None:
    """A row of totals under the data would be fitted as if it were a measurement."""
    for place in frame:
        labels = frame[place].to_numpy()
        for row in range(max(len(labels) - 4, 1), len(labels)):
            label = str(labels[row])
            if _SUMMARY.fullmatch(label) and label not in labels[:row].tolist():
                raise InputError(
                    f"{label!r} in data row {row + 1} marks a summary; delete that row"
                )


def _settle_decimal_mark(columns: dict[int, np.ndarray], separator: str, body: str) -> None:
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
    if commas and (grouped := _POINT_GROUPED.search(body)):
        raise InputError(
            f"the file has decimal commas, so the point in {grouped[0]!r} could mark thousands; "
            "write numbers without digit groups and with one decimal mark"
        )
    for place, text in texts.items():
        columns[place] = text.where(~marked[place], text.str.replace(",", ".")).to_numpy()


def _is_text(cells: np.ndarray) -> bool:
    return cells.dtype.kind == "O" and any(isinstance(cell, str) for cell in cells)
