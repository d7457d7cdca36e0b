"""Whether a network conserves mass, and whether its steps balance given elements or masses."""

from enum import IntEnum
from functools import lru_cache

import numpy as np
from scipy.optimize import nnls

from jaxsr.expressions.reactions import Step, stoichiometry

ROUNDING = 1e-7


class Balance(IntEnum):
    """What the best choice of positive molar masses achieves. Lower is stricter."""

    CONSERVES = 0
    LOSES = 1  # some step makes a product that is neither measured nor reacts further
    CREATES = 2  # some step draws on a reagent in excess, as growth does


@lru_cache(1 << 17)
def mass_balance(steps: frozenset[Step]) -> Balance:
    """Masses of at least 1 are `1 + x` with x >= 0, so this is non-negative least squares."""
    changes = stoichiometry(steps)
    changes = changes[:, changes.any(axis=0)]
    if not changes.size:
        return Balance.CONSERVES
    gained = changes.sum(axis=1)
    if not gained.any() or nnls(changes, -gained)[1] < ROUNDING:
        return Balance.CONSERVES
    if gained.max() <= 0 or nnls(np.hstack([changes, np.eye(len(steps))]), -gained)[1] < ROUNDING:
        return Balance.LOSES
    return Balance.CREATES


class Composition:
    """How much of each element, or how much mass, some species hold.

    Any other species may hold whatever makes the steps balance, but not nothing.
    """

    MASS_TOLERANCE = (
        2e-3  # of the heaviest species: molar masses are often rounded to whole numbers
    )
    LIGHTEST = 0.9  # an unknown species holds an atom, or hydrogen's mass, less a margin

    def __init__(self, contents: np.ndarray, masses: bool) -> None:
        """`contents` is (`MOST_SPECIES`, elements), with NaN in the rows of unknown species."""
        self.unknown = np.isnan(contents.sum(axis=1))
        self.contents = np.nan_to_num(contents)
        self.masses = masses
        self.tolerance = self.MASS_TOLERANCE * self.contents.max() if masses else ROUNDING

    def balances(self, steps: frozenset[Step]) -> bool:
        changes = stoichiometry(steps)
        surplus = changes @ self.contents
        of_unknown = changes[:, self.unknown & changes.any(axis=0)]
        if not of_unknown.size:
            return bool(np.all(np.abs(surplus) <= self.tolerance))
        # In all, an unknown species holds at least that much, of which each element has a share.
        total = surplus.sum(axis=1) + self.LIGHTEST * of_unknown.sum(axis=1)
        if nnls(of_unknown, -total)[1] > self.tolerance:
            return False
        if self.masses:
            return True
        determined = np.linalg.matrix_rank(of_unknown) == of_unknown.shape[1]
        for element in surplus.T:
            atoms, miss = nnls(of_unknown, -element)
            if miss > ROUNDING or (determined and np.abs(atoms - atoms.round()).max() > 1e-6):
                return False
        return True

    def may_balance(self, sides: np.ndarray) -> np.ndarray:
        """For counts (sides, species), whether each side can become each other, as a matrix."""
        species = sides.shape[1]
        contents = sides @ self.contents[:species]
        surplus = contents[None] - contents[:, None]
        unknown = sides @ self.unknown[:species] > 0
        short = (surplus < -self.tolerance).any(axis=2) & ~unknown[None]
        excess = (surplus > self.tolerance).any(axis=2) & ~unknown[:, None]
        return ~(short | excess)
