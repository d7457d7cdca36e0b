"""A batch's results as lines of a file, each written as it ends, so that the batch can resume."""

import json
import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from jaxsr.batch import keys
from jaxsr.errors import InputError
from jaxsr.result.file_format import decode, encode
from jaxsr.result.result import Result

# The version is that of the lines. Each line's result has a version of its own.
HEADER = b'{"format": "jaxsr batch", "version": 1}\n'
_KEY = slice(len('{"key": "'), len('{"key": "') + 64)  # of a line; a SHA-256 has 64 digits


class CheckpointWarning(UserWarning):
    """A result could not be added to a checkpoint. The batch goes on, and still returns it."""


def check_checkpoint(path: str | Path) -> None:
    """Refuse a file that exists and is no checkpoint."""
    if not os.path.exists(path):
        return
    if not os.path.isfile(path):
        raise InputError(f"cannot write {path}: it is not a regular file")
    try:
        with open(path, "r+b") as file:
            start = file.read(len(HEADER))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    if not HEADER.startswith(start):
        raise InputError(f"{path} is not a checkpoint of this jaxsr, and will not be written to")


class Journal:
    """A result is found again by its data and options, so changing either searches anew."""

    def __init__(self, path: str | Path, keywords: Mapping[str, object]) -> None:
        self.name = str(path)
        self.options = keys.options_text(keywords)
        self.experiment = keywords.get("experiment")
        self.places: dict[str, int] = {}  # where each key's line starts
        self.unfinished: int | None = None  # where a line starts that was written only in part
        self.has_warned = False
        check_checkpoint(path)
        try:
            with ExitStack() as files:
                # A buffer would keep what failed to be written, and try it again later.
                self.writer = files.enter_context(open(path, "ab", buffering=0))
                self.reader = files.enter_context(open(path, "rb"))
                self._index()
                self.files = files.pop_all()
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    def key(self, name: str, table: object) -> str | None:
        """The key that a data set's result is under, or is to go under."""
        own = keys.keys_of(self.options, name, table, self.experiment)
        return next((key for key in own if key in self.places), own[0] if own else None)

    def read(self, key: str | None) -> Result | None:
        """The result that was written under the key, unless its line is damaged."""
        if key not in self.places:
            return None
        self.reader.seek(self.places[key])
        try:
            entry = json.loads(self.reader.readline())
            return Result.from_record(decode(entry["result"], self.name))
        except (ValueError, KeyError):
            return None

    def write(self, key: str | None, name: str, result: Result) -> None:
        """Add a result. A failure, such as a full disk, does not stop the batch."""
        line = json.dumps({"key": key, "name": name, "result": encode(result.record)})
        try:
            self._append(line.encode() + b"\n")
        except OSError as error:
            if not self.has_warned:
                self.has_warned = True
                message = (
                    f"cannot write {self.name}: {error.strerror}; the batch goes on, "
                    "but a result that is not written there cannot be resumed"
                )
                warnings.warn(message, CheckpointWarning, stacklevel=2)

    def close(self) -> None:
        self.files.close()

    def _index(self) -> None:
        """Find each whole line. A last one without its end is what a kill during a write leaves."""
        end = 0
        for line in self.reader:
            if line.endswith(b"\n"):
                self.places[line[_KEY].decode("latin-1")] = end
                end += len(line)
        self.writer.truncate(end)
        if not end:
            self._append(HEADER)

    def _append(self, line: bytes) -> None:
        """Add a line, in place of any that was left unfinished."""
        descriptor = self.writer.fileno()
        if self.unfinished is not None:
            os.ftruncate(descriptor, self.unfinished)
        self.unfinished = os.fstat(descriptor).st_size
        while line:
            line = line[os.write(descriptor, line) :]
        os.fsync(descriptor)
        self.unfinished = None
