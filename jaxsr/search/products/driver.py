"""Run the beam beside a search, and let what it finds compete in that search's archive."""

import jax
import numpy as np

from jaxsr.expressions.operators import VARIABLE
from jaxsr.expressions.postfix import Formula
from jaxsr.runtime.compiled import clock
from jaxsr.search.data import Data, noise_weights
from jaxsr.search.finalists import as_candidates, formula_of
from jaxsr.search.lanes import Loop, Watch
from jaxsr.search.misfit import PROPORTIONAL_NOISE
from jaxsr.search.products.beam import Beam
from jaxsr.search.products.table import Table
from jaxsr.search.rounds import PROGRESS
from jaxsr.search.state import State

PLAIN_COST, STEP_COST, MOST_GENERATIONS = 38.0, 6.0, 24
POOR, POOR_GENERATIONS = 0.02, 2  # the share of the variance that an answer leaves
OUTLIER = 4.0  # median residuals


def generations(state: State, data: Data) -> int:
    """How many the answer so far calls for. A short one can only stand in for a short law."""
    entries = jax.device_get(state.archive.entries)
    count = int(np.clip((entries.cost[0] - PLAIN_COST) / STEP_COST, 0, MOST_GENERATIONS))
    if is_poor(state, data):
        return max(count, POOR_GENERATIONS)
    return count * (len(formula_of(entries, 0).columns) > 1)


def is_poor(state: State, data: Data) -> bool:
    """Whether the answer so far leaves much unexplained, and there are columns to combine."""
    errors = data.predict(formula_of(state.archive.entries, 0)) - data.y
    return len(data.X) > 1 and bool(np.var(errors) > POOR * np.var(data.y))


def search_products(search: Loop, data: Data, seed: int, deadline: float, watch: Watch) -> str:
    """Grow the beam for as long as the answer calls for it, and say what stopped it."""
    if not generations(search.state, data):
        return "converged"
    entries, settings = jax.device_get(search.state.archive.entries), search.settings
    noise, (op, arg) = int(entries.candidate.noise[0]), entries.candidate.tree
    weights = _weights(data, formula_of(entries, 0), noise)
    ranks = np.argsort(np.argsort(entries.score))[:, None] + 0 * op
    uses = np.bincount(arg[op == VARIABLE], 1 / (1 + ranks[op == VARIABLE]), len(data.X))
    table = Table(data.X, data.y, weights, np.argsort(-uses, kind="stable"))
    beam = Beam(table, np.asarray(search.problem.task.domain.allowed), seed, search.mapper)
    done, stopped = 0, "converged"
    while stopped == "converged" and done < generations(search.state, data) and not beam.settled:
        if clock() >= deadline:
            return "time_limit"
        before, fits = float(search.state.best), beam.fits
        found, done = beam.grow(search.left), done + 1
        search.count(beam.fits - fits)
        for each in sorted({noise, int(search.problem.noises[0])}):
            search.offer(as_candidates(found, each, settings))
        # A few rounds of edits take a rough find to its plainest form.
        gained = float(search.state.best) < before - PROGRESS
        stopped = search.run(settings.patience / 8 if gained else 0.1, deadline, watch)
    return stopped


def _weights(data: Data, answer: Formula, noise: int) -> np.ndarray:
    """Those of the answer's noise, made safe against what a wrong answer mistakes for noise."""
    weights, errors = noise_weights(data)[noise], np.abs(data.predict(answer) - data.y)
    if noise == PROPORTIONAL_NOISE:
        # The likeliest floor under the noise.
        sizes = 1 / weights + np.quantile(1 / weights, np.linspace(0, 1, 11))[:, None]
        misfit = np.log(np.mean((errors / sizes) ** 2, axis=1)) + 2 * np.log(sizes).mean(axis=1)
        weights = 1 / sizes[np.argmin(misfit)]
    if data.absolute:
        errors *= weights
        return weights / np.maximum(errors / (OUTLIER * np.median(errors) + 1e-300), 1)
    return weights
