import jax
import mpmath
import numpy as np
import pytest

from jaxsr.search.latent.acquisition import log_expected_improvement
from jaxsr.search.latent.surrogate import acquisition


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_log_ei_and_its_slope_agree_with_mpmath(dtype, tolerance, x64):
    u = np.array([30, 2, 0, -2.99, -3, -3.01, -5, -13.1, -13.2, -37.6, -200, -1e5], dtype)
    one = dtype(1)
    value, slope = jax.vmap(
        jax.value_and_grad(lambda u: log_expected_improvement(0 * one, one, u))
    )(u)
    with mpmath.workdps(80):
        exact = [mpmath.mpf(float(each)) for each in u]
        h = [mpmath.npdf(x) + x * mpmath.ncdf(x) for x in exact]
        slopes = [float(mpmath.ncdf(x) / each) for x, each in zip(exact, h, strict=True)]
        np.testing.assert_allclose(value, [float(mpmath.log(each)) for each in h], rtol=tolerance)
    np.testing.assert_allclose(slope, slopes, rtol=100 * tolerance)


def test_the_gp_ignores_padding_and_points_to_the_minimum(x64):
    rng = np.random.default_rng(0)
    points, latents = rng.uniform(-4, 4, (60, 2)), rng.uniform(-4, 4, (500, 2))
    values = np.linalg.norm(points - [1, -2], axis=1)

    @jax.jit
    def scores(points, values, real):
        return acquisition(points, values, real)(latents)

    real = np.arange(60) < 40
    padded = scores(points, np.where(real, values, np.nan), real)
    np.testing.assert_allclose(padded, scores(points[:40], values[:40], real[:40]), rtol=1e-6)
    assert np.linalg.norm(latents[np.argmax(padded)] - [1, -2]) < 1.5
