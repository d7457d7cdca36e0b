"""Combinations of columns that a target depends on as a whole, such as a dimensionless group.

Edits add one column at a time, so they do not find a product of five inside an exponential. But
with the rows in the order of the right product, the target changes smoothly from each row to the
next.
"""

from itertools import combinations, product
from math import comb

import numpy as np

from jaxsr.expressions.postfix import Formula, Node, node

MOST_GROUPS, ROUGHER = 4000, 2.0
Column = list[Node]  # in postfix, over the table's columns


def power_group(X: np.ndarray, y: np.ndarray, stand_in: Formula) -> list[Column] | None:
    """The products P and u that best make the target `P * h(u)` for some smooth function h.

    There are none if that explains the target far worse than the formula does.
    """
    columns = np.flatnonzero((X > 0).all(axis=1))
    if not 2 <= len(columns) <= 12 or len(y) < 8 * len(columns):
        return None
    logs, groups = np.log(X[columns]), _exponents(len(columns))
    size = np.abs(y) + 1e-3 * np.abs(y).mean()
    # With constant noise the logarithm of a small value says little.
    weight = np.minimum(size / np.sqrt(np.mean(y**2)), 1)
    table, scores, slopes = np.vstack([logs, np.log(size)]).T, [], []
    for some in np.array_split(groups, -(-len(groups) // 500)):
        along = some @ logs
        order = np.argsort(along, axis=1)
        at, rows, weights = np.take_along_axis(along, order, 1), table[order], weight[order]
        share = ((at[:, 1:-1] - at[:, :-2]) / (at[:, 2:] - at[:, :-2] + 1e-300))[:, :, None]
        bends = rows[:, 1:-1] - (1 - share) * rows[:, :-2] - share * rows[:, 2:]
        trust = np.minimum(np.minimum(weights[:, :-2], weights[:, 2:]), weights[:, 1:-1])
        robust = trust**2
        for _ in range(3):
            gram = (bends * robust[:, :, None]).swapaxes(1, 2) @ bends
            ridge = 1e-9 * np.trace(gram, axis1=1, axis2=2)[:, None, None] * np.eye(len(columns))
            fitted = np.linalg.solve(gram[:, :-1, :-1] + ridge + 1e-300, gram[:, :-1, -1:])
            errors = np.abs(bends[:, :, -1] - (bends[:, :, :-1] @ fitted)[:, :, 0]) * trust
            robust = trust**2 / (errors + errors.mean(axis=1, keepdims=True) / 10 + 1e-300)
            robust /= robust.max(axis=1, keepdims=True)
        scores.append(errors.sum(axis=1) / trust.sum(axis=1))
        slopes.append(fitted[:, :, 0])
    best = np.argmin(np.concatenate(scores))
    errors = np.minimum(np.abs(stand_in(X, len(y)) - y) / size, 1)
    if np.concatenate(scores)[best] > ROUGHER * np.average(errors, weights=weight):
        return None
    group, slope = groups[best], np.concatenate(slopes)[best]
    # Any power of u may be moved between P and h, so take the P of the fewest, roundest exponents.
    shifted = [slope - slope[k] / group[k] * group for k in np.flatnonzero(group)]
    outside = min(shifted, key=lambda own: np.abs(own).sum() + 3 * np.abs(own - own.round()).sum())
    products = (_product(columns, powers) for powers in (group, np.clip(outside.round(), -7, 7)))
    return [each for each in products if each]


def sums(X: np.ndarray, y: np.ndarray, stand_in: Formula) -> list[Column] | None:
    """The columns with each pair replaced by its sum or difference, where the law has it so.

    Any formula that fits well then has equal or opposite slopes in the two.
    """
    values, slopes = stand_in(X, len(y)), []
    for k, step in enumerate(1e-4 * X.std(axis=1)):
        moved = stand_in([*X[:k], X[k] + step, *X[k + 1 :]], len(y))
        slopes.append(np.nan_to_num((moved - values) / step, posinf=0, neginf=0))
    misses = {
        (i, j, sign): np.abs(slopes[i] - sign * slopes[j]).sum()
        / (np.abs(slopes[i] + sign * slopes[j]).sum() + 1e-300)
        for (i, j), sign in product(combinations(range(len(X)), 2), (1, -1))
        if slopes[i].any()
    }
    # The closer the formula, the more its slopes can be trusted. By chance they often agree in
    # sign.
    loose = min(0.1 + 5 * np.std(values - y) / np.std(y), 0.35)
    left, found = set(range(len(X))), []
    for i, j, sign in sorted(misses, key=misses.__getitem__):
        if misses[i, j, sign] < (loose if sign < 0 else loose / 5) and {i, j} <= left:
            left -= {i, j}
            found.append(f"x{i} -1 x{j} * +" if sign < 0 else f"x{i} x{j} +")
    words = [*found, *(f"x{k}" for k in sorted(left))]
    return [list(map(node, each.split())) for each in words] if found else None


def _exponents(count: int) -> np.ndarray:
    """Every product and ratio of two or more columns, up to as many columns as can be tried."""
    groups: list[np.ndarray] = []
    for size in range(2, count + 1):
        if len(groups) + comb(count, size) * 2 ** (size - 1) > MOST_GROUPS:
            break
        for chosen, signs in product(
            combinations(range(count), size), product((1, -1), repeat=size - 1)
        ):
            groups.append(np.bincount(chosen, (1, *signs), count))
    return np.array(groups)


def _product(columns: np.ndarray, powers: np.ndarray) -> Column:
    factors = [
        f"x{c} ^{p}" if p != 1 else f"x{c}" for c, p in zip(columns, powers, strict=True) if p
    ]
    return list(map(node, " ".join(f + " *" * (k > 0) for k, f in enumerate(factors)).split()))
