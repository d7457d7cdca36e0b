"""Laws that nobody chose: random trees, drawn with no regard to the VAE's prior.

python -m benchmarks.fresh --count 50 --seed 1 > fresh.json
"""

import argparse
import json
import random
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import sympy as sp

from benchmarks.judge import dataset, parse

FORMS = ["{} + {}", "{} - {}", "({})*({})", "({})*({})", "({})/({})"] * 2
FORMS += ["sqrt({})", "exp(-({}))", "sin({})", "log({})", "({})**2"]


def laws(seed: int) -> Iterator[dict[str, Any]]:
    """Those that are finite and tame on their ranges, and use at least two columns."""
    rng = random.Random(seed)

    def tree(depth: int) -> str:
        if depth == 0 or rng.random() < 0.15:
            number, name = f"{rng.uniform(0.3, 2.5):.2f}", rng.choice("abcd")
            return rng.choice([name, name, f"{number}*{name}", number])
        form = rng.choice(FORMS)
        return form.format(*(tree(depth - 1) for _ in range(form.count("{}"))))

    while True:
        law = parse(tree(3), list("abcd"))
        names = sorted(map(str, law.free_symbols))
        if len(names) < 2 or law.has(sp.I, sp.zoo, sp.nan):
            continue
        problem = {"id": str(law), "formula": str(law), "variables": dict.fromkeys(names, (1, 3))}
        with np.errstate(all="ignore"):
            y = dataset(problem, 0, 5000, 0.0)[2]
            if np.isfinite(y).all() and 0.02 * np.abs(y).mean() < y.std() > np.ptp(y) / 14:
                yield problem


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print(json.dumps(list(islice(laws(options.seed), options.count)), indent=1))
