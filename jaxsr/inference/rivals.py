"""Which of the laws that score near the answer are really different from it and from each other."""

from collections.abc import Sequence

import numpy as np

from jaxsr.expressions.postfix import Formula

MOST_RIVALS, MOST_DELTA = 5, 6.0
VARIANT_COST = 2.5


def rivals_among(
    answer: Formula, formulas: Sequence[Formula], deltas: Sequence[float], X: np.ndarray
) -> list[int]:
    """The places of the closest laws, of which none is a listed one in a more general form."""
    # Laws that agree only because the data's columns move together are still different laws.
    rng, chosen = np.random.default_rng(0), list[int]()
    X = X[:, rng.integers(X.shape[1], size=120)]
    X = X + (rng.permuted(X, axis=1) - X) * rng.uniform(0, 1, X.shape)
    near: list[int] = []
    for place in np.argsort(deltas, kind="stable").tolist():
        if deltas[place] > MOST_DELTA or len(near) == 3 * MOST_RIVALS:
            break
        new, listed = formulas[place], [formulas[other] for other in near]
        if not any(contains(new, law, X) for law in (answer, *listed)) and not any(
            contains(law, new, X) for law in listed
        ):
            near.append(place)
    if len(near) <= MOST_RIVALS:
        return near
    values = np.nan_to_num(
        [[f(X, 120) for f in law.each()] for law in (answer, *(formulas[p] for p in near))]
    )
    values = np.clip(values / (np.abs(values[0]).max(axis=1, keepdims=True) + 1e-150), -9, 9)
    distances = np.abs(values[:, None] - values).mean(axis=(2, 3))
    row = {place: k + 1 for k, place in enumerate(near)}

    def rank(place: int) -> float:
        """Of many close variants one is enough, while there are laws of another shape to list."""
        nearest = distances[row[place], [0, *map(row.__getitem__, chosen)]].min()
        return deltas[place] + VARIANT_COST * (nearest < 0.25 * distances[0].max())

    for _ in range(MOST_RIVALS):
        chosen.append(min((place for place in near if place not in chosen), key=rank))
    return sorted(chosen, key=deltas.__getitem__)


def contains(general: Formula, special: Formula, X: np.ndarray) -> bool:
    """Whether some constants make `general` equal to `special` on the rows of X."""
    if len(general.constants) < len(special.constants):
        return False
    rows, trees = X.shape[1], general.each()
    target = np.array([each(X, rows) for each in special.each()])
    usable = np.isfinite(target) & np.isfinite([each(X, rows) for each in trees])
    target = np.where(usable, target, 0)
    weights = usable / (np.linalg.norm(target, axis=1, keepdims=True) + 1e-150)

    def residuals(constants: np.ndarray) -> np.ndarray:
        values = np.array([each._replace(constants=constants)(X, rows) for each in trees])
        return np.nan_to_num(np.clip((values - target) * weights, -1e9, 1e9), nan=1e9)[usable]

    def jacobian(constants: np.ndarray) -> np.ndarray:
        slopes = [each._replace(constants=constants).jacobian(X, rows) for each in trees]
        return (np.stack(slopes, axis=1) * weights)[:, usable].T

    with np.errstate(all="ignore"):
        before = after = np.sum(residuals(general.constants) ** 2) / 2
        if 0 < len(general.constants) < usable.sum() and before > 1e-20:
            from scipy.optimize import least_squares

            after = least_squares(
                residuals, general.constants, jacobian, method="lm", x_scale="jac", max_nfev=60
            ).cost
    return bool(after <= max(1e-5 * before, 1e-20))
