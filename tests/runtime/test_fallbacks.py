"""Each of JAX's unstable features is taken away in turn, and a fit still gives its answer."""

import sys
from typing import NamedTuple

import jax
import jaxlib
import numpy as np
import pytest
from scipy.optimize import curve_fit

import jaxsr
from jaxsr.runtime import compiled, traces, xla
from jaxsr.runtime.kernels import kernel

X = np.linspace(0.2, 6, 30)
Y = 3 * X / (0.7 + X) + 0.02 * np.random.default_rng(0).standard_normal(30)


@pytest.fixture(autouse=True)
def fresh_stages(monkeypatch):
    monkeypatch.setattr(compiled, "_STAGES", {})


@pytest.fixture
def fresh_kernels(tmp_path, monkeypatch):
    """Trace kernels again, and keep those traces from the other tests."""
    monkeypatch.setattr(traces, "folder", lambda: tmp_path)
    monkeypatch.delenv(xla.SWITCH, raising=False)
    xla.tuned.cache_clear()
    jax.clear_caches()
    yield
    xla.tuned.cache_clear()
    jax.clear_caches()


def fit_and_compare():
    result = jaxsr.discover(
        {"x": X, "y": Y}, "y", formula="V*x/(K + x)", sigma=np.ones(30), certify=False
    )
    expected, _ = curve_fit(lambda x, V, K: V * x / (K + x), X, Y, xtol=1e-14, ftol=1e-14)
    np.testing.assert_allclose(
        result.predict({"x": X}), expected[0] * X / (expected[1] + X), rtol=1e-6
    )
    assert compiled._STAGES


def is_marked():
    return "xla_cpu_small_call" in jax.jit(kernel(lambda x: x + 1)).lower(X).as_text()


def refuse(*arguments, **keywords):
    raise TypeError("this has changed")


@pytest.mark.parametrize("version", xla.TESTED_JAXLIBS)
def test_a_tested_jaxlib_is_tuned(version, monkeypatch, caplog):
    monkeypatch.delenv(xla.SWITCH, raising=False)
    monkeypatch.setattr(jaxlib, "__version__", version)
    monkeypatch.setattr(xla, "tuned", xla.tuned.__wrapped__)
    assert is_marked()
    assert not caplog.text


def test_the_switch_overrules_the_version(monkeypatch):
    monkeypatch.setattr(xla, "tuned", xla.tuned.__wrapped__)
    monkeypatch.setenv(xla.SWITCH, "0")
    assert not is_marked()
    monkeypatch.setattr(jaxlib, "__version__", "9.0.0")
    monkeypatch.setenv(xla.SWITCH, "1")
    assert is_marked()
    monkeypatch.setenv(xla.SWITCH, "perhaps")
    with pytest.raises(jaxsr.InputError, match="must be 0 or 1"):
        is_marked()


def test_an_untested_jaxlib_gets_no_tuning_and_one_line(fresh_kernels, monkeypatch, caplog):
    compile_with = jax.stages.Lowered.compile
    options = []

    def recorded(program, *given):
        options.extend(given)
        return compile_with(program, *given)

    monkeypatch.setattr(jax.stages.Lowered, "compile", recorded)
    monkeypatch.setattr(jaxlib, "__version__", "9.0.0")
    fit_and_compare()
    assert not is_marked()
    assert not options
    (line,) = (record.message for record in caplog.records if record.name == "jaxsr")
    assert "slower on jaxlib 9.0.0" in line


def test_without_the_module_for_metadata(fresh_kernels, monkeypatch):
    monkeypatch.setenv(xla.SWITCH, "1")
    monkeypatch.setitem(sys.modules, "jax.experimental.xla_metadata", None)
    fit_and_compare()
    assert not is_marked()


def test_with_an_option_that_the_compiler_does_not_know(monkeypatch):
    monkeypatch.setitem(xla._ONE_THREAD, "xla_cpu_no_such_option", True)
    with pytest.raises(Exception, match="xla_cpu_no_such_option"):
        jax.jit(abs).lower(X).compile(xla._ONE_THREAD)
    fit_and_compare()


@pytest.mark.parametrize("name", ["export", "Exported.serialize", "deserialize"])
def test_when_traces_cannot_be_kept(name, tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "folder", lambda: tmp_path)
    monkeypatch.setattr(f"jax.export.{name}", refuse)
    fit_and_compare()
    assert not list(tmp_path.iterdir())


def test_a_named_tuple_that_cannot_be_registered_is_still_returned(monkeypatch):
    class Pair(NamedTuple):
        low: float
        high: float

    monkeypatch.setattr(jax.export, "register_namedtuple_serialization", refuse)
    compiled.serialisable(Pair)
    x = np.float32(1)
    assert compiled.stage(lambda x: Pair(x - 1, x + 1), x)(x).high == 2


def test_an_error_in_a_stage_is_not_hidden():
    with pytest.raises(TypeError, match="this has changed"):
        compiled.stage(refuse, np.float32(1))
