"""The processor's cores, on which every search runs but those that a batch maps over devices."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from jaxsr.errors import InputError
from jaxsr.runtime.cache import folder, look_after
from jaxsr.runtime.platforms import with_processor

_has_one_core = ContextVar("has_one_core", default=False)
_blas_lock = Lock()
_blas_limits: list[ExitStack] = []


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def on_host() -> Iterator[None]:
    """Float64 on the processor, for this thread alone.

    Wild constants overflow as a matter of course, and every use of a value checks for that.
    """
    with jax.enable_x64(True), jax.default_device(host()), np.errstate(all="ignore"):
        yield


@cache
def host() -> jax.Device:
    """The processor as JAX's device. All work starts here, so the disk cache is checked first."""
    if place := folder():
        look_after(place)
    platforms = getattr(jax.config, "jax_platforms", None) or ""
    try:
        return jax.local_devices(backend="cpu")[0]
    # JAX fails an assertion if it skips all the platforms listed, as it does CUDA without a GPU.
    except (RuntimeError, AssertionError) as error:
        if with_processor(platforms) != platforms:
            raise InputError(
                f"JAX_PLATFORMS={platforms} leaves out the processor, which jaxsr needs; "
                f"unset it, or set JAX_PLATFORMS={with_processor(platforms)}"
            ) from error
        cause = " ".join(str(error).split())
        raise InputError(f"JAX cannot start; try JAX_PLATFORMS=cpu. It says: {cause}") from error


@contextmanager
def on_one_core() -> Iterator[None]:
    """Keep `spread` to the calling thread, for a search that has others running beside it."""
    token = _has_one_core.set(True)
    try:
        yield
    finally:
        _has_one_core.reset(token)


@contextmanager
def spread() -> Iterator[Callable[..., Iterator]]:
    """A `map` over the cores that this search may use."""
    if _has_one_core.get() or cores() == 1:
        with on_host():
            yield map
        return
    with on_host(), ThreadPoolExecutor(cores(), "jaxsr") as pool:
        yield lambda function, *items: pool.map(on_host()(function), *items)


@contextmanager
def blas_on_one_thread() -> Iterator[None]:
    """Hold BLAS to one thread: after each small solve its others would spin on the search's cores.

    Limits are undone last first, so that searches which overlap in time restore the original one.
    """
    with _blas_lock:
        limit = ExitStack()
        limit.enter_context(_blas().limit(limits=1))
        _blas_limits.append(limit)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().close()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
