"""Types for the code that computes alike in NumPy, JAX, SymPy and Pyomo. It loads none of them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

if TYPE_CHECKING:
    import jax
    import numpy as np

# One record holds NumPy's arrays on the host and JAX's in a trace. A union would ask every reader
# of a field to say which, so these two leave the choice to the reader.
HostOrTraced: TypeAlias = Any
Value: TypeAlias = Any  # what a `Namespace` computes with: a number, an array or an expression

Index: TypeAlias = "int | np.integer | np.ndarray | jax.Array"
Mask: TypeAlias = "bool | np.bool | np.ndarray | jax.Array"
Arrays = TypeVar("Arrays")  # a pytree: an array, or nested tuples and records of them

Function: TypeAlias = Callable[..., Value]


class Namespace(Protocol):
    """A module, such as `sympy`, with `sqrt` and the functions that a tree names."""

    @property
    def sqrt(self) -> Function: ...


class ArrayNamespace(Namespace, Protocol):
    """`numpy` or `jax.numpy`, in which derivatives and intervals can be computed too."""

    @property
    def log(self) -> Function: ...
    @property
    def sin(self) -> Function: ...
    @property
    def cos(self) -> Function: ...
    @property
    def where(self) -> Function: ...
    @property
    def sign(self) -> Function: ...
    @property
    def floor(self) -> Function: ...
    @property
    def ceil(self) -> Function: ...
