"""A table's times as the nodes of runs, with its inputs between them and its known starts."""

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from jaxsr.data import signals
from jaxsr.errors import InputError
from jaxsr.io.cells import labels, numbers
from jaxsr.io.columns import columns_of
from jaxsr.io.names import matches

_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Timeline(NamedTuple):
    """The rows of a table that have a time, in the order of their runs."""

    rows: np.ndarray
    node: np.ndarray  # of each of those rows
    t: np.ndarray  # of each node
    run: np.ndarray
    names: list[str]
    time: str = ""  # the column's name


def timeline(columns: dict[str, np.ndarray], time: str, experiment: str | None) -> Timeline:
    """Rows at one time of a run are repeats. A run's rows need not follow one another."""
    t = _times(time, columns[time])
    if not len(t):
        raise InputError("the table has no rows")
    rows = np.flatnonzero(np.isfinite(t))
    if not len(rows):
        raise InputError(f"column {time!r} has no times")
    names, run = ["1"], np.zeros(len(rows), int)
    if experiment is not None:
        names, run = labels(experiment, columns[experiment], rows)
    order = np.argsort(run, kind="stable")
    rows, run = rows[order], run[order]
    steps, same = np.diff(t[rows]), np.diff(run) == 0
    if (backward := same & (steps < 0)).any():
        place = np.argmax(backward)
        where = f" of run {names[run[place]]!r}" if experiment else ""
        hint = (
            "" if experiment else "; if there are several runs, name their column as the experiment"
        )
        raise InputError(
            f"time runs backward in data row {rows[place + 1] + 1}{where}, from "
            f"{t[rows[place]]:g} to {t[rows[place + 1]]:g}{hint}"
        )
    new = np.append(True, ~same | (steps > 0))
    return Timeline(rows, np.cumsum(new) - 1, t[rows][new], run[new], names, time)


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
            signal = signals.read(line.t[first:end], values[first:end], name in hold)
            cubics[first:end, place] = signal.cubics
            jumps[first:end] |= signal.jumps
            ways |= signal.ways
        readings[name] = " and ".join(sorted(ways))
    return Inputs(cubics, jumps, readings)


def input_cubics(
    columns: Mapping[str, np.ndarray], inputs: list[str], hold: Iterable[str], line: Timeline
) -> tuple[np.ndarray, np.ndarray]:
    return read_inputs(columns, inputs, hold, line)[:2]


def _at_nodes(name: str, cells: np.ndarray, line: Timeline) -> np.ndarray:
    """An input's value at each node, or NaN. The time as an input is known at every one."""
    if name == line.time:
        return line.t
    given = numbers(name, cells)[line.rows]
    values = np.full(len(line.t), np.nan)
    values[line.node[np.isfinite(given)]] = given[np.isfinite(given)]
    return values


def _times(name: str, cells: np.ndarray) -> np.ndarray:
    """Numbers as they are; dates and durations in seconds."""
    if cells.dtype.kind in "OU" and len(cells) and _DATE.match(str(cells[0])):
        import pandas as pd

        try:
            cells = pd.to_datetime(cells, format="ISO8601", utc=True).tz_localize(None).to_numpy()
        except ValueError as error:
            raise InputError(
                f"column {name!r} has a bad date: {str(error).split('. ')[0]}"
            ) from None
    if cells.dtype.kind == "M" and len(cells):
        cells = cells - np.nanmin(cells)
    return cells / np.timedelta64(1, "s") if cells.dtype.kind == "m" else numbers(name, cells)


def with_starts(
    line: Timeline, initial: Any, time: str, experiment: str | None, states: list[str]
) -> tuple[Timeline, np.ndarray]:
    """Add a node for each known start that comes before its run's first row."""
    known = np.full((len(line.names), len(states)), np.nan)
    if initial is None:
        return line, known
    if isinstance(initial, Mapping):
        initial = {name: np.atleast_1d(cells) for name, cells in initial.items()}
    columns = columns_of(initial)
    given = {
        role: found[0]
        for role in (time, experiment, *states)
        if role and (found := matches(role, columns))
    }
    if not given.keys() & set(states):
        raise InputError(f"initial has none of the states ({', '.join(states)})")
    count = len(next(iter(columns.values())))
    row_of = dict.fromkeys(range(len(line.names)), 0)
    if experiment in given:
        names, places = labels(experiment, columns[given[experiment]], np.arange(count))
        for name in names:
            if name not in line.names:
                raise InputError(f"initial has a start for run {name!r}, which is not in the table")
        row_of = {line.names.index(names[place]): row for row, place in enumerate(places)}
    if count != (len(row_of) if experiment in given else 1):
        raise InputError(
            "initial must have one row for all runs, or one for each run that it names"
        )
    runs, rows = np.array(list(row_of)), np.array(list(row_of.values()))
    for k, name in enumerate(states):
        if name in given:
            known[runs, k] = numbers(name, columns[given[name]])[rows]
    firsts = np.flatnonzero(np.diff(line.run, prepend=-1))
    began = line.t[firsts]
    if time in given:
        starts = _times(time, columns[given[time]])[rows]
        began[runs] = np.where(np.isnan(starts), began[runs], starts)
    if (late := began > line.t[firsts]).any():
        raise InputError(f"the start of run {line.names[late.argmax()]!r} is after its first row")
    at = firsts[early := began < line.t[firsts]]
    return line._replace(
        node=line.node + np.searchsorted(at, line.node, "right"),
        t=np.insert(line.t, at, began[early]),
        run=np.insert(line.run, at, np.flatnonzero(early)),
    ), np.where(np.isfinite(known), known, np.nan)
