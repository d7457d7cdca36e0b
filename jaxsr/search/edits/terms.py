"""The library of small terms that an edit can bring into a tree, made for one table's columns."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxsr.expressions.operators import CONSTANT, COST, DIVIDE, VARIABLE
from jaxsr.expressions.postfix import Tree, compute, spell, stack
from jaxsr.search.prior import PRIOR

NODES = 12  # the most in a term
CAPACITY = 2048
# About what each node adds to a tree's cost, for ranking terms before any is fitted.
PRICES = COST.copy()
PRICES[[CONSTANT, VARIABLE]] += PRIOR.term_constant, PRIOR.term_column

# A wide table has too many pairs of columns; there a product is reached one factor at a time.
PRODUCT_COLUMNS = 32
QUOTIENT_COLUMNS = 12

# Grids of initial values, in units of a column's range. They are close enough for a fit from the
# nearest point to find any value between them.
EXPONENTIAL_RATES = (-12, -4, -1.5, 1.5, 4)
ARRHENIUS_RATES = (1.5, 5)
PEAK_PLACES = (0.15, 0.32, 0.5, 0.68, 0.85)
PEAK_SHARPNESS = 40  # a standard deviation of a ninth of the range
WAVE_RADIANS = (3, 6, 9, 12, 15, 18, 21, 25, 30)
LARGEST_ARGUMENTS = {"tanh": 3, "atan": 3, "asin": 0.9}
# Terms that saturate get a scale for each factor of about five in a column's values.
SCALE_LOG_STEP = 1.5
MOST_SCALE_STEPS = 7
FAST_DECAY = 30  # a scale below the range by more than this is beyond EXPONENTIAL_RATES

Spelling = tuple[str, *tuple[float, ...]]  # postfix words, and then their constants' values


class Terms(NamedTuple):
    """A padded batch of terms. An unused place has an infinite cost."""

    tree: Tree
    constants: Float[Array, "terms constants"]
    cost: Float[Array, " terms"]
    columns: Int[Array, "terms 2"]  # those that each uses, repeated if it uses one; -1 for none


def library(X: np.ndarray, allowed: np.ndarray, constants: int) -> Terms:
    """Every allowed term that is finite on `X` (columns by rows), the cheapest first."""
    found = []
    with np.errstate(all="ignore"):
        for words, *values in _spellings(X):
            tree, price, used = _spelt(words)
            spellable = allowed[tree.op].all() and (allowed[DIVIDE] or "^-" not in words)
            if spellable and np.isfinite(compute(tree, values, X)[0]).all():
                found.append((price, tree, used, values + [0.0] * (constants - len(values))))
    prices, trees, columns, initial = zip(*sorted(found, key=lambda term: term[0]), strict=True)
    places = np.arange(CAPACITY)
    order = np.minimum(places, len(found) - 1)
    op, arg = stack(trees)
    return Terms._make(
        [
            Tree(op[order], arg[order]),
            np.array(initial, X.dtype)[order],
            np.where(places < len(found), np.array(prices)[order], np.inf).astype(X.dtype),
            np.array(columns, np.int32)[order],
        ]
    )


@lru_cache(maxsize=4 * CAPACITY)
def _spelt(words: str) -> tuple[Tree, float, tuple[int, int]]:
    """A term's tree, its price, and its first and last column."""
    tree = spell(words, NODES)
    used = tree.arg[tree.op == VARIABLE].tolist() or [-1]
    return tree, PRICES[tree.op].sum(), (used[0], used[-1])


def _spellings(X: np.ndarray) -> Iterator[Spelling]:
    yield ("1",)
    for i, column in enumerate(X):
        yield from _of_one_column(f"x{i}", column)
    for i, j in combinations(range(min(len(X), PRODUCT_COLUMNS)), 2):
        yield (f"x{i} x{j} *",)
    for i, j in permutations(range(len(X) if len(X) <= QUOTIENT_COLUMNS else 0), 2):
        yield (f"x{i} x{j} ^-1 *",)
        yield (f"x{i} x{j} ^2 *",)


def _of_one_column(x: str, column: np.ndarray) -> Iterator[Spelling]:
    """Terms in one column, on grids of constants that come from its range."""
    for words in ("", "^2", "^-1", "^0.5", "^3", "^-2", "^4", "log", "sin", "cos", "abs"):
        yield (f"{x} {words}",)
    span = np.ptp(column)
    if not span > 0:
        return
    sizes = np.sort(np.abs(column[column != 0]))
    for rate in EXPONENTIAL_RATES:
        yield f"c0 {x} * exp", rate / span
    for scale in _scales(sizes):
        yield f"1 -1 c0 {x} * exp * +", -1 / scale
        if column.min() >= 0:
            yield f"{x} c0 {x} + ^-1 *", scale
            yield f"c0 {x} + ^-1", scale
        if scale < span / FAST_DECAY:
            yield f"c0 {x} * exp", -1 / scale
    if column.min() > 0:
        for rate in ARRHENIUS_RATES:
            yield f"c0 {x} ^-1 * exp", -rate / np.ptp(1 / column)
    for place in PEAK_PLACES:
        yield f"c0 c1 {x} + ^2 * exp", -PEAK_SHARPNESS / span**2, -column.min() - place * span
    for radians in WAVE_RADIANS:
        yield f"c0 {x} * sin", radians / span
        yield f"c0 {x} * cos", radians / span
    for name, largest in LARGEST_ARGUMENTS.items():
        yield f"c0 {x} * {name}", largest / sizes[-1]


def _scales(sizes: np.ndarray) -> np.ndarray:
    """A geometric grid from the 3rd to the 90th percentile of some sorted sizes."""
    low = sizes[len(sizes) // 32]
    high = sizes[len(sizes) * 9 // 10]
    steps = min(max(int(np.log(high / low) / SCALE_LOG_STEP), 1), MOST_SCALE_STEPS)
    return low * (high / low) ** (np.arange(steps + 1) / steps)
