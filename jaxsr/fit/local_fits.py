"""Many local fits of one formula in one call of compiled code, from given or guessed starts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxsr.expressions.loops import jitted, map_over
from jaxsr.expressions.postfix import Tree, nodes_of, pack
from jaxsr.expressions.tabulation import tabulate
from jaxsr.fit.initial_values import guess
from jaxsr.fit.levenberg import SCREEN, Effort, fit, numeric
from jaxsr.models.blocks import lay_out, magnitudes, output_sizes
from jaxsr.models.linearisation import prepare
from jaxsr.models.objective import Objective
from jaxsr.models.regression import Fitting
from jaxsr.runtime.compiled import stage
from jaxsr.runtime.cores import on_host
from jaxsr.runtime.kernels import kernel

STARTS = 48  # in one call
SIZE_CLASSES = ((48, 12), (160, 32), (640, 64))  # of nodes and constants; each compiles once


class Fits(NamedTuple):
    constants: np.ndarray  # (fits, constants)
    losses: np.ndarray  # as `Fitting.loss` measures them, on the fitter's rows

    @classmethod
    def joined(cls, parts: "list[Fits]") -> "Fits":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class _Starts(NamedTuple):
    base: Float[Array, "starts constants"]
    keep: Bool[Array, "starts constants"]  # the others are guessed
    scatter: Float[Array, " starts"]  # of the guesses
    draws: Float[Array, "starts 4 nodes"]
    wanted: Bool[Array, " starts"]  # false on padding


class LocalFitter:
    """Levenberg-Marquardt on some of a table's rows, or on all if a linear operator mixes them."""

    @on_host()
    def __init__(self, fitting: Fitting, rows: np.ndarray | slice = slice(None)) -> None:
        rows = slice(None) if fitting.mixing else rows
        y = fitting.y[rows]
        tree, columns = tabulate(fitting.formula, fitting.X[:, rows])
        self.count = fitting.bounds.shape[1]
        self.nodes, self.room = next(
            (nodes, room)
            for nodes, room in SIZE_CLASSES
            if nodes >= len(tree.op) and room >= self.count
        )
        # The compiled code sees a weighted target of size 1, and sums its loss over the rows.
        unit = np.sqrt(np.mean((fitting.weights[rows] * magnitudes(y)) ** 2))
        weights = fitting.weights[rows] / unit
        self.loss_unit = unit**fitting.power / len(y)
        bounds = np.pad(fitting.bounds, ((0, 0), (0, self.room - self.count)))
        objective = lay_out(columns, y, weights[None], bounds, fitting.absolute, fitting.mixing)
        log_size = np.log(np.median(output_sizes(y, fitting.mixing)))
        self.problem = jax.device_put((objective, pack(nodes_of(tree), self.nodes), log_size))
        example = self._padded(np.ones((1, self.count)), keep=True, scatter=0.0, seed=0)
        self.stage = stage(_fit_starts, *self.problem, example, numeric(SCREEN), np.float64(0))
        self.stage.ready()

    def from_points(self, points: np.ndarray, effort: Effort) -> Fits:
        """A fit from each of any number of points."""
        batches = np.split(points, range(STARTS, len(points), STARTS))
        return Fits.joined([self.from_guesses(each, True, 0.0, 0, effort) for each in batches])

    def from_guesses(
        self,
        base: np.ndarray,
        keep: np.ndarray | bool,
        scatter: np.ndarray | float,
        seed: int,
        effort: Effort,
        goal: float = np.inf,
    ) -> Fits:
        """Up to STARTS fits, which take the constants to `keep` from `base` and guess the others.

        A fit that stalls far above the loss `goal` is dropped early.
        """
        starts = self._padded(base, keep, scatter, seed)
        with on_host():
            goal = np.float64(goal / self.loss_unit)
            found, losses = jax.device_get(self.stage(*self.problem, starts, numeric(effort), goal))
            return Fits(found[: len(base), : self.count], losses[: len(base)] * self.loss_unit)

    def _padded(
        self, base: np.ndarray, keep: np.ndarray | bool, scatter: np.ndarray | float, seed: int
    ) -> _Starts:
        padding = (0, STARTS - len(base)), (0, self.room - self.count)
        return _Starts._make(
            [
                np.pad(np.asarray(base, float), padding),
                np.pad(np.broadcast_to(keep, base.shape), padding, constant_values=True),
                np.resize(np.asarray(scatter, float), STARTS),
                np.random.default_rng(seed).uniform(size=(STARTS, 4, self.nodes)),
                np.arange(STARTS) < len(base),
            ]
        )


@jitted
def _fit_starts(
    objective: Objective, tree: Tree, log_size: Array, starts: _Starts, effort: Effort, goal: Array
) -> tuple[Array, Array]:
    small = len(tree.op) == SIZE_CLASSES[0][0]
    return kernel(_fit_all, small)(objective, tree, log_size, starts, effort, goal)


def _fit_all(
    objective: Objective, tree: Tree, log_size: Array, starts: _Starts, effort: Effort, goal: Array
) -> tuple[Array, Array]:
    """The constants and the summed loss that each start leads to."""
    program = prepare(tree)
    lower, upper, _ = objective.bounds

    def fit_one(start: _Starts) -> tuple[Array, Array]:
        values = guess(tree, objective.X[0], log_size, start.draws[:3], len(lower), start.scatter)
        # A guess out of bounds tries the other sign, and then any place between the bounds.
        values = jnp.where((values > upper) | (values < lower), -values, values)
        anywhere = lower + start.draws[3, : len(lower)] * (upper - lower)
        outside = ((values > upper) | (values < lower)) & jnp.isfinite(anywhere)
        values = jnp.where(start.keep, start.base, jnp.where(outside, anywhere, values))
        values = jnp.where(lower < upper, values, lower)
        return fit(objective, program, values, 0, effort, goal)[:2]

    def skip(start: _Starts) -> tuple[Array, float]:
        return start.base, jnp.inf

    return map_over(lambda start: lax.cond(start.wanted, fit_one, skip, start), starts)
