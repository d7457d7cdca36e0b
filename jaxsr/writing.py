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
    with _draft(path) as (draft, target):
        yield draft
        with draft.open("ab") as file:
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)


def check_writable(path: str | Path) -> None:
    """Raise now what writing the file would raise later, by trying it on a draft."""
    with _draft(path) as (draft, _):
        draft.write_bytes(b"\n")


def is_same_file(one: Path, other: Path) -> bool:
    """Whether two paths lead to one file, which need not exist yet."""
    if os.path.realpath(one) == os.path.realpath(other):
        return True
    return os.path.exists(one) and os.path.exists(other) and one.samefile(other)


@contextmanager
def _draft(path: str | Path) -> Iterator[tuple[Path, Path]]:
    """A temporary path beside the file, and the file's own with any links followed."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".jaxsr-") as folder:
            yield Path(folder) / target.name, target
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
