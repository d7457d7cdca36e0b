"""The answer's own fit: to every run, to full precision, and then integrated from each start."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from jaxsr.data.noise import Noise
from jaxsr.data.runs import Runs
from jaxsr.errors import SimulationError
from jaxsr.expressions.postfix import Formula
from jaxsr.fit.shooting import Shooting, Shot
from jaxsr.models.amounts import singular_at_zero
from jaxsr.models.linear import Linear
from jaxsr.models.simulation import integrate

REWEIGHTINGS = 25  # for absolute loss
TRACE = 1e-9  # of a state's size


class Final(NamedTuple):
    shot: Shot
    linear: Linear
    noise: Noise
    misfit: float
    states: np.ndarray  # (nodes, states), integrated from each run's start alone
    residuals: np.ndarray  # (rows, states) of those; NaN in an empty cell


def finish(
    runs: Runs,
    formula: Formula,
    bounds: np.ndarray,
    states: np.ndarray,
    noise: Noise,
    absolute: bool,
) -> Final:
    """States share one noise level, as in plain least squares, unless the residuals refute it.

    An amount's start is held at zero if it would fall below, where the law may not exist.
    """

    def fit(shooting: Shooting, formula: Formula, states: np.ndarray) -> Shot:
        # Many amounts that run out can use up the steps at the finer tolerance.
        for tolerance in sorted({max(shooting.tolerance / 100, 1e-9), shooting.tolerance}):
            shooting.tolerance = tolerance
            if shot := shooting.fit(formula, states, bounds, True, 100, tolerance=1e-10):
                return shot
        raise SimulationError("the equations cannot be integrated between some two samples")

    shooting = Shooting(runs, noise, states)
    shot = fit(shooting, formula, states)
    count, shared = len(noise.level), runs.sigma is not None
    if not shared and not noise.proportional and count > 1 and np.ptp(np.log10(noise.level)) < 2:
        common = Shooting(runs, noise._replace(level=np.full(count, noise.level.max())), states)
        trial = fit(common, shot.formula, shot.states)
        variances, counts = common.variances(trial), common.counts
        ratio = counts @ np.log(np.average(variances, weights=counts) / variances)
        if shared := ratio < chdtri(count - 1, 1e-3):
            shooting, shot = common, trial
    for _ in range(0 if shared else 2):
        level = shooting.noise.level * np.sqrt(shooting.variances(shot))
        shooting = Shooting(runs, noise._replace(level=level), shot.states)
        shot = fit(shooting, shot.formula, shot.states)
    plain, linear = shooting.weights, shooting.linear(shot)
    for _ in range(REWEIGHTINGS * absolute):
        sizes = np.abs(plain * np.nan_to_num(shot.states[runs.node] - runs.Y))
        typical = sizes[shooting.present].mean() + 1e-12
        shooting.weights = plain / np.sqrt(np.maximum(sizes / typical, 1e-2))
        shot = fit(shooting, shot.formula, shot.states)
        errors = (plain * (shot.states[runs.node] - runs.Y))[shooting.present]
        linear = linear._replace(residuals=np.pad(errors, (0, len(linear.residuals) - len(errors))))
    firsts = runs.firsts
    overdrawn = (shot.states[firsts] < 0) & np.isnan(runs.known) & runs.amounts
    if (overdrawn := overdrawn & singular_at_zero(formula, count)).any():
        # A rate such as `x**0.5` never leaves zero, but does leave a trace.
        for level in (0, TRACE * runs.scale):
            held = runs._replace(known=np.where(overdrawn, level, runs.known))
            final = finish(held, shot.formula, bounds, shot.states, noise, absolute)
            if np.all(np.abs(final.states - final.shot.states) < shooting.sigma):
                break
        return final
    variances = shooting.variances(shot)
    pooled = np.average(variances, weights=shooting.counts) if shared else variances
    noise = shooting.noise._replace(level=shooting.noise.level * np.sqrt(pooled))
    states = integrate(
        shot.formula, runs.scale, runs.t, runs.inputs, firsts, shot.states[firsts], stiff=shot.stiff
    )
    misfit = shooting.counts @ np.log(noise.at(shot.states)).mean(axis=0)
    return Final(shot, linear, noise, float(misfit), states, states[runs.node] - runs.Y)
