"""The search for a mechanism, from the first regression to the finalists.

One beam works under the likelihood's weights, which follow its best network. Those weights make a
nearly right network look as bad as a wrong one, so short beams under blunter, random weights keep
starting afresh, and hand their best over. It ends when several in a row have brought nothing.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxsr.data.reactor import Reactor
from jaxsr.expressions.balances import Balance, mass_balance
from jaxsr.expressions.reactions import Step
from jaxsr.models.likelihood import LeastSquares, Likelihood
from jaxsr.models.networks import Network, NetworkModel, Steps
from jaxsr.runtime.compiled import clock
from jaxsr.search.reactions import noise
from jaxsr.search.reactions.beam import Beam, Entry
from jaxsr.search.reactions.rules import Rules
from jaxsr.search.reactions.starts import regressed

MOST_FITS = 24_000
SCOUT_ROUNDS = 8  # the most that a short beam runs for,
SCOUT_PATIENCE = 2  # and how many of them may bring nothing
MAIN_ROUNDS = 6  # likewise for the main beam, after each hand-over
HANDED_OVER = 60  # networks
RANDOM_STARTS = 40  # from which the known steps are fitted, and each guess
LOWEST_FLOOR, FLOOR_RANGE = 0.1, 30.0  # of a short beam's noise, as shares of an observable's size
STRUCTURED = 2.5  # standard errors of serial correlation at which residuals count as a misfit
REWEIGHTED = 0.15  # the distance between two sets of weights that calls for a refit
FINEST = 4  # the most by which the solver's steps are multiplied
SOLVER_SHARE = 0.5  # of the noise, that the solver's error may reach before its steps are halved
LEAST_NOISE = 2e-4  # of an observable's size, which single precision can resolve


class NetworkSearch:
    """Call `run`, and then read `finalists`, `fits` and `stopped`."""

    def __init__(
        self,
        reactor: Reactor,
        rules: Rules,
        likelihood: Likelihood,
        seed: int = 0,
        time_limit: float | None = None,
        max_evaluations: int | None = None,
        watch: Callable[[Entry, int], None] = lambda best, fits: None,
    ) -> None:
        self.reactor = reactor
        self.rules = rules
        self.likelihood = likelihood
        self.random = np.random.default_rng(seed)
        self.deadline = clock() + (time_limit or np.inf)
        self.max_evaluations = max_evaluations or np.inf
        self.watch = watch
        self.species = rules.named + rules.hidden
        self.fits = 0
        self.stopped = "converged"
        self.fineness = 1
        self.absent = np.zeros(reactor.starts.shape, bool)  # fitted starts that are held at zero
        self.assessment: noise.Assessment
        self.main: Beam
        self._problem: LeastSquares | None = None

    def run(self, guesses: Sequence[Iterable[Step]] = ()) -> "NetworkSearch":
        rules = self.rules if guesses else self._narrowed(0)
        scout = self._scout(rules, np.full(len(self.reactor.readout), 0.5), guesses)
        self._follow(scout)
        try:
            self._search()
        except KeyboardInterrupt:
            self.stopped = "interrupted"
        return self

    @property
    def misfits(self) -> bool:
        """Whether the best network's residuals follow one another more than noise does."""
        return self.assessment.correlation > STRUCTURED

    def _search(self) -> None:
        self._climb()
        turn = 0
        idle = 0
        while idle < self._patience() and self.fits < MOST_FITS and not self._at_a_limit():
            turn += 1
            leader = frozenset(self.main.best.network.steps)
            floors = LOWEST_FLOOR * FLOOR_RANGE ** self.random.random(len(self.reactor.readout))
            scout = self._scout(self._narrowed(turn), floors)
            before = self.main.best.score
            self._add(self.main, self._handed_over(scout, self.main.model))
            gained = self.main.best.score < before - 1
            gained |= self._climb()
            idle = 0 if gained and leader != frozenset(self.main.best.network.steps) else idle + 1

    def _patience(self) -> int:
        """Hidden species, misfit and a broken balance each hint at a better network far away."""
        best = self.main.best
        unusual = any(step.modifier or step.catalysed for step in best.network.steps)
        unusual |= mass_balance(frozenset(best.network.steps)) != Balance.CONSERVES
        return 2 + best.size[1] + unusual + 4 * self.misfits

    def _narrowed(self, turn: int) -> Rules:
        """The rules of a short beam: mostly the plainest, and in turn each of the wider ones."""
        steps = self.main.best.network.steps if turn else {}
        needed = mass_balance(frozenset(steps))
        balance = Balance.CONSERVES
        if turn % 2:
            balance = max(needed, Balance.CREATES if self.misfits and turn % 4 == 3 else balance)
        catalysed = any(step.catalysed for step in steps) or bool(self.rules.fixed)
        return replace(
            self.rules,
            balance=balance,
            catalysis=turn % 3 == 2 or (catalysed and turn % 3 == 1) or balance == Balance.CREATES,
            modifiers=turn % 2 == 1 and any(step.modifier for step in steps),
        )

    def _scout(
        self, rules: Rules, floors: np.ndarray, guesses: Iterable[Iterable[Step]] = ()
    ) -> Beam:
        """A short beam from fresh starts, under weights that have those noise floors."""
        problem = noise.guessed(self.reactor, floors)
        if self._problem is not None:
            sizes = self.reactor.sizes[self.reactor.dataset.observations.observable]
            observable = self.reactor.dataset.observations.observable
            blur = floors[observable] * sizes * 0.06
            weights = self._problem.weights
            problem = self._problem._replace(weights=weights / np.hypot(1, blur * weights))
        model = NetworkModel(self._held(), self.species, problem, self.fineness)
        beam = Beam(model, rules, self.random)
        energy = self.random.uniform(0, 2) * model.heated
        starts = list(regressed(model, rules, beam.prices, energy))
        starts = [self._drawn(rules.known, energy) | steps for steps in starts]
        for steps in (rules.known, *guesses):
            draws = RANDOM_STARTS if steps else 1
            starts += [self._drawn({*rules.known, *steps}, energy) for _ in range(draws)]
        empty = model.empty()
        self._add(beam, [empty._replace(steps=steps) for steps in starts], again=True)
        self._grow(beam, SCOUT_ROUNDS, SCOUT_PATIENCE, leaders=1)
        return beam

    def _drawn(self, steps: Iterable[Step], energy: float) -> Steps:
        """With random rate constants, most of which act within the length of a run."""
        return {step: (self.random.normal(1.5, 2), energy, 0.0) for step in sorted(steps)}

    def _climb(self) -> bool:
        """Edit the main beam's best, and follow it with the weights. True if that gained."""
        gained = False
        for _ in range(MAIN_ROUNDS):
            improved = self._grow(self.main, MAIN_ROUNDS, 1, leaders=3)
            gained |= improved
            if not self._follow(self.main) or self._at_a_limit():
                break
        return gained

    def _grow(self, beam: Beam, rounds: int, patience: int, leaders: int) -> bool:
        first = beam.best.score
        idle = 0
        for _ in range(rounds):
            if idle >= patience or self._at_a_limit():
                break
            before = beam.best.score
            fits = beam.fits
            beam.grow(leaders)
            self.fits += beam.fits - fits
            idle = idle + 1 if beam.best.score > before - 1 else 0
        return beam.best.score < first - 1

    def _add(self, beam: Beam, networks: Iterable[Network], again: bool = False) -> None:
        fits = beam.fits
        beam.add(((network, np.inf) for network in networks), again)
        self.fits += beam.fits - fits

    def _follow(self, beam: Beam) -> bool:
        """Assess the noise at a beam's best. True if that changed enough for a new main beam."""
        self.watch(beam.best, self.fits)
        observations = self.reactor.dataset.observations
        sizes = self.reactor.sizes[observations.observable]
        even = LeastSquares(observations.value, 1 / sizes)
        finer = NetworkModel(self.reactor, self.species, even, 2 * self.fineness)
        best = _moved(beam.best.network, beam.model, finer)
        self.assessment = found = noise.assess(finer, best, self.likelihood)

        coarse = NetworkModel(self.reactor, self.species, even, self.fineness)
        error = np.abs(noise.predictions(coarse, best)[0] - found.predicted)
        refined = (
            self.fineness < FINEST and np.quantile(error / found.deviations, 0.98) > SOLVER_SHARE
        )
        if refined:
            self.fineness *= 2
            error /= 4
        weights = found.problem.weights
        blur = np.hypot(2 * error, LEAST_NOISE * sizes)
        problem = found.problem._replace(weights=weights / np.hypot(1, blur * weights))

        absent = found.absent & ~self.misfits
        same = self._problem is not None and not refined and np.array_equal(absent, self.absent)
        if same and self._problem is not None and problem.distance(self._problem) < REWEIGHTED:
            return False
        self._problem = problem
        self.absent = absent
        model = NetworkModel(self._held(), self.species, problem, self.fineness)
        solver_share = np.mean((blur * problem.weights) ** 2)
        creation = (
            Balance.CREATES
            if self.misfits
            else max(Balance.LOSES, mass_balance(frozenset(best.steps)))
        )
        self.main = Beam(model, replace(self.rules, balance=creation), self.random, solver_share)
        self._add(self.main, self._handed_over(beam, model))
        return True

    def _held(self) -> Reactor:
        """The reactor with the starts that seem to be zero held there."""
        if not self.absent.any():
            return self.reactor
        return self.reactor.with_starts(np.where(self.absent, 0, self.reactor.starts))

    def _handed_over(self, beam: Beam, model: NetworkModel) -> list[Network]:
        """A beam's best, and the best of each size, as networks of another model."""
        ranked = beam.ranked()
        of_size: Mapping[tuple[int, int], Entry] = {entry.size: entry for entry in reversed(ranked)}
        entries = [*ranked[:HANDED_OVER], *of_size.values()]
        return [_moved(entry.network, beam.model, model) for entry in entries]

    def _at_a_limit(self) -> bool:
        if self.fits >= self.max_evaluations:
            self.stopped = "max_evaluations"
        elif clock() > self.deadline:
            self.stopped = "time_limit"
        return self.stopped != "converged"


def _moved(network: Network, old: NetworkModel, new: NetworkModel) -> Network:
    """The same network for a model that may fit other starts."""
    starts = np.zeros(old.reactor.starts.shape)
    starts[:, old.fitted_species] = network.starts
    return network._replace(starts=starts[:, new.fitted_species] * new.fitted_starts)
