"""A table of measurements over time as runs, with an account of what was left out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxsr.data.dataset import RunDataset
from jaxsr.data.observations import MEASURED, Observations
from jaxsr.data.runs import Runs
from jaxsr.errors import InputError
from jaxsr.expressions.template import Template
from jaxsr.io.cells import NotNumbers, measurements, numbers, special_cells
from jaxsr.io.columns import Table, as_array, columns_of
from jaxsr.io.counters import COUNTS_ROWS, counts_rows
from jaxsr.io.formulas import parse_system
from jaxsr.io.names import find, listed, symbols
from jaxsr.io.selection import FEWEST_ROWS, NOISES, check_sizes
from jaxsr.io.timelines import read_inputs, timeline, with_starts

if TYPE_CHECKING:
    from pint import Unit

MOST_STATES = 24
MOST_INPUTS = 24


class EquationGroup(NamedTuple):
    """States whose equations share constants or functions. Without a template, nothing is known."""

    states: tuple[int, ...]
    template: Template | None


@dataclass(frozen=True)
class Experiments:
    dataset: RunDataset
    time: str
    experiment: str | None
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    hold: tuple[str, ...]
    symbols: dict[str, str]  # of the states and then the inputs
    names: list[str]  # of the runs
    groups: list[EquationGroup]
    noise: str | None  # "constant" or "proportional", if the user said
    rows: int  # that are in use
    rows_left_out: int
    columns_left_out: dict[str, str]
    lines_left_out: dict[str, int]  # of a file, by reason
    empty_cells: dict[str, int]  # that say <LOD or n.d., by column
    notes: tuple[str, ...]  # what else was decided in reading the table, as sentences
    readings: dict[str, str]  # of each input, between its samples
    units: dict[str, "Unit"] | None = None  # of the time, the states and the inputs
    unit_texts: dict[str, str] = field(default_factory=dict)  # as the user wrote them
    guesses: Any = None


def select_runs(
    table: Any,
    time: str,
    states: Iterable[str] | None,
    inputs: Iterable[str],
    experiment: str | None,
    initial: Any,
    hold: Iterable[str],
    sigma: Any,
    formula: Any,
) -> Experiments:
    """Sort a table into runs. A row with an empty cell still counts for its other states."""
    columns = columns_of(table)
    time = find(str(time), columns)
    experiment = None if experiment is None else find(str(experiment), columns)
    inputs, hold = (listed(names, columns) for names in (inputs, hold))
    inputs += [name for name in hold if name not in inputs]
    texts = _equations(formula, states, columns)
    errors = sigma_columns(sigma, columns)
    left_out = dict(columns.columns_left_out)
    if states is None:
        roles = {time, experiment, *inputs, *errors}
        states = [*texts] or default_states(
            {name: cells for name, cells in columns.items() if name not in roles}, left_out
        )
    states = listed(states, columns)
    _check_roles(time, experiment, states, inputs, texts)
    names = symbols(columns)
    parsed, used = parse_system(texts, names, [*states, *inputs], time)
    inputs, named = used[len(states) :], used[len(states) + len(inputs) :]

    line = timeline(columns, time, experiment)
    measured = [measurements(name, columns[name]) for name in states]
    Y = np.column_stack([state.values for state in measured])
    Y[~np.isfinite(Y) | copies_of(columns, states)] = np.nan
    given = sigmas_of(sigma, states, columns, Y)
    line, known = with_starts(line, initial, time, experiment, states)
    cubics, jumps, readings = read_inputs(columns, inputs, hold, line)
    if not texts:
        for place in reversed(range(len(inputs))):
            if np.ptp(cubics[:, place, 0]) == 0 and inputs[place] not in named:
                left_out[inputs.pop(place)] = "constant"
                cubics = np.delete(cubics, place, axis=1)
    kept = ~np.isnan(Y[line.rows]).all(axis=1)
    rows = line.rows[kept]
    observations = Observations.of_cells(
        Y[rows],
        points=line.node[kept],
        censored=np.column_stack([state.censored for state in measured])[rows],
        rows=columns.positions(rows),
        sigma=None if given is None else given[rows],
    )
    runs = Runs(line.t, line.run, cubics, jumps, known)
    observations = observations.subset(~_repeats_of_starts(observations, runs))
    _check_runs(observations, runs, states)
    check_sizes(
        {name: Y[rows, k] for k, name in enumerate(states)}
        | {name: cubics[:, k, 0] for k, name in enumerate(inputs)}
        | {time: line.t}
    )
    groups = [EquationGroup(tuple(map(states.index, own)), template) for own, template in parsed]
    groups += [EquationGroup((k,), None) for k, name in enumerate(states) if name not in texts]
    empty_cells, notes = special_cells({n: columns[n] for n in (*states, *inputs) if n != time})
    if line.kind != "numbers":
        origin = " from the earliest row" if line.kind == "dates" else ""
        notes += (f"The {line.kind} in {time!r} count in seconds{origin}.",)
    return Experiments(
        dataset=RunDataset.of(runs, observations),
        time=time,
        experiment=experiment,
        states=tuple(states),
        inputs=tuple(inputs),
        hold=tuple(name for name in hold if name in inputs),
        symbols={name: names[name] for name in (*states, *inputs)},
        names=line.names,
        groups=sorted(groups, key=lambda group: group.states),
        noise=sigma if given is None else None,
        rows=len(rows),
        rows_left_out=len(Y) - len(rows),
        columns_left_out=left_out,
        lines_left_out=columns.lines_left_out,
        empty_cells=empty_cells,
        notes=columns.notes + notes,
        readings={name: readings[name] for name in inputs},
    )


def _repeats_of_starts(observations: Observations, runs: Runs) -> np.ndarray:
    """The cells that only restate a known start, and would pass for readings with no error."""
    run = runs.run[observations.point]
    starts = runs.known_starts[run, observations.observable]
    same = np.isclose(observations.value, starts, rtol=1e-9, atol=0)
    return same & (observations.point == runs.firsts[run])


def default_states(columns: dict[str, np.ndarray], left_out: dict[str, str]) -> list[str]:
    """The columns of numbers that vary, but for those that only count rows."""
    varying = {}
    for name, cells in columns.items():
        try:
            values = measurements(name, cells).values
        except NotNumbers as error:
            left_out[name] = error.kind
            continue
        if len(np.unique(values[np.isfinite(values)])) < 2:
            left_out[name] = "constant"
        else:
            varying[name] = values
    counters = [name for name, values in varying.items() if counts_rows(name, values)]
    if len(counters) < len(varying):
        left_out |= dict.fromkeys(counters, COUNTS_ROWS)
    return [name for name in varying if name not in left_out]


def copies_of(columns: Table, states: list[str]) -> np.ndarray:
    """The cells that only repeat a reading on the rows of another state's replicates."""
    positions = columns.positions(np.arange(len(columns[states[0]])))
    again = np.diff(positions, prepend=-1) == 0
    return np.outer(again, [name in columns.copied for name in states])


def _equations(formula: Any, states: Any, columns: dict[str, np.ndarray]) -> dict[str, str]:
    if formula is None:
        return {}
    if isinstance(formula, str) and states is not None and len(one := listed(states, columns)) == 1:
        return {one[0]: formula}
    if not isinstance(formula, Mapping):
        raise InputError("formula must map each state to its equation, as in {'A': '-k*A'}")
    by_symbol = {symbol: header for header, symbol in symbols(columns).items()}
    return {by_symbol.get(name) or find(str(name), columns): text for name, text in formula.items()}


def _check_roles(
    time: str, experiment: str | None, states: list[str], inputs: list[str], texts: dict[str, str]
) -> None:
    if not states:
        raise InputError("there are no states: name the columns that change over time")
    for name in texts.keys() - set(states):
        raise InputError(f"the formula has an equation for {name!r}, which is not among the states")
    for name in states:
        if name in (time, experiment, *inputs):
            raise InputError(f"column {name!r} is a state, so it cannot have another role too")
    if time == experiment:
        raise InputError(f"column {time!r} cannot be both the time and the experiment")
    for what, names, most in (("states", states, MOST_STATES), ("inputs", inputs, MOST_INPUTS)):
        if len(names) > most:
            raise InputError(f"{len(names)} {what} are too many; the most is {most}")


def sigma_columns(sigma: Any, columns: dict[str, np.ndarray]) -> list[str]:
    given = sigma.values() if isinstance(sigma, Mapping) else [sigma]
    return [find(s, [*NOISES, *columns]) for s in given if isinstance(s, str) and s not in NOISES]


def sigmas_of(
    sigma: Any, states: list[str], columns: dict[str, np.ndarray], Y: np.ndarray
) -> np.ndarray | None:
    """Each cell's standard deviation, from a number, a column, an array, or one for each state."""
    if sigma is None or (isinstance(sigma, str) and sigma in NOISES):
        return None

    def values(given: Any) -> np.ndarray:
        if isinstance(given, str):
            return numbers(given, columns[find(given, columns)])
        cells = np.full(len(Y), given) if isinstance(given, Real) else as_array("sigma", given)
        if cells.shape not in (Y.shape, Y.shape[:1]):
            raise InputError(f"sigma has the shape {cells.shape}, but the states have {Y.shape}")
        return numbers("sigma", cells.ravel()).reshape(cells.shape)

    if isinstance(sigma, Mapping):
        each = {find(str(name), states): given for name, given in sigma.items()}
        for name in set(states) - each.keys():
            raise InputError(f"sigma has no entry for the state {name!r}")
        table = np.column_stack([values(each[name]) for name in states])
    else:
        table = values(sigma).reshape(len(Y), -1) + np.zeros_like(Y)
    if (bad := ~np.isnan(Y) & ~((table > 0) & (table < np.inf))).any():
        raise InputError(
            f"sigma must be positive, but is not in data row {bad.any(1).argmax() + 1}"
        )
    return np.where(np.isnan(Y), np.nan, table)


def _check_runs(observations: Observations, runs: Runs, states: list[str]) -> None:
    measured = observations.censored == MEASURED
    for k, name in enumerate(states):
        own = observations.observable == k
        known = runs.firsts[np.isfinite(runs.known_starts[:, k])]
        count = len(np.union1d(observations.point[own & measured], known))
        if count < FEWEST_ROWS:
            limits = " besides its limits" * bool((own & ~measured).any())
            raise InputError(
                f"the state {name!r} has only {count} row{'s' * (count != 1)} "
                f"at different times{limits}; a law needs at least {FEWEST_ROWS}"
            )
        if not own.any():
            raise InputError(f"the state {name!r} has no values but its known starts")
    if len(runs.origins) < FEWEST_ROWS - 1:
        raise InputError("almost no run has more than one time, so there is no change to explain")
