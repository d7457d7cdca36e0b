"""Whether the parts of a record that was read from a file fit together."""

import math

import numpy as np

from jaxsr.expressions.operators import CONSTANT, MAX_EXPONENT, NUMBER, POWER, SQRT, VARIABLE
from jaxsr.expressions.postfix import Formula, nodes_of, split
from jaxsr.result.records import Entry, Record, Rival, Scheme, Setup, Source, source_of
from jaxsr.result.summary import summary

# Tidying multiplies nested powers, so a saved exponent may pass the search's own limit.
MOST_EXPONENT = 8 * MAX_EXPONENT


def check(record: Record) -> None:
    """Raise `ValueError`, or whatever printing it raises, if the record cannot be used."""
    source = record.source
    targets = len(source.targets)
    columns = len(source.symbols)
    for array, shape in _expected_shapes(record):
        # JSON keeps no shape for an array without entries.
        if array.shape != shape and (array.size or math.prod(shape)):
            raise ValueError("its parts do not fit together")
    if not {*source.symbols} <= {*source.offered} or (record.dynamics and columns < targets):
        raise ValueError("a column is missing")
    if not all(symbol.isidentifier() for symbol in source.symbols.values()):
        raise ValueError("a symbol is not a name")
    _check_formula(record.law.formula, targets, columns)
    _check_scheme(record.law.scheme, source)
    others: list[Rival | Entry] = [*record.alternatives.rivals, *record.alternatives.front]
    for other in others:
        own = source_of(source, other)
        _check_formula(other.formula, len(own.targets), len(own.symbols))
        _check_scheme(other.scheme, own)
        if record.setup and other.setup:
            _check_setup(other.setup, record.setup, own)
    for body in record.law.functions.values():
        _check_formula(body, 1, columns)
    if record.setup:
        _check_setup(record.setup.formula, record.setup, source)
    summary(record)


def _check_setup(formula: Formula, setup: Setup, source: Source) -> None:
    trees = len(setup.observables) + len(source.targets) + 1
    _check_formula(formula, trees, len(source.symbols) + len(setup.start_columns))


def _check_scheme(scheme: Scheme | None, source: Source) -> None:
    if scheme is None:
        return
    named = {name for step in scheme.steps for side in step for name in side}
    if scheme.species != source.targets or not named <= source.symbols.keys():
        raise ValueError("its reactions are of other species")
    steps = len(scheme.steps)
    in_tank = len(split(scheme.rates.tree)) > steps
    _check_formula(scheme.rates, steps + in_tank * (1 + len(scheme.species)), len(source.symbols))


def _expected_shapes(record: Record) -> list[tuple[np.ndarray, tuple[int, ...]]]:
    errors = record.law.uncertainty
    count = len(record.law.names)
    by_constant = [record.law.formula.constants, errors.std, errors.margin, errors.determined]
    by_target = [record.quality.noise.level, record.quality.noise.floor]
    runs = record.dynamics.runs if record.dynamics else []
    by_target += [run.rmse for run in runs]
    by_constant += [optimum.constants for optimum in record.law.optima]
    optional = [
        (errors.root, (count, count)),
        (errors.flat, (count, count)),
        (errors.limits, (count, 2)),
        (record.law.bounds, (2, count)),
    ]
    random = record.law.random
    optional += [(s.errors, (len(s.deviations), count + len(random))) for s in random.values()]
    return [
        *((array, shape) for array, shape in optional if array is not None),
        (record.source.ranges, (len(record.source.symbols), 2)),
        (errors.correlations, (count, count)),
        *((array, (count,)) for array in by_constant),
        *((array, (len(record.measured),)) for array in by_target),
        *((run.initial, (len(record.source.targets),)) for run in runs),
        *((r.covariance, (len(r.formula.constants),) * 2) for r in record.alternatives.rivals),
    ]


def _check_formula(formula: Formula, trees: int, columns: int) -> None:
    counts = {VARIABLE: columns, CONSTANT: len(formula.constants), NUMBER: len(formula.numbers)}

    def is_valid(op: int, arg: int) -> bool:
        if op in counts:
            return 0 <= arg < counts[op]
        return op not in (POWER, SQRT) or abs(arg) <= MOST_EXPONENT

    nodes = nodes_of(formula.tree)
    if len(split(formula.tree)) != trees or not all(is_valid(op, arg) for op, arg in nodes):
        raise ValueError("a formula is not well formed")
