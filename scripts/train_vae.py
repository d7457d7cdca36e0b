"""Rebuild the shipped latent space: python scripts/train_vae.py"""

import argparse
from functools import partial
from pathlib import Path

from jaxsr.search.latent import space
from jaxsr.search.latent.training import train

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=600_000, help="laws drawn from the prior")
    parser.add_argument("--steps", type=int, default=24_000)
    parser.add_argument("--pool", type=int, default=24_576)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=space.SHIPPED)
    options = parser.parse_args()
    report = partial(print, flush=True)
    trained = train(options.draws, options.steps, options.pool, options.seed, report)
    space.save(trained, options.output)
