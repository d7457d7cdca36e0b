"""The key under which a checkpoint keeps a data set's result: a hash of the data and the options.

A call must give the key that it gave in the first release. So a keyword or a setting that was
added since then counts only when it is not at its default.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from inspect import signature
from typing import Any

import numpy as np

from jaxsr import api
from jaxsr.errors import InputError
from jaxsr.io.cells import labels
from jaxsr.io.columns import columns_of
from jaxsr.io.names import matches
from jaxsr.request import entry_point
from jaxsr.result.result import Result
from jaxsr.settings import Settings

# These two describe the first release, and never change.
FIRST_KEYWORDS = frozenset(
    "target formula features seed time_limit max_evaluations loss sigma bounds operators certify "
    "solver preset guesses units shapes settings time states inputs experiment initial hold".split()
)
FIRST_SETTINGS = {
    "nodes": 48,
    "constants": 12,
    "proposals": "latent",
    "edit_lanes": 3,
    "parallel": False,
    "patience": 12,
    "linear_starts": True,
    "space": None,
    "batch": 24,
    "initial": 0,
    "asked": 16,
    "parsimony": True,
    "global_fits": False,
}


def options_text(keywords: Mapping[str, Any]) -> bytes:
    """The keywords of `discover` or `discover_ode`, in the form that is hashed."""
    parameters = signature(getattr(api, entry_point(keywords))).parameters
    counted = {
        name: value
        for name, value in keywords.items()
        if name in (*FIRST_KEYWORDS, "reactions")
        or not _is_default(value, parameters[name].default)
    }
    return json.dumps(counted, sort_keys=True, default=_as_json).encode()


def keys_of(options: bytes, name: str, table: object, experiment: object = None) -> list[str]:
    """A data set's key, and then any other that the first release may have given it.

    What is no table has none; its error takes no time to find again.
    """
    try:
        columns = columns_of(table)
    except InputError:
        return []
    contents = [_as_bytes(cells) for cells in columns.values()]
    for header in matches(str(experiment), columns) if experiment is not None else ():
        contents.append(_labels_beyond_numbers(header, columns[header]))
    keys = []
    for spelling in dict.fromkeys([name, _as_number(name)]):
        digest = hashlib.sha256(options + json.dumps([spelling, *columns]).encode())
        for content in contents:
            digest.update(content)
        keys.append(digest.hexdigest())
    return keys


def _as_bytes(cells: np.ndarray) -> bytes:
    numeric = cells.dtype.kind in "biuf"
    return cells.astype(float).tobytes() if numeric else repr(cells.tolist()).encode()


def _labels_beyond_numbers(header: str, cells: np.ndarray) -> bytes:
    """Each row's run, if labels such as 1.1 and 1.10 tell runs apart that their values do not."""
    if cells.dtype.kind not in "iuf":
        return b""
    rows = np.flatnonzero(~np.isnan(cells))
    if not len(rows):
        return b""
    try:
        names, runs = labels(header, cells, rows)
    except InputError:
        return b""
    return runs.tobytes() if len(names) > len(np.unique(cells[rows])) else b""


def _as_number(label: str) -> str:
    """A group's label as the first release spelt it: 25 for 25.0, and 0.1 for 0.10."""
    try:
        value = float(label)
    except ValueError:
        return label
    return str(int(value) if value.is_integer() else value)


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def _as_json(value: object) -> object:
    """What stands in the key for a value that JSON cannot hold."""
    if isinstance(value, Settings):
        changed = [f.name for f in fields(value) if getattr(value, f.name) != f.default]
        return FIRST_SETTINGS | {name: getattr(value, name) for name in changed}
    if is_dataclass(value):
        return vars(value)
    if isinstance(value, Result):
        return value.equations
    if hasattr(value, "columns"):
        return columns_of(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    return np.asarray(value).astype(str).tolist()
