"""Traced programs, kept beside JAX's disk cache.

That cache spares the compiler, but not the tracing nor the imports that tracing needs, which
together take several times as long as a search. A trace is kept under a key that covers all that
went into it: the source, the libraries, JAX's settings, and the program's own arguments.
"""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TypeVar

import jax

from jaxsr.runtime import xla
from jaxsr.runtime.cache import folder, store

Output = TypeVar("Output")

_ROOT = Path(__file__).parents[1]
# The layers that traced code runs through. Edits above them leave the traces valid.
_PACKAGES = ("certify", "search", "fit", "models", "data", "expressions", "runtime")
LIBRARIES = (
    "jaxsr-discovery",
    *("jax", "jaxlib", "numpy", "scipy", "ml-dtypes", "opt-einsum"),
    *("diffrax", "equinox", "lineax", "optimistix", "jaxtyping"),
    *("flax", "gpjax", "numpyro", "optax", "paramax"),
)
# Each release of JAX brings new settings, so all of them are in the key but these: what concerns
# the cache, logs and devices, and the promotion rules, which every stage sets for itself.
_LEAVES_TRACES_ALONE = re.compile(
    r"cache|_log_|logging|dump|traceback|platform|device|transfer_guard|pallas|numpy_\w+_promotion"
)
_DIGEST_BYTES = hashlib.sha256().digest_size


def serialisable(*kinds: type) -> None:
    """Let named tuples be part of what a kept trace returns, which its file has to describe."""
    with suppress(AttributeError, TypeError):
        for kind in kinds:
            name = f"jaxsr.{kind.__name__}"
            jax.export.register_namedtuple_serialization(kind, serialized_name=name)


def kept(
    function: Callable[..., Output],
    shapes: Sequence[jax.ShapeDtypeStruct],
    module: str,
    description: str,
) -> Callable[..., Output]:
    """`function` replayed from its trace on disk, which is made if need be.

    `module` holds the function's source, and `description` tells it from that module's others.
    Without a cache, or if JAX cannot export the trace, the function itself is returned.
    """
    place = folder()
    if place is None:
        return function
    # An error in the function itself is raised again when the caller traces it.
    with suppress(Exception):
        path = place / "jaxsr-traces" / _key(module, description)
        with suppress(Exception):
            return _replay(path.read_bytes())
        exported = jax.export.export(jax.jit(function), platforms=["cpu"])(*shapes)
        trace = bytes(exported.serialize())
        content = hashlib.sha256(trace).digest() + trace
        # Replaying from the start gives JAX's cache the very program that later runs ask it for.
        replayed = _replay(content)
        store(path, content)
        return replayed
    return function


def _replay(content: bytes) -> Callable:
    """The traced function in a file, which begins with the digest of the rest."""
    trace = content[_DIGEST_BYTES:]
    if content[:_DIGEST_BYTES] != hashlib.sha256(trace).digest():
        raise ValueError("the trace is damaged")
    return jax.export.deserialize(bytearray(trace)).call


def _key(module: str, description: str) -> str:
    settings = sorted(
        item for item in jax.config.values.items() if not _LEAVES_TRACES_ALONE.search(item[0])
    )
    # Equinox reads from the environment how diffrax is to report errors.
    equinox = sorted(item for item in os.environ.items() if item[0].startswith("EQX_"))
    # The functions in a pytree's description are jaxsr's own; only their addresses vary.
    description = re.sub(r" at 0x\w+", "", description)
    parts = fingerprint(), _other_source(module), xla.tuned(), settings, equinox, description
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def fingerprint() -> str:
    """A digest of the source that can be traced, and the version of each library that it uses."""
    return " ".join([_digest(_sources()), *map(_version, LIBRARIES)])


@cache
def _sources() -> list[Path]:
    modules = [path for package in _PACKAGES for path in (_ROOT / package).rglob("*.py")]
    return sorted([*modules, _ROOT / "settings.py"])


@cache
def _other_source(module: str) -> str:
    """A digest of a module that stages a function although it lies above the traced layers."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return "" if file is None or Path(file) in _sources() else _digest([Path(file)])


def _digest(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _version(library: str) -> str:
    try:
        return f"{library}=={version(library)}"
    except PackageNotFoundError:
        return f"no {library}"
