"""A table's formula with constants that differ between labels, as a model to fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from jaxsr.data.dataset import Dataset
from jaxsr.expressions.postfix import Formula
from jaxsr.fit.descent import Effort
from jaxsr.fit.normal_equations import Arrow
from jaxsr.fit.side_by_side import SideBySide, Solved
from jaxsr.models.likelihood import LeastSquares, Likelihood
from jaxsr.models.parameters import Parameter, Parameters, Scope

ROUNDING = 1e-14  # of a formula's values
LARGE_STEP = 0.1  # of the target's size: a step of a constant that does this much is a large one
PRECISE = Effort(iterations=200, tolerance=1e-11, damping=1e-6)


@dataclass(frozen=True)
class LabelledFormula:
    """The formula's own constants are a start for every label."""

    formula: Formula
    names: Sequence[str]
    bounds: np.ndarray  # (2, constants)
    scopes: Mapping[int, Scope]  # by the place of each constant that has one
    dataset: Dataset
    likelihood: Likelihood
    relative: frozenset[int] = frozenset()  # the random constants that scatter by a factor

    @cached_property
    def parameters(self) -> Parameters:
        observations = self.dataset.observations
        jacobian = self.formula.jacobian(self.dataset.conditions, observations.count)
        with np.errstate(all="ignore"):
            steps = np.linalg.norm(observations.value) / np.linalg.norm(jacobian, axis=1)
        typical = np.abs(self.formula.constants) + LARGE_STEP * np.nan_to_num(steps, posinf=0)
        each = [
            Parameter(name, low, high, place in self.relative, size or 1.0, self.scopes.get(place))
            for place, (name, (low, high), size) in enumerate(
                zip(self.names, self.bounds.T.tolist(), typical.tolist(), strict=True)
            )
        ]
        return Parameters(each, observations.count)

    @cached_property
    def model(self) -> SideBySide:
        arrow = Arrow(self.parameters, np.arange(self.dataset.observations.count))
        predict = partial(_by_rows, self.formula, self.dataset.conditions)
        return SideBySide(self.dataset, arrow, predict, ROUNDING, self.likelihood)

    def start(self, values: np.ndarray | None = None) -> Solved:
        """The model near each row's constants (rows, constants), which no fit has moved yet."""
        parameters = self.parameters
        if values is None:
            return self.model.at(parameters.points(self.formula.constants[None])[0])
        point = np.zeros(len(parameters))
        for place, entries, label_of, deviation in parameters.terms:
            own = _means(values[:, place], label_of)
            common = np.median(values[:, place])
            if not deviation:
                point[entries] = common if len(entries) == 1 else own
            elif place in self.relative:
                point[entries] = np.log(own / common)
            else:
                point[entries] = (own - common) / parameters.each[place].typical
        return self.model.at(np.clip(point, *parameters.bounds))

    def values(self, solution: Solved) -> np.ndarray:
        """Each row's constants, as (rows, constants)."""
        return self.parameters.values(solution.point[None])[0]

    def polished(self, solution: Solved, problem: LeastSquares) -> Solved:
        return replace(self.model, effort=PRECISE).solve(solution, problem)


def _by_rows(formula: Formula, X: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A `Predict` in which each row is an experiment."""
    rows = values.shape[1]
    laws = (formula._replace(constants=trial.T) for trial in values)
    return np.array([np.vstack([law(X, rows), law.jacobian(X, rows)]).T for law in laws])


def _means(values: np.ndarray, label_of: np.ndarray) -> np.ndarray:
    return np.bincount(label_of, values) / np.bincount(label_of)
