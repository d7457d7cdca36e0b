"""A law as a JAX pytree whose leaves are its constants."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsr.errors import InputError
from jaxsr.expressions.postfix import Node, compute, nodes_of, pack
from jaxsr.result.records import Law


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """Call it on `(..., features)`, in the table's order. A system gives `(..., targets)`."""

    constants: dict[str, Array]
    names: tuple[str, ...] = field(metadata={"static": True})
    nodes: tuple[Node, ...] = field(metadata={"static": True}, repr=False)
    numbers: tuple[float, ...] = field(metadata={"static": True}, repr=False)
    # For each width that an array may have, the position in it of each of the law's columns.
    layouts: tuple[tuple[int, tuple[int, ...]], ...] = field(metadata={"static": True}, repr=False)
    single: bool = field(metadata={"static": True}, repr=False)

    def __call__(self, X: ArrayLike) -> Array:
        X = jnp.asarray(X)
        layouts = dict(self.layouts)
        if not X.ndim or X.shape[-1] not in layouts:
            raise InputError(
                f"the array's shape is {X.shape}, but the table had {max(layouts)} features"
            )
        X = X.astype(jnp.result_type(X, float))
        constants = [self.constants[name] for name in self.names]
        columns = [X[..., k] for k in layouts[X.shape[-1]]]
        values = compute(pack(self.nodes), constants, columns, jnp, float, self.numbers)
        values = [value + jnp.zeros(X.shape[:-1], X.dtype) for value in values]
        return values[0] if self.single else jnp.stack(values, axis=-1)

    def vector_field(
        self,
        t: ArrayLike,
        y: Array,
        inputs: ArrayLike | Callable[[ArrayLike], ArrayLike] | None = None,
    ) -> Array:
        """For `diffrax.ODETerm`. `inputs` is an array of them, or a function of time to one."""
        now = inputs(t) if callable(inputs) else inputs
        levels = jnp.asarray(() if now is None else now, float)
        return self(jnp.concatenate([jnp.ravel(y), jnp.ravel(levels)])).reshape(jnp.shape(y))


def model_of(law: Law, places: list[int], offered: int, single: bool) -> Model:
    """`places` are those of the law's columns among the `offered` ones."""
    values = (jnp.asarray(value, float) for value in law.formula.constants.tolist())
    return Model(
        constants=dict(zip(law.names, values, strict=True)),
        names=tuple(law.names),
        nodes=tuple(nodes_of(law.formula.tree)),
        numbers=law.formula.numbers,
        layouts=((offered, tuple(places)), (len(places), tuple(range(len(places))))),
        single=single,
    )
