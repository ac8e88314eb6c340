import json

import numpy as np
import pytest
import torch

from tests.models.cards.conftest import predict
from tests.models.cards.test_models import IMAGE, extractor_card, matcher_graph, three_input_card
from tests.support.card_graphs import colour_segmenter, constant_graph, write_card, yolo_graph
from workers.media.images import read_image
from workers.models.cards.hints import label_choices

NOISE = np.random.default_rng(0).normal(size=(1, 50, 96))
BOXES = np.full((1, 7, 4), 0.5)
NO_OBJECT = np.tile([-3.0, -3, 5], (1, 7, 1))
ANY_SIZE = {"x": ["n", 3, "h", "w"]}
USUAL = ["resize", "mean"]


@pytest.mark.parametrize(
    ("inputs", "outputs", "expected", "asked"),
    [
        (IMAGE, {"y": np.ones((1, 512))}, {"task": "embed"}, USUAL),
        (IMAGE, {"y": NOISE}, {"task": "embed"}, [*USUAL, "pooling"]),
        (IMAGE, {"y": np.ones((1, 512, 2, 2))}, {"task": "embed"}, USUAL),
        (
            ANY_SIZE,
            {"last_hidden_state": NOISE, "pooler_output": NOISE[:, 0]},
            {"outputs": {"embedding": "pooler_output"}, "size": [224, 224]},
            ["size", *USUAL],
        ),
        (
            {"x": ([1, 16, 16, 3], np.uint8)},
            {"y": np.full((1, 16, 16, 21), 1 / 21)},
            {"task": "segment", "layout": "nhwc", "output_layout": "nhwc", "activation": "none"},
            ["resize", "labels"],
        ),
        (IMAGE, {"y": np.zeros((1, 64, 64), int)}, {"task": "segment"}, [*USUAL, "labels"]),
        (
            {**ANY_SIZE, "pixel_mask": (["n", 64, 64], np.int64)},
            {"logits": NO_OBJECT, "pred_boxes": BOXES},
            {"style": "detr", "activation": "softmax", "box_units": "fraction"},
            ["size", "mean", "labels"],
        ),
        (
            IMAGE,
            {"b": BOXES, "l": np.full((1, 7, 80), -4.0)},
            {"activation": "sigmoid", "no_object": "none"},
            [*USUAL, "labels"],
        ),
        (
            IMAGE,
            {"b": BOXES, "l": NOISE[:, :7]},
            {"style": "detr"},
            [*USUAL, "activation", "labels"],
        ),
        (
            IMAGE,
            {"y": np.full((1, 300, 85), 0.5)},
            {"style": "yolo", "box_units": "fraction"},
            [*USUAL, "style", "objectness", "labels", "interpolation", "pad_value", "nms_iou"],
        ),
        (
            IMAGE,
            {"y": np.zeros((1, 300, 6))},
            {"style": "final", "pad_value": 114},
            [*USUAL, "box_units", "labels", "interpolation", "pad_value"],
        ),
    ],
)
def test_what_is_inferred_and_what_is_asked(tmp_path, cli, load, inputs, outputs, expected, asked):
    graph = constant_graph(tmp_path / "a.onnx", inputs, outputs)
    drafted = cli("card", "draft", graph, "-o", tmp_path / "a.toml", "--json").json
    assert {key: drafted["card"][key] for key in expected} == expected
    assert (drafted["guessed"], drafted["card"]["file"]) == (asked, "a.onnx")
    assert len(predict(load(tmp_path / "a.toml"), np.zeros((9, 20, 3), np.uint8))) == 1


def test_a_drafted_deeplab_gives_the_golden_mask(tmp_path, data, cli, load):
    folder, card = data / "deeplab", tmp_path / "a.toml"
    cli(
        "card",
        "draft",
        folder / "deeplabv3.onnx",
        "-o",
        card,
        "--set",
        "mean=0.5",
        "--set",
        "std=0.5",
    )
    (mask,) = predict(load(card), read_image(folder / "input.jpg"))
    assert (mask.classes * 10 == read_image(folder / "golden.png")[..., 0]).mean() >= 0.999
    assert mask.labels[15] == "person"


def test_what_came_with_the_graph_is_not_asked(tmp_path, cli):
    drafted = cli("card", "draft", yolo_graph(tmp_path / "y" / "a.onnx"), "--json").json
    assert (drafted["card"]["labels"], drafted["guessed"]) == (["cat", "dog"], [])
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {1: "g", 0: "r", 2: "b"}}))
    processor = {"image_mean": [0.1] * 3, "image_std": [0.2] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    drafted = cli("card", "draft", colour_segmenter(tmp_path / "a.onnx"), "--json").json
    assert (drafted["card"]["labels"], drafted["guessed"]) == (["r", "g", "b"], ["resize"])


def test_three_inputs_need_only_the_phrase_file(tmp_path, cli):
    three_input_card(tmp_path)
    graph = tmp_path / "grounding_dino.onnx"
    assert "# Missing: phrases" in cli("card", "draft", graph, expect=1).out
    torch.save({"a": torch.ones(8)}, tmp_path / "p.pt")
    drafted = cli("card", "draft", graph, "--set", f"phrases={tmp_path / 'p.pt'}", "--json").json
    assert drafted["card"]["inputs"] == {"image": "i", "mask": "m", "phrases": "t"}
    assert (drafted["card"]["resize"], drafted["guessed"]) == ("pad", [])


def test_an_extractor_and_its_matcher(tmp_path, cli):
    extractor = extractor_card(tmp_path)
    cli("card", "draft", tmp_path / "e.onnx", "-o", extractor, "--force")
    graph = matcher_graph(tmp_path / "m.onnx", {"matches0": [[2, -1, 0]]})
    cli("card", "draft", graph, "-o", tmp_path / "m.toml", "--set", f"extractor={extractor}")
    checked = cli("card", "check", tmp_path / "m.toml", "--json").json
    assert (checked["task"], checked["actual"]["runtime"]) == ("match", "onnxruntime")


def test_refusals(tmp_path, cli):
    (tmp_path / "bad.onnx").write_text("not a graph")
    assert "bad.onnx is not" in cli("card", "draft", tmp_path / "bad.onnx", expect=2).err
    text = constant_graph(tmp_path / "t.onnx", {"ids": ([1, 64], np.int64)}, {"y": np.ones((1, 8))})
    assert "'ids' [1, 64] is not an image" in cli("card", "draft", text, expect=2).err
    graph = colour_segmenter(tmp_path / "a.onnx")
    assert "Did you mean `size`" in cli("card", "draft", graph, "--set", "sise=3", expect=2).err
    card = write_card(graph, "segment", "size = 9")
    assert "exists already" in cli("card", "draft", graph, "-o", card, expect=2).err
    assert "[1, 3, 9, 9]" in cli("card", "check", card, expect=2).err
    assert "grounding-dino-three-input" in cli("card", "example").out


def test_known_label_lists():
    assert [label_choices(n)[0].values["labels"][15] for n in (21, 80, 91)] == [
        "person",
        "cat",
        "bench",
    ]
