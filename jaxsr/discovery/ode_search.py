"""From runs to a ranking of systems: search the weak form, and let the trajectories choose.

The leader's own trajectories estimate the states better than any smoother, so the search is
repeated along them for as long as that changes the leader.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxsr.data.noise import Noise, likeliest_floors
from jaxsr.data.runs import Runs
from jaxsr.data.smoothing import Smoothed
from jaxsr.discovery.parts import PartSearch
from jaxsr.discovery.system_selection import Contest, Entrant, Option
from jaxsr.errors import InputError
from jaxsr.fit.shooting import EXACT, Shooting, Shot
from jaxsr.models.weak_form import WeakForm
from jaxsr.options import Options
from jaxsr.runtime.compiled import clock
from jaxsr.runtime.cores import spread

PASSES = 3
LOOSE = 3.0  # the tightness of a fit that follows the data even where its model cannot


class SystemSearch:
    """The passes over all parts of one system.

    Attributes:
        weak: The weak form along the smoothed data, which owes nothing to any model.
        contest: The last ranking of systems.
    """

    def __init__(
        self,
        runs: Runs,
        smoothed: Smoothed,
        parts: Sequence[PartSearch],
        options: Options,
        show: Callable[[Callable[[], str]], None],
    ) -> None:
        self.runs, self.parts, self.options, self.show = runs, parts, options, show
        self.order = np.argsort([state for part in parts for state in part.states]).tolist()
        self.weak = WeakForm(runs, smoothed, smoothed.noise, smoothed.trusted, options.seed)
        self.noise, self.began, self.stopped = smoothed.noise, clock(), "converged"
        self.smoothed = smoothed
        self.contest: Contest

    @property
    def evaluations(self) -> int:
        return sum(part.evaluations for part in self.parts)

    def run(self) -> None:
        with spread() as self.mapper:
            try:
                self._passes()
            except KeyboardInterrupt:
                if not hasattr(self, "contest"):
                    raise
                self.stopped = "interrupted"

    def _passes(self) -> None:
        weak, leader, known = self.weak, None, all(part.known for part in self.parts)
        for done in range(PASSES):
            for place, part in enumerate(self.parts):
                if not (done and part.known):
                    self._search(part, weak, len(self.parts) * (2 if done == 0 else 1) - place)
            self.show(lambda: "fitting the trajectories")
            before, leader = leader, self._choose(weak.states, leader)
            cut = [part.stopped for part in self.parts if part.stopped != "converged"]
            self.stopped = cut[0] if cut else "time_limit" if self._left(1) == 0 else "converged"
            if known or self._left(1) == 0 or self._budget(len(self.parts)) == 0:
                return
            if before and all(
                a.key == b.key for a, b in zip(before.options, leader.options, strict=True)
            ):
                return
            if done + 1 < PASSES and (weak := self._along(leader)) is None:
                return

    def _left(self, shares: int) -> float | None:
        spent = clock() - self.began
        return self.options.time_limit and max(self.options.time_limit - spent, 0) / shares

    def _budget(self, shares: int) -> int | None:
        limit = self.options.max_evaluations
        return limit and (limit - self.evaluations) // shares

    def _search(self, part: PartSearch, weak: WeakForm, shares: int) -> None:
        def watch(status: Any) -> None:
            self.show(lambda: f"{self.evaluations + status.evaluations:,} formulas fitted")

        self.show(lambda: "searching the weak form")
        seconds = self._left(shares)
        part.run(weak, self.options, seconds and max(seconds, 1e-3), self._budget(shares), watch)

    def _choose(self, states: np.ndarray, leader: Entrant | None) -> Entrant:
        """Hold a contest, and another if the first shows the noise to be other than was thought."""
        lists = [part.options for part in self.parts]
        systems: list[Sequence[Option]] = [[options[0] for options in lists]]
        if not leader and any(part.known and part.options[1:] for part in self.parts):
            systems.append([part.options[-1 if part.known else 0] for part in self.parts])
        if leader:
            systems, states = [leader.options, *systems], leader.shot.states
            rivals = sorted(self.contest.entrants, key=self.contest.score)[:8]
            lists = [[*options, *(r.options[k] for r in rivals)] for k, options in enumerate(lists)]
        for _ in range(3):
            contest = Contest(Shooting(self.runs, self.noise, states), self.order, self.mapper)
            self._open(contest, systems, states, lists)
            contest.sweep(lists, lambda: self._left(1) == 0)
            self.contest, leader = contest, contest.leader
            if self._renew_noise(contest.shooting, leader.shot) or self._left(1) == 0:
                break
            systems, states = [leader.options], leader.shot.states
        return contest.leader

    def _renew_noise(self, shooting: Shooting, shot: Shot) -> bool:
        """Estimate the noise from the leader's residuals, and say if it is about as was thought."""
        change = np.sqrt(shooting.variances(shot))
        self.noise = noise = Noise(shooting.noise.level * change, shooting.noise.floor)
        values = shot.states[self.runs.node]
        sizes = noise.at(values).mean(axis=0)
        # The residuals of a poor fit, or of an exact one, say nothing of the noise.
        most = np.maximum(
            1.5 * self.smoothed.noise.at(values).mean(axis=0), 0.3 * values.std(axis=0)
        )
        if self.smoothed.proportional is not False and np.all(
            (30 * EXACT * shooting.scale < sizes) & (sizes < most)
        ):
            floor = likeliest_floors(values - self.runs.Y, values, bool(self.smoothed.proportional))
            relative = (values - self.runs.Y) / Noise(np.ones(1), floor).at(values)
            self.noise = Noise(np.sqrt(np.nanmean(relative**2, axis=0)), floor)
        ratio = self.noise.at(values) / shooting.noise.at(values)
        return bool(np.log(ratio).std() < 0.2 and 0.1 < ratio.mean() < 3)

    def _open(
        self, contest: Contest, systems: list[Any], states: np.ndarray, lists: list[list[Option]]
    ) -> None:
        """Find a first leader. A fit from poor constants does best with loose joints at first.

        A loose fit may stray to where no tighter one can start, and is then passed over.
        """

        def attempt(options: Sequence[Option]) -> None:
            start = given = options, states
            for tightness in (1.0, 30.0):
                loose = Contest(Shooting(self.runs, self.noise, states, tightness), self.order, map)
                loose.enter([start[0]], start[1], stiff=True)
                if loose.entrants:
                    start = loose.leader.options, loose.leader.shot.states
                elif start is given:
                    return
                else:
                    start = given
            contest.enter([start[0]], start[1], stiff=True)

        for options in systems:
            attempt(options)
        for rank in range(max(map(len, lists))):
            if not contest.entrants:
                attempt([each[min(rank, len(each) - 1)] for each in lists])
        if not contest.entrants:
            raise InputError("no equations were found that can be integrated between the samples")

    def _along(self, leader: Entrant) -> Any:
        """The weak form along the leader's trajectories, or None if it has none to offer."""
        noises = self.noise, self.smoothed.noise
        sizes = [each.at(leader.shot.states).mean(axis=0) for each in noises]
        noise = Noise(*np.where(sizes[0] < 1.5 * sizes[1], *noises))
        shooting = Shooting(self.runs, noise, leader.shot.states, LOOSE)
        shot = shooting.fit(
            leader.shot.formula, leader.shot.states, leader.bounds, leader.shot.stiff
        )
        if shot is None:
            return None

        def curve(node: np.ndarray, share: np.ndarray) -> np.ndarray:
            return self.smoothed.raised(shooting.between(shot, node, share))

        weak = WeakForm(self.runs, curve, noise, None, self.options.seed)
        return weak if np.isfinite(weak.X).all() else None
