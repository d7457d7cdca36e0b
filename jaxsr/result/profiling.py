"""A constant's profile as a table, and the fit behind it for a result that has no rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from jaxsr.data.dataset import Dataset, RunDataset
from jaxsr.data.noise import Noise
from jaxsr.data.observations import Observations
from jaxsr.errors import InputError, unknown
from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Formula, Node, rewrite
from jaxsr.fit.labelled import LabelledFormula
from jaxsr.fit.refit import Refit, Refitted, refit_table
from jaxsr.inference import profiles
from jaxsr.inference.local_fit import LocalFit
from jaxsr.io.cells import measurements, numbers
from jaxsr.io.columns import Table
from jaxsr.io.experiments import select_runs
from jaxsr.io.names import unused
from jaxsr.io.scopes import read_scopes
from jaxsr.io.selection import row_deviations
from jaxsr.models.likelihood import Errors, Likelihood
from jaxsr.result import simulating, tables
from jaxsr.result.records import Dynamics, Record
from jaxsr.settings import SIMULATION_STEPS

SAME_RSS = 1e-3  # the share by which the fitted table's residuals may differ when computed anew


def place_of(name: str, record: Record) -> int:
    names = record.law.names
    if name in record.law.merged:
        raise InputError(f"{name} is redundant, so its profile is flat")
    if name not in names:
        raise unknown("constant", str(name), names) if names else InputError("there is no constant")
    return names.index(name)


def profile_table(fit: LocalFit, names: list[str], place: int) -> dict[str, np.ndarray]:
    """The constant's values, each one's `delta`, and the other constants as refitted there."""
    points = profiles.profile(fit, place)
    constants = dict(zip(names, np.array([point.constants for point in points]).T, strict=True))
    deltas = np.array([point.height for point in points]) ** 2
    return {names[place]: constants[names[place]], unused("delta", names): deltas} | constants


def local_fit(record: Record, table: tables.TableLike, sigma: object) -> LocalFit:
    """The record's fit, on the table that it was made from."""
    quality = record.quality
    if table is None:
        raise InputError("this result has no rows, so give profile the table that was fitted")
    if quality.kind == "given" and sigma is None:
        raise InputError("this law was fitted with a sigma, so give profile that sigma too")
    if record.dynamics is None:
        dataset, predicted, refit = _of_table(record, table, sigma)
    elif record.setup is not None:
        from jaxsr.result.process_profiling import model_of

        dataset, predicted, refit = model_of(record, table, sigma)
    else:
        dataset, predicted, refit = _of_runs(record, record.dynamics, table, sigma)

    observations = dataset.observations
    outliers = np.zeros(observations.count, bool)
    for each in quality.outliers:
        in_column = observations.observable == record.measured.index(each.column)
        outliers |= in_column & (observations.row == each.row)
    misses = (predicted - observations.value)[~outliers & (observations.censored == 0)]
    scale = observations.value @ observations.value
    if not abs(misses @ misses - quality.rss) <= SAME_RSS * quality.rss + 1e-14 * scale:
        raise InputError("this is not the table that the law was fitted to: its residuals differ")

    noise = Noise(*np.array(quality.noise)[:, observations.observable])
    deviations = noise.at(predicted) if observations.sigma is None else observations.sigma
    errors = Errors(quality.kind, quality.noise, deviations, outliers, quality.misfit, 0.0)
    constants = record.law.formula.constants
    bounds = record.law.bounds
    if bounds is None:
        bounds = np.outer([-np.inf, np.inf], np.ones(len(constants)))
    best = Refitted(constants, predicted)
    likelihood = Likelihood(absolute=quality.absolute)
    fit = LocalFit(dataset, likelihood, errors, best, bounds, record.law.uncertainty, refit)
    refitted = fit.from_start(constants)
    # The record does not hold what scatter between labels adds to its loss.
    return replace(fit, best=refitted if record.law.random else min(best, refitted, key=fit.delta))


def _of_table(
    record: Record, table: tables.TableLike, sigma: object
) -> tuple[Dataset, np.ndarray, Refit]:
    source = record.source
    if len(source.targets) > 1:
        raise InputError("a profile is of one target's law; fit that target by itself")
    (target,) = source.targets
    law = record.law
    columns = tables.read(table, source.targets)
    features = [name for name in source.symbols if name not in law.varied]
    y, censored = measurements(target, tables.column(columns, target, source))[:2]
    X = np.array([numbers(name, tables.column(columns, name, source)) for name in features])
    X = X.reshape(len(features), len(y))
    deviations = None if sigma is None else row_deviations(sigma, columns)[1]
    usable = np.isfinite(X).all(axis=0) & np.isfinite(y if deviations is None else y * deviations)
    rows = columns.positions(np.arange(len(y)))
    cells = Observations.of_cells(np.where(usable, y, np.nan), None, censored, rows, deviations)
    dataset = Dataset(X[:, usable], cells._replace(point=np.arange(cells.count)))
    if law.varied or law.random:
        return dataset, *_with_labels(record, dataset, columns, np.flatnonzero(usable))
    refit = partial(refit_table, dataset, law.formula, record.quality.absolute)
    return dataset, law.formula(dataset.conditions, cells.count), refit


def _with_labels(
    record: Record, dataset: Dataset, columns: Table, rows: np.ndarray
) -> tuple[np.ndarray, Refit]:
    """The predictions and the refit of a law whose constants differ between the rows' labels."""
    law = record.law
    owners = [name.partition("[")[0] for name in law.names]
    names = list(dict.fromkeys(owners))
    headers = list(record.source.symbols)

    def change(op: int, place: int, _: object) -> list[Node] | None:
        if op == VARIABLE and headers[place] in law.varied:
            return [(CONSTANT, names.index(headers[place]))]
        return [(op, names.index(owners[place]))] if op == CONSTANT else None

    firsts = list(map(owners.index, names))
    constants = law.formula.constants
    formula = Formula(rewrite(law.formula.tree, change), constants[firsts], law.formula.numbers)
    random = {name: scatter.column for name, scatter in law.random.items()}
    scopes = read_scopes(law.varied, random, names, columns, rows, np.arange(len(rows)))
    relative = frozenset(names.index(name) for name in random if law.random[name].relative)
    unbounded = np.outer([-np.inf, np.inf], np.ones(len(names)))
    likelihood = Likelihood(absolute=record.quality.absolute)
    own = LabelledFormula(formula, names, unbounded, scopes, dataset, likelihood, relative)

    parameters = own.parameters
    deviations = [
        f"{name}[{label}]" for name in law.random for label in law.random[name].deviations
    ]
    if parameters.names != [*law.names, *deviations]:
        raise InputError("this is not the table that the law was fitted to: its labels differ")
    point = np.pad(constants, (0, len(deviations)))
    precision = np.zeros(len(point))
    for term in (term for term in parameters.terms if term.deviation):
        scatter = law.random[names[term.constant]]
        unit = 1 if scatter.relative else parameters.each[term.constant].typical
        point[term.entries] = np.array([*scatter.deviations.values()]) / unit
        precision[term.entries] = (unit / scatter.std) ** 2
    solution = own.model.at(point)._replace(precision=precision)
    return solution.predicted, partial(own.model.refit, solution)


def _of_runs(
    record: Record, dynamics: Dynamics, table: tables.TableLike, sigma: object
) -> tuple[Dataset, np.ndarray, Refit]:
    from jaxsr.fit.system_refit import refit_system

    source = record.source
    columns, experiment = tables.run_columns(table, source.symbols, source, dynamics)
    found = select_runs(
        columns,
        dynamics.time,
        states=source.targets,
        inputs=list(source.symbols)[len(source.targets) :],
        experiment=experiment,
        initial=_known_starts(record, dynamics, experiment),
        hold=dynamics.held,
        sigma=sigma,
        formula=dict.fromkeys(source.targets, "0"),  # with a formula, constant inputs are kept
    )
    if found.names != [run.name for run in dynamics.runs]:
        raise InputError("this is not the table that the law was fitted to: its runs differ")
    dataset: RunDataset = found.dataset
    runs = dataset.runs
    formula = record.law.formula
    starts = np.array([run.initial for run in dynamics.runs])
    system = simulating.System(formula, source, dynamics)
    states = simulating.integrate(
        system, runs.t, runs.inputs, runs.firsts, starts, SIMULATION_STEPS
    )
    refit = partial(refit_system, dataset, formula, states, record.quality.absolute)
    return dataset, dataset.observe(states), refit


def _known_starts(record: Record, dynamics: Dynamics, experiment: str | None) -> Table:
    """The table of starts that the fit was given."""
    runs = dynamics.runs
    starts = Table({dynamics.time: np.array([run.start for run in runs])})
    if experiment:
        starts[experiment] = np.array([run.name for run in runs], object)
    for k, state in enumerate(record.source.targets):
        starts[state] = np.array([run.initial[k] if k in run.known else np.nan for run in runs])
    return starts
