"""The library of small terms that an edit can bring into a tree, made for one table's columns."""

from collections.abc import Iterator
from itertools import combinations, permutations
from typing import Any, NamedTuple

import numpy as np

from jaxsr.trees.operators import DIVIDE, OPERATORS, VARIABLE
from jaxsr.trees.postfix import Tree, compute, spell, stack

NODES = 12
CAPACITY = 2048


class Terms(NamedTuple):
    """A padded batch of terms. An unused place has an infinite cost."""

    tree: Tree
    constants: Any
    cost: Any
    columns: Any  # (terms, 2): the columns that each uses, repeated if it uses one


def library(X: np.ndarray, allowed: np.ndarray, constants: int) -> Terms:
    """Every allowed term that is finite on `X` (columns by rows), the cheapest first."""
    found = [(spell("1", NODES), 0.0, 0.0, (0, 0))]
    with np.errstate(all="ignore"):
        for words, value, used in _candidates(X):
            tree = spell(words, NODES)
            ops = tree.op.tolist()
            spellable = allowed[tree.op].all() and (allowed[DIVIDE] or "^-" not in words)
            if spellable and np.isfinite(compute(tree, [value], X)[0]).all():
                price = sum(OPERATORS[op].cost for op in ops) + 7 * ("c0" in words)
                found.append((tree, value, price + ops.count(VARIABLE), used))
    found = sorted(found, key=lambda term: term[2])[:CAPACITY]
    trees, values, costs, columns = zip(*found, strict=True)
    order = np.minimum(np.arange(CAPACITY), len(found) - 1)
    batch = stack(trees)
    return Terms(
        Tree(batch.op[order], batch.arg[order]),
        np.array(values, X.dtype)[order, None] * (np.arange(constants) == 0),
        np.where(np.arange(CAPACITY) < len(found), np.array(costs)[order], np.inf).astype(X.dtype),
        np.array(columns, np.int32)[order],
    )


def _candidates(X: np.ndarray) -> Iterator[tuple[str, float, tuple[int, int]]]:
    for i, column in enumerate(X):
        yield from ((words, value, (i, i)) for words, value in _of_one(f"x{i}", column))
    # A wide table has too many pairs; there a product is reached one factor at a time.
    for i, j in combinations(range(min(len(X), 32)), 2):
        yield f"x{i} x{j} *", 0.0, (i, j)
    for i, j in permutations(range(len(X) if len(X) <= 12 else 0), 2):
        yield f"x{i} x{j} ^-1 *", 0.0, (i, j)
        yield f"x{i} x{j} ^2 *", 0.0, (i, j)


def _of_one(x: str, column: np.ndarray) -> Iterator[tuple[str, float]]:
    """Terms in one column, on grids of constants that come from its range."""
    for words in ("", "^2", "^-1", "^0.5", "^3", "^-2", "^4", "log", "sin", "cos", "abs"):
        yield f"{x} {words}", 0.0
    span, sizes = np.ptp(column), np.abs(column[column != 0])
    if not span > 0:
        return
    # Scales at which something can happen: one for each factor of about five in the column.
    low, high = np.percentile(sizes, [3, 90])
    scales = np.geomspace(low, high, int(np.clip(np.log(high / low) / 1.5 + 1, 2, 8)))
    for rate in (-12, -4, -1.5, 1.5, 4):
        yield f"c0 {x} * exp", rate / span
    for scale in scales:
        yield f"1 -1 c0 {x} * exp * +", -1 / scale
        if column.min() >= 0:
            yield f"{x} c0 {x} + ^-1 *", scale
            yield f"c0 {x} + ^-1", scale
        if scale < span / 30:
            yield f"c0 {x} * exp", -1 / scale
    if column.min() > 0:
        for rate in (1.5, 5):
            yield f"c0 {x} ^-1 * exp", -rate / np.ptp(1 / column)
    for radians in (3, 6, 9, 12, 15, 18, 21, 25, 30):
        yield f"c0 {x} * sin", radians / span
        yield f"c0 {x} * cos", radians / span
    for name in ("tanh", "atan", "asin"):
        yield f"c0 {x} * {name}", (0.9 if name == "asin" else 3) / sizes.max()
