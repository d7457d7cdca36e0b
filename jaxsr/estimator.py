"""The search as a scikit-learn regressor."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from jaxsr import api
from jaxsr.io.names import unused
from jaxsr.io.selection import FEWEST_ROWS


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
        operators: Any = None,
        loss: str | None = None,
        sigma: str | None = None,
        bounds: Any = None,
        guesses: Any = None,
        units: Any = None,
        shapes: Any = None,
        time_limit: float | None = None,
        max_evaluations: int | None = None,
        certify: bool | float = True,
        solver: str | None = None,
        preset: str | None = None,
        settings: Any = None,
        seed: int = 0,
        random_state: Any = None,
    ) -> None:
        self.formula, self.operators, self.loss, self.sigma = formula, operators, loss, sigma
        self.bounds, self.guesses, self.units, self.shapes = bounds, guesses, units, shapes
        self.time_limit, self.max_evaluations, self.certify = time_limit, max_evaluations, certify
        self.solver, self.preset, self.settings = solver, preset, settings
        self.seed, self.random_state = seed, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "SymbolicRegressor":
        """Weights are relative: the noise level is still estimated from the residuals."""
        names = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None) or "y"]
        X, y = validate_data(
            self,
            X,
            y,
            dtype=float,
            y_numeric=True,
            multi_output=True,
            ensure_min_samples=FEWEST_ROWS,
        )
        self._target_shape, rows = y.shape[1:], np.column_stack([X, y])
        weights = _check_sample_weight(sample_weight, X, dtype=float, ensure_non_negative=True)
        rows, weights = rows[weights > 0], weights[weights > 0]
        distinct, places = np.unique(rows, axis=0, return_inverse=True)
        if sample_weight is not None or len(distinct) < len(rows):
            # A repeated row and a weight then mean exactly the same.
            rows, weights = distinct, np.bincount(places.ravel(), weights)
        features, count = self._features(), rows.shape[1] - X.shape[1]
        names = names if len(names) == count else [f"y{k}" for k in range(count)]
        targets = [unused(str(name), features) for name in names]
        keywords = self.get_params(deep=False) | {"target": targets}
        if (state := keywords.pop("random_state")) is not None:
            keywords["seed"] = (
                state if isinstance(state, int) else check_random_state(state).randint(2**31)
            )
        options = api.options_of(keywords)
        if weighted := len(np.unique(weights)) > 1:
            if self.sigma not in (None, "constant") and sample_weight is not None:
                raise ValueError("give sample_weight or sigma, not both")
            weighted = self.sigma in (None, "constant")
        if weighted:
            keywords["sigma"] = weights ** (-1.0 if options.absolute else -0.5)
        tables, bounds = api.selected(
            dict(zip([*features, *targets], rows.T, strict=True)), keywords
        )
        self.result_ = result = api.search(
            [replace(each, relative=weighted) for each in tables], bounds, options, False
        )
        self.equations_ = pd.DataFrame(
            {
                "size": size,
                "rss": rss,
                "equation": "; ".join(its.values()),
                "chosen": its == result.equations,
            }
            for formula, size, rss in result.front
            for its in [result.written(formula)]
        )
        return self

    def predict(self, X: Any, index: int | None = None) -> np.ndarray:
        """The chosen formula's values, or those of row `index` of `equations_`."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=float, reset=False)
        values = self.result_.predict(dict(zip(self._features(), X.T, strict=True)), index)
        return values.reshape(len(X), *self._target_shape)

    def sympy(self) -> Any:
        check_is_fitted(self)
        return self.result_.sympy()

    def latex(self) -> str:
        check_is_fitted(self)
        return self.result_.latex()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _features(self) -> list[str]:
        return list(
            getattr(self, "feature_names_in_", [f"x{k}" for k in range(self.n_features_in_)])
        )
