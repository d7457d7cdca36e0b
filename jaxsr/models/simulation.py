"""Integrate a system over whole runs, changing to an implicit solver if it proves stiff."""

from typing import Any

import numpy as np

from jaxsr.data.signals import shortened
from jaxsr.errors import SimulationError
from jaxsr.expressions.postfix import Formula
from jaxsr.models.amounts import outside
from jaxsr.models.integration import Legs, Solver
from jaxsr.settings import SIMULATION_STEPS

FEWEST_LEGS = 64  # a leg has a step limit of its own, so a run of few legs is cut into more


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
    """The states at each time, as (times, states). Runs begin at `firsts`, from `starts`."""
    states = np.zeros((len(t), len(scale)))
    states[firsts] = starts
    legs = np.setdiff1d(np.arange(len(t) - 1), firsts - 1)
    if not len(legs):
        return states
    cuts = -(-FEWEST_LEGS // len(legs))
    leg, piece = np.repeat(legs, cuts), np.tile(np.arange(cuts), len(legs))
    span = np.diff(t)[leg] / cuts
    cubics = shortened(inputs[leg], piece / cuts, np.full(len(leg), 1 / cuts))
    parts: Any = (
        states[leg][:, :, None, None],
        ~np.isin(leg, firsts) | (piece > 0),
        cubics[..., None],
        span[:, None],
    )
    # The absolute tolerance has to serve a start far smaller than the data was, too.
    least = np.minimum(scale, np.where(starts != 0, np.abs(starts), np.inf).min(axis=0))
    for implicit in (True,) if stiff else (False, True):
        ends, spent = Solver(formula, least, 1e-9, implicit, budget + len(leg))(Legs(*parts))
        if not spent:
            break
    reached = np.hstack([ends[:, :, 0, 0], cubics.sum(axis=2)]).T
    left = outside(formula, reached, np.maximum(scale, np.abs(starts).max(axis=0)))
    failed = np.isnan(ends).any(axis=(1, 2, 3)) | left
    if failed.any():
        when = (t[leg] + piece * span)[np.argmax(failed)]
        cause = "the solution blows up or leaves the law's domain"
        cause = "the steps ran out" if spent and not left.any() else cause
        raise SimulationError(f"cannot integrate past time {when:.6g}: {cause}")
    states[legs + 1] = ends[cuts - 1 :: cuts, :, 0, 0]
    return states


def with_slopes(
    formula: Formula, scale: np.ndarray, start: np.ndarray, inputs: np.ndarray, span: float
) -> np.ndarray:
    """A run of equal legs under held inputs (legs, inputs), which is NaN from where it fails.

    The result is (times, states, layers): the state, its slopes in the start, and in the constants.
    """
    solver, count = Solver(formula, scale, 1e-6, budget=2000), len(inputs)
    first = solver.with_slopes(np.tile(start[:, None], (count, 1, 1)))
    cubics = np.pad(inputs[:, :, None, None], ((0, 0), (0, 0), (0, 3), (0, 0)))
    parts: Any = first, np.arange(count) > 0, cubics, np.full((count, 1), span)
    layers = np.concatenate([first[:1], solver(Legs(*parts))[0]])
    return layers[:, :, : 1 + len(scale) + len(formula.constants), 0]
