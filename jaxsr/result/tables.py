"""A user's table as the columns that a law needs, under the law's headers and in its units."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import numpy as np

from jaxsr.errors import InputError, unknown
from jaxsr.io.cells import numbers
from jaxsr.io.columns import Table, as_table, columns_of
from jaxsr.io.conversion import Convert, conversion, counterpart, header_like
from jaxsr.io.names import without_unit
from jaxsr.result.records import Dynamics, Record, Source

TableLike = Any  # a frame of any library, a mapping of names to columns, an array, or a path


def read(table: TableLike, expected: Iterable[str], sheet: str | None = None) -> Table:
    """Any table's columns. In a file, the first `expected` column marks the line of headers."""
    return as_table(table, without_unit(next(iter(expected), "")), sheet)


def leading(record: Record) -> list[str]:
    """A column that any table to simulate or to profile has, for `read` to expect."""
    if record.dynamics is None:
        return list(record.source.targets)
    return [] if record.setup and record.setup.steady else [record.dynamics.time]


def column(columns: Table, header: str, source: Source) -> np.ndarray:
    """The cells that stand for one of the law's columns."""
    cells = counterpart(header, columns, source.units.get(header), _known(source))
    if cells is None:
        raise _missing(header, columns, source)
    return cells


def features(table: TableLike, places: Iterable[int], source: Source) -> tuple[Table, int]:
    """The values of the features at those places, by header, and the table's number of rows."""
    headers = [list(source.symbols)[place] for place in places]
    columns = read(table, headers) if has_names(table) else _named_in_order(table, source)
    values = {header: numbers(header, column(columns, header, source)) for header in headers}
    return Table(values), len(next(iter(columns.values()), ()))


def run_columns(
    table: TableLike, headers: Iterable[str], source: Source, dynamics: Dynamics
) -> tuple[Table, str | None]:
    """The table with the time and those columns added; and the header of its runs' labels."""
    columns = read(table, [dynamics.time])
    own = {header: column(columns, header, source) for header in (dynamics.time, *headers)}
    experiment = dynamics.experiment and header_like(dynamics.experiment, columns, _known(source))
    # The others stay, as a column of dates tells on which day each clock time is.
    return columns | own, experiment or None


def key_for(header: str, keys: Iterable[str], source: Source) -> tuple[str | None, Convert | None]:
    """Which of a mapping's keys stands for a column, and the conversion that its values need."""
    key = header_like(header, list(keys), _known(source))
    return key, None if key is None else conversion(key, None, header, source.units.get(header))


def require_same_unit(name: str, header: str, source: Source) -> None:
    """Refuse a name for a column that states another unit, where nothing can be converted."""
    if conversion(name, None, header, source.units.get(header)) is not None:
        raise InputError(f"{name!r} is not in the unit of the law's column {header!r}")


def _known(source: Source) -> set[str]:
    """The fitted table's headers. None of them stands in for another, as t might for T."""
    return {*source.offered, *source.targets}


def _missing(header: str, columns: Table, source: Source) -> InputError:
    if len(columns) and columns.keys() <= _known(source):
        return InputError(f"no column named {header!r}; there are {', '.join(map(repr, columns))}")
    return unknown("column", header, [name for name in columns if name not in _known(source)])


def has_names(table: TableLike) -> bool:
    """Whether its columns go by name, unlike an array's."""
    fields = getattr(getattr(table, "dtype", None), "names", None)
    return isinstance(table, Mapping | str | PathLike) or hasattr(table, "columns") or bool(fields)


def _named_in_order(array: TableLike, source: Source) -> Table:
    """An array holds the features in the table's order, with or without those left out."""
    columns = columns_of(array)
    layouts = {len(source.symbols): tuple(source.symbols), len(source.offered): source.offered}
    if len(columns) not in layouts:
        raise InputError(
            f"the array has {len(columns)} columns but the table had "
            f"{len(source.offered)}: {', '.join(source.offered)}"
        )
    return Table(dict(zip(layouts[len(columns)], columns.values(), strict=True)))
