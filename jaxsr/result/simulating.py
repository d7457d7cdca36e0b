"""A user's times, initial states and inputs as runs, and the law integrated over them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxsr.data import signals
from jaxsr.data.runs import first_nodes
from jaxsr.errors import InputError
from jaxsr.expressions.postfix import Formula
from jaxsr.io.cells import measurements, numbers
from jaxsr.io.columns import as_array
from jaxsr.io.conversion import Convert
from jaxsr.io.timelines import Timeline, read_inputs, timeline
from jaxsr.result import tables
from jaxsr.result.extrapolation import warn_outside
from jaxsr.result.records import Dynamics, Record, Source

Value = ArrayLike | Callable[[float], float]
ByNameOrOrder = Any  # a mapping, a frame, a series or a sequence of values


class System(NamedTuple):
    """A differential equation, with the columns that it was fitted to."""

    formula: Formula
    source: Source
    dynamics: Dynamics
    record: Record | None = None  # with which leaving the data's range is warned of

    @property
    def states(self) -> list[str]:
        return list(self.source.targets)

    @property
    def inputs(self) -> list[str]:
        """In the formula's order. The time is among them if a formula named it."""
        return list(self.source.symbols)[len(self.states) :]

    @property
    def used_inputs(self) -> list[str]:
        places = self.formula.columns
        return [name for k, name in enumerate(self.inputs, len(self.states)) if k in places]


def simulate(
    system: System, t: ArrayLike, initial: ByNameOrOrder, inputs: ByNameOrOrder, max_steps: int
) -> np.ndarray:
    """The states at the times `t`, as (times, states)."""
    time = system.dynamics.time
    times = numbers("t", np.atleast_1d(as_array("t", t)).ravel())
    if not np.isfinite(times).all():
        raise InputError("every time must be a finite number")
    line = timeline({time: times}, time, None)
    start = _by_header("initial", initial, system.states, system.states, system.source)
    starts = np.array([[_initial_value(name, value) for name, value in start.items()]])
    needed = [name for name in system.used_inputs if name != time]
    order = [name for name in system.inputs if name != time]
    given = _by_header("inputs", inputs, needed, order, system.source)
    functions = {name: value for name, value in given.items() if callable(value)}
    sampled = {n: _at_each_time(n, v, len(times)) for n, v in given.items() if n not in functions}
    cubics = _input_cubics(system, sampled | {time: times}, system.dynamics.hold, line)
    grid = line.t
    if functions and len(grid) > 1:
        grid, followed = signals.followed(line.t, list(functions.values()))
        cubics = signals.refined(line.t, cubics, grid)
        cubics[:, [system.inputs.index(name) for name in functions]] = followed
    states = integrate(system, grid, cubics, np.zeros(1, int), starts, max_steps)
    return states[np.searchsorted(grid, times)]


def simulate_table(
    system: System, table: tables.TableLike, max_steps: int
) -> dict[str, np.ndarray]:
    """Each run of a table from the states in its first row, as a table of run, time and states."""
    time = system.dynamics.time
    headers = [*system.states, *system.used_inputs]
    columns, experiment = tables.run_columns(table, headers, system.source, system.dynamics)
    line = timeline(columns, time, experiment)
    firsts = first_nodes(line.run)
    first_rows = line.rows[np.searchsorted(line.node, firsts)]
    starts = np.column_stack([_starts(name, columns[name], first_rows) for name in system.states])
    cubics = _input_cubics(system, columns, system.dynamics.held, line)
    states = integrate(system, line.t, cubics, firsts, starts, max_steps)[line.node]
    simulated = {experiment: np.array(line.names)[line.run[line.node]]} if experiment else {}
    simulated[time] = line.t[line.node]
    simulated |= dict(zip(system.states, states.T, strict=True))
    table_order = np.argsort(line.rows)
    return {name: values[table_order] for name, values in simulated.items()}


def integrate(
    system: System,
    t: np.ndarray,
    cubics: np.ndarray,
    firsts: np.ndarray,
    starts: np.ndarray,
    max_steps: int,
) -> np.ndarray:
    """The states at the times `t`, of runs that begin at the indices `firsts` from `starts`."""
    # JAX is loaded only now, as most uses of a result need none.
    from jaxsr.models import simulation

    scales = system.source.state_scales
    states = simulation.integrate(system.formula, scales, t, cubics, firsts, starts, max_steps)
    if system.record is not None:
        columns = list(zip(system.source.symbols, [*states.T, *cubics[:, :, 0].T], strict=True))
        warn_outside(dict(columns[k] for k in system.formula.columns), system.record)
    return states


def _input_cubics(
    system: System, columns: dict[str, np.ndarray], hold: Sequence[str], line: Timeline
) -> np.ndarray:
    """Each input between the samples. One that the law does not use may be absent."""
    absent = dict.fromkeys(system.inputs, np.zeros(line.rows.max() + 1))
    return read_inputs(absent | columns, system.inputs, hold, line).cubics


def _by_header(
    role: str, given: ByNameOrOrder, needed: Sequence[str], order: Sequence[str], source: Source
) -> dict[str, Value]:
    """The needed values, from a mapping or a frame, or from a sequence of all of them in order."""
    if not needed:
        return {}
    if hasattr(given, "keys") or hasattr(given, "columns"):
        return {header: _looked_up(role, given, header, source) for header in needed}
    if given is not None and len(order) == 1:
        return {order[0]: given[0] if isinstance(given, Sequence) and len(given) == 1 else given}
    values = list(given.T if hasattr(given, "T") else given) if np.iterable(given) else []
    if len(values) != len(order):
        listed = ", ".join(map(repr, order))
        raise InputError(f"{role} must give {listed}, by name or in that order")
    return {name: value for name, value in zip(order, values, strict=True) if name in needed}


def _looked_up(role: str, given: ByNameOrOrder, header: str, source: Source) -> Value:
    keys = {str(key): key for key in (given.keys() if hasattr(given, "keys") else given.columns)}
    key, convert = tables.key_for(header, keys, source)
    if key is None:
        raise InputError(f"{role} has no value of {header!r}")
    return given[keys[key]] if convert is None else _converted(key, given[keys[key]], convert)


def _converted(name: str, value: Value, convert: Convert) -> Value:
    if not callable(value):
        return convert(numbers(name, np.ravel(as_array(name, value))))
    # Pint is too slow to call at every time, and a conversion is a straight line.
    zero, one = convert(np.array([0.0, 1.0]))
    return lambda time: zero + (one - zero) * value(time)


def _at_each_time(name: str, value: Value, count: int) -> np.ndarray:
    values = np.ravel(as_array(f"the input {name!r}", value))
    if len(values) not in (1, count):
        raise InputError(f"the input {name!r} has {len(values)} values for {count} times")
    return np.resize(values, count)


def _initial_value(name: str, value: Value) -> float:
    values = numbers(name, np.ravel(as_array(name, value)))
    if len(values) != 1 or not np.isfinite(values[0]):
        raise InputError(f"the initial value of {name!r} must be one finite number")
    return float(values[0])


def _starts(name: str, cells: np.ndarray, first_rows: np.ndarray) -> np.ndarray:
    """A state's value in each run's first row. Its later cells do not matter."""
    column = measurements(name, cells)
    values = np.where(column.censored, np.nan, column.values)
    lacking = first_rows[~np.isfinite(values[first_rows])]
    if len(lacking):
        raise InputError(f"data row {lacking[0] + 1} starts a run, so it needs a value of {name!r}")
    return values[first_rows]
