"""What was proved about a formula's constants, and what passes to and from a solver."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxsr.trees.postfix import Tree

GAP = 0.01


class Task(NamedTuple):
    """A problem for Pyomo. Solvers' tolerances are absolute, so the best known loss should be 1."""

    tree: Tree
    columns: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    absolute: bool
    box: np.ndarray
    start: np.ndarray
    cutoff: float  # losses above this are of no interest


class Solution(NamedTuple):
    solver: str
    bound: float  # 0 if it proved none
    constants: np.ndarray | None


@dataclass(frozen=True)
class Certificate:
    """`proved` if no constants in `box` beat the answer's mean loss by more than 1%.

    It is `open` if time ran out first, when `lower_bound` is still true, or else `skipped`. It
    speaks of this one formula's constants, never of other formulas.
    """

    status: str
    reason: str | None = None
    loss: float | None = None
    lower_bound: float | None = None
    gap: float | None = None
    tolerance: float | None = None  # given where the loss is within it of zero
    box: dict[str, list[float]] | None = field(default=None, repr=False)
    solver: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}
