"""Combinations of columns that a target depends on as a whole, such as a dimensionless group.

Edits add one column at a time, so they do not find a product of five inside an exponential. But
with the rows in the order of the right product, the target changes smoothly from each row to the
next.
"""

from itertools import combinations, product
from math import comb

import numpy as np

from jaxsr.expressions.postfix import Formula, Node, node

Column = list[Node]  # in postfix, over the table's columns

MOST_GROUPS = 4000
MOST_COLUMNS = 12
ROWS_PER_COLUMN = 8  # with fewer, some order of the rows looks smooth by chance
GROUPS_AT_ONCE = 500  # which bounds the memory
REWEIGHTINGS = 3  # towards the least absolute error, as h may have jumps and zeros
MOST_ROUGHNESS = 2.0  # of a group that is worth a search, over the leader's relative error
FRACTION_PRICE = 3  # of an exponent's distance from a whole number, against its size
MOST_EXPONENT = 7

# Two derivatives are opposite if their sum is below a share of their difference. That share is the
# least one below, plus a multiple of the leader's relative error, up to the most.
LEAST_MISMATCH = 0.1
MISMATCH_PER_ERROR = 5
MOST_MISMATCH = 0.35
EQUAL_STRICTNESS = 5  # by chance derivatives often agree in sign, so equal ones must match better


def power_group(X: np.ndarray, y: np.ndarray, leader: Formula) -> list[Column] | None:
    """The products u and P that best make the target `P * h(u)` for some smooth function h.

    There are none if that explains the target far worse than the leader does.
    """
    columns = np.flatnonzero((X > 0).all(axis=1))
    if not 2 <= len(columns) <= MOST_COLUMNS or len(y) < ROWS_PER_COLUMN * len(columns):
        return None
    logs = np.log(X[columns])
    size = np.abs(y) + 1e-3 * np.abs(y).mean()
    # With constant noise the logarithm of a small value says little.
    weight = np.minimum(size / np.sqrt(np.mean(y**2)), 1)
    groups = _exponents(len(columns))
    parts = np.array_split(groups, -(-len(groups) // GROUPS_AT_ONCE))
    fits = [_roughness(part, logs, np.log(size), weight) for part in parts]
    roughness, outer_exponents = map(np.concatenate, zip(*fits, strict=True))

    best = np.argmin(roughness)
    errors = np.minimum(np.abs(leader(X, len(y)) - y) / size, 1)
    if roughness[best] > MOST_ROUGHNESS * np.average(errors, weights=weight):
        return None
    inside = groups[best]
    outside = _plainest(outer_exponents[best], inside)
    return [each for each in (_product(columns, inside), _product(columns, outside)) if each]


def sums(X: np.ndarray, y: np.ndarray, leader: Formula) -> list[Column] | None:
    """The columns with each pair replaced by its sum or difference, where the law has it so.

    Any formula that fits well then has equal or opposite derivatives in the two.
    """
    values = leader(X, len(y))
    derivatives = []
    for k, step in enumerate(1e-4 * X.std(axis=1)):
        moved = leader([*X[:k], X[k] + step, *X[k + 1 :]], len(y))
        derivatives.append(np.nan_to_num((moved - values) / step, posinf=0, neginf=0))
    mismatches = {
        (i, j, sign): np.abs(derivatives[i] - sign * derivatives[j]).sum()
        / (np.abs(derivatives[i] + sign * derivatives[j]).sum() + 1e-300)
        for (i, j), sign in product(combinations(range(len(X)), 2), (1, -1))
        if derivatives[i].any()
    }
    error = np.std(values - y) / np.std(y)
    tolerance = min(LEAST_MISMATCH + MISMATCH_PER_ERROR * error, MOST_MISMATCH)

    unpaired = set(range(len(X)))
    pairs = []
    for i, j, sign in sorted(mismatches, key=mismatches.__getitem__):
        limit = tolerance if sign < 0 else tolerance / EQUAL_STRICTNESS
        if mismatches[i, j, sign] < limit and {i, j} <= unpaired:
            unpaired -= {i, j}
            pairs.append(f"x{i} -1 x{j} * +" if sign < 0 else f"x{i} x{j} +")
    words = [*pairs, *(f"x{k}" for k in sorted(unpaired))]
    return [list(map(node, each.split())) for each in words] if pairs else None


def _roughness(
    groups: np.ndarray, logs: np.ndarray, log_target: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each group u, how rough `log(target / P)` is along u at best, and that P's exponents.

    Roughness is the mean distance of a row from the line between its two neighbours in u. A smooth
    h leaves none, so P comes from a regression of the target's distances on the columns'.
    """
    log_u = groups @ logs
    order = np.argsort(log_u, axis=1)
    log_u = np.take_along_axis(log_u, order, 1)
    rows = np.vstack([logs, log_target]).T[order]
    share = (log_u[:, 1:-1] - log_u[:, :-2]) / (log_u[:, 2:] - log_u[:, :-2] + 1e-300)
    distances = (
        rows[:, 1:-1] - (1 - share[..., None]) * rows[:, :-2] - share[..., None] * rows[:, 2:]
    )
    weight = weight[order]
    weight = np.minimum(np.minimum(weight[:, :-2], weight[:, 2:]), weight[:, 1:-1])

    robust = weight**2
    for _ in range(REWEIGHTINGS):
        gram = (distances * robust[:, :, None]).swapaxes(1, 2) @ distances
        ridge = 1e-9 * np.trace(gram, axis1=1, axis2=2)[:, None, None] * np.eye(len(logs))
        exponents = np.linalg.solve(gram[:, :-1, :-1] + ridge + 1e-300, gram[:, :-1, -1:])
        errors = np.abs(distances[:, :, -1] - (distances[:, :, :-1] @ exponents)[:, :, 0]) * weight
        robust = weight**2 / (errors + errors.mean(axis=1, keepdims=True) / 10 + 1e-300)
        robust /= robust.max(axis=1, keepdims=True)
    return errors.sum(axis=1) / weight.sum(axis=1), exponents[:, :, 0]


def _plainest(exponents: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Any power of u may be moved between P and h, so take the P of the fewest, roundest ones."""

    def price(own: np.ndarray) -> float:
        return np.abs(own).sum() + FRACTION_PRICE * np.abs(own - own.round()).sum()

    shifted = [exponents - exponents[k] / group[k] * group for k in np.flatnonzero(group)]
    return np.clip(min(shifted, key=price).round(), -MOST_EXPONENT, MOST_EXPONENT)


def _exponents(count: int) -> np.ndarray:
    """Every product and ratio of two or more columns, up to as many columns as can be tried."""
    groups: list[np.ndarray] = []
    for size in range(2, count + 1):
        if len(groups) + comb(count, size) * 2 ** (size - 1) > MOST_GROUPS:
            break
        for chosen in combinations(range(count), size):
            for signs in product((1, -1), repeat=size - 1):
                groups.append(np.bincount(chosen, (1, *signs), count))
    return np.array(groups)


def _product(columns: np.ndarray, powers: np.ndarray) -> Column:
    """The columns to those powers, in postfix. It is empty if all are 0."""
    pairs = zip(columns, powers, strict=True)
    factors = [f"x{c}" if power == 1 else f"x{c} ^{power}" for c, power in pairs if power]
    words = " ".join([*factors[:1], *(f"{factor} *" for factor in factors[1:])])
    return list(map(node, words.split()))
