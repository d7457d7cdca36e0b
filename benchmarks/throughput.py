"""The interpreter's and the fitter's speed on one core, on trees drawn from the VAE's prior.

    taskset -c 0 python -m benchmarks.throughput

A whole fit runs from a rough guess until it converges or has had the screen's 20 iterations. None
is dropped early, as most are in a search.
"""

import argparse
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxsr.expressions.interpreter import evaluate
from jaxsr.expressions.loops import indices, map_over
from jaxsr.expressions.postfix import Tree
from jaxsr.fit.initial_values import guess
from jaxsr.fit.levenberg import fit
from jaxsr.models.blocks import BLOCK
from jaxsr.models.linearisation import prepare
from jaxsr.models.objective import Objective
from jaxsr.runtime.kernels import kernel
from jaxsr.search.data import Data
from jaxsr.search.latent.grammar import LENGTH, SLOTS, to_tree, tokenise
from jaxsr.search.latent.prior import draw_laws
from jaxsr.search.problem import pose_task
from jaxsr.settings import Settings


def timed(
    parallel: bool, one: Callable[..., PyTree], objective: Objective, *batches: PyTree
) -> tuple[PyTree, float, float]:
    """`one` over the batches: its results, the seconds to compile, and the median of five runs."""
    mapped = kernel(
        lambda o, *batches: map_over(lambda *each: one(o, *each), *batches, parallel=parallel),
        not parallel,
    )
    start = time.perf_counter()
    run = jax.jit(mapped).lower(objective, *batches).compile()
    stamps = [time.perf_counter()]
    for _ in range(5):
        results = jax.block_until_ready(run(objective, *batches))
        stamps.append(time.perf_counter())
    return results, stamps[0] - start, float(np.median(np.diff(stamps)))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=5000)
    parser.add_argument("--parallel", action="store_true", help="map side by side, as on a GPU")
    parser.add_argument("--float32", action="store_true")
    options = parser.parse_args(arguments)
    dtype = np.dtype("float32" if options.float32 else "float64")
    count = options.trees
    settings = Settings()
    rng = np.random.default_rng(0)
    tokens = np.stack([tokenise(law.split()) for law in list(draw_laws(3 * count, 0))[:count]])
    X = rng.uniform(0.1, 5, (SLOTS, BLOCK))
    y = X[0] * X[1] / (1 + X[0] + X[2]) + rng.normal(0, 0.01, BLOCK)

    def start(tokens: jax.Array, draws: jax.Array) -> tuple[Tree, jax.Array]:
        tree = to_tree(tokens, indices(SLOTS))
        values = guess(tree, jnp.asarray(X), jnp.log(y.mean()), draws, settings.constants)
        return jax.tree.map(lambda part: jnp.pad(part, (0, settings.nodes - LENGTH)), tree), values

    with jax.enable_x64(not options.float32):
        objective = jax.device_put(
            pose_task(Data(X.astype(dtype), y.astype(dtype)), settings).objective
        )
        trees, values = map_over(start, tokens, rng.uniform(size=(len(tokens), 3, LENGTH)))
        nodes = np.count_nonzero(tokens)
        print(f"{len(tokens)} trees of {nodes / len(tokens):.1f} nodes, {BLOCK} rows, {dtype}")
        _, compiling, seconds = timed(
            options.parallel, lambda o, t, c: evaluate(t, c, o.X[0]), objective, trees, values
        )
        print(f"{nodes * BLOCK / seconds:.2e} node-rows a second ({compiling:.1f} s to compile)")
        fits, compiling, seconds = timed(
            options.parallel, lambda o, t, c: fit(o, prepare(t), c), objective, trees, values
        )
        feasible = np.isfinite(fits.loss)
        print(
            f"{feasible.sum() / seconds:,.0f} fits a second, not counting infeasible starts, of "
            f"{np.mean(fits.iterations[feasible]):.1f} iterations ({compiling:.1f} s to compile)"
        )


if __name__ == "__main__":
    main()
