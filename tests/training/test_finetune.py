"""The fine-tuning programs, in this process, on tiny random detectors."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.support import tiny_architectures
from tests.support.finetuning import COLOURS, write_squares
from tests.support.tiny_detectors import DETR_LABELS, tiny_detr
from workers.core.errors import FramescopeError, InputError
from workers.core.specs import ModelSpec
from workers.media.annotations.coco import read_coco
from workers.media.inputs import read_frames, resolve_input
from workers.models.catalog import load_model
from workers.tasks.detect.accuracy import DetectionScore
from workers.training.finetune import flags, prepare, train
from workers.training.finetune.checks import MODEL_TYPES
from workers.training.finetune.detector import Detector, load_network
from workers.training.finetune.layout import FROZEN, Side
from workers.training.node.folder import list_checkpoints
from workers.training.settings import as_flags

QUICK_TYPES = ("rt_detr",)


@pytest.fixture
def finetune(tmp_path):
    """`finetune(name, flag=value, ...)` returns the run's folder."""
    data = write_squares(tmp_path / "squares")

    def run(name, **values):
        given = data | {"model": tiny_detr(), "output_path": tmp_path / name} | values
        for program, settings in ((prepare, flags.PREPARE), (train, flags.TRAIN)):
            if program is train or not (tmp_path / name / FROZEN).exists():
                program.main(as_flags(settings, {s.key: s.default for s in settings} | given))
        return tmp_path / name

    return run


@pytest.fixture
def scored(monkeypatch):
    """The last detections that the trainer scored, by file."""
    found, detections = {}, Detector.detections

    def spy(self, logits, boxes, frame):
        found[frame.file] = detections(self, logits, boxes, frame)
        return found[frame.file]

    monkeypatch.setattr(Detector, "detections", spy)
    return found


def logged(run, metric):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {row["step"]: row[metric] for row in rows if metric in row}


def weights(checkpoint):
    return {k: v for file in checkpoint.glob("*.safetensors") for k, v in load_file(file).items()}


def assert_same_weights(a, b):
    a, b = weights(a), weights(b)
    assert a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def scored_again(run, checkpoint, scored):
    """By the model that `detect` builds, with its graph run in torch."""
    model, side = load_model(ModelSpec("detect", str(checkpoint))), Side.of(run / FROZEN, "val")
    assert model.info.labels == tuple(COLOURS)
    score, modules = DetectionScore(read_coco(side.labels)), {}

    def run_graph(graph, inputs):
        module = modules.get(graph.key) or modules.setdefault(graph.key, graph.module())
        with torch.no_grad():
            outputs = module(torch.from_numpy(inputs["pixel_values"]))
        return dict(zip(graph.outputs, (tensor.numpy() for tensor in outputs), strict=True))

    for frame in read_frames(resolve_input(side.images)[0]):
        (found,), before = model.predict(run_graph, [frame.pixels]), scored[frame.file]
        score.add(frame, found)
        np.testing.assert_allclose(found.scores, before.scores, atol=1e-4)
        np.testing.assert_allclose(np.sort(found.boxes, 0), np.sort(before.boxes, 0), atol=0.01)
    return score.accuracy()


def test_heads_learn_and_score_as_the_checkpoint_does(finetune, scored, tmp_path):
    squares = tmp_path / "squares"
    run = finetune("run", steps=60, validation=squares / "labels.json", learning_rate=0.1)
    losses, scores = logged(run, "loss"), logged(run, "val_mAP50")
    assert losses[60] < 0.7 * losses[1] and scores[60] > scores[0] + 0.03  # on random features
    found = scored_again(run, run / "checkpoint-60", scored)
    assert (found.map, found.map50) == pytest.approx((logged(run, "val_mAP")[60], scores[60]))

    kept = sorted(run.glob("checkpoint-*"))
    assert [folder.name for folder in kept] == ["checkpoint-48", "checkpoint-54", "checkpoint-60"]
    assert (
        len({(folder / "model-00001-of-00002.safetensors").stat().st_ino for folder in kept}) == 1
    )
    trained = load_file(kept[-1] / "model-00002-of-00002.safetensors")
    assert {name.split(".")[0] for name in trained} == {"class_labels_classifier", "bbox_predictor"}
    original, now = weights(tiny_detr()), weights(kept[-1])
    assert {k for k in now if not torch.equal(now[k], original[k])} == trained.keys()
    models = [load_model(ModelSpec("detect", str(folder))) for folder in (*kept, tiny_detr())]
    assert len({m._graph.key for m in models}) == len({m.info.fingerprint for m in models}) == 4


def test_a_known_class_starts_from_its_own_weights(finetune):
    run = finetune("run", steps=1, learning_rate=1e-12)
    name = "class_labels_classifier.weight"
    before, after = weights(tiny_detr())[name], weights(run / "checkpoint-1")[name]
    torch.testing.assert_close(after[[0, 2]], before[[DETR_LABELS.index("car"), -1]])


@pytest.mark.parametrize("layers", [flags.HEADS, flags.EVERYTHING])
def test_a_resume_gives_the_very_same_weights(finetune, home, layers):
    settings = {"train": layers, "steps": 6, "save_steps": 2, "batch_size": 3}
    run = finetune("run", **settings)
    whole = shutil.copytree(run / "checkpoint-6", run.parent / "whole")
    losses = logged(run, "loss")
    (run / "checkpoint-4" / "trainer_state.json").unlink()  # as a kill in mid-save leaves it
    shutil.rmtree(run / "checkpoint-6")
    shutil.rmtree(home / "cache" / "features")
    assert [one["complete"] for one in list_checkpoints([str(run)], [])] == [True, False]
    finetune("run", **settings, resume_from_checkpoint=run / "checkpoint-2")
    assert_same_weights(run / "checkpoint-6", whole)
    assert logged(run, "loss") == losses
    changed = [k for k, v in weights(whole).items() if not torch.equal(v, weights(tiny_detr())[k])]
    assert any("backbone" in name for name in changed) == (layers == flags.EVERYTHING)


def test_a_resume_refuses_images_that_have_changed(finetune, tmp_path):
    run = finetune("run", steps=1, validation_share=0)
    shutil.copy(tmp_path / "squares/images/0.png", tmp_path / "squares/images/2.png")
    with pytest.raises(InputError, match="training images or their labels are not those"):
        finetune("run", steps=2, resume_from_checkpoint=run / "checkpoint-1")


def test_a_leak_and_more_objects_than_queries_are_pointed_out(finetune, tmp_path, capsys):
    copies = shutil.copytree(tmp_path / "squares", tmp_path / "copies")
    coco = json.loads((labels := tmp_path / "squares" / "labels.json").read_text())
    coco["annotations"] += coco["annotations"][:1] * 100
    labels.write_text(json.dumps(coco))
    finetune("run", steps=1, validation=copies / "labels.json", validation_images=copies / "images")
    said = capsys.readouterr().out
    assert "the very files of 10 validation frames" in said and "not learnt, on 1 frame" in said


def test_a_run_neither_deletes_its_input_nor_scores_on_a_part_of_it(finetune, tmp_path):
    squares = tmp_path / "squares"
    shutil.copy(squares / "images" / "0.png", squares / "images" / ".0.png")
    odd = squares / "odd.json"
    odd.write_text((squares / "labels.json").read_text().replace('"0.png"', '".0.png"'))
    with pytest.raises(InputError, match=r"not read as images: \.0\.png"):
        finetune("run", validation=odd)
    side = Side.of(tmp_path / "run" / FROZEN, "val")
    own = ["--data", side.labels, "--images", side.images, "--output_path", tmp_path / "run"]
    with pytest.raises(InputError, match="folder that this run replaces"):
        prepare.main([*map(str, own)])
    assert side.labels.exists()


@pytest.mark.verify
def test_a_copy_of_a_checkpoint_runs_on_each_engine_and_is_optimized(finetune, cli, tmp_path):
    run = finetune("run", steps=30, learning_rate=0.1)
    model = "--model", shutil.copytree(run / "checkpoint-30", tmp_path / "moved")
    shutil.rmtree(run)
    images, low = tmp_path / "squares" / "images", ("--threshold", 0.2)
    found = [
        cli("detect", images, *model, *low, "--engine", engine, "--json").json["objects"]
        for engine in ("torch", "onnxruntime", "openvino")
    ]
    assert found[0] == found[1] == found[2] and found[0].keys() == COLOURS.keys()
    fast = tmp_path / "fast.onnx"
    goal = "--target", 0.5, "--engine", "onnxruntime", "-o", fast
    cli("optimize", "detect", images, *model, *low, *goal)
    assert (
        cli("detect", images, "--model", fast, *low, "--json").json["objects"].keys()
        == COLOURS.keys()
    )


def test_a_second_run_takes_its_features_from_the_cache(finetune, monkeypatch, home):
    first = finetune("first", steps=2)
    next((home / "cache" / "features").rglob("*.npz")).write_bytes(b"PK cut short")
    seen, see = [], Detector.see
    monkeypatch.setattr(Detector, "see", lambda *given: seen.append(1) or see(*given))
    assert_same_weights(first / "checkpoint-2", finetune("second", steps=2) / "checkpoint-2")
    assert len(seen) == 4  # the damaged one, and three that find the heads


def test_a_run_that_diverges_fails_and_saves_nothing_of_it(finetune, monkeypatch, tmp_path):
    from workers.training.finetune import losses

    monkeypatch.setattr(losses, "box_loss", lambda boxes, _: boxes.sum() * np.nan)
    with pytest.raises(FramescopeError, match="The loss is nan"):
        finetune("run", steps=1)
    assert not list((tmp_path / "run").glob("checkpoint-*"))


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(kind, marks=() if kind in QUICK_TYPES else pytest.mark.verify)
        for kind in (*MODEL_TYPES, "two-stage")
        if kind != "detr"
    ],
)
def test_each_architecture_trains_and_is_scored_as_its_checkpoint_is(
    finetune, scored, tmp_path, monkeypatch, kind
):
    from workers.tasks.auto_model import AutoModel

    monkeypatch.setattr(AutoModel, "_export_holds", lambda *_: False)  # nothing is exported here
    settings, *processor = tiny_architectures.DETECTORS["deformable_detr"]
    refined = {"two_stage": True, "with_box_refine": True, "two_stage_num_proposals": 12}
    if kind == "two-stage":
        monkeypatch.setitem(
            tiny_architectures.DETECTORS, "deformable_detr", (settings | refined, *processor)
        )
    model = tiny_architectures.save_tiny(
        kind.replace("two-stage", "deformable_detr"), tmp_path / "base"
    )
    validation, detector = (
        tmp_path / "squares" / "labels.json",
        Detector(str(model), torch.device("cpu")),
    )
    assert detector.queries == len(detector.see(np.zeros((96, 128, 3), np.uint8)).logits)
    for layers, steps, rate in ((flags.HEADS, 12, 0.1), (flags.EVERYTHING, 2, 1e-3)):
        run = finetune(
            layers,
            model=model,
            train=layers,
            steps=steps,
            save_steps=steps // 2,
            learning_rate=rate,
            batch_size=5,
            validation=validation,
        )
        last = run / f"checkpoint-{steps}"
        assert scored_again(run, last, scored).map50 == pytest.approx(
            logged(run, "val_mAP50")[steps]
        )
        halfway = load_network(run / f"checkpoint-{steps // 2}").state_dict()
        assert any(
            not torch.equal(v, halfway[k]) for k, v in load_network(last).state_dict().items()
        )
