"""From a fitted formula to its certificate: JAX rules out what it can, and Pyomo gets the rest."""

from collections.abc import Callable, Sequence
from time import monotonic

import numpy as np

from jaxsr.certify import process
from jaxsr.certify.branching import Branching, within_reach
from jaxsr.certify.certificate import GAP, Certificate, Task
from jaxsr.certify.separation import separate
from jaxsr.expressions.tabulation import tabulate
from jaxsr.fit.multistart import polish
from jaxsr.models.linear import unit_rows
from jaxsr.models.regression import Fitting
from jaxsr.runtime.cores import on_host

MARGIN = 20
PYOMO_ROWS = 2000  # on more, building the model would take what time is left


def default_box(fitting: Fitting) -> np.ndarray:
    """The user's bounds, and where there are none a wide margin on both sides of zero.

    A constant's scale is its value or, if greater, the change in it that would move the fit by as
    much as the target's own size.
    """
    values = np.abs(fitting.formula.constants)
    with np.errstate(divide="ignore", invalid="ignore"):
        norms = unit_rows(fitting.jacobian())[1]
        natural = np.linalg.norm(fitting.weights * fitting.y) / norms
    scale = np.fmax(values, np.where(np.isfinite(natural), natural, 0))
    scale = MARGIN * np.where(scale > 0, np.minimum(scale, 1e306), 1)
    decade = 10.0 ** np.floor(np.log10(scale))
    edge = np.array([float(f"{value:.0e}") for value in np.ceil(scale / decade) * decade])
    return np.where(np.isfinite(fitting.bounds), fitting.bounds, [-edge, edge])


def certify(
    fitting: Fitting,
    names: Sequence[str],
    seconds: float,
    solver: str | None = None,
    acceptable: Callable[[np.ndarray], bool] | None = None,
) -> tuple[np.ndarray, Certificate]:
    """The best constants found on the way, and what is proved of them. Compilation is not timed.

    Better constants become the answer only if they are `acceptable`.
    """
    proof = _Proof(fitting, acceptable or (lambda constants: True))
    try:
        with on_host():
            proof.run(seconds, solver)
    except process.SolverError as error:
        proof.reason = str(error)
    except KeyboardInterrupt:
        proof.reason = "interrupted"
    return proof.constants, proof.certificate(names)


class _Proof:
    def __init__(self, fitting: Fitting, acceptable: Callable[[np.ndarray], bool]) -> None:
        self.fitting, self.acceptable = fitting._replace(bounds=default_box(fitting)), acceptable
        self.movable = np.isinf(fitting.bounds)
        self.constants = fitting.formula.constants
        self.loss = self.least = fitting.loss(self.constants)
        self.bound, self.solvers, self.reason = 0.0, list[str](), "time ran out"

    @property
    def exact(self) -> bool:
        return self.loss <= self.fitting.tolerance

    @property
    def settled(self) -> bool:
        return self.exact or self.bound >= (1 - GAP) * self.least

    def run(self, seconds: float, solver: str | None) -> None:
        if self.exact or not len(self.constants):
            self.bound = 0.0 if len(self.constants) else self.loss
            return
        fitting = self.fitting
        tree, columns = tabulate(fitting.formula, fitting.X)
        separated = separate(tree, columns, len(self.constants))
        box, elsewhere, linear = fitting.bounds, np.inf, not separated.curved
        small = len(fitting.y) <= PYOMO_ROWS * (50 if linear else 1)
        if solver is None and within_reach(separated):
            branching, self.solvers = (
                Branching(fitting, separated, self.improve, self.movable),
                ["jaxsr"],
            )
            self.fitting = fitting = fitting._replace(bounds=branching.box)
            began = monotonic()
            try:
                branching.run(seconds * (0.8 if small else 1))
            finally:
                self.bound = branching.lower_bound
            if branching.stuck and not linear:
                self.reason = "the formula is singular at a point of the box"
                return
            if self.settled or not small:
                return
            box, elsewhere = branching.hull()
            seconds = max(seconds - (monotonic() - began), 0.2 * seconds)
        elif solver is None and not small:
            self.reason = (
                "there are too many constants for the branch and bound, and rows for Pyomo"
            )
            return

        unit = self.least ** (1 / fitting.power)
        start = np.clip(self.constants, *box)
        task = Task(
            tree,
            columns,
            fitting.y,
            fitting.weights / unit,
            fitting.absolute,
            box,
            start,
            1.1,
            fitting.mixing,
        )
        solution = process.solve(task, solver, linear, seconds)
        self.solvers.append(solution.solver)
        if solver is not None and not solution.bound:
            self.reason = f"{solver} gave no lower bound"
        bound = min(solution.bound * self.least, elsewhere)
        if solution.constants is not None and np.isfinite(solution.constants).all():
            found = np.clip(solution.constants, *fitting.bounds)
            if fitting.loss(found) < self.least * (1 - 1e-4):
                self.improve(found)
        # A bound above a loss that was really reached shows that the solver's tolerances failed it.
        if bound <= self.least * (1 + 1e-3):
            self.bound = max(self.bound, bound)

    def improve(self, start: np.ndarray) -> tuple[float, np.ndarray]:
        """Fit locally from a better point, and return the least loss seen and the answer."""
        constants = min(start, polish(self.fitting, start[None]), key=self.fitting.loss)
        loss = self.fitting.loss(constants)
        if loss < self.loss and self.acceptable(constants):
            self.constants, self.loss = constants, loss
        self.least = min(self.least, loss)
        return self.least, self.constants

    def certificate(self, names: Sequence[str]) -> Certificate:
        bound = min(self.bound, self.least)
        gap = 0.0 if self.exact else 1 - bound / self.loss
        if self.least < (1 - GAP / 50) * self.loss:
            self.reason = "constants that fit better put a pole or an overflow among the data"
        return Certificate(
            "proved" if gap <= GAP else "open",
            None if gap <= GAP else self.reason,
            self.loss,
            bound,
            gap,
            self.fitting.tolerance if self.exact else None,
            dict(zip(names, self.fitting.bounds.T.tolist(), strict=True)),
            "+".join(self.solvers) or "jaxsr",
        )
