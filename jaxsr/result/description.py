"""A result as plain data: the JSON that the command prints."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsr.expressions.printing import python

if TYPE_CHECKING:
    from jaxsr.result.result import Result


def describe(result: "Result") -> dict[str, Any]:
    law, errors, names = result.law, result.law.uncertainty, list(result.symbols.values())
    constants = {
        name: {
            "value": value,
            "std": _finite(errors.std[k]),
            "interval": [_finite(value + side * errors.margin[k]) for side in (-1, 1)],
            "determined": bool(errors.determined[k]),
        }
        | ({} if law.units is None else {"unit": law.units[k]})
        for k, (name, value) in enumerate(result.constants.items())
    }
    report = {
        "equations": result.equations,
        "symbols": dict(result.symbols),
        "functions": {name: python(body, names) for name, body in law.functions.items()},
        "constants": constants,
        "correlations": {
            name: _named(law.names, row)
            for name, row in zip(law.names, errors.correlations, strict=True)
        },
        "merged": dict(law.merged),
        "rss": result.rss,
        "mae": result.mae,
        "noise": result.noise,
        "evaluations": result.evaluations,
        "stopped": result.stopped,
        "left_out": {
            "rows": result.source.rows_left_out,
            "columns": dict(result.source.columns_left_out),
        },
        "certificate": result.certificate.to_dict(),
        "front": [
            {"equations": result.written(formula), "size": size, "rss": rss}
            for formula, size, rss in result.front
        ],
        "rivals": [
            {"equations": result.written(rival.formula), "delta": rival.delta}
            for rival in result.rivals
        ],
    }
    if result.dynamics:
        report["runs"] = [
            {
                "run": run.name,
                "start": run.start,
                "initial": _named(result.targets, run.initial),
                "rmse": _named(result.targets, run.rmse),
            }
            for run in result.dynamics.runs
        ]
    return report


def _named(names: Any, values: np.ndarray) -> dict[str, float | None]:
    return dict(zip(names, map(_finite, values), strict=True))


def _finite(value: float) -> float | None:
    """JSON has no infinity."""
    return float(value) if np.isfinite(value) else None
