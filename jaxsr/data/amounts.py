"""Whether a quantity is an amount, such as a concentration, which only noise takes below zero."""

import numpy as np

LEAST_RANGE = 10.0  # standard deviations of the noise that an amount rises above zero
DOUBT = 1.2  # by what factor that standard deviation may be underestimated
USUAL_NOISE = 0.01  # of the greatest value, where the noise is not known


def is_amount(readings: np.ndarray, sigma: float | None = None) -> bool:
    """Whether noise of `sigma` about zero explains all the negative readings."""
    greatest = readings.max()
    if greatest <= 0:
        return False
    if sigma is None:
        sigma = USUAL_NOISE * greatest
    below = readings[readings < 0] / (DOUBT * sigma)
    if not len(below):
        return True
    most = (len(below) ** 0.5 + 3) ** 2  # chi-squared passes this about once in 20,000
    return bool(greatest > LEAST_RANGE * sigma and below @ below < most)


def amounts_among(X: np.ndarray) -> np.ndarray:
    """Whether each column of X (columns, rows) is an amount, with the noise not known."""
    return np.array([is_amount(column) for column in X], bool)
