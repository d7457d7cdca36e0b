"""From a fitted formula to its certificate: JAX rules out what it can, and Pyomo gets the rest."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxsr.certify import process
from jaxsr.certify.box import changes_that_move, contains, default_box, hides_linear_optimum
from jaxsr.certify.branching import Branching, within_reach
from jaxsr.certify.certificate import GAP, OUTSIDE, Certificate, Task
from jaxsr.certify.enclosure import ROUNDING
from jaxsr.certify.orthonormal import orthonormal
from jaxsr.expressions.rounding import UNIT_ROUNDOFF
from jaxsr.expressions.tabulation import tabulate
from jaxsr.fit.multistart import fit_globally, lowest_frequency, polish, tie
from jaxsr.fit.refinement import linear_optimum, refine
from jaxsr.models.linear import unit_rows
from jaxsr.models.regression import Fitting
from jaxsr.models.separation import separate
from jaxsr.runtime.compiled import clock
from jaxsr.runtime.cores import on_host

PYOMO_ROWS = 2000  # on more, building the model would take what time is left
PYOMO_LINEAR_ROWS = 100_000
SOLVER_SHARE = 0.2  # of the time, which the branch and bound leaves to a solver
MOST_ATTEMPTS = 3  # each in a wider box, or from better constants, than the last
BETTER = 1e-4  # of the loss: a smaller gain does not replace the answer
SOLVER_EPSILON = 1e-9  # below which a solver takes a number for zero
SOLVER_RESOLUTION = 1e-6  # the weakest combination of constants that its tolerances can follow
SOLVER_ERROR = 1e-3  # of the loss, by which those tolerances may misplace its optimum

TIME = "time ran out"
SINGULAR = "the formula is singular at a point of the box"
TOO_LARGE = "there are too many constants for the branch and bound, and rows for Pyomo"
REFUSED = "constants that fit better put a pole or an overflow among the data"
CANCELLATION = (
    "the formula's terms are so much larger than the residuals that rounding blurs the loss; "
    "subtract the offsets from the columns and the target"
)
DEPENDENT = "float64 cannot tell the formula's terms apart; subtract the offsets from the columns"
UNRESOLVED = "the fit is too ill-conditioned for a solver's tolerances"
REFUTED = "the solver's bound was above a loss that was reached"


def certify(
    fitting: Fitting,
    names: Sequence[str],
    seconds: float,
    solver: str | None = None,
    acceptable: Callable[[np.ndarray], bool] | None = None,
    reported: np.ndarray | None = None,
) -> tuple[np.ndarray, Certificate]:
    """The best constants found on the way, and what is proved of them. Compilation is not timed.

    Better constants become the answer only if they are `acceptable`. Where the result will show
    other constants than this problem's, the box has to hold those, the `reported` ones, too.
    """
    with on_host():
        proof = _Proof(fitting, acceptable, [] if reported is None else [reported])
        try:
            proof.run(seconds, solver)
        except process.SolverError as error:
            proof.reason = str(error)
        except KeyboardInterrupt:
            proof.reason = "interrupted"
        return proof.constants, proof.certificate(names)


def _time_left(seconds: float, began: float) -> float:
    """What remains of `seconds`, but enough to be of use to the next step."""
    return max(seconds - (clock() - began), SOLVER_SHARE * seconds)


class _Proof:
    """The answer so far, a box round it, and a lower bound on the loss in that box."""

    def __init__(
        self,
        fitting: Fitting,
        acceptable: Callable[[np.ndarray], bool] | None,
        reported: list[np.ndarray],
    ) -> None:
        self.given = fitting  # with the user's bounds, which may be infinite
        self.acceptable = acceptable
        self.reported = reported
        self.separated = separate(fitting.formula, fitting.X)
        self.tolerance = fitting.tolerance
        self.constants = fitting.formula.constants
        self.linear_optimum = linear_optimum(fitting)
        self.loss = fitting.loss(self.constants)
        self.least = self.loss  # also of constants that did not become the answer
        self.box = default_box(fitting, self.points)
        self.bound = 0.0
        self.solvers: list[str] = []
        self.reason = TIME

    @property
    def fitting(self) -> Fitting:
        """The problem in the box, at the answer."""
        return self.given.at(self.constants)._replace(bounds=self.box)

    @property
    def points(self) -> list[np.ndarray]:
        """The constants that the box must hold."""
        return [self.constants, self.linear_optimum, *self.reported]

    @property
    def exact(self) -> bool:
        # Squares underflow for a target under 1e-150, and both sides would then be zero.
        return self.loss <= self.tolerance and (self.tolerance > 0 or not self.given.y.any())

    @property
    def refused(self) -> bool:
        """Whether constants that are clearly better did not become the answer."""
        return self.loss > tie(self.given) * self.least

    @property
    def settled(self) -> bool:
        return self.exact or self.bound >= (1 - GAP) * (self.least if self.refused else self.loss)

    def run(self, seconds: float, solver: str | None) -> None:
        """Prove the answer, and start again if better constants call for that."""
        if not len(self.constants):
            self.bound = self.loss
            return
        if not self.exact:
            self._offer(refine(self.given), margin=BETTER)
        began = clock()
        left = seconds
        for _ in range(MOST_ATTEMPTS):
            self.bound = 0.0
            self.reason = TIME
            self.box = default_box(self.given, self.points)
            before = self.constants
            if not self.exact and self.loss > 0:
                self._attempt(left, solver)
            left = _time_left(seconds, began)
            if self.constants is before:
                return
            if self._cramped():
                self._offer(polish(self.given, self.constants[None]))
            # A solver does better on a model that is scaled at the new answer.
            elif self.settled or (solver is None and self.solvers[-1:] in ([], ["jaxsr"])):
                return

    def improve(self, start: np.ndarray) -> tuple[float, np.ndarray]:
        """Fit locally from a better point in the box. Return the least loss seen and the answer."""
        fitting = self.fitting
        found = min(start, polish(fitting, start[None]), key=fitting.loss)
        self.least = min(self.least, fitting.loss(found))
        self._offer(lowest_frequency(fitting.at(found)))
        return self.least, self.constants

    def certificate(self, names: Sequence[str]) -> Certificate:
        fitting = self.fitting
        exponent = fitting.power
        # The bound is of exact arithmetic, and the loss that it is set against is of float64.
        blur = fitting.size(fitting.rounding())
        bound = max(min(self.bound, self.least) ** (1 / exponent) - blur, 0.0) ** exponent
        gap = 0.0 if self.exact else 1 - bound / self.loss if self.loss else 1.0
        reason = self._why_no_box() or (self._why_open(blur) if gap > GAP else None)
        return Certificate(
            "open" if reason else "proved",
            reason,
            self.loss,
            bound,
            gap,
            self.tolerance if self.exact else None,
            dict(zip(names, self.box.T.tolist(), strict=True)),
            "+".join(dict.fromkeys(self.solvers)) or "jaxsr",
        )

    def _offer(self, constants: np.ndarray, margin: float = 0.0) -> None:
        """Make constants the answer, if they are acceptable and better by that share."""
        loss = self.given.loss(constants)
        if loss < (1 - margin) * self.loss and (not self.acceptable or self.acceptable(constants)):
            self.constants = constants
            self.loss = loss
            self.least = min(self.least, loss)
            self.linear_optimum = linear_optimum(self.given.at(constants))

    def _cramped(self) -> bool:
        """Whether a side of the box that the user did not set holds the answer back."""
        pressed = (self.box == self.constants) & np.isinf(self.given.bounds)
        return pressed.any() or not contains(self.box, self.linear_optimum)

    def _attempt(self, seconds: float, solver: str | None) -> None:
        """Raise the bound in the present box."""
        linear = not self.separated.nonlinear
        small = len(self.given.y) <= (PYOMO_LINEAR_ROWS if linear else PYOMO_ROWS)
        box = self.box
        elsewhere = np.inf
        if solver is None and within_reach(self.fitting, self.separated):
            began = clock()
            branching = self._branch(seconds * (1 - SOLVER_SHARE * small))
            if branching.stuck and not linear:
                self.reason = SINGULAR
                return
            if self.settled or not small:
                return
            box, elsewhere = branching.hull()
            seconds = _time_left(seconds, began)
        elif solver is None and not small:
            self.reason = TOO_LARGE
            return
        if linear:
            self._solve_linear(solver, seconds)
        else:
            self._solve_nonlinear(solver, seconds, box, elsewhere)

    def _branch(self, seconds: float) -> Branching:
        branching = Branching(self.fitting, self.separated, self.improve, self.given.bounds)
        self.box = branching.box
        self.solvers.append("jaxsr")
        try:
            branching.run(seconds)
        finally:
            self.bound = branching.lower_bound
        return branching

    def _solve_linear(self, solver: str | None, seconds: float) -> None:
        restated = orthonormal(self.fitting)
        if restated is None:
            self.reason = DEPENDENT
            return
        unit = self.loss
        solution = process.solve(restated.task, solver, True, seconds)
        self.solvers.append(solution.solver)
        if solution.constants is not None:
            self._try(restated.constants(solution.constants))
        bound = restated.true_bound(min(solution.bound, (1 - SOLVER_ERROR) * self.least / unit))
        self.bound = max(self.bound, bound * unit)
        if solution.bound:
            self.reason = UNRESOLVED
        elif solver is not None:
            self.reason = f"{solver} gave no lower bound"

    def _solve_nonlinear(
        self, solver: str | None, seconds: float, box: np.ndarray, elsewhere: float
    ) -> None:
        """Ask a solver about `box`. In the rest of the proof's box, the bound is `elsewhere`."""
        if not self._solver_can_resolve():
            self.reason = UNRESOLVED if solver or not self.solvers else self.reason
            self._look_for_better(seconds, branch=solver is not None)
            return
        unit = self.least
        began = clock()
        solution = process.solve(self._task(box), solver, False, seconds)
        self.solvers.append(solution.solver)
        if solution.constants is not None:
            self._try(solution.constants)
        if solver is not None and not solution.bound:
            self.reason = f"{solver} gave no lower bound"
        bound = min(solution.bound * unit, elsewhere)
        if bound <= self.bound:
            return
        self._look_for_better(_time_left(seconds, began), branch=solver is not None)
        if bound > (1 + SOLVER_ERROR) * self.least:
            self.reason = REFUTED
        else:
            self.bound = max(self.bound, min(bound, (1 - SOLVER_ERROR) * self.least))

    def _look_for_better(self, seconds: float, branch: bool) -> None:
        """Search the box by jaxsr's own means, which no absolute tolerance blinds.

        A solver cannot see an optimum that lies many decades from the scale of its start.
        """
        self._try(fit_globally(self.fitting, 0, time_limit=seconds)[0])
        if branch and within_reach(self.fitting, self.separated):
            Branching(self.fitting, self.separated, self.improve, self.box).run(seconds)

    def _try(self, constants: np.ndarray) -> None:
        constants = np.clip(constants, *self.box)
        if self.given.loss(constants) < (1 - BETTER) * self.least:
            self.improve(constants)

    def _solver_can_resolve(self) -> bool:
        """Whether the answer's loss, and each combination of its constants, stand out enough."""
        fitting = self.fitting
        if self._blurred(fitting.size(fitting.rounding()), SOLVER_EPSILON):
            return False
        unit, norms = unit_rows(fitting.jacobian())
        unit = unit[(norms > 0) & (self.box[0] < self.box[1])]
        return np.linalg.svd(unit, compute_uv=False).min(initial=1) > SOLVER_RESOLUTION

    def _blurred(self, blur: float, precision: float) -> bool:
        """Whether arithmetic of that relative precision could be off by a tenth of the gap."""
        size = self.loss ** (1 / self.given.power)
        return not blur / UNIT_ROUNDOFF * precision < GAP / 10 * size

    def _task(self, box: np.ndarray) -> Task:
        fitting = self.fitting
        start = np.clip(self.constants, *box)
        # A constant that is nearly zero is measured in the change that would matter to the fit.
        units = np.maximum(np.abs(start), changes_that_move(fitting, fitting.residuals()))
        largest = np.abs(box).max(axis=0)
        units = np.where(units > 0, np.minimum(units, largest), largest)
        return Task(
            *tabulate(fitting.formula, fitting.X),
            fitting.y,
            fitting.weights / self.least ** (1 / fitting.power),
            fitting.absolute,
            box,
            start,
            np.where(units > 0, units, 1),
            fitting.mixing,
        )

    def _why_no_box(self) -> str | None:
        """Why no bound in this box would make a proof, if that is so."""
        if not all(contains(self.box, point) for point in [self.constants, *self.reported]):
            return OUTSIDE
        if self.exact:
            return None
        if not contains(self.box, self.linear_optimum):
            return "the best values of the linear constants lie outside the box"
        hidden = hides_linear_optimum(self.given.at(self.constants), self.separated.linear)
        return DEPENDENT if hidden else None

    def _why_open(self, blur: float) -> str:
        if self.refused:
            return REFUSED
        if self.reason in (TIME, SINGULAR, UNRESOLVED) and self._blurred(blur, ROUNDING):
            return CANCELLATION
        return self.reason
