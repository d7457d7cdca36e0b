"""The search of the weak form for one group of a system's equations."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxsr.discovery import guesses
from jaxsr.discovery.system_selection import CandidateEquations
from jaxsr.discovery.templates import all_bounds, inside, nothing_known, written
from jaxsr.discovery.units import guide
from jaxsr.errors import InputError
from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.template import Template
from jaxsr.fit.multistart import fit_globally
from jaxsr.io.experiments import EquationGroup, Experiments
from jaxsr.models.amounts import with_clamped_roots
from jaxsr.models.regression import Fitting
from jaxsr.models.stacking import stacked_formula, stacked_problem
from jaxsr.models.weak_form import WeakForm
from jaxsr.options import Bounds, Options
from jaxsr.runtime.compiled import clock
from jaxsr.search.archive import Archive, Candidate
from jaxsr.search.data import Data
from jaxsr.search.driver import Search
from jaxsr.search.finalists import formula_at, formula_of, rows_of
from jaxsr.search.loop import Watch
from jaxsr.search.plausibility import flaws_of
from jaxsr.settings import Settings

SHORTLIST = 16  # by the weak form's score, and as many again of the simpler laws
RERANKED = 3 * SHORTLIST  # the best scores, which are ranked anew with their plausibility
KNEES = 3
LONGER = 5  # by how much a "simpler" law may still cost more than the best
KNOWN_REFITS = 3
POOR_FIT = 4  # a mean square of whitened residuals, which would be 1 for the true equations
SHORTEST_SEARCH = 1e-3  # seconds: a search that is out of time still fits its starts


class GroupSearch:
    """Each pass on a new weak form starts from the last one's finalists.

    Attributes:
        candidates: Those of the last pass, the best on the weak form first.
        simplest: The equations with a constant for all that is unknown, as a last resort.
    """

    def __init__(
        self, table: Experiments, group: EquationGroup, bounds: Bounds, options: Options
    ) -> None:
        self.table = table
        self.states = group.states
        self.template = group.template
        self.bounds = bounds
        self.options = options
        self.candidates: list[CandidateEquations] = []
        self.simplest: CandidateEquations
        self.evaluations = 0
        self.stopped = "converged"
        self._finalists: Candidate | None = None

    @property
    def known(self) -> bool:
        """Whether only the constants are sought."""
        return self.template is not None and not self.template.functions

    def run(
        self,
        weak: WeakForm,
        refining: bool,
        seconds: float | None,
        evaluations: int | None,
        watch: Watch,
    ) -> None:
        """Renew the candidates. A pass that is only `refining` the last gives up sooner."""
        if self.template is not None and self.known:
            starts = self._fits_of(self.template.formula, weak, seconds)
            self.candidates = [
                CandidateEquations(formula, [], self.bounds.named, 0.0, start)
                for start, formula in enumerate(starts)
            ]
            self.simplest = self.candidates[0]
            self.evaluations = 1
            return

        template, data, settings, rough = self._posed(weak, refining)
        began = clock()
        spent = self.evaluations
        found: dict[bytes, tuple[CandidateEquations, Candidate]] = {}
        for down_to_zero in (False, True):
            search = Search(
                data._replace(down_to_zero=down_to_zero),
                settings,
                self.options.seed,
                None if seconds is None else max(seconds - (clock() - began), SHORTEST_SEARCH),
                evaluations and evaluations - (self.evaluations - spent),
                watch,
            ).run(self._finalists, rough)
            if search.stopped == "interrupted":
                raise KeyboardInterrupt  # the search of the whole system ends with its last pass
            self.stopped = search.stopped
            self.evaluations += search.evaluations
            shortlist = self._shortlist(search.archive, template, weak)
            for equations, entry in shortlist:
                found.setdefault(equations.key, (equations, entry))
            # Laws that divide by an amount are short and crowd the others out of the archive, so a
            # later pass that ends with one is repeated without them.
            if not (refining and shortlist and self.stopped == "converged"):
                break
            if not flaws_of(shortlist[0][0].formula, self.states, weak.X).unbounded:
                break
        if not found:
            raise InputError("no formula was found that is finite along the runs")
        self.candidates = [equations for equations, _ in found.values()]
        level = formula_at(search.simplest, 0)
        self.simplest = self._equations(template, level, self.candidates[0].cost, weak)
        entries = [entry for _, entry in found.values()]
        self._finalists = jax.tree.map(lambda *rows: np.stack(rows), *entries)

    def regression(self, formula: Formula, bounds: np.ndarray, weak: WeakForm) -> Fitting:
        """The plain weak form of some equations, whose loss is the mean over the panels."""
        absolute = self.options.absolute
        X, y, operator = stacked_problem(weak.X, [*map(weak.by_panel, self.states)])
        real = np.tile(weak.real, len(self.states))
        weights = real / real.mean() ** (1 if absolute else 0.5)
        stacked = stacked_formula(formula, len(weak.X))
        return Fitting(stacked, X, y, weights, absolute, bounds, operator)

    def _posed(
        self, weak: WeakForm, refining: bool
    ) -> tuple[Template, Data, Settings, np.ndarray | None]:
        """What the search takes, with rough values of the unknown rate if there are any."""
        X, y, operator = stacked_problem(weak.X, [*map(weak.whitened, self.states)])
        options = self.options
        data = Data(X, y, "constant", False, options.operators, self.bounds.others, mixing=operator)
        settings = options.settings
        if refining:
            settings = replace(settings, patience=settings.patience // 2)

        if (template := self.template) is not None:
            stacked = template._replace(formula=stacked_formula(template.formula, len(weak.X)))
            data, settings = inside(stacked, data, self.bounds.named, settings)
            rough = None
            if self._finalists is not None and len(template.functions) == 1 and not template.names:
                rough = formula_at(self._finalists, 0)(data.X, X.shape[1])
            return template, data, settings, rough

        table = self.table
        (state,) = self.states
        name = table.states[state]
        if units := table.units:
            columns = [units[header] for header in table.symbols]
            data = data._replace(units=guide(columns, units[name] / units[table.time]))
        if self._finalists is None:
            texts = guesses.texts_of(table.guesses, name, table.symbols)
            symbols = [*table.symbols.values()]
            self._finalists = guesses.candidates(texts, symbols, data, settings, options.seed)
        return nothing_known(len(X)), data, settings, weak.rough_rates(state)

    def _shortlist(
        self, archive: Archive, template: Template, weak: WeakForm
    ) -> list[tuple[CandidateEquations, Candidate]]:
        """The entries that are worth a fit to the trajectories, the best first."""
        entries = archive.entries
        simpler = _simpler(archive)
        found: dict[bytes, tuple[int, CandidateEquations]] = {}
        for place in dict.fromkeys([*_by_score(archive)[:RERANKED], *simpler]):
            cost = float(entries.cost[place])
            equations = self._equations(template, formula_of(entries, place), cost, weak)
            found.setdefault(equations.key, (place, equations))
        ranked = sorted(found.values(), key=lambda pair: entries.misfit[pair[0]] + pair[1].cost)
        return [
            (equations, rows_of(entries.candidate, place))
            for rank, (place, equations) in enumerate(ranked)
            if rank < SHORTLIST or place in simpler
        ]

    def _equations(
        self, template: Template, found: Formula, cost: float, weak: WeakForm
    ) -> CandidateEquations:
        """The template with what was `found` written in, and its flaws added to the cost."""
        formula, bodies = written(template, self.bounds.others, found)
        cost += flaws_of(formula, self.states, weak.X).price
        return CandidateEquations(formula, bodies, all_bounds(formula, *self.bounds), cost)

    def _fits_of(self, formula: Formula, weak: WeakForm, seconds: float | None) -> list[Formula]:
        """Fit known equations, and again under their own account of the errors if they fit badly.

        In a stiff system, the least error in a state otherwise pulls every rate towards zero. The
        best positive constants are a second start, since no local fit gets from `-1/K` to `1/K`.
        """
        if not len(formula.constants):
            return [formula]
        time_limit = None if seconds is None else max(seconds, SHORTEST_SEARCH)
        fit = partial(fit_globally, seed=self.options.seed, time_limit=time_limit)
        rates: list[Formula | None] = [None] * len(self.states)
        for _ in range(KNOWN_REFITS):
            X, y, operator = stacked_problem(weak.X, [*map(weak.whitened, self.states, rates)])
            stacked = stacked_formula(with_clamped_roots(formula), len(weak.X))
            fitting = Fitting(stacked, X, y, np.ones_like(y), False, self.bounds.named, operator)
            constants, self.stopped = fit(fitting)
            if np.isnan(constants).any():
                raise InputError("the formula is not finite along the runs for any constants tried")
            formula = formula._replace(constants=constants)
            if self.stopped != "converged":
                return [formula]
            if fitting.loss(constants) * len(y) < POOR_FIT * operator.measurements:
                break
            rates = [*with_clamped_roots(formula).each()]

        lower, upper = self.bounds.named
        if not np.any((constants < 0) & (upper > 0)):
            return [formula]
        # With no ceiling the fit would go as far towards the other sign as it can, and stay there.
        positive = np.clip(np.outer([0, 3], np.abs(constants)), lower, upper)
        positive = np.where(upper > 0, positive, self.bounds.named)
        other, _ = fit(fitting._replace(bounds=positive))
        if fitting.loss(other) < np.inf:
            return [formula, formula._replace(constants=other)]
        return [formula]


def _by_score(archive: Archive) -> np.ndarray:
    """The places of the archive's entries, the best first."""
    score = archive.entries.score
    return np.argsort(score, kind="stable")[: np.sum(score < np.inf)]


def _simpler(archive: Archive) -> list[int]:
    """Laws no longer than the best, which an error in the weak form may have set back."""
    score = archive.entries.score
    cost = archive.entries.cost
    ranked = _by_score(archive)
    ranked = ranked[cost[ranked] < cost[0] + LONGER]
    dominated = archive.dominance[ranked]
    behind = 2 * np.log1p(score[ranked] - score[0]) + 3 * np.log1p(dominated)
    # Where the front falls most steeply, a term was found that is no artefact.
    front = ranked[dominated == 0]
    knees = front[:-1][np.argsort(-np.diff(score[front]), kind="stable")[:KNEES]]
    return [*ranked[np.argsort(behind, kind="stable")[:SHORTLIST]], *knees, *front[-1:]]
