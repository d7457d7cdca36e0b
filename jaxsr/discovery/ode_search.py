"""From runs to a ranking of systems: search the weak form, and let the trajectories choose.

The leader's own trajectories estimate the states and the noise better than any smoother, so the
search is repeated along them for as long as that changes the leader. If they show gross errors,
it starts again without those.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxsr.data.clipping import with_clipped_zeros
from jaxsr.data.dataset import RunDataset
from jaxsr.data.noise import Noise
from jaxsr.data.observations import MEASURED
from jaxsr.discovery.group_search import GroupSearch
from jaxsr.discovery.system_selection import (
    CandidateEquations,
    FittedSystem,
    System,
    SystemSelection,
    key_of,
    whole,
)
from jaxsr.errors import InputError
from jaxsr.fit.estimate import Estimate, estimate
from jaxsr.fit.shooting import Shooting
from jaxsr.fit.trajectory import ITERATIONS, Path, Trajectories
from jaxsr.models.likelihood import Errors, Likelihood
from jaxsr.models.outliers import MEDIAN_TO_DEVIATION, may_mask, robust_problem
from jaxsr.models.smoothing import Smoothed, smooth
from jaxsr.models.weak_form import WeakForm
from jaxsr.options import Options
from jaxsr.progress import Show
from jaxsr.runtime.compiled import clock
from jaxsr.runtime.cores import spread
from jaxsr.search.loop import Status

PASSES = 3
RESTARTS = 2  # for gross errors that come to light
SELECTIONS = 3  # in a pass, while each changes what is thought of the noise
# Among so few observations of each state, one gross error can choose the leader and then hide
# behind its misfit. If the leader's noise is loud, so many other systems get to look for it.
SCARCE = 100
WITNESSES = 6
CARRIED_OVER = 8  # the best systems of a pass, whose equations compete in the next

# Tightnesses of the continuity constraints, in units of a measurement's precision.
OPENING = (1.0, 30.0)  # a fit from poor constants does best with loose ones at first
LOOSE = 3.0  # follows the data even where the model cannot

# A fit's residuals are taken for noise unless they exceed both the smoother's by this factor and
# this share of the state's spread.
EXCESS = 1.5
POOR_SHARE = 0.3
# Another selection is not worth its time if the weights' logarithms scatter by less than this
# round a common factor in that range.
SAME_WEIGHTS = 0.2
SAME_LEVEL = (0.1, 3.0)


class SystemSearch:
    """The passes over all groups of one system.

    Attributes:
        dataset: The runs, with their amounts and clipped zeros marked.
        weak: The weak form along the smoothed data, which owes nothing to any model.
        errors: What is thought of the measurements now.
        selection: The last ranking of systems.
    """

    def __init__(
        self,
        dataset: RunDataset,
        likelihood: Likelihood,
        groups: Sequence[GroupSearch],
        options: Options,
        show: Show,
    ) -> None:
        self.groups = groups
        self.options = options
        self.show = show
        self.order = np.argsort([state for group in groups for state in group.states]).tolist()
        self.stopped = "converged"
        self.selection: SystemSelection
        # Given deviations may be off by a factor, and the weak form is whitened by the real ones.
        self.likelihood = replace(likelihood, known_law=False, relative=True)

        smoothed = smooth(dataset, self.likelihood)
        self.dataset = with_clipped_zeros(dataset, smoothed.predicted, smoothed.errors.deviations)
        if self.dataset is not dataset:
            smoothed = smooth(self.dataset, self.likelihood)
        self._adopt(smoothed)
        self.errors = smoothed.errors
        self._began = clock()

    @property
    def evaluations(self) -> int:
        return sum(group.evaluations for group in self.groups)

    def run(self) -> None:
        with spread() as self._mapper:
            try:
                self._passes()
            except KeyboardInterrupt:
                if not hasattr(self, "selection"):
                    raise
                self.stopped = "interrupted"

    def simpler_systems(self) -> list[FittedSystem]:
        """Systems of ever shorter equations in every group, for when none of the best holds."""
        by_cost = [sorted(group.candidates, key=lambda each: -each.cost) for group in self.groups]
        systems = [
            [candidates[round(share * (len(candidates) - 1))] for candidates in by_cost]
            for share in np.linspace(0, 1, max(map(len, by_cost)))
        ]
        systems.append([group.simplest for group in self.groups])
        known = len(self.selection.fitted)
        with spread() as self.selection.mapper:
            self.selection.fit(systems, self.weak.states, may_be_stiff=False)
        return sorted(self.selection.fitted[known:], key=self.selection.score)

    def _adopt(self, smoothed: Smoothed) -> None:
        self.smoothed = smoothed
        self.dataset = self.dataset.with_runs(amounts=smoothed.amounts)
        self.weak = WeakForm(
            self.dataset, smoothed, smoothed.errors, self.options.seed, smoothed.bracketed
        )

    def _passes(self) -> None:
        weak: WeakForm | None = self.weak
        leader = None
        done = restarts = 0
        while weak is not None:
            self._search_groups(weak, refining=done > 0)
            self.show(lambda: "fitting the trajectories")
            before = leader
            leader = self._select(weak.states, leader, afresh=done == 0)
            done += 1

            misled = self._renew_smoothing(leader, first=done == 1 and not restarts)

            cut = [group.stopped for group in self.groups if group.stopped != "converged"]
            self.stopped = cut[0] if cut else "time_limit" if self._expired() else "converged"
            if self._expired() or self._evaluations_left(len(self.groups)) == 0:
                return
            if misled and restarts < RESTARTS:
                restarts += 1
                done = 0
                weak = self.weak
                continue
            unchanged = done > 1 and before and key_of(before.groups) == key_of(leader.groups)
            if unchanged or done == PASSES or all(group.known for group in self.groups):
                return
            weak = self._weak_form_along(leader)

    def _renew_smoothing(self, leader: FittedSystem, first: bool) -> bool:
        """Smooth again if other readings are in doubt now. Say if the last search had any of them.

        If the `first` leader fits scarce data poorly, a milder suspicion is enough.
        """
        left_out = self.smoothed.errors.outliers
        if first and self._scarce and self._fits_poorly(leader):
            wary = smooth(self.dataset, self.likelihood, wary=True)
            if np.any(wary.errors.outliers & ~left_out):
                self._adopt(wary)
                self.errors = wary.errors
                return True
        outliers = self.errors.outliers
        if not np.array_equal(outliers, left_out):
            self._adopt(smooth(self.dataset, self.likelihood, outliers))
        return bool(np.any(outliers & ~left_out))

    @property
    def _scarce(self) -> bool:
        """Whether outliers are set aside, and the data so few that one could decide the search."""
        few = self.dataset.observations.count <= SCARCE * self.dataset.observables
        return few and self.likelihood.sets_outliers_aside

    def _seconds_left(self, shares: int) -> float | None:
        limit = self.options.time_limit
        return limit and max(limit - (clock() - self._began), 0) / shares

    def _evaluations_left(self, shares: int) -> int | None:
        limit = self.options.max_evaluations
        return limit and (limit - self.evaluations) // shares

    def _expired(self) -> bool:
        return self._seconds_left(1) == 0

    def _search_groups(self, weak: WeakForm, refining: bool) -> None:
        """Each group gets an equal share of what is left. A first pass leaves half for later."""

        def watch(status: Status) -> None:
            self.show(lambda: f"{self.evaluations + status.evaluations:,} formulas fitted")

        for place, group in enumerate(self.groups):
            if refining and group.known:
                continue
            self.show(lambda: "searching the weak form")
            shares = len(self.groups) * (1 if refining else 2) - place
            limits = self._seconds_left(shares), self._evaluations_left(shares)
            group.run(weak, refining, *limits, watch)

    def _select(
        self, states: np.ndarray, leader: FittedSystem | None, afresh: bool
    ) -> FittedSystem:
        """Rank the systems, and again if that shows the noise to be other than was thought.

        Equations are fitted once, from the first constants offered. In a search that starts
        `afresh`, those of the last leader come last, as gross errors may have led them astray.
        """
        candidates = [group.candidates for group in self.groups]
        openers: list[System] = [[each[0] for each in candidates]]
        if any(group.known and len(group.candidates) > 1 for group in self.groups):
            openers.append([group.candidates[-1 if group.known else 0] for group in self.groups])
        if leader:
            openers.insert(len(openers) if afresh else 0, leader.groups)
            states = leader.solution.states
            best = self.selection.ranking[:CARRIED_OVER]
            candidates = [
                [*own, *(system.groups[place] for system in best)]
                for place, own in enumerate(candidates)
            ]
        for _ in range(SELECTIONS):
            selection = SystemSelection(self._shooting(states), self.order, self._mapper)
            self._open(selection, openers, states, candidates)
            selection.sweep(candidates, self._expired)
            self.selection = selection
            assumed = self.errors
            self.errors, leader = self._errors_of(selection.leader)
            if _alike(assumed, self.errors) or self._expired():
                break
            openers = [leader.groups]
            states = leader.solution.states
        return selection.leader

    def _shooting(
        self, states: np.ndarray, tightness: float | None = None, errors: Errors | None = None
    ) -> Shooting:
        predicted = self.dataset.observe(states)
        problem = (errors or self.errors).least_squares(self.dataset.observations, predicted)
        return Shooting(self.dataset, problem, states, tightness)

    def _open(
        self,
        selection: SystemSelection,
        openers: Sequence[System],
        states: np.ndarray,
        candidates: Sequence[Sequence[CandidateEquations]],
    ) -> None:
        """Find a first leader among the `openers`, or else further down the candidates."""
        looser = [self._shooting(states, tightness) for tightness in OPENING]

        def tighten(system: System) -> None:
            """A loose fit may stray to where no tighter one can start, and is then passed over."""
            start = given = system, states
            for shooting in looser:
                loose = SystemSelection(shooting, self.order)
                loose.fit([start[0]], start[1], may_be_stiff=True)
                if loose.fitted:
                    start = loose.leader.groups, loose.leader.solution.states
                elif start is given:
                    return
                else:
                    start = given
            selection.fit([start[0]], start[1], may_be_stiff=True)

        for system in openers:
            tighten(system)
        for rank in range(max(map(len, candidates))):
            if not selection.fitted:
                tighten([each[min(rank, len(each) - 1)] for each in candidates])
        if not selection.fitted:
            raise InputError("no equations were found that can be integrated between the samples")

    def _errors_of(self, leader: FittedSystem) -> tuple[Errors, FittedSystem]:
        """What the leader's residuals say of the measurements, and its fit under that."""
        dataset = self.dataset
        shooting = self.selection.shooting
        factors = shooting.widening * np.sqrt(shooting.variances(leader.solution))
        rescaled = self.errors._replace(
            noise=self.errors.noise._replace(level=factors * self.errors.noise.level),
            deviations=factors[dataset.observations.observable] * self.errors.deviations,
        )
        # The residuals of an exact fit, or of a poor one, say nothing of the kind of noise.
        chosen = self.likelihood.family in ("chosen", "proportional")
        if not chosen or shooting.is_exact(leader.solution).all() or self._fits_poorly(leader):
            return rescaled, leader
        fits = [(leader, self._estimate(leader))]
        path, errors, _ = fits[0][1]
        if self._scarce and may_mask(dataset, path, errors):
            others = self.selection.ranking[1 : 1 + WITNESSES]
            for system in [*others, *self._robust_refit(leader, path)]:
                fit = self._estimate(system)
                if np.any(fit.errors.outliers & ~errors.outliers):
                    fits.append((system, fit))

        def score(pair: tuple[FittedSystem, Estimate[Path]]) -> float:
            system, (path, errors, _) = pair
            return self.likelihood.misfit(dataset, path.predicted, errors) + system.cost

        system, (path, errors, _) = min(fits, key=score) if len(fits) > 1 else fits[0]
        return errors, FittedSystem.of(system.groups, path.solution)

    def _robust_refit(self, leader: FittedSystem, path: Path) -> list[FittedSystem]:
        """Known equations fitted anew from their initial constants, with large residuals damped.

        A gross error can drive a constant off to infinity, from where no later fit comes back.
        """
        if not all(group.known for group in self.groups):
            return []
        groups = [group.candidates[-1] for group in self.groups]
        formula = whole([group.formula for group in groups], self.order)
        states = leader.solution.states
        shooting = Shooting(self.dataset, robust_problem(self.dataset, path.predicted), states)
        solution = shooting.fit(formula, states, leader.bounds, leader.solution.stiff, ITERATIONS)
        return [] if solution is None else [FittedSystem.of(groups, solution)]

    def _estimate(self, system: FittedSystem) -> Estimate[Path]:
        start = Path.of(self.selection.shooting, system.solution)
        model = Trajectories(self.dataset, system.bounds, start)
        likelihood = replace(self.likelihood, absolute=False)
        return estimate(model, likelihood, start, self.errors.outliers)

    def _fits_poorly(self, system: FittedSystem) -> bool:
        """Judged by the median residual, which a gross error does not move."""
        observations = self.dataset.observations
        states = system.solution.states
        misses = np.abs(self.dataset.observe(states) - observations.value)
        smoothers = self.dataset.means(self.smoothed.errors.deviations)
        allowed = np.maximum(EXCESS * smoothers, POOR_SHARE * states.std(axis=0))
        beyond = MEDIAN_TO_DEVIATION * misses > allowed[observations.observable]
        return bool(np.any(self.dataset.means(beyond, observations.censored == MEASURED) > 0.5))

    def _weak_form_along(self, leader: FittedSystem) -> WeakForm | None:
        """The weak form along the leader's trajectories, or None if it has none to offer."""
        errors = self._lesser_errors()
        formula, states = leader.solution[:2]
        shooting = self._shooting(states, LOOSE, errors)
        solution = shooting.fit(formula, states, leader.bounds, leader.solution.stiff)
        if solution is None:
            return None

        def curve(node: np.ndarray, share: np.ndarray) -> np.ndarray:
            return self.smoothed.within_limits(shooting.between(solution, node, share))

        weak = WeakForm(self.dataset, curve, errors, self.options.seed)
        return weak if np.isfinite(weak.X).all() else None

    def _lesser_errors(self) -> Errors:
        """The leader's errors, but the smoother's for a state that the leader clearly misses."""
        own = self.errors
        smoothers = self.smoothed.errors
        sizes = [self.dataset.means(each.deviations) for each in (own, smoothers)]
        followed = sizes[0] < EXCESS * sizes[1]
        by_observation = followed[self.dataset.observations.observable]
        return own._replace(
            noise=Noise(*np.where(followed, own.noise, smoothers.noise)),
            deviations=np.where(by_observation, own.deviations, smoothers.deviations),
        )


def _alike(before: Errors, after: Errors) -> bool:
    """Whether systems would rank about the same under both."""
    ratios = after.deviations / before.deviations
    return bool(
        np.array_equal(before.outliers, after.outliers)
        and np.log(ratios).std() < SAME_WEIGHTS
        and SAME_LEVEL[0] < ratios.mean() < SAME_LEVEL[1]
    )
