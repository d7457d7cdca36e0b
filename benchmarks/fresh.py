"""Laws that nobody chose, drawn with no regard to the VAE's prior.

    python -m benchmarks.fresh --kind trees --count 50 --seed 1 > fresh.json

`trees` are random trees over four columns. `products` have up to seven columns and are built as
physical laws are: of products of powers, inside sums, roots and functions.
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

COLUMNS = "abcdfgh"
FORMS = ["{} + {}", "{} - {}", "({})*({})", "({})*({})", "({})/({})"] * 2
FORMS += ["sqrt({})", "exp(-({}))", "sin({})", "log({})", "({})**2"]


def tree(rng: random.Random, depth: int = 3) -> str:
    if depth == 0 or rng.random() < 0.15:
        number, name = f"{rng.uniform(0.3, 2.5):.2f}", rng.choice(COLUMNS[:4])
        return rng.choice([name, name, f"{number}*{name}", number])
    form = rng.choice(FORMS)
    return form.format(*(tree(rng, depth - 1) for _ in range(form.count("{}"))))


def products(rng: random.Random) -> str:
    columns = COLUMNS[: rng.randint(4, 7)]

    def product(most: int) -> str:
        """Of a size near 1 in the middle of the ranges, so that every term matters."""
        chosen = rng.sample(columns, rng.randint(1, most))
        powers = rng.choices([1, -1, 2, -2, 3], [8, 5, 3, 2, 0.5], k=len(chosen))
        factors = (f"{name}**{power}" for name, power in zip(chosen, powers, strict=True))
        return "*".join([f"{rng.uniform(0.4, 1.5) / 2 ** sum(powers):.2g}", *factors])

    def term(depth: int) -> str:
        return product(4 if depth else 3) + (f"*{factor(depth)}" if rng.random() < 0.3 else "")

    def factor(depth: int) -> str:
        kind = rng.random() if depth else 0
        if kind < 0.2:
            return f"{rng.choice(['sin', 'cos'])}({rng.choice(columns)})"
        if kind < 0.35:
            return rng.choice(["exp(-{})", "sin({})", "cos({})", "log({})"]).format(product(3))
        first = rng.choice(["1", term(depth - 1)])
        return f"({first} {rng.choice('++-')} {term(depth - 1)})**{rng.choice(POWERS)}"

    if rng.random() < 0.3:
        return f"{product(4)}*{factor(1)} {rng.choice('+-')} {term(1)}"
    return "*".join([product(4), *(factor(rng.randint(1, 2)) for _ in range(rng.randint(1, 2)))])


POWERS = [1, 1, -1, -1, -1, 2, -2, 0.5, 0.5, -0.5]
KINDS = {"trees": tree, "products": products}


def laws(kind: str, seed: int) -> Iterator[dict[str, Any]]:
    """Those that are finite and tame on their ranges, and use at least two columns."""
    rng = random.Random(seed)
    while True:
        law = parse(KINDS[kind](rng), list(COLUMNS))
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
    parser.add_argument("--kind", choices=KINDS, default="trees")
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print(json.dumps(list(islice(laws(options.kind, options.seed), options.count)), indent=1))
