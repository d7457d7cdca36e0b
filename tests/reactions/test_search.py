"""Mechanisms found in runs that SciPy made, and what is done with them afterwards.

Every search here has six species with its hidden ones, so all share one compiled screen.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxsr
from benchmarks.schemes import runs_of, simulated, standing, step_of
from jaxsr.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "mechanism.csv"
TIMES = np.array([0, 0.3, 0.7, 1.2, 2, 3, 4.5, 6.5, 9, 12, 16, 20])


def measured(runs, noise=0.01, without=()):
    """With a share and a floor of noise on each species."""
    table = runs_of(runs).drop(columns=list(without))
    rng = np.random.default_rng(0)
    for name in table.columns.difference(["t", "run", "T", "F", "cat", "added"]):
        table[name] += rng.normal(0, noise * np.hypot(table[name], 0.1 * table[name].max()))
    return table


def search(table, **keywords):
    return jaxsr.discover_reactions(table, "t", experiment="run", **keywords)


def place_of(scheme, result, names):
    return standing(result.to_dict(), list(map(step_of, scheme)), names)


def in_roadrunner(result, times):
    import roadrunner

    runner = roadrunner.RoadRunner(result.sbml())
    runner.integrator.relative_tolerance = 1e-10
    runner.timeCourseSelections = [f"[{name}]" for name in runner.model.getFloatingSpeciesIds()]
    return np.array(runner.simulate(times=list(map(float, times))))


@pytest.fixture(scope="module")
def heated():
    return search(EXAMPLE, temperature="T")


def test_a_hidden_intermediate_is_found_with_the_activation_energies(heated):
    assert place_of(["A + B -> X", "X -> C", "B + C -> D"], heated, "ABCD") == "pick"
    energies = [heated.constants[name] for name in ("E1", "E2", "E3")]
    assert energies == pytest.approx([50e3, 70e3, 40e3], rel=0.05)
    first = heated.to_dict()["reactions"][0]
    at_322 = eval(first["rate"], {"exp": np.exp, "A": 1, "B": 1, "T": 322})
    assert at_322 == pytest.approx(0.25, rel=0.02)
    assert "A + B -> X1" in str(heated)


def test_sbml_simulates_as_the_result_does(heated):
    start = heated.to_dict()["runs"][0]["initial"]
    expected = heated.simulate(TIMES, start, {"T": 313})
    assert in_roadrunner(heated, TIMES) == pytest.approx(expected, abs=1e-6)
    assert all(f'parameter id="{name}"' in heated.sbml() for name in heated.constants)


def test_a_mechanism_is_saved_whole_and_reported(heated, tmp_path):
    heated.save(tmp_path / "saved.json")
    loaded = jaxsr.load(tmp_path / "saved.json")
    assert loaded.to_dict() == heated.to_dict()
    assert loaded.sbml() == heated.sbml()
    heated.report(tmp_path / "page.html")
    assert "A + B -&gt; X1" in (tmp_path / "page.html").read_text("utf-8")


def test_scales_gaps_own_times_and_a_gross_error_change_nothing():
    scheme = {"A + B -> 2 B": 2.0, "B -> C": 0.3, "C -> B": 0.1, "2 C -> D": 0.4}
    rng = np.random.default_rng(1)
    starts = [
        {"A": 1, "B": 0.05},
        {"A": 0.5, "B": 0.2},
        {"A": 1.5, "B": 0.02},
        {"A": 0.4, "C": 0.6},
    ]
    times = [np.sort(np.append(0, rng.uniform(0.1, 4, 11 + k) ** 2)) for k in range(4)]
    table = measured([simulated(scheme, *run) for run in zip(starts, times, strict=True)])
    table.loc[rng.random(len(table)) < 0.2, "C"] = np.nan
    table.loc[5, "B"] *= 10
    table = table.assign(t=3600 * table.t, A=1e-3 * table.A, B=1e-3 * table.B, C=1e-3 * table.C)
    headers = {"A": "A (mol/L)", "B": "B (mol/L)", "C": "C (mol/L)", "D": "D (mmol/L)"}
    result = search(table.rename(columns=headers))
    renamed = [
        {
            side: {headers[name]: n for name, n in part.items()}
            for side, part in step_of(text).items()
        }
        for text in scheme
    ]
    assert standing(result.to_dict(), renamed, list(headers.values())) == "pick"
    assert result.to_dict()["outliers"] == [5]
    per_second = np.array([0.1, 0.3, 400, 2000]) / 3600
    assert sorted(result.constants.values()) == pytest.approx(per_second, rel=0.1)


def test_a_stirred_tank_with_a_catalyst():
    runs = []
    for flow, catalyst, fed in ((0.1, 0.01, 1.0), (0.3, 0.03, 2.0), (0.2, 0.005, 1.5)):
        scheme = {"A -> B": 30 * catalyst, "A + B -> C": 0.5}
        run = simulated(scheme, {"A": 1}, TIMES, flow, {"A": fed})
        runs.append(run.assign(F=flow, cat=catalyst))
    table = measured(runs).assign(A_in=np.repeat([1.0, 2.0, 1.5], len(TIMES)))
    result = search(table, flow="F", feed={"A": "A_in"}, initial={"A": 1, "B": 0, "C": 0})
    assert place_of(["A + cat -> B + cat", "A + B -> C"], result, ["A", "B", "C", "cat"]) == "pick"
    assert sorted(result.constants.values()) == pytest.approx([0.5, 30], rel=0.03)
    truth = simulated({"A -> B": 0.3, "A + B -> C": 0.5}, {"A": 1}, TIMES, 0.1, {"A": 1.0})
    assert in_roadrunner(result, TIMES) == pytest.approx(
        truth[["A", "B", "C"]].to_numpy(), abs=0.01
    )


def test_a_saturating_step_is_found_without_being_asked_for():
    scheme = {"A -> B": lambda c: 0.5 * c["A"] / (0.4 + c["A"]), "B -> C": 0.3, "C -> D": 0.1}
    result = search(measured([simulated(scheme, {"A": a}, TIMES) for a in (0.3, 1, 2, 4)], 0.02))
    assert place_of(scheme, result, "ABCD") == "pick"
    rate = result.to_dict()["reactions"][0]["rate"]
    A = np.array([0.1, 1.0, 4.0])
    assert eval(rate, {"A": A}) == pytest.approx(0.5 * A / (0.4 + A), rel=0.03)


def test_known_steps_are_completed_from_an_indirect_signal():
    scheme = {"A + B -> C": 0.6, "C -> D": 0.25}
    starts = [{"A": 1, "B": 1}, {"A": 2, "B": 0.7}, {"A": 0.5, "B": 1.5}]
    runs = [simulated(scheme, start, TIMES) for start in starts]
    table = measured([run.assign(signal=40 * run.C + 5 * run.A) for run in runs], without="C")
    result = search(table, reactions=["A + B -> C", "..."], observe={"signal": "eC*C + 5*A"})
    assert place_of(scheme, result, "ABCD") == "pick"
    assert result.constants["eC"] == pytest.approx(40, rel=0.03)


def test_the_next_experiment_separates_rivals_that_the_runs_cannot():
    """With A and B always alike, the data cannot say which of them meets C."""
    scheme = {"A + B -> C": 1.0, "A + C -> A + D": 0.8}
    runs = [simulated(scheme, {"A": a, "B": a}, TIMES[1:]) for a in (0.5, 1, 2)]
    starts = pd.DataFrame(
        {"run": [1, 2, 3], "t": 0, "A": [0.5, 1, 2], "B": [0.5, 1, 2], "C": 0, "D": 0}
    )
    result = search(measured(runs, noise=0.03), initial=starts)
    places = [place_of(["A + B -> C", f"{n} + C -> {n} + D"], result, "ABCD") for n in "AB"]
    assert sorted(places) == ["pick", "rival"]
    plan = result.next_experiment()
    assert plan.conditions["A"] != pytest.approx(plan.conditions["B"], rel=0.3)
    assert min(plan.separations) > 20


def test_a_known_scheme_from_the_command_line(tmp_path, capsys):
    scheme = {"A -> X": 0.8, "X -> A": 0.3, "X -> B": 0.2}
    runs = [simulated(scheme, {"A": a}, TIMES) for a in (1, 2)]
    measured(runs, noise=0.003, without="X").to_csv(tmp_path / "runs.csv", index=False)
    arguments = ["reactions", str(tmp_path / "runs.csv"), "--time", "t", "--experiment", "run"]
    arguments += ["--reaction", "A <=> X", "--reaction", "X -> B", "--json"]
    assert main([*arguments, "--sbml", str(tmp_path / "model.xml")]) == 0
    report = json.loads(capsys.readouterr().out)
    values = {name: each["value"] for name, each in report["constants"].items()}
    assert values == pytest.approx({"k1": 0.8, "k1r": 0.3, "k2": 0.2}, rel=0.02)
    assert [step["reactants"] for step in report["reactions"]] == [{"A": 1}, {"X": 1}, {"X": 1}]
    assert "<reaction id=" in (tmp_path / "model.xml").read_text("utf-8")


@pytest.fixture(scope="module")
def chain():
    scheme = {"A -> X": 0.8, "X -> B": 0.2}
    return measured([simulated(scheme, {"A": a}, TIMES) for a in (1, 2)], without="X")


def test_candidates_with_other_species_are_ranked_and_may_be_rivals(chain):
    candidates = {
        "direct": ["A -> B"],
        "doubled": ["A -> 2 Y", "Y -> 0.5 B"],
        "two steps": ["A -> X -> B"],
    }
    result = search(chain, candidates=candidates, initial={"B": 0})
    report = result.to_dict()
    deltas = {each["name"]: each["delta"] for each in report["ranking"]}
    assert deltas["direct"] > 50
    assert [deltas["doubled"], deltas["two steps"]] == pytest.approx([0, 0], abs=0.01)
    (rival,) = report["rivals"]
    assert {*rival["equations"], *report["equations"]} == {"A", "B", "X", "Y"}
    assert max(result.next_experiment().separations) < 0.1


def test_a_batch_finds_mechanisms_with_units(chain):
    units = {"t": "min", "A": "mol/L", "B": "mol/L"}
    keywords = {"time": "t", "experiment": "run", "reactions": ["A -> X -> B"], "units": units}
    (result,) = jaxsr.discover_batch([chain], **keywords)
    first = result.to_dict()["constants"]["k1"]
    assert (first["value"], first["unit"]) == (pytest.approx(0.8, rel=0.02), "1/min")


def test_a_composition_brings_in_the_water_that_nobody_measured():
    scheme = {"A + B -> C": 0.7, "C -> D": 0.2}
    runs = []
    for a in (1.0, 2.0):
        before = simulated(scheme, {"A": a, "B": 0.5}, TIMES[:7]).assign(added=[0] * 6 + [1])
        dosed = before.iloc[-1].to_dict() | {"B": before.B.iloc[-1] + 1}
        after = simulated(scheme, dosed, TIMES[1:7]).assign(added=0)
        runs.append(pd.concat([before, after.assign(t=after.t + TIMES[6])]))
    composition = {"A": "CH3COOH", "B": "C2H5OH", "C": "C4H8O2", "D": "C4H8O2"}
    result = search(measured(runs), composition=composition, doses={"B": "added"})
    assert place_of(["A + B -> C + W", "C -> D"], result, "ABCD") == "pick"


def test_a_guess_starts_the_search(chain):
    result = search(chain, guesses=["A -> X", "X -> B"], initial={"B": 0})
    assert sorted(result.constants.values()) == pytest.approx([0.2, 0.8], rel=0.1)


def test_a_rate_constant_differs_between_lots():
    runs = [simulated({"A -> B": k}, {"A": 1}, TIMES) for k in (0.3, 0.6)]
    table = measured(runs, noise=0.003)
    table = table.assign(lot=np.where(table["run"] == table["run"].iloc[0], "x", "y"))
    result = search(table, species=["A", "B"], reactions=["A -> B"], vary={"k1": "lot"})
    assert result.constants == pytest.approx({"k1[x]": 0.3, "k1[y]": 0.6}, rel=0.03)


def test_a_steps_rate_is_discovered():
    runs = [simulated({"2 A -> B": 0.2}, {"A": a}, TIMES) for a in (0.5, 1, 3)]
    result = search(measured(runs, noise=0.003), reactions=["2 A -> B : r(A)"])
    (step,) = result.to_dict()["reactions"]
    assert step["rate"].endswith("*A**2")
    assert [*result.constants.values()] == pytest.approx([0.2], rel=0.03)
