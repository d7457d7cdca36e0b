"""Tables as text, and where the command may write."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxsr.cli.terminal import show
from jaxsr.errors import InputError
from jaxsr.writing import check_writable, is_same_file, replaced

Cell = str | float | None
Column = np.ndarray | Sequence[Cell]


def check_distinct(outputs: Iterable[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse an output that is one of the inputs, or another output."""
    taken = dict.fromkeys(inputs, "an input")
    for path in filter(None, outputs):
        for other, role in taken.items():
            if is_same_file(path, other):
                raise InputError(f"will not write over {path}, which is {role}")
        taken[path] = "another output"


def check_output(path: Path | None, inputs: Sequence[Path]) -> None:
    """Refuse, before any work, a file that cannot be written or that is an input."""
    check_distinct([path], inputs)
    if path:
        check_writable(path)


def write_table(columns: Mapping[str, Column], path: Path | None, in_json: bool) -> None:
    """To the file, or else to standard output."""
    text = as_json(columns) if in_json else as_csv(columns)
    if path is None:
        show(text)
        return
    with replaced(path) as file:
        file.write_text(text, "utf-8")


def as_csv(columns: Mapping[str, Column]) -> str:
    """A missing number is an empty cell, and text stays text in a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    cells = (_cells(v) if _is_numeric(v) else map(_inert, _cells(v)) for v in columns.values())
    writer.writerows(zip(*cells, strict=True))
    return text.getvalue()


def as_json(columns: Mapping[str, Column]) -> str:
    return json.dumps({name: _cells(values) for name, values in columns.items()})


def _is_numeric(values: Column) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f"


def _cells(values: Column) -> list[Cell]:
    if isinstance(values, np.ndarray) and _is_numeric(values):
        return np.where(np.isfinite(values), values, np.array(None)).tolist()
    cells = values.tolist() if isinstance(values, np.ndarray) else values
    return [None if isinstance(cell, float) and not np.isfinite(cell) else cell for cell in cells]


def _inert(cell: Cell) -> Cell:
    """Text that a spreadsheet would run as a formula gets a leading quote."""
    runs = isinstance(cell, str) and cell.lstrip()[:1] in ("=", "+", "-", "@")
    return f"'{cell}" if runs else cell
