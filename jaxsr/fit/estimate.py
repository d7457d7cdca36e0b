"""The maximum-likelihood fit of any model: its constants, its noise and its outliers together.

Weighted least squares and the likelihood take turns until the weights stand still.
"""

from typing import Generic, NamedTuple

import numpy as np

from jaxsr.models import outliers as gross
from jaxsr.models.likelihood import Errors, LeastSquares, Likelihood
from jaxsr.models.model import Model, S

MOST_REWEIGHTINGS = 12
SETTLED = 0.005  # the distance between two problems that have the same solution in effect
PROMISE = 1.0  # what another noise has to gain on the plain fit's residuals to be worth a fit
ROBUST_STEPS = 5
MILD, MOST_READMITTED = 10.0, 4  # deviations within which so many outliers get a second hearing
PATIENCE = 2  # suspects in a row that bring no gain, since one outlier can mask another


class Estimate(NamedTuple, Generic[S]):
    solution: S
    errors: Errors
    problem: LeastSquares  # which the solution solves


def estimate(
    model: Model[S], likelihood: Likelihood, start: S, suspects: np.ndarray | None = None
) -> Estimate[S]:
    """The best local fit from `start`. `suspects` is a mask of outliers that another fit found."""
    nobody = np.zeros(model.dataset.observations.count, bool)
    if not likelihood.sets_outliers_aside:
        return _reweighted(model, likelihood, start, nobody, None)
    first = fit_without(model, likelihood, start, nobody if suspects is None else suspects)
    best = _set_aside(model, likelihood, first)
    if gross.may_mask(model.dataset, best.solution, best.errors):
        robust = robust_fit(model, start)
        others = gross.robust_suspects(model.dataset, robust)
        if np.any(others & ~best.errors.outliers):
            second = _set_aside(model, likelihood, fit_without(model, likelihood, robust, others))
            best = min(best, second, key=lambda fit: fit.errors.score)
    return best


def robust_fit(model: Model[S], start: S) -> S:
    """A fit that large residuals hardly drag, from which outliers that mask each other show."""
    solution = start
    for _ in range(ROBUST_STEPS):
        solution = model.solve(solution, gross.robust_problem(model.dataset, solution.predicted))
    return solution


def _set_aside(model: Model[S], likelihood: Likelihood, best: Estimate[S]) -> Estimate[S]:
    """Set the worst observations aside one after another, and keep those that pay their price."""
    latest, misses = best, 0
    while misses < PATIENCE:
        more = gross.next_suspects(model.dataset, latest.solution, latest.errors)
        if not more.any():
            break
        latest = fit_without(model, likelihood, latest.solution, latest.errors.outliers | more)
        misses += 1
        if latest.errors.score < best.errors.score:
            best, misses = latest, 0

    # A row that was set aside on the way, or for another formula, may fit after all.
    while best.errors.outliers.any():
        confirmed = gross.confirmed(model.dataset, best.solution.predicted, best.errors)
        if np.array_equal(confirmed, best.errors.outliers):
            break
        best = fit_without(model, likelihood, best.solution, confirmed)
    return _readmitted(model, likelihood, best)


def _readmitted(model: Model[S], likelihood: Likelihood, best: Estimate[S]) -> Estimate[S]:
    """Take back the mildest outliers if they do not pay their price.

    Without its largest residuals any noise looks smaller, and so makes those look gross.
    """
    observations = model.dataset.observations
    deviates = np.abs(observations.value - best.solution.predicted) / best.errors.deviations
    mild = np.flatnonzero(best.errors.outliers & (deviates < MILD))
    outliers = best.errors.outliers
    for place in mild[np.argsort(deviates[mild])][:MOST_READMITTED]:
        outliers = outliers & (np.arange(len(outliers)) != place)
        trial = fit_without(model, likelihood, best.solution, outliers)
        best = min(best, trial, key=lambda fit: fit.errors.score)
    return best


def fit_without(
    model: Model[S], likelihood: Likelihood, start: S, outliers: np.ndarray
) -> Estimate[S]:
    """The fit with just those outliers set aside, under the noise that scores best.

    Each kind of noise is judged on the residuals of its own fit.
    """
    plain = _reweighted(model, likelihood, start, outliers, True)
    if likelihood.family != "chosen":
        return plain
    solution = plain.solution
    other = likelihood.errors(model.dataset, solution.predicted, solution.leverage, outliers, False)
    if other.deviance > plain.errors.deviance - PROMISE:
        return plain
    weighted = _reweighted(model, likelihood, solution, outliers, False)
    return weighted if weighted.errors.score < plain.errors.score else plain


def _reweighted(
    model: Model[S], likelihood: Likelihood, start: S, outliers: np.ndarray, plain: bool | None
) -> Estimate[S]:
    def weighed(solution: S) -> tuple[Errors, LeastSquares]:
        predicted = solution.predicted
        errors = likelihood.errors(model.dataset, predicted, solution.leverage, outliers, plain)
        return errors, errors.least_squares(model.dataset.observations, predicted)

    solution = start
    errors, wanted = weighed(solution)
    for _ in range(MOST_REWEIGHTINGS):
        solved = wanted
        solution = model.solve(solution, solved)
        errors, wanted = weighed(solution)
        if solved.distance(wanted) < SETTLED:
            break
    return Estimate(solution, errors, solved)
