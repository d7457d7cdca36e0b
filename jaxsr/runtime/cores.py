"""The processor's cores, on which every search runs but those that a batch maps over devices."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

_lock, _alone = Lock(), ContextVar("alone", default=False)
_limits: list[Any] = []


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
def host() -> Any:
    return jax.local_devices(backend="cpu")[0]


@contextmanager
def on_one_core() -> Iterator[None]:
    """For a search that has others running beside it."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


@contextmanager
def spread() -> Iterator[Callable[..., Any]]:
    """A `map` over the cores that this search may use."""
    if _alone.get() or cores() == 1:
        with on_host():
            yield map
        return
    with on_host(), ThreadPoolExecutor(cores(), "jaxsr") as pool:
        yield lambda function, *items: pool.map(on_host()(function), *items)


@contextmanager
def blas_on_one_thread() -> Iterator[None]:
    """After each of the GP's small solves, the threads of BLAS would spin on the lanes' cores.

    Limits are undone last first, so that searches which overlap in time leave the old one behind.
    """
    with _lock:
        _limits.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
