"""What each command does. Each returns the text to print."""

import json as jsons
import re
from pathlib import Path
from typing import Any

import jaxsr
from jaxsr.cli.arguments import names_in
from jaxsr.cli.output import as_csv, as_json, check_outputs
from jaxsr.demo import LAW, case_a
from jaxsr.errors import InputError, unknown
from jaxsr.io.files import read_table
from jaxsr.io.names import matches
from jaxsr.io.selection import SHAPES
from jaxsr.result import tables
from jaxsr.writing import replaced


def demo(**options: Any) -> str:
    heading = f"The reaction 2A <=> B: 200 noisy rows made from rate = {LAW}\n\n"
    text = _find(case_a(), [], target="rate", **options)
    return text if options.get("json") else heading + text


def fit(file: Path, target: str, sheet: str | None = None, **options: Any) -> str:
    several = names_in(target) or [target]
    table = read_table(file, several[0], sheet)
    if shapes := {name: options.pop(name) for name in SHAPES if name in options}:
        options["shapes"] = shapes
    one = len(several) == 1 or matches(target, table)
    return _find(table, [file], target=target if one else several, **options)


def ode(
    file: Path,
    time: str,
    formula: list[str] | None = None,
    initial: str = "",
    sheet: str | None = None,
    **options: Any,
) -> str:
    table, files = read_table(file, time, sheet), [file]
    if formula:
        options["formula"] = _equations(formula, options.get("states", []))
    if "=" in initial and not Path(initial).exists():
        options["initial"] = dict(_sides(part, "--initial") for part in initial.split(","))
    elif initial:
        options["initial"], files = read_table(Path(initial), time), [file, Path(initial)]
    return _find(table, files, time=time, **options)


def predict(
    model: Path,
    file: Path,
    sheet: str | None = None,
    output: Path | None = None,
    json: bool = False,
) -> str:
    check_outputs([output], [model, file])
    result = jaxsr.load(model)
    used = result.law.formula.columns
    table = tables.read(file, (list(result.symbols)[place] for place in used), sheet)
    names = [f"d{name}/dt" for name in result.targets] if result.dynamics else result.targets
    values = dict(zip(names, result.predict(table).reshape(-1, len(names)).T, strict=True))
    features, _ = tables.features(table, used, result.source)
    return _table(features | values, output, json)


def simulate(
    model: Path,
    file: Path,
    sheet: str | None = None,
    output: Path | None = None,
    json: bool = False,
) -> str:
    check_outputs([output], [model, file])
    result = jaxsr.load(model)
    table = read_table(file, result.dynamics.time if result.dynamics else "", sheet)
    return _table(result.simulate_table(table), output, json)


def train(output: Path, operators: str = "+,-,*", **options: Any) -> str:
    check_outputs([output], [])
    from jaxsr.search.paper import space, training

    chosen = operators.replace(",", " ").split()
    for name in sorted({*chosen} - {*space.USABLE}) or [""] * (not chosen):
        raise unknown("operator", name, space.USABLE)
    trained, figures = training.train(operators=chosen, **options)
    space.save(trained, output)
    return f"Wrote {output}. It reconstructs {figures['exact']:.1%} of random trees exactly."


def _find(
    table: Any, files: list[Path], /, space: str = "", guesses: Any = (), **options: Any
) -> str:
    saved = [Path(guess) for guess in guesses if guess.lower().endswith(".json")]
    outputs = [options.get(name) for name in ("save", "report", "checkpoint")]
    check_outputs(outputs, [*files, *saved, *map(Path, filter(None, [space]))])
    if guesses:
        texts = [guess for guess in guesses if Path(guess) not in saved]
        written = (
            texts
            if "target" in options
            else [_equations([t], options.get("states", [])) for t in texts]
        )
        options["guesses"] = [*map(jaxsr.load, saved), *written]
    if space:
        options["settings"] = (jaxsr.Settings.paper if options.get("preset") else jaxsr.Settings)(
            space=space
        )
    if "group" in options:
        from jaxsr.cli.groups import find_each

        return find_each(table, **options)
    for name in options.keys() & {"shared", "checkpoint", "scheduler"}:
        raise InputError(f"--{name} needs --group")
    return _find_one(table, **options)


def _find_one(
    table: Any,
    json: bool = False,
    save: Path | None = None,
    report: Path | None = None,
    suggest: Any = None,
    **options: Any,
) -> str:
    result = (jaxsr.discover if "target" in options else jaxsr.discover_ode)(table, **options)
    if save:
        result.save(save)
    if report:
        result.report(report, ranges=suggest)
    plan = None if suggest is None else result.next_experiment(suggest)
    if json:
        more = {} if suggest is None else {"next_experiment": plan and plan.to_dict()}
        return jsons.dumps(result.to_dict() | more, indent=2)
    if suggest is None:
        return str(result)
    return f"{result}\n\nNext experiment: {plan or 'none is needed, as there are no rivals.'}"


def _table(columns: dict[str, Any], output: Path | None, json: bool) -> str:
    text = as_json(columns) if json else as_csv(columns)
    if output is None:
        return text
    with replaced(output) as file:
        file.write_text(text, "utf-8")
    return ""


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
