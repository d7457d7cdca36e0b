"""Whether a state is an amount, which only noise takes below zero."""

import numpy as np

LEAST_RANGE = 10.0  # standard deviations of the noise that an amount rises above zero
DOUBT = 1.2  # by what factor that standard deviation may be underestimated


def is_amount(readings: np.ndarray, sigma: float) -> bool:
    """Whether noise of `sigma` about zero explains a state's negative readings."""
    below = readings[readings < 0] / (DOUBT * sigma)
    if not len(below):
        return bool(readings.max() > 0)
    most = (len(below) ** 0.5 + 3) ** 2  # chi-squared passes this about once in 20,000
    return bool(readings.max() > LEAST_RANGE * sigma and below @ below < most)
