import json
from inspect import signature
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsr
from jaxsr.cli import main
from jaxsr.result.file_format import LAYOUT, VERSION, decode, encode
from tests.support import is_exactly, noisy, uniform

SAVED = Path(__file__).with_name("saved")
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "x", "nan", "+ +", "variable:9"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*-v*.json")), ids=lambda path: path.stem)
def test_a_file_of_each_format_version_opens_whole(path):
    report = json.loads(path.with_suffix(".expected").read_text())
    assert {
        key: value for key, value in jaxsr.load(path).to_dict().items() if key in report
    } == report


@pytest.mark.parametrize("kind", LAYOUT, ids=lambda kind: kind.__name__)
def test_every_field_of_a_record_has_a_key_in_the_file(kind):
    assert sorted(LAYOUT[kind].values()) == sorted(signature(kind).parameters)


def is_within(part, whole):
    """Whether `whole` holds all of `part`, and differs only by further keys."""
    if isinstance(part, dict):
        return all(key in whole and is_within(part[key], whole[key]) for key in part)
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(is_within, part, whole))
    return part == whole


@pytest.mark.parametrize("name", ["table", "runs"])
def test_the_format_changes_only_with_its_version(name):
    path = SAVED / f"{name}-v{VERSION}.json"
    assert is_within(json.loads(path.read_text()), encode(jaxsr.load(path).record))


def test_version_1_says_how_inputs_were_read_as_far_as_it_knew():
    document = json.loads((SAVED / "runs-v1.json").read_text())
    assert decode(document, "").dynamics.input_readings == {}
    for key, reading in (("conditions", "constant"), ("hold", "held")):
        document["dynamics"][key] = ["F"]
        assert decode(document, "").dynamics.input_readings == {"F": reading}


def test_a_loaded_result_is_the_saved_one_without_its_rows(tmp_path):
    table = uniform(20, S=(0.8, 1.6), T=(1, 2))
    result = jaxsr.discover(table, noisy(2.3 * table["S"] / (0.8 + table["S"]), 0.1))
    result.save(tmp_path / "m.json")
    loaded = jaxsr.load(tmp_path / "m.json")
    assert (loaded.to_dict(), str(loaded)) == (result.to_dict(), str(result))
    assert loaded.next_experiment() == result.next_experiment() is not None
    assert repr(float(np.sort(table["S"])[7])) not in (tmp_path / "m.json").read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["m.json"]


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "m.json").write_text("old")

    def full(file, *_):
        file.write_bytes(b"ha")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(jaxsr.InputError, match="No space"):
        jaxsr.load(SAVED / "table-v1.json").save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "newer jaxsr"),
        (lambda text: text.replace('"rate": "', '"rate": "2*', 1), "do not match"),
        (lambda text: "[1]", "not a saved jaxsr result"),
    ],
)
def test_a_damaged_or_newer_file_gets_a_clear_error(change, cause, tmp_path):
    (tmp_path / "m.json").write_text(change((SAVED / "table-v1.json").read_text()))
    with pytest.raises(jaxsr.InputError, match=cause):
        jaxsr.load(tmp_path / "m.json")


@settings(max_examples=600)
@given(
    st.sampled_from(sorted(path.name for path in SAVED.glob("*-v*.json"))),
    st.randoms(use_true_random=False),
    JSON,
)
def test_no_change_to_a_file_crashes_the_loader(name, random, value):
    data = place = json.loads((SAVED / name).read_text())
    while True:
        key = random.choice(list(place) if isinstance(place, dict) else range(len(place)))
        if not (isinstance(place[key], dict | list) and place[key] and random.random() < 0.85):
            break
        place = place[key]
    place[key] = value
    try:
        result = jaxsr.Result.from_record(decode(data, name))
    except jaxsr.InputError:
        return
    assert len(result.predict({header: [1.0] for header in result.symbols})) == 1
    assert json.dumps(result.to_dict())


def test_the_command_predicts_and_never_writes_over_an_input(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text(text := "x,=y\n1,3\n2,6\n3,9\n4,12\n")
    Path("link.csv").hardlink_to("t.csv")
    for option in ("--save=./t.csv", "--report=link.csv", "--save=missing/m.json"):
        assert main(["fit", "t.csv", "--target==y", option]) == 2
    assert main(["fit", "t.csv", "--target==y", "--save", "m.json"]) == 0
    assert main("predict m.json t.csv --output m.json".split()) == 2
    assert Path("t.csv").read_text() == text
    Path("new.csv").write_text("X;note\n1,5;a\n;b\n")
    capsys.readouterr()
    assert main("predict m.json new.csv".split()) == 0
    assert capsys.readouterr().out == "x,'=y\n1.5,4.5\n,\n"


def test_a_guess_or_an_earlier_result_seeds_a_search():
    table, law = uniform(150, a=(0, 6), b=(0, 3)), "1.7*sin(2.9*a*b + 0.4)"
    table["y"] = noisy(1.7 * np.sin(2.9 * table["a"] * table["b"] + 0.4))
    how = {"max_evaluations": 1, "certify": False}
    assert not is_exactly(jaxsr.discover(table, "y", **how), law, table)
    seeded = jaxsr.discover(table, "y", guesses=["k*a", "2*sin(2.85*a*b + 0.5)"], **how)
    assert is_exactly(seeded, law, table)
    reordered = {"B": table["b"], "y": table["y"], "a": table["a"]}
    assert jaxsr.discover(reordered, "y", guesses=seeded, **how).rss == pytest.approx(seeded.rss)
    with pytest.raises(jaxsr.InputError, match="uses tanh"):
        jaxsr.discover(table, "y", guesses="tanh(a)")
