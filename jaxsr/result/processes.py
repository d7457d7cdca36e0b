"""A fitted process on a table of experiments: its states and observables, and its curves."""

from typing import NamedTuple

import numpy as np

from jaxsr.data.design import Design
from jaxsr.data.observations import Observations
from jaxsr.errors import InputError, SimulationError
from jaxsr.expressions.postfix import Formula, Tree
from jaxsr.io.cells import measurements
from jaxsr.io.columns import Table
from jaxsr.io.conversion import counterpart, header_like
from jaxsr.io.designs import Layout, layout_of, timeline_of_rows
from jaxsr.io.experiments import copies_of
from jaxsr.io.names import matches
from jaxsr.io.scopes import labels_of
from jaxsr.io.timelines import timeline
from jaxsr.models.process import Process
from jaxsr.result import scopes, tables
from jaxsr.result.extrapolation import warn_outside
from jaxsr.result.records import Dynamics, Record, Setup


class ProcessRows(NamedTuple):
    """A table's experiments. The design has no inputs for the varied constants."""

    design: Design
    observations: Observations
    names: list[str]  # of the runs
    labels: dict[str, list[str]]  # of each run, in the columns by which constants differ


def parts_of(record: Record) -> tuple[Dynamics, Setup]:
    assert record.dynamics and record.dynamics.setup
    return record.dynamics, record.dynamics.setup


def process_of(
    record: Record, rates: Formula | None = None, rest: Formula | None = None
) -> Process:
    """The whole process, of the answer or of another's formulas. It has the rates' constants."""
    _, setup = parts_of(record)
    rates = rates or record.law.formula
    tree = Tree(*np.hstack([rates.tree, (rest or setup.formula).tree]))
    return Process(rates._replace(tree=tree), len(record.source.targets), setup.steady)


def simulate_table(
    record: Record, table: tables.TableLike, max_steps: int
) -> dict[str, np.ndarray]:
    """The states and then the other measured columns, on each row, after its run and time."""
    dynamics, setup = parts_of(record)
    columns, layout, rows = read(record, table)
    line = layout.line
    values = simulated(record, process_of(record), rows, max_steps)[line.node]
    _warn_outside(record, rows.design, values)
    found = {}
    if dynamics.experiment and not setup.by_row and header_like(dynamics.experiment, columns):
        found[dynamics.experiment] = np.array(line.names)[line.run[line.node]]
    if not setup.steady:
        found[dynamics.time] = line.t[line.node]
    found |= zip([*record.source.targets, *setup.observables], values.T, strict=True)
    return {name: own[np.argsort(line.rows)] for name, own in found.items()}


def _warn_outside(record: Record, design: Design, values: np.ndarray) -> None:
    """Of the states and inputs that the process reads."""
    states = len(record.source.targets)
    columns = [*values.T[:states], *design.inputs[:, :, 0].T]
    named = list(zip(record.source.symbols, columns, strict=False))
    used = process_of(record).formula.columns
    warn_outside(dict(named[place] for place in used if place < len(named)), record)


def simulated(record: Record, process: Process, rows: ProcessRows, max_steps: int) -> np.ndarray:
    """The states and then the observables at each node."""
    # JAX is loaded only now, as most uses of a result need none.
    from jaxsr.models.simulator import EXACT, Simulator

    constants = process.formula.constants
    design = with_varied(record, constants, rows)
    own = scopes.with_deviations(record.law, constants, rows.labels, design.runs)
    accuracy = EXACT._replace(steps=max_steps)
    simulator = Simulator(process, design, (), "both")
    values = simulator(own[None], record.source.state_scales, accuracy)[0, :, :, 0]
    failed = np.flatnonzero(np.isnan(values[:, : process.states]).any(axis=1))
    if len(failed):
        name = rows.names[design.run[failed[0]]]
        if process.steady:
            raise SimulationError(f"data row {name} has no steady state: it does not come to rest")
        raise SimulationError(
            f"cannot integrate run {name!r} up to time {design.t[failed[0]]:.6g}: "
            "the solution blows up, leaves the law's domain or needs more steps"
        )
    return values


def with_varied(record: Record, constants: np.ndarray, rows: ProcessRows) -> Design:
    """The design with an input for each varied constant."""
    design = rows.design
    law = record.law
    levels = np.zeros((len(design.t), len(law.varied), 4))
    for place, (name, column) in enumerate(law.varied.items()):
        levels[:, place, 0] = scopes.varied_values(law, constants, name, rows.labels[column])[
            design.run
        ]
    return design._replace(inputs=np.hstack([design.inputs, levels]))


def read(
    record: Record, table: tables.TableLike, measured: bool = False
) -> tuple[Table, Layout, ProcessRows]:
    """A table like the fitted one, with its observations if they are wanted."""
    dynamics, setup = parts_of(record)
    source = record.source
    law = record.law
    states = list(source.targets)
    inputs = [name for name in list(source.symbols)[len(states) :] if name not in law.varied]
    stated = setup.start_columns[: len(setup.start_columns) - setup.unstated]
    time = [] if setup.steady else [dynamics.time]
    columns = tables.read(table, [*time, *inputs, *stated])
    used = process_of(record).formula.columns
    needed = [name for k, name in enumerate(inputs, len(states)) if k in used]
    needed += [*stated, *(setup.observables if measured else ())]
    given = {state: h for state, h in setup.doses.items() if header_like(h, columns, states)}
    own = {h: tables.column(columns, h, source) for h in (*time, *needed, *given.values())}
    count = len(next(iter(columns.values()), ()))
    columns = columns | dict.fromkeys(inputs, np.zeros(count)) | own

    if setup.by_row:
        read = [name for name in (*inputs, *stated) if name != dynamics.time]
        line = timeline_of_rows(columns, None if setup.steady else dynamics.time, read)
    else:
        experiment = dynamics.experiment and header_like(
            dynamics.experiment, columns, source.offered
        )
        line = timeline(columns, dynamics.time, experiment or None)
    layout = layout_of(columns, line, states, inputs, dynamics.held, given)
    design = layout.design._replace(start_values=_start_values(record, columns, layout, measured))

    line = layout.line
    headers = {column: scopes.label_column(columns, column, n) for n, column in law.varied.items()}
    for scatter in law.random.values():
        headers |= dict(zip([scatter.column], matches(scatter.column, columns), strict=False))
    labels = {}
    for column, header in headers.items():
        written, places = labels_of(header, columns[header], line.rows, line.run[line.node])
        labels[column] = [written[place] for place in places]
    observations = Observations.of_cells(np.full(1, np.nan))
    if measured:
        readings = [measurements(name, columns[name]) for name in setup.observables]
        values = np.column_stack([each.values for each in readings])[line.rows]
        censored = np.column_stack([each.censored for each in readings])[line.rows]
        values[np.isinf(values) | copies_of(columns, list(setup.observables))[line.rows]] = np.nan
        observations = Observations.of_cells(
            values, line.node, censored, columns.positions(line.rows)
        )
    return columns, layout, ProcessRows(design, observations, line.names, labels)


def _start_values(record: Record, columns: Table, layout: Layout, as_fitted: bool) -> np.ndarray:
    """A start without a formula is the first row's, or else that of the fitted run of that name."""
    dynamics, setup = parts_of(record)
    source = record.source
    design = layout.design
    began = design.t[design.firsts]
    first = len(setup.start_columns) - setup.unstated
    stated = setup.start_columns[:first]
    values = [began if h == dynamics.time else layout.start_column(h, columns[h]) for h in stated]
    fitted = {run.name: run for run in dynamics.runs}
    runs = [None if setup.by_row else fitted.get(name) for name in layout.line.names]
    unknown = np.full(len(source.targets), np.nan)
    recorded = np.array([run.initial if run else unknown for run in runs])
    if setup.steady:
        recorded[:] = np.median([run.initial for run in dynamics.runs], axis=0)
    earlier = np.array([bool(run and run.start < t) for run, t in zip(runs, began, strict=True)])

    for name in setup.start_columns[first:]:
        if name == dynamics.time:
            values.append(np.where(earlier, [run.start if run else 0 for run in runs], began))
            continue
        cells = counterpart(name, columns, source.units.get(name), source.offered)
        start = np.full(design.runs, np.nan)
        if cells is not None:
            start = layout.first_values(name, cells, anywhere=False)
        own = recorded[:, source.targets.index(name)]
        prefer = np.isnan(start) | earlier | (as_fitted and not setup.steady)
        prefer |= setup.steady & (start <= 0) & (own > 0)
        start = np.where(prefer & ~np.isnan(own), own, start)
        if np.isnan(start).any():
            row = layout.first_rows[np.isnan(start)][0]
            raise InputError(f"data row {row + 1} starts a run, so it needs a value of {name!r}")
        values.append(start)
    return np.reshape(values, (len(values), design.runs)).T
