"""Indexing and mapping in the forms that XLA compiles to tight loops.

XLA's CPU backend dispatches each operation on its own, which costs more than the arithmetic on a
block of rows. `kernel` has it compile a whole function as one piece of native code instead. Such a
function may hold no scatter (`array.at[i].set`; write with `put`), sort, matrix-matrix product or
reduction over 4,096 elements or more, as XLA hands those to libraries.
"""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.experimental.xla_metadata import set_xla_metadata


def jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jit` for a stage of the search, whose `settings` are static."""
    static = {"settings"} & set(signature(function).parameters)
    return jax.jit(_broadcasting(function), static_argnames=static)


def _broadcasting(function: Callable[..., Any]) -> Callable[..., Any]:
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
    @_broadcasting
    def marked(*arguments: Any) -> Any:
        # XLA aborts on a kernel with an argument that nothing reads, so all are handed back.
        results = jax.jit(lambda *given: (function(*given), lax.optimization_barrier(given)))(
            *arguments
        )
        return set_xla_metadata(results[0], xla_cpu_small_call="true", inlineable="false")

    return marked if native else function


def take(arrays: Any, index: Any) -> Any:
    """`array[index]` for each array of a pytree, with one index that is clamped into range."""
    return jax.tree.map(
        lambda array: lax.dynamic_index_in_dim(
            array, index, keepdims=False, allow_negative_indices=False
        ),
        arrays,
    )


def put(arrays: Any, index: Any, values: Any) -> Any:
    """`array.at[index].set(value)` for each array of a pytree."""
    return jax.tree.map(
        lambda array, value: lax.dynamic_update_index_in_dim(
            array, jnp.asarray(value, array.dtype), index, 0, allow_negative_indices=False
        ),
        arrays,
        values,
    )


def gather(arrays: Any, indices: Any) -> Any:
    """`array[indices]` for each array of a pytree, with the indices clamped into range."""
    return jax.tree.map(lambda array: jnp.take(array, indices, axis=0, mode="clip"), arrays)


def choose(condition: Any, yes: Any, no: Any) -> Any:
    """`where` over two pytrees, with one condition."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def concatenate(parts: Any) -> Any:
    """Join batches that are pytrees of one structure."""
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)


def running_sum(values: Array) -> Array:
    """`cumsum` of a short vector, as one masked sum that vectorises."""
    places = indices(len(values))
    return jnp.sum(jnp.where(places[:, None] <= places, values[:, None], 0), 0, dtype=jnp.int32)


def compact(marked: Array, count: int) -> Array:
    """The places of the first `count` marked entries, then `len(marked)` for want of more."""
    return jnp.sum(running_sum(marked)[:, None] <= indices(count), axis=0, dtype=jnp.int32)


def indices(count: int) -> Array:
    """`arange` in the 32 bits that trees use, whether or not x64 is on."""
    return jnp.arange(count, dtype=jnp.int32)


def map_over(function: Callable[..., Any], *batches: Any, parallel: bool = False) -> Any:
    """Map in sequence, which keeps `lax.switch` a real branch, or in parallel for a GPU."""
    if parallel:
        return jax.vmap(function)(*batches)
    return lax.map(lambda arguments: function(*arguments), batches)
