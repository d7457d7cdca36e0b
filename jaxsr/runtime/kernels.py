"""Whole functions compiled as one piece of native code.

XLA's CPU backend dispatches each operation on its own, which costs more than the arithmetic on a
block of rows. `kernel` has it compile a whole function as one piece of native code instead. Such a
function may hold no scatter (`array.at[i].set`; write with `put`), sort, matrix-matrix product or
reduction over 4,096 elements or more, as XLA hands those to libraries.
"""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxsr.runtime import xla

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")


def broadcasting(function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """Trace under NumPy's usual rules, however strict the caller has made JAX."""

    @wraps(function)
    def traced(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Output:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*arguments, **keywords)

    return traced


def kernel(function: Callable[..., Output], native: bool = True) -> Callable[..., Output]:
    """Mark a function of arrays as one CPU kernel. It stays sequential under an outer `vmap`.

    All traced values must come as arguments, since that rule cannot map those of a closure.
    With `native=False` the function is returned as it is.
    """

    @sequential_vmap
    @broadcasting
    def marked(*arguments: object) -> Output:
        if not xla.tuned():
            return function(*arguments)
        # XLA aborts on a kernel with an argument that nothing reads, so all are handed back.
        call = jax.jit(lambda *given: (function(*given), lax.optimization_barrier(given)))
        output, _ = call(*arguments)
        return _as_native_call(output)

    return marked if native else function


def _as_native_call(output: Output) -> Output:
    """Mark the call that gave `output`. Where JAX has no such marks it stays an ordinary call."""
    try:
        from jax.experimental.xla_metadata import set_xla_metadata

        return set_xla_metadata(output, xla_cpu_small_call="true", inlineable="false")
    except (ImportError, TypeError):
        return output
