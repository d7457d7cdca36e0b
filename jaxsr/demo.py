"""The paper's Case A: the net rate of the reversible reaction 2A <=> B."""

import numpy as np

LAW = "0.5·A^2 - 0.2·B"


def case_a(seed: int = 0) -> dict[str, np.ndarray]:
    """200 rows with concentrations uniform in [0.1, 2.5] and Gaussian noise of 0.01."""
    rng = np.random.default_rng(seed)
    A, B = rng.uniform(0.1, 2.5, (2, 200))
    return {"A": A, "B": B, "rate": 0.5 * A**2 - 0.2 * B + rng.normal(0, 0.01, 200)}
