"""A condition that is written only above its series of rows, as a merged cell is exported."""

from collections.abc import Iterable

import numpy as np

from jaxsr.io.columns import Table

FEWEST_IN_A_SERIES = 3


def with_conditions_filled(table: Table, features: Iterable[str]) -> Table:
    """The table with each such feature repeated in the empty cells below it.

    The evidence is another column that is sorted within each series and starts again at the next.
    Without it, an empty cell is a value that was not measured.
    """
    for name in features:
        cells = table[name]
        if len(cells) < 2 * FEWEST_IN_A_SERIES or not _is_empty(cells[1]) or _is_empty(cells[0]):
            continue
        starts = np.flatnonzero([not _is_empty(cell) for cell in cells])
        sizes = np.diff(starts, append=len(cells))
        if len(starts) < 2 or sizes.min() < FEWEST_IN_A_SERIES:
            continue
        if any(_restarts_at(other, starts) for other in table.values()):
            table = table | {name: np.repeat(np.asarray(cells)[starts], sizes)}
            table.notes += (f"Each value of {name!r} also counts for the empty cells below it.",)
    return table


def _is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and np.isnan(cell))


def _restarts_at(cells: np.ndarray, starts: np.ndarray) -> bool:
    """Whether a column turns back at these rows, and nowhere else."""
    try:
        steps = np.diff(np.array(cells, float))
    except (TypeError, ValueError):  # not a column of numbers
        return False
    if not np.isfinite(steps).all() or np.count_nonzero(steps) < len(starts):
        return False
    return any(
        np.array_equal(np.flatnonzero(back) + 1, starts[1:]) for back in (steps < 0, steps > 0)
    )
