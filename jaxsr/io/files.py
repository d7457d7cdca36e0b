"""A file of any of the formats that tables come in."""

import csv
from pathlib import Path

import pandas as pd
from bs4.dammit import UnicodeDammit

from jaxsr.errors import InputError
from jaxsr.io.columns import Table, check_shape, columns_of
from jaxsr.io.delimited import parse_table

MOST_BYTES = 2e9
_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_table(path: Path, expected: str, sheet: str | None = None) -> Table:
    """The columns of a file. An `expected` name tells the header from other lines."""
    suffix = path.suffix.lower()
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(
                f"{path} is larger than {MOST_BYTES / 1e9:.0f} GB; take a sample of it"
            )
        if suffix in _PARQUET:
            return _parquet(path)
        if suffix in _WORKBOOKS:
            from jaxsr.io.workbooks import sheet_text

            text = sheet_text(path, expected, sheet)
        else:
            text = _text(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    if not text or text.isspace():
        raise InputError(f"{path} is empty")
    try:
        return parse_table(text, str(path), expected, typed=suffix in _WORKBOOKS)
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"cannot read {path}: {str(error).split('C error: ')[-1].strip()}"
        ) from None


def _text(path: Path) -> str:
    """A text file's content, with every line ended by a line feed."""
    if not (content := path.read_bytes()):
        return ""
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file; name a workbook .xlsx and Parquet .parquet")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _parquet(path: Path) -> Table:
    """The file's columns, after those of pandas' index that have a name of their own."""
    from pyarrow import ArrowException, parquet

    try:
        file = parquet.ParquetFile(path)
        check_shape(file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().to_pandas()
    except ArrowException as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from None
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    table = columns_of(frame.reset_index(level=levels) if levels else frame)
    if frame.index.names == [None] and not isinstance(frame.index, pd.RangeIndex):
        table.columns_left_out["index"] = "the frame's index"
    return table
