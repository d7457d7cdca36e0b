"""What was proved about a formula's constants, and what passes to and from a solver."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jaxsr.expressions.postfix import Formula, Tree
from jaxsr.models.linear_operator import Mixing

GAP = 0.01  # of the loss: the most by which a proved answer can miss the best in its box
OUTSIDE = "the reported constants lie outside the box"


class Task(NamedTuple):
    """A problem for Pyomo. Solvers' tolerances are absolute, so the best known loss should be 1."""

    tree: Tree
    columns: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    absolute: bool
    box: np.ndarray
    start: np.ndarray
    units: np.ndarray  # in which the solver measures each constant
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

    It is `open` if that could not be shown, when `lower_bound` is still true, or else `skipped`.
    It speaks of this one formula's constants, never of other formulas.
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
    starts: int | None = None  # of local fits, where those are all the evidence there is
    agreed: int | None = None  # how many of them reached the answer independently

    def covering(self, constants: Mapping[str, float]) -> "Certificate":
        """This certificate, or an open one if it is a proof whose box misses those constants."""
        box = self.box or {}
        inside = all(low <= constants[name] <= high for name, (low, high) in box.items())
        if inside or self.status != "proved":
            return self
        return replace(self, status="open", reason=OUTSIDE)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def combined(parts: Sequence[tuple[Certificate, float]]) -> Certificate:
    """The certificate of the weighted mean of losses that share no constant."""
    certificates, weights = zip(*parts, strict=True)

    def mean(values: Iterable[Any]) -> float:
        return float(np.average(list(values), weights=weights))

    loss = mean(c.loss for c in certificates)
    bound = mean(c.lower_bound for c in certificates)
    exact = all(c.tolerance is not None for c in certificates)
    gap = 0.0 if exact or not loss else 1 - bound / loss
    reasons = [c.reason for c in certificates if c.reason] or ["an exact part has no lower bound"]
    # A part that is open although its gap is closed has a box that misses what it must hold.
    proved = gap <= GAP and not any(c.reason and c.gap <= GAP for c in certificates)
    return Certificate(
        "proved" if proved else "open",
        None if proved else reasons[0],
        loss,
        bound,
        gap,
        mean(c.tolerance for c in certificates) if exact else None,
        {name: ends for c in certificates for name, ends in c.box.items()},
        "+".join(dict.fromkeys(name for c in certificates for name in c.solver.split("+"))),
    )
