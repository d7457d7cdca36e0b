"""A diffrax solver for stiff kinetics: the linearly implicit Euler method, extrapolated.

It needs no Newton iteration, and only the states' own small Jacobian, which also serves all their
sensitivities. `benchmarks/stiff.py` compares it with diffrax's Kvaerno solvers.
"""

from collections.abc import Callable
from typing import ClassVar

import diffrax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree

ORDER = 5

Layers = Float[Array, "states layers width"]
Matrices = Float[Array, "states states width"]


class ExtrapolatedEuler(diffrax.AbstractAdaptiveSolver):
    """Takes a step in 1, 2, ... `ORDER` substeps, and extrapolates to a substep of zero.

    Attributes:
        evaluate: From `(t, y, args)`, the derivative of `y` and the Jacobian in the states.
    """

    evaluate: Callable[..., tuple[Layers, Matrices]]
    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def order(self, terms: PyTree) -> int:
        return ORDER

    def init(self, *_: PyTree) -> None:
        return None

    def func(self, terms: PyTree, t0: PyTree, y0: Layers, args: PyTree) -> Layers:
        return terms.vf(t0, y0, args)

    def step(
        self, terms: PyTree, t0: PyTree, t1: PyTree, y0: Layers, args: PyTree, *_: PyTree
    ) -> tuple[Layers, Layers, dict[str, Layers], None, PyTree]:
        jacobians = jnp.moveaxis(self.evaluate(t0, y0, args)[1], 2, 0)
        identity = jnp.eye(len(y0))[None]

        def change_in(substeps: Array) -> Layers:
            h = (t1 - t0) / substeps
            inverses = jnp.moveaxis(jnp.linalg.inv(identity - h * jacobians), 0, 2)

            def substep(i: Array, change: Layers) -> Layers:
                rates = self.evaluate(t0 + (i + 1) * h, y0 + change, args)[0]
                return change + apply_each(inverses, h * rates)

            return lax.fori_loop(0, substeps, substep, jnp.zeros_like(y0))

        substeps = np.arange(1, ORDER + 1)
        changes = lax.map(change_in, substeps)
        weights = _extrapolation_weights(substeps)
        lower_order = _extrapolation_weights(substeps[1:])
        y1 = y0 + jnp.tensordot(weights, changes, 1)
        error = jnp.tensordot(weights - lower_order, changes, 1)
        return y1, error, {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful


def apply_each(matrices: Matrices, y: Layers) -> Layers:
    """Multiply each interval's layers by its own matrix, in a form that a CPU kernel can hold."""
    return sum((matrices[:, k, None] * y[None, k] for k in range(len(y))), jnp.zeros_like(y))


def _extrapolation_weights(substeps: np.ndarray) -> np.ndarray:
    """The weight of each result in the polynomial through them, at a substep's length of zero."""
    weights = np.linalg.inv(np.vander(1 / substeps, increasing=True))[0]
    return np.pad(weights, (ORDER - len(substeps), 0))
