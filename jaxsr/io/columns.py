"""Any kind of table as named columns, with an account of what was left out on the way."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxsr.errors import InputError
from jaxsr.io.cells import Parsed, labels, numbers

__all__ = ["Table", "as_array", "as_column", "as_table", "columns_of", "labels", "numbers"]

MOST_ROWS, MOST_COLUMNS = 20_000_000, 10_000


class Table(dict[str, np.ndarray]):
    """Columns of one length by name, which remember what their source held besides."""

    def __init__(self, columns: Mapping[str, np.ndarray]) -> None:
        super().__init__(columns)
        source = columns if isinstance(columns, Table) else None
        # How many lines of a file were no data, for each reason.
        self.lines_left_out: dict[str, int] = dict(source.lines_left_out) if source else {}
        # Why each column that is not here is not.
        self.columns_left_out: dict[str, str] = dict(source.columns_left_out) if source else {}
        # The unit of each column that has one in a line below the header.
        self.units: dict[str, str] = dict(source.units) if source else {}
        # What else was decided in reading it, as sentences.
        self.notes: tuple[str, ...] = source.notes if source else ()
        # The columns whose cells were copied to the rows of replicates that stood side by side.
        self.copied: frozenset[str] = source.copied if source else frozenset()
        # Each row's position in the user's table, if that is not its position here.
        self.origins: np.ndarray | None = source.origins if source else None

    def __or__(self, more: Any) -> "Table":  # type: ignore[override]
        joined = Table(self)
        joined.update(more)
        return joined

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Where the rows with these indices are in the user's table, from 0."""
        return rows if self.origins is None else self.origins[rows]

    def take(self, rows: np.ndarray) -> "Table":
        """The rows with these indices, such as one group's."""
        taken = self | {name: cells[rows] for name, cells in self.items()}
        taken.origins = self.positions(rows)
        return taken


def as_table(source: Any, expected: object = "", sheet: str | None = None) -> Table:
    """The columns of a file's path or of any table in memory.

    In a file, the name of an `expected` column tells the header and the sheet from others.
    """
    if not isinstance(source, str | PathLike):
        return columns_of(source)
    # The readers import pandas, which a table in memory does not need.
    from jaxsr.io.files import read_table

    return read_table(Path(source), expected if isinstance(expected, str) else "", sheet)


def columns_of(table: Any) -> Table:
    """The columns of a frame, a mapping or an array, whose own are called x0, x1, ..."""
    if len(shape := getattr(table, "shape", ())) == 2:
        check_shape(*shape)
    pairs = _named_columns(table)
    check_shape(0, len(pairs))
    names = [str(name) for name, _ in pairs]
    if len(set(names)) < len(names):
        raise InputError(f"two columns are named {max(names, key=names.count)!r}")
    columns = {str(name): as_column(f"column {str(name)!r}", cells) for name, cells in pairs}
    for name, column in columns.items():
        if len(column) != (rows := len(columns[names[0]])):
            raise InputError(f"column {name!r} has {len(column)} rows but {names[0]!r} has {rows}")
    if isinstance(table, Table):
        return table | columns
    found = Table(columns)
    for name in getattr(getattr(table, "index", None), "names", ()):
        if name is not None and str(name) not in found:
            found.columns_left_out[str(name)] = "the frame's index"
    return found


def check_shape(rows: int, columns: int) -> None:
    for what, count, most in (("rows", rows, MOST_ROWS), ("columns", columns, MOST_COLUMNS)):
        if count > most:
            raise InputError(f"the table has {count:,} {what}; the most is {most:,}")


def as_array(what: str, cells: Any) -> np.ndarray:
    """An array in which a masked cell is empty."""
    if np.ma.isMaskedArray(cells):
        return np.where(np.ma.getmaskarray(cells), None, cells.data)  # type: ignore[call-overload]
    if hasattr(cells, "dictionary_decode") or hasattr(cells, "combine_chunks"):
        # Arrow's own conversion fills the empty cells of a categorical column with a category.
        cells = cells.to_pandas()
    try:
        return np.asarray(cells)
    except ValueError:
        raise InputError(f"{what} has rows of different lengths") from None


def as_column(what: str, cells: Any) -> np.ndarray:
    """One value for each row."""
    if isinstance(cells, Parsed) and cells.ndim == 1:
        return cells
    array = as_array(what, cells)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise InputError(f"{what} must have one value a row, but has the shape {array.shape}")
    check_shape(len(array), 1)
    return array.ravel()


def _named_columns(table: Any) -> list[tuple[object, Any]]:
    if isinstance(table, Mapping):
        return list(table.items())
    if hasattr(table, "column_names"):  # Arrow, whose `columns` are the data
        return list(zip(table.column_names, table.columns, strict=True))
    if hasattr(table, "columns"):
        return [(name, table[name]) for name in table.columns]
    if getattr(getattr(table, "dtype", None), "names", None):
        return [(name, table[name]) for name in table.dtype.names]
    array = as_array("the table", table)
    if array.ndim not in (1, 2):
        raise InputError(
            "the table must be a data frame, a mapping of names to columns or a 2-D array, "
            f"not {type(table).__name__}" + f" of shape {array.shape}" * (array.ndim > 0)
        )
    return [(f"x{i}", column) for i, column in enumerate(np.atleast_2d(array.T))]
