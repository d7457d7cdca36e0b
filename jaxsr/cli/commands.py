"""What each command does. Its arguments are its options; it may return an exit status."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import jaxsr
from jaxsr.cli.arguments import names_in
from jaxsr.cli.output import check_distinct, check_output, write_table
from jaxsr.cli.single import find_one
from jaxsr.cli.terminal import show, warnings_as_lines
from jaxsr.demo import LAW, case_a
from jaxsr.errors import ExtrapolationWarning, InputError, unknown
from jaxsr.inference.uncertainty import LEVEL
from jaxsr.io.columns import Table, as_table
from jaxsr.io.names import matches
from jaxsr.io.selection import SHAPES
from jaxsr.result import labelled, tables
from jaxsr.result.bands import simulated_names


def demo(**options: Any) -> int | None:
    heading = f"The reaction 2A <=> B: 200 noisy rows made from rate = {LAW}\n\n"
    return _find(as_table(case_a()), [], target="rate", heading=heading, **options)


def fit(file: Path, target: str, sheet: str | None = None, **options: Any) -> int | None:
    several = names_in(target) or [target]
    table = as_table(file, several[0], sheet)
    if shapes := {name: options.pop(name) for name in SHAPES if name in options}:
        options["shapes"] = shapes
    # A column's name alone leaves it to the data which constants differ.
    alone = {n: options.pop(n)[0] for n in ("vary", "random") if _is_one_name(options.get(n))}
    _read_mappings(options)
    options |= alone
    if "candidates" in options:
        options["candidates"] = _candidates(
            [p for t in options["candidates"] for p in t.split(";")]
        )
    is_one = len(several) == 1 or matches(target, table)
    return _find(table, [file], target=target if is_one else several, **options)


def ode(formula: list[str] | None = None, **options: Any) -> int | None:
    if formula:
        options["formula"] = _equations(formula, options.get("states", []))
    if "candidates" in options:
        named = _candidates(options["candidates"]).items()
        options["candidates"] = {n: _equations([t], options.get("states", [])) for n, t in named}
    return _of_runs(**options)


def reactions(**options: Any) -> int | None:
    for name in sorted(options.keys() & {"preset", "solver", "shared"}):
        raise InputError(f"--{name} is not for reactions")
    if "sbml" in options and "group" in options:
        raise InputError("--sbml writes one mechanism, so it cannot go with --group")
    if "candidates" in options:
        options["candidates"] = _candidates(options["candidates"])
    options.setdefault("reactions", None)
    return _of_runs(**options)


def predict(
    model: Path,
    file: Path,
    sheet: str | None = None,
    output: Path | None = None,
    json: bool = False,
    band: float | None = None,
    noise: bool = False,
) -> None:
    check_output(output, [model, file])
    result = jaxsr.load(model)
    if result.dynamics and (band or noise):
        raise InputError("a system's band is of its runs; use simulate")
    needed = [list(result.symbols)[place] for place in result.law.formula.columns]
    table = tables.read(file, (name for name in needed if name not in result.law.varied), sheet)
    names = [f"d{name}/dt" for name in result.targets] if result.dynamics else result.targets

    def named(values: Any) -> dict[str, np.ndarray]:
        return dict(zip(names, values.reshape(-1, len(names)).T, strict=True))

    with warnings_as_lines(ExtrapolationWarning):
        values = named(result.predict(table))
        if band is not None or noise:
            edges = result.band(table, LEVEL if band is None else band, noise)
            values |= _edge_columns(names, *map(named, edges))
    rows = labelled.read_rows(table, result.law.formula, result.law, result.source)
    features = {column: np.array(own.written)[own.places] for column, own in rows.labels.items()}
    features |= {list(result.symbols)[place]: cells for place, cells in rows.columns.items()}
    write_table(features | values, output, json)


def simulate(
    model: Path,
    file: Path,
    sheet: str | None = None,
    output: Path | None = None,
    json: bool = False,
    band: float | None = None,
    noise: bool = False,
) -> None:
    check_output(output, [model, file])
    result = jaxsr.load(model)
    table = tables.read(file, tables.leading(result.record), sheet)
    with warnings_as_lines(ExtrapolationWarning):
        runs = result.simulate_table(table)
        if band is not None or noise:
            edges = result.band(table, LEVEL if band is None else band, noise)
            runs |= _edge_columns(simulated_names(runs, result.record), *edges)
    write_table(runs, output, json)


def profile(
    model: Path,
    file: Path,
    constant: str,
    sigma: float | str | None = None,
    sheet: str | None = None,
    output: Path | None = None,
    json: bool = False,
) -> None:
    check_output(output, [model, file])
    result = jaxsr.load(model)
    table = tables.read(file, tables.leading(result.record), sheet)
    write_table(result.profile(constant, table, sigma), output, json)


def train(output: Path, operators: str = "+,-,*", **options: Any) -> None:
    check_output(output, [])
    from jaxsr.search.paper import space, training

    chosen = operators.replace(",", " ").split()
    for name in chosen or [""]:
        if name not in space.USABLE:
            raise unknown("operator", name, space.USABLE)
    trained, figures = training.train(operators=chosen, **options)
    space.save(trained, output)
    show(f"Wrote {output}. It reconstructs {figures['exact']:.1%} of random trees exactly.")


def _edge_columns(names: Sequence[str], low: Any, high: Any) -> dict[str, np.ndarray]:
    """A band's two edges, given by name, as columns beside the values."""
    edges = {"low": low, "high": high}
    return {f"{name} {side}": edge[name] for name in names for side, edge in edges.items()}


def _of_runs(
    file: Path,
    time: str | None = None,
    steady: bool = False,
    initial: str = "",
    sheet: str | None = None,
    **options: Any,
) -> int | None:
    if steady == (time is not None):
        raise InputError("give either --time COLUMN or, for steady states, --steady")
    _read_mappings(options)
    table = as_table(file, time or next(iter(options.get("observe", ())), ""), sheet)
    files = [file]
    if "=" in initial and not os.path.exists(initial):
        options["initial"] = _mapping([initial], "--initial")
    elif initial:
        options["initial"] = as_table(Path(initial), time)
        files.append(Path(initial))
    return _find(table, files, time=time, **options)


def _find(
    table: Table, files: list[Path], /, space: str = "", guesses: Sequence[str] = (), **options: Any
) -> int | None:
    """What `demo`, `fit` and `ode` share. `files` are those that the table came from."""
    saved = [Path(guess) for guess in guesses if guess.lower().endswith(".json")]
    outputs = [options.get(name) for name in ("save", "report", "checkpoint", "sbml")]
    check_distinct(outputs, [*files, *saved, *([Path(space)] if space else [])])
    if guesses:
        texts = [guess for guess in guesses if Path(guess) not in saved]
        states = options.get("states", [])
        written: Sequence[object] = texts
        if "reactions" in options:
            written = [[text] for text in texts]
        elif "target" not in options:
            written = [_equations([text], states) for text in texts]
        options["guesses"] = [*map(jaxsr.load, saved), *written]
    if space:
        settings = jaxsr.Settings.paper if options.get("preset") else jaxsr.Settings
        options["settings"] = settings(space=space)
    if "group" in options:
        from jaxsr.cli.groups import find_each

        return find_each(table, **options)
    for name in options.keys() & {"shared", "checkpoint", "scheduler"}:
        raise InputError(f"--{name} needs --group")
    find_one(table, **options)
    return None


def _is_one_name(texts: list[str] | None) -> bool:
    return texts is not None and len(texts) == 1 and "=" not in texts[0]


def _candidates(texts: list[str]) -> dict[str, str]:
    """Each is a name, a colon or `=`, and what the candidate is."""
    named: dict[str, str] = {}
    for text in filter(str.strip, texts):
        name, *rest = (part.strip() for part in re.split("[:=]", text, maxsplit=1))
        if not (name and rest):
            raise InputError(f"--candidates needs a name and a colon before {text.strip()!r}")
        if name in named:
            raise InputError(f"--candidates has {name!r} twice")
        named[name] = rest[0]
    return named


def _read_mappings(options: dict[str, Any]) -> None:
    mappings = {"define", "observe", "doses", "vary", "random", "composition", "feed"}
    for name in options.keys() & mappings:
        options[name] = _mapping(options[name], f"--{name}")


def _mapping(texts: list[str], option: str) -> dict[str, str]:
    """Pairs such as `a=1`, parted by semicolons, or by commas outside brackets."""
    parts = (p for text in texts for p in re.split(r";|,(?![^(\[]*[)\]])", text) if p.strip())
    pairs = [_sides(part, option) for part in parts]
    names = [name for name, _ in pairs]
    if len(set(names)) < len(names):
        raise InputError(f"{option} has {max(names, key=names.count)!r} twice")
    return dict(pairs)


def _equations(texts: list[str], states: list[str]) -> dict[str, str]:
    """Equations are parted by semicolons, or by commas outside brackets."""
    parts = [p for text in texts for p in re.split(r";|,(?=[^,()=;]*=)", text) if p.strip()]
    if len(parts) == len(states) == 1 and "=" not in parts[0]:
        return {states[0]: parts[0]}
    equations = {}
    for left, right in (_sides(part, "--formula") for part in parts):
        if (state := re.sub(r"^d ?(.+?) ?/ ?dt$|^(.+)'$", r"\1\2", left)) in equations:
            raise InputError(f"--formula has two equations for {state!r}")
        equations[state] = right
    return equations


def _sides(text: str, option: str) -> tuple[str, str]:
    left, equals, right = text.partition("=")
    if not equals:
        raise InputError(f"{option} needs a name and = before {text.strip()!r}")
    return left.strip(), right.strip()
