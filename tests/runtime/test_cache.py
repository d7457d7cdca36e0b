"""Damaged entries of JAX's own disk cache are removed, and sound ones are left."""

import os
import random
import sys

import pytest
from jax._src.compilation_cache import compress_executable

from jaxsr.runtime import cache

ENTRY = compress_executable(random.Random(0).randbytes(4000))
ALTERED = ENTRY[:2000] + bytes([ENTRY[2000] ^ 1]) + ENTRY[2001:]
PROGRAMS = """
import jax, numpy as np
from jaxsr.runtime.compiled import stage
from jaxsr.runtime.cores import on_host

events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
x = np.arange(3.0)
with on_host():
    total = jax.numpy.sum(stage(jax.numpy.square, x)(x))
print(total, sum(event.endswith("cache_misses") for event in events))
"""


def entries(folder):
    return sorted(path.name for path in folder.glob("*-cache"))


def test_truncated_entries_cost_one_compilation_and_no_warning(tmp_path, python):
    def compilations():
        done = python(PROGRAMS, JAX_COMPILATION_CACHE_DIR=str(tmp_path), JAXSR_TUNE_XLA="0")
        total, count = done.stdout.split()
        assert (total, done.stderr) == ("5.0", "")
        return int(count)

    first = compilations()
    assert first >= 2
    for path in tmp_path.rglob("*"):
        if path.is_file():
            os.truncate(path, path.stat().st_size // 2)
    assert [compilations(), compilations()] == [first, 0]


@pytest.mark.parametrize("seen_before", [False, True])
@pytest.mark.parametrize("damaged", [b"", ENTRY[:1], ENTRY[:-9], bytes(len(ENTRY))], ids=len)
def test_only_the_damaged_entry_goes(damaged, seen_before, tmp_path):
    for name in ("a-cache", "b-cache", "notes.txt"):
        (tmp_path / name).write_bytes(ENTRY)
    if seen_before:
        cache.repair(tmp_path)
    for name in ("b-cache", "notes.txt"):
        (tmp_path / name).write_bytes(damaged)
        os.utime(tmp_path / name, (1, 1))
    cache.repair(tmp_path)
    assert entries(tmp_path) == ["a-cache"]
    assert (tmp_path / "notes.txt").exists()


def test_one_altered_bit_is_damage_and_a_new_date_is_not(tmp_path):
    for name in ("a-cache", "b-cache"):
        (tmp_path / name).write_bytes(ENTRY)
    cache.repair(tmp_path)
    (tmp_path / "b-cache").write_bytes(ALTERED)
    for name in ("a-cache", "b-cache"):
        os.utime(tmp_path / name, (1, 1))
    cache.repair(tmp_path)
    assert entries(tmp_path) == ["a-cache"]


def test_another_pythons_entries_are_left(tmp_path):
    (other_codec,) = (mark for mark in cache._CODEC_MARKS if not ENTRY.startswith(mark))
    (tmp_path / "a-cache").write_bytes(other_codec + bytes(50))
    cache.repair(tmp_path)
    assert entries(tmp_path) == ["a-cache"]


def test_without_jaxs_decoder_only_what_is_known_to_have_changed_goes(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax._src.compilation_cache", None)
    for name in ("a-cache", "b-cache"):
        (tmp_path / name).write_bytes(b"some later format")
    cache.repair(tmp_path)
    os.truncate(tmp_path / "b-cache", 4)
    cache.repair(tmp_path)
    assert entries(tmp_path) == ["a-cache"]
