"""Levenberg-Marquardt for many reaction networks in lockstep.

A run's fitted starts touch no other run, so they are eliminated run by run (a Schur complement),
and the cost grows in proportion to the number of runs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsr.models import mass_action
from jaxsr.models.networks import Batch, Network, NetworkModel

MOST_ITERATIONS, THOROUGH_ITERATIONS = 14, 30
FEW, SOON = 0.25, 6  # the share of a block that is not worth another iteration after so many
LONGEST_MOVE = 2.0  # of a constant in one iteration; rate constants move by their logarithm
# The damping is a share of chi-squared for a move of 1, since all constants are scaled alike.
FIRST_DAMPING, MOST_DAMPING = 1e-3, 30.0
SUCCESS, FAILURE = 0.3, 8.0  # its factors
CONVERGED = 3e-4  # the share of chi-squared that the next move has to promise
OPTIMISM = 3.0  # how many times its promise a fit may still gain
GRACE, LAST_CHANCE = 2, 7  # iterations before a fit must promise to pass its bar, and pass it
SLOWEST, FASTEST = -14.0, 14.0  # logarithms of rate constants, in units of a run's length
LIMITS = {mass_action.ENERGY: (-20, 20), mass_action.AFFINITY: (-6, 12), mass_action.ORDER: (-3, 3)}


class Fits(NamedTuple):
    chi_squared: np.ndarray  # infinite where a network could not be integrated
    unfinished: np.ndarray  # whether each was still improving
    batch: Batch  # which holds the fitted constants


class _Move(NamedTuple):
    common: np.ndarray  # (networks, coefficients and the steps' constants)
    starts: np.ndarray  # (networks, runs, fitted starts)
    promise: np.ndarray  # the fall of chi-squared that the linearisation expects


def fit(
    model: NetworkModel,
    networks: Sequence[Network],
    bars: np.ndarray | float = np.inf,
    thorough: bool = False,
) -> Fits:
    """Fit each network from its constants, but give up on one that will not get under its bar.

    Unless `thorough`, the last few slow fits are left unfinished.
    """
    batch = Batch(model, networks)
    count = len(networks)
    bars = np.broadcast_to(bars, count)
    lowest, highest = _limits(batch)
    common = np.hstack([batch.coefficients, batch.own_constants()]).clip(lowest, highest)
    starts = batch.starts.copy()

    def place(chosen: np.ndarray, common: np.ndarray, starts: np.ndarray) -> None:
        batch.coefficients[chosen], own = np.split(common, [batch.coefficients.shape[1]], axis=1)
        batch.set_constants(chosen, own)
        batch.starts[chosen] = starts

    # Networks of one size share a block, whose cost is that of its largest.
    live = np.argsort(batch.widths, kind="stable")
    size = 1 + model.shared + batch.used.shape[1]
    grams = np.zeros((count, len(model.stretches), size, size))
    chi_squared = np.full(count, np.inf)
    damping = np.full(count, FIRST_DAMPING / SUCCESS)
    tried_common = common[live]
    tried_starts = starts[live]
    for iteration in range(THOROUGH_ITERATIONS if thorough else MOST_ITERATIONS):
        place(live, tried_common, tried_starts)
        tried = model.grams(batch, live)
        misfit = tried[:, :, 0, 0].sum(axis=1)
        better = np.isfinite(tried).all(axis=(1, 2, 3)) & (misfit < chi_squared[live])
        improved = live[better]
        grams[improved] = tried[better]
        chi_squared[improved] = misfit[better]
        common[improved] = tried_common[better]
        starts[improved] = tried_starts[better]
        damping[live] *= np.where(better, SUCCESS, FAILURE)

        live = live[np.isfinite(chi_squared[live]) & (damping[live] < MOST_DAMPING)]
        now = chi_squared[live]
        move = _move(model, grams[live], damping[live] * now, starts[live])
        going = move.promise > CONVERGED * now
        if iteration >= GRACE:
            going &= now - OPTIMISM * move.promise * (iteration < LAST_CHANCE) < bars[live]
        live = live[going]
        if len(live) <= FEW * min(mass_action.LANES, count) * (iteration >= SOON and not thorough):
            break
        tried_common = (common[live] + move.common[going]).clip(lowest[live], highest[live])
        tried_starts = (starts[live] + move.starts[going]).clip(0)
    place(np.arange(count), common, starts)
    return Fits(chi_squared, np.isin(np.arange(count), live), batch)


def _limits(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    lowest = np.full(batch.kind.shape, SLOWEST)
    highest = np.full(batch.kind.shape, FASTEST)
    for kind, (low, high) in LIMITS.items():
        lowest[batch.kind == kind] = low
        highest[batch.kind == kind] = high
    free = np.full(batch.coefficients.shape, np.inf)
    return np.hstack([-free, lowest]), np.hstack([free, highest])


def _move(model: NetworkModel, grams: np.ndarray, ridge: np.ndarray, starts: np.ndarray) -> _Move:
    """The damped Gauss-Newton step. A start at zero stays there unless the data would raise it."""
    # Single precision leaves a Gram matrix uncertain by about this share of its diagonal.
    diagonal = np.einsum("nrii->nri", grams)
    diagonal[:, :, 1:] *= 1 + 1e-6
    ridge = ridge[:, None, None] + 1e-12

    local = slice(1, 1 + len(model.fitted_species))
    rest = np.r_[0, local.stop : grams.shape[-1]]
    reduced = grams.sum(axis=1)[:, rest[:, None], rest]
    through_starts = np.zeros((*starts.shape, len(rest)))
    promise = np.zeros(len(grams))
    if len(model.fitted_species):
        free = model.fitted_starts & ((starts > 0) | (grams[:, :, local, 0] > 0))
        coupling = grams[:, :, local][..., rest] * free[..., None]
        own = grams[:, :, local, local] * (free[..., None] & free[..., None, :])
        through_starts = np.linalg.solve(own + ridge[:, None] * np.eye(free.shape[-1]), coupling)
        explained = (coupling.swapaxes(2, 3) @ through_starts).sum(axis=1)
        reduced -= explained
        promise = explained[:, 0, 0]

    gradient = reduced[:, 1:, :1]
    common = np.linalg.solve(reduced[:, 1:, 1:] + ridge * np.eye(len(rest) - 1), gradient)
    promise = promise + (common * gradient).sum(axis=(1, 2))
    of_starts = through_starts[..., 0] - (through_starts[..., 1:] @ common[:, None])[..., 0]
    shortened = 1 / np.maximum(np.abs(common).max(axis=(1, 2)) / LONGEST_MOVE, 1)
    return _Move(common[..., 0] * shortened[:, None], of_starts * shortened[:, None, None], promise)
