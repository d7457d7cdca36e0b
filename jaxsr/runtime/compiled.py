"""Pure functions compiled ahead of their use, side by side, once for each class of shapes."""

from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import RLock
from time import monotonic
from typing import TypeVar

import jax
from jax.stages import Compiled, Lowered
from jaxtyping import PyTree

from jaxsr.runtime import traces, xla
from jaxsr.runtime.cores import host
from jaxsr.runtime.kernels import broadcasting
from jaxsr.runtime.traces import serialisable

__all__ = ["Stage", "clock", "serialisable", "stage", "wide_vectors"]

Function = TypeVar("Function", bound=Callable)

_COMPILER_THREADS = 4  # about as many as the large stages that a search waits for at its start
_STAGES: dict[Hashable, "Stage"] = {}
_WIDE: set[Callable] = set()
_waiting = RLock()
_seconds_waited = 0.0


class Stage:
    """A pure function, compiling in the background for arguments of the given shapes."""

    def __init__(self, program: Lowered, wide: bool = False) -> None:
        # The shapes of what it returns, with which the next stage can begin to compile at once.
        self.shapes: PyTree = jax.tree.map(
            lambda output: jax.ShapeDtypeStruct(output.shape, output.dtype), program.out_info
        )
        self.compiling: Future[Compiled] = _compilers().submit(
            xla.compile_for_one_core, program, wide
        )

    def __call__(self, *arguments: PyTree) -> PyTree:
        return self.ready()(*jax.tree.leaves(arguments))

    def ready(self) -> Compiled:
        """Wait for the compiler."""
        if self.compiling.done():
            return self.compiling.result()
        with _off_the_clock():
            return self.compiling.result()


def stage(function: Callable[..., PyTree], *arguments: PyTree, **static: Hashable) -> Stage:
    """`function` on the processor, for arguments shaped like these. Keywords are compiled in."""
    leaves, structure = jax.tree.flatten(arguments)
    kinds = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    key = function.__module__, function.__qualname__, structure, kinds, tuple(static.items())
    if key in _STAGES:
        return _STAGES[key]

    @broadcasting
    def of_leaves(*leaves: jax.Array) -> PyTree:
        return function(*jax.tree.unflatten(structure, leaves), **static)

    of_leaves.__name__ = function.__name__
    with _off_the_clock():
        if key not in _STAGES:  # another thread may have made it while this one waited
            processor = jax.device_put(0, host()).sharding
            shapes = [jax.ShapeDtypeStruct(*kind) for kind in kinds]
            traced = traces.kept(of_leaves, shapes, function.__module__, repr(key))
            program = jax.jit(traced, in_shardings=processor).lower(*shapes)
            _STAGES[key] = Stage(program, function in _WIDE)
    return _STAGES[key]


def wide_vectors(function: Function) -> Function:
    """Mark a function whose stages are to use the processor's widest vectors."""
    _WIDE.add(function)
    return function


def clock() -> float:
    """Seconds for time limits, which stand still during compilation."""
    return monotonic() - _seconds_waited


@contextmanager
def _off_the_clock() -> Iterator[None]:
    global _seconds_waited
    with _waiting:
        began = monotonic()
        yield
        _seconds_waited += monotonic() - began


@cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_COMPILER_THREADS, "jaxsr-compile")
