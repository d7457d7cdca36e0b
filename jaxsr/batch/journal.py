"""A batch's results as lines of a file, each written as it ends, so that the batch can resume."""

import json
import os
from pathlib import Path
from typing import Any

from jaxsr.batch import keys
from jaxsr.errors import InputError
from jaxsr.result.file_format import decode, encode
from jaxsr.result.result import Result

HEADER = b'{"format": "jaxsr batch", "version": 1}\n'


class Journal:
    """A result is found again by its data and options, so changing either searches anew."""

    def __init__(self, path: str | Path, keywords: dict[str, Any]) -> None:
        self.name, self.places = str(path), dict[str, int]()
        self.options = keys.options_text(keywords)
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

    def key(self, name: str, table: object) -> str | None:
        return keys.key_of(self.options, name, table)

    def read(self, key: str | None) -> Result | None:
        """The result that was written under the key, unless its line is damaged."""
        if key not in self.places:
            return None
        self.file.seek(self.places[key])
        try:
            return Result.from_record(decode(json.loads(self.file.readline())["result"], self.name))
        except (ValueError, KeyError):
            return None

    def write(self, key: str | None, name: str, result: Result) -> None:
        self._append(
            json.dumps({"key": key, "name": name, "result": encode(result.record)}).encode() + b"\n"
        )

    def close(self) -> None:
        self.file.close()

    def _append(self, line: bytes) -> None:
        self.file.write(line)
        self.file.flush()
        os.fsync(self.file.fileno())
