"""A saved process as a model again, on the table that it was fitted to, for its profiles."""

from functools import partial

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.errors import InputError
from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Formula, Node, rewrite
from jaxsr.fit.process_fit import ProcessFit
from jaxsr.fit.refit import Refit
from jaxsr.io.cells import measurements
from jaxsr.io.experiments import sigmas_of
from jaxsr.io.process_starts import restates_start
from jaxsr.models.likelihood import Likelihood
from jaxsr.models.parameters import Scope
from jaxsr.models.process import Process
from jaxsr.result import processes, tables
from jaxsr.result.records import Record


def model_of(
    record: Record, table: tables.TableLike, sigma: object
) -> tuple[Dataset, np.ndarray, Refit]:
    """The table's dataset, the answer's predictions for it, and its refit."""
    dynamics, setup = processes.parts_of(record)
    law = record.law
    columns, _, (design, observations, runs, labels) = processes.read(record, table, True)
    if runs != [run.name for run in dynamics.runs]:
        raise InputError("this is not the table that the law was fitted to: its runs differ")
    names = list(dict.fromkeys(name.partition("[")[0] for name in law.names))
    constant_of = [names.index(name.partition("[")[0]) for name in law.names]
    process = _with_constants(record, names, constant_of)

    scopes = {}
    for name in (*law.varied, *law.random):
        column = law.varied.get(name) or law.random[name].column
        written = list(dict.fromkeys(labels[column]))
        places = np.array([written.index(label) for label in labels[column]])
        kind = "vary" if name in law.varied else "random"
        scopes[names.index(name)] = Scope(kind, column, tuple(written), places)  # type: ignore[arg-type]
    states = np.arange(process.states)
    fitted = np.array([~np.isin(states, run.known) for run in dynamics.runs])
    if sigma is not None:
        cells = np.column_stack([measurements(n, columns[n]).values for n in setup.observables])
        rows = np.searchsorted(columns.positions(np.arange(len(cells))), observations.row)
        given = sigmas_of(sigma, list(setup.observables), columns, cells)
        deviations = None if given is None else given[rows, observations.observable]
        observations = observations._replace(sigma=deviations)
    observations = observations.subset(~restates_start(process, design, observations, fitted))
    dataset = Dataset(design.t[None], observations, len(setup.observables))

    bounds = np.outer([-np.inf, np.inf], np.ones(len(names)))
    if law.bounds is not None:
        bounds[:, constant_of] = law.bounds.reshape(2, -1)
    sizes = record.source.state_scales
    likelihood = Likelihood(absolute=record.quality.absolute)
    fit = ProcessFit(process, names, bounds, scopes, fitted * sizes, design, dataset, likelihood)
    fit.sizes = sizes
    parameters = fit.parameters
    point = np.zeros(len(parameters))
    point[: parameters.reported] = law.formula.constants
    precision = np.zeros(len(parameters))
    for term in parameters.terms:
        if term.deviation:
            own = parameters.each[term.constant]
            scatter = law.random[own.name]
            unit = 1 if scatter.relative else own.typical
            point[term.entries] = np.array(list(scatter.deviations.values())) / unit
            precision[term.entries] = (unit / scatter.std) ** 2
    model = fit.model()
    solution = model.at(point)._replace(precision=precision)
    return dataset, solution.predicted, partial(model.refit, solution)


def _with_constants(record: Record, names: list[str], constant_of: list[int]) -> Process:
    """The process with one constant for each of the `names`, and none as a column."""
    process = processes.process_of(record)
    columns = list(record.source.symbols)
    first = len(columns) - len(record.law.varied)

    def change(op: int, arg: int, _: object) -> list[Node] | None:
        if op == CONSTANT:
            return [(op, constant_of[arg])]
        if op != VARIABLE or arg < first:
            return None
        if arg < len(columns):
            return [(CONSTANT, names.index(columns[arg]))]
        return [(op, arg - len(record.law.varied))]

    tree, _, numbers = process.formula
    return process._replace(formula=Formula(rewrite(tree, change), np.ones(len(names)), numbers))
