import numpy as np
import pytest

from tests.support.indexing import noise, run_index, stored
from tests.support.media import write_images
from tests.support.siglip import tiny_siglip_spec
from workers.core.errors import EngineUnavailableError
from workers.core.specs import EngineSpec
from workers.media.inputs import resolve_input
from workers.models.catalog import load_model
from workers.search.indexing import tuning
from workers.tasks.embed.result import Embedding


@pytest.fixture(autouse=True)
def own_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "graph_cache_dir", lambda: tmp_path / "memory")


class Machine:
    """Stands in for the engines: each has a time and a cosine."""

    def __init__(self, monkeypatch):
        self.runs = []
        self.engines = {
            "openvino:fp32": (100, 1),
            "onnxruntime:fp32": (90, 1),
            "openvino:int8": (50, 0.999),
            "openvino:int8-static": (30, 0.997),
            "onnxruntime:int8": (20, 0.98),
        }
        monkeypatch.setattr(tuning.Tuner, "_run", self._run)

    def _run(self, choice, times):
        self.runs.append(name := f"{choice.spec.backend}:{choice.spec.variant}")
        if name not in self.engines:
            raise EngineUnavailableError("Not here.")
        ms, cosine = self.engines[name]
        return [Embedding([cosine, (1 - cosine**2) ** 0.5])], ms

    def choose(self, root):
        self.runs.clear()
        model, reference = tiny_siglip_spec(), EngineSpec("openvino", device="cpu")
        return tuning.Tuner(
            model, load_model(model).info, resolve_input(root)[0], reference
        ).fastest()


def test_the_fastest_faithful_engine_is_remembered_and_checked(footage, tmp_path, monkeypatch):
    machine, notices = Machine(monkeypatch), []
    first = machine.choose(footage)
    assert str(first.spec) == "openvino:int8-static@cpu"

    other = write_images(tmp_path / "other", noise(40, seed=7))
    again = machine.choose(other)
    assert machine.runs == ["openvino:fp32", "openvino:int8-static"]
    assert np.array_equal(again.calibration, first.calibration)  # so its graph is reused

    machine.engines["openvino:int8-static"] = 30, 0.99
    monkeypatch.setattr(tuning, "report", notices.append)
    assert str(machine.choose(other).spec) == "openvino:int8@cpu"
    assert any("0.9900" in getattr(notice, "text", "") for notice in notices)
    machine.engines["openvino:int8"] = 50, 0.99
    assert str(machine.choose(other).spec) == "onnxruntime:fp32@cpu"


def test_a_few_frames_need_no_trial(footage, monkeypatch):
    machine = Machine(monkeypatch)
    assert str(machine.choose(footage / "stills").spec) == "openvino:fp32@cpu"
    assert not machine.runs


def test_a_damaged_memory_means_a_new_trial(footage, tmp_path, monkeypatch):
    machine = Machine(monkeypatch)
    machine.choose(footage)
    next((tmp_path / "memory").rglob("03.png")).write_bytes(b"")
    machine.choose(footage)
    assert "onnxruntime:int8" in machine.runs
    machine.choose(footage)
    assert "onnxruntime:int8" not in machine.runs


@pytest.mark.parametrize(("engine", "least"), [(None, 0.99), ("onnxruntime:int8-static", 0.9)])
def test_real_engines_index_close_to_fp32(footage, tmp_path, monkeypatch, engine, least):
    summary, _ = run_index(footage, engine=engine and EngineSpec.parse(engine))
    assert "int8" in summary.engine or engine is None
    found = stored(footage)["clip.mp4"][1]
    monkeypatch.setenv("FRAMESCOPE_HOME", str(tmp_path / "fp32"))
    run_index(footage)
    assert (found * stored(footage)["clip.mp4"][1]).sum(axis=1).mean() >= least
