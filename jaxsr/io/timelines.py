"""A table's times as the nodes of runs, with its inputs between them and its known starts."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from jaxsr.data import signals
from jaxsr.data.runs import first_nodes
from jaxsr.data.steps import lacks_first_setting
from jaxsr.errors import InputError
from jaxsr.io.cells import labels, numbers, same_label
from jaxsr.io.columns import as_table
from jaxsr.io.conversion import counterpart
from jaxsr.io.times import DAY, holds_dates, past_midnight, read_times, read_times_beside


class Timeline(NamedTuple):
    """The rows of a table that have a time, in the order of their runs."""

    rows: np.ndarray
    node: np.ndarray  # of each of those rows
    t: np.ndarray  # of each node
    run: np.ndarray
    names: list[str]
    time: str  # the column's name
    cells: np.ndarray  # that column as it was given
    kind: str  # of those cells; see `Times`


def timeline(columns: Mapping[str, np.ndarray], time: str, experiment: str | None) -> Timeline:
    """Rows at one time of a run are repeats. A run's rows need not follow one another."""
    t, kind = read_times(time, columns[time])
    if not len(t):
        raise InputError("the table has no rows")
    rows = np.flatnonzero(np.isfinite(t))
    if not len(rows):
        raise InputError(f"column {time!r} has no times")
    names = ["1"]
    run = np.zeros(len(rows), int)
    if experiment is not None:
        names, run = labels(experiment, columns[experiment], rows)
    order = np.argsort(run, kind="stable")
    rows = rows[order]
    run = run[order]
    t = t[rows]
    if kind == "clock times":
        others = {name: cells for name, cells in columns.items() if name != experiment}
        t = _with_days(t, run, _days(others, rows) if t.min() > 0 else None)
    steps = np.diff(t)
    same_run = np.diff(run) == 0
    if (backward := same_run & (steps < 0)).any():
        place = np.argmax(backward)
        where = f" of run {names[run[place]]!r}" if experiment else ""
        hint = (
            "" if experiment else "; if there are several runs, name their column as the experiment"
        )
        before, after = (
            f"{t[k]:g}" if kind == "numbers" else columns[time][rows[k]] for k in (place, place + 1)
        )
        raise InputError(
            f"time runs backward in data row {rows[place + 1] + 1}{where}, "
            f"from {before} to {after}{hint}"
        )
    new = np.append(True, ~same_run | (steps > 0))
    return Timeline(rows, np.cumsum(new) - 1, t[new], run[new], names, time, columns[time], kind)


class Inputs(NamedTuple):
    cubics: np.ndarray  # (nodes, inputs, 4), on the interval that starts at each node
    jumps: np.ndarray  # (nodes,): whether an input steps there
    readings: dict[str, str]  # "constant", "held", "spline", or several, as in "held and spline"


def read_inputs(
    columns: Mapping[str, np.ndarray], inputs: list[str], hold: Iterable[str], line: Timeline
) -> Inputs:
    """Each input between its samples, and how it was read there."""
    cubics = np.zeros((len(line.t), len(inputs), 4))
    jumps = np.zeros(len(line.t), bool)
    readings = {}
    edges = np.flatnonzero(np.diff(line.run, prepend=-1, append=-1))
    for place, name in enumerate(inputs):
        values = _at_nodes(name, columns[name], line)
        ways: set[str] = set()
        for run, (first, end) in enumerate(pairwise(edges)):
            if np.isnan(values[first:end]).all():
                raise InputError(f"the input {name!r} has no value in run {line.names[run]!r}")
            sampled = slice(line.node[np.searchsorted(line.node, first)], end)
            if lacks_first_setting(line.t[sampled], values[sampled]):
                raise InputError(
                    f"the input {name!r} is written only where it changes, so it needs a value "
                    f"in the first row of run {line.names[run]!r}"
                )
            signal = signals.read(line.t[first:end], values[first:end], name in hold)
            cubics[first:end, place] = signal.cubics
            jumps[first:end] |= signal.jumps
            ways |= signal.ways
        readings[name] = " and ".join(sorted(ways))
    return Inputs(cubics, jumps, readings)


def _at_nodes(name: str, cells: np.ndarray, line: Timeline) -> np.ndarray:
    """An input's value at each node, or NaN. The time as an input is known at every one."""
    if name == line.time:
        return line.t
    given = numbers(name, cells)[line.rows]
    values = np.full(len(line.t), np.nan)
    values[line.node[np.isfinite(given)]] = given[np.isfinite(given)]
    return values


def _with_days(t: np.ndarray, run: np.ndarray, days: np.ndarray | None) -> np.ndarray:
    """Times of day, sorted by run, with the days that pass in each run added.

    The `days` are each row's date in seconds, if the table has those in a column of their own.
    """
    parts = []
    for first, end in pairwise(np.flatnonzero(np.diff(run, prepend=-1, append=-1))):
        times = t[first:end]
        if times[0] <= 0:  # a stopwatch, which midnight does not touch
            parts.append(times)
        elif days is not None and np.ptp(days[first:end]) > 0:
            parts.append(times + days[first:end] - days[first])
        else:
            parts.append(past_midnight(times))
    return np.concatenate(parts)


def _days(columns: Mapping[str, np.ndarray], rows: np.ndarray) -> np.ndarray | None:
    """Some rows' dates in seconds, from the first column that has dates without a time of day."""
    for name, cells in columns.items():
        if holds_dates(cells):
            days = read_times(name, cells).t
            # A date is often written only on its first row.
            days = days[np.maximum.accumulate(np.arange(len(days)) * np.isfinite(days))][rows]
            if (days % DAY == 0).all():
                return days
    return None


def with_starts(
    line: Timeline, initial: Any, time: str, experiment: str | None, states: list[str]
) -> tuple[Timeline, np.ndarray]:
    """Add a node for each known start that comes before its run's first row."""
    known = np.full((len(line.names), len(states)), np.nan)
    if initial is None:
        return line, known
    if isinstance(initial, Mapping):
        initial = {name: np.atleast_1d(cells) for name, cells in initial.items()}
    columns = as_table(initial, states[0])
    roles = [role for role in (time, experiment, *states) if role]
    given = {
        role: cells
        for role in roles
        if (cells := counterpart(role, columns, others=roles)) is not None
    }
    if not given.keys() & set(states):
        raise InputError(f"initial has none of the states ({', '.join(states)})")
    runs, rows = _rows_of_runs(given, experiment, line.names)
    for k, name in enumerate(states):
        if name in given:
            known[runs, k] = numbers(name, given[name])[rows]
    began = line.t[first_nodes(line.run)]
    if time in given:
        starts = read_times_beside(time, given[time], line.cells)[rows]
        began[runs] = np.where(np.isnan(starts), began[runs], starts)
    return starting_at(line, began), np.where(np.isfinite(known), known, np.nan)


def starting_at(line: Timeline, began: np.ndarray) -> Timeline:
    """The timeline with a node at each run's start, where that is before its first row."""
    firsts = first_nodes(line.run)
    if (late := began > line.t[firsts]).any():
        raise InputError(f"the start of run {line.names[late.argmax()]!r} is after its first row")
    early = began < line.t[firsts]
    at = firsts[early]
    return line._replace(
        node=line.node + np.searchsorted(at, line.node, "right"),
        t=np.insert(line.t, at, began[early]),
        run=np.insert(line.run, at, np.flatnonzero(early)),
    )


def _rows_of_runs(
    initial: dict[str, np.ndarray], experiment: str | None, names: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The runs that a table of starts covers, and its row for each."""
    count = len(next(iter(initial.values())))
    runs = np.arange(len(names))
    rows = np.zeros(len(names), int)
    if experiment is not None and experiment in initial and count:
        written, places = labels(experiment, initial[experiment], np.arange(count))
        found = []
        for label in written:
            if (name := same_label(label, names)) is None:
                raise InputError(
                    f"initial has a start for run {label!r}, which is not in the table"
                )
            found.append(names.index(name))
        runs = np.array(found)[places]
        rows = np.arange(count)
    if count != len({*rows}) or len({*runs}) < len(runs):
        raise InputError(
            "initial must have one row for all runs, or one for each run that it names"
        )
    return runs, rows
