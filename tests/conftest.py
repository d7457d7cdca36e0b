import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Workers and subprocesses inherit one fresh cache, so each program is compiled about once a run.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="jaxsr-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield


@pytest.fixture
def lab():
    folder = Path(__file__).parents[2] / "shared" / "problems" / "lab"
    if not folder.is_dir():
        pytest.skip("the outside laboratory data sets are absent")
    return folder
