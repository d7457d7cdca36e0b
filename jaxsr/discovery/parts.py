"""One part of a system on the weak form: its options for the contest, and its regression."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxsr.discovery import guesses
from jaxsr.discovery.system_selection import Option
from jaxsr.discovery.templates import all_bounds, inside, nothing_known, written
from jaxsr.discovery.units import guide
from jaxsr.errors import InputError
from jaxsr.expressions.operators import ADD, MULTIPLY, VARIABLE
from jaxsr.expressions.postfix import Formula, nodes_of, pack, split
from jaxsr.expressions.template import Template
from jaxsr.fit.multistart import fit_globally
from jaxsr.io.experiments import Experiments, Part
from jaxsr.models.amounts import with_clamped_roots
from jaxsr.models.linear_operator import Mixing
from jaxsr.models.regression import Fitting
from jaxsr.models.weak_form import WeakForm
from jaxsr.options import Options
from jaxsr.runtime.compiled import clock
from jaxsr.search.archive import Archive, Candidate
from jaxsr.search.data import Data
from jaxsr.search.driver import Search
from jaxsr.search.finalists import formula_at, formula_of, rows_of
from jaxsr.search.plausibility import flaws_of
from jaxsr.settings import Settings

REFITS, KNEES = 3, 3
OPTIONS = 16  # by the weak form's score, and as many again from its front


class PartSearch:
    """Each pass on a new weak form starts from the last one's finalists, and gives up sooner."""

    def __init__(
        self, table: Experiments, part: Part, named: np.ndarray, others: tuple[float, float]
    ) -> None:
        self.states, self.template, self.named, self.others = *part, named, others
        self.table = table
        self.finalists: Candidate | None = None
        self.options: list[Option] = []
        self.evaluations, self.stopped = 0, "converged"

    @property
    def known(self) -> bool:
        return self.template is not None and not self.template.functions

    def run(
        self,
        weak: WeakForm,
        options: Options,
        seconds: float | None,
        evaluations: int | None,
        watch: Callable[[Any], None],
    ) -> None:
        """Set `options`, the best on the weak form first."""
        if self.template is not None and self.known:
            starts = self._starts(self.template.formula, weak, options.seed, seconds)
            self.options = [Option(f, [], self.named, 0.0, k) for k, f in enumerate(starts)]
            self.evaluations = 1
            return
        template, data, settings, rough = self._pose(weak, options)
        began, spent, found = clock(), self.evaluations, dict[bytes, tuple[Option, Candidate]]()
        for down_to_zero in (False, True):
            left = evaluations and evaluations - (self.evaluations - spent)
            search = Search(
                data._replace(down_to_zero=down_to_zero),
                settings,
                options.seed,
                seconds and max(seconds - (clock() - began), 1e-3),
                left,
                watch,
            ).run(self.finalists, rough)
            if search.stopped == "interrupted":
                raise KeyboardInterrupt  # the search of the whole system ends with its last pass
            self.stopped = search.stopped
            self.evaluations += search.evaluations
            shortlist = self._shortlist(search.archive, template, weak)
            for option, entry in shortlist:
                found.setdefault(option.key, (option, entry))
            # Laws that divide by an amount are short and crowd the others out of the archive, so a
            # later pass that ends with one is repeated without them.
            if not (
                self.options
                and shortlist
                and self.stopped == "converged"
                and flaws_of(shortlist[0][0].formula, self.states, weak.X).unbounded
            ):
                break
        if not found:
            raise InputError("no formula was found that is finite along the runs")
        self.options = [option for option, _ in found.values()]
        self.finalists = jax.tree.map(lambda *rows: np.stack(rows), *(e for _, e in found.values()))

    def _pose(
        self, weak: WeakForm, options: Options
    ) -> tuple[Template, Data, Settings, np.ndarray | None]:
        """What the search takes, with rough values of the unknown rate if there are any."""
        X, y, mixing = stacked_data(weak, self.states, weak.whitened)
        data = Data(X, y, "constant", False, options.operators, self.others, mixing=mixing)
        template, settings, rough = self.template, options.settings, None
        if self.options:
            settings = replace(settings, patience=settings.patience // 2)
        if template is None:
            template, rough = nothing_known(len(X)), weak.rates(self.states[0])
            table, state = self.table, self.table.states[self.states[0]]
            if units := table.units:
                data = data._replace(
                    units=guide([units[n] for n in table.symbols], units[state] / units[table.time])
                )
            if self.finalists is None:
                texts = guesses.texts_of(table.guesses, state, table.symbols)
                self.finalists = guesses.candidates(
                    texts, [*table.symbols.values()], data, settings, options.seed
                )
        else:
            one = template._replace(formula=stacked(template.formula, weak))
            data, settings = inside(one, data, self.named, settings)
            if self.finalists is not None and len(template.functions) == 1 and not template.names:
                rough = formula_at(self.finalists, 0)(data.X, X.shape[1])
        return template, data, settings, rough

    def _shortlist(
        self, archive: Archive, template: Template, weak: WeakForm
    ) -> list[tuple[Option, Candidate]]:
        """The entries that are worth a fit to the trajectories, the best first."""
        entries, found = archive.entries, dict[bytes, tuple[int, Option]]()
        for place in _finalists(archive):
            formula, bodies = written(template, self.others, formula_of(entries, place))
            cost = float(entries.cost[place]) + flaws_of(formula, self.states, weak.X).price
            option = Option(formula, bodies, all_bounds(formula, self.named, self.others), cost)
            found.setdefault(option.key, (place, option))
        ranked = sorted(found.values(), key=lambda pair: entries.misfit[pair[0]] + pair[1].cost)
        simpler = _simpler(archive)
        return [
            (option, rows_of(entries.candidate, place))
            for k, (place, option) in enumerate(ranked)
            if k < OPTIONS or place in simpler
        ]

    def _starts(
        self, formula: Formula, weak: WeakForm, seed: int, seconds: float | None
    ) -> list[Formula]:
        """Fit known equations, and again under their own account of the errors if they fit badly.

        In a stiff system, the least error in a state otherwise pulls every rate towards zero. If
        positive constants fit about as well as the best they are a second start, since no local fit
        gets from `-1/K` to `1/K`.
        """
        if not len(formula.constants):
            return [formula]
        rates: dict[int, Formula] = {}
        for _ in range(REFITS):
            X, y, mixing = stacked_data(weak, self.states, lambda k: weak.whitened(k, rates.get(k)))
            fitting = Fitting(
                stacked(with_clamped_roots(formula), weak),
                X,
                y,
                np.ones_like(y),
                False,
                self.named,
                mixing,
            )
            constants, self.stopped = fit_globally(fitting, seed, time_limit=seconds)
            if np.isnan(constants).any():
                raise InputError("the formula is not finite along the runs for any constants tried")
            formula = formula._replace(constants=constants)
            if (
                fitting.loss(constants) * len(y) < 4 * mixing.measurements
                or self.stopped != "converged"
            ):
                break
            rates.update(zip(self.states, with_clamped_roots(formula).each(), strict=True))
        lower, upper = self.named
        if self.stopped != "converged" or not np.any((constants < 0) & (upper > 0)):
            return [formula]
        # With no ceiling the fit would go as far towards the other sign as it can, and stay there.
        positive = np.clip(np.outer([0, 3], np.abs(constants)), lower, upper)
        positive = np.where(upper > 0, positive, self.named)
        other, _ = fit_globally(fitting._replace(bounds=positive), seed, time_limit=seconds)
        near = fitting.loss(other) < 2 * fitting.loss(constants)
        return [formula, formula._replace(constants=other)][: 1 + near]

    def regression(self, option: Option, weak: WeakForm, absolute: bool) -> Fitting:
        """The plain weak form of an option, whose loss is the mean over the panels."""
        X, y, mixing = stacked_data(weak, self.states, weak.local)
        real = np.tile(weak.real, len(self.states))
        weights = real / real.mean() ** (1 if absolute else 0.5)
        return Fitting(
            stacked(option.formula, weak), X, y, weights, absolute, option.bounds, mixing
        )


def stacked(formula: Formula, weak: WeakForm) -> Formula:
    """Several states' equations as one, in which a further column switches each on."""
    trees = split(formula.tree)
    if len(trees) == 1:
        return formula
    nodes = []
    for k, tree in enumerate(trees):
        nodes += [
            *nodes_of(tree),
            (VARIABLE, len(weak.X) + k),
            (MULTIPLY, 0),
            *[(ADD, 0)] * (k > 0),
        ]
    return formula._replace(tree=pack(nodes))


def stacked_data(
    weak: WeakForm, states: tuple[int, ...], form: Callable[[int], tuple[Mixing, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray, Mixing]:
    """The points once for each state, with those switches; the targets; and the map."""
    mixings, targets = zip(*map(form, states), strict=True)
    switches = np.repeat(np.eye(len(states)), weak.X.shape[1], axis=1)[
        : len(states) * (len(states) > 1)
    ]
    matrices, counts = zip(*mixings, strict=True)
    mixing = Mixing(np.concatenate(matrices), sum(counts))
    return np.vstack([np.tile(weak.X, len(states)), switches]), np.concatenate(targets), mixing


def _finalists(archive: Archive) -> list[int]:
    """Enough of the best scores to rank anew with their plausibility, and the simpler laws."""
    score = archive.entries.score
    best = np.argsort(score, kind="stable")[: min(3 * OPTIONS, np.sum(score < np.inf))]
    return [*dict.fromkeys([*best, *_simpler(archive)])]


def _simpler(archive: Archive) -> list[int]:
    """Laws no longer than the best, which an error in the weak form may have set back."""
    entries, score = archive.entries, archive.entries.score
    ranked = np.argsort(score, kind="stable")
    ranked = ranked[(score[ranked] < np.inf) & (entries.cost[ranked] < entries.cost[0] + 5)]
    behind = 2 * np.log1p(score[ranked] - score[0]) + 3 * np.log1p(archive.dominance[ranked])
    # Where the front falls most steeply, a term was found that is no artefact.
    front = ranked[archive.dominance[ranked] == 0]
    knees = front[:-1][np.argsort(-np.diff(score[front]), kind="stable")[:KNEES]]
    return [*ranked[np.argsort(behind, kind="stable")[:OPTIONS]], *knees, *front[-1:]]
