"""Among the aliases of a wave on an even grid, the answer is the lowest frequency."""

import numpy as np
import pytest

import jaxsr
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.fit.multistart import lowest_frequency, polish
from jaxsr.models.regression import Fitting

GRID = 0.5 * np.arange(25)


def noise(seed, level=0.1, rows=25):
    return level * np.random.default_rng(seed).normal(size=rows)


@pytest.mark.parametrize("seed", range(10))
def test_a_damped_wave_gets_its_lowest_frequency(seed):
    y = 2 * np.exp(-0.2 * GRID) * np.cos(1.3 * GRID) + noise(seed)
    result = jaxsr.discover(
        {"x": GRID}, y, formula="a*exp(-k*x)*cos(w*x)", seed=seed, certify=False
    )
    assert result.constants["w"] == pytest.approx(1.3, abs=0.05)


TURN = 4 * np.pi  # the frequency of one turn a step
ALIASES = {
    "a sine runs backwards": ("c0 c1 x0 * sin *", GRID, [2, 1.3], [-2, TURN - 1.3]),
    "a negative frequency": ("c0 c1 x0 * sin *", GRID, [2, 1.3], [-2, -1.3]),
    "a far alias": ("c0 c1 x0 * cos *", GRID, [2, 1.3], [2, 300 * TURN + 1.3]),
    "a period": ("c0 x0 c1 / cos *", GRID, [2, 1 / 1.3], [2, 1 / (TURN + 1.3)]),
    "a stiffness": ("c0 c1 ^0.5 x0 * cos *", GRID, [2, 1.69], [2, (TURN + 1.3) ** 2]),
    "a squared sine": ("c0 c1 x0 * sin ^2 *", GRID, [2, 1.3], [2, TURN / 2 - 1.3]),
    "a grid off zero": ("c0 c1 x0 * cos *", GRID + 0.1, [2, 1.3], [2, 5 * TURN + 1.3]),
    "a phase": (
        "c0 c1 x0 * c2 + sin *",
        GRID + 0.37,
        [2, 1.3, 0.4],
        [2, TURN + 1.3, 0.4 - 0.37 * TURN],
    ),
    "gaps and repeats": (
        "c0 c1 x0 * cos *",
        0.5 * np.cumsum(np.resize([2, 3, 0], 25)),
        [2, 1.3],
        [2, TURN - 1.3],
    ),
    "a harmonic": (
        "c0 c1 x0 * cos * c2 2 c1 * x0 * sin * +",
        GRID,
        [2, 1.3, 1],
        [2, TURN - 1.3, -1],
    ),
    "two waves": (
        "c0 c1 x0 * cos * c2 x0 * cos +",
        GRID,
        [2, 1.3, 3.1],
        [2, TURN + 1.3, 2 * TURN - 3.1],
    ),
}


def fitted(words, x, truth, start, bounds=(-np.inf, np.inf)):
    law = Formula(spell(words), np.array(truth, float))
    y = law(x[None], 25) + noise(0, 0.02)
    fitting = Fitting(law, x[None], y, np.ones(25), False, np.outer(bounds, np.ones(len(truth))))
    return fitting.at(polish(fitting, np.array([start], float)))


@pytest.mark.parametrize("kind", ALIASES)
def test_an_alias_gives_way_to_the_lowest_frequency(kind):
    words, x, truth, alias = ALIASES[kind]
    fitting = fitted(words, x, truth, alias)
    assert fitting.formula.constants[1] == pytest.approx(alias[1], rel=0.02)
    lowest = fitting.at(lowest_frequency(fitting))
    assert lowest.formula.constants[1] == pytest.approx(truth[1], rel=0.02)
    between = x[None] + 0.2
    np.testing.assert_allclose(
        lowest.formula(between, 25), fitting.at(np.array(truth)).formula(between, 25), atol=0.1
    )


def test_a_high_frequency_stays_where_the_rows_or_the_bounds_determine_it():
    words, truth = "c0 c1 x0 * cos *", [12, TURN - 1.3]
    uneven = fitted(words, GRID + noise(1, 0.005), truth, truth)
    assert lowest_frequency(uneven) == pytest.approx(truth, rel=0.01)
    bounded = fitted(words, GRID, truth, truth, bounds=(10, 50))
    assert lowest_frequency(bounded) == pytest.approx(truth, rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_the_proof_does_not_swap_in_an_alias_that_rounded_times_favour(seed):
    x = GRID + noise(seed + 10, 3e-6)
    y = 2 * np.cos(1.3 * x) + noise(seed)
    result = jaxsr.discover({"x": x}, y, formula="a*cos(w*x)", bounds=(-50, 50), certify=300)
    assert result.constants["w"] == pytest.approx(1.3, abs=0.05)
    assert result.certificate.status == "proved"
