"""Whether a fit's residuals drift with the order of the measurements."""

import numpy as np
from scipy.special import stdtr

from jaxsr.models.linear import Linear, unit_rows

SIGNIFICANCE = 1e-3  # a drift by chance only costs a second search, which then finds nothing


def drift(linear: Linear, order: np.ndarray) -> bool:
    """The t test of a trend in `order`, beside the formula's own constants.

    An offset that grows and an activity that fades are both tried.
    """
    basis = np.linalg.qr(unit_rows(linear.jacobian)[0].T)[0]
    freedom = len(order) - basis.shape[1] - 1
    if freedom < 1:
        return False
    centred = order - order.mean()
    for trend in (centred, centred * (linear.target + linear.residuals)):
        trend = trend - basis @ (basis.T @ trend)
        share = (trend @ linear.residuals) ** 2 / (trend @ trend)
        t = np.sqrt(freedom * share / max(linear.residuals @ linear.residuals - share, 0))
        if 2 * stdtr(freedom, -t) < SIGNIFICANCE:
            return True
    return False
