from dataclasses import replace

import numpy as np
import pytest

from tests.support.indexing import assert_same_index, noise, request, run_index, stored
from tests.support.media import write_images
from tests.support.siglip import tiny_siglip_spec
from workers.core.errors import EngineUnavailableError
from workers.core.specs import EngineSpec
from workers.media.inputs import resolve_input
from workers.models.catalog import load_model
from workers.search.indexing import calibration, placement, tuning
from workers.search.indexing.embedder import Embedder
from workers.search.indexing.job import index_folder
from workers.search.store import Store, stored_models
from workers.tasks.embed.result import Embedding


@pytest.fixture(autouse=True)
def own_memory(tmp_path, monkeypatch):
    """On a CPU with no VNNI, whichever this one is."""
    for module in (tuning, calibration):
        monkeypatch.setattr(module, "graph_cache_dir", lambda: tmp_path / "memory")
    monkeypatch.setattr(placement, "_DRIVER_TOOLS", ())
    monkeypatch.setattr(tuning.cpu, "has", lambda *_: False)


class Machine:
    """Stands in for the engines of a trial: each has a time and a cosine."""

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

    def choose(self, root, **settings):
        """The engines that a run would go through."""
        self.runs.clear()
        model, reference = tiny_siglip_spec(), EngineSpec("openvino", device="cpu")
        tuner = tuning.Tuner(model, load_model(model).info, resolve_input(root)[0], reference)
        choice = tuner.fastest(**settings)
        return [f"{spec.backend}:{spec.variant}" for spec in (choice.spec, *choice.safer)]


def test_the_kind_of_cpu_chooses_with_no_contest(footage, monkeypatch):
    machine = Machine(monkeypatch)
    assert machine.choose(footage) == ["onnxruntime:int8-static", "openvino:fp32"]
    assert machine.choose(footage / "stills") == ["openvino:fp32"]
    monkeypatch.setattr(tuning.cpu, "has", lambda *features: "avx_vnni" in features)
    assert machine.choose(footage) == ["openvino:int8-static", "openvino:int8", "openvino:fp32"]
    assert not machine.runs


def test_a_trial_is_asked_for_and_remembered(footage, tmp_path, monkeypatch):
    machine = Machine(monkeypatch)
    faithful = ["openvino:int8-static", "openvino:int8", "onnxruntime:fp32"]
    assert machine.choose(footage, try_engines=True) == faithful
    assert len(machine.runs) == 6
    assert (machine.choose(footage), machine.runs) == (faithful, [])
    next((tmp_path / "memory").glob("index-trial-*")).write_text("[")
    assert machine.choose(footage)[0] == "onnxruntime:int8-static"


def test_the_command_tries_engines_on_a_finished_index_too(footage, cli, monkeypatch):
    run_index(footage / "stills")
    machine, flags = Machine(monkeypatch), ("--model", tiny_siglip_spec().name, "--try-engines")
    said = cli("index", footage / "stills", *flags).err
    assert len(machine.runs) == 6
    assert "20.0 ms a frame, at a cosine of 0.9800, short of 0.995" in said
    assert "not both" in cli("index", footage, *flags, "--engine", "openvino", expect=2).err


def spoil_int8(monkeypatch, when, how):
    embed = Embedder.embed

    def spoiling(self, piece, advance):
        done = embed(self, piece, advance)
        return replace(done, chunk=how(done.chunk)) if "int8" in self.name and when() else done

    monkeypatch.setattr(Embedder, "embed", spoiling)


def shifted(chunk):
    return replace(chunk, vectors=chunk.vectors + 0.3)


def with_nothing(chunk):
    return chunk.keeping(np.zeros(0, np.intp))


def refused(_):
    raise EngineUnavailableError("It has no such kernel.")


@pytest.mark.parametrize(
    ("fault", "said"), [(shifted, "short of"), (with_nothing, "0.0000"), (refused, "such kernel")]
)
def test_an_engine_that_falls_short_stores_nothing(
    footage, tmp_path, monkeypatch, opened, fault, said
):
    spoil_int8(monkeypatch, lambda: True, fault)
    events, seen = [], set()
    for event in index_folder(request(footage, engine=None)):
        events.append(event)
        for store in map(Store, stored_models()):
            store.refresh()
            seen |= {name for entry in store.entries.values() for name in entry.engines}
    assert opened == [("fp32", 0), ("int8-static", 8), ("fp32", 0)]
    assert any(said in getattr(event, "text", "") for event in events)
    assert events[-1].embedded == 155 and all("fp32" in name for name in seen)
    found = stored(footage)
    monkeypatch.setenv("FRAMESCOPE_HOME", str(tmp_path / "fp32"))
    run_index(footage)
    assert_same_index(found, stored(footage))


def test_a_calibration_is_reused_until_it_falls_short(footage, tmp_path, monkeypatch, opened):
    assert "int8" in run_index(footage, engine=None)[0].engine
    first = calibration.recall(info := load_model(tiny_siglip_spec()).info)
    run_index(write_images(tmp_path / "second", noise(40, seed=7)), engine=None)
    assert opened == [("fp32", 0), ("int8-static", 8)] * 2
    assert np.array_equal(calibration.recall(info), first)

    spoil_int8(monkeypatch, lambda: opened[-1] == ("int8-static", 8), shifted)
    summary, _ = run_index(write_images(tmp_path / "third", noise(40, seed=8)), engine=None)
    assert (opened[-1], len(calibration.recall(info))) == (("int8-static", 16), 16)
    assert "int8" in summary.engine
    for picture in (tmp_path / "memory").rglob("03.png"):
        picture.write_bytes(b"")
    assert calibration.recall(info) == ()


@pytest.mark.parametrize(("engine", "least"), [(None, 0.99), ("onnxruntime:int8-static", 0.9)])
def test_real_engines_index_close_to_fp32(footage, tmp_path, monkeypatch, engine, least):
    summary, _ = run_index(footage, engine=engine and EngineSpec.parse(engine))
    assert "int8" in summary.engine or engine is None
    found = stored(footage)["clip.mp4"][1]
    monkeypatch.setenv("FRAMESCOPE_HOME", str(tmp_path / "fp32"))
    run_index(footage)
    assert (found * stored(footage)["clip.mp4"][1]).sum(axis=1).mean() >= least
