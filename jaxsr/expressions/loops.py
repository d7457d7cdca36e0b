"""Indexing and mapping in the forms that XLA compiles to tight loops."""

from collections.abc import Callable, Iterable
from inspect import signature
from typing import TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from jaxsr.expressions.arrays import Arrays, Index, Mask
from jaxsr.runtime.kernels import broadcasting

Output = TypeVar("Output")


def jitted(function: Callable[..., Output]) -> Callable[..., Output]:
    """`jit` for a stage of the search, whose `settings` are static."""
    static = {"settings"} & set(signature(function).parameters)
    return jax.jit(broadcasting(function), static_argnames=static)


def take(arrays: Arrays, index: Index) -> Arrays:
    """`array[index]` for each array of a pytree, with one index that is clamped into range."""
    return jax.tree.map(
        lambda array: lax.dynamic_index_in_dim(
            array, index, keepdims=False, allow_negative_indices=False
        ),
        arrays,
    )


def put(arrays: Arrays, index: Index, values: PyTree) -> Arrays:
    """`array.at[index].set(value)` for each array of a pytree."""
    return jax.tree.map(
        lambda array, value: lax.dynamic_update_index_in_dim(
            array, jnp.asarray(value, array.dtype), index, 0, allow_negative_indices=False
        ),
        arrays,
        values,
    )


@overload
def gather(arrays: np.ndarray, indices: Index) -> Array: ...
@overload
def gather(arrays: Arrays, indices: Index) -> Arrays: ...
def gather(arrays: PyTree, indices: Index) -> PyTree:
    """`array[indices]` for each array of a pytree, with the indices clamped into range."""
    return jax.tree.map(lambda array: jnp.take(array, indices, axis=0, mode="clip"), arrays)


def choose(condition: Mask, yes: Arrays, no: Arrays) -> Arrays:
    """`where` over two pytrees, with one condition."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def concatenate(parts: Iterable[Arrays]) -> Arrays:
    """Join batches that are pytrees of one structure."""
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)


def running_sum(values: Array) -> Array:
    """`cumsum` of a short vector, as one masked sum that vectorises."""
    places = indices(len(values))
    return jnp.sum(jnp.where(places[:, None] <= places, values[:, None], 0), 0, dtype=jnp.int32)


def compact(marked: Array, count: int) -> Array:
    """The places of the first `count` marked entries, padded with `len(marked)`."""
    return jnp.sum(running_sum(marked)[:, None] <= indices(count), axis=0, dtype=jnp.int32)


def indices(count: int) -> Array:
    """`arange` in the 32 bits that trees use, whether or not x64 is on."""
    return jnp.arange(count, dtype=jnp.int32)


def map_over(function: Callable[..., Output], *batches: PyTree, parallel: bool = False) -> Output:
    """Map in sequence, which keeps `lax.switch` a real branch, or in parallel for a GPU."""
    if parallel:
        return jax.vmap(function)(*batches)
    return lax.map(lambda arguments: function(*arguments), batches)
