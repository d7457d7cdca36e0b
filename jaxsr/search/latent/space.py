"""A trained latent space, and the file that it ships in."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import UInt32
from safetensors.numpy import load_file, save_file

from jaxsr.expressions.arrays import HostOrTraced
from jaxsr.runtime.cores import host

SHIPPED = Path(__file__).with_name("weights.safetensors")


class Space(NamedTuple):
    """The VAE's weights, and a pool of likely trees from its prior."""

    parameters: dict[str, HostOrTraced]
    tokens: HostOrTraced  # (pool, length)
    latents: HostOrTraced  # (pool, latent)
    chances: HostOrTraced  # (pool,), in proportion to how often each should be drawn

    @property
    def words(self) -> UInt32[Array, " pool"]:
        """The words in each of the pool's trees, as the bits of an integer."""
        return jnp.bitwise_or.reduce(jnp.uint32(1) << self.tokens.astype(jnp.uint32), axis=1)


def save(space: Space, path: Path) -> None:
    """Write the space at half precision, which halves the package's size."""
    pool = {"tokens": space.tokens, "latents": space.latents}
    pool["chances"] = space.chances / space.chances.min()
    weights = {f"parameters/{name}": array for name, array in space.parameters.items()}
    arrays = {
        name: np.ascontiguousarray(array, np.uint8 if name == "tokens" else np.float16)
        for name, array in (pool | weights).items()
    }
    save_file(arrays, path)


@cache
def load(path: Path = SHIPPED) -> Space:
    """Read a space onto the processor."""
    arrays = {
        name: array.astype(np.int32 if name == "tokens" else np.float32)
        for name, array in load_file(path).items()
    }
    pool = [arrays.pop(name) for name in Space._fields[1:]]
    weights = {name.removeprefix("parameters/"): array for name, array in arrays.items()}
    with jax.ensure_compile_time_eval(), jax.default_device(host()):
        return jax.device_put(Space(weights, *pool))
