"""Rebuild the manual's made-up data and its picture: python -m scripts.make_examples"""

from pathlib import Path

import numpy as np
import pandas as pd

import jaxsr
from benchmarks.systems import feed, table_of

rng, folder = np.random.default_rng(2), Path(__file__).parents[1] / "examples"


def write(name: str, table: dict[str, np.ndarray]) -> None:
    pd.DataFrame(table).to_csv(folder / f"{name}.csv", index=False, float_format="%.4g")


S = np.repeat([0.1, 0.2, 0.4, 0.7, 1, 1.5, 2.5, 4, 6, 10, 15, 25], 2)
rate = 2.3 * S / (0.8 + S + S**2 / 12) + rng.normal(0, 0.025, len(S))
write("enzyme", {"S (mmol/L)": S, "rate (mmol/L/min)": rate})

A, B, T = rng.uniform([0.1, 0.1, 300], [3, 3, 360], (80, 3)).T
rate = 5e5 * np.exp(-4200 / T) * A * B / (1 + 1.5 * A) * rng.normal(1, 0.01, 80)
write("catalyst", {"A": A, "B": B, "T": T, "rate": rate})

law, times = {"C": "F*(2 - C) - 6*C/(0.5 + C)"}, [np.linspace(0, 1, 51)] * 3
write("tank", table_of(law, times, [0.1, 1.5, 3.5], {"F": feed}, 0.01))

(top, K), S = rng.uniform([1, 0.3], [5, 3], (6, 2)).T[:, :, None], np.geomspace(0.1, 10, 10)
rate = top * S / (K + S) + rng.normal(0, 0.03, (6, 10))
write("wells", {"well": np.repeat(list("ABCDEF"), 10), "S": np.tile(S, 6), "rate": rate.ravel()})

result = jaxsr.discover(folder / "enzyme.csv", "rate")
figure = result.plot()
figure.suptitle(repr(result))
figure.savefig(folder.parent / "docs" / "figures" / "enzyme.png", dpi=80)
