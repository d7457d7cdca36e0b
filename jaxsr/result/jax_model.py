"""A law as a JAX pytree whose leaves are its constants."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsr.errors import InputError
from jaxsr.expressions.postfix import Node, compute, pack


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """Call it on `(..., features)`, in the table's order. A system gives `(..., targets)`."""

    constants: dict[str, Array]
    names: tuple[str, ...] = field(metadata={"static": True})
    nodes: tuple[Node, ...] = field(metadata={"static": True}, repr=False)
    numbers: tuple[float, ...] = field(metadata={"static": True}, repr=False)
    layouts: tuple[tuple[int, tuple[int, ...]], ...] = field(metadata={"static": True}, repr=False)
    single: bool = field(metadata={"static": True}, repr=False)

    def __call__(self, X: Any) -> Array:
        X, layouts = jnp.asarray(X), dict(self.layouts)
        if not X.ndim or X.shape[-1] not in layouts:
            raise InputError(
                f"the array's shape is {X.shape}, but the table had {max(layouts)} features"
            )
        X = X.astype(jnp.result_type(X, float))
        constants, columns = (
            [self.constants[n] for n in self.names],
            [X[..., k] for k in layouts[X.shape[-1]]],
        )
        values = compute(pack(self.nodes), constants, columns, jnp, float, self.numbers)
        values = [value + jnp.zeros(X.shape[:-1], X.dtype) for value in values]
        return values[0] if self.single else jnp.stack(values, axis=-1)

    def vector_field(self, t: Any, y: Array, inputs: Any = None) -> Array:
        """For `diffrax.ODETerm`. `inputs` is an array of them, or a function of time to one."""
        now = inputs(t) if callable(inputs) else () if inputs is None else inputs
        return self(jnp.concatenate([jnp.ravel(y), jnp.ravel(jnp.asarray(now, float))])).reshape(
            jnp.shape(y)
        )
