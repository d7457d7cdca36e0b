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
from jaxsr.io.columns import columns_of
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
    parameters = signature(api.discover if "target" in keywords else api.discover_ode).parameters
    counted = {
        name: value
        for name, value in keywords.items()
        if name in FIRST_KEYWORDS or not _is_default(value, parameters[name].default)
    }
    return json.dumps(counted, sort_keys=True, default=_as_json).encode()


def key_of(options: bytes, name: str, table: object) -> str | None:
    """A data set's key; None for what is no table, whose error takes no time to find again."""
    try:
        columns = columns_of(table)
    except InputError:
        return None
    digest = hashlib.sha256(options + json.dumps([name, *columns]).encode())
    for cells in columns.values():
        numeric = cells.dtype.kind in "biuf"
        digest.update(cells.astype(float).tobytes() if numeric else repr(cells.tolist()).encode())
    return digest.hexdigest()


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
