"""One formula fitted to a table with labels, and which of its constants differ between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from jaxsr.discovery.conclusion import Equations
from jaxsr.discovery.templates import spare_names
from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Formula, Node, rewrite
from jaxsr.fit.estimate import Estimate
from jaxsr.fit.labelled import LabelledFormula
from jaxsr.fit.multistart import fit_globally
from jaxsr.fit.side_by_side import Solved
from jaxsr.inference.ranking import scarcity_price, variation_price
from jaxsr.io.names import symbols
from jaxsr.io.selection import Selection
from jaxsr.models.likelihood import LeastSquares, Likelihood, resolution
from jaxsr.models.linear import Linear
from jaxsr.models.parameters import Scope
from jaxsr.models.regression import Fitting
from jaxsr.models.separation import separate

MOST_SEARCHED_LABELS = 40  # whose own constants get a global fit, the worst fitted first
LABEL_GENERATIONS = 2
PATIENCE = 1  # constants that are let differ for no gain, as two may have to differ together


class Form(NamedTuple):
    """A formula whose constants have one value each so far."""

    equations: Equations
    cost: float = 0.0  # of its structure, on the scale of chi-squared


class Trial(NamedTuple):
    """A least-squares fit in which each constant that has a scope has a value for each label."""

    form: Form
    law: LabelledFormula
    solution: Solved
    price: float  # of its structure, and of the constants that were chosen to differ
    score: float


@dataclass
class LabelFit:
    """A formula's fit under the full likelihood."""

    form: Form
    law: LabelledFormula
    estimate: Estimate[Solved]
    price: float
    misfit: float

    @property
    def score(self) -> float:
        return self.misfit + self.price

    @property
    def varied(self) -> list[int]:
        return sorted(place for place, scope in self.law.scopes.items() if scope.kind == "vary")

    @cached_property
    def equations(self) -> Equations:
        """As they are reported: a varied constant is a column, which follows the features."""
        parameters = self.law.parameters
        formula, bodies, _, template = self.form.equations
        assert template is not None
        return Equations(
            self.reported(formula),
            [*map(self.reported, bodies)],
            parameters.bounds[:, : parameters.reported],
            template._replace(names=tuple(parameters.names[: parameters.reported])),
        )

    def reported(self, formula: Formula, first_label: bool = False) -> Formula:
        """Over the reported entries. With `first_label`, it reads that label's, and no columns."""
        parameters = self.law.parameters
        columns = len(self.law.dataset.conditions)
        varied = [] if first_label else self.varied
        entries = parameters.constant.tolist()

        def change(op: int, place: int, _: object) -> list[Node] | None:
            if op == CONSTANT and place in varied:
                return [(VARIABLE, columns + varied.index(place))]
            return [(op, entries.index(place))] if op == CONSTANT else None

        constants = self.estimate.solution.point[: parameters.reported]
        return Formula(rewrite(formula.tree, change), constants, formula.numbers)

    def columns(self) -> np.ndarray:
        """The reported formula's columns on each row, as (columns, rows)."""
        values = self.law.values(self.estimate.solution)
        return np.vstack([self.law.dataset.conditions, values.T[self.varied]])

    def linear(self) -> Linear:
        solution, errors, problem = self.estimate
        linear = self.law.model.linear(solution, problem)
        kept = np.ones(linear.jacobian.shape[1], bool)
        kept[: len(errors.outliers)] = ~errors.outliers
        return linear._replace(jacobian=linear.jacobian[:, kept])


class LabelFitter:
    """Fits formulas to one table. `problem` has the weights under which they are compared."""

    def __init__(self, table: Selection, likelihood: Likelihood, problem: LeastSquares) -> None:
        self.table = table
        self.likelihood = likelihood
        self.problem = problem
        self.taken = {*table.symbols.values(), *symbols(table.offered).values()}

    def chosen(self, form: Form) -> Trial:
        """The fit with the user's scopes, and those that pay their price if the choice is open."""
        best = latest = self.trial(form, self.table.scopes, None)
        scope = self.table.open_scope
        free = np.flatnonzero(np.less(*form.equations.bounds)).tolist()
        misses = 0
        while scope and misses <= PATIENCE:
            scopes = latest.law.scopes
            values = latest.law.values(latest.solution)
            more = [{**scopes, place: scope} for place in free if place not in scopes]
            if not more:
                break
            latest = min((self.trial(form, each, values) for each in more), key=_score)
            misses = 0 if latest.score < best.score else misses + 1
            best = min(best, latest, key=_score)
        return best

    def trial(self, form: Form, scopes: Mapping[int, Scope], values: np.ndarray | None) -> Trial:
        """A local fit, from each row's constants `values` or else from the formula's own."""
        law = self._law(form, {place: s._replace(kind="vary") for place, s in scopes.items()})
        solution = law.model.solve(law.start(values), self.problem)
        targets, weights = self.problem
        count = int(np.count_nonzero(weights))
        misses = np.maximum(np.abs(solution.predicted - targets), resolution(law.dataset))
        power = 1 if self.likelihood.absolute else 2
        misfit = 2 / power * count * np.log(np.sum((weights * misses) ** power))
        price = form.cost
        if scope := self.table.open_scope:
            chosen = scopes.keys() - self.table.scopes.keys()
            price += sum(variation_price(len(scope.labels)) for _ in chosen)
            price += scarcity_price(len(law.parameters), count) if scopes else 0
        return Trial(form, law, solution, price, misfit + price if np.isfinite(misfit) else np.inf)

    def searched(self, trial: Trial, seed: int) -> Trial:
        """The trial after a global fit of each label's own constants, as of a peak that moves.

        Constants that enter linearly have no second optimum to search for.
        """
        law = trial.law
        if law.scopes.keys() <= {*separate(law.formula, self.table.X).linear}:
            return trial
        values = law.values(trial.solution)
        targets, weights = self.problem
        for column in {scope.column for scope in law.scopes.values()}:
            own = [place for place, scope in law.scopes.items() if scope.column == column]
            label_of = law.scopes[own[0]].label_of
            squares = np.bincount(label_of, (weights * (trial.solution.predicted - targets)) ** 2)
            for label in np.argsort(-squares / np.bincount(label_of))[:MOST_SEARCHED_LABELS]:
                rows = (label_of == label) & (weights > 0)
                if rows.sum() > len(own):
                    start = np.median(values[rows], axis=0)
                    found = self.global_fit(trial.form, rows, start, own, seed)
                    values[np.ix_(label_of == label, own)] = found[own]
        return min(trial, self.trial(trial.form, law.scopes, values), key=_score)

    def global_fit(
        self, form: Form, rows: np.ndarray, start: np.ndarray, free: Sequence[int], seed: int
    ) -> np.ndarray:
        """The best constants for some rows, with all but the `free` ones held at `start`."""
        formula, _, bounds, _ = form.equations
        bounds = np.where(np.isin(np.arange(len(start)), free), bounds, start)
        targets, weights = self.problem
        data = self.table.X[:, rows], targets[rows], weights[rows]
        fitting = Fitting(
            formula._replace(constants=start), *data, self.likelihood.absolute, bounds
        )
        # A label's few constants settle at once, and all of them together take their usual time.
        effort = {"generations": LABEL_GENERATIONS} if len(free) < len(start) else {}
        found = fit_globally(fitting, seed, **effort)[0]
        return min(start, found, key=fitting.loss)

    def estimated(self, trial: Trial) -> LabelFit:
        """The fit under the full likelihood, in which the random constants are random."""
        table = self.table
        scopes = {place: table.scopes.get(place, table.open_scope) for place in trial.law.scopes}
        law = self._law(trial.form, scopes)  # type: ignore[arg-type]
        values = trial.law.values(trial.solution)
        random = [place for place, scope in law.scopes.items() if scope.kind == "random"]
        if any(np.bincount(law.scopes[place].label_of).min() <= len(scopes) for place in random):
            # A label with so few rows has followed its noise, and its values are no start.
            values[:, random] = trial.form.equations.formula.constants[random]
        law = replace(law, relative=frozenset(self._factors(law, values, random)))
        estimate = law.model.estimate(law.start(values))
        estimate = estimate._replace(solution=law.polished(estimate.solution, estimate.problem))
        misfit = self.likelihood.misfit(law.dataset, estimate.solution.predicted, estimate.errors)
        return LabelFit(trial.form, law, estimate, trial.price, misfit)

    def _law(self, form: Form, scopes: Mapping[int, Scope]) -> LabelledFormula:
        formula, _, bounds, template = form.equations
        names = [*template.names] if template else []
        names += islice(spare_names({*self.taken, *names}), len(formula.constants) - len(names))
        return LabelledFormula(formula, names, bounds, scopes, self.table.dataset, self.likelihood)

    def _factors(self, law: LabelledFormula, values: np.ndarray, random: list[int]) -> list[int]:
        """The random constants that keep their sign and are no mere offset scatter by a factor."""
        jacobian = law.formula.jacobian(self.table.X, len(self.table.y))
        signed = np.abs(np.sign(values).sum(axis=0)) == len(values)
        return [place for place in random if signed[place] and np.ptp(jacobian[place]) > 0]


def _score(trial: Trial) -> float:
    return trial.score
