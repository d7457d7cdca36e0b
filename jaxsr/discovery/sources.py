"""What a result keeps of its table: the columns' ranges, and all that reading it decided."""

import numpy as np

from jaxsr.io.experiments import Experiments
from jaxsr.io.processes import ProcessTable
from jaxsr.io.selection import Selection
from jaxsr.result.records import Source


def described(
    table: Selection | Experiments | ProcessTable,
    targets: tuple[str, ...],
    symbols: dict[str, str],
    ranges: np.ndarray,
    rows: int,
) -> Source:
    """The source of a law of `targets` in the columns of `symbols`, which have those `ranges`."""
    return Source(
        targets=targets,
        symbols=symbols,
        offered=table.offered if isinstance(table, Selection) else tuple(symbols),
        ranges=ranges,
        rows=rows,
        rows_left_out=table.rows_left_out,
        columns_left_out=table.columns_left_out,
        lines_left_out=table.lines_left_out,
        cells_read_as_empty=table.empty_cells,
        censored_cells=int(np.count_nonzero(table.dataset.observations.censored)),
        notes=table.notes,
        units=table.unit_texts,
    )
