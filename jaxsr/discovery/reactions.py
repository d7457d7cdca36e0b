"""From runs to their mechanism: the fast search, and its finalists under the exact model.

Each finalist is written out as rate equations and fitted like any other process, so every keyword
of an experiment holds for the answer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxsr.discovery import process
from jaxsr.discovery.process_candidates import Candidate, Candidates
from jaxsr.discovery.reactors import Translation
from jaxsr.discovery.schemes import scheme_of
from jaxsr.errors import InputError, SimulationError
from jaxsr.expressions.postfix import Formula, of_trees
from jaxsr.inference.rivals import MOST_DELTA, MOST_RIVALS
from jaxsr.inference.uncertainty import from_linear
from jaxsr.io.kinetics import Kinetics
from jaxsr.io.reactions import Reaction, equation
from jaxsr.models.networks import Steps
from jaxsr.options import Bounds, GivenBounds, Options, bounds_of
from jaxsr.progress import Show
from jaxsr.result.records import Alternatives, Entry, Finding, Rival, Scheme, front_of
from jaxsr.result.result import Result
from jaxsr.runtime.cores import blas_on_one_thread, on_host
from jaxsr.search.reactions.driver import NetworkSearch
from jaxsr.search.reactions.finalists import (
    Finalist,
    finalists_of,
    simpler_than,
    with_a_doubtful_law,
)

# Among thousands of networks, one will follow so few readings of a species by luck, and a noise of
# that species' own would reward it without limit. Such data gets the plainest noise that it allows.
FEW_READINGS = 20


class Mechanism(NamedTuple):
    """Reactions, and the fit of their process."""

    reactions: Sequence[Reaction]
    candidates: Candidates
    fitted: Candidate


@dataclass(frozen=True)
class Task:
    """One table's kinetics, with the user's keywords that are not about the chemistry."""

    kinetics: Kinetics
    bounds: GivenBounds
    options: Options
    show: Show

    def candidates(self, reactions: Sequence[Reaction], empty: Sequence[str] = ()) -> Candidates:
        """The maker of fits for those reactions. Rate constants and affinities are positive."""
        table = self.kinetics.process(reactions, empty)
        names = table.template.names
        given = self.bounds
        if isinstance(given, Mapping):
            given = {name: pair for name, pair in given.items() if name in names}
        named, others = bounds_of(given, names)
        for reaction in reactions:
            own = self.kinetics.names(reaction.label)
            for name in {own.rate, own.affinity}.intersection(names):
                place = names.index(name)
                named[0, place] = np.clip(0, *named[:, place])
        return Candidates(table, Bounds(named.astype(float), others), self.options)


def run(task: Task, guesses: Sequence[Sequence[Reaction]] = ()) -> Result:
    """Fit the known reactions, or search for those that the data needs besides."""
    kinetics = task.kinetics
    with on_host(), blas_on_one_thread():
        if kinetics.searches:
            return _Selection(task, guesses).result()
        candidates = task.candidates(kinetics.known)
        return _concluded(task, kinetics.known, candidates, _ranked(candidates, task.show))


def _ranked(candidates: Candidates, show: Show) -> list[Candidate]:
    """The global fit of one scheme, or if a rate has an unknown function the best laws for that."""
    if candidates.table.template.functions:
        from jaxsr.discovery.process_search import search

        return search(candidates, show)
    show(lambda: "fitting from many starts")
    return [candidates.known(None)]


def _concluded(
    task: Task, reactions: Sequence[Reaction], candidates: Candidates, ranking: list[Candidate]
) -> Result:
    """The result of one scheme, whose rivals differ in its unknown functions."""
    result = process.concluded(candidates, ranking, task.show)

    def scheme(formula: Formula) -> Scheme:
        own = (
            c for c in ranking if np.array_equal(c.equations.formula.constants, formula.constants)
        )
        return scheme_of(task.kinetics, reactions, next(own))

    front = [entry._replace(scheme=scheme(entry.formula)) for entry in result.front]
    rivals = [rival._replace(scheme=scheme(rival.formula)) for rival in result.rivals]
    law = result.law._replace(scheme=scheme(result.law.formula))
    return result.revised(law, Alternatives(front, rivals))


class _Selection:
    """A search, and the exact fits of its finalists."""

    def __init__(self, task: Task, guesses: Sequence[Sequence[Reaction]]) -> None:
        self.task = task
        options = task.options
        base = task.candidates(task.kinetics.known)
        dataset = base.table.dataset
        scarce = dataset.observations.count < FEW_READINGS * dataset.observables
        self.likelihood = replace(base.likelihood, known_law=scarce, pooled=scarce)
        self.translation = translation = Translation(task.kinetics, base.table)
        self.search = NetworkSearch(
            translation.reactor.sampled(options.seed),
            translation.rules,
            self.likelihood,
            options.seed,
            options.time_limit,
            options.max_evaluations,
            lambda best, fits: task.show(lambda: self._progress(best.network.steps, fits)),
        )
        self.search.run([[translation.step_of(each) for each in guess] for guess in guesses])
        self.empty = self._empty()
        self.reference: Candidate | None = None  # the fit whose weights the others are fitted under

    def result(self) -> Result:
        task = self.task
        task.show(lambda: "fitting the finalists")
        finalists = finalists_of(self.search)
        if not finalists:
            raise InputError("no reaction was found that explains the data better than none")
        fits = [(found, each) for each in finalists if (found := self._fitted(each))]
        if not fits:
            raise SimulationError("none of the mechanisms that were found can be integrated")
        fits.sort(key=lambda pair: pair[0].fitted.score)
        (winner, finalist), *others = fits
        if winner.fitted is not self.reference:
            self.reference = None
            winner = self._fitted(finalist) or winner

        if discovered := self._with_laws_discovered(winner, finalist):
            return self._with_account(discovered)
        result = process.concluded(winner.candidates, [winner.fitted], task.show)
        law = result.law._replace(scheme=scheme_of(task.kinetics, winner.reactions, winner.fitted))
        best = fits[0][0].fitted.score
        near = [each for each, _ in others if each.fitted.score < best + MOST_DELTA]
        rivals = [self._rival(each, each.fitted.score - best) for each in near[:MOST_RIVALS]]
        simpler = [self._fitted(each) for each in simpler_than(self.search, finalist)]
        entries = [
            (self._entry(each), each.fitted.misfit - winner.fitted.misfit)
            for each in (*(each for each, _ in others), *filter(None, simpler))
        ]
        front = front_of(self._entry(winner), 0.0, entries)
        return self._with_account(result.revised(law=law, alternatives=Alternatives(front, rivals)))

    def _with_laws_discovered(self, winner: Mechanism, finalist: Finalist) -> Result | None:
        """A search for the laws that the user left open, or for one that networks only mimic."""
        task = self.task
        kinetics = task.kinetics
        if any(map(kinetics.has_function, kinetics.known)):
            reactions, _ = self.translation.reactions(finalist.steps)
            candidates = task.candidates(reactions, self.empty)
            return _concluded(task, reactions, candidates, _ranked(candidates, task.show))

        steps = with_a_doubtful_law(self.search)
        if steps is None or self.search.stopped != "converged":
            return None
        reactions = [kinetics.with_open_law(each) for each in self.translation.reactions(steps)[0]]
        candidates = task.candidates(reactions, self.empty)
        if not candidates.table.template.functions:
            return None
        try:
            ranking = _ranked(candidates, task.show)
        except SimulationError:
            return None
        solution, errors, _ = ranking[0].estimate
        misfit = self.likelihood.misfit(candidates.table.dataset, solution.predicted, errors)
        prices = self.search.main.prices
        price = prices.of_network({step.plain for step in steps}) + prices.prior.modifier
        price += ranking[0].cost - prices.constant  # the law's own cost has its rate constant
        if misfit / self.search.main.discount + price >= winner.fitted.score:
            return None
        return _concluded(task, reactions, candidates, ranking)

    def _fitted(self, finalist: Finalist) -> Mechanism | None:
        """The local fit from the search's constants; None if it cannot be integrated from those.

        The first is under the full likelihood, and the others borrow its weights and outliers.
        """
        kinetics = self.task.kinetics
        reactions, values = self.translation.reactions(finalist.steps)
        # Until a network is chosen, the search's law stands in for an unknown function.
        reactions = [r._replace(rate=None) if kinetics.has_function(r) else r for r in reactions]
        candidates = self.task.candidates(reactions, self.empty)
        candidates.likelihood = self.likelihood
        table = candidates.table
        names = table.template.names
        reference = self.reference
        values = {name: value for name, value in values.items() if name in names}
        if reference is not None:
            values = _constants_of(reference) | values
        elif values.keys() != {*names}:
            values = _constants_of(candidates.known(values))

        fit = candidates.fit_of(table.template.formula)

        def point(values: Mapping[str, float]) -> np.ndarray:
            constants = np.zeros((1, len(fit.parameters.each)))
            constants[0, : len(names)] = [values.get(name, 1.0) for name in names]
            return fit.parameters.points(constants)[0]

        model = fit.model()
        start = model.at(point(values))
        if not np.isfinite(start.predicted).all():
            return None
        if reference is None:
            estimate = fit.finished(start)
        else:
            estimate = reference.estimate._replace(
                solution=model.solve(start, reference.estimate.problem)
            )
        optima = [point(values | self.translation.reactions(steps)[1]) for steps in finalist.optima]
        misfit = self.likelihood.misfit(table.dataset, estimate.solution.predicted, estimate.errors)
        fitted = Candidate(
            table=table,
            fit=fit,
            formula=table.template.formula,
            bodies=[],
            estimate=estimate,
            cost=finalist.price,
            misfit=misfit / self.search.main.discount,
            others=optima,
            starts=finalist.starts,
            agreed=finalist.agreed,
        )
        self.reference = reference or fitted
        return Mechanism(reactions, candidates, fitted)

    def _entry(self, mechanism: Mechanism) -> Entry:
        fitted = mechanism.fitted
        formula = fitted.equations.formula
        states = len(fitted.table.states)
        rates = of_trees(formula, range(states))
        return Entry(
            formula=rates,
            size=len(mechanism.reactions),
            rss=fitted.rss,
            setup=of_trees(formula, range(states, len(formula.each()))),
            scheme=scheme_of(self.task.kinetics, mechanism.reactions, fitted),
        )

    def _rival(self, mechanism: Mechanism, delta: float) -> Rival:
        fitted = mechanism.fitted
        entry = self._entry(mechanism)
        given = fitted.estimate.errors.kind == "given"
        constants = entry.formula.constants
        errors = from_linear(
            fitted.linear(), constants, fitted.equations.bounds, self.likelihood.absolute, given
        )
        return Rival(entry.formula, delta, errors.covariance, entry.setup, scheme=entry.scheme)

    def _empty(self) -> list[str]:
        """The species whose start was to be fitted, but seems to be zero in every run."""
        reactor = self.translation.reactor
        absent = self.search.weighing.absent
        if absent.shape != reactor.starts.shape:
            return []
        empty = np.min(absent | (reactor.starts == 0), axis=0)
        table = self.translation.table
        guessed = np.flatnonzero(table.fitted_starts.any(axis=0))
        return [table.states[place] for place in guessed if empty[place]]

    def _with_account(self, result: Result) -> Result:
        """With what the search decided and how it ended."""
        search = self.search
        source = result.source
        if self.empty:
            note = f"Taken to start at 0, as the data suggests: {', '.join(self.empty)}."
            source = source._replace(notes=(*source.notes, note))
        if search.reactor is not self.translation.reactor:
            rows = len(np.unique(search.reactor.dataset.observations.row))
            source = source._replace(rows_searched=rows)
        law = result.law
        if search.weighing.misfits and not law.functions:
            message = (
                "The residuals follow one another, so this mechanism is not the whole story; "
                "more hidden species, or known steps with rates of their own, may help."
            )
            law = law.with_findings(Finding("misfit", message))
        stopped = result.stopped if search.stopped == "converged" else search.stopped
        quality = result.quality._replace(evaluations=search.fits, stopped=stopped)
        return result.revised(source=source, law=law, quality=quality)

    def _progress(self, steps: Steps, fits: int) -> str:
        reactions, _ = self.translation.reactions(steps)
        return f"{fits:,} networks: {', '.join(map(equation, reactions))}"


def _constants_of(fitted: Candidate) -> dict[str, float]:
    """By name, as they are in the first run."""
    values = fitted.fit.parameters.values(fitted.point[None])[0, 0]
    return dict(zip(fitted.table.template.names, values.tolist(), strict=False))
