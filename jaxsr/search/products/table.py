"""A table as the rows that skeletons are fitted to, and a fitted skeleton as an ordinary tree."""

import numpy as np

from jaxsr.expressions.operators import INTEGER, MULTIPLY
from jaxsr.expressions.postfix import Formula, Node, rewrite, spell
from jaxsr.models.blocks import BLOCK, in_blocks, magnitudes
from jaxsr.search.products.fits import COLUMNS, LEAVES, WIDTH, Rows
from jaxsr.search.products.rounding import cost_of
from jaxsr.search.products.skeletons import ONE, Child, Sum, menu_for

NEAR_ONE = 0.12  # within which a leaf's scale is also tried as exactly 1 or -1
MODERATE = 1e6  # a column that is a factor of its own lies within this factor of 1, for float32
# A column may be an angle in radians if it stays below the first and varies by over the second.
LARGEST_ANGLE = 20
LEAST_ANGLE_RANGE = 0.3


class Table:
    """The first `COLUMNS` of `chosen`. In a leaf, a column with negative values is squared."""

    def __init__(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, chosen: np.ndarray
    ) -> None:
        self.columns = chosen[:COLUMNS]
        X = X[self.columns]
        self.signed = (X < 0).any(axis=1)
        logs = np.log([np.maximum(abs(x), magnitudes(x).min() / 10) for x in X])
        logs *= 1 + self.signed[:, None]
        self.centres = logs.mean(axis=1)
        self.logs = logs - self.centres[:, None]
        self.size = np.sqrt(np.mean(y**2))

        weights = weights * self.size / np.sqrt(np.mean((weights * y) ** 2))
        basis = np.vstack([np.ones_like(y), self.logs])
        largest = np.abs(X).max(axis=1)
        moderate = (largest < MODERATE) & (largest > 1 / MODERATE)
        factors = X * moderate[:, None]
        self.rows = Rows(
            in_blocks(basis, basis[:, :1], 1, WIDTH)[0].astype("f4"),
            in_blocks(factors, factors[:, :1], 1, COLUMNS)[0].astype("f4"),
            *np.pad([y / self.size, weights], ((0, 0), (0, BLOCK - len(y)))).astype("f4"),
        )
        angles = np.flatnonzero((largest < LARGEST_ANGLE) & (np.ptp(X, axis=1) > LEAST_ANGLE_RANGE))
        sizes = {LEAVES + k: X[k].std() for k in np.flatnonzero(self.signed & moderate).tolist()}
        self.menu = menu_for((LEAVES + angles).tolist(), sizes)

    def formulas(self, child: Child, leaves: np.ndarray) -> list[Formula]:
        """A skeleton with rounded exponents, and if some scales are nearly 1, also without them."""
        exponents = leaves[: len(child.origins), 1 : 1 + len(self.columns)].astype(float)
        scales = leaves[: len(exponents), 0] * np.exp(-exponents @ self.centres)
        scales[[term.leaf for term in child.skeleton]] *= self.size
        # The last row, of zeros, is that of the leaf ONE.
        no_shift = np.zeros(len(self.columns))
        words = self._words(child.skeleton, np.vstack([exponents, no_shift]), no_shift)

        def with_ones(is_one: np.ndarray) -> Formula:
            constants = [f"c{k}" for k in np.cumsum(~is_one) - 1]
            spelt = np.where(is_one, np.sign(scales).astype(int), constants)
            return Formula(rewrite(spell(words.format(*spelt)), _without_ones), scales[~is_one])

        near_one = np.abs(np.abs(scales) - 1) < NEAR_ONE
        as_fitted = with_ones(np.zeros_like(near_one))
        return [as_fitted, with_ones(near_one)] if near_one.any() else [as_fitted]

    def _words(self, terms: Sum, exponents: np.ndarray, shift: np.ndarray) -> str:
        """The terms times the columns to the powers `shift`. `{k}` stands for leaf k's scale."""
        words = []
        for place, (leaf, factors) in enumerate(terms):
            powers = exponents[leaf] + shift
            brackets = []
            for function, inside, power in factors:
                if isinstance(inside, int):
                    base = f"x{self.columns[inside - LEAVES]}"
                else:
                    inner = exponents[[term.leaf for term in inside]]
                    moved = 0 * shift if function else _plainest_shift(powers, inner, power)
                    powers = powers - power * moved
                    base = self._words(inside, exponents, moved)
                brackets.append(f"{base} {function} {_raised(power)} *")
            words.append("1" if leaf == ONE else f"{{{leaf}}}")
            words += [*self._column_factors(powers), *brackets]
            if place > 0:
                words.append("+")
        return " ".join(words)

    def _column_factors(self, powers: np.ndarray) -> list[str]:
        """The words that multiply by each column to its power, or by its square if it is signed."""
        words = []
        for column, signed, power in zip(self.columns, self.signed, powers, strict=True):
            if signed and power % 1:
                words.append(f"x{column} ^2 ^{power} *")
            elif power:
                words.append(f"x{column} {_raised(2 * power if signed else power)} *")
        return words


def _plainest_shift(outer: np.ndarray, inner: np.ndarray, power: float) -> np.ndarray:
    """The powers to move into a bracket, as `x*sqrt(1 + y^2/x^2)` is `sqrt(x^2 + y^2)`."""
    shifts = np.vstack([0 * outer, outer / power, -inner])
    costs = cost_of(outer - power * shifts) + cost_of(inner[:, None] + shifts).sum(axis=0)
    return shifts[costs.argmin(axis=0), np.arange(len(outer))]


def _raised(power: float) -> str:
    return "" if power == 1 else f"^{power}"


def _without_ones(op: int, arg: int, operands: list[list[Node]]) -> list[Node] | None:
    return operands[1] if op == MULTIPLY and operands[0] == [(INTEGER, 1)] else None
