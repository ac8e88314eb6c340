import json

import numpy as np
import pytest

from tests.support.card_graphs import constant_graph, write_card
from tests.tasks.classify.models import COLOURS, colour_card, colour_graph
from workers.core.errors import FramescopeError
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine import cards
from workers.engine.loaded import LoadedEngine
from workers.models.activations import softmax

IMAGE = {"x": [1, 3, 16, 16]}
NOISE = np.random.default_rng(0).normal(size=(1, 1001))
GREEN = np.full((20, 30, 3), COLOURS["green"], np.uint8)
PROCESSOR = {"image_processor_type": "ConvNextImageProcessor", "size": 16, "crop_pct": 0.8}


def result_of(model, task="classify"):
    engine = LoadedEngine(ModelSpec(task, str(model)), EngineSpec("onnxruntime"))
    try:
        return engine.predict([GREEN, GREEN]).value[1]
    finally:
        engine.close()


def drafted(graph):
    return list(cards.draft(cards.DraftRequest(graph)))[-1]


@pytest.mark.parametrize("flat", [True, False])
@pytest.mark.parametrize("has_softmax", [True, False])
def test_logits_and_probabilities_give_the_same_scores(tmp_path, flat, has_softmax):
    result = result_of(colour_card(tmp_path / "a.onnx", [], flat=flat, softmax=has_softmax))
    assert result.labels == ("class 0", "class 1", "class 2")
    assert result.scores == pytest.approx(softmax(GREEN[0, 0] / 51), abs=1e-5)


@pytest.mark.parametrize(
    ("output", "text", "cause"),
    [
        (NOISE, 'labels = ["a", "b"]', "there are 2 labels"),
        (NOISE, 'activation = "none"', "not 0 to 1"),
        (NOISE, "multi_label = true", "needs activation"),
        (NOISE[:, :1], "", "is one value"),
        (np.zeros((1, 4, 5)), "", "not one score for each class"),
        (np.zeros((1, 1), int), "", "not one score for each class"),
    ],
)
def test_a_card_that_does_not_fit_is_refused(tmp_path, output, text, cause):
    card = write_card(constant_graph(tmp_path / "a.onnx", IMAGE, {"y": output}), "classify", text)
    with pytest.raises(FramescopeError, match=cause):
        result_of(card)


@pytest.mark.parametrize(
    ("outputs", "metadata", "task"),
    [
        ({"y": NOISE[:, :1000]}, None, "classify"),
        ({"y": NOISE[..., None, None]}, None, "classify"),
        ({"logits": NOISE[:, :37]}, None, "classify"),
        ({"y": softmax(NOISE[:, :512])}, None, "classify"),
        ({"y": NOISE[:, :3]}, {"names": "['a', 'b', 'c']"}, "classify"),
        ({"embedding": NOISE[:, :64], "logits": NOISE[:, :7]}, None, "classify"),
        ({"y": NOISE[:, :512]}, None, "embed"),
        ({"y": NOISE[:, :512, None, None]}, None, "embed"),
        ({"embedding": NOISE[:, :1000]}, None, "embed"),
        (
            {
                "scores": NOISE[:, :100],
                "boxes": np.ones((1, 100, 4)),
                "labels": np.ones((1, 100), int),
            },
            None,
            "detect",
        ),
    ],
)
def test_classifiers_are_told_from_their_like(tmp_path, outputs, metadata, task):
    graph = constant_graph(tmp_path / "a.onnx", IMAGE, outputs, metadata)
    assert drafted(graph).values["task"] == task


def test_imagenets_names_are_a_marked_guess(tmp_path):
    text = drafted(constant_graph(tmp_path / "a.onnx", IMAGE, {"y": NOISE})).text({})
    assert (
        "# Check: Names of 1001 classes: ImageNet (by their number)." in text
        and "timm-crop" in text
    )
    (tmp_path / "a.toml").write_text(text, "utf-8")
    assert result_of(tmp_path / "a.toml").labels[:2] == ("background", "tench, Tinca tinca")


def test_a_classifier_embeds_as_an_embed_card_of_its_graph_does(tmp_path):
    keys = 'resize = "crop"\nmean = 0.5'
    ours = result_of(colour_card(tmp_path / "a.onnx", text=keys), "embed")
    theirs = result_of(write_card(colour_graph(tmp_path / "b.onnx"), "embed", keys), "embed")
    assert ours.vector.tolist() == theirs.vector.tolist()


def test_a_graph_with_no_card_needs_its_processing_stated(tmp_path):
    graph = colour_graph(tmp_path / "a.onnx")
    with pytest.raises(FramescopeError, match=r"card draft.*tensor task"):
        result_of(graph)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(COLOURS))}))
    result = result_of(graph)
    assert result.labels == tuple(COLOURS)
    assert result.scores == pytest.approx(softmax((GREEN[0, 0] / 127.5 - 1) * 5), abs=1e-5)
    values = drafted(graph).values
    assert (values["task"], values["resize"], values["crop_fraction"]) == ("classify", "crop", 0.8)


def test_an_ultralytics_export_states_its_own(tmp_path):
    metadata = {"author": "Ultralytics", "task": "classify", "imgsz": "[16, 16]"}
    metadata["names"] = repr(dict(enumerate(COLOURS)))
    result = result_of(colour_graph(tmp_path / "a.onnx", softmax=True, metadata=metadata))
    assert result.text(result.best) == "green 0.96"
