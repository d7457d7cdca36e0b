"""Tables as text, and where the command may write."""

import csv
import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxsr.errors import InputError


def check_outputs(outputs: Iterable[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, a place that cannot be written or that holds an input."""
    taken = dict.fromkeys(inputs, "an input")
    for path in filter(None, outputs):
        for other, role in taken.items():
            both = path.exists() and other.exists()
            if path.resolve() == other.resolve() or (both and path.samefile(other)):
                raise InputError(f"will not write over {path}, which is {role}")
        if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
            raise InputError(
                f"cannot write {path}: it is a folder, or its folder is missing or locked"
            )
        taken[path] = "another output"


def as_csv(columns: Mapping[str, Any]) -> str:
    """A missing number is an empty cell, and text stays text in a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    cells = (_cells(v) if _is_numeric(v) else map(_inert, _cells(v)) for v in columns.values())
    writer.writerows(zip(*cells, strict=True))
    return text.getvalue()


def as_json(columns: Mapping[str, Any]) -> str:
    return json.dumps({name: _cells(values) for name, values in columns.items()})


def _is_numeric(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f"


def _cells(values: Any) -> list[Any]:
    if _is_numeric(values):
        return np.where(np.isfinite(values), values, np.array(None)).tolist()
    cells = values.tolist() if isinstance(values, np.ndarray) else values
    return [None if isinstance(cell, float) and not np.isfinite(cell) else cell for cell in cells]


def _inert(cell: Any) -> Any:
    runs = isinstance(cell, str) and cell.lstrip()[:1] in ("=", "+", "-", "@")
    return f"'{cell}" if runs else cell
