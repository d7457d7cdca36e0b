"""A result as plain data: the JSON that the command prints."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxsr.expressions.operators import CONSTANT
from jaxsr.expressions.printing import python
from jaxsr.result.findings import findings_of
from jaxsr.result.records import Dynamics, Entry, Law, Record, Rival, Source, equations, source_of
from jaxsr.result.schemes import describe_reactions
from jaxsr.result.setups import describe_scopes, describe_setup, observed


def describe(record: Record) -> dict[str, Any]:
    """What `Result.to_dict` returns."""
    source = record.source
    law = record.law
    quality = record.quality
    symbols = list(source.symbols.values())
    correlations = zip(law.names, law.uncertainty.correlations, strict=True)
    report = {
        "equations": equations(law.formula, source),
        "findings": [finding._asdict() for finding in findings_of(record)],
        "symbols": dict(source.symbols),
        "functions": {name: python(body, symbols) for name, body in law.functions.items()},
        "constants": describe_constants(law),
        "correlations": {name: _named(law.names, row) for name, row in correlations},
        "merged": dict(law.merged),
        "optima": [
            {
                "equations": equations(law.formula._replace(constants=optimum.constants), source),
                "constants": _named(law.names, optimum.constants),
                "delta": optimum.delta,
            }
            for optimum in law.optima
        ],
        "rss": quality.rss,
        "mae": quality.mae,
        "noise": quality.kind,
        "noise_size": describe_noise(record),
        "outliers": sorted({int(outlier.row) for outlier in quality.outliers}),
        "outlier_values": [
            {"row": int(row), "column": column, "value": _finite(value), "fitted": _finite(fitted)}
            for row, column, value, fitted in quality.outliers
        ],
        "evaluations": quality.evaluations,
        "stopped": quality.stopped,
        **_describe_data(source),
        "certificate": law.certificate.to_dict(),
        "front": [
            {**_describe_other(entry, source), "size": entry.size, "rss": entry.rss}
            for entry in record.alternatives.front
        ],
        "rivals": [_describe_rival(record, rival) for rival in record.alternatives.rivals],
        "ranking": [
            {**each._asdict(), "delta": _finite(each.delta)} for each in record.alternatives.ranking
        ],
        **describe_reactions(law.scheme, source),
        **describe_scopes(law),
        **describe_setup(record),
    }
    return report | (_describe_runs(record.dynamics, record) if record.dynamics else {})


def describe_constants(law: Law) -> dict[str, dict[str, Any]]:
    """Each constant's value, standard error and 95% interval; its unit if the columns have any."""
    errors = law.uncertainty
    intervals = errors.intervals(law.formula.constants)
    constants = {}
    for k, (name, value) in enumerate(zip(law.names, law.formula.constants.tolist(), strict=True)):
        constants[name] = {
            "value": value,
            "std": _finite(errors.std[k]),
            "interval": list(map(_finite, intervals[k])),
            "determined": bool(errors.determined[k]),
        }
        if errors.limits is not None and not np.isnan(errors.limits[k]).any():
            constants[name]["profiled"] = True
        if law.units is not None:
            constants[name]["unit"] = law.units[k]
    if law.scheme is None:
        return constants
    # A mechanism's are listed step by step.
    tree = law.scheme.rates.tree
    by_step = [law.names[place] for place in tree.arg[tree.op == CONSTANT]]
    return {name: constants[name] for name in (*by_step, *law.names)}


def describe_noise(record: Record) -> dict[str, dict[str, float | None]]:
    """For each target, the two terms of its standard deviation `hypot(share * value, floor)`."""
    noise = record.quality.noise
    sizes = {}
    for target, level, floor in zip(record.measured, noise.level, noise.floor, strict=True):
        if np.isinf(floor):
            sizes[target] = {"share": 0.0, "floor": _finite(level)}
        else:
            sizes[target] = {"share": _finite(level), "floor": _finite(level * floor)}
    return sizes


def _describe_data(source: Source) -> dict[str, Any]:
    """What was decided about the user's table."""
    return {
        "left_out": {"rows": source.rows_left_out, "columns": dict(source.columns_left_out)},
        "lines_left_out": dict(source.lines_left_out),
        "cells_read_as_empty": dict(source.cells_read_as_empty),
        "censored_cells": source.censored_cells,
        "rows_searched": source.rows_searched,
        "notes": list(source.notes),
    }


def _describe_other(other: Rival | Entry, source: Source) -> dict[str, Any]:
    own = source_of(source, other)
    return {"equations": equations(other.formula, own), **describe_reactions(other.scheme, own)}


def _describe_rival(record: Record, rival: Rival) -> dict[str, Any]:
    report = {**_describe_other(rival, record.source), "delta": rival.delta}
    record = record.with_answer(rival)
    if rival.name:
        report["name"] = rival.name
    if rival.setup is None:
        return report
    symbols = list(record.source.symbols.values())
    functions = {name: python(body, symbols) for name, body in rival.functions.items()}
    return report | {"functions": functions, "observe": observed(record, rival.setup)}


def _describe_runs(dynamics: Dynamics, record: Record) -> dict[str, Any]:
    runs = [
        {
            "run": run.name,
            "start": run.start,
            "initial": _named(record.source.targets, run.initial),
            "rmse": _named(record.measured, run.rmse),
        }
        for run in dynamics.runs
    ]
    return {"inputs": dict(dynamics.input_readings), "runs": runs}


def _named(names: Iterable[str], values: np.ndarray) -> dict[str, float | None]:
    return dict(zip(names, map(_finite, values), strict=True))


def _finite(value: float) -> float | None:
    """JSON has no infinity."""
    return float(value) if np.isfinite(value) else None
