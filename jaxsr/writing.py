"""Writing a file so that it is whole or untouched."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxsr.errors import InputError


@contextmanager
def replaced(path: str | Path) -> Iterator[Path]:
    """A draft of the same name to write to, which takes the file's place when it is done."""
    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".jaxsr-") as folder:
            yield (draft := Path(folder) / target.name)
            with draft.open("ab") as file:
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
