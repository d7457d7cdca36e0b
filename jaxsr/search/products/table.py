"""A table as the rows that skeletons are fitted to, and a fitted skeleton as an ordinary tree."""

from typing import Any

import numpy as np

from jaxsr.expressions.operators import INTEGER, MULTIPLY
from jaxsr.expressions.postfix import Formula, Node, rewrite, spell
from jaxsr.models.blocks import BLOCK, in_blocks, magnitudes
from jaxsr.search.products.fits import COLUMNS, LEAVES, WIDTH, Rows
from jaxsr.search.products.rounding import cost_of
from jaxsr.search.products.skeletons import ONE, Child, Sum, menu_for

NEAR_ONE = 0.12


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
        self.centres, self.size = logs.mean(axis=1), np.sqrt(np.mean(y**2))
        self.logs = logs - self.centres[:, None]
        weights = weights * self.size / np.sqrt(np.mean((weights * y) ** 2))
        basis = np.vstack([np.ones_like(y), self.logs])
        # A column that is a factor of its own is scaled by a leaf, which float32 has to hold.
        tame = (np.abs(X).max(axis=1) < 1e6) & (np.abs(X).max(axis=1) > 1e-6)
        self.rows = Rows(
            in_blocks(basis, basis[:, :1], 1, WIDTH)[0].astype("f4"),
            in_blocks(X * tame[:, None], X[:, :1] * tame[:, None], 1, COLUMNS)[0].astype("f4"),
            *np.pad([y / self.size, weights], ((0, 0), (0, BLOCK - len(y)))).astype("f4"),
        )
        angles = np.flatnonzero((np.abs(X).max(axis=1) < 20) & (np.ptp(X, axis=1) > 0.3))
        sizes = {LEAVES + k: X[k].std() for k in np.flatnonzero(self.signed & tame).tolist()}
        self.menu = menu_for((LEAVES + angles).tolist(), sizes)

    def formulas(self, child: Child, leaves: np.ndarray) -> list[Formula]:
        """A skeleton with rounded exponents, and if some scales are nearly 1, also without them."""
        exponents = leaves[: len(child.origins), 1 : 1 + len(self.columns)].astype(float)
        scales = leaves[: len(exponents), 0] * np.exp(-exponents @ self.centres)
        scales[[term.leaf for term in child.skeleton]] *= self.size
        words = self._words(child.skeleton, np.vstack([exponents, 0 * exponents[0]]), 0)
        unit, formulas = np.abs(np.abs(scales) - 1) < NEAR_ONE, []
        for ones in [unit & False, unit][: 1 + int(unit.any())]:
            numbers = np.cumsum(~ones) - 1
            spelt = np.where(ones, np.sign(scales).astype(int), [f"c{k}" for k in numbers])
            tree = rewrite(spell(words.format(*spelt)), _without_ones)
            formulas.append(Formula(tree, scales[~ones]))
        return formulas

    def _words(self, terms: Sum, exponents: np.ndarray, shift: Any) -> str:
        """The terms times the columns to the powers `shift`. `{k}` stands for leaf k's scale."""
        words = []
        for place, (leaf, factors) in enumerate(terms):
            own, brackets = exponents[leaf] + shift, []
            for function, inside, power in factors:
                if isinstance(inside, int):
                    base = f"x{self.columns[inside - LEAVES]}"
                else:
                    inner = exponents[[term.leaf for term in inside]]
                    moved = 0 if function else _plainest_shift(own, inner, power)
                    own, base = own - power * moved, self._words(inside, exponents, moved)
                brackets.append(f"{base} {function} {_raised(power)} *")
            words.append("1" if leaf == ONE else f"{{{leaf}}}")
            for column, signed, power in zip(self.columns, self.signed, own, strict=True):
                raised = f"^2 ^{power}" if signed and power % 1 else _raised(power * (1 + signed))
                words += [f"x{column} {raised} *"] * bool(power)
            words += [*brackets, "+" * (place > 0)]
        return " ".join(words)


def _plainest_shift(outer: np.ndarray, inner: np.ndarray, power: float) -> np.ndarray:
    """The powers to move into a bracket, as `x*sqrt(1 + y^2/x^2)` is `sqrt(x^2 + y^2)`."""
    shifts = np.vstack([0 * outer, outer / power, -inner])
    costs = cost_of(outer - power * shifts) + cost_of(inner[:, None] + shifts).sum(axis=0)
    return shifts[costs.argmin(axis=0), np.arange(len(outer))]


def _raised(power: float) -> str:
    return "" if power == 1 else f"^{power}"


def _without_ones(op: int, arg: int, operands: list[list[Node]]) -> list[Node] | None:
    return operands[1] if op == MULTIPLY and operands[0] == [(INTEGER, 1)] else None
