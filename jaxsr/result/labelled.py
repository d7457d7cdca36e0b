"""A law on the rows of a table, where its constants may differ between the rows' labels."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Formula, rewrite
from jaxsr.io.cells import labels
from jaxsr.io.names import matches
from jaxsr.result import scopes, tables
from jaxsr.result.records import Law, Source


class Labels(NamedTuple):
    written: list[str]
    places: np.ndarray  # of each row's among them


class LawRows(NamedTuple):
    """What a formula needs of a table."""

    columns: dict[int, np.ndarray]  # by their places among the symbols
    count: int  # type: ignore[assignment]
    labels: dict[str, Labels]  # by the header of the fitted table's column


def read_rows(table: tables.TableLike, formula: Formula, law: Law, source: Source) -> LawRows:
    """A varied constant needs its labels, or a column of its values. A random one needs neither."""
    headers = list(source.symbols)
    places = formula.columns
    found = {}
    if (law.varied or law.random) and tables.has_names(table):
        table = tables.read(table, (headers[k] for k in places if headers[k] not in law.varied))
        by_label = [k for k in places if headers[k] in law.varied and headers[k] not in table]
        for name in (headers[place] for place in by_label):
            found[law.varied[name]] = scopes.label_column(table, law.varied[name], name)
        for scatter in law.random.values():
            found |= dict(zip([scatter.column], matches(scatter.column, table), strict=False))
        places = [place for place in places if place not in by_label]
    columns, count = tables.features(table, places, source)
    own = {
        column: Labels(*labels(header, table[header], np.arange(count)))
        for column, header in found.items()
    }
    return LawRows(dict(zip(places, columns.values(), strict=True)), count, own)


def evaluated(formula: Formula, law: Law, source: Source, rows: LawRows) -> np.ndarray:
    """Each tree's values as (rows, trees), of the law's own formula or of another of its result."""
    columns = dict(rows.columns)
    for place in set(formula.columns) - columns.keys():
        name = list(source.symbols)[place]
        written, places = rows.labels[law.varied[name]]
        columns[place] = scopes.varied_values(law, formula.constants, name, written)[places]
    if formula is law.formula and law.random:
        formula = formula._replace(constants=constants_by_row(law, rows))
    return np.column_stack([each(columns, rows.count) for each in formula.each()])


def constants_by_row(law: Law, rows: LawRows) -> np.ndarray:
    """The constants as (constants, rows), with the random ones at each row's label."""
    common = law.formula.constants
    constants = np.tile(common[:, None], rows.count)
    for name, scatter in law.random.items():
        if scatter.column in rows.labels:
            written, places = rows.labels[scatter.column]
            values = scopes.with_deviations(law, common, {scatter.column: written}, len(written))
            constants[law.names.index(name)] = values[places, law.names.index(name)]
    return constants


def labels_of(law: Law) -> dict[str, list[str]]:
    """The labels of each column by which a constant varies."""
    return {
        column: [entry[len(name) + 1 : -1] for entry in law.names if entry.startswith(f"{name}[")]
        for name, column in law.varied.items()
    }


def at_labels(
    formula: Formula, law: Law, source: Source, chosen: Mapping[str, str] | None = None
) -> Formula:
    """The formula with its varied constants in place, at the `chosen` labels or else the first."""
    chosen = chosen or {column: written[0] for column, written in labels_of(law).items()}
    entries = {
        list(source.symbols).index(name): law.names.index(f"{name}[{chosen[column]}]")
        for name, column in law.varied.items()
    }

    def change(op: int, place: int, _: object) -> list[tuple[int, int]] | None:
        return [(CONSTANT, entries[place])] if op == VARIABLE and place in entries else None

    return formula._replace(tree=rewrite(formula.tree, change))
