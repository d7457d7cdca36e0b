"""A concluded process as a `Result`, whose law is the rates and whose setup is the rest."""

from collections.abc import Sequence

import numpy as np

from jaxsr.data.observations import MEASURED
from jaxsr.discovery.process_candidates import Candidate
from jaxsr.discovery.scatters import scatters_of
from jaxsr.discovery.sources import described
from jaxsr.expressions.operators import CONSTANT
from jaxsr.expressions.postfix import Formula, of_trees
from jaxsr.inference.local_fit import LocalFit
from jaxsr.io.processes import ProcessTable
from jaxsr.result.processes import ProcessRows
from jaxsr.result.records import (
    Alternatives,
    Dynamics,
    Law,
    Quality,
    Setup,
    Validation,
)
from jaxsr.result.result import Result


def result_of(
    table: ProcessTable,
    ranking: Sequence[Candidate],
    law: Law,
    quality: Quality,
    alternatives: Alternatives,
    local_fit: LocalFit | None = None,
) -> Result:
    """`law` and `alternatives` have the formulas of the whole process."""
    winner = ranking[0]
    count = len(table.states)
    names = table.template.names

    def rates(formula: Formula) -> Formula:
        return of_trees(formula, range(count))

    def rest(formula: Formula) -> Formula:
        return of_trees(formula, range(count, len(formula.each())))

    def functions(formula: Formula) -> dict[str, Formula]:
        own = next(each.equations for each in ranking if each.equations.formula is formula)
        return dict(zip(table.template.functions, own.bodies, strict=True))

    points = winner.points()
    symbols = table.symbols | {names[place]: names[place] for place in winner.varied}
    setup = rest(law.formula)
    dynamics = _dynamics(table, winner, setup, list(symbols))
    law = law._replace(
        formula=rates(law.formula),
        units=_units(table, winner),
        varied={names[place]: table.scopes[place].column for place in winner.varied},
        random=scatters_of(winner.fit.model(), winner.estimate, law.uncertainty),
    )
    # A size counts what the law's does, and whatever another has more in its observables.
    front = [
        e._replace(formula=rates(e.formula), size=e.size - setup.size, setup=rest(e.formula))
        for e in alternatives.front
    ]
    rivals = [
        r._replace(formula=rates(r.formula), setup=rest(r.formula), functions=functions(r.formula))
        for r in alternatives.rivals
    ]
    values = points[: len(symbols)]
    initial = np.array([run.initial for run in dynamics.runs]).T
    ranges = np.column_stack([values.min(axis=1), values.max(axis=1)])
    if not table.steady:
        ranges[:count, 0] = np.minimum(ranges[:count, 0], initial.min(axis=1))
        ranges[:count, 1] = np.maximum(ranges[:count, 1], initial.max(axis=1))
    source = described(table, table.states, symbols, ranges, table.rows)
    labels = {
        scope.column: np.array(scope.labels)[scope.label_of].tolist()
        for scope in table.scopes.values()
    }
    design = table.design._replace(start_values=_fitted_start_values(table, dynamics))
    rows = ProcessRows(design, table.dataset.observations, table.names, labels)
    return Result(
        source, law, quality, Alternatives(front, rivals), dynamics, rows, local_fit=local_fit
    )


def _fitted_start_values(table: ProcessTable, dynamics: Dynamics) -> np.ndarray:
    values = table.design.start_values.copy()
    for place in range(len(table.start_columns) - table.unstated, len(table.start_columns)):
        if (name := table.start_columns[place]) in table.states:
            values[:, place] = [run.initial[table.states.index(name)] for run in dynamics.runs]
    return values


def _dynamics(
    table: ProcessTable, winner: Candidate, setup: Formula, symbols: list[str]
) -> Dynamics:
    design = table.design
    observations = table.dataset.observations
    counted = (observations.censored == MEASURED) & ~winner.estimate.errors.outliers
    shape = design.runs, len(table.observables)
    cell = np.ravel_multi_index((design.run[observations.point], observations.observable), shape)[
        counted
    ]
    misses = (winner.estimate.solution.predicted - observations.value)[counted]
    squares = np.bincount(cell, misses**2, np.prod(shape))
    rmse = np.sqrt(squares / np.bincount(cell, minlength=len(squares))).reshape(shape)

    began, initial = winner.fit.starts(winner.point)
    known = [tuple(np.flatnonzero(sizes == 0).tolist()) for sizes in table.fitted_starts]
    lengths = np.bincount(design.run)
    lasts = design.firsts + lengths - 1
    inputs = symbols[len(table.states) :]
    changing = np.append(design.changing, np.zeros(len(winner.varied), bool))
    ends = design.t[lasts]
    return Dynamics(
        time=table.time,
        experiment=table.experiment,
        hold=table.hold,
        conditions=tuple(
            n for n, moves in zip(inputs, changing, strict=True) if not moves and n != table.time
        ),
        duration=float(np.median(ends - began)),
        samples=int(np.median(lengths)),
        runs=list(map(Validation, table.names, began.tolist(), initial, rmse, known)),
        input_readings=table.readings,
        setup=Setup(
            formula=setup,
            observables=table.observables,
            start_columns=table.start_columns,
            start_ranges=np.column_stack(
                [design.start_values.min(axis=0), design.start_values.max(axis=0)]
            ),
            unstated=table.unstated,
            doses=table.doses,
            largest_doses={
                s: float(design.doses[:, table.states.index(s)].max()) for s in table.doses
            },
            steady=table.steady,
            by_row=table.by_row,
            ends=(float(ends.min()), float(ends.max())),
        ),
    )


def _units(table: ProcessTable, winner: Candidate) -> list[str | None] | None:
    if not (units := table.units):
        return None
    from jaxsr.discovery.units import of_constants

    states = [units[name] for name in table.states]
    time = units[table.time]
    columns = [units[name] for name in (*table.symbols, *table.start_columns)]
    trees = [
        *(unit / time for unit in states),
        *(units[n] for n in table.observables),
        *states,
        time,
    ]
    formula = winner.formula
    # A start that is a plain number has whatever unit it needs.
    told = [
        k for k, each in enumerate(formula.each()) if k < len(states) or CONSTANT in each.tree.op
    ]
    own = of_constants(of_trees(formula, told), columns, [trees[k] for k in told])
    parameters = winner.fit.parameters
    return [own[place] for place in parameters.constant[: parameters.reported]]
