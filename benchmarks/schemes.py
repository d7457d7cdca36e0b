"""Schemes written as text: their runs by SciPy, and whether found reactions are the same ones."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

from jaxsr.expressions.reactions import Step, equivalent, side

Rate = float | Callable[[dict[str, float]], float]  # a mass-action constant, or of the amounts


def step_of(text: str) -> dict[str, dict[str, int]]:
    """Such as `2 A + B -> C`, in the form of `to_dict()["reactions"]`."""

    def counted(terms: str) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for *count, name in (term.split() for term in terms.split(" + ") if term.strip() != "0"):
            counts[name] += int(*count or [1])
        return dict(counts)

    return dict(zip(("reactants", "products"), map(counted, text.split("->")), strict=True))


def simulated(
    scheme: Mapping[str, Rate],
    start: Mapping[str, float],
    times: Sequence[float],
    dilution: float = 0.0,
    feed: Mapping[str, float] | None = None,
    tolerance: float = 1e-9,
) -> pd.DataFrame:
    """One run from time 0, with a column for the time and for each species."""
    steps = [step_of(text) for text in scheme]
    names = list(dict.fromkeys(n for step in steps for part in step.values() for n in part))
    used, made = (
        np.array([[step[part].get(name, 0) for name in names] for step in steps])
        for part in ("reactants", "products")
    )
    fed = np.array([(feed or {}).get(name, 0.0) for name in names])

    def derivative(_: float, y: np.ndarray) -> np.ndarray:
        amounts = dict(zip(names, y, strict=True))
        rates = [
            rate(amounts) if callable(rate) else rate * np.prod(y**orders)
            for rate, orders in zip(scheme.values(), used, strict=True)
        ]
        return rates @ (made - used) + dilution * (fed - y)

    first = np.array([start.get(name, 0.0) for name in names], float)
    floor = tolerance * max(first.max(), fed.max()) / 100
    path = solve_ivp(derivative, (0, times[-1]), first, "LSODA", times, rtol=tolerance, atol=floor)
    return pd.DataFrame({"t": path.t, **dict(zip(names, path.y, strict=True))})


def runs_of(runs: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([run.assign(run=k + 1) for k, run in enumerate(runs)], ignore_index=True)


def same_chemistry(one: Sequence[dict], other: Sequence[dict], measured: Sequence[str]) -> bool:
    """Whether two lists of steps differ at most in hidden species' names and scales."""

    def numbered(steps: Sequence[dict]) -> set[Step]:
        names = list(measured)
        for step in steps:
            names += [n for n in {**step["reactants"], **step["products"]} if n not in names]

        def counted(part: dict[str, int]) -> tuple[int, ...]:
            return side(names.index(name) for name, count in part.items() for _ in range(count))

        return {Step(counted(step["reactants"]), counted(step["products"])) for step in steps}

    return equivalent(numbered(one), numbered(other), len(measured))


def standing(report: dict, truth: Sequence[dict], measured: Sequence[str]) -> str:
    """Where the true steps are in a result's `to_dict()`: "pick", "rival" or "missed"."""
    if same_chemistry(truth, report["reactions"], measured):
        return "pick"
    is_rival = any(same_chemistry(truth, each["reactions"], measured) for each in report["rivals"])
    return "rival" if is_rival else "missed"
