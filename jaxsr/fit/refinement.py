"""The last step of a fit whose constants are nearly dependent, as a polynomial's are in dates.

The compiled fitter solves normal equations, which square the Jacobian's condition number and so
cannot see a direction weaker than about 1e-7. Singular values resolve one of 1e-15. This is
variable projection: the linear constants are solved for anew after every step of the others.
"""

import numpy as np

from jaxsr.models.linear import EPSILON, resolution, unit_rows
from jaxsr.models.regression import Fitting
from jaxsr.models.separation import separate

WELL_CONDITIONED = 1e-5  # the least singular value at which normal equations keep six digits
LEAST_GAIN = 1e-8  # of the residuals' size, for a step to be worth taking
STEP_LENGTHS = 4.0 ** -np.arange(6)
MOST_ITERATIONS = 60
MOST_WORK = 2e6  # iterations times rows
SOFTNESS = 1e-6  # of the mean residual, within which absolute loss is taken for quadratic


@np.errstate(all="ignore")
def refine(fitting: Fitting) -> np.ndarray:
    """The constants after Gauss-Newton steps, or as they are if the fit is well conditioned."""
    constants = fitting.formula.constants
    lower, upper = fitting.bounds
    free = lower < upper
    if not free.any() or fitting.loss(constants) == np.inf:
        return constants
    unit, norms = unit_rows(fitting.jacobian()[free])
    if np.linalg.eigvalsh(unit @ unit.T)[0] > WELL_CONDITIONED**2:
        return constants
    linear = _linear_and_free(fitting)
    lengths = STEP_LENGTHS if (free & ~linear).any() else ()

    def cost(trial: np.ndarray) -> float:
        """The residuals' norm and its rounding, so that huge terms do not cancel for no gain."""
        rounding = EPSILON / 2 * np.linalg.norm(norms * trial[free]) / len(fitting.y) ** 0.5
        return fitting.loss(trial) ** (1 / fitting.power) + rounding

    def projected(trial: np.ndarray) -> np.ndarray:
        return min(trial, _linearised_optimum(fitting.at(trial), linear), key=cost)

    for _ in range(_iterations(fitting)):
        wanted = (1 - LEAST_GAIN) * cost(constants)
        trial = projected(constants)
        if not cost(trial) < wanted and len(lengths):
            step = _linearised_optimum(fitting.at(constants), free) - constants
            trials = (projected(np.clip(constants + t * step, lower, upper)) for t in lengths)
            trial = next((each for each in trials if cost(each) < wanted), constants)
        if not cost(trial) < wanted:
            break
        constants = trial
    return constants


@np.errstate(all="ignore")
def linear_optimum(fitting: Fitting) -> np.ndarray:
    """The constants, with those that enter linearly at their best within the bounds."""
    return _linearised_optimum(fitting, _linear_and_free(fitting))


def _linear_and_free(fitting: Fitting) -> np.ndarray:
    lower, upper = fitting.bounds
    linear = separate(fitting.formula, fitting.X).linear
    return np.isin(np.arange(len(lower)), linear) & (lower < upper)


def _linearised_optimum(fitting: Fitting, moving: np.ndarray) -> np.ndarray:
    """Minimise the linearised loss over the `moving` constants. One that meets a bound stays."""
    constants = fitting.formula.constants
    residuals = fitting.residuals()
    if not moving.any() or not np.isfinite(residuals).all():
        return constants
    jacobian = fitting.jacobian()
    moving = moving.copy()
    while moving.any():
        step = np.zeros(len(constants))
        step[moving] = _least_loss_step(jacobian[moving], residuals, fitting)
        aim = constants + step
        allowed = np.clip(aim, *fitting.bounds)
        if np.array_equal(aim, allowed, equal_nan=True):
            return aim
        shares = np.where(aim == allowed, np.inf, (allowed - constants) / step)
        blocked = np.argmin(shares)
        share = np.clip(shares[blocked], 0, 1)
        constants = np.clip(constants + share * step, *fitting.bounds)
        constants[blocked] = allowed[blocked]
        residuals = residuals + share * step @ jacobian
        moving[blocked] = False
    return constants


def _least_loss_step(jacobian: np.ndarray, residuals: np.ndarray, fitting: Fitting) -> np.ndarray:
    """The shortest step that minimises the loss of `residuals + step @ jacobian`."""
    unit, norms = unit_rows(jacobian)
    basis, singular, axes = np.linalg.svd(unit.T, full_matrices=False)
    seen = singular > resolution(len(residuals))
    basis = basis[:, seen]
    along = -residuals @ basis
    # Absolute loss is least squares reweighted, which the orthonormal basis keeps well conditioned.
    for _ in range(_iterations(fitting) if fitting.absolute else 0):
        sizes = np.abs(residuals + basis @ along)
        if not 0 < sizes.mean() < np.inf:
            break
        weighted = basis.T / np.maximum(sizes / sizes.mean(), SOFTNESS)
        along = -np.linalg.solve(weighted @ basis, weighted @ residuals)
    return (along / singular[seen]) @ axes[seen] / np.where(norms > 0, norms, np.inf)


def _iterations(fitting: Fitting) -> int:
    return int(np.clip(MOST_WORK // len(fitting.y), 3, MOST_ITERATIONS))
