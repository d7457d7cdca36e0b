"""A bad option costs no search, and a failure after the search loses no result."""

import errno
import json
import os
import sys
import time
from concurrent.futures import BrokenExecutor, Executor, Future
from pathlib import Path

import pytest

import jaxsr
from jaxsr import api
from jaxsr.batch import stream
from jaxsr.batch.journal import CheckpointWarning
from jaxsr.cli import main

LAW = jaxsr.load(Path(__file__).parents[1] / "result" / "saved" / "table-v1.json")
FIT = ["fit", "t.csv", "--target", "rate"]
BATCH = [*FIT, "--group", "well", "--json"]


@pytest.fixture(autouse=True)
def searches(tmp_path, monkeypatch):
    """The tables that were searched. Each search finds `LAW` at once."""
    monkeypatch.chdir(tmp_path)
    rows = [f"{well},{S},{well + S}" for well in range(4) for S in (1, 2, 3)]
    Path("t.csv").write_text("\n".join(["well,S (mM),rate", *rows]))
    tables = []
    monkeypatch.setattr(api, "discover", lambda table, **_: tables.append(table) or LAW)
    return tables


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--save missing/m.json", "cannot write missing/m.json"),
        ("--save t.csv/m.json", "cannot write t.csv/m.json"),
        (f"--report {'r' * 300}.html", "cannot write"),
        ("--save .", "not a regular file"),
        ("--suggest wel=0:5", "did you mean 'well'"),
        ("--suggest S=5:1", "range of 'S (mM)'"),
        ("--suggest S=:1", "range of 'S (mM)'"),
        ("--suggest 0:5", "a column's name"),
        ("--suggest rate=0:5", "no law may depend on"),
        ("--suggest well=0:5 --features S", "no law may depend on"),
        ("--group well --shared --checkpoint missing/done", "cannot write missing/done"),
        ("--group well --shared --checkpoint notes.txt", "not a checkpoint"),
    ],
)
def test_a_bad_option_is_refused_before_the_search(options, cause, searches, capsys):
    Path("notes.txt").write_text("mine")
    assert main([*FIT, *options.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), searches) == ("", 1, [])
    assert cause in err
    assert sorted(os.listdir()) == ["notes.txt", "t.csv"]


def fill_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_the_law_is_printed_though_no_file_can_be_written(monkeypatch, capsys):
    monkeypatch.setattr(os, "fsync", fill_disk)
    assert main([*FIT, "--save", "m.json", "--suggest"]) == 2
    out, err = capsys.readouterr()
    assert out.startswith(f"{LAW}\n\nNext experiment: Measure at")
    assert err == "jaxsr: cannot write m.json: No space left on device\n"


def test_the_law_is_printed_and_saved_though_no_experiment_can_be_planned(capsys):
    assert main([*FIT, "--save", "m.json", "--json", "--suggest", "S=-2:-1"]) == 2
    out, err = capsys.readouterr()
    assert json.loads(out) == jaxsr.load("m.json").to_dict() == LAW.to_dict()
    assert "undefined everywhere" in err


def test_the_law_is_saved_though_nobody_reads_the_output(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main([*FIT, "--save", "m.json"]) == 141
    assert jaxsr.load("m.json").equations == LAW.equations


def test_a_full_disk_under_a_checkpoint_loses_no_result(searches, monkeypatch, capsys):
    write = os.write
    results = []

    def with_little_room(descriptor, text):
        """The second result is cut short, the third does not fit, and the fourth does."""
        results.append(text)
        if len(results) in (4, 5):
            fill_disk()
        return write(descriptor, text[:100] if len(results) == 3 else text)

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", with_little_room)
        assert main([*BATCH, "--checkpoint", "done"]) == 2
    out, err = capsys.readouterr()
    assert [group["equations"] for group in json.loads(out)] == [LAW.equations] * 4
    assert err.startswith("jaxsr: cannot write done: No space left")
    assert err.count("\n") == 1
    searches.clear()
    assert main([*BATCH, "--checkpoint", "done"]) == 0
    assert (capsys.readouterr().out, len(searches)) == (out, 2)


def test_a_batch_warns_of_a_full_disk_and_returns_its_results(monkeypatch):
    jaxsr.discover_batch([], "rate", checkpoint="done")
    monkeypatch.setattr(os, "fsync", fill_disk)
    with pytest.warns(CheckpointWarning, match="No space left"):
        batch = jaxsr.discover_batch("t.csv", "rate", group="well", checkpoint="done")
    assert [result.equations for result in batch] == [LAW.equations] * 4


def test_an_executor_that_stops_taking_work_keeps_what_it_did(searches):
    class Tiring(Executor):
        def submit(self, function, job):
            if len(searches) == 2:
                raise ConnectionError("closed")
            future = Future()
            future.set_result(function(job))
            return future

    with pytest.raises(BrokenExecutor, match="closed"):
        jaxsr.discover_batch("t.csv", "rate", group="well", executor=Tiring(), checkpoint="done")
    assert Path("done").read_text().count("\n") == 3


def two_results_and_then_none(job):
    """The work of a cluster whose scheduler closes once two results are in the checkpoint."""
    from distributed import get_worker

    if job.place >= 2:
        for _ in range(1000):
            if Path("done").read_text().count("\n") == 3:
                break
            time.sleep(0.01)
        worker = get_worker()
        worker.loop.add_callback(worker.scheduler.terminate)
        time.sleep(1)
    return LAW


def test_a_lost_scheduler_gives_the_finished_groups_and_one_line(monkeypatch, capsys):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(stream, "work", two_results_and_then_none)
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with (
        pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "3s"}),
        distributed.LocalCluster(n_workers=1, threads_per_worker=4, **local) as cluster,
    ):
        options = ["--scheduler", cluster.scheduler_address, "--checkpoint", "done"]
        assert main([*BATCH, *options]) == 2
        out, err = capsys.readouterr()
    assert [group["group"] for group in json.loads(out)] == ["0", "1"]
    assert err.startswith("jaxsr: lost the scheduler at")
    assert err.endswith("with 2 groups done; run it again to resume\n")
