"""The keywords `vary` and `random`: which constants differ between the labels of which column."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from jaxsr.data.runs import first_nodes
from jaxsr.errors import InputError, unknown
from jaxsr.io.cells import labels
from jaxsr.io.names import find
from jaxsr.models.parameters import Scope

FEWEST_RANDOM_LABELS = 3  # from which a scatter can be estimated at all


def read_scopes(
    vary: Mapping[str, str] | None,
    random: Mapping[str, str] | None,
    names: Sequence[str],
    columns: Mapping[str, np.ndarray],
    rows: np.ndarray,
    experiments: np.ndarray,
) -> dict[int, Scope]:
    """The scope of each constant that has one, by its place among the `names`.

    `rows` are the table's rows in use, and `experiments` the run of each, counting up from 0.
    """
    scopes: dict[int, Scope] = {}
    kinds: dict[Literal["vary", "random"], object] = {"vary": vary, "random": random}
    for kind, given in kinds.items():
        if given is None:
            continue
        if not isinstance(given, Mapping):
            raise InputError(f"{kind} must map each constant to a column, as in {{'k': 'lot'}}")
        for name, column in given.items():
            if name not in names:
                raise unknown("constant", str(name), names)
            if names.index(name) in scopes:
                raise InputError(f"{name!r} is in both vary and random")
            header = find(str(column), columns)
            written, label_of = labels_of(header, columns[header], rows, experiments)
            if kind == "random" and len(written) < FEWEST_RANDOM_LABELS:
                raise InputError(
                    f"random needs at least {FEWEST_RANDOM_LABELS} labels in {header!r}, "
                    f"which has {len(written)}; use vary"
                )
            scopes[names.index(name)] = Scope(kind, header, tuple(written), label_of)
    return scopes


def labels_of(
    header: str, cells: np.ndarray, rows: np.ndarray, experiments: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """A column's labels, and each experiment's place among them. Its first row is enough."""
    firsts = first_nodes(experiments)
    try:
        written, places = labels(header, cells, rows)
    except InputError:
        return labels(header, cells, rows[firsts])
    if (changed := places != places[firsts][experiments]).any():
        raise InputError(f"{header!r} changes within a run, in data row {rows[changed][0] + 1}")
    return written, places[firsts]
