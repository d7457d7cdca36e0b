"""The folder of JAX's disk cache, and the removal of damaged entries from it.

JAX writes an entry in place and never replaces one. So one cut short by a full disk or a killed
process would make every later run warn and compile again. Removing it lets JAX write it anew.
"""

import atexit
import json
import os
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import jax

# For each sound entry: its size, its time of modification and its checksum.
_LEDGER = "jaxsr-checked.json"
# A user may share the folder with other programs. jaxsr's entries are far smaller than this.
_LARGEST_ENTRY = 2**24
# How zlib's and Zstandard's streams begin. JAX uses the second where Python has it.
_CODEC_MARKS = (b"\x78\x9c", b"\x28\xb5")


def folder() -> Path | None:
    """Where JAX keeps compiled code, if it does so on a local disk."""
    place = getattr(jax.config, "jax_compilation_cache_dir", None)
    enabled = getattr(jax.config, "jax_enable_compilation_cache", True)
    return Path(place) if place and enabled and "://" not in str(place) else None


def store(path: Path, content: bytes) -> None:
    """Write a file whole or not at all. A cache that cannot be written only costs time."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(content)
            draft.replace(path)


@cache
def look_after(place: Path) -> None:
    """Repair a cache now, and again at the exit to record what this process added to it."""
    repair(place)
    atexit.register(repair, place)


def repair(place: Path) -> None:
    """Remove JAX's damaged entries. Only those that are new or have changed are read."""
    before = _read_ledger(place / _LEDGER)
    after = {}
    with suppress(OSError), os.scandir(place) as entries:
        for entry in entries:
            if entry.name.endswith("-cache"):
                with suppress(OSError):
                    if record := _check(entry, before.get(entry.name)):
                        after[entry.name] = record
    if after != before:
        store(place / _LEDGER, json.dumps(after).encode())


def _read_ledger(path: Path) -> dict[str, list[int]]:
    try:
        ledger = json.loads(path.read_bytes())
        return {name: [size, time, checksum] for name, (size, time, checksum) in ledger.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def _check(entry: os.DirEntry[str], known: list[int] | None) -> list[int] | None:
    """An entry's line in the ledger. A damaged entry is removed, and has none."""
    status = entry.stat()
    stamp = [status.st_size, status.st_mtime_ns]
    if known and known[:2] == stamp:
        return known
    if status.st_size > _LARGEST_ENTRY:
        return None
    content = Path(entry).read_bytes()
    checksum = zlib.crc32(content)
    # Zstandard's streams hold no checksum of their own, so an altered one may still decompress.
    sound = checksum == known[2] if known else not _is_unreadable(content)
    if sound:
        return [*stamp, checksum]
    os.unlink(entry)
    return None


def _is_unreadable(content: bytes) -> bool:
    """Whether JAX is known to fail on an entry that it could have written."""
    try:
        from jax._src.compilation_cache import compress_executable, decompress_executable

        own_mark = compress_executable(b"")[:2]
    except (ImportError, TypeError):
        return False
    if content.startswith(_CODEC_MARKS) and not content.startswith(own_mark):
        return False  # written, and only ever read, by a Python with the other codec
    try:
        return not decompress_executable(content)
    except Exception:  # each codec has an error of its own
        return True
