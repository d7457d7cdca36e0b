"""A law's constants that differ between labels, for the labels of another table.

A varied constant is a column of the law's formula, and `k[x]` is the value to put there.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxsr.errors import InputError, unknown
from jaxsr.io.cells import labels, same_label
from jaxsr.io.columns import Table
from jaxsr.io.names import matches
from jaxsr.result.records import Law


def varied_values(law: Law, constants: np.ndarray, name: str, written: Sequence[str]) -> np.ndarray:
    """A varied constant for each of those labels."""
    prefix = f"{name}["
    known = {n[len(prefix) : -1]: k for k, n in enumerate(law.names) if n.startswith(prefix)}
    places = {}
    for label in dict.fromkeys(written):
        if (own := same_label(label, list(known))) is None:
            raise unknown(f"value of {name} for the {law.varied[name]}", label, known)
        places[label] = known[own]
    return constants[[places[label] for label in written]]


def with_varied(columns: Table, law: Law, constants: np.ndarray, needed: Sequence[str]) -> Table:
    """The table with each needed varied constant as a column, unless it has one of that name."""
    for name in needed:
        if name in law.varied and name not in columns:
            header = label_column(columns, law.varied[name], name)
            written, places = labels(header, columns[header], np.arange(len(columns[header])))
            columns = columns | {name: varied_values(law, constants, name, written)[places]}
    return columns


def with_labelled(inputs: Mapping[str, object], law: Law) -> dict[str, object]:
    """One run's inputs, with the value of each varied constant whose label is among them."""
    values = {
        name: varied_values(law, law.formula.constants, name, [str(inputs[column])])
        for name, column in law.varied.items()
        if column in inputs
    }
    return {**values, **inputs}


def label_column(columns: Table, header: str, name: str) -> str:
    if not (found := matches(header, columns)):
        raise InputError(f"{name} differs by {header!r}, so the table needs that column")
    return found[0]


def with_deviations(
    law: Law, constants: np.ndarray, written: dict[str, list[str]], count: int
) -> np.ndarray:
    """The constants of `count` experiments, given their labels in each column that the table has.

    A label that was not in the fitted table has the common value.
    """
    values = np.tile(constants, (count, 1))
    for name, scatter in law.random.items():
        known = list(scatter.deviations)
        own = [same_label(label, known) for label in written.get(scatter.column, ())]
        deviations = np.array([scatter.deviations.get(label or "", 0.0) for label in own] or 0.0)
        common = values[:, law.names.index(name)]
        common[:] = common * np.exp(deviations) if scatter.relative else common + deviations
    return values
