"""Unknown functions inside experiments. The data and the judgement are the benchmark's."""

import pytest

import jaxsr
from benchmarks.hidden_law_cases import TUNING
from benchmarks.hidden_laws import keywords_of, simulated, standing


def discovered(name, **keywords):
    case = TUNING[name]
    return case, jaxsr.discover_ode(simulated(case, 0), **keywords_of(case), **keywords)


def test_a_packed_beds_law_from_its_outlet(tmp_path):
    case, result = discovered("packed_bed")
    assert standing(case, result) != "missed"
    result.save(tmp_path / "bed.json")
    assert jaxsr.load(tmp_path / "bed.json").to_dict() == result.to_dict()
    plan = result.next_experiment()
    assert plan.conditions.keys() == {"T", "pA0", "pB0", "W"}
    assert len(plan.separations) == len(result.rivals) > 0


@pytest.mark.parametrize("name", ["lots_order", "random_uptake", "sensor_curve"])
def test_the_law_is_picked(name):
    case, result = discovered(name)
    assert standing(case, result) == "pick"


def test_a_limit_on_the_search_still_gives_a_fitted_law():
    _, result = discovered("hidden_saturation", max_evaluations=50)
    assert result.stopped == "max_evaluations"
    assert result.constants["k"] == pytest.approx(0.5, rel=0.03)
