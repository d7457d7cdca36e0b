"""What users call: from a table to its law, and from runs to their differential equations."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxsr.certify import process
from jaxsr.options import checked, limits
from jaxsr.progress import display
from jaxsr.results.result import Result
from jaxsr.settings import Settings
from jaxsr.tables.experiments import select_runs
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
        from jaxsr.pipeline import table as pipeline

        return pipeline.run(chosen, ranges, options, show)


def discover_ode(
    table: Any,
    time: str,
    states: Iterable[str] | None = None,
    inputs: Iterable[str] = (),
    experiment: str | None = None,
    *,
    formula: Mapping[str, str] | None = None,
    initial: Any = None,
    hold: Iterable[str] = (),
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
    """Find the differential equations of the states from their values over time.

    Args:
        table: As for `discover`, with a row for each sample. Cells may be empty.
        time: The column of times, which may be uneven.
        states: The columns that the equations are for. By default those of `formula`, or else all.
        inputs: Measured columns that drive the states, or conditions that are constant in a run.
        experiment: The column that names each row's run, if there are several.
        formula: What is known of some states' rates, such as {"A": "-r(A, B)", "B": "r(A, B)"}.
            A constant or a function of one name is shared.
        initial: Known starts, as a table or mapping of states, and optionally time and run.
            Otherwise they are fitted.
        hold: Inputs that keep their value until the next sample. Plain steps are recognised.
        sigma: As for `discover`, or a mapping with a number or a column for each state.

    The other keywords are those of `discover`.
    """
    options = checked(seed, time_limit, max_evaluations, loss, operators, certify, solver, settings)
    runs = select_runs(table, time, states, inputs, experiment, initial, hold, sigma, formula)
    ranges = limits(bounds, [n for _, template in runs.parts if template for n in template.names])
    with display(progress) as show:
        if options.solver and options.proof_seconds:
            process.require(options.solver)
        from jaxsr.pipeline import ode

        return ode.run(runs, ranges, options, show)
