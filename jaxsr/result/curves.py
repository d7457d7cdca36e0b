"""The numbers behind a result's plots: the law as curves, and the measurements beside it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxsr.data.dataset import RunDataset
from jaxsr.data.signals import refined
from jaxsr.errors import SimulationError, unknown
from jaxsr.inference.uncertainty import LEVEL
from jaxsr.io.cells import measurements, numbers
from jaxsr.io.experiments import select_runs
from jaxsr.result import bands, processes, scopes, tables
from jaxsr.result.labelled import LawRows, at_labels
from jaxsr.result.records import Dynamics, Record
from jaxsr.result.simulating import System, integrate
from jaxsr.settings import SIMULATION_STEPS

MOST_POINTS = 3000
MOST_RUNS = 10
CURVE_POINTS = 300
# An axis is logarithmic if its ends differ by this factor and half the data is in that share of it.
WIDE_RANGE = 300
CROWDED_SHARE = 1 / 8

TableRows = tuple[np.ndarray, np.ndarray]  # (features, rows) and (targets, rows)
RunRows = tuple[RunDataset, list[str]]  # and the runs' names
Rows = TableRows | RunRows | processes.ProcessRows


class Points(NamedTuple):
    """Some measurements of one target."""

    x: np.ndarray
    y: np.ndarray  # as drawn: the curve's value plus the residual
    measured: np.ndarray
    fitted: np.ndarray
    outlier: np.ndarray  # whether each was set aside


class Section(NamedTuple):
    """A law along the column that moves it most, with the others held at their middle."""

    header: str  # of that column; empty if there are none
    logarithmic: bool
    x: np.ndarray
    y: np.ndarray
    margin: np.ndarray  # half the 95% band
    points: Points | None


class Trajectory(NamedTuple):
    """One run, integrated from its fitted start."""

    name: str
    t: np.ndarray
    states: np.ndarray  # (times, states)
    margins: np.ndarray  # half their 95% band, from that start
    points: list[Points]  # for each state
    axis: str | None = None  # what `t` is, if the points are separate runs and no curve joins them


def rows_of(table: tables.TableLike, record: Record) -> Rows:
    """What the plots need of a table that has the result's columns."""
    source = record.source
    dynamics = record.dynamics
    if dynamics is None:
        columns = tables.read(table, source.targets)
        columns = scopes.with_varied(
            columns, record.law, record.law.formula.constants, [*source.symbols]
        )
        X = [numbers(name, tables.column(columns, name, source)) for name in source.symbols]
        Y = [measurements(n, tables.column(columns, n, source)).values for n in source.targets]
        return np.reshape(X, (len(X), len(Y[0]))), np.array(Y)
    columns, experiment = tables.run_columns(table, source.symbols, source, dynamics)
    if dynamics.experiment and experiment is None:
        raise unknown("column", dynamics.experiment, columns)
    found = select_runs(
        columns,
        dynamics.time,
        states=source.targets,
        inputs=list(source.symbols)[len(source.targets) :],
        experiment=experiment,
        initial=None,
        hold=dynamics.held,
        sigma=None,
        formula=dict.fromkeys(source.targets, "0"),  # with a formula, constant inputs are kept
    )
    return found.dataset, found.names


def section(record: Record, rows: TableRows | None, target: int) -> Section:
    """One target's law as a curve, with the rows moved onto its plane and its first label."""
    whole = record.law.formula.each()[target]
    first_labels = at_labels(record.law.formula, record.law, record.source)
    record = record._replace(law=record.law._replace(formula=first_labels))
    law = first_labels.each()[target]
    headers = list(record.source.symbols)
    low, high = record.source.ranges.reshape(-1, 2).T
    middle = np.nanmedian(rows[0], axis=1) if rows and headers else (low + high) / 2

    def along(column: int, values: np.ndarray) -> np.ndarray:
        X = np.tile(middle[:, None], len(values))
        X[column : column + 1] = values
        return X

    def swing(column: int) -> float:
        x = np.linspace(low[column], high[column], CURVE_POINTS)
        return np.ptp(np.nan_to_num(law(along(column, x), len(x))))

    column = max(law.columns, key=swing, default=0)
    x = np.linspace(0, 1, CURVE_POINTS)
    logarithmic = False
    if headers:
        crowded = not rows or middle[column] < CROWDED_SHARE * high[column]
        logarithmic = crowded and 0 < WIDE_RANGE * low[column] < high[column]
        x = (np.geomspace if logarithmic else np.linspace)(low[column], high[column], CURVE_POINTS)
    points = None
    if rows:
        shown = _shown(record, target, rows[1][target], MOST_POINTS)
        X = rows[0].reshape(len(headers), rows[1].shape[1])[:, shown]
        measured = rows[1][target, shown]
        fitted = whole(X, len(shown))
        places = X[column] if headers else shown / max(shown.max(), 1)
        moved = measured - fitted + law(along(column, places), len(shown))
        points = Points(
            places, moved, measured, fitted, _outliers(record, target, measured, fitted)
        )
    X = along(column, x)
    margin = bands.of_rows(record, LawRows(dict(enumerate(X)), len(x), {}), LEVEL)[:, target]
    return Section(
        headers[column] if headers else "", logarithmic, x, law(X, len(x)), margin, points
    )


def trajectories(record: Record, dynamics: Dynamics, rows: RunRows) -> list[Trajectory]:
    """Up to `MOST_RUNS` runs, spread over all. A new run starts from its first values."""
    dataset, names = rows
    runs = dataset.runs
    row_nodes, cells = dataset.as_matrix()
    system = System(record.law.formula, record.source, dynamics)
    fitted_runs = {run.name: run for run in dynamics.runs}
    chosen = np.unique(np.linspace(0, len(names) - 1, MOST_RUNS).astype(int))
    found = []
    for run in chosen:
        own_rows = runs.run[row_nodes] == run
        if not own_rows.any():
            continue
        nodes = np.flatnonzero(runs.run == run)
        t = runs.t[nodes]
        Y = cells[own_rows]
        began = t[0]
        start = Y[np.argmax(~np.isnan(Y), axis=0), range(Y.shape[1])]
        known = fitted_runs.get(names[run])
        if known and known.start <= began:
            began = known.start
            start = known.initial
        fine = np.union1d(t, np.linspace(began, t[-1], CURVE_POINTS))
        cubics = refined(t, runs.inputs[nodes], fine)
        states, margins = _with_margins(record, partial(_course, system, fine, cubics, start))
        times = runs.t[row_nodes[own_rows]]
        points = []
        for state, values in enumerate(Y.T):
            shown = _shown(record, state, values, MOST_POINTS // len(chosen))
            measured = values[shown]
            fitted = states[np.searchsorted(fine, times[shown]), state]
            outlier = _outliers(record, state, measured, fitted)
            points.append(Points(times[shown], measured, measured, fitted, outlier))
        found.append(Trajectory(names[run], fine, states, margins, points))
    return found


def process_curves(record: Record, rows: processes.ProcessRows) -> list[Trajectory]:
    """As `trajectories`, with the observables in the states' place, and the states after them."""
    dynamics, setup = processes.parts_of(record)
    design, observations, names, labels = rows
    process = processes.process_of(record)

    def curve(
        name: str, part: processes.ProcessRows, x: np.ndarray, nodes: np.ndarray
    ) -> Trajectory:
        """`nodes` has each observation's place in the part, or -1."""

        def course(moved: Record) -> np.ndarray:
            values = processes.simulated(moved, processes.process_of(moved), part, SIMULATION_STEPS)
            return np.roll(values, -process.states, axis=1)

        values, margins = _with_margins(record, course)
        points = []
        for observable in range(len(setup.observables)):
            own = np.flatnonzero((nodes >= 0) & (observations.observable == observable))
            own = own[_shown(record, observable, observations.value[own], MOST_POINTS // 3)]
            measured = observations.value[own]
            fitted = values[nodes[own], observable]
            outlier = _outliers(record, observable, measured, fitted)
            points.append(Points(x[nodes[own]], measured, measured, fitted, outlier))
        return Trajectory(name, x, values, margins, points)

    if len(design.t) == design.runs:
        inputs = list(record.source.symbols)[process.states :]
        axes = {} if setup.steady else {dynamics.time: design.t}
        axes |= zip(inputs, design.inputs[:, :, 0].T, strict=False)
        axes |= zip(
            setup.start_columns[: len(setup.start_columns) - setup.unstated],
            design.start_values.T,
            strict=False,
        )
        axis = max(axes, key=lambda name: len(np.unique(axes[name])), default="run")
        x = axes.get(axis, np.arange(design.runs) + 1.0)
        return [curve("", rows, x, observations.point)._replace(axis=axis)]

    began = {run.name: run.start for run in dynamics.runs}
    found = []
    for run in np.unique(np.linspace(0, len(names) - 1, MOST_RUNS).astype(int)):
        fine, places = design.finely(run, began.get(names[run], np.inf), CURVE_POINTS)
        nodes = np.full(len(design.t), -1)
        nodes[design.run == run] = places
        own = {column: written[run : run + 1] for column, written in labels.items()}
        part = processes.ProcessRows(fine, observations, [names[run]], own)
        found.append(curve(names[run], part, fine.t, nodes[observations.point]))
    return found


def _with_margins(
    record: Record, course: Callable[[Record], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Curves at the law's constants, and half their band."""
    values = course(record)
    try:
        return values, bands.of_curves(record, course, LEVEL)
    except SimulationError:
        # Constants a little off may not hold over a run that the answer only just does.
        return values, np.zeros_like(values)


def _course(
    system: System, t: np.ndarray, cubics: np.ndarray, start: np.ndarray, record: Record
) -> np.ndarray:
    """One run's states under that record's law."""
    system = system._replace(formula=record.law.formula)
    return integrate(system, t, cubics, np.zeros(1, int), start[None], SIMULATION_STEPS)


def _set_aside(record: Record, target: int) -> np.ndarray:
    """The measured and the fitted value of each of a target's outliers, as (2, outliers)."""
    header = record.measured[target]
    pairs = [(each.value, each.fitted) for each in record.quality.outliers if each.column == header]
    return np.reshape(pairs, (-1, 2)).T


def _has_outlier_value(record: Record, target: int, measured: np.ndarray) -> np.ndarray:
    """Compared to about ten digits, so that rounding in a unit's conversion does not matter."""

    def rounded(values: np.ndarray) -> np.ndarray:
        mantissas, exponents = np.frexp(values)
        return np.ldexp(mantissas.round(10), exponents)

    return np.isin(rounded(measured), rounded(_set_aside(record, target)[0]))


def _shown(record: Record, target: int, measured: np.ndarray, most: int) -> np.ndarray:
    """The indices of a random sample of the measurements, and of any that may be outliers."""
    sample = np.random.default_rng(0).choice(len(measured), min(most, len(measured)), replace=False)
    return np.union1d(sample, np.flatnonzero(_has_outlier_value(record, target, measured))[:most])


def _outliers(record: Record, target: int, measured: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Which points were set aside. They are known by their values, as any table may be plotted."""
    values, fits = _set_aside(record, target)
    found = _has_outlier_value(record, target, measured)
    for point in np.flatnonzero(found):
        same = np.isclose(values, measured[point], atol=0)
        # The curve is integrated anew, so its value agrees only roughly.
        found[point] = np.any(same & (np.abs(fits - fitted[point]) <= np.abs(values - fits) / 100))
    return found
