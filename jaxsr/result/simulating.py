"""A user's times, initial states and inputs as a run that can be integrated."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsr.data import signals
from jaxsr.errors import InputError
from jaxsr.expressions.postfix import Formula
from jaxsr.io.columns import as_array, columns_of, numbers
from jaxsr.io.names import find, matches
from jaxsr.io.timelines import Timeline, input_cubics, timeline
from jaxsr.result.records import Dynamics, Source


def simulate(
    formula: Formula,
    source: Source,
    dynamics: Dynamics,
    t: Any,
    initial: Any,
    inputs: Any,
    steps: int,
) -> np.ndarray:
    """The states at the times `t`, as (times, states)."""
    names, n = list(source.symbols), len(source.targets)
    times = numbers("t", np.atleast_1d(as_array("t", t)).ravel())
    if not np.isfinite(times).all():
        raise InputError("every time must be a finite number")
    line = timeline({"t": times}, "t", None)
    start = np.array(
        [_number(name, v) for name, v in _named("initial", initial, names[:n], names[:n]).items()]
    )
    needed = [name for name in _used(formula, source) if name != dynamics.time]
    given = _named("inputs", inputs, needed, [name for name in names[n:] if name != dynamics.time])
    functions = {name: value for name, value in given.items() if callable(value)}
    columns = {dynamics.time: times}
    for name in given.keys() - functions.keys():
        columns[name] = np.ravel(as_array(f"the input {name!r}", given[name]))
        if len(columns[name]) not in (1, len(times)):
            raise InputError(
                f"the input {name!r} has {len(columns[name])} values for {len(times)} times"
            )
        columns[name] = np.resize(columns[name], len(times))
    grid, cubics = line.t, _cubics(columns, names[n:], dynamics, line)
    if functions and len(grid) > 1:
        grid, followed = signals.followed(line.t, list(functions.values()))
        cubics = signals.refined(line.t, cubics, grid)
        cubics[:, [names.index(name) - n for name in functions]] = followed
    states = _integrated(formula, source, grid, cubics, np.zeros(1, int), start[None], steps)
    return states[np.searchsorted(grid, times)]


def simulate_table(
    formula: Formula, source: Source, dynamics: Dynamics, table: Any, steps: int
) -> dict[str, np.ndarray]:
    """Each run of a table from the states in its first row, as a table of run, time and states."""
    columns, names, n = columns_of(table), list(source.symbols), len(source.targets)
    time, experiment = find(dynamics.time, columns), matches(dynamics.experiment or "", columns)[:1]
    line = timeline(columns, time, experiment[0] if experiment else None)
    firsts = np.flatnonzero(np.diff(line.run, prepend=-1))
    rows = line.rows[np.searchsorted(line.node, firsts)]
    starts = np.column_stack(
        [numbers(name, columns[find(name, columns)])[rows] for name in names[:n]]
    )
    for row, state in np.argwhere(~np.isfinite(starts)):
        raise InputError(
            f"data row {rows[row] + 1} starts a run, so it needs a value of {names[state]!r}"
        )
    used = {name: columns[find(name, columns)] for name in _used(formula, source)}
    cubics = _cubics(used, names[n:], dynamics._replace(hold=dynamics.held), line)
    states = _integrated(formula, source, line.t, cubics, firsts, starts, steps)[line.node]
    order = np.argsort(line.rows)
    labels = {name: np.array(line.names)[line.run[line.node]] for name in experiment}
    table = labels | {time: line.t[line.node]} | dict(zip(names, states.T, strict=False))
    return {name: values[order] for name, values in table.items()}


def _used(formula: Formula, source: Source) -> list[str]:
    """The inputs that the law reads."""
    read = formula.columns
    return [name for k, name in enumerate(source.symbols) if k >= len(source.targets) and k in read]


def _cubics(
    columns: dict[str, Any], inputs: list[str], dynamics: Dynamics, line: Timeline
) -> np.ndarray:
    filler = np.zeros(line.rows.max() + 1)
    return input_cubics(dict.fromkeys(inputs, filler) | columns, inputs, dynamics.hold, line)[0]


def _integrated(formula: Formula, source: Source, *run: Any) -> np.ndarray:
    from jaxsr.models.simulation import integrate

    scale = np.abs(source.ranges[: len(source.targets)]).max(axis=1)
    return integrate(formula, np.where(scale > 0, scale, 1), *run)


def _named(role: str, given: Any, needed: Sequence[str], order: Sequence[str]) -> dict[str, Any]:
    """The needed values, from a mapping or a frame, or from a sequence of all of them in order."""
    if not needed:
        return {}
    if hasattr(given, "keys") or hasattr(given, "columns"):
        keys = {
            str(key): key for key in (given.keys() if hasattr(given, "keys") else given.columns)
        }
        for name in needed:
            if not matches(name, keys):
                raise InputError(f"{role} has no value of {name!r}")
        return {name: given[keys[find(name, keys)]] for name in needed}
    if given is not None and len(order) == 1:
        return {order[0]: given[0] if isinstance(given, Sequence) and len(given) == 1 else given}
    values = list(given.T if hasattr(given, "T") else given) if np.iterable(given) else []
    if len(values) != len(order):
        raise InputError(
            f"{role} must give {', '.join(map(repr, order))}, by name or in that order"
        )
    return {name: value for name, value in zip(order, values, strict=True) if name in needed}


def _number(name: str, value: Any) -> float:
    values = numbers(name, np.ravel(as_array(name, value)))
    if len(values) != 1 or not np.isfinite(values[0]):
        raise InputError(f"the initial value of {name!r} must be one finite number")
    return float(values[0])
