"""A table's law under the full likelihood: a search's finalists, or a formula that is given.

The search's screen knows only fixed weights. So the likelihood of its leader decides the noise and
the outliers, and where those differ from what the screen assumed, the search goes on under them.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.expressions.postfix import Formula
from jaxsr.fit.estimate import Estimate, estimate, robust_fit
from jaxsr.fit.multistart import multistart, polish
from jaxsr.models import outliers as gross
from jaxsr.models.algebraic import Algebraic, Curve
from jaxsr.models.blocks import BLOCK
from jaxsr.models.likelihood import Errors, LeastSquares, Likelihood
from jaxsr.models.regression import Fitting
from jaxsr.search.data import Data, noise_weights
from jaxsr.search.driver import Search
from jaxsr.search.finalists import formula_of
from jaxsr.search.selection import Ranking, rank

MOST_PASSES = 4  # of weights from the leader, and a leader under those weights
SAME_FIT = 0.02  # a distance between two problems that changes no constant noticeably,
SAME_SEARCH = 0.25  # and one that changes no search
REWEIGHTED_PATIENCE = 0.5  # other weights find the same hills; without an outlier they may differ
TRIMMED_SHARE, MOST_TRIMMED = (
    0.2,
    12,
)  # of the rows, which a search for hidden outliers goes without
TRIMMINGS = 2  # such searches, each without the rows that the last one misses most
TRIMMED_PATIENCE = 0.3
ROBUST_FINALISTS = 6  # that are fitted robustly to choose those rows
OWN_CONSTANT = 0.9  # the leverage of a row that a formula can follow wherever it lies
POOR_FIT = 0.1  # the median residual over the values' own, past which a second start is tried

Whole = Callable[[Formula], tuple[Formula, np.ndarray]]  # a finalist -> the law and its bounds


class TableFit(NamedTuple):
    """Formulas fitted to one least-squares problem, and the errors that the problem stands for."""

    ranking: Ranking
    problem: LeastSquares  # with weights of 1 for constant noise, else of 1 / sigma or 1 / value
    errors: Errors
    stopped: str
    near: np.ndarray | None = None  # a known formula's other fits that are about as good


def select(search: Search, dataset: Dataset, likelihood: Likelihood, whole: Whole) -> TableFit:
    """The best law, with the noise and the outliers that are likeliest under it.

    The search has covered its first rows. Its further searches would be spent on fitting any gross
    errors, so where there are some they wait until those are set aside.
    """
    selection = _Selection(search, dataset, likelihood, whole)
    if not selection.shows_outliers():
        search.go_further()
    ranking = rank(search.data, search.finalists, search.archive, search.settings)
    first = LeastSquares(search.data.y, ranking.weights)
    best, leader = selection.settled(ranking, first, selection.estimate(ranking.formulas[0]))
    if search.stopped == "converged" and selection.may_hide_outliers(leader):
        best = min([best, *selection.trimmed(best, leader)], key=selection.score)
    return best._replace(stopped=search.stopped)


class _Selection:
    def __init__(
        self, search: Search, dataset: Dataset, likelihood: Likelihood, whole: Whole
    ) -> None:
        self.search = search
        self.data = search.data
        self.dataset = dataset
        self.likelihood = likelihood
        self.whole = whole

    def estimate(self, found: Formula, suspects: np.ndarray | None = None) -> Estimate[Curve]:
        model, curve = self._model(found)
        return estimate(model, self.likelihood, curve, suspects)

    def shows_outliers(self) -> bool:
        """Whether the leader so far sets rows aside, in a table that was searched whole."""
        if not self.likelihood.sets_outliers_aside or len(self.data.y) > BLOCK:
            return False
        leader = formula_of(self.search.archive.entries, 0)
        return bool(self.estimate(leader).errors.outliers.any())

    def settled(
        self, ranking: Ranking, solved: LeastSquares, fit: Estimate[Curve]
    ) -> tuple[TableFit, Estimate[Curve]]:
        """Rank, and if need be search, under the leader's errors until those stand still."""
        search = self.search
        searched = solved
        for _ in range(MOST_PASSES):
            errors = fit.errors
            wanted = _for_loss(self.dataset, fit)
            if solved.distance(fit.problem) < SAME_FIT and _same_scale(solved, wanted):
                break
            solved = wanted
            data = _posed(self.data, solved)
            if searched.distance(fit.problem) > SAME_SEARCH:
                anew = bool(np.any(errors.outliers & (searched.weights > 0)))
                patience = 1.0 if anew else REWEIGHTED_PATIENCE
                search.continue_on(data, patience, starts=True, further=anew)
                searched = solved
            ranking = rank(data, search.finalists, search.archive, search.settings)
            fit = self.estimate(ranking.formulas[0], errors.outliers)
        return TableFit(ranking, solved, errors, search.stopped), fit

    def may_hide_outliers(self, leader: Estimate[Curve]) -> bool:
        """Whether gross errors may have passed for noise, or been given terms of their own."""
        if not self.likelihood.sets_outliers_aside or len(self.data.y) > BLOCK:
            return False
        bent = leader.solution.leverage.max() > OWN_CONSTANT
        return bent or gross.may_mask(self.dataset, leader.solution, leader.errors)

    def trimmed(self, best: TableFit, leader: Estimate[Curve]) -> Iterator[TableFit]:
        """Search without the rows that fit worst, as least trimmed squares does.

        Yield the law that this leads to, if it shows outliers that `best` does not have.
        """
        search = self.search
        ranking = best.ranking
        dropped = self._worst_rows(ranking, leader.solution.leverage > OWN_CONSTANT)
        for _ in range(TRIMMINGS):
            data = self.data.rows(~dropped)
            search.continue_on(data, TRIMMED_PATIENCE, starts=True)
            ranking = rank(data, search.finalists, search.archive, search.settings)
            model, curve = self._model(ranking.formulas[0])
            if np.isfinite(curve.predicted).all():
                suspects = gross.robust_suspects(self.dataset, curve)
                fit = estimate(model, self.likelihood, curve, suspects)
                if np.any(fit.errors.outliers & ~best.errors.outliers):
                    nothing = LeastSquares(self.data.y, np.zeros_like(self.data.y))
                    yield self.settled(ranking, nothing, fit)[0]
                    return
            before = dropped
            dropped = self._worst_rows(ranking, np.zeros_like(dropped))
            if np.array_equal(before, dropped):
                return

    def _worst_rows(self, ranking: Ranking, first: np.ndarray) -> np.ndarray:
        """A mask of the rows that the best robust fit of some finalists misses most, or `first`."""
        costs, losses = np.array([ranking.costs, ranking.losses])
        beaten = ((costs[:, None] < costs) & (losses[:, None] <= losses)).any(axis=0)
        front = np.flatnonzero((costs <= costs[0]) & ~beaten)
        front = front[np.argsort(-costs[front])]
        rows = len(self.data.y)
        count = min(int(TRIMMED_SHARE * rows), MOST_TRIMMED)
        trims = []
        for place in {0, *front[:: 1 + len(front) // ROBUST_FINALISTS]}:
            model, curve = self._model(ranking.formulas[place])
            if not np.isfinite(curve.predicted).all():
                continue
            sizes = gross.rough_residuals(self.dataset, robust_fit(model, curve).predicted)
            order = np.argsort(np.where(first, -np.inf, -sizes))
            score = rows * np.log(np.sum(sizes[order[count:]] ** 2)) + costs[place]
            trims.append((score, order[:count].tolist()))
        return np.isin(np.arange(rows), min(trims, default=(0, []))[1])

    def _model(self, found: Formula) -> tuple[Algebraic, Curve]:
        formula, bounds = self.whole(found)
        model = Algebraic(self.dataset, bounds, self.likelihood.absolute)
        return model, model.at(formula)

    def score(self, fit: TableFit) -> float:
        predicted = self.data.predict(fit.ranking.formulas[0])
        return self.likelihood.misfit(self.dataset, predicted, fit.errors) + fit.ranking.costs[0]


def fit_given(
    data: Data,
    dataset: Dataset,
    likelihood: Likelihood,
    formula: Formula,
    bounds: np.ndarray,
    seed: int,
    time_limit: float | None,
) -> TableFit | None:
    """The global fit of a known formula, or None if no constants tried make it finite."""
    model = Algebraic(dataset, bounds, likelihood.absolute)
    stopped = "converged"
    near = []

    def regression(problem: LeastSquares) -> Fitting:
        return regression_of(formula, bounds, dataset, problem, likelihood.absolute)

    def global_fit(problem: LeastSquares, suspects: np.ndarray | None) -> list[Estimate[Curve]]:
        nonlocal stopped
        constants = formula.constants
        if len(constants):
            constants, stopped, others = multistart(
                regression(problem), seed, time_limit=time_limit
            )
            near.append(others)
        start = model.at(formula._replace(constants=constants))
        finite = np.isfinite(start.predicted).all() and not np.isnan(constants).any()
        return [estimate(model, likelihood, start, suspects)] if finite else []

    guesses = noise_weights(data)
    first = LeastSquares(data.y, guesses[int(data.proportional)])
    fits = global_fit(first, None)
    if not fits:
        return None
    # Plain least squares can put a pole or a peak on a gross error, and so hide it.
    misses = np.median(np.abs(fits[0].solution.predicted - data.y))
    poor = misses > POOR_FIT * np.median(np.abs(data.y - np.median(data.y)))
    if poor and likelihood.family == "chosen" and stopped == "converged":
        fits += global_fit(LeastSquares(data.y, guesses[1]), None)
    best = min(fits, key=lambda fit: fit.errors.score)
    if first.distance(best.problem) > SAME_SEARCH and stopped == "converged":
        again = global_fit(best.problem, best.errors.outliers)
        best = min([best, *again], key=lambda fit: fit.errors.score)

    problem = _for_loss(dataset, best)
    found = best.solution.formula
    if len(found.constants):
        found = found._replace(constants=polish(regression(problem), found.constants[None]))
    ranking = Ranking([found], [0.0], [0.0], [0.0], problem.weights)
    return TableFit(ranking, problem, best.errors, stopped, np.vstack(near) if near else None)


def regression_of(
    formula: Formula, bounds: np.ndarray, dataset: Dataset, problem: LeastSquares, absolute: bool
) -> Fitting:
    """The formula on the rows that the problem keeps."""
    kept = _kept(problem)
    X = dataset.conditions[:, kept]
    return Fitting(formula, X, problem.targets[kept], problem.weights[kept], absolute, bounds)


def _same_scale(one: LeastSquares, other: LeastSquares) -> bool:
    """Nearly constant weights may still be of the other kind, which changes the loss's units."""
    return bool(abs(np.log(one.weights.sum() / other.weights.sum())) < SAME_SEARCH)


def _posed(data: Data, problem: LeastSquares) -> Data:
    kept = _kept(problem)
    return data.rows(kept)._replace(y=problem.targets[kept], sigma=1 / problem.weights[kept])


def _kept(problem: LeastSquares) -> np.ndarray | slice:
    """A slice where all rows are kept, which copies nothing."""
    return slice(None) if problem.weights.all() else problem.weights > 0


def _for_loss(dataset: Dataset, fit: Estimate[Curve]) -> LeastSquares:
    """The fit's problem without the noise's level, so that its loss is in the user's terms."""
    observations = dataset.observations
    targets, weights = fit.errors.least_squares(observations, fit.solution.predicted)
    if observations.sigma is not None:
        return LeastSquares(targets, weights * fit.errors.deviations / observations.sigma)
    return LeastSquares(targets, weights / (1 / fit.errors.noise.level))
