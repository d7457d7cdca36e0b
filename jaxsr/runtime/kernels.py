"""Whole functions compiled as one piece of native code.

XLA's CPU backend dispatches each operation on its own, which costs more than the arithmetic on a
block of rows. `kernel` has it compile a whole function as one piece of native code instead. Such a
function may hold no scatter (`array.at[i].set`; write with `put`), sort, matrix-matrix product or
reduction over 4,096 elements or more, as XLA hands those to libraries.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.experimental.xla_metadata import set_xla_metadata


def broadcasting(function: Callable[..., Any]) -> Callable[..., Any]:
    """Trace under NumPy's usual rules, however strict the caller has made JAX."""

    @wraps(function)
    def traced(*arguments: Any, **keywords: Any) -> Any:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*arguments, **keywords)

    return traced


def kernel(function: Callable[..., Any], native: bool = True) -> Callable[..., Any]:
    """Mark a function of arrays as one CPU kernel. It stays sequential under an outer `vmap`.

    All traced values must come as arguments, since that rule cannot map those of a closure.
    """

    @sequential_vmap
    @broadcasting
    def marked(*arguments: Any) -> Any:
        # XLA aborts on a kernel with an argument that nothing reads, so all are handed back.
        results = jax.jit(lambda *given: (function(*given), lax.optimization_barrier(given)))(
            *arguments
        )
        return set_xla_metadata(results[0], xla_cpu_small_call="true", inlineable="false")

    return marked if native else function
