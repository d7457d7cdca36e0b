"""A formula that is linear in all its constants, restated so that a solver cannot misjudge it.

A solver's tolerances are about 1e-7, and the terms of a polynomial in dates differ by less. So it
gets the residuals `r + B z` instead, where `r` are those at the answer and `B` is nearly
orthonormal. What rounding can have done to `B` is then taken off its bound.
"""

from typing import NamedTuple

import numpy as np

from jaxsr.certify.certificate import Task
from jaxsr.expressions.postfix import spell
from jaxsr.expressions.rounding import UNIT_ROUNDOFF
from jaxsr.models.linear import unit_rows
from jaxsr.models.regression import Fitting

DOMINANT = 2.0**40  # a term this many times the others leaves their rounding negligible


class Orthonormal(NamedTuple):
    """The constants are `origin + z @ transform`. The task's loss is 1 at z = 0."""

    task: Task
    origin: np.ndarray
    transform: np.ndarray  # (unknowns, constants)
    distortion: float  # the most by which B can be off, as a share of any change `B z`

    def constants(self, z: np.ndarray) -> np.ndarray:
        return self.origin + z @ self.transform

    def true_bound(self, bound: float) -> float:
        """From a lower bound on the task's loss, one on the loss that B has without rounding."""
        bound = min(bound, 1.0)
        if self.task.absolute:
            # A change with a root mean square over 2√n cannot lower the mean magnitude.
            return max(bound - 2 * self.distortion * len(self.task.y) ** 0.5, 0.0)
        # The loss rises at least as |B (z - optimum)|², which Pythagoras sets against the error.
        size = (bound * (1 - self.distortion**2)) ** 0.5 - self.distortion * (1 - bound) ** 0.5
        return max(size, 0.0) ** 2


def orthonormal(fitting: Fitting) -> Orthonormal | None:
    """The restated problem, or None if float64 cannot tell the terms apart.

    Only the bounds that hold the answer are kept. Dropping the others can but lower the bound.
    """
    constants = fitting.formula.constants
    lower, upper = fitting.bounds
    rows = len(fitting.y)
    jacobian = fitting.jacobian()
    unit, norms = unit_rows(jacobian)
    moving = (lower < upper) & (norms > 0)
    held = moving & ((constants <= lower) | (constants >= upper))
    inside = moving & ~held
    if not 0 < moving.sum() <= rows:
        return None

    # Held constants keep an unknown each, whose column is freed of the other constants' terms.
    order = np.concatenate([np.flatnonzero(inside), np.flatnonzero(held)])
    triangle = np.linalg.qr(unit[order].T).R
    first = inside.sum()
    triangle[first:, first:] = np.diag(np.linalg.norm(triangle[first:, first:], axis=0))
    if not np.diagonal(triangle).all():
        return None
    transform = np.zeros((len(order), len(constants)))
    transform[:, order] = np.linalg.inv(triangle).T / norms[order] * rows**0.5
    basis = transform @ jacobian

    errors = _term_errors(fitting, norms) + (len(order) + 1) * UNIT_ROUNDOFF * np.abs(jacobian)
    if not np.isfinite([basis, np.abs(transform) @ errors]).all():
        return None
    least = np.linalg.svd(basis, compute_uv=False)[-1]
    error = np.linalg.norm(np.abs(transform) @ errors)
    if not error < least:
        return None

    residuals = fitting.residuals()
    size = fitting.size(residuals)
    transform *= size
    # No z beyond this has a loss under 1. The change `B z` would be over twice the residuals.
    reach = 2 * rows / least
    box = np.outer([-reach, reach], np.ones(len(order)))
    room = (fitting.bounds - constants)[:, held] / np.diagonal(transform[first:, held])
    box[:, first:] = np.clip(room, -reach, reach)
    words = " ".join(f"c{k} x{k} *" + " +" * (k > 0) for k in range(len(order)))
    task = Task(
        spell(words),
        basis,
        -residuals / size,
        np.ones(rows),
        fitting.absolute,
        box,
        start=np.zeros(len(order)),
        units=np.ones(len(order)),
    )
    return Orthonormal(task, constants, transform, float(error / least))


def _term_errors(fitting: Fitting, norms: np.ndarray) -> np.ndarray:
    """The rounding of each constant's weighted term, as (constants, residuals)."""
    rest = np.linalg.norm(fitting.at(np.zeros(len(norms))).predicted() * fitting.weights)
    sizes = DOMINANT * (rest + np.linalg.norm(fitting.residuals())) / np.where(norms > 0, norms, 1)
    return np.array([fitting.at(alone).rounding() for alone in np.diag(sizes)]) / sizes[:, None]
