"""From a table with labels to a result, in which constants may differ between the labels.

The search knows no labels. So it runs on all rows as one, on the largest label alone, and on the
rows less the differences found so far. Each of its finalists is then fitted with the labels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from jaxsr.certify.certificate import Certificate
from jaxsr.data.observations import MEASURED
from jaxsr.discovery import table as plain
from jaxsr.discovery.conclusion import Equations, Finalist, Fitted, conclude
from jaxsr.discovery.label_fits import Form, LabelFit, LabelFitter, Trial
from jaxsr.discovery.scatters import scatters_of
from jaxsr.discovery.table_fit import SAME_FIT
from jaxsr.discovery.templates import all_bounds, nothing_known
from jaxsr.discovery.units import of_constants
from jaxsr.errors import InputError
from jaxsr.expressions.postfix import Formula, nodes_of, pack, spell
from jaxsr.fit.redundancy import generic_rank
from jaxsr.inference.noise_doubt import with_estimated_weights
from jaxsr.io.selection import Selection
from jaxsr.models.likelihood import LeastSquares
from jaxsr.options import Bounds, Options
from jaxsr.progress import Show
from jaxsr.result.result import Result
from jaxsr.runtime.cores import blas_on_one_thread, on_host
from jaxsr.search.data import noise_weights
from jaxsr.search.selection import rank

SEARCHES = 3
FEWEST_SEARCHED_ROWS = 8  # of a label that is searched alone
CLOSEST_FORMS = 4  # of each search, besides the best of each cost
MOST_FORMS = 12
ESTIMATED = 6  # formulas that get the full likelihood
ADDED_COST = 4.0  # of an offset or a factor that a formula is given, so that it can differ
SAME_SCORE = 0.01  # within which two starts have led to one fit
UNPROVED = "there is no proof for constants that differ between labels"


def run(table: Selection, bounds: Bounds, options: Options, show: Show) -> Result:
    """Find or fit the law."""
    with on_host(), blas_on_one_thread(), np.errstate(all="ignore"):
        selected = SelectedByLabel(table, bounds, options, show)
        winner = selected.ranking[0]
        if not winner.law.scopes:
            assert table.open_scope
            note = f"No constant differs by {table.open_scope.column!r}."
            return plain.run(replace(table, notes=(*table.notes, note)), bounds, options, show)
        return _result(selected, options, show)


class SelectedByLabel:
    """The fitted formulas, the best first, as the conclusion takes them."""

    proved_problem: str | None = None

    def __init__(self, table: Selection, bounds: Bounds, options: Options, show: Show) -> None:
        self.table = table
        self.bounds = bounds
        self.options = options
        self.show = show
        self.dataset = table.dataset
        self.likelihood = plain.likelihood_for(table, options)
        self.evaluations = 0
        self.stopped = "converged"
        data = plain.data_of(table, bounds, options)
        problem = LeastSquares(table.y, noise_weights(data)[int(data.proportional)])
        self.fitter = LabelFitter(table, self.likelihood, problem)
        self.ranking = self._fit_known() if self.likelihood.known_law else self._discover()
        self.winner = [self.ranking[0].equations]

    def regression(self, group: int, equations: Equations) -> None:
        """A proof is about constants that are the same on every row."""

    def acceptable(self, equations: Equations, constants: np.ndarray) -> bool:
        return True

    def fit(self, groups: Sequence[Equations]) -> Fitted:
        """The selection has fitted the winner already."""
        winner = self.ranking[0]
        solution, errors, _ = winner.estimate
        return Fitted(
            groups,
            groups[0].formula,
            solution.predicted,
            errors,
            with_estimated_weights(winner.linear(), self.likelihood, errors),
            refit=partial(winner.law.model.refit, solution),
            penalty=float(solution.point**2 @ solution.precision),
            parameters=winner.law.parameters,
        )

    def improved(self, fitted: Fitted, proved: Sequence[Equations], better: bool) -> Fitted:
        return fitted

    def finalists(self) -> tuple[list[Finalist], np.ndarray]:
        """Each has constants of its own that vary, so they are compared at the first label."""
        winner, *others = self.ranking
        observations = self.dataset.observations
        counted = (observations.censored == MEASURED) & ~winner.estimate.errors.outliers
        finalists = []
        for other in others:
            misses = (other.estimate.solution.predicted - observations.value)[counted]
            finalist = Finalist(
                formula=other.reported(other.form.equations.formula, first_label=True),
                bounds=other.equations.bounds,
                misfit=other.misfit - winner.misfit,
                delta=other.score - winner.score,
                rss=float(misses @ misses),
                linear=other.linear,
            )
            finalists.append(finalist)
        points = winner.columns()
        features = len(self.table.X)
        points[features:] = points[features:, :1]
        return finalists, points

    def _fit_known(self) -> list[LabelFit]:
        """From the fit of all rows as one, and from that of the largest label."""
        table = self.table
        assert table.template is not None
        self.show(lambda: "fitting the formula")
        unknowns = len(table.template.names)
        unknowns += sum(len(s.labels) - 1 for s in table.scopes.values() if s.kind == "vary")
        if len(table.y) < unknowns:
            raise InputError(f"{len(table.y)} rows cannot determine {unknowns} constants")
        pooled = plain.given(table, table.template, self.bounds, self.options)
        self.evaluations = 1
        self.stopped = pooled.stopped
        (equations,) = pooled.winner
        starts = [equations.formula.constants]
        rows = self._largest_label()
        seed = self.options.seed
        if rows.sum() > len(starts[0]):
            every = range(len(starts[0]))
            starts.append(self.fitter.global_fit(Form(equations), rows, starts[0], every, seed))
        formulas = (equations.formula._replace(constants=start) for start in starts)
        forms = [Form(equations._replace(formula=formula)) for formula in formulas]

        trials = [self.fitter.chosen(form) for form in forms]
        if abs(trials[0].score - trials[-1].score) < SAME_SCORE:
            trials = trials[:1]
        trial = min((self.fitter.searched(each, seed) for each in trials), key=_score)
        best = self.fitter.estimated(trial)
        if table.open_scope and self._reweigh(best):
            best = self.fitter.estimated(self.fitter.chosen(trial.form))
        return [best]

    def _discover(self) -> list[LabelFit]:
        table = self.table
        forms = self._forms(table)
        rows = self._largest_label()
        if FEWEST_SEARCHED_ROWS <= rows.sum() < len(rows) and np.ptp(table.y[rows]) > 0:
            forms |= self._forms(table.with_rows(rows))
        leader = self.fitter.estimated(min(map(self.fitter.chosen, forms.values()), key=_score))

        solution, errors, _ = leader.estimate
        typical = np.median(leader.law.values(solution), axis=0)
        common = leader.law.formula._replace(constants=typical)(table.X, len(table.y))
        levelled = common + np.where(errors.outliers, 0, table.y - solution.predicted)
        if leader.law.scopes and np.isfinite(levelled).all():
            forms |= self._forms(replace(table, y=levelled, censored=None))

        self._reweigh(leader)
        trials = sorted(map(self.fitter.chosen, forms.values()), key=_score)
        finite = [trial for trial in trials[:ESTIMATED] if trial.score < np.inf] or trials[:1]
        return sorted(map(self.fitter.estimated, finite), key=lambda fit: fit.score)

    def _reweigh(self, fit: LabelFit) -> bool:
        """Compare formulas under that fit's noise from now on. Whether that is a change."""
        before = self.fitter.problem
        self.fitter.problem = fit.estimate.problem
        return before.distance(fit.estimate.problem) > SAME_FIT

    def _largest_label(self) -> np.ndarray:
        """A mask of the most rows that have the same labels."""
        scopes = [*self.table.scopes.values(), *filter(None, [self.table.open_scope])]
        labels = np.array([scope.label_of for scope in scopes])
        group = np.unique(labels, axis=1, return_inverse=True)[1].ravel()
        return group == np.argmax(np.bincount(group))

    def _forms(self, table: Selection) -> dict[bytes, Form]:
        """The best formulas of a search of that table, by their structure."""
        options = self.options
        if self.stopped == "interrupted":
            return {}
        seconds = options.time_limit and options.time_limit / SEARCHES
        fits = options.max_evaluations and max(options.max_evaluations // SEARCHES, 1)
        options = options._replace(time_limit=seconds, max_evaluations=fits)
        search = plain.searched(table, self.bounds, options, self.show)
        self.evaluations += search.evaluations
        self.stopped = search.stopped if self.stopped == "converged" else self.stopped
        ranking = rank(search.data, search.finalists, search.archive, search.settings)

        costs, losses = np.array([ranking.costs, ranking.losses])
        beaten = ((costs[:, None] < costs) & (losses[:, None] <= losses)).any(axis=0)
        order = np.argsort(ranking.deltas, kind="stable")
        places = [k for n, k in enumerate(order) if n < CLOSEST_FORMS or not beaten[k]]
        simpler = [k for k in places if costs[k] <= costs[0]]
        forms = {}
        for place in list(dict.fromkeys([*places[:CLOSEST_FORMS], *simpler, *places]))[:MOST_FORMS]:
            equations = plain.equations_of(table, self.bounds, ranking.formulas[place])
            for form in self._variants(Form(equations, ranking.costs[place])):
                forms[np.concatenate(form.equations.formula.tree).tobytes()] = form
        return forms

    def _variants(self, form: Form) -> Iterator[Form]:
        """A whole law also gets a factor and an offset, where it has none that could differ."""
        if form.equations.template is not None:
            yield form
            return
        formula = form.equations.formula
        unknown = nothing_known(len(self.table.X))
        yield form._replace(equations=Equations(formula, [], form.equations.bounds, unknown))
        count = len(formula.constants)
        for operator, neutral in (("*", 1.0), ("+", 0.0)):
            tree = pack([*nodes_of(formula.tree), *nodes_of(spell(f"c{count} {operator}"))])
            wider = Formula(tree, np.append(formula.constants, neutral), formula.numbers)
            low, high = self.bounds.others
            if low <= neutral <= high and generic_rank(wider, self.table.X) == count + 1:
                equations = Equations(wider, [], all_bounds(wider, *self.bounds), unknown)
                yield Form(equations, form.cost + ADDED_COST)


def _score(trial: Trial) -> float:
    return trial.score


def _result(selected: SelectedByLabel, options: Options, show: Show) -> Result:
    table = selected.table
    winner = selected.ranking[0]
    unproved = options._replace(proof_seconds=0.0)
    fitted, law, quality, alternatives = conclude(
        selected, [table.target], table.symbols.values(), unproved, show
    )
    varied = {winner.law.names[place]: winner.law.scopes[place].column for place in winner.varied}
    law = law._replace(
        varied=varied,
        random=scatters_of(winner.law.model, winner.estimate, law.uncertainty),
        certificate=Certificate("skipped", UNPROVED) if options.proof_seconds else law.certificate,
    )
    if table.units:
        columns = [table.units[name] for name in table.symbols]
        own = of_constants(winner.law.formula, columns, [table.units[table.target]])
        places = winner.law.parameters.constant[: len(law.names)]
        law = law._replace(units=[own[place] for place in places])

    notes = table.notes
    if varied and len(selected.ranking) > 1:
        firsts = {scope.column: scope.labels[0] for scope in winner.law.scopes.values()}
        where = ", ".join(f"{column} {label!r}" for column, label in firsts.items())
        notes += (f"The other formulas are written for {where}.",)
    X = winner.columns()
    source = plain.source_of(table)
    source = source._replace(
        symbols=source.symbols | {name: name for name in varied},
        offered=(*source.offered, *varied),
        ranges=np.column_stack([X.min(axis=1), X.max(axis=1)]),
        notes=notes,
    )
    return Result(source, law, quality, alternatives, None, (X, table.y[None]), fitted.local)
