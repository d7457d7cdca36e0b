"""What was measured, in long form: one entry for each reading of each measured column."""

from typing import NamedTuple

import numpy as np

BELOW, MEASURED, ABOVE = -1, 0, 1


class Observations(NamedTuple):
    """Arrays of one length. An empty cell has no entry."""

    point: np.ndarray  # where it was taken: a row of a table, or a time of a run
    observable: np.ndarray  # which measured column it is of
    value: np.ndarray  # the reading, or for a censored one its limit
    censored: np.ndarray  # BELOW or ABOVE that limit, or MEASURED
    row: np.ndarray  # its position in the user's table, from 0
    sigma: np.ndarray | None = None  # its standard deviation, if the user gave it

    @classmethod
    def of_cells(
        cls,
        values: np.ndarray,
        points: np.ndarray | None = None,
        censored: np.ndarray | None = None,
        rows: np.ndarray | None = None,
        sigma: np.ndarray | None = None,
    ) -> "Observations":
        """From cells of shape (rows, observables) or (rows,), with NaN in the empty ones.

        `censored` and `sigma` have the cells' shape. `points` and `rows` have an entry for each
        row, and count the rows by default.
        """
        cells = values.reshape(len(values), -1)
        present = ~np.isnan(cells)
        row, observable = np.nonzero(present)
        sides = np.zeros(cells.shape, np.int8) if censored is None else censored
        return cls(
            point=row if points is None else points[row],
            observable=observable,
            value=cells[present],
            censored=sides.reshape(cells.shape)[present],
            row=row if rows is None else rows[row],
            sigma=None if sigma is None else sigma.reshape(cells.shape)[present],
        )

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.value)

    def subset(self, chosen: np.ndarray | slice) -> "Observations":
        """The entries that a mask, positions or a slice choose."""
        arrays = {name: part[chosen] for name, part in self._asdict().items() if part is not None}
        return self._replace(**arrays)
