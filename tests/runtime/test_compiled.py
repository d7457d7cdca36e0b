import jax
import numpy as np
import pytest

from jaxsr.runtime import compiled


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(compiled, "_folder", lambda: tmp_path / "traces")
    return tmp_path / "traces"


def run_afresh(traces, monkeypatch, rows=3):
    def doubled(x):
        traces.append(x)
        return 2 * x

    monkeypatch.setattr(compiled, "_STAGES", {})
    x = np.ones(rows, np.float32)
    assert jax.device_get(compiled.stage(doubled, x)(x)).tolist() == [2] * rows


def test_a_stage_is_traced_once_for_each_shape_and_source(folder, monkeypatch):
    traces = []
    for rows, count in ((3, 1), (3, 1), (4, 2)):
        run_afresh(traces, monkeypatch, rows)
        assert len(traces) == count
    monkeypatch.setattr(compiled, "fingerprint", lambda: "another version")
    run_afresh(traces, monkeypatch)
    assert len(traces) == 3


def test_a_damaged_trace_is_made_again(folder, monkeypatch):
    traces = []
    run_afresh(traces, monkeypatch)
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    run_afresh(traces, monkeypatch)
    assert len(traces) == 2


def test_a_cache_that_cannot_be_written_stops_nothing(folder, monkeypatch):
    folder.write_text("a file in the folder's place")
    run_afresh([], monkeypatch)
