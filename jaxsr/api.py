"""What users call: from a table to its law, and from runs to their differential equations."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxsr.certify import process
from jaxsr.errors import InputError, unknown
from jaxsr.io.columns import columns_of
from jaxsr.io.experiments import select_runs
from jaxsr.io.names import listed, unused
from jaxsr.io.selection import Selection, read_shapes, select
from jaxsr.io.units import read_units
from jaxsr.options import Options, checked, limits
from jaxsr.progress import display
from jaxsr.result.result import Result
from jaxsr.settings import Settings


def discover(
    table: Any,
    target: Any,
    *,
    formula: str | None = None,
    features: Iterable[str] | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    loss: str | None = None,
    sigma: Any = None,
    bounds: Any = None,
    operators: Iterable[str] | None = None,
    certify: bool | float = True,
    solver: str | None = None,
    preset: str | None = None,
    guesses: Any = None,
    units: Mapping[str, str] | bool | None = None,
    shapes: Mapping[str, Any] | None = None,
    settings: Settings | None = None,
    progress: bool | None = None,
) -> Result:
    """Find the formula that best explains `target`, for its length, from the other columns.

    Args:
        table: A pandas or Polars frame, a mapping of names to arrays, a 2-D array, or a file.
        target: A column's name, a list of several, or an array with a value for each row.
        formula: What is known, such as "k*exp(-E/T)*f(A, B)". A column's name is a variable, any
            other name a constant to fit, and an unknown function a part to discover.
        features: The columns that the formula may use. By default, every numeric one.
        seed: The same seed, data and machine give the same result, unless a time limit cuts in.
        time_limit: Seconds of search, not counting compilation.
        max_evaluations: The most structures whose constants are fitted.
        loss: "squared" (the default), or "absolute" for data with outliers.
        sigma: Each row's standard deviation (an array or a column's name), or "constant" or
            "proportional". By default the likelier of those two, or constant for a known law.
        bounds: Such as {"K": (0, 10)}, or one pair for all constants. None is no bound.
        operators: Such as ["+", "-", "*"]. By default + - * / sqrt pow exp log sin cos.
        certify: Whether to prove the constants globally optimal, or the seconds for it (3).
        solver: A Pyomo solver, such as "scip" or "baron", to do the whole proof.
        preset: "paper" for the paper's method, which changes the defaults of the keywords above.
        guesses: Formulas, or earlier results, for the search to start from.
        units: Each column's unit, or True to take them from the headers' brackets.
        shapes: Such as {"nonnegative": True, "zero_at": "S", "increasing": "S", "decreasing": "I"}.
        settings: Tuning knobs.
        progress: Whether to show progress on standard error. By default, on a terminal.

    Raises:
        InputError: With one line that names what is wrong with the input.
    """
    keywords = dict(locals())
    options = options_of(keywords)
    table = _read(table, target[0] if isinstance(target, list | tuple) and target else target)
    return search(*selected(table, keywords), options, progress)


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
    loss: str | None = None,
    sigma: Any = None,
    bounds: Any = None,
    operators: Iterable[str] | None = None,
    certify: bool | float = True,
    solver: str | None = None,
    preset: str | None = None,
    guesses: Any = None,
    units: Mapping[str, str] | bool | None = None,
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
    options, table = options_of(dict(locals())), _read(table, time)
    runs = select_runs(table, time, states, inputs, experiment, initial, hold, sigma, formula)
    if guesses is not None and all(template for _, template in runs.parts):
        raise InputError("guesses are for states that have no formula")
    runs = replace(
        runs,
        units=read_units(units, [runs.time, *runs.symbols], columns_of(table)),
        guesses=guesses,
    )
    ranges = limits(
        bounds, [n for _, template in runs.parts if template for n in template.names], preset
    )
    with display(progress) as show:
        _require_solver(options)
        from jaxsr.discovery import differences, ode

        return (differences if preset else ode).run(runs, ranges, options, show)


def options_of(keywords: Mapping[str, Any]) -> Options:
    """Check the keywords of `discover`, or if they have no target of `discover_ode`."""
    known = signature(discover if "target" in keywords else discover_ode).parameters
    for name in keywords.keys() - known.keys():
        raise unknown("keyword", name, known)
    return checked(
        **{name: keywords[name] for name in signature(checked).parameters if name in keywords}
    )


def selected(table: Any, keywords: Mapping[str, Any]) -> tuple[list[Selection], Any]:
    """A selection for each target, and the bounds for each."""
    columns, target, get = columns_of(table), keywords["target"], keywords.get
    targets, others = [target], []
    if (
        isinstance(target, list | tuple)
        and target
        and all(isinstance(name, str) for name in target)
    ):
        targets = others = listed(target, columns)
    elif np.ndim(target) == 2 and np.shape(target)[1] > 1:
        given = columns_of(target)
        names = (
            list(given)
            if hasattr(target, "columns")
            else [unused(f"y{k}", columns) for k in range(len(given))]
        )
        columns, targets, others = (
            columns_of(columns | dict(zip(names, given.values(), strict=True))),
            names,
            names,
        )
    sigma, formula = (
        "constant" if get("preset") and get("sigma") is None else get("sigma"),
        get("formula"),
    )
    if formula is not None and (get("guesses") is not None or get("shapes")):
        raise InputError("guesses and shapes are for a search without a formula")
    selections = []
    for each in targets:
        own = formula.get(each) if isinstance(formula, Mapping) and others else formula
        one = select(columns, each, get("features"), sigma, own, others)
        units = read_units(get("units"), [one.target, *one.symbols], columns)
        shapes = read_shapes(get("shapes"), list(one.symbols))
        selections.append(replace(one, units=units, shapes=shapes, guesses=get("guesses")))
    names = list(dict.fromkeys(n for one in selections if one.template for n in one.template.names))
    named, rest = limits(get("bounds"), names, get("preset"))
    owns = [
        [names.index(n) for n in one.template.names] if one.template else [] for one in selections
    ]
    return selections, [(named[:, own], rest) for own in owns]


def search(
    selections: list[Selection], bounds: list[Any], options: Options, progress: bool | None
) -> Result:
    """Find each selection's law."""
    with display(progress) as show:
        _require_solver(options)
        from jaxsr.discovery import table, targets

        return targets.joined(
            [table.run(*each, options, show) for each in zip(selections, bounds, strict=True)],
            selections,
        )


def _read(table: Any, expected: Any) -> Any:
    if not isinstance(table, str | PathLike):
        return table
    from jaxsr.io.files import read_table

    return read_table(Path(table), expected if isinstance(expected, str) else "")


def _require_solver(options: Options) -> None:
    if options.solver and options.proof_seconds:
        process.require(options.solver)
