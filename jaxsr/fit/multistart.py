"""Fit a formula that is given, with no starting values.

Generations of local fits start from guesses at the data's own scales. Later ones keep a good fit's
constants and guess only some anew, which finds a model's peaks or periods one after another.
"""

from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxsr.expressions.loops import jitted, map_over
from jaxsr.expressions.postfix import Tree, nodes_of, pack
from jaxsr.expressions.tabulation import tabulate
from jaxsr.fit.initial_values import guess
from jaxsr.fit.levenberg import POLISH, SCREEN, Effort, fit, numeric
from jaxsr.models.blocks import (
    BLOCK,
    SEARCH_ROWS,
    lay_out,
    magnitudes,
    output_sizes,
    screening_order,
)
from jaxsr.models.linearisation import prepare
from jaxsr.models.objective import Objective
from jaxsr.models.regression import Fitting
from jaxsr.runtime.compiled import stage
from jaxsr.runtime.cores import on_host, spread
from jaxsr.runtime.kernels import kernel

LANES, STARTS = 4, 48  # starts in each lane of a generation
ELITE = 6
MOST_GENERATIONS = 80
_SIZES = ((48, 12), (160, 32), (640, 64))  # classes of nodes and constants


class _Starts(NamedTuple):
    base: Float[Array, "starts constants"]
    keep: Bool[Array, "starts constants"]  # the others are guessed
    wildness: Float[Array, " starts"]
    draws: Float[Array, "starts 4 nodes"]
    wanted: Bool[Array, " starts"]


def fit_globally(
    fitting: Fitting,
    seed: int,
    generations: int = MOST_GENERATIONS,
    time_limit: float | None = None,
) -> tuple[np.ndarray, str]:
    """The best constants found (NaN if the formula was finite at none), and why it stopped."""
    rng, count = np.random.default_rng(seed), len(fitting.formula.constants)
    fitter = _Fitter(fitting, screening_order(fitting.X, seed, 4 * BLOCK))
    elite, losses, stalled = fitting.formula.constants[None], np.array([np.inf]), 0
    deadline, stopped = monotonic() + (time_limit or np.inf), "converged"
    with spread() as mapper:
        try:
            for generation in range(generations):
                shape = LANES, STARTS
                base = elite[(len(elite) * rng.uniform(size=shape) ** 2).astype(int)]
                shares = rng.choice([0, 0.5, 0.75], (*shape, 1)) * (generation > 1)
                keep = rng.uniform(size=base.shape) < shares
                # The elite go on from where they stopped, which a long valley needs.
                base[0, : len(elite)], keep[0, : len(elite)] = elite, True
                wildness, seeds = rng.choice([0.3, 1, 2.5], shape), rng.integers(2**32, size=LANES)
                run = partial(fitter, effort=SCREEN._replace(iterations=60), goal=losses[0])
                found, new = map(
                    np.concatenate, zip(*mapper(run, base, keep, wildness, seeds), strict=True)
                )
                gained = new.min() < 0.999 * losses[0] and losses[0] > fitter.exact
                stalled, (elite, losses) = 0 if gained else stalled + 1, _distinct(found, new)
                if stalled > count * count // 3 + 1 + 10 * (losses[0] == np.inf):
                    break
                if monotonic() > deadline:
                    stopped = "time_limit"
                    break
        except KeyboardInterrupt:
            if losses[0] == np.inf:
                raise
            stopped = "interrupted"
    return polish(fitting, elite[: ELITE if len(fitting.y) <= SEARCH_ROWS else 2]), stopped


def polish(fitting: Fitting, starts: np.ndarray) -> np.ndarray:
    """The best of the local fits from `starts`, on all the rows and to full precision."""
    effort = POLISH._replace(iterations=int(np.clip(1e6 // len(fitting.y), 30, 3000)))
    found, _ = _Fitter(fitting, slice(None))(starts, True, 0.0, 0, effort, np.inf)
    best = min(found, key=fitting.loss)
    return best if fitting.loss(best) < np.inf else np.full_like(best, np.nan)


def _distinct(found: np.ndarray, losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best fits, of which no two are the same optimum."""
    places = [int(np.argmin(losses))]
    for place in np.argsort(losses, kind="stable"):
        if len(places) < ELITE and np.inf > losses[place] > 1.01 * losses[places[-1]]:
            places.append(place)
    return found[places], losses[places]


class _Fitter:
    def __init__(self, fitting: Fitting, rows: Any) -> None:
        rows = slice(None) if fitting.mixing else rows
        y, weights, self.count = fitting.y[rows], fitting.weights[rows], fitting.bounds.shape[1]
        tree, columns = tabulate(fitting.formula, fitting.X[:, rows])
        self.nodes, self.room = next(
            s for s in _SIZES if s[0] >= len(tree.op) and s[1] >= self.count
        )
        weights = weights / np.sqrt(np.mean((weights * magnitudes(y)) ** 2))
        bounds = np.pad(fitting.bounds, ((0, 0), (0, self.room - self.count)))
        objective = lay_out(columns, y, weights[None], bounds, fitting.absolute, fitting.mixing)
        size = np.log(np.median(output_sizes(y, fitting.mixing)))
        self.fixed = jax.device_put((objective, pack(nodes_of(tree), self.nodes), size))
        self.exact = len(y) * (1e-11 if fitting.absolute else 1e-22)
        self.stage = stage(
            _fit_starts, *self._arguments(np.ones((1, self.count)), True, 0, 0, SCREEN, 0)
        )
        self.stage.ready()

    def __call__(
        self, base: np.ndarray, *others: Any, **more: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        with on_host():
            found, losses = jax.device_get(self.stage(*self._arguments(base, *others, **more)))
        return found[: len(base), : self.count], losses[: len(base)]

    def _arguments(
        self, base: np.ndarray, keep: Any, wildness: Any, seed: int, effort: Effort, goal: float
    ) -> tuple[Any, ...]:
        padding = (0, STARTS - len(base)), (0, self.room - self.count)
        starts: Any = (
            np.pad(base, padding),
            np.pad(np.broadcast_to(keep, base.shape), padding, constant_values=True),
            np.resize(np.float64(wildness), STARTS),
            np.random.default_rng(seed).uniform(size=(STARTS, 4, self.nodes)),
            np.arange(STARTS) < len(base),
        )
        return *self.fixed, _Starts(*starts), numeric(effort), np.float64(goal)


@jitted
def _fit_starts(
    objective: Objective, tree: Tree, size: Array, starts: _Starts, effort: Effort, goal: Array
) -> tuple[Array, Array]:
    def fit_all(objective: Objective, tree: Tree, size: Array, starts: _Starts, *how: Any) -> Any:
        program, (lower, upper, _) = prepare(tree), objective.bounds

        def fit_one(start: _Starts) -> tuple[Array, Array]:
            values = guess(tree, objective.X[0], size, start.draws[:3], len(lower), start.wildness)
            values = jnp.where((values > upper) | (values < lower), -values, values)
            anywhere = lower + start.draws[3, : len(lower)] * (upper - lower)
            outside = ((values > upper) | (values < lower)) & jnp.isfinite(anywhere)
            values = jnp.where(start.keep, start.base, jnp.where(outside, anywhere, values))
            return fit(objective, program, jnp.where(lower < upper, values, lower), 0, *how)[:2]

        return map_over(
            lambda s: lax.cond(s.wanted, fit_one, lambda s: (s.base, jnp.inf), s), starts
        )

    return kernel(fit_all, len(tree.op) == _SIZES[0][0])(
        objective, tree, size, starts, effort, goal
    )
