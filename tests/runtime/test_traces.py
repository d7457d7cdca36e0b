"""A kept trace is reused exactly when nothing that went into it has changed."""

import re
import shutil
from importlib import metadata

import jax
import numpy as np
import pytest

from jaxsr.runtime import compiled, traces, xla


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "folder", lambda: tmp_path)
    return tmp_path / "jaxsr-traces"


@pytest.fixture
def is_traced(folder, monkeypatch):
    """Run a stage as a new process would, and tell whether that traced it."""

    def run(rows=3):
        seen = []

        def doubled(x):
            seen.append(x)
            return 2 * x

        monkeypatch.setattr(compiled, "_STAGES", {})
        traces.fingerprint.cache_clear()
        x = np.ones(rows, np.float32)
        assert jax.device_get(compiled.stage(doubled, x)(x)).tolist() == [2] * rows
        return bool(seen)

    yield run
    traces.fingerprint.cache_clear()


def test_a_stage_is_traced_once_for_each_shape(is_traced):
    assert [is_traced(rows) for rows in (3, 3, 4, 3)] == [True, False, True, False]


def test_only_source_that_can_be_traced_is_in_the_key(is_traced, tmp_path, monkeypatch):
    root = tmp_path / "jaxsr"
    shutil.copytree(traces._ROOT, root, ignore=shutil.ignore_patterns("*.pyc", "*.safetensors"))
    monkeypatch.setattr(traces, "_ROOT", root)
    monkeypatch.setattr(traces, "_sources", traces._sources.__wrapped__)
    is_traced()
    for package, counts in {"io": False, "cli": False, "search/edits": True, "fit": True}.items():
        (root / package / "__init__.py").write_text("# edited")
        assert is_traced() == counts


@pytest.mark.parametrize("library", ["diffrax", "equinox", "lineax", "jaxlib", "numpy", "gpjax"])
def test_a_newer_library_is_traced_again(library, is_traced, monkeypatch):
    is_traced()
    monkeypatch.setattr(traces, "version", lambda n: "99" if n == library else metadata.version(n))
    assert is_traced()


def test_the_key_has_every_dependency_that_builds_on_jax():
    def requirements(name):
        lines = [line for line in metadata.requires(name) or [] if "extra ==" not in line]
        return {re.match(r"[\w.-]+", line)[0].lower().replace("_", "-") for line in lines}

    installed = {each.name.lower().replace("_", "-") for each in metadata.distributions()}
    needed = {other for name in installed & {*traces.LIBRARIES} for other in requirements(name)}
    on_jax = {name for name in needed & installed if "jax" in requirements(name)}
    assert "equinox" in on_jax
    # Flax saves checkpoints with Orbax, and Optax checks arguments with Chex.
    assert on_jax - {"orbax-checkpoint", "chex"} <= set(traces.LIBRARIES)


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.default_prng_impl("rbg"),
        lambda: jax.threefry_partitionable(False),
        lambda: jax.default_matmul_precision("highest"),
        lambda: jax.enable_x64(True),
    ],
)
def test_a_setting_that_changes_a_trace_has_its_own(setting, is_traced):
    is_traced()
    with setting():
        assert is_traced()
    assert not is_traced()


def test_a_setting_that_cannot_change_a_trace_shares_it(is_traced):
    is_traced()
    with jax.numpy_rank_promotion("raise"), jax.default_device(jax.devices("cpu")[0]):
        assert not is_traced()


def test_the_tuning_and_the_environment_of_equinox_are_in_the_key(is_traced, monkeypatch):
    is_traced()
    monkeypatch.setenv("EQX_ON_ERROR", "nan")
    assert is_traced()
    opposite = not xla.tuned()
    monkeypatch.setattr(xla, "tuned", lambda: opposite)
    assert is_traced()


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:40] + b[:39:-1]])
def test_a_damaged_trace_is_made_again_once(damage, is_traced, folder):
    is_traced()
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [is_traced(), is_traced()] == [True, False]


def test_a_cache_that_cannot_be_written_stops_nothing(is_traced, folder):
    folder.write_text("a file in the folder's place")
    assert [is_traced(), is_traced()] == [True, True]
