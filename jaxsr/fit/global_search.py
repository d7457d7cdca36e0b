"""The global fit of a model that has no linear form to start from: generations of local fits.

Each generation has fresh starts, and variations on the best optima so far. The search ends when
several fresh starts agree on the best, or its budget of work is spent. That is evidence, not proof.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxsr.fit.descent import Descent, Effort, Trials
from jaxsr.models.likelihood import LeastSquares

# Constants (trials, constants) for trials whose logarithms scatter by so much.
Draw = Callable[[np.random.Generator, np.ndarray], np.ndarray]

SCATTERS = (0.5, 3.5)  # the least and the most, in natural logarithms
SIGNED_SHARE = 0.25  # of fresh starts, in which constants without a bound may be negative
SIGN_PRICE = 4.0  # what a negative rate constant has to gain, on the scale of chi-squared
SAME_LOSS = 2e-3  # the relative difference within which two fits agree
SEPARATION = 2.0  # standard errors of each of two optima that lie between them
ELITE = 6
SPANS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)  # of each run, which an oscillation is fitted over in turn
SPAN_SAMPLES = 16  # that a run needs for that
SERIAL = 0.5  # residuals that are correlated by more suggest that the optimum is not yet found
POOR_FIT = 4.0  # and so does this mean square in units of a known noise
LOCAL = Effort(iterations=120, tolerance=1e-4, horizon=60)
ON_A_SPAN = Effort(iterations=12, tolerance=1e-2)


class Thoroughness(NamedTuple):
    starts: int = 32  # in a generation
    agreement: int = 4  # fresh starts that have to reach the best optimum
    generations: int = 2  # at least; twice as many while the residuals have structure
    patience: int = 24  # generations without a better optimum


THOROUGH = Thoroughness()


class Optima(NamedTuple):
    """Separate local optima, the best first, and the evidence that it is the global one."""

    trials: Trials
    starts: int
    agreed: int  # of those starts, which reached the best independently


@dataclass(frozen=True)
class GlobalSearch:
    descent: Descent
    draw: Draw
    progress: np.ndarray  # of each observation: the share of its run that is over by then
    series: np.ndarray  # the observations' places, so ordered that a run's column is together
    spent: Callable[[], bool]  # whether the work or the time has run out
    known_noise: bool  # whether the weights are the reciprocals of given deviations

    def __call__(
        self, rng: np.random.Generator, thoroughness: Thoroughness, guesses: np.ndarray
    ) -> Optima:
        """`guesses` are points that join the first generation."""
        descent = self.descent
        count = thoroughness.starts
        fresh = self._fresh(rng, max(count - len(guesses), 0))
        pool = descent(descent.at(np.vstack([guesses, fresh])), LOCAL)
        independent = np.arange(len(pool.loss)) >= len(guesses)
        generations = 1
        stale = 0
        while not self.spent() and stale < thoroughness.patience:
            best = pool.of(np.argsort(self.scores(pool))[:1])
            rough = best.loss[0] == np.inf or self._has_structure(best)
            least = thoroughness.generations * (1 + (rough and thoroughness.generations > 1))
            agreed = np.sum(self._agree(pool, best) & independent)
            if (
                generations >= least
                and agreed >= thoroughness.agreement
                and (stale or generations < 2)
            ):
                break
            elite = separate(descent, pool, self.scores(pool), ELITE)
            varied = self._varied(rng, elite.points, count // 2)
            fresh = self._fresh(rng, count - len(varied))
            if (
                (rough or agreed < thoroughness.agreement)
                and generations % 3
                and len(np.unique(self.progress)) >= SPAN_SAMPLES
            ):
                fresh = self._over_spans(fresh)
            new = descent(descent.at(np.vstack([fresh, varied])), LOCAL, best.loss[0])
            gained = (self.scores(new) < self.scores(best)) & ~self._agree(new, best)
            stale = 0 if gained.any() else stale + 1
            pool = pool.joined(new)
            independent = np.append(independent, np.arange(count) < len(fresh))
            generations += 1
        elite = separate(descent, pool, self.scores(pool), ELITE)
        agreed = (
            np.sum(self._agree(pool, elite.of(np.zeros(1, int))) & independent)
            if len(elite.loss)
            else 0
        )
        return Optima(elite, len(pool.loss), max(int(agreed), 1))

    def scores(self, trials: Trials) -> np.ndarray:
        return scores(self.descent, trials)

    def _agree(self, trials: Trials, best: Trials) -> np.ndarray:
        floor = self.descent.floor
        return np.abs(trials.loss - best.loss) < SAME_LOSS * best.loss + floor

    def _has_structure(self, best: Trials) -> bool:
        targets, weights = self.descent.problem
        if self.known_noise and best.loss[0] > POOR_FIT * np.count_nonzero(weights):
            return True
        predicted = self.descent.linearised(best.points)[2][0]
        residuals = np.nan_to_num(weights * (predicted - targets))[self.series]
        serial = residuals[1:] @ residuals[:-1] > SERIAL * (residuals @ residuals)
        return bool(serial and best.loss[0] > self.descent.floor)

    def _fresh(self, rng: np.random.Generator, count: int) -> np.ndarray:
        parameters = self.descent.arrow.parameters
        constants = self.draw(rng, rng.permutation(np.linspace(*SCATTERS, count)))
        signed = rng.random((count, 1)) < SIGNED_SHARE
        flips = signed & (rng.random(constants.shape) < 0.4)
        flips &= np.array([one.lower < 0 < one.upper for one in parameters.each], bool)
        return parameters.points(np.where(flips, -constants, constants))

    def _varied(self, rng: np.random.Generator, elite: np.ndarray, count: int) -> np.ndarray:
        """Optima with two constants exchanged, a sign changed, some drawn anew, or all jolted."""
        if not len(elite):
            return elite
        parameters = self.descent.arrow.parameters
        points = elite[np.minimum(rng.geometric(0.5, count), len(elite)) - 1]
        fresh = self._fresh(rng, count)
        reported = np.arange(parameters.reported)
        rates = reported[parameters.logarithmic[reported]]
        signed = reported[np.prod(np.sign(parameters.bounds[:, reported]), axis=0) < 0]
        for point, other, move in zip(points, fresh, rng.integers(6, size=count), strict=True):
            if move == 0 and len(rates) > 1:
                pair = rng.choice(rates, 2, replace=False)
                point[pair] = point[pair[::-1]]
            elif move == 1 and len(signed):
                place = rng.choice(signed)
                point[place] = -np.copysign(rng.choice([point[place], other[place]]), point[place])
            elif move < 4:
                redrawn = rng.random(len(point)) < rng.uniform(0.15, 0.6)
                point[redrawn] = other[redrawn]
            else:
                jolt = rng.standard_normal(len(point)) * np.where(parameters.logarithmic, 1.5, 0.3)
                point[reported] = parameters.moved(point, jolt)[reported]
        return np.clip(points, *parameters.bounds)

    def _over_spans(self, points: np.ndarray) -> np.ndarray:
        """Fit each run's beginning first, where a wrong frequency has not yet lost the phase."""
        targets, weights = self.descent.problem
        for span in SPANS:
            early = LeastSquares(targets, weights * (self.progress <= span))
            if np.count_nonzero(early.weights) > self.descent.arrow.parameters.reported:
                descent = replace(self.descent, problem=early)
                points = descent(descent.at(points), ON_A_SPAN).points
        return points


def scores(descent: Descent, trials: Trials) -> np.ndarray:
    """On the scale of chi-squared, with a price on each factor that is negative without need."""
    parameters = descent.arrow.parameters
    unusual = (trials.points < 0) & parameters.logarithmic & (parameters.bounds[1] > 0)
    count = np.count_nonzero(descent.problem.weights)
    return count * np.log(trials.loss + descent.floor + 1e-300) + SIGN_PRICE * unusual.sum(axis=1)


def separate(descent: Descent, trials: Trials, ranking: np.ndarray, most: int) -> Trials:
    """The best trials, of which none is within the errors of a better one."""
    order = np.argsort(ranking, kind="stable")
    ranked = trials.of(order[trials.loss[order] < np.inf])
    reported = descent.arrow.parameters.reported
    points = ranked.points[:, :reported]
    reach = SEPARATION * descent.deviations(ranked)[:, :reported]
    chosen: list[int] = []
    apart = np.ones(len(points), bool)
    while apart.any() and len(chosen) < most:
        place = int(np.argmax(apart))
        chosen.append(place)
        apart &= np.any(np.abs(points - points[place]) > reach + reach[place], axis=1)
    return ranked.of(np.array(chosen, int))
