"""The search as a scikit-learn regressor."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from jaxsr.api import answer
from jaxsr.io.names import unused
from jaxsr.io.selection import FEWEST_ROWS
from jaxsr.options import GivenBounds
from jaxsr.request import Guesses, Shapes, TableRequest, request_of
from jaxsr.settings import Settings

if TYPE_CHECKING:
    import sympy


class SymbolicRegressor(RegressorMixin, BaseEstimator):
    """Its parameters are the keywords of `jaxsr.discover`; `random_state` may stand for `seed`.

    Attributes:
        result_: The `jaxsr.Result`.
        equations_: The front as a pandas frame, whose index `predict` takes.
    """

    def __init__(
        self,
        *,
        formula: str | None = None,
        candidates: Mapping[str, str] | None = None,
        define: Mapping[str, str] | None = None,
        vary: Mapping[str, str] | str | None = None,
        random: Mapping[str, str] | str | None = None,
        operators: Iterable[str] | None = None,
        loss: str | None = None,
        sigma: str | None = None,
        bounds: GivenBounds = None,
        guesses: Guesses = None,
        units: Mapping[str, str] | bool | None = None,
        shapes: Shapes | None = None,
        time_limit: float | None = None,
        max_evaluations: int | None = None,
        certify: bool | float = True,
        solver: str | None = None,
        preset: str | None = None,
        settings: Settings | None = None,
        seed: int = 0,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.formula = formula
        self.candidates = candidates
        self.define = define
        self.vary = vary
        self.random = random
        self.operators = operators
        self.loss = loss
        self.sigma = sigma
        self.bounds = bounds
        self.guesses = guesses
        self.units = units
        self.shapes = shapes
        self.time_limit = time_limit
        self.max_evaluations = max_evaluations
        self.certify = certify
        self.solver = solver
        self.preset = preset
        self.settings = settings
        self.seed = seed
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> "SymbolicRegressor":
        """Weights are relative: the noise level is still estimated from the residuals."""
        names = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None) or "y"]
        features, values = validate_data(
            self,
            X,
            y,
            dtype=float,
            y_numeric=True,
            multi_output=True,
            ensure_min_samples=FEWEST_ROWS,
        )
        self._target_shape = values.shape[1:]
        weights = _check_sample_weight(
            sample_weight, features, dtype=float, ensure_non_negative=True
        )
        rows = np.column_stack([features, values])
        rows, weights = _merged(rows, weights, always=sample_weight is not None)

        count = rows.shape[1] - features.shape[1]
        names = names if len(names) == count else [f"y{k}" for k in range(count)]
        targets = [unused(str(name), self._features()) for name in names]
        request = self._request(targets)
        if np.ptp(weights) > 0:
            if self.sigma in (None, "constant"):
                sigma = weights ** (-1.0 if request.options.absolute else -0.5)
                request = replace(request, sigma=sigma, relative_sigma=True)
            elif sample_weight is not None:
                raise ValueError("give sample_weight or sigma, not both")

        table = dict(zip([*self._features(), *targets], rows.T, strict=True))
        self.result_ = result = answer(request, table, progress=False)
        self.equations_ = pd.DataFrame(
            {
                "size": entry.size,
                "rss": entry.rss,
                "equation": "; ".join(result.written(entry.formula).values()),
                "chosen": result.written(entry.formula) == result.equations,
            }
            for entry in result.front
        )
        return self

    def predict(self, X: ArrayLike, index: int | None = None) -> np.ndarray:
        """The chosen formula's values, or those of row `index` of `equations_`."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=float, reset=False)
        values = self.result_.predict(dict(zip(self._features(), features.T, strict=True)), index)
        return values.reshape(len(features), *self._target_shape)

    def band(
        self, X: ArrayLike, level: float = 0.95, noise: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The low and high edges round `predict`'s values, as `Result.band` gives them."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=float, reset=False)
        table = dict(zip(self._features(), features.T, strict=True))
        edges = np.array(self.result_.band(table, level, noise))
        low, high = edges.reshape(2, len(features), *self._target_shape)
        return low, high

    def sympy(self) -> "sympy.Expr | dict[str, sympy.Expr]":
        check_is_fitted(self)
        return self.result_.sympy()

    def latex(self) -> str:
        check_is_fitted(self)
        return self.result_.latex()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _features(self) -> list[str]:
        numbered = [f"x{k}" for k in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", numbered))

    def _request(self, targets: list[str]) -> TableRequest:
        keywords = self.get_params(deep=False) | {"target": targets}
        state = keywords.pop("random_state")
        if isinstance(state, int):
            keywords["seed"] = state
        elif state is not None:
            keywords["seed"] = check_random_state(state).randint(2**31)
        request = request_of(keywords)
        assert isinstance(request, TableRequest)
        return request


def _merged(rows: np.ndarray, weights: np.ndarray, always: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct row once, so that a repeated row and a weight mean exactly the same.

    Rows that are distinct already keep their order, unless they are `always` to be sorted.
    """
    rows = rows[weights > 0]
    weights = weights[weights > 0]
    distinct, places = np.unique(rows, axis=0, return_inverse=True)
    if always or len(distinct) < len(rows):
        return distinct, np.bincount(places.ravel(), weights)
    return rows, weights
