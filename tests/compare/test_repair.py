"""`mend` on a file that another tool quantized, and `export` of what it saves."""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

from tests.support import REPOSITORY
from tests.support.media import write_images
from tests.support.quantized_files import feeds, mixed_head, pictures, plain_net, quantized
from workers.compare.optimize.check import run_check
from workers.compare.optimize.request import MendRequest
from workers.compare.repair.job import repair
from workers.compare.repair.trials import Result
from workers.core.agreement import Agreement
from workers.core.errors import CancelledError, EngineUnavailableError, StorageError, UsageError
from workers.core.specs import EngineSpec
from workers.engine.builder import CompiledGraph
from workers.engine.evaluator import Evaluation, Evaluator
from workers.engine.loaded import LoadedEngine
from workers.graph.repair.sites import QuantizedGraph
from workers.graph.variants import saved
from workers.media.images import read_image
from workers.media.inputs import resolve_input
from workers.models.cards import embedded
from workers.models.catalog import model_spec


@pytest.fixture(autouse=True)
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_images(tmp_path / "frames", pictures(24, seed=2))


def mend(original, engine, target=0.9, name="fixed", **more):
    sets = tuple(resolve_input(original.parent / "frames")[0])
    spec = EngineSpec.parse(engine if isinstance(engine, str) else f"onnxruntime={engine}")
    model = model_spec("tensor", str(original))
    return list(repair(MendRequest(model, spec, name, sets, target, tuning_samples=4, **more)))[-1]


def engine_of(model, engine="onnxruntime"):
    return closing(LoadedEngine(model_spec("tensor", str(model)), EngineSpec.parse(engine)))


def agreement(original, model, engine="onnxruntime"):
    with engine_of(original) as reference, engine_of(model, engine) as other:
        results = (side.predict(list(pictures(4, seed=3))).value for side in (reference, other))
        return Evaluator("tensor").evaluate(*results).mean


def metadata(file):
    return {entry.key: entry.value for entry in onnx.load(file).metadata_props}


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_shared_scale_is_repaired_and_outlives_its_file(form, tmp_path):
    original = mixed_head(tmp_path / "net.onnx")
    file = quantized(original, form)
    before = file.read_bytes()
    mended = mend(original, file)
    assert mended.met and mended.apart
    assert mended.before.agreement < 0.1 and mended.after.agreement >= 0.9
    assert str(mended.engine) == "onnxruntime:fixed@cpu"
    assert file.read_bytes() == before
    file.unlink()
    assert agreement(original, original, "onnxruntime:fixed") >= 0.9
    graph = QuantizedGraph(onnx.load(saved.find_variant("fixed").graph_path))
    assert sum(site.role == "weight" for site in graph.sites.values()) == 5
    assert [value.name for value in graph.model.graph.output] == ["y"]


def test_the_reference_runs_once_on_each_tuning_frame(tmp_path, monkeypatch):
    original, runs = plain_net(tmp_path / "net.onnx"), []
    file, run = quantized(original), CompiledGraph.run

    def stop(*_):
        raise CancelledError

    monkeypatch.setattr(CompiledGraph, "run", lambda *given: runs.append(given) or run(*given))
    monkeypatch.setattr("workers.compare.repair.job.survey", stop)
    with pytest.raises(CancelledError):
        mend(original, file)
    assert len(runs) == 4


def test_clipping_is_repaired_in_int8(tmp_path):
    original = plain_net(tmp_path / "net.onnx")
    mended = mend(original, quantized(original, calibration=feeds(32, gain=0.3)), integer_only=True)
    assert mended.met and mended.before.agreement < 0.6
    assert mended.keep_fp32 == ()
    assert any("the range that was measured" in change for change in mended.changes)


def test_an_integer_only_export_is_split_and_still_reads_rightly(cli, tmp_path):
    original = mixed_head(tmp_path / "net.onnx")
    file = quantized(original)
    assert mend(original, file, integer_only=True).met
    done = cli("export", "tensor", "--engine", "onnxruntime:fixed", "-o", "out.onnx", "--json").json
    assert done["with_card"] and any("in parts" in note for note in done["notes"])
    stored = onnx.load("out.onnx")
    assert len(stored.graph.output) == 4
    assert not {"Concat", "Reshape", "Transpose"} & {node.op_type for node in stored.graph.node}
    assert QuantizedGraph(stored).float_nodes() == []
    assert json.loads(metadata("out.onnx")[embedded.TARGET_KEY])["met"] is True
    assert agreement(original, "out.onnx") >= 0.9
    assert agreement(original, original, "openvino=out.onnx") >= 0.9

    again = mend(original, "onnxruntime:fixed", name="again")
    assert again.met and again.changes == saved.find_variant("fixed").changes
    assert len(onnx.load(saved.find_variant("again").graph_path).graph.output) == 4


def test_a_missed_target_exits_1_and_its_export_says_so(cli, tmp_path):
    original = mixed_head(tmp_path / "net.onnx")
    file = quantized(original)
    common = "--model", original, "--engine"
    flags = "--target", 1, "--name", "best", "--tune-on", 4, "--json"
    done = cli("mend", "tensor", "frames", *common, f"onnxruntime={file}", *flags, expect=1).json
    assert not done["met"] and 0.9 < done["after"]["agreement"] < 1
    assert "short of 1" in done["limit"] and "Nothing else that was tried" in done["limit"]
    assert "missed" in cli("variants").out

    export = "export", "tensor", *common, "onnxruntime:best", "-o"
    assert "missed its target of 1" in cli(*export, "out.onnx").err
    said = metadata("out.onnx")
    verdict = {"target": 1, "agreement": done["after"]["agreement"], "met": False}
    assert json.loads(said[embedded.TARGET_KEY]) == pytest.approx(verdict, abs=1e-4)
    assert "missed its target" in said[embedded.NOTES_KEY]

    for own in (original, file.rename("moved.onnx")):
        before = own.read_bytes()
        assert "Name another output" in cli(*export, own, expect=2).err
        assert own.read_bytes() == before


def test_nodes_are_kept_in_float_by_hand(tmp_path):
    original = plain_net(tmp_path / "net.onnx")
    mended = mend(original, quantized(original), None, keep_fp32=("/mid*",))
    graph = QuantizedGraph(onnx.load(saved.find_variant("fixed").graph_path))
    assert "/middle" in mended.keep_fp32 and not graph.at("/middle") and graph.at("/stem")


def test_what_cannot_be_repaired_is_refused(tmp_path):
    original = plain_net(tmp_path / "net.onnx")
    file = quantized(original)
    quantize_dynamic(original, tmp_path / "dynamic.onnx")
    for words, arguments, more in (
        ("no float ONNX graph", (file, file), {}),
        ("stores no int8 scales", (original, tmp_path / "dynamic.onnx"), {}),
        ("No quantized node", (original, file), {"keep_fp32": ("/nothing",)}),
        ("nothing to mend", (original, file, None), {}),
        ("joins unlike ranges", (original, file, None), {"integer_only": True}),
    ):
        with pytest.raises(UsageError, match=words):
            mend(*arguments, **more)
    assert saved.saved_variants() == []


def test_a_version_2_variant_opens_and_owns_its_graph(home, tmp_path):
    folder = home / "data" / "variants"
    shutil.copytree(REPOSITORY / "tests" / "samples" / "variant-v2", folder)
    original = mixed_head(tmp_path / "net.onnx")
    variant = saved.find_variant("split")
    assert variant.verdict.met and variant.changes
    with pytest.raises(UsageError, match="whole graph"):
        engine_of(original, f"onnxruntime:split={original}")
    with pytest.raises(EngineUnavailableError, match="ONNX file"):
        engine_of(original, "litert:split")
    assert agreement("net.onnx", "net.onnx", "onnxruntime:split") >= 0.9

    copy = saved.save_variant(replace(variant, name="copy"), graph=variant.graph_path)
    saved.delete_variant("split")
    copy.graph_path.rename("away.onnx")
    with pytest.raises(StorageError, match="missing"):
        engine_of(original, "onnxruntime:copy")
    shutil.move("away.onnx", copy.graph_path)
    saved.delete_variant("copy")
    assert list(folder.iterdir()) == []


@pytest.mark.verify
@pytest.mark.parametrize(("form", "flags"), [("qdq", ()), ("qoperator", ("--integer-only",))])
def test_onnx_runtimes_yolov8n_is_repaired(form, flags, cli, data):
    original, file = (data / "zoo" / f"yolov8n{kind}.onnx" for kind in ("", f".ort-{form}"))
    photos, common = data / "coco" / "images", ("--model", original, "--engine")
    flags = "--target", 0.93, "--name", "fixed", "--json", *flags
    done = cli("mend", "detect", photos, *common, f"onnxruntime={file}", *flags).json
    assert done["before"]["agreement"] < 0.75 and done["after"]["agreement"] >= 0.93
    assert "/model.22/Concat_3" in done["changes"][0]
    cli("export", "detect", *common, "onnxruntime:fixed", "-o", "out.onnx")
    assert Path("out.onnx").stat().st_size <= 1.2 * file.stat().st_size

    images = [read_image(photo) for photo in sorted(photos.iterdir())]
    results = []
    for model in (original, "out.onnx"):
        with closing(LoadedEngine(model_spec("detect", str(model)))) as engine:
            results.append([engine.predict([image]).value[0] for image in images])
    found = Evaluator("detect").evaluate(*results).mean
    print(f"agreement on all {len(images)} photographs: {found:.3f}")
    assert found >= 0.93


def test_a_file_that_failed_a_check_does_not_pass_the_next_unchanged(tmp_path, monkeypatch):
    write_images(tmp_path / "frames", pictures(48, seed=2))
    original, checks = plain_net(tmp_path / "net.onnx"), []

    def unlucky_once(*arguments):
        checks.append(check := run_check(*arguments))
        if len(checks) == 1:
            check.agreements = [replace(found, value=0.0) for found in check.agreements]
        return check

    monkeypatch.setattr("workers.compare.repair.job.run_check", unlucky_once)
    monkeypatch.setattr(Result, "improves_on", lambda *_: False)
    mended = mend(original, quantized(original), target=0.5, checking_samples=4)
    assert len(checks) == 1 and not mended.met and not mended.changes
    assert "A check failed" in " ".join(mended.notes)


def test_one_box_at_the_threshold_does_not_veto_a_clear_gain():
    def result(values, error):
        return Result(Evaluation([Agreement(value) for value in values]), error)

    broken = result([1] * 20, error=0.9)
    assert result([1] * 19 + [0], error=0.1).improves_on(broken)
    assert not result([1] * 19 + [0], error=0.7).improves_on(broken)
    assert not result([0.7] * 20, error=0.1).improves_on(broken)
