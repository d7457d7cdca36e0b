"""Indexing and mapping in the forms that XLA compiles to tight loops."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsr.runtime.kernels import broadcasting


def jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jit` for a stage of the search, whose `settings` are static."""
    static = {"settings"} & set(signature(function).parameters)
    return jax.jit(broadcasting(function), static_argnames=static)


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
