"""A file's columns under their names, also where a name is missing or spans several of them."""

import re

import numpy as np

from jaxsr.errors import InputError
from jaxsr.io.cells import MISSING, NotNumbers, measurements
from jaxsr.io.columns import Table
from jaxsr.io.counters import COUNTS_ROWS, counts_rows
from jaxsr.io.names import unused

_REPLICATE = re.compile(r"((rep[a-z]*|run|trial|sample|well|exp|[ry#])[ ._#]*)?(\d+|I+)", re.I)
# Replicates differ by less than this share of their column's spread, or that share of its size.
SPREAD_SHARE, SIZE_SHARE = 0.75, 0.1


def named(columns: list[np.ndarray], header: list[str], subheader: list[str]) -> Table:
    """The table of these columns. Replicates that stand side by side go below one another."""
    names = [*header, *[""] * (len(columns) - len(header))]
    below = [*subheader, *[""] * (len(columns) - len(subheader))]
    spans: dict[str, list[np.ndarray]] = {}
    left_out: dict[str, str] = {}
    for first, *others in _spans(columns, names, len(header)):
        name = names[first]
        cells = [columns[place] for place in (first, *others)]
        parts = [below[place] for place in (first, *others)]
        if not name:
            name = unused(f"column {first + 1}", names)
            if reason := _why_not_used(columns, names, first):
                left_out |= {} if reason == "empty" else {name: reason}
                continue
        found = {name: cells}
        if others and not _are_replicates(name, cells, parts):
            if len({*parts} - {""}) < len(parts):
                raise _unnamed(columns, names, others[0])
            found = {
                f"{name} {part}" if part in names or below.count(part) > 1 else part: [column]
                for part, column in zip(parts, cells, strict=True)
            }
        for name in found.keys() & spans.keys():
            raise InputError(f"two columns are named {name!r}")
        spans |= found
    table = _stacked(spans)
    table.columns_left_out |= left_out
    return table


def _spans(columns: list[np.ndarray], names: list[str], header_width: int) -> list[list[int]]:
    """The columns' places, with those together that one name may stand above."""
    spans: list[list[int]] = []
    for place, name in enumerate(names):
        owner = names[spans[-1][0]] if spans else ""
        if owner and name in ("", owner) and place < header_width and _has_numbers(columns[place]):
            spans[-1].append(place)
        else:
            spans.append([place])
    return spans


def _why_not_used(columns: list[np.ndarray], names: list[str], place: int) -> str | None:
    """Why a column without a name is left out. One to the left of all names may be used."""
    cells = columns[place]
    if not _filled(cells).any():
        return "empty"
    if not any(names[:place]):
        is_only_feature = sum(map(bool, names)) == 1
        is_counter = cells.dtype.kind in "iuf" and counts_rows("", np.asarray(cells, float))
        return COUNTS_ROWS if is_counter and not is_only_feature else None
    is_apart = not (names[place - 1] and _has_numbers(cells))
    if not is_apart:
        # A decimal comma in a file of commas pushes the row's last number out here.
        raise _unnamed(columns, names, place)
    return "no name"


def _unnamed(columns: list[np.ndarray], names: list[str], place: int) -> InputError:
    if names[place]:
        return InputError(f"two columns are named {names[place]!r}")
    row = int(np.argmax(_filled(columns[place])))
    return InputError(
        f"data row {row + 1} has {str(columns[place][row])!r} in column {place + 1}, "
        "which has no name"
    )


def _are_replicates(name: str, columns: list[np.ndarray], parts: list[str]) -> bool:
    """Whether columns under one name measure the same thing, by their own names or their values."""
    if len({*parts}) == len(parts) and all(map(_REPLICATE.fullmatch, parts)):
        return True
    if len({*parts} - {""}) > 1 and not all(len(part) == 1 for part in parts):
        return False
    first, *others = (measurements(name, cells).values for cells in columns)
    for other in others:
        both = np.isfinite(first) & np.isfinite(other)
        if not both.any() or 2 * both.sum() < np.isfinite(first).sum():
            return False
        allowed = max(SPREAD_SHARE * first[both].std(), SIZE_SHARE * np.abs(first[both]).mean())
        if np.abs(first - other)[both].mean() > allowed:
            return False
    return True


def _stacked(spans: dict[str, list[np.ndarray]]) -> Table:
    """A row for each replicate, in which the columns without replicates are repeated."""
    table = Table({name: columns[0] for name, columns in spans.items()})
    replicated = {name: columns for name, columns in spans.items() if len(columns) > 1}
    if not replicated:
        return table
    count = max(map(len, replicated.values()))
    rows = len(next(iter(table.values())))
    grids = {}
    for name, columns in replicated.items():
        kind = float if all(cells.dtype.kind in "biuf" for cells in columns) else object
        grids[name] = np.full((rows, count), np.nan, kind)
        grids[name][:, : len(columns)] = np.column_stack(columns)
    present = np.any([_filled(grid.ravel()) for grid in grids.values()], axis=0)
    present[::count] = True
    table = table.take(np.flatnonzero(present) // count)
    table.copied = frozenset(table.keys() - grids.keys())
    for name, grid in grids.items():
        table[name] = grid.ravel()[present]
        table.notes += (f"The {len(spans[name])} columns under {name!r} were read as replicates.",)
    return table


def _filled(cells: np.ndarray) -> np.ndarray:
    if cells.dtype.kind in "biuf":
        return ~np.isnan(np.asarray(cells, float))
    return np.array([str(cell).strip().lower() not in MISSING for cell in cells.tolist()], bool)


def _has_numbers(cells: np.ndarray) -> bool:
    try:
        return bool(np.isfinite(measurements("", cells).values).any())
    except NotNumbers:
        return False
    except InputError:  # numbers, with a mistake among them
        return True
