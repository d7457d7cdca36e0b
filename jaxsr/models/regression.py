"""One formula on one table: what is fitted when a law is known, and what a certificate is about."""

from typing import NamedTuple

import numpy as np

from jaxsr.expressions.postfix import Formula
from jaxsr.models.linear_operator import Mixing, mix

EXACT = 1e-9  # residuals below this share of the target are rounding


class Fitting(NamedTuple):
    formula: Formula
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    absolute: bool
    bounds: np.ndarray  # (2, constants)
    mixing: Mixing | None = None

    @property
    def power(self) -> int:
        return 1 if self.absolute else 2

    @property
    def tolerance(self) -> float:
        """The loss below which a fit counts as exact."""
        return float(np.mean(np.abs(EXACT * self.weights * self.y) ** self.power))

    def at(self, constants: np.ndarray) -> "Fitting":
        return self._replace(formula=self.formula._replace(constants=constants))

    def predicted(self) -> np.ndarray:
        return mix(self.mixing, self.formula(self.X, self.X.shape[1]))

    def jacobian(self) -> np.ndarray:
        """Of the weighted residuals, as (constants, residuals)."""
        return mix(self.mixing, self.formula.jacobian(self.X, self.X.shape[1])) * self.weights

    def loss(self, constants: np.ndarray) -> float:
        """The mean weighted loss, which is infinite where the formula is not defined."""
        with np.errstate(all="ignore"):
            errors = self.weights * (self.at(constants).predicted() - self.y)
            loss = np.mean(np.abs(errors) ** self.power)
        return float(loss) if np.isfinite(loss) and not np.isnan(constants).any() else np.inf
