"""How often the 95% intervals hold the true constants of a simulated Michaelis-Menten law.

python -m benchmarks.coverage
"""

from typing import Any

import numpy as np

import jaxsr

TRUTH = {"V": 2.3, "K": 0.8}


def coverage(rows: int, trials: int, **options: Any) -> float:
    """The share of intervals that cover, with 5% Gaussian noise of the kind that `options` name."""
    rng, covered = np.random.default_rng(0), []
    S = np.geomspace(0.1, 10, rows)
    law = TRUTH["V"] * S / (TRUTH["K"] + S)
    for _ in range(trials):
        y = law + 0.05 * (law if "sigma" in options else law.mean()) * rng.normal(size=rows)
        result = jaxsr.discover({"S": S}, y, formula="V*S/(K + S)", certify=False, **options)
        for name, constant in result.to_dict()["constants"].items():
            covered.append(constant["interval"][0] <= TRUTH[name] <= constant["interval"][1])
    return float(np.mean(covered))


if __name__ == "__main__":
    print("| Rows | Squared loss | Proportional noise | Absolute loss |\n" + "| --- " * 4 + "|")
    for rows in (12, 100):
        kinds: list[dict[str, Any]] = [{}, {"sigma": "proportional"}, {"loss": "absolute"}]
        print(f"| {rows} | " + " | ".join(f"{coverage(rows, 400, **k):.1%}" for k in kinds) + " |")
