"""The values that a process's starts read, and guesses for the starts that have to be fitted."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from jaxsr.data.design import Design
from jaxsr.data.observations import Observations
from jaxsr.errors import InputError, unknown
from jaxsr.io.cells import measurements
from jaxsr.io.definitions import as_text
from jaxsr.io.designs import Layout
from jaxsr.io.process_keywords import Roles
from jaxsr.models.process import Process

SEED_SHARE = 0.01  # of a state's size: the least start on the way to a steady state
NOISE_SHARE = 1 / 3  # of its size: a state that reads further below zero is no amount


class Starts(NamedTuple):
    values: np.ndarray  # (runs, start columns)
    fitted: np.ndarray  # (runs, states): the state's size where its start is only a guess, else 0


def read_starts(
    roles: Roles, layout: Layout, headers: Sequence[str], known: np.ndarray, direct: Collection[str]
) -> Starts:
    """`known` (runs, states) is from a table of starts. The `direct` states are columns."""
    began = layout.design.t[layout.design.firsts]
    unstated = [name for name in (*roles.states, roles.time) if name not in roles.starts]
    values = [
        began if header == roles.time else layout.start_column(header, roles.columns[header])
        for header in headers[: len(headers) - len(unstated)]
    ]
    fitted = np.zeros_like(known)
    for name in unstated:
        if name == roles.time:
            values.append(began)
            continue
        state = roles.states.index(name)
        start = known[:, state]
        if np.isnan(start).any():
            guess, size = _guess(roles, layout, name, name in direct)
            fitted[:, state] = size * np.isnan(start)
            start = np.where(np.isnan(start), guess, start)
        values.append(start)
    return Starts(np.reshape(values, (len(headers), len(began))).T, fitted)


def restates_start(
    process: Process, design: Design, observations: Observations, fitted: np.ndarray
) -> np.ndarray:
    """The cells that only restate a known start, and would pass for readings with no error."""
    began, starts = process.known_starts(design)
    starts[fitted | process.steady] = np.nan
    expected = np.full((design.runs, process.observables), np.nan)
    for state, observable in process.measured.items():
        expected[:, observable] = starts[:, state]
    node = observations.point
    run = design.run[node]
    same = np.isclose(observations.value, expected[run, observations.observable], rtol=1e-9, atol=0)
    return same & (node == design.firsts[run]) & (design.t[node] == began[run])


def check_starts(
    roles: Roles, process: Process, design: Design, names: list[str], functions: int
) -> None:
    """Refuse a fixed start after a run's first row, and a steady state that lacks a start."""
    late = process.known_starts(design)[0] > design.t[design.firsts]
    if late.any() and not process.start_time.columns:
        raise InputError(f"the start of run {names[late.argmax()]!r} is after its first row")
    if not roles.steady or roles.start_table is not None:
        return
    for state, conserved in zip(roles.states, process.conserved(design, functions), strict=True):
        if conserved and state not in roles.starts:
            raise InputError(
                "the equations conserve a total, so the steady state depends on the start of "
                f"{state!r}; give that in initial"
            )


def _guess(roles: Roles, layout: Layout, state: str, direct: bool) -> tuple[np.ndarray, np.ndarray]:
    """A state's first reading in each run, and its size where that start is to be fitted."""
    line = layout.line
    runs = len(line.names)
    readings = np.full(len(line.rows), np.nan)
    if direct:
        readings = measurements(state, roles.columns[state]).values[line.rows]
    given = np.isfinite(readings)
    if not given.any():
        if roles.steady:
            return np.ones(runs), np.zeros(runs)
        cause = f"the state {state!r} has no readings of its own"
        if state not in roles.columns:
            cause = str(unknown("column", state, roles.columns))
        raise InputError(
            f"initial must give the start of {state!r}, as it is not measured: {cause}"
        )

    readings = readings[given]
    size = float(np.sqrt(np.mean(readings**2))) or 1.0
    first = layout.first_values(state, roles.columns[state], anywhere=True)
    typical = np.median(readings if np.isnan(first).all() else first[~np.isnan(first)])
    guess = np.where(np.isnan(first), typical, first)
    if roles.steady:
        is_amount = np.median(readings) >= 0 and readings.min() > -NOISE_SHARE * size
        return np.maximum(guess, SEED_SHARE * size) if is_amount else guess, np.zeros(runs)
    if len(line.t) == runs:
        raise InputError(f"each run has one sample, so initial must give the start of {state!r}")
    # A column that is filled only where the runs start says what was put in.
    nodes = line.node[given]
    at_start = np.isin(nodes, layout.design.firsts).all()
    if roles.time in roles.starts:
        at_start &= {*map(as_text, line.t[nodes])} == {roles.starts[roles.time]}
    return guess, size * ~(at_start & ~np.isnan(first))
