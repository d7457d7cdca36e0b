"""A result as a JSON file. It holds the law and all that was said of it, but none of the rows."""

import json
import math
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cattrs
import numpy as np
from cattrs import cols

from jaxsr.errors import InputError
from jaxsr.expressions.operators import (
    CODE,
    CONSTANT,
    MAX_EXPONENT,
    NUMBER,
    OPERATORS,
    POWER,
    SQRT,
    VARIABLE,
)
from jaxsr.expressions.postfix import Formula, nodes_of, pack, split
from jaxsr.result.records import Alternatives, Dynamics, Law, Quality, Source
from jaxsr.result.result import Result
from jaxsr.writing import replaced

FORMAT, VERSION = "jaxsr result", 1


class _Saved(NamedTuple):
    equations: dict[str, str]  # for people, and as a check on the rest
    source: Source
    law: Law
    quality: Quality
    alternatives: Alternatives
    dynamics: Dynamics | None


def to_data(result: Result) -> dict[str, Any]:
    parts = result.source, result.law, result.quality, result.alternatives, result.dynamics
    saved = _converter().unstructure(_Saved(result.equations, *parts))
    return {"format": FORMAT, "version": VERSION, **saved}


def from_data(data: Any, name: str) -> Result:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise InputError(f"{name} is not a saved jaxsr result; write one with --save or save()")
    if type(version := data.get("version")) is int and version > VERSION:
        raise InputError(f"{name} has format version {version}, so it needs a newer jaxsr")
    try:
        saved = _converter().structure(data, _Saved)
        _check(saved, version)
        result = Result(*saved[1:])
        if result.equations != saved.equations or not str(result):
            raise ValueError("its equations do not match its constants")
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is damaged: {str(cause)[:200]}") from None
    return result


def save(result: Result, path: str | Path) -> None:
    with replaced(path) as file:
        file.write_text(json.dumps(to_data(result), indent=1, allow_nan=False) + "\n", "utf-8")


def load(path: str | Path) -> Result:
    """Read a result that `save` wrote. Nothing in the file is run."""
    try:
        data = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged or is not JSON: {error}") from None
    return from_data(data, str(path))


def _check(saved: _Saved, version: Any) -> None:
    _, source, law, quality, (front, rivals), dynamics = saved
    targets, columns, count = len(source.targets), len(source.symbols), len(law.names)
    formulas = [law.formula, *(each[0] for each in (*front, *rivals))]
    shapes = [
        (source.ranges, (columns, 2)),
        (law.formula.constants, (count,)),
        *(
            (part, (count,) * (1 + (part is law.uncertainty.correlations)))
            for part in law.uncertainty
        ),
        *((part, (targets,)) for part in (*quality.noise, quality.size)),
        *((rival.covariance, (len(rival.formula.constants),) * 2) for rival in rivals),
        *((part, (targets,)) for run in (dynamics.runs if dynamics else ()) for part in run[2:]),
    ]
    if version != VERSION or any(a.shape != s and (a.size or math.prod(s)) for a, s in shapes):
        raise ValueError("its parts do not fit together")
    if not {*source.symbols} <= {*source.offered} or (dynamics and columns < targets):
        raise ValueError("a column is missing")
    if not all(symbol.isidentifier() for symbol in source.symbols.values()):
        raise ValueError("a symbol is not a name")
    for formula, trees in [
        *((f, targets) for f in formulas),
        *((f, 1) for f in law.functions.values()),
    ]:
        ends = {VARIABLE: columns, CONSTANT: len(formula.constants), NUMBER: len(formula.numbers)}
        if len(split(formula.tree)) != trees or not all(
            0 <= arg < ends[op]
            if op in ends
            else op not in (POWER, SQRT) or abs(arg) <= 8 * MAX_EXPONENT
            for op, arg in nodes_of(formula.tree)
        ):
            raise ValueError("a formula is not well formed")


@cache
def _converter() -> cattrs.Converter:
    """Records are objects by their fields' names, so a renamed field is a new format version."""
    converter = cattrs.Converter(detailed_validation=False)
    converter.register_unstructure_hook_factory(
        cols.is_namedtuple, cols.namedtuple_dict_unstructure_factory
    )
    converter.register_structure_hook_factory(
        cols.is_namedtuple,
        lambda kind: cols.namedtuple_dict_structure_factory(kind, converter, False),
    )
    converter.register_unstructure_hook(float, _numbers)
    converter.register_unstructure_hook(np.ndarray, lambda array: _numbers(array.tolist()))
    converter.register_structure_hook(np.ndarray, lambda data, _: np.array(data, float))
    converter.register_unstructure_hook_func(lambda kind: kind is Formula, _spelt)
    converter.register_structure_hook_func(lambda kind: kind is Formula, _read)
    return converter


def _numbers(values: Any) -> Any:
    """JSON has no infinity or NaN, so those are text."""
    if isinstance(values, list):
        return list(map(_numbers, values))
    return values if math.isfinite(values) else str(float(values))


def _spelt(formula: Formula) -> dict[str, Any]:
    words = (OPERATORS[op].name + f":{arg}" * (arg != 0) for op, arg in nodes_of(formula.tree))
    constants = _numbers(formula.constants.tolist())
    return {"postfix": " ".join(words), "constants": constants, "numbers": list(formula.numbers)}


def _read(data: Any, _: Any) -> Formula:
    words = (word.partition(":") for word in data["postfix"].split())
    tree = pack([(CODE[name], int(arg or 0)) for name, _, arg in words])
    return Formula(
        tree, np.array([*map(float, data["constants"])]), tuple(map(float, data["numbers"]))
    )
