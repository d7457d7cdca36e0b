"""What was proved about a formula's constants, and what passes to and from a solver."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxsr.expressions.postfix import Formula, Tree
from jaxsr.models.linear_operator import Mixing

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
    mixing: Mixing | None = None


class Solution(NamedTuple):
    solver: str
    bound: float  # 0 if it proved none
    constants: np.ndarray | None


class Structure(NamedTuple):
    """A problem for the MINLP, in which the tree is unknown too."""

    X: np.ndarray  # (columns, rows)
    y: np.ndarray
    depth: int = 3
    operators: tuple[str, ...] = ("+", "-", "*")  # of + - * / sin cos exp log
    bounds: tuple[float, float] = (-50.0, 50.0)  # on the constants
    most: float = 100.0  # that any node's value may be, which sets the big Ms


class Discovery(NamedTuple):
    solver: str
    bound: float | None
    formula: Formula | None  # the best found
    size: dict[str, int]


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
    problem: str | None = None  # what the loss is of, where that is not the reported fit
    constants: dict[str, float] | None = field(default=None, repr=False)  # at `loss`, in that case

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def combined(parts: Sequence[tuple[Certificate, float]]) -> Certificate:
    """The certificate of the weighted mean of losses that share no constant."""
    certificates, weights = zip(*parts, strict=True)

    def mean(values: Iterable[Any]) -> float:
        return float(np.average(list(values), weights=weights))

    loss, bound = mean(c.loss for c in certificates), mean(c.lower_bound for c in certificates)
    exact = all(c.tolerance is not None for c in certificates)
    gap = 0.0 if exact or not loss else 1 - bound / loss
    reasons = [c.reason for c in certificates if c.reason] or ["an exact part has no lower bound"]
    return Certificate(
        "proved" if gap <= GAP else "open",
        None if gap <= GAP else reasons[0],
        loss,
        bound,
        gap,
        mean(c.tolerance for c in certificates) if exact else None,
        {name: ends for c in certificates for name, ends in c.box.items()},
        "+".join(dict.fromkeys(name for c in certificates for name in c.solver.split("+"))),
    )
