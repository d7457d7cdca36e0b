"""The paper's way with runs: finite differences, and a table's search for each state's rate."""

from dataclasses import replace

import numpy as np

from jaxsr.data.noise import Noise
from jaxsr.data.observations import MEASURED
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
    """At the nodes where every state is known: those nodes, the columns, and second-order rates."""
    dataset = table.dataset
    runs = dataset.runs
    measured = dataset.observations.subset(dataset.observations.censored == MEASURED)
    states = np.full((len(runs.t), dataset.observables), np.nan)
    states[runs.firsts] = runs.known_starts
    # Of repeated readings the first is used.
    cells = measured.point * dataset.observables + measured.observable
    cells, first = np.unique(cells, return_index=True)
    states.flat[cells] = measured.value[first]

    nodes = np.flatnonzero(np.isfinite(states).all(axis=1))
    by_run = np.split(nodes, np.flatnonzero(np.diff(runs.run[nodes])) + 1)
    if any(len(own) < 3 for own in by_run) or len(by_run) < len(table.names):
        raise InputError("finite differences need three complete rows in every run")
    rates = [np.gradient(states[own], runs.t[own], axis=0, edge_order=2) for own in by_run]
    return nodes, np.vstack([states[nodes].T, dataset.conditions[:, nodes]]), np.vstack(rates).T


def run(table: Experiments, bounds: Bounds, options: Options, show: Show) -> Result:
    """Search each state's rate, and then integrate each run from its first measured states."""
    if any(group.template for group in table.groups):
        raise InputError("the paper preset takes no formula for a system; leave one of them out")
    dataset = table.dataset
    runs = dataset.runs
    nodes, X, rates = differences(table)
    selections = (
        Selection(state, table.symbols, X, y, "constant", tuple(table.symbols), 0, {}, None)
        for state, y in zip(table.states, rates, strict=True)
    )
    found = joined([tables.run(each, bounds, options, show) for each in selections])

    first_rows = np.unique(runs.run[nodes], return_index=True)[1]
    starts = np.where(np.isnan(runs.known_starts), X[: len(rates), first_rows].T, runs.known_starts)
    try:
        states = integrate(
            found.law.formula, dataset.scale, runs.t, runs.inputs, runs.firsts, starts
        )
    except SimulationError as error:
        raise SimulationError(f"{found!r} was found, but one {error}") from None

    measured = dataset.observations.censored == MEASURED
    residuals = dataset.observe(states) - dataset.observations.value
    quality = found.quality._replace(
        rss=float(np.sum(residuals[measured] ** 2)),
        mae=float(np.mean(np.abs(residuals[measured]))),
        noise=Noise(np.sqrt(dataset.means(residuals**2, measured)), np.full(len(rates), np.inf)),
    )
    certificate = replace(found.certificate, problem="regression on finite differences")
    front = [e._replace(rss=quality.rss) for e in found.front if e.formula is found.law.formula]
    law = found.law._replace(certificate=certificate)
    return result_of(table, dataset, law, quality, found.alternatives._replace(front=front), states)
