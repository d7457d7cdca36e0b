"""The format of a saved result: JSON with the law and all that was said of it, but no rows.

`LAYOUT` is the format. To rename a record's field, change only its name there. To add a field,
give it a default and a key. To change a key or its meaning, raise `VERSION` and add a migration.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, get_type_hints

import cattrs
import numpy as np

from jaxsr.certify.certificate import Certificate
from jaxsr.data.noise import Noise
from jaxsr.errors import InputError
from jaxsr.expressions.operators import CODE, OPERATORS
from jaxsr.expressions.postfix import Formula, nodes_of, pack
from jaxsr.inference.uncertainty import Optimum, Uncertainty
from jaxsr.result import records
from jaxsr.result.consistency import check
from jaxsr.result.records import Record

FORMAT = "jaxsr result"
VERSION = 2
Document = dict[str, Any]  # parsed JSON

# For each kind of record, the keys of its JSON object and the field that each one holds.
LAYOUT: dict[type, dict[str, str]] = {
    Record: {
        "source": "source",
        "law": "law",
        "quality": "quality",
        "alternatives": "alternatives",
        "dynamics": "dynamics",
    },
    records.Source: {
        "targets": "targets",
        "symbols": "symbols",
        "offered": "offered",
        "ranges": "ranges",
        "rows": "rows",
        "rows_left_out": "rows_left_out",
        "columns_left_out": "columns_left_out",
        "lines_left_out": "lines_left_out",
        "cells_read_as_empty": "cells_read_as_empty",
        "censored_cells": "censored_cells",
        "rows_searched": "rows_searched",
        "notes": "notes",
        "units": "units",
    },
    records.Law: {
        "formula": "formula",
        "names": "names",
        "functions": "functions",
        "merged": "merged",
        "uncertainty": "uncertainty",
        "certificate": "certificate",
        "varied": "varied",
        "random": "random",
        "units": "units",
        "findings": "findings",
        "optima": "optima",
        "bounds": "bounds",
        "scheme": "scheme",
    },
    Optimum: {"constants": "constants", "delta": "delta"},
    records.Scheme: {
        "species": "species",
        "hidden": "hidden",
        "steps": "steps",
        "rates": "rates",
        "factors": "factors",
        "conditions": "conditions",
    },
    records.Direction: {"reactants": "reactants", "products": "products"},
    records.Finding: {"kind": "kind", "message": "message"},
    records.Scatter: {
        "column": "column",
        "std": "std",
        "relative": "relative",
        "deviations": "deviations",
        "errors": "errors",
    },
    Uncertainty: {
        "std": "std",
        "margin": "margin",
        "correlations": "correlations",
        "determined": "determined",
        "root": "root",
        "flat": "flat",
        "freedom": "freedom",
        "limits": "limits",
    },
    Certificate: {
        "status": "status",
        "reason": "reason",
        "loss": "loss",
        "lower_bound": "lower_bound",
        "gap": "gap",
        "tolerance": "tolerance",
        "box": "box",
        "solver": "solver",
        "problem": "problem",
        "constants": "constants",
        "starts": "starts",
        "agreed": "agreed",
    },
    records.Quality: {
        "rss": "rss",
        "mae": "mae",
        "noise_kind": "kind",
        "noise": "noise",
        "evaluations": "evaluations",
        "stopped": "stopped",
        "outliers": "outliers",
        "misfit": "misfit",
        "absolute": "absolute",
    },
    Noise: {"level": "level", "floor": "floor"},
    records.Outlier: {"row": "row", "column": "column", "value": "value", "fitted": "fitted"},
    records.Alternatives: {"front": "front", "rivals": "rivals", "ranking": "ranking"},
    records.Ranked: {
        "name": "name",
        "delta": "delta",
        "weight": "weight",
        "equations": "equations",
        "constants": "constants",
        "error": "error",
    },
    records.Entry: {
        "formula": "formula",
        "size": "size",
        "rss": "rss",
        "setup": "setup",
        "scheme": "scheme",
    },
    records.Rival: {
        "formula": "formula",
        "delta": "delta",
        "covariance": "covariance",
        "name": "name",
        "setup": "setup",
        "functions": "functions",
        "scheme": "scheme",
    },
    records.Dynamics: {
        "time": "time",
        "experiment": "experiment",
        "hold": "hold",
        "conditions": "conditions",
        "duration": "duration",
        "samples": "samples",
        "runs": "runs",
        "input_readings": "input_readings",
        "setup": "setup",
    },
    records.Setup: {
        "formula": "formula",
        "observables": "observables",
        "start_columns": "start_columns",
        "start_ranges": "start_ranges",
        "unstated": "unstated",
        "doses": "doses",
        "largest_doses": "largest_doses",
        "steady": "steady",
        "by_row": "by_row",
        "ends": "ends",
    },
    records.Validation: {
        "name": "name",
        "start": "start",
        "initial": "initial",
        "rmse": "rmse",
        "known": "known",
    },
}
# What reading a document of the wrong shape raises.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def _from_version_1(document: Document) -> Document:
    """Version 2 renamed a key, and added the account of the data and the outliers."""
    quality = dict(document["quality"])
    quality["noise_kind"] = quality.pop("kind")
    dynamics = document["dynamics"]
    if dynamics is not None:
        # Version 1 did not keep how the other inputs were read.
        readings = dict.fromkeys(dynamics["conditions"], "constant")
        readings |= dict.fromkeys(dynamics["hold"], "held")
        dynamics = dynamics | {"input_readings": readings}
    return document | {"quality": quality, "dynamics": dynamics}


# Each turns a document of that version into one of the next.
MIGRATIONS: dict[int, Callable[[Document], Document]] = {1: _from_version_1}


def encode(record: Record) -> Document:
    """The record as plain data. The equations are for people, and a check on the rest."""
    equations = records.equations(record.law.formula, record.source)
    heading = {"format": FORMAT, "version": VERSION, "equations": equations}
    return heading | _converter().unstructure(record)


def decode(document: object, name: str) -> Record:
    """The record in a document of any version so far. `name` is the file's, for errors."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{name} is not a saved jaxsr result; write one with --save or save()")
    version = document.get("version")
    if type(version) is not int:
        raise InputError(f"{name} is damaged: it has no format version")
    if version > VERSION:
        raise InputError(f"{name} has format version {version}, so it needs a newer jaxsr")
    try:
        for older in range(version, VERSION):
            document = MIGRATIONS[older](document)
        record = _converter().structure(document, Record)
        check(record)
        if records.equations(record.law.formula, record.source) != document["equations"]:
            raise ValueError("its equations do not match its constants")
    except DAMAGE as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is damaged: {str(cause)[:200]}") from None
    return record


@cache
def _converter() -> cattrs.Converter:
    converter = cattrs.Converter(detailed_validation=False)
    for kind in LAYOUT:
        types = get_type_hints(kind)
        converter.register_unstructure_hook(kind, partial(_write_record, LAYOUT[kind], types))
        converter.register_structure_hook(kind, partial(_read_record, types))
    converter.register_unstructure_hook(int, int)  # also for NumPy's integers
    converter.register_unstructure_hook(float, _write_numbers)
    converter.register_unstructure_hook(np.ndarray, lambda array: _write_numbers(array.tolist()))
    converter.register_structure_hook(np.ndarray, lambda values, _: np.array(values, float))
    converter.register_unstructure_hook(Formula, _write_formula)
    converter.register_structure_hook(Formula, _read_formula)
    return converter


def _write_record(layout: dict[str, str], types: dict[str, type], record: object) -> Document:
    write = _converter().unstructure
    return {key: write(getattr(record, field), types[field]) for key, field in layout.items()}


def _read_record(types: dict[str, type], document: Document, kind: type) -> object:
    """A key that is absent leaves its field at the default."""
    fields: dict[str, object] = {
        field: _converter().structure(document[key], types[field])
        for key, field in LAYOUT[kind].items()
        if key in document
    }
    return kind(**fields)


def _write_numbers(values: float | list) -> float | str | list:
    """JSON has no infinity or NaN, so those are text."""
    if isinstance(values, list):
        return list(map(_write_numbers, values))
    return float(values) if math.isfinite(values) else str(float(values))


def _write_formula(formula: Formula) -> Document:
    """Operators go by name, each with its argument after a colon unless that is 0."""
    words = (OPERATORS[op].name + f":{arg}" * (arg != 0) for op, arg in nodes_of(formula.tree))
    return {
        "postfix": " ".join(words),
        "constants": _write_numbers(formula.constants.tolist()),
        "numbers": list(formula.numbers),
    }


def _read_formula(document: Document, _: type) -> Formula:
    words = (word.partition(":") for word in document["postfix"].split())
    tree = pack([(CODE[name], int(arg or 0)) for name, _, arg in words])
    constants = np.array([float(value) for value in document["constants"]])
    return Formula(tree, constants, tuple(map(float, document["numbers"])))
