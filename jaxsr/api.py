"""`discover`: from a table to its law."""

from collections.abc import Iterable
from typing import Any

from jaxsr.certify import process
from jaxsr.options import checked, limits
from jaxsr.progress import display
from jaxsr.results.result import Result
from jaxsr.settings import Settings
from jaxsr.tables.selection import select


def discover(
    table: Any,
    target: Any,
    *,
    formula: str | None = None,
    features: Iterable[str] | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    loss: str = "squared",
    sigma: Any = None,
    bounds: Any = None,
    operators: Iterable[str] | None = None,
    certify: bool | float = True,
    solver: str | None = None,
    settings: Settings | None = None,
    progress: bool | None = None,
) -> Result:
    """Find the formula that best explains `target`, for its length, from the other columns.

    Args:
        table: A pandas or Polars frame, a mapping of names to arrays, or a 2-D array.
        target: A column's name, or an array with a value for each row.
        formula: What is known, such as "k*exp(-E/T)*f(A, B)". A column's name is a variable, any
            other name a constant to fit, and an unknown function a part to discover.
        features: The columns that the formula may use. By default, every numeric one.
        seed: The same seed, data and machine give the same result, unless a time limit cuts in.
        time_limit: Seconds of search, not counting compilation.
        max_evaluations: The most structures whose constants are fitted.
        loss: "squared", or "absolute" for data with outliers.
        sigma: Each row's standard deviation (an array or a column's name), or "constant" or
            "proportional". By default the likelier of those two, or constant for a known law.
        bounds: Such as {"K": (0, 10)}, or one pair for all constants. None is no bound.
        operators: Such as ["+", "-", "*"]. By default + - * / sqrt pow exp log sin cos.
        certify: Whether to prove the constants globally optimal, or the seconds for it (3).
        solver: A Pyomo solver, such as "scip" or "baron", to do the whole proof.
        settings: Tuning knobs.
        progress: Whether to show progress on standard error. By default, on a terminal.

    Raises:
        InputError: With one line that names what is wrong with the input.
    """
    options = checked(seed, time_limit, max_evaluations, loss, operators, certify, solver, settings)
    chosen = select(table, target, features, sigma, formula)
    ranges = limits(bounds, chosen.template.names if chosen.template else ())
    with display(progress) as show:
        if options.solver and options.proof_seconds:
            process.require(options.solver)
        from jaxsr import pipeline

        return pipeline.run(chosen, ranges, options, show)
