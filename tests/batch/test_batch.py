import io
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest

import jaxsr
from benchmarks.systems import table_of
from jaxsr.batch import stream
from jaxsr.cli import main
from tests.support import is_exactly, noisy, uniform, values

LAWS = ["2.3*S/(0.8 + S)", "0.4*S**2 - 0.7*P", "3*exp(-0.4*S)", "1.5*S*P"]


def tables(count, sizes=(40, 200, 25, 300)):
    made = [uniform(sizes[k % len(sizes)], k, S=(0.1, 8), P=(0.5, 3)) for k in range(count)]
    return [
        table | {"r": noisy(values(LAWS[k % 4], table), seed=k)} for k, table in enumerate(made)
    ]


def long_table(count):
    return pd.concat(
        pd.DataFrame(table).assign(well=f"w{k}") for k, table in enumerate(tables(count))
    )


def test_each_result_is_the_single_calls_and_a_bad_table_stops_no_other():
    good = tables(4)
    batch = jaxsr.discover_batch(
        iter([*good[:2], {"S": [1], "r": [2]}, "text", *good[2:]]), "r", certify=False
    )
    assert [type(each) for each in batch[2:4]] == [jaxsr.InputError] * 2
    for table, result in zip(good, batch[:2] + batch[4:], strict=True):
        assert result.to_dict() == jaxsr.discover(table, "r", certify=False).to_dict()
    frame = batch.table()
    assert frame["error"].notna().tolist() == [False, False, True, True, False, False]
    assert frame["c1"][0] == pytest.approx(2.3, rel=0.02)


@pytest.mark.parametrize(
    ("given", "keywords", "cause"),
    [
        (tables(1), {"target": "r", "sed": 1}, "did you mean 'seed'"),
        (tables(1), {"target": "r", "loss": "cubed"}, "loss must be"),
        (tables(1), {}, "give a target"),
        (tables(1)[0], {"target": "r"}, "several tables"),
    ],
)
def test_a_bad_call_raises_at_once(given, keywords, cause):
    with pytest.raises(jaxsr.InputError, match=cause):
        jaxsr.discover_batch(given, **keywords)


def test_a_checkpoint_resumes_after_a_kill_with_nothing_lost_or_repeated(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    long_table(12).to_csv("all.csv", index=False)
    arguments = (
        "fit all.csv --target r --group well --no-certify --checkpoint done.jsonl --json".split()
    )
    killed, done = (
        subprocess.Popen([sys.executable, "-m", "jaxsr", *arguments]),
        tmp_path / "done.jsonl",
    )
    while killed.poll() is None and not (done.exists() and done.read_bytes().count(b"\n") > 3):
        time.sleep(0.01)
    killed.kill()
    killed.wait()
    before = done.read_bytes().count(b"\n") - 1
    with done.open("ab") as file:
        file.write(b'{"key": "half a li')
    worked, work = [], stream.work
    monkeypatch.setattr(stream, "work", lambda job: worked.append(job) or work(job))
    assert main(arguments) == 0
    resumed = json.loads(capsys.readouterr().out)
    assert (before >= 3, len(worked)) == (True, 12 - before)
    names = [json.loads(line)["name"] for line in done.read_text().splitlines()[1:]]
    assert sorted(names) == sorted(f"w{k}" for k in range(12))
    assert main([a for a in arguments if a not in ("--checkpoint", "done.jsonl")]) == 0
    assert json.loads(capsys.readouterr().out) == resumed


def test_a_checkpoint_is_not_reused_for_other_data_or_options_nor_written_over_a_file(tmp_path):
    path, (table,) = tmp_path / "done", tables(1)
    how = {"formula": "a*S/(K + S)", "certify": False, "checkpoint": path}
    doubled = table | {"r": 2 * table["r"]}
    first, second = (jaxsr.discover_batch([each], "r", **how)[0] for each in (table, doubled))
    assert second.constants["a"] == pytest.approx(2 * first.constants["a"])
    assert jaxsr.discover_batch([table], "r", **how, bounds={"K": (1, 2)})[0].constants["K"] == 1
    path.write_text("my notes")
    with pytest.raises(jaxsr.InputError, match="not a checkpoint"):
        jaxsr.discover_batch([table], "r", **how)
    assert path.read_text() == "my notes"


def test_one_law_is_found_for_groups_that_are_each_too_small_to_show_it(tmp_path, capsys):
    rng, S = np.random.default_rng(0), np.geomspace(0.1, 10, 8)
    truth = rng.uniform([1, 0.3], [5, 3], (10, 2))
    rates = truth[:, :1] * S / (truth[:, 1:] + S) + rng.normal(0, 0.04, (10, 8))
    pd.DataFrame(
        {"enzyme": np.repeat(range(10), 8), "S": np.tile(S, 10), "r": rates.ravel()}
    ).to_csv(tmp_path / "t.csv", index=False)
    assert (
        main(["fit", str(tmp_path / "t.csv"), *"--target r --group enzyme --shared".split()]) == 0
    )
    frame = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert frame["equation"].str.fullmatch(r"[\d.]+\*S/\([\d.]+ \+ S\)").all()
    np.testing.assert_allclose(frame[["c1", "c2"]], truth, rtol=0.3)


def test_a_shared_law_is_fitted_under_the_noise_that_chose_it():
    rng, x = np.random.default_rng(0), np.geomspace(0.1, 100, 30)
    groups = [{"x": x, "y": k * x**2 * rng.normal(1, 0.05, 30)} for k in (1, 2, 3)]
    batch = jaxsr.discover_batch(groups, "y", shared=True, certify=False)
    assert [result.noise for result in batch] == ["proportional"] * 3
    expected = [np.mean(group["y"] / x**2) for group in groups]
    np.testing.assert_allclose([r.predict({"x": [1]})[0] for r in batch], expected, rtol=0.01)


def test_runs_are_batched_too_on_any_executor():
    runs = {
        k: table_of({"x": f"-{k}*x**2"}, [np.linspace(0, 4, 30)], [2], noise=0.004) for k in (1, 3)
    }
    with ThreadPoolExecutor(1) as executor:
        batch = jaxsr.discover_batch(runs, time="t", states=["x"], executor=executor, shared=True)
    assert batch.names == ["1", "3"]
    np.testing.assert_allclose([r.predict({"x": [2]})[0, 0] for r in batch], [-4, -12], rtol=0.02)


def test_searches_are_mapped_and_sharded_over_simulated_devices():
    script = """
import json, jax, jaxsr
from tests.batch.test_batch import tables
given, devices = [*tables(11), {"S": [1], "r": [2]}], jax.devices()
batch = jaxsr.discover_batch(given, "r", devices=devices)
alone = jaxsr.discover_batch(given[:4:-1], "r", devices=devices)[::-1]
print(json.dumps([len(devices), [[r.to_dict() for r in b[:-1]] for b in (batch, alone)],
str(batch[-1])]))
"""
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | flags,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    devices, (reports, among_others), error = json.loads(done.stdout)
    assert (devices, "only 1 row" in error) == (2, True)
    assert reports[5:] == among_others
    for table, report in zip(tables(11), reports, strict=True):
        single = jaxsr.discover(table, "r", certify=False)
        np.testing.assert_allclose(
            values(report["equations"]["r"], table), single.predict(table), rtol=1e-4
        )
        assert report["certificate"]["status"] == "proved"


def test_searches_are_mapped_side_by_side_as_on_a_gpu():
    settings, given = (
        jaxsr.Settings(proposals="random", parallel=True, edit_lanes=1, patience=2),
        tables(2),
    )
    batch = jaxsr.discover_batch(
        given, "r", devices=jax.devices()[:1], settings=settings, certify=False
    )
    assert all(map(is_exactly, batch, LAWS, given))


def test_a_dask_cluster_finishes_a_batch_although_a_worker_is_killed(tmp_path, capsys):
    from distributed import Client, LocalCluster

    long_table(10).to_csv(tmp_path / "all.csv", index=False)
    done = tmp_path / "done.jsonl"
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, worker_dashboard_address="127.0.0.1:0", **local
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        victim, _ = client.run(os.getpid).values()
        options = ["--scheduler", cluster.scheduler_address, "--checkpoint", str(done), "--json"]
        run = pool.submit(
            main,
            [
                "fit",
                str(tmp_path / "all.csv"),
                *"--target r --group well --no-certify".split(),
                *options,
            ],
        )
        while not run.done() and not (done.exists() and done.read_bytes().count(b"\n") > 1):
            time.sleep(0.01)
        os.kill(victim, signal.SIGKILL)
        assert not run.done()
        assert run.result() == 0
    reports = json.loads(capsys.readouterr().out)
    assert [report["group"] for report in reports] == [f"w{k}" for k in range(10)]
    assert done.read_bytes().count(b"\n") == 11
    table = tables(2)[1]
    single = jaxsr.discover(table, "r", certify=False)
    assert is_exactly(single, LAWS[1], table)
    assert reports[1]["equations"] == single.equations
