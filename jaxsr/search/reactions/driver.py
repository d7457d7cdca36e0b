"""The search for a mechanism, from the first regression to the finalists.

One beam works under the likelihood's weights, which follow its best network. Those weights make a
nearly right network look as bad as a wrong one, so short beams under blunter, random weights keep
starting afresh, and hand their best over. It ends when several in a row have brought nothing.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxsr.data.reactor import Reactor
from jaxsr.errors import InputError, SimulationError
from jaxsr.expressions.balances import Balance, mass_balance
from jaxsr.expressions.reactions import Step
from jaxsr.models.likelihood import LeastSquares, Likelihood
from jaxsr.models.networks import Network, NetworkModel, Steps
from jaxsr.runtime.compiled import clock
from jaxsr.search.reactions import noise
from jaxsr.search.reactions.beam import Beam, Entry
from jaxsr.search.reactions.rules import Rules
from jaxsr.search.reactions.starts import regressed

MOST_FITS = 24_000  # after which no short beam is begun
LARGE_SHARE = 0.25  # of that, where each fit takes several times as long
PATIENCE, MISFIT_PATIENCE = 2, 4  # short beams that may bring nothing; more under a misfit
SCOUT_ROUNDS = 8  # the most that a short beam runs for,
SCOUT_PATIENCE = 2  # and how many of them may bring nothing
MAIN_ROUNDS = 6  # likewise for the main beam, after each hand-over
HANDED_OVER = 60  # networks
RANDOM_STARTS = 40  # from which the known steps are fitted, and each guess
LOWEST_FLOOR, FLOOR_RANGE = 0.1, 30.0  # of a short beam's noise, as shares of an observable's size
FIRST_FLOOR = 2.0  # that of the first, which has no fit to go by
SCARCE = 150  # readings, below which a first-order network may rival any other


class NetworkSearch:
    """Call `run`, and then read `main`, `weighing`, `fits` and `stopped`."""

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
        self.weighing: noise.Weighing  # under which the main beam works
        self.main: Beam

    def run(self, guesses: Sequence[Iterable[Step]] = ()) -> "NetworkSearch":
        problem = noise.guessed(self.reactor, np.full(len(self.reactor.readout), FIRST_FLOOR))
        model = NetworkModel(self.reactor, self.species, problem)
        scout = self._scout(model, self.rules if guesses else self._narrowed(0), guesses)
        self._take_up(self._weighed(scout), scout)
        try:
            self._search()
        except KeyboardInterrupt:
            self.stopped = "interrupted"
        return self

    def _search(self) -> None:
        self._climb()
        # The price of a first encounter is a wall that single edits do not get back over.
        if self.main.model.count < SCARCE:
            rules = replace(self.rules, balance=Balance.LOSES, catalysis=False, modifiers=False)
            self._try(replace(rules, encounters=False))
        most = MOST_FITS * (LARGE_SHARE if self.rules.large else 1)
        turn = 0
        idle = 0
        while idle < self._patience() and self.fits < most and not self._at_a_limit():
            turn += 1
            idle = 0 if self._try(self._narrowed(turn)) else idle + 1
        # A catalytic cycle through a hidden species can mimic a rate that saturates.
        best = self.main.best
        cycles = best.size[1] and any(step.catalysed for step in best.network.steps)
        if cycles and not self._at_a_limit():
            self._try(replace(self.rules, hidden=0, catalysis=False, balance=Balance.LOSES))

    def _try(self, rules: Rules) -> bool:
        """Run a short beam, and go on from what it found. True if that gave a better network."""
        leader = frozenset(self.main.best.network.steps)
        floors = LOWEST_FLOOR * FLOOR_RANGE ** self.random.random(len(self.reactor.readout))
        problem = self.weighing.blunted(self.reactor, floors)
        scout = self._scout(self._model(self.weighing, problem), rules)
        before = self.main.best.score
        self._add(self.main, self._handed_over(scout, self.main.model))
        gained = self.main.best.score < before - 1
        gained |= self._climb()
        return gained and leader != frozenset(self.main.best.network.steps)

    def _patience(self) -> int:
        """Hidden species, misfit and a broken balance each hint at a better network far away."""
        best = self.main.best
        unusual = any(step.modifier or step.catalysed for step in best.network.steps)
        unusual |= mass_balance(frozenset(best.network.steps)) != Balance.CONSERVES
        if self.weighing.exact:
            return 1
        # A short beam on a large network takes long, and its regression is much the same each time.
        plain = 1 if self.rules.large else PATIENCE
        return plain + best.size[1] + unusual + MISFIT_PATIENCE * self.weighing.misfits

    def _narrowed(self, turn: int) -> Rules:
        """The rules of a short beam: mostly the plainest, and in turn each of the wider ones."""
        steps = self.main.best.network.steps if turn else {}
        needed = mass_balance(frozenset(steps))
        # A large network's regression is seldom right enough to balance.
        large = self.rules.large
        balance = Balance.LOSES if large else Balance.CONSERVES
        if turn % 2:
            balance = max(
                needed, Balance.CREATES if self.weighing.misfits and turn % 4 == 3 else balance
            )
        catalysed = any(step.catalysed for step in steps) or bool(self.rules.fixed)
        return replace(
            self.rules,
            hidden=0 if large and turn % 2 == 0 else self.rules.hidden,
            balance=balance,
            catalysis=turn % 3 == 2 or (catalysed and turn % 3 == 1) or balance == Balance.CREATES,
            modifiers=turn % 2 == 1 and any(step.modifier for step in steps),
        )

    def _scout(
        self, model: NetworkModel, rules: Rules, guesses: Iterable[Iterable[Step]] = ()
    ) -> Beam:
        """A short beam from fresh starts."""
        beam = Beam(model, rules, self.random)
        energy = self.random.uniform(0, 2) * model.heated
        starts = list(regressed(model, rules, beam.prices, energy))
        starts = [self._drawn(rules.known, energy) | steps for steps in starts]
        for steps in (rules.known, *guesses):
            draws = RANDOM_STARTS if steps else 1
            starts += [self._drawn({*rules.known, *steps}, energy) for _ in range(draws)]
        empty = model.empty()
        self._add(beam, [empty._replace(steps=steps) for steps in starts], again=True)
        if not beam.entries:
            raise InputError(
                f"{model.count} readings are too few for the reactions and starts to fit"
            )
        self._grow(beam, SCOUT_ROUNDS, SCOUT_PATIENCE, leaders=1)
        return beam

    def _drawn(self, steps: Iterable[Step], energy: float) -> Steps:
        """With random rate constants, most of which act within the length of a run."""
        return {step: (self.random.normal(1.5, 2), energy, 0.0) for step in sorted(steps)}

    def _climb(self) -> bool:
        """Edit the main beam's best, and follow it with the weights. True if that gained."""
        gained = False
        for _ in range(MAIN_ROUNDS):
            gained |= self._grow(self.main, MAIN_ROUNDS, 1, leaders=3)
            weighing = self._weighed(self.main)
            if weighing.is_like(self.weighing):
                self.weighing = self.weighing._replace(misfits=weighing.misfits)
                break
            self._take_up(weighing, self.main)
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

    def _weighed(self, beam: Beam) -> noise.Weighing:
        self.watch(beam.best, self.fits)
        return noise.weigh(self.reactor, beam.best.network, beam.model, self.likelihood)

    def _take_up(self, weighing: noise.Weighing, beam: Beam) -> None:
        """Begin a main beam under those weights, from another's best."""
        needed = max(Balance.LOSES, mass_balance(frozenset(beam.best.network.steps)))
        rules = replace(self.rules, balance=Balance.CREATES if weighing.misfits else needed)
        model = self._model(weighing, weighing.problem)
        main = Beam(model, rules, self.random, weighing.solver_share, weighing.discount)
        self._add(main, self._handed_over(beam, model))
        if not main.entries:
            raise SimulationError("none of the networks that were found can be integrated")
        self.main = main
        self.weighing = weighing

    def _model(self, weighing: noise.Weighing, problem: LeastSquares) -> NetworkModel:
        """With the starts that seem to be zero held there."""
        reactor = self.reactor.with_starts(np.where(weighing.absent, 0, self.reactor.starts))
        return NetworkModel(reactor, self.species, problem, weighing.fineness)

    def _handed_over(self, beam: Beam, model: NetworkModel) -> list[Network]:
        """A beam's best, and the best of each size, as networks of another model."""
        ranked = beam.ranked()
        of_size: Mapping[tuple[int, int], Entry] = {entry.size: entry for entry in reversed(ranked)}
        entries = [*ranked[:HANDED_OVER], *of_size.values()]
        return [model.adopted(entry.network, beam.model) for entry in entries]

    def _at_a_limit(self) -> bool:
        if self.fits >= self.max_evaluations:
            self.stopped = "max_evaluations"
        elif clock() > self.deadline:
            self.stopped = "time_limit"
        return self.stopped != "converged"
