"""What each command does. Each returns the text to print."""

import json as jsons
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jaxsr
from jaxsr.cli.output import as_csv, as_json, check_outputs
from jaxsr.demo import LAW, case_a
from jaxsr.errors import InputError
from jaxsr.tables.files import read_table
from jaxsr.writing import replaced


def demo(**options: Any) -> str:
    heading = f"The reaction 2A <=> B: 200 noisy rows made from rate = {LAW}\n\n"
    text = _find(lambda **how: jaxsr.discover(case_a(), "rate", **how), [], **options)
    return text if options.get("json") else heading + text


def fit(file: Path, target: str, **options: Any) -> str:
    table = read_table(file, target)
    return _find(lambda **how: jaxsr.discover(table, target, **how), [file], **options)


def ode(
    file: Path, time: str, formula: list[str] | None = None, initial: str = "", **options: Any
) -> str:
    table, inputs = read_table(file, time), [file]
    if formula:
        options["formula"] = _equations(formula, options.get("states", []))
    if "=" in initial and not Path(initial).exists():
        options["initial"] = dict(_sides(part, "--initial") for part in initial.split(","))
    elif initial:
        options["initial"], inputs = read_table(Path(initial), time), [file, Path(initial)]
    return _find(lambda **how: jaxsr.discover_ode(table, time, **how), inputs, **options)


def predict(model: Path, file: Path, output: Path | None = None, json: bool = False) -> str:
    check_outputs([output], [model, file])
    result = jaxsr.load(model)
    values = result.predict(read_table(file, next(iter(result.symbols), "")))
    names = [f"d{name}/dt" for name in result.targets] if result.dynamics else result.targets
    return _table(dict(zip(names, values.reshape(-1, len(names)).T, strict=True)), output, json)


def simulate(model: Path, file: Path, output: Path | None = None, json: bool = False) -> str:
    check_outputs([output], [model, file])
    result = jaxsr.load(model)
    table = read_table(file, result.dynamics.time if result.dynamics else "")
    return _table(result.simulate_table(table), output, json)


def _find(
    discover: Callable[..., Any],
    files: list[Path],
    /,
    json: bool = False,
    save: Path | None = None,
    suggest: Any = None,
    **options: Any,
) -> str:
    check_outputs([save], files)
    result = discover(**options)
    if save:
        result.save(save)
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
