"""Operon at its best settings, on the cores that jaxsr has."""

import os
import time

import numpy as np
import sympy as sp


def operon(
    names: list[str], X: np.ndarray, y: np.ndarray, noise: float, seed: int
) -> tuple[list[str], float]:
    """Operon's own pick after a million evaluations, and its seconds.

    It is told the true noise. It always adds an intercept, so the pick comes with and without it.
    """
    from pyoperon.sklearn import SymbolicRegressor

    model = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,constant,variable,exp,log,sin,cos,sqrt,square,pow",
        objectives=["r2", "length"],
        max_length=25,
        population_size=1000,
        generations=10_000,
        max_evaluations=1_000_000,
        optimizer="lm",
        optimizer_iterations=5,
        uncertainty=[noise],
        model_selection_criterion="minimum_description_length",
        n_threads=len(os.sched_getaffinity(0)),
        random_state=seed,
    )
    start = time.perf_counter()
    model.fit(np.asfortranarray(X), y)
    seconds = time.perf_counter() - start
    text = model.get_model_string(model.model_, precision=40, names=names).replace("^", "**")
    law = sp.sympify(text, locals={name: sp.Symbol(name) for name in names}).evalf(12)
    return [str(law), str(law.as_coeff_Add()[1])], seconds
