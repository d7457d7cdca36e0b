import numpy as np
import pytest
from scipy.signal import lombscargle

import jaxsr
from jaxsr.search.waves import periodogram
from tests.support import is_exactly, uniform, values


def test_the_periodogram_is_scipys():
    rng = np.random.default_rng(0)
    x, frequencies = rng.uniform(0, 10, 40), 0.1 * np.arange(1, 120)
    y = np.sin(7.3 * x + 1) + rng.normal(0, 0.3, 40)
    (explained,), _ = periodogram(x, (y - y.mean())[None], frequencies)
    expected = lombscargle(x, y, frequencies, normalize=True, floating_mean=True)
    np.testing.assert_allclose(explained, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "law"), [(40, "5 + 2*sin(7.3*x)"), (120, "0.7*x*z + 2*sin(21*x + 0.8)")]
)
def test_a_wave_of_many_periods_is_found(rows, law):
    table = uniform(rows, x=(0, 10), z=(1, 2))
    y = values(law, table) + np.random.default_rng(1).normal(0, 0.06, rows)
    assert is_exactly(jaxsr.discover(table, y, certify=False), law, table)


def test_a_wave_is_found_on_an_offset_a_billion_times_its_size():
    x = uniform(40, x=(0, 10))["x"]
    wave = 2 * np.sin(7.3 * x)
    y = 9192631770 + wave + np.random.default_rng(1).normal(0, 0.06, 40)
    found = jaxsr.discover({"x": x}, y, certify=False)
    np.testing.assert_allclose(found.predict({"x": x}) - 9192631770, wave, atol=0.06)
    assert len(found.constants) == 3
