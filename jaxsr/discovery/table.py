"""From a table to a result: search for the law or fit it, and conclude."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from jaxsr.data.observations import MEASURED
from jaxsr.discovery import guesses, table_fit
from jaxsr.discovery.conclusion import Equations, Finalist, Fitted, conclude
from jaxsr.discovery.global_fits import fit_and_prove
from jaxsr.discovery.sources import described
from jaxsr.discovery.table_fit import TableFit
from jaxsr.discovery.templates import all_bounds, inside, nothing_known, written
from jaxsr.discovery.units import guide, of_constants
from jaxsr.errors import InputError
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.expressions.printing import pretty
from jaxsr.expressions.tabulation import tabulate
from jaxsr.expressions.template import Template
from jaxsr.fit.multistart import lowest_frequency
from jaxsr.fit.refit import refit_table
from jaxsr.inference.drift import drift
from jaxsr.inference.noise_doubt import with_estimated_weights
from jaxsr.io.selection import Selection
from jaxsr.models.likelihood import LeastSquares, Likelihood, likelihood_of
from jaxsr.models.linear import Linear
from jaxsr.models.regression import Fitting
from jaxsr.options import Bounds, Options
from jaxsr.progress import Show
from jaxsr.result.records import Source
from jaxsr.result.result import Result
from jaxsr.runtime.cores import on_host
from jaxsr.search.data import Data
from jaxsr.search.driver import Search
from jaxsr.search.loop import Status
from jaxsr.search.selection import Ranking, has_no_pole
from jaxsr.search.shapes import Shapes

CLEAR_DRIFT = 20.0  # what a row counter has to gain to enter a law, on the scale of chi-squared


def run(table: Selection, bounds: Bounds, options: Options, show: Show) -> Result:
    """Find or fit the law."""
    with on_host():
        if table.template is not None and not table.template.functions:
            show(lambda: "fitting the formula")
            return _result(given(table, table.template, bounds, options), options, show)
        if table.template is None and np.ptp(table.y) == 0:
            return _result(_level(table, bounds, options), options, show)
        return from_search(table, bounds, options, searched(table, bounds, options, show), show)


def from_search(
    table: Selection, bounds: Bounds, options: Options, search: Search, show: Show
) -> Result:
    """All that follows the search of a table's first rows."""
    selected = _selected(table, bounds, options, search)
    counter = selected.drifting_counter() if selected.stopped == "converged" else None
    if counter is not None:
        wider = table.with_counter(counter)
        other = _selected(wider, bounds, options, searched(wider, bounds, options, show))
        other.evaluations += selected.evaluations
        used = len(wider.X) - 1 in other.winner[0].formula.columns
        if used and other.score + CLEAR_DRIFT < selected.score:
            note = f"{counter!r} counts the rows, and is in the law because the target drifts."
            return _result(other, options, show, notes=(note,))
    return _result(selected, options, show)


def data_of(table: Selection, bounds: Bounds, options: Options) -> Data:
    """The table as a search first sees it, with each censored reading at its limit."""
    data = Data(table.X, table.y, table.sigma, options.absolute, options.operators, bounds.others)
    if table.units:
        columns = [table.units[name] for name in table.symbols]
        data = data._replace(units=guide(columns, table.units[table.target]))
    return data._replace(shapes=Shapes(**table.shapes)) if table.shapes else data


class SelectedLaw:
    """A table's ranked laws, as the conclusion takes them."""

    proved_problem: str | None = None

    def __init__(
        self, table: Selection, bounds: Bounds, options: Options, fit: TableFit, evaluations: int
    ) -> None:
        self.table = table
        self.bounds = bounds
        self.data = data_of(table, bounds, options)
        self.dataset = table.dataset
        self.likelihood = likelihood_for(table, options)
        self.ranking, self.problem, self.errors, self.stopped, self.near = fit
        self.evaluations = evaluations
        self.rows_searched: int | None = None
        self.winner: Sequence[Equations] = [equations_of(table, bounds, self.ranking.formulas[0])]

    @property
    def score(self) -> float:
        predicted = self._predicted(self.winner[0].formula)
        return self.likelihood.misfit(self.dataset, predicted, self.errors) + self.ranking.costs[0]

    def prefer_low_frequencies(self) -> None:
        """Evenly spaced rows cannot tell a wave from its aliases, and a search finds any one."""
        (equations,) = self.winner
        constants = lowest_frequency(self.regression(0, equations))
        if not np.array_equal(constants, equations.formula.constants):
            bodies = [body._replace(constants=constants) for body in equations.bodies]
            formula = equations.formula._replace(constants=constants)
            self.winner = [equations._replace(formula=formula, bodies=bodies)]

    def drifting_counter(self) -> str | None:
        """A column that was left out as it counts rows, if the residuals clearly follow it."""
        for name, values in self.table.counters.items():
            counted = (self.problem.weights > 0) & (self.dataset.observations.censored == MEASURED)
            if drift(self._linear(self.winner[0], counted), values[counted]):
                return name
        return None

    def regression(self, group: int, equations: Equations) -> Fitting:
        return table_fit.regression_of(
            equations.formula, equations.bounds, self.dataset, self.problem, self.data.absolute
        )

    def acceptable(self, equations: Equations, constants: np.ndarray) -> bool:
        """A discovered formula must stay without a pole among the data."""
        return equations.template is not None or has_no_pole(
            self.data, equations.formula, constants
        )

    def fit(self, groups: Sequence[Equations]) -> Fitted:
        """The selection has fitted the constants already; this is what follows from them."""
        (equations,) = groups
        predicted = self._predicted(equations.formula)
        count = len(predicted)
        leverage = np.full(count, len(equations.formula.constants) / count)
        plain = self.errors.price == 0
        errors = self.likelihood.errors(
            self.dataset, predicted, leverage, self.errors.outliers, plain
        )
        linear = with_estimated_weights(self._linear(equations), self.likelihood, errors)
        refit = partial(refit_table, self.dataset, equations.formula, self.data.absolute)
        return Fitted(groups, equations.formula, predicted, errors, linear, refit, self.near)

    def improved(self, fitted: Fitted, proved: Sequence[Equations], better: bool) -> Fitted:
        same = np.array_equal(proved[0].formula.constants, fitted.formula.constants)
        return fitted if same else self.fit(proved)

    def finalists(self) -> tuple[list[Finalist], np.ndarray]:
        observations = self.dataset.observations
        counted = (observations.censored == MEASURED) & ~self.errors.outliers
        formulas, losses, _, deltas, _ = self.ranking
        others = []
        for found, loss, delta in zip(formulas[1:], losses[1:], deltas[1:], strict=True):
            equations = equations_of(self.table, self.bounds, found)
            residuals = (self._predicted(equations.formula) - observations.value)[counted]
            rss = float(residuals @ residuals)
            linear = partial(self._linear, equations)
            others.append(
                Finalist(equations.formula, equations.bounds, loss - losses[0], delta, rss, linear)
            )
        return others, self.data.X

    def _predicted(self, formula: Formula) -> np.ndarray:
        return formula(self.data.X, len(self.data.y))

    def _linear(self, equations: Equations, rows: np.ndarray | None = None) -> Linear:
        """Censored readings tell of the constants, but leave no residual to tell of the noise."""
        problem = self.problem
        if rows is not None:
            problem = LeastSquares(problem.targets, problem.weights * rows)
        regression = table_fit.regression_of(
            equations.formula, equations.bounds, self.dataset, problem, self.data.absolute
        )
        measured = (self.dataset.observations.censored == MEASURED)[problem.weights > 0]
        linear = regression.linearised()
        return linear._replace(residuals=linear.residuals[measured])


def _result(
    selected: SelectedLaw, options: Options, show: Show, notes: tuple[str, ...] = ()
) -> Result:
    table = selected.table
    fitted, law, quality, alternatives = conclude(
        selected, [table.target], table.symbols.values(), options, show
    )
    if table.units:
        columns = [table.units[name] for name in table.symbols]
        law = law._replace(units=of_constants(law.formula, columns, [table.units[table.target]]))
    source = source_of(table)._replace(
        rows_searched=selected.rows_searched, notes=table.notes + notes
    )
    return Result(source, law, quality, alternatives, None, (table.X, table.y[None]), fitted.local)


def source_of(table: Selection) -> Source:
    """What a result keeps of the table."""
    ranges = np.column_stack([table.X.min(axis=1), table.X.max(axis=1)])
    return described(table, (table.target,), table.symbols, ranges, len(table.y))


def likelihood_for(table: Selection, options: Options) -> Likelihood:
    known_law = table.template is not None and not table.template.functions
    likelihood = likelihood_of(table.sigma, options.absolute, known_law)
    return replace(likelihood, relative=table.relative, copies=table.copies)


def equations_of(table: Selection, bounds: Bounds, found: Formula) -> Equations:
    """A finalist as the whole law, tidied. A known formula stays as the user wrote it."""
    template = table.template
    if template is not None and not template.functions:
        return Equations(found, [], bounds.named, template)
    formula, bodies = written(template or nothing_known(len(table.X)), bounds.others, found)
    return Equations(formula, bodies, all_bounds(formula, *bounds), template)


def _selected(table: Selection, bounds: Bounds, options: Options, search: Search) -> SelectedLaw:
    def whole(found: Formula) -> tuple[Formula, np.ndarray]:
        equations = equations_of(table, bounds, found)
        return equations.formula, equations.bounds

    fit = table_fit.select(search, table.dataset, likelihood_for(table, options), whole)
    selected = SelectedLaw(table, bounds, options, fit, search.evaluations)
    selected.prefer_low_frequencies()
    if search.rows_searched < len(search.data.y):
        selected.rows_searched = search.rows_searched
    return selected


def _level(table: Selection, bounds: Bounds, options: Options) -> SelectedLaw:
    """A target that never changes is its own law."""
    level = Formula(spell("c0"), np.clip(table.y[:1], *bounds.others))
    weights = np.ones_like(table.y)
    errors = likelihood_for(table, options).errors(table.dataset, level(table.X, len(table.y)))
    ranking = Ranking([level], [0.0], [0.0], [0.0], weights)
    fit = TableFit(ranking, LeastSquares(table.y, weights), errors, "converged")
    return SelectedLaw(table, bounds, options, fit, 0)


def given(table: Selection, template: Template, bounds: Bounds, options: Options) -> SelectedLaw:
    """The global fit of a known formula."""
    if len(table.y) < len(template.names):
        raise InputError(f"{len(table.y)} rows cannot determine {len(template.names)} constants")
    fit = table_fit.fit_given(
        data_of(table, bounds, options),
        table.dataset,
        likelihood_for(table, options),
        template.formula,
        bounds.named,
        options.seed,
        options.time_limit,
    )
    if fit is None:
        raise InputError(_why_undefined(template, table.X))
    return SelectedLaw(table, bounds, options, fit, 1)


def _why_undefined(template: Template, X: np.ndarray) -> str:
    defined = np.isfinite(tabulate(template.formula, X)[1]).all(axis=0)
    if defined.all():
        return "the formula is not finite on every row for any constants that were tried"
    values = ", ".join(f"{value:g}" for value in X[:, np.argmin(defined)])
    return f"the formula is undefined on {np.sum(~defined)} rows, as where its columns are {values}"


def searched(table: Selection, bounds: Bounds, options: Options, show: Show) -> Search:
    """The search for the whole law, or for a formula's unknown functions, once it has ended."""
    data = data_of(table, bounds, options)
    settings = options.settings
    template = table.template or nothing_known(len(data.X))
    symbols = [*table.symbols.values()]
    if table.template:
        if settings.global_fits:
            raise InputError(
                "the paper preset cannot search for an unknown function inside a formula"
            )
        data, settings = inside(template, data, bounds.named, settings)

    def report(status: Status) -> None:
        def message() -> str:
            best, _ = written(template, bounds.others, status.best())
            return f"{status.evaluations:,} formulas fitted, best {pretty(best, symbols)}"

        show(message)

    refit = partial(fit_and_prove, data, options) if settings.global_fits else None
    texts = guesses.texts_of(table.guesses, table.target, table.symbols)
    starts = guesses.candidates(texts, symbols, data, settings, options.seed)
    show(lambda: "compiling the search")
    limits = options.time_limit, options.max_evaluations
    return Search(data, settings, options.seed, *limits, report, refit).run(starts, further=False)
