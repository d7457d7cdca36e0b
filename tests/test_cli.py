import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import misses, recovery, throughput
from benchmarks.judge import dataset
from jaxsr.cli import main


def test_the_demo_finds_case_a(capsys):
    assert main(["demo", "--progress"]) == 0
    out, err = capsys.readouterr()
    forward, reverse = re.search(r"^rate = (\S+)·A\^2 - (\S+)·B$", out, re.M).groups()
    assert (float(forward), float(reverse)) == pytest.approx((0.5, 0.2), abs=0.003)
    assert "formulas fitted, best" in err


def test_puromycin_gives_michaelis_menten(lab, capsys):
    assert main(["fit", str(lab / "puromycin_treated.csv"), "--target", "rate"]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("rate = 212.7·conc / (0.06412 + conc)\n")
    assert err == ""


def test_options_reach_the_search(tmp_path, capsys):
    rows = "".join(f"{x},{x * x % 7},{3 * x}\n" for x in range(1, 20))
    (tmp_path / "t.csv").write_text("flow rate (L/s),other,y\n" + rows)
    options = "--target y --json --seed 4 --max-evaluations 40 --operators +,* --certify 2".split()
    assert main(["fit", str(tmp_path / "t.csv"), "--features", "flow rate", *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["equations"] == {"y": "3.0*flow_rate"}
    assert report["symbols"] == {"flow rate (L/s)": "flow_rate"}
    assert report["evaluations"] <= 40


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit missing.csv --target y", "cannot read missing.csv"),
        ("fit . --target y", "cannot read ."),
        ("fit t.csv --target rte", "did you mean 'rate'"),
        ("fit t.csv", "--target"),
        ("fit t.csv --target rate --seed x", "--seed"),
        ("fit t.csv --target rate --time-limit -1", "time_limit"),
        ("", "command"),
    ],
)
def test_bad_input_exits_with_two_and_one_line(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("conc,rate\n1,2\n2,3\n3,5\n")
    assert main(arguments.split()) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert cause in err
    assert err.count("\n") == 1


def test_a_terminal_without_a_middle_dot_still_gets_the_result(monkeypatch):
    plain = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", plain)
    assert main(["demo"]) == 0
    assert b"rate = 0.4999" in plain.buffer.getvalue()


def test_a_formula_and_its_bounds_may_begin_with_a_minus(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("x,y\n1,-2.00001\n2,-3.99999\n3,-6.00002\n4,-7.99999\n")
    command = ["fit", str(tmp_path / "t.csv"), "--target", "y", "--formula", "-k*x"]
    assert main([*command, "--bounds", "-5:5"]) == 0
    out = capsys.readouterr().out
    assert "k in [-5, 5]" in out
    low, high = map(float, re.search(r"(\d\S*) to (\S+)", out).groups())
    assert 1.9999 < low < high < 2.0001
    assert main([*command, "--bounds", "k=:1.5", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["constants"]["k"]["value"] == 1.5


def test_with_code_on_disk_a_search_needs_neither_flax_nor_gpjax():
    program = (
        "import sys, jaxsr.cli; jaxsr.cli.main(['demo']);"
        "print({'flax', 'gpjax', 'sympy'} & set(sys.modules))"
    )
    for _ in range(2):
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert done.stdout.splitlines()[-1] == b"set()"


def test_a_miss_is_put_down_to_its_cause():
    def why(law, pick):
        problem = {"formula": law, "variables": {"t": [0, 3]}}
        return misses.cause(problem, *dataset(problem, 0), pick, 0)

    assert why("tanh(t)", "0.5*t") == "beyond the operators or the size"
    assert why("2*t + 0.001*sin(t)", "2.0*t") == "not picked"
    assert why("1.5*exp(-0.7*t)", "0.5*t") == "badly fitted"


def test_the_benchmarks_run(tmp_path, capsys):
    problem = {"id": "decay", "formula": "1.5*exp(-0.3*t)", "variables": {"t": [0, 10]}}
    (tmp_path / "one.json").write_text(json.dumps([problem]))
    recovery.main([str(tmp_path / "one.json"), "--seeds", "1"])
    assert "| latent | 1 | 1 (100.0%) | 1 (100.0%) |" in capsys.readouterr().out
    throughput.main(["--trees", "20"])
    assert "fits a second" in capsys.readouterr().out
