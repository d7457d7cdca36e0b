"""A diffrax solver for stiff kinetics: the linearly implicit Euler method, extrapolated.

It needs no Newton iteration, and only the states' own small Jacobian, which also serves all their
slopes. diffrax's implicit solvers would factorise the Jacobian of states, slopes and rows together.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import diffrax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

ORDER = 5


def _weights(counts: np.ndarray) -> np.ndarray:
    """Of the results of so many substeps, in the polynomial through them at a substep of zero."""
    inverse = np.linalg.inv(np.vander(1 / counts, increasing=True))[0]
    return np.pad(inverse, (ORDER - len(counts), 0))


class ExtrapolatedEuler(diffrax.AbstractAdaptiveSolver):
    """`evaluate(t, y, args)` gives the rates (states, layers, rows) and (states, states, rows)."""

    evaluate: Callable[..., tuple[Array, Array]]
    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def order(self, terms: Any) -> int:
        return ORDER

    def init(self, *_: Any) -> None:
        return None

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Array:
        return terms.vf(t0, y0, args)

    def step(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, *_: Any) -> Any:
        jacobian = jnp.moveaxis(self.evaluate(t0, y0, args)[1], 2, 0)

        def in_substeps(count: Array) -> Array:
            h = (t1 - t0) / count
            inverse = jnp.moveaxis(jnp.linalg.inv(jnp.eye(len(y0))[None] - h * jacobian), 0, 2)

            def advance(i: Array, change: Array) -> Array:
                rates = self.evaluate(t0 + (i + 1) * h, y0 + change, args)[0]
                return change + times(inverse, h * rates)

            return lax.fori_loop(0, count, advance, jnp.zeros_like(y0))

        counts = np.arange(1, ORDER + 1)
        changes, best = lax.map(in_substeps, counts), _weights(counts)
        y1, error = (
            y0 + jnp.tensordot(best, changes, 1),
            jnp.tensordot(best - _weights(counts[1:]), changes, 1),
        )
        return y1, error, {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful


def times(matrix: Array, y: Array) -> Array:
    """Each row's own matrix times each of its layers."""
    return sum((matrix[:, k, None] * y[None, k] for k in range(len(y))), jnp.zeros_like(y))
