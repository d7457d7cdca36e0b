"""A table as the design of its experiments, both for a fit and for simulating a fitted process."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxsr.data.design import Design
from jaxsr.data.runs import first_nodes
from jaxsr.errors import InputError
from jaxsr.io.cells import measurements, numbers
from jaxsr.io.columns import Table
from jaxsr.io.experiments import copies_of
from jaxsr.io.names import unused
from jaxsr.io.timelines import Timeline, read_inputs, timeline


class Layout(NamedTuple):
    """A design without its start values, and where the table's rows are in it."""

    line: Timeline  # with the design's nodes
    design: Design
    readings: dict[str, str]  # of each input, between its samples

    @property
    def first_rows(self) -> np.ndarray:
        """Of each run."""
        run = self.line.run[self.line.node]
        return self.line.rows[first_nodes(run)]

    def first_values(self, header: str, cells: np.ndarray, anywhere: bool) -> np.ndarray:
        """A column at each run's first row, or if `anywhere` its first value there; else NaN."""
        column = measurements(header, cells)
        values = np.where(column.censored | np.isinf(column.values), np.nan, column.values)
        rows = self.line.rows
        usable = ~np.isnan(values[rows])
        run = self.line.run[self.line.node]
        if not anywhere:
            usable &= self.line.node == self.line.node[np.searchsorted(run, run)]
        found = np.full(len(self.line.names), np.nan)
        found[run[usable][::-1]] = values[rows[usable]][::-1]
        return found

    def start_column(self, header: str, cells: np.ndarray) -> np.ndarray:
        """What a formula of the starts reads of a column."""
        values = self.first_values(header, cells, anywhere=False)
        if np.isnan(values).any():
            row = self.first_rows[np.isnan(values)][0]
            raise InputError(f"data row {row + 1} starts a run, so it needs a value of {header!r}")
        return values


def timeline_of_rows(columns: Table, time: str | None, needed: Sequence[str]) -> Timeline:
    """Each row that has the `needed` values as a run of its own. Steady states have no time."""
    count = len(next(iter(columns.values()), ()))
    complete = np.all([np.isfinite(numbers(name, columns[name])) for name in needed], axis=0)
    if count and not np.any(complete):
        raise InputError(f"no row has a value for each of {', '.join(map(repr, needed))}")
    label = unused("row", columns)
    clock = time or unused("time", columns)
    own = {clock: np.zeros(count) if time is None else columns[time]}
    line = timeline(own | {label: columns.positions(np.arange(count)) + 1}, clock, label)
    kept = np.broadcast_to(complete, count)[line.rows]
    nodes, node = np.unique(line.node[kept], return_inverse=True)
    runs, run = np.unique(line.run[nodes], return_inverse=True)
    names = [line.names[place] for place in runs]
    return line._replace(rows=line.rows[kept], node=node, t=line.t[nodes], run=run, names=names)


def layout_of(
    columns: Table,
    line: Timeline,
    states: Sequence[str],
    inputs: Sequence[str],
    hold: Sequence[str],
    doses: Mapping[str, str],
) -> Layout:
    """A row that follows a dose at the same time gets a node of its own, as it sees that dose."""
    cubics, _, readings = read_inputs(columns, list(inputs), hold, line)
    given = np.zeros((len(line.rows), len(states)))
    for state, header in doses.items():
        amounts = numbers(header, columns[header]) * ~copies_of(columns, [header])[:, 0]
        if np.isinf(amounts).any():
            raise InputError(f"the dose in data row {np.isinf(amounts).argmax() + 1} is infinite")
        given[:, states.index(state)] = np.nan_to_num(amounts[line.rows])
    after_dose = np.append(False, given[:-1].any(axis=1) & (np.diff(line.node) == 0))
    origin = np.sort(np.append(np.arange(len(line.t)), line.node[after_dose]))
    node = line.node + np.cumsum(after_dose)
    line = line._replace(node=node, t=line.t[origin], run=line.run[origin])
    added = np.zeros((len(origin), len(states)))
    np.add.at(added, node, given)
    clock = inputs.index(line.time) if line.time in inputs else None
    design = Design(line.t, line.run, cubics[origin], added, np.empty((len(line.names), 0)), clock)
    return Layout(line, design, readings)
