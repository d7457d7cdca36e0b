"""The library of small terms that an edit can bring into a tree, made for one table's columns."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations, permutations
from typing import Any, NamedTuple

import numpy as np

from jaxsr.expressions.operators import CONSTANT, COST, DIVIDE, VARIABLE
from jaxsr.expressions.postfix import Tree, compute, spell, stack
from jaxsr.search.prior import PRIOR

NODES = 12
CAPACITY = 2048
# About what each node adds to a tree's cost, for ranking terms before any is fitted.
PRICES = COST.copy()
PRICES[[CONSTANT, VARIABLE]] += PRIOR.term_constant, PRIOR.term_column


class Terms(NamedTuple):
    """A padded batch of terms. An unused place has an infinite cost."""

    tree: Tree
    constants: Any
    cost: Any
    columns: Any  # (terms, 2): the columns that each uses, repeated if it uses one; -1 for none


def library(X: np.ndarray, allowed: np.ndarray, constants: int) -> Terms:
    """Every allowed term that is finite on `X` (columns by rows), the cheapest first."""
    found = []
    with np.errstate(all="ignore"):
        for words, *values in _candidates(X):
            tree, price, used = _spelt(words)
            spellable = allowed[tree.op].all() and (allowed[DIVIDE] or "^-" not in words)
            if spellable and np.isfinite(compute(tree, values, X)[0]).all():
                found.append((price, tree, used, values + [0.0] * (constants - len(values))))
    costs, trees, columns, table = zip(*sorted(found, key=lambda term: term[0]), strict=True)
    places = np.arange(CAPACITY)
    order, batch = np.minimum(places, len(found) - 1), stack(trees)
    return Terms(
        Tree(batch.op[order], batch.arg[order]),
        np.array(table, X.dtype)[order],
        np.where(places < len(found), np.array(costs)[order], np.inf).astype(X.dtype),
        np.array(columns, np.int32)[order],
    )


@lru_cache(maxsize=4 * CAPACITY)
def _spelt(words: str) -> tuple[Tree, float, tuple[int, int]]:
    tree = spell(words, NODES)
    used = tree.arg[tree.op == VARIABLE].tolist() or [-1]
    return tree, PRICES[tree.op].sum(), (used[0], used[-1])


def _candidates(X: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Postfix words, each followed by its constants' values."""
    yield ("1",)
    for i, column in enumerate(X):
        yield from _of_one(f"x{i}", column)
    # A wide table has too many pairs; there a product is reached one factor at a time.
    for i, j in combinations(range(min(len(X), 32)), 2):
        yield (f"x{i} x{j} *",)
    for i, j in permutations(range(len(X) if len(X) <= 12 else 0), 2):
        yield (f"x{i} x{j} ^-1 *",)
        yield (f"x{i} x{j} ^2 *",)


def _of_one(x: str, column: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Terms in one column, on grids of constants that come from its range."""
    for words in ("", "^2", "^-1", "^0.5", "^3", "^-2", "^4", "log", "sin", "cos", "abs"):
        yield (f"{x} {words}",)
    span, sizes = np.ptp(column), np.sort(np.abs(column[column != 0]))
    if not span > 0:
        return
    # Scales at which something can happen: one for each factor of about five in the column.
    low, high = sizes[len(sizes) // 32], sizes[len(sizes) * 9 // 10]
    steps = min(max(int(np.log(high / low) / 1.5), 1), 7)
    for rate in (-12, -4, -1.5, 1.5, 4):
        yield f"c0 {x} * exp", rate / span
    for scale in low * (high / low) ** (np.arange(steps + 1) / steps):
        yield f"1 -1 c0 {x} * exp * +", -1 / scale
        if column.min() >= 0:
            yield f"{x} c0 {x} + ^-1 *", scale
            yield f"c0 {x} + ^-1", scale
        if scale < span / 30:
            yield f"c0 {x} * exp", -1 / scale
    if column.min() > 0:
        for rate in (1.5, 5):
            yield f"c0 {x} ^-1 * exp", -rate / np.ptp(1 / column)
    for share in (0.15, 0.32, 0.5, 0.68, 0.85):
        yield f"c0 c1 {x} + ^2 * exp", -40 / span**2, -column.min() - share * span
    for radians in (3, 6, 9, 12, 15, 18, 21, 25, 30):
        yield f"c0 {x} * sin", radians / span
        yield f"c0 {x} * cos", radians / span
    for name, reach in (("tanh", 3), ("atan", 3), ("asin", 0.9)):
        yield f"c0 {x} * {name}", reach / sizes[-1]
