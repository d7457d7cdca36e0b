"""The search's stages, compiled side by side, once for each class of shapes.

JAX's disk cache spares the compiler, but not the tracing nor the imports that tracing needs, which
together take several times as long as a search. So where that cache is on, the traced stages are
kept beside it, under a key that covers jaxsr's source, its libraries, the settings and the shapes.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from threading import RLock
from time import monotonic
from typing import Any

import jax
from jax import export
from jax.sharding import SingleDeviceSharding

from jaxsr.runtime.cores import host

# Each lane has a core to itself, so XLA handing small operations to another only makes them wait.
_ONE_THREAD: dict[str, str | bool] = {
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
_PACKAGES = ("certify", "search", "fit", "models", "data", "expressions", "runtime")
_TRACED = ("settings.py", "discovery/units.py", *(f"{name}/**/*.py" for name in _PACKAGES))
_waiting, _compiling = RLock(), [0.0]
_STAGES: dict[Any, "Stage"] = {}


class Stage:
    """A pure function, compiling in the background for arguments of the given shapes."""

    def __init__(self, exported: Any, compiling: "Future[Any]") -> None:
        self.shapes = exported.out_tree.unflatten(
            jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in exported.out_avals
        )
        self.compiling = compiling

    def __call__(self, *arguments: Any) -> Any:
        return self.ready()(*jax.tree.leaves(arguments))

    def ready(self) -> Any:
        """Wait for the compiler."""
        if self.compiling.done():
            return self.compiling.result()
        with _off_the_clock():
            return self.compiling.result()


def serialisable(*kinds: type) -> None:
    """Let named tuples be part of what a stage returns, which the cache has to describe."""
    for kind in kinds:
        export.register_namedtuple_serialization(kind, serialized_name=f"jaxsr.{kind.__name__}")


def clock() -> float:
    """Seconds for time limits, which stand still during compilation."""
    return monotonic() - _compiling[0]


@contextmanager
def _off_the_clock() -> Iterator[None]:
    with _waiting:
        began = monotonic()
        yield
        _compiling[0] += monotonic() - began


def stage(function: Callable[..., Any], *arguments: Any, **static: Any) -> Stage:
    """`function` for arguments like these, in float64. Keywords are compiled in."""
    structure: Any
    leaves, structure = jax.tree.flatten(arguments)
    kinds = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    key = function.__name__, structure, kinds, tuple(static.items())
    if key in _STAGES:
        return _STAGES[key]
    with _off_the_clock():
        if key in _STAGES:
            return _STAGES[key]

        def flat(*leaves: Any) -> Any:
            return function(*structure.unflatten(leaves), **static)

        flat.__name__, shapes = function.__name__, [jax.ShapeDtypeStruct(*kind) for kind in kinds]
        exported = _kept(key, lambda: export.export(jax.jit(flat), platforms=["cpu"])(*shapes))
        lowered = jax.jit(exported.call, in_shardings=SingleDeviceSharding(host())).lower(*shapes)
        _STAGES[key] = Stage(exported, _compilers().submit(lowered.compile, _ONE_THREAD))
    return _STAGES[key]


@cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(4, "jaxsr-compile")


def _kept(key: Any, trace: Callable[[], export.Exported]) -> export.Exported:
    folder = _folder()
    if folder is None:
        return trace()
    # The functions in a pytree's description are jaxsr's own; only their addresses vary.
    described = re.sub(r" at 0x\w+", "", f"{fingerprint()} {key}")
    path = folder / hashlib.sha256(described.encode()).hexdigest()
    with suppress(OSError):
        content = path.read_bytes()
        if content[:32] == hashlib.sha256(content[32:]).digest():
            return export.deserialize(bytearray(content[32:]))
    content = bytes(trace().serialize())
    # A cache that cannot be written only costs time.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(content).digest() + content)
        os.replace(file.name, path)
    return export.deserialize(bytearray(content))


def _folder() -> Path | None:
    folder = jax.config.values["jax_compilation_cache_dir"]
    local = folder and jax.config.values["jax_enable_compilation_cache"] and "://" not in folder
    return Path(folder) / "jaxsr-traces" if local else None


@cache
def fingerprint() -> str:
    root = Path(__file__).parents[1]
    sources = sorted(path for pattern in _TRACED for path in root.glob(pattern))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return " ".join([digest, *map(version, ("jax", "jaxlib", "flax", "gpjax"))])
