"""A checkpoint and a latent space that the first release wrote are still of use."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import jaxsr
from jaxsr import api
from jaxsr.batch import keys, stream
from jaxsr.cli import main
from jaxsr.io.columns import as_table

SAVED = Path(__file__).with_name("saved")
TABLE = {"S": [1.0, 2, 3, 5, 8], "r": [1.0, 1.35, 1.5, 1.66, 1.79]}


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """The equations in a copy of the checkpoint, with any search made to fail the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stream, "_outcomes", lambda jobs, *_: (pytest.fail(str(j)) for j in jobs))
    shutil.copy(SAVED / "checkpoint-v1.jsonl", "done.jsonl")
    lines = Path("done.jsonl").read_text().splitlines()[1:]
    return [json.loads(line)["result"]["equations"] for line in lines]


@pytest.mark.parametrize(("name", "first"), [("wells.csv", 0), ("wells-semicolon.csv", 2)])
def test_the_command_reuses_the_entries(name, first, entries, capsys):
    options = "--target r --group well --formula a*S/(K+S) --bounds K=0:10 --no-certify --json"
    assert main(["fit", str(SAVED / name), *options.split(), "--checkpoint", "done.jsonl"]) == 0
    groups = json.loads(capsys.readouterr().out)
    assert [group["group"] for group in groups] == ["a", "b"]
    assert all(group["equations"] in entries[first : first + 2] for group in groups)
    assert [round(group["constants"]["a"]["value"]) for group in groups] == [2, 3]


@pytest.mark.parametrize(
    ("place", "keywords"),
    [
        (4, {}),
        (5, {"settings": jaxsr.Settings(patience=3), "sigma": None, "seed": 0}),
        (6, {"settings": jaxsr.Settings.paper(), "sigma": np.full(5, 0.1)}),
    ],
)
def test_a_batch_reuses_the_entries(place, keywords, entries):
    how = {"formula": "a*S/(K+S)", "certify": False, "checkpoint": "done.jsonl"}
    (result,) = jaxsr.discover_batch([TABLE], "r", **how, **keywords)
    assert result.equations == entries[place]


def test_a_group_is_found_under_the_label_that_the_release_gave_it():
    def keys_of(name):
        return keys.keys_of(b"", name, TABLE)

    for written, released in (("25.0", "25"), ("0.10", "0.1"), ("007", "7"), ("1E3", "1000")):
        assert keys_of(written)[1:] == keys_of(released)


def test_runs_that_the_release_merged_get_another_key(tmp_path):
    def key(second):
        (tmp_path / "t.csv").write_text(f"run,t,A\n1.1,0,1\n1.1,1,2\n{second},2,1\n{second},3,2\n")
        return keys.keys_of(b"", "a", as_table(tmp_path / "t.csv"), "run")

    assert key("1.1") != key("1.10")
    assert key("1.1") == keys.keys_of(b"", "a", as_table(tmp_path / "t.csv") | {"run": [1.1] * 4})


def test_a_later_keyword_or_setting_counts_only_away_from_its_default(monkeypatch):
    @dataclass(frozen=True)
    class Later(jaxsr.Settings):
        breadth: int = 3

    def key(**keywords):
        return keys.options_text({"target": "r", **keywords})

    monkeypatch.setattr(api, "discover", lambda table, target, settings=None, flavour=1: None)
    assert key() == key(flavour=1) != key(flavour=2)
    assert key(settings=jaxsr.Settings()) == key(settings=Later()) != key(settings=Later(breadth=4))


def test_a_latent_space_opens_whole(tmp_path):
    from safetensors.numpy import load_file

    from jaxsr.search.paper import space

    released = SAVED / "space-v1.safetensors"
    space.save(space.space_for(str(released), 1, ("+", "-", "*")), tmp_path / "again")
    np.testing.assert_equal(load_file(tmp_path / "again"), load_file(released))
