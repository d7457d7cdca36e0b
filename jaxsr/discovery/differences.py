"""The paper's way with runs: finite differences, and a table's search for each state's rate."""

from dataclasses import replace

import numpy as np

from jaxsr.data.noise import Noise
from jaxsr.discovery import table as tables
from jaxsr.discovery.ode import result_of
from jaxsr.discovery.targets import joined
from jaxsr.errors import InputError, SimulationError
from jaxsr.io.experiments import Experiments
from jaxsr.io.selection import Selection
from jaxsr.models.simulation import integrate
from jaxsr.options import Bounds, Options
from jaxsr.progress import Show
from jaxsr.result.result import Result


def differences(table: Experiments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On the rows that have every state: their nodes, the columns, and the second-order rates."""
    runs = table.runs
    rows = np.flatnonzero(~np.isnan(runs.Y).any(axis=1))
    rows = rows[np.unique(runs.node[rows], return_index=True)[1]]
    parts = np.split(rows, np.flatnonzero(np.diff(runs.run[runs.node[rows]])) + 1)
    if any(len(part) < 3 for part in parts) or len(parts) < len(table.names):
        raise InputError("finite differences need three complete rows in every run")
    rates = [
        np.gradient(runs.Y[part], runs.t[runs.node[part]], axis=0, edge_order=2) for part in parts
    ]
    nodes = runs.node[rows]
    return nodes, np.vstack([runs.Y[rows].T, runs.inputs[nodes, :, 0].T]), np.vstack(rates).T


def run(table: Experiments, bounds: Bounds, options: Options, show: Show) -> Result:
    """Each run is then integrated from its first measured states."""
    if any(template for _, template in table.parts):
        raise InputError("the paper preset takes no formula for a system; leave one of them out")
    (nodes, X, rates), runs = differences(table), table.runs
    selections = (
        Selection(state, table.symbols, X, y, "constant", tuple(table.symbols), 0, {}, None)
        for state, y in zip(table.states, rates, strict=True)
    )
    whole = joined([tables.run(each, bounds, options, show) for each in selections])
    measured = X[: len(rates), np.unique(runs.run[nodes], return_index=True)[1]].T
    starts = np.where(np.isnan(runs.known), measured, runs.known)
    try:
        states = integrate(whole.law.formula, runs.scale, runs.t, runs.inputs, runs.firsts, starts)
    except SimulationError as error:
        raise SimulationError(f"{whole!r} was found, but one {error}") from None
    residuals = states[runs.node] - runs.Y
    quality = whole.quality._replace(
        rss=float(np.nansum(residuals**2)),
        mae=float(np.nanmean(np.abs(residuals))),
        size=runs.scale,
        noise=Noise(np.sqrt(np.nanmean(residuals**2, axis=0)), np.full(len(rates), np.inf)),
    )
    certificate = replace(whole.certificate, problem="regression on finite differences")
    front = [
        entry._replace(rss=quality.rss)
        for entry in whole.front
        if entry.formula is whole.law.formula
    ]
    others = whole.alternatives._replace(front=front)
    return result_of(table, whole.law._replace(certificate=certificate), quality, others, states)
