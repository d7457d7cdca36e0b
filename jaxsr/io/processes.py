"""A table with the keywords of an experiment, as a process to fit and the data to fit it to."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.data.design import Design
from jaxsr.data.observations import Observations
from jaxsr.data.runs import Runs
from jaxsr.errors import InputError
from jaxsr.expressions.template import Template
from jaxsr.io.cells import measurements, special_cells
from jaxsr.io.columns import Table
from jaxsr.io.designs import layout_of, timeline_of_rows
from jaxsr.io.experiments import copies_of, sigmas_of
from jaxsr.io.names import symbols, unused
from jaxsr.io.process_formulas import ProcessTemplate, Texts, parse_process
from jaxsr.io.process_keywords import ProcessKeywords, Roles
from jaxsr.io.process_starts import check_starts, read_starts, restates_start
from jaxsr.io.scopes import read_scopes
from jaxsr.io.selection import check_sizes
from jaxsr.io.timelines import Timeline, timeline, with_starts
from jaxsr.models.parameters import Scope
from jaxsr.models.process import Process

if TYPE_CHECKING:
    from pint import Unit


@dataclass(frozen=True)
class ProcessTable:
    template: Template
    design: Design
    dataset: Dataset
    fitted_starts: np.ndarray  # (runs, states): the state's size where its start is not known
    scopes: dict[int, Scope]
    states: tuple[str, ...]
    observables: tuple[str, ...]
    symbols: dict[str, str]  # of the states and then the inputs
    start_columns: tuple[str, ...]
    unstated: int  # how many of those, the last, stand for starts that have no formula
    doses: dict[str, str]
    time: str
    steady: bool
    by_row: bool  # whether each row is a run
    experiment: str | None
    hold: tuple[str, ...]
    readings: dict[str, str]
    names: list[str]  # of the runs
    noise: str | None  # "constant" or "proportional", if the user said
    rows: int
    rows_left_out: int
    columns_left_out: dict[str, str]
    lines_left_out: dict[str, int]
    empty_cells: dict[str, int]
    notes: tuple[str, ...]
    units: dict[str, "Unit"] | None = None
    unit_texts: dict[str, str] = field(default_factory=dict)

    @property
    def process(self) -> Process:
        return Process(self.template.formula, len(self.states), self.steady)


def select_process(
    columns: Table,
    keywords: ProcessKeywords,
    starts: Mapping[str, str] | None = None,
    unmeasured: Collection[str] = (),
) -> ProcessTable:
    """Read and check everything, so that an impossible model gets its one line before any fit.

    `starts` are formulas for states, besides those of `initial`. The columns of the `unmeasured`
    states are no readings of them.
    """
    roles = Roles(columns, keywords)
    roles.starts = {**(starts or {}), **roles.starts}
    roles.check()
    names = symbols(columns)
    indirect = {*roles.observed, *unmeasured}
    direct = {s: names[s] for s in roles.states if s in columns and s not in indirect}
    observed = direct | roles.observed
    parsed = _parsed(roles, observed, keywords.define)
    inputs = list(parsed.symbols)[len(roles.states) :]

    differing = roles.differing_by_row()
    by_row = roles.steady or differing is not None
    line, known = _timeline(roles, by_row, [*inputs, *parsed.start_columns])
    layout = layout_of(columns, line, roles.states, inputs, roles.hold, roles.doses)
    line = layout.line
    single = len(line.t) == len(line.names)
    if single and not roles.steady and roles.time not in roles.starts:
        roles.starts[roles.time] = "0"
        parsed = _parsed(roles, observed, keywords.define)
    values, fitted_starts = read_starts(roles, layout, parsed.start_columns, known, direct)
    design = layout.design._replace(start_values=values)
    process = Process(parsed.template.formula, len(roles.states), roles.steady)
    check_starts(roles, process, design, line.names, len(parsed.template.functions))

    cells = _cells(roles, line, list(observed), process, design, fitted_starts > 0)
    parsed = _parsed(roles, {header: observed[header] for header in cells}, keywords.define)
    observations = _observations(roles, line, cells, keywords.sigma)
    runs = line.run[line.node]
    scopes = read_scopes(
        keywords.vary, keywords.random, parsed.template.names, columns, line.rows, runs
    )

    empty_cells, notes = special_cells(
        {n: columns[n] for n in (*cells, *inputs) if n != roles.time}
    )
    if line.kind != "numbers":
        origin = " from the earliest row" if line.kind == "dates" else ""
        notes += (f"The {line.kind} in {roles.time!r} count in seconds{origin}.",)
    if differing:
        notes += (f"Each row is a run of its own, as {differing!r} differs between them.",)
    return ProcessTable(
        template=parsed.template,
        design=design,
        dataset=_dataset(design, observations, len(cells), single),
        fitted_starts=fitted_starts,
        scopes=scopes,
        states=tuple(roles.states),
        observables=tuple(cells),
        symbols=parsed.symbols,
        start_columns=tuple(parsed.start_columns),
        unstated=len(roles.states) + 1 - len(roles.starts),
        doses=roles.doses,
        time=roles.time,
        steady=roles.steady,
        by_row=by_row,
        experiment=roles.experiment,
        hold=tuple(roles.hold),
        readings={}
        if single
        else {n: way for n, way in layout.readings.items() if n != roles.time},
        names=line.names,
        noise=keywords.sigma if observations.sigma is None else None,
        rows=len(line.rows),
        rows_left_out=len(line.cells) - len(line.rows),
        columns_left_out=roles.left_out,
        lines_left_out=columns.lines_left_out,
        empty_cells=empty_cells,
        notes=columns.notes + notes,
    )


def _parsed(
    roles: Roles, observed: dict[str, str], define: Mapping[str, str] | None
) -> ProcessTemplate:
    """A state without an equation has an unknown function of all the states and inputs."""
    names = symbols([*roles.columns, *roles.states])
    arguments = ", ".join(names[name] for name in (*roles.states, *roles.inputs))
    functions = {state: unused(f"f_{names[state]}", names.values()) for state in roles.states}
    rates = {state: f"{name}({arguments})" for state, name in functions.items()} | roles.rates
    texts = Texts(rates, observed, roles.starts, define)
    return parse_process(texts, roles.columns, roles.inputs, roles.time, roles.named)


def _timeline(roles: Roles, by_row: bool, read: list[str]) -> tuple[Timeline, np.ndarray]:
    """The rows in their runs, and the states that a table gives at each one's start."""
    if by_row:
        needed = [header for header in read if header not in (roles.time, *roles.states)]
        line = timeline_of_rows(roles.columns, None if roles.steady else roles.time, needed)
    else:
        line = timeline(roles.columns, roles.time, roles.experiment)
    experiment = None if by_row else roles.experiment
    return with_starts(line, roles.start_table, roles.time, experiment, roles.states)


def _cells(
    roles: Roles,
    line: Timeline,
    headers: list[str],
    process: Process,
    design: Design,
    fitted: np.ndarray,
) -> dict[str, np.ndarray]:
    """Each column that has readings, without the cells that only restate a known start."""
    columns = roles.columns
    cells = {}
    if headers:
        Y = np.column_stack([measurements(header, columns[header]).values for header in headers])
        Y[np.isinf(Y) | copies_of(columns, headers)] = np.nan
        for header, values in zip(headers, Y[line.rows].T, strict=True):
            if header in roles.observed and np.isnan(values).all():
                raise InputError(f"the observed column {header!r} has no values")
        readings = Observations.of_cells(Y[line.rows], line.node, rows=line.rows)
        restated = readings.subset(restates_start(process, design, readings, fitted))
        Y[restated.row, restated.observable] = np.nan
        cells = {
            h: y for h, y in zip(headers, Y.T, strict=True) if not np.isnan(y[line.rows]).all()
        }
    if not cells:
        raise InputError("nothing is measured after the starts: name a column in observe")
    return cells


def _observations(
    roles: Roles, line: Timeline, cells: dict[str, np.ndarray], sigma: Any
) -> Observations:
    columns = roles.columns
    rows = line.rows
    check_sizes({header: values[rows] for header, values in cells.items()} | {roles.time: line.t})
    Y = np.column_stack(list(cells.values()))
    if isinstance(sigma, Mapping):
        sigma = {
            name: own for name, own in sigma.items() if name in cells or name not in roles.states
        }
    given = sigmas_of(sigma, list(cells), columns, Y)
    censored = np.column_stack([measurements(header, columns[header]).censored for header in cells])
    return Observations.of_cells(
        Y[rows],
        points=line.node,
        censored=censored[rows],
        rows=columns.positions(rows),
        sigma=None if given is None else given[rows],
    )


def _dataset(design: Design, observations: Observations, observables: int, single: bool) -> Dataset:
    """Runs of one sample are neighbours by their conditions, as a table's rows are."""
    conditions = np.vstack([design.inputs[:, :, 0].T, design.start_values[design.run].T, design.t])
    unknown_starts = np.full((design.runs, design.doses.shape[1]), np.nan)
    runs = Runs(
        design.t,
        design.run,
        design.inputs,
        np.count_nonzero(design.doses, axis=1) > 0,
        unknown_starts,
    )
    return Dataset(conditions, observations, observables, None if single else runs)
