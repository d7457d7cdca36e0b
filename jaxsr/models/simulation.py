"""Integrate a system over whole runs, changing to an implicit solver if it proves stiff."""

import numpy as np

from jaxsr.data.signals import shortened
from jaxsr.errors import SimulationError
from jaxsr.expressions.postfix import Formula
from jaxsr.models.amounts import outside_domain
from jaxsr.models.integration import Intervals, Program, Solver
from jaxsr.settings import SIMULATION_STEPS

TOLERANCE = 1e-9
FEWEST_INTERVALS = 64  # each has a step limit of its own, so a run of few is cut into more
# Planning an experiment simulates hundreds of runs, and needs only their rough course.
PLANNING_TOLERANCE = 1e-6
PLANNING_STEPS = 2000


def integrate(
    formula: Formula,
    scale: np.ndarray,
    t: np.ndarray,
    inputs: np.ndarray,
    firsts: np.ndarray,
    starts: np.ndarray,
    budget: int = SIMULATION_STEPS,
    stiff: bool = False,
) -> np.ndarray:
    """The states at each time, as (times, states).

    Args:
        formula: A tree for each state.
        scale: Each state's typical size.
        t: The times of all runs, one run after another.
        inputs: The inputs on the interval from each time, as cubics (times, inputs, 4).
        firsts: The place in `t` at which each run begins.
        starts: Each run's initial states.
        budget: The most steps to take.
        stiff: Whether to skip the explicit solver.
    """
    states = np.zeros((len(t), len(scale)))
    states[firsts] = starts
    origins = np.setdiff1d(np.arange(len(t) - 1), firsts - 1)
    if not len(origins):
        return states

    cuts = -(-FEWEST_INTERVALS // len(origins))
    origin = np.repeat(origins, cuts)
    piece = np.tile(np.arange(cuts), len(origins))
    duration = np.diff(t)[origin] / cuts
    cubics = shortened(inputs[origin], piece / cuts, np.full(len(origin), 1 / cuts))
    intervals = Intervals(
        start=states[origin][:, :, None, None],
        continues=~np.isin(origin, firsts) | (piece > 0),
        inputs=cubics[..., None],
        duration=duration[:, None],
    )

    # The absolute tolerance has to serve a start far smaller than the data was, too.
    least = np.minimum(scale, np.where(starts != 0, np.abs(starts), np.inf).min(axis=0))
    program = Program.of(formula, len(scale))
    for implicit in (True,) if stiff else (False, True):
        solver = Solver(program, least, TOLERANCE, implicit, budget + len(origin))
        ends, out_of_steps = solver.integrate(formula.constants, intervals)
        if not out_of_steps:
            break

    ends = ends[:, :, 0, 0]
    reached = np.hstack([ends, cubics.sum(axis=2)]).T
    outside = outside_domain(formula, reached, np.maximum(scale, np.abs(starts).max(axis=0)))
    failed = np.isnan(ends).any(axis=1) | outside
    if failed.any():
        when = (t[origin] + piece * duration)[np.argmax(failed)]
        cause = "the solution blows up or leaves the law's domain"
        if out_of_steps and not outside.any():
            cause = "the steps ran out"
        raise SimulationError(f"cannot integrate past time {when:.6g}: {cause}")
    states[origins + 1] = ends[cuts - 1 :: cuts]
    return states


def with_sensitivities(
    formula: Formula, scale: np.ndarray, start: np.ndarray, inputs: np.ndarray, duration: float
) -> np.ndarray:
    """A run of equal intervals under held inputs (intervals, inputs); NaN from where it fails.

    The result is (times, states, layers): each state, its derivatives in the initial states, and
    its derivatives in the constants.
    """
    count = len(inputs)
    constants = formula.constants
    solver = Solver(
        Program.of(formula, len(scale)), scale, PLANNING_TOLERANCE, max_steps=PLANNING_STEPS
    )
    intervals = Intervals(
        start=solver.with_sensitivities(constants, np.tile(start[:, None], (count, 1, 1))),
        continues=np.arange(count) > 0,
        inputs=np.pad(inputs[:, :, None, None], ((0, 0), (0, 0), (0, 3), (0, 0))),
        duration=np.full((count, 1), duration),
    )
    layers = np.concatenate([intervals.start[:1], solver.integrate(constants, intervals).ends])
    return layers[:, :, : 1 + len(scale) + len(constants), 0]
