"""The comparison of laws that were fitted to the same observations."""

import numpy as np
from scipy.special import chdtri

# The chance that a constant which is really common is taken to differ between labels.
FALSE_DIFFERENCE = 0.002


def constants_price(count: int, observations: int) -> float:
    """BIC's price on the scale of chi-squared, with AIC's correction for few observations."""
    return count * float(np.log(observations)) + scarcity_price(count, observations)


def scarcity_price(count: int, observations: int) -> float:
    """What the likelihood overstates when the constants leave few residuals to show the noise."""
    spare = observations - count - 1
    return 2 * count * (count + 1) / spare if spare > 0 else np.inf


def variation_price(labels: int) -> float:
    """What a constant has to gain by differing between so many labels."""
    return float(chdtri(labels - 1, FALSE_DIFFERENCE)) if labels > 1 else np.inf


def weights(deltas: np.ndarray) -> np.ndarray:
    """Each law's probability, if one of them is right and all were equally likely beforehand."""
    odds = np.exp(-deltas / 2)
    return odds / odds.sum()
