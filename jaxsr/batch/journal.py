"""A batch's results as lines of a file, each written as it ends, so that the batch can resume."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxsr.errors import InputError
from jaxsr.io.columns import columns_of
from jaxsr.result.result import Result
from jaxsr.result.saving import from_data, to_data

HEADER = b'{"format": "jaxsr batch", "version": 1}\n'


class Journal:
    """A result is found again by its data and options, so changing either searches anew."""

    def __init__(self, path: str | Path, keywords: dict[str, Any]) -> None:
        self.name, self.places = str(path), dict[str, int]()
        self.options = json.dumps(keywords, sort_keys=True, default=_plain).encode()
        try:
            self.file = open(path, "a+b")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        self.file.seek(0)
        if not HEADER.startswith(first := self.file.readline(len(HEADER))):
            self.file.close()
            raise InputError(
                f"{path} is not a checkpoint of this jaxsr, and will not be written to"
            )
        end = len(HEADER) * (first == HEADER)
        for line in self.file:
            if line.endswith(b"\n"):
                self.places[line[len('{"key": "') :][:64].decode("latin-1")] = end
                end += len(line)
        # A last line without its end is what a kill in the middle of a write leaves.
        self.file.truncate(end)
        if not end:
            self._append(HEADER)

    def key(self, name: str, table: Any) -> str | None:
        """None for what is no table, whose error is then found again in no time."""
        try:
            columns = columns_of(table)
        except InputError:
            return None
        digest = hashlib.sha256(self.options + json.dumps([name, *columns]).encode())
        for cells in columns.values():
            numeric = cells.dtype.kind in "biuf"
            digest.update(
                cells.astype(float).tobytes() if numeric else repr(cells.tolist()).encode()
            )
        return digest.hexdigest()

    def read(self, key: str | None) -> Result | None:
        """The result that was written under the key, unless its line is damaged."""
        if key not in self.places:
            return None
        self.file.seek(self.places[key])
        try:
            return from_data(json.loads(self.file.readline())["result"], self.name)
        except (ValueError, KeyError):
            return None

    def write(self, key: str | None, name: str, result: Result) -> None:
        self._append(
            json.dumps({"key": key, "name": name, "result": to_data(result)}).encode() + b"\n"
        )

    def close(self) -> None:
        self.file.close()

    def _append(self, line: bytes) -> None:
        self.file.write(line)
        self.file.flush()
        os.fsync(self.file.fileno())


def _plain(value: Any) -> Any:
    if hasattr(value, "__dataclass_fields__"):
        return vars(value)
    if isinstance(value, Result):
        return value.equations
    if hasattr(value, "columns"):
        return columns_of(value)
    return (
        sorted(value)
        if isinstance(value, set | frozenset)
        else np.asarray(value).astype(str).tolist()
    )
