import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from tests.models.cards.conftest import fed, predict, stripes
from tests.support import EXAMPLE_CARDS, REPOSITORY
from tests.support.card_graphs import (
    colour_segmenter,
    constant_graph,
    factory_card,
    save_graph,
    write_card,
    yolo_graph,
)
from workers.core.errors import InputError, UsageError, WeightsError
from workers.core.paths import config_dir
from workers.core.specs import ModelSpec
from workers.media.images import read_image
from workers.models.cards import trust
from workers.models.cards.image_input import ImageInput
from workers.models.cards.reading import read_card
from workers.models.cards.tensors import Tensor
from workers.models.catalog import load_model, model_spec
from workers.tasks.embed.requests import EmbedTexts
from workers.tasks.embed.schema import EmbedCard
from workers.tasks.match.requests import Extract, MatchFeatures
from workers.tasks.match.result import Features

IMAGE = {"x": [1, 3, 64, 64]}
WIDE = np.zeros((100, 200, 3), np.uint8)


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
def test_real_deeplab(data, load, engine):
    folder = data / "deeplab"
    (mask,) = predict(load(folder / "model.toml", engine), read_image(folder / "input.jpg"))
    assert (mask.classes * 10 == read_image(folder / "golden.png")[..., 0]).mean() >= 0.999


@pytest.mark.parametrize("resize", ["stretch", "pad", "letterbox"])
@pytest.mark.parametrize(("first_in", "first_out"), [(True, True), (False, False), (True, False)])
def test_masks_come_back_in_the_frame(tmp_path, load, resize, first_in, first_out):
    graph = colour_segmenter(tmp_path / "a.onnx", (60, 90), first_in, first_out, batch="n")
    engine = load(write_card(graph, "segment", f'resize = "{resize}"'))
    image, classes = stripes()
    tall = image.transpose(1, 0, 2)
    masks = predict(engine, image, tall, image, image, image[:1, :1])  # a short last batch
    assert (masks[0].classes == classes).mean() > 0.98
    assert (masks[1].classes == classes.T).mean() > 0.98
    assert masks[4].classes.tolist() == [[0]] and len(masks[4].labels) == 3


def test_a_graph_that_gives_class_ids(tmp_path, load):
    nodes = [helper.make_node("ArgMax", ["x"], ["ids"], axis=3, keepdims=0)]
    ends = {"x": ([1, 40, 120, 3], np.uint8)}, {"ids": ([1, 40, 120], np.int64)}
    text = 'channel_order = "bgr"\npalette = ["#0000ff", [0, 255, 0], "#ff0000"]'
    image, classes = stripes()
    (mask,) = predict(
        load(write_card(save_graph(tmp_path / "a.onnx", nodes, *ends), "segment", text)), image
    )
    assert np.array_equal(mask.classes, 2 - classes) and mask.palette[0].tolist() == [0, 0, 255]


def test_the_deeplab_example_feeds_plain_opencv_pixels(tmp_path, load):
    logits = np.zeros((1, 21, 65, 65))
    logits[0, 15] = 1
    constant_graph(tmp_path / "deeplabv3.onnx", {"input": [1, 3, 513, 513]}, {"out": logits})
    engine = load(Path(shutil.copy(EXAMPLE_CARDS["deeplabv3-513.toml"], tmp_path)))
    image = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
    expected = cv2.resize(image, (513, 513)).transpose(2, 0, 1) / 255
    assert np.allclose(fed(engine, image)["input"][0], expected)
    (mask,) = predict(engine, image)
    assert mask.classes.shape == (720, 1280) and mask.labels[mask.classes[0, 0]] == "person"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("size = [24, 30]", r"line 3: the input 'x' has shape \[1, 3, 24, 32\].*\[1, 3, 24, 30\]"),
        ('layout = "nhwc"\nsize = [24, 32]', r"'x' has shape \[1, 3, 24, 32\].*\[1, 24, 32, 3\]"),
        ('labels = ["a", "b"]', r"line 3: the output 'y' has shape \[1, 3, 24, 32\].*\[1, 2, h"),
        ('[inputs]\nimage = "input"', r"line 4: the graph has no input 'input'.\n.*'x' \[1, 3"),
        ('palette = ["#000000"]', "1 colours for 3 classes"),
        ("mean = [1, 2]", "one for each channel"),
        ('resize = "fit"', "any size"),
    ],
)
def test_a_card_that_does_not_fit_is_refused(tmp_path, load, text, expected):
    with pytest.raises(InputError, match=expected):
        load(write_card(colour_segmenter(tmp_path / "a.onnx"), "segment", text))


@given(
    st.sampled_from(["pad", "letterbox", "fit"]),
    st.tuples(st.integers(1, 8000), st.integers(1, 8000)),
    st.integers(32, 1400),
)
def test_a_frame_always_lies_inside_the_tensor(resize, frame, side):
    card = EmbedCard(task="embed", size=[side, side], resize=resize)
    placement = ImageInput(card, Tensor("x")).preprocessing.place(frame)
    corners = np.array([placement.offset, np.add(placement.offset, placement.content)])
    assert corners.min() >= 0 and corners.max() <= side == max(placement.content)
    assert placement.to_frame(corners).ravel() == pytest.approx([0, 0, *frame])


@pytest.mark.parametrize("shape", [(1, 1), (1, 4000), (300, 200)])
def test_embedder(tmp_path, load, shape):
    nodes = [helper.make_node("GlobalAveragePool", ["x"], ["y"])]
    graph = save_graph(tmp_path / "a.onnx", nodes, {"x": ["n", 3, 8, 8]}, {"y": ["n", 3, 1, 1]})
    engine = load(write_card(graph, "embed", 'resize = "crop"\nmean = 0.5\nstd = [0.5, 0.25, 1]'))
    images = [np.full((*shape, 3), level, np.uint8) for level in (255, 0)]
    assert [e.vector.tolist() for e in predict(engine, *images)] == [[1, 2, 0.5], [-1, -2, -0.5]]
    with pytest.raises(UsageError, match="images only"):
        engine.send(EmbedTexts(["a"]))


@pytest.mark.parametrize(
    ("text", "box"),
    [
        ("", [50, 37.5, 150, 62.5]),
        ('resize = "letterbox"', [50, 25, 150, 75]),
        ('resize = "pad"', [50, 75, 150, 125]),
    ],
)
def test_yolo(tmp_path, load, text, box):
    card = write_card(yolo_graph(tmp_path / "a.onnx"), "detect", f'labels = ["cat", "dog"]\n{text}')
    (found,) = predict(load(card), WIDE)
    assert found.boxes.tolist() == [box]  # the second one is suppressed
    assert (found.labels[found.class_ids[0]], found.scores[0]) == ("dog", pytest.approx(0.9))


def test_yolo_with_objectness_and_nothing_to_find(tmp_path, load):
    rows = np.zeros((1, 40, 7))
    rows[0, 3] = 32, 32, 64, 64, 0.5, 0.8, 0.1
    engine = load(write_card(constant_graph(tmp_path / "a.onnx", IMAGE, {"y": rows}), "detect"))
    assert predict(engine, WIDE)[0].scores.tolist() == pytest.approx([0.4])
    assert len(predict(engine, WIDE, floor=0.5)[0]) == 0
    with pytest.raises(UsageError, match="no prompt"):
        predict(engine, WIDE, prompt="cat")


@pytest.mark.parametrize("as_three", [False, True])
def test_finished_detections(tmp_path, load, as_three):
    rows = np.array([[[0, 16, 32, 64, 0.7, 1], [0, 0, 0, 0, 0, -1]]])
    three = {"labels": rows[..., 5].astype(int), "dets": rows[..., :4], "conf": rows[..., 4]}
    graph = constant_graph(tmp_path / "a.onnx", IMAGE, three if as_three else {"y": rows})
    (found,) = predict(load(write_card(graph, "detect", 'labels = ["a", "b"]')), WIDE, floor=0)
    assert (found.boxes.tolist(), found.class_ids.tolist()) == ([[0, 25, 100, 100]], [1])


@pytest.mark.parametrize(
    ("text", "turned", "score", "box"),
    [
        ('labels = ["a", "b"]', False, 0.6, [50, 0, 150, 50]),
        ('labels = ["a", "b"]', True, 0.6, [50, 0, 150, 50]),
        ('activation = "sigmoid"\nresize = "pad"', False, 0.75, [50, 0, 150, 100]),
        ('resize = "letterbox"\nboxes_refer_to = "unpadded"', False, 0.6, [50, 0, 150, 50]),
    ],
)
def test_detr(tmp_path, load, text, turned, score, box):
    logits = np.log([[[1, 3, 1]] + [[1e-4, 1e-4, 1e-4 if "sigmoid" in text else 1]] * 4])
    outputs = {"b": [[[0.5, 0.25, 0.5, 0.5]] * 5], "l": logits.swapaxes(1, 2) if turned else logits}
    card = write_card(constant_graph(tmp_path / "a.onnx", IMAGE, outputs), "detect", text)
    (found,) = predict(load(card), WIDE)
    assert (found.boxes.tolist(), found.class_ids.tolist()) == ([box], [1])
    assert found.scores[0] == pytest.approx(score)


def three_input_card(folder, count="n"):
    """The shipped example, on a graph whose first query likes the second phrase."""
    inputs = {"t": [count, 8], "m": ([1, 1280, 1280], bool), "i": [1, 3, 1280, 1280]}
    logits = np.full((1, 3, 256), -np.inf)
    logits[0, 0, :3] = 0, 2, 9
    outputs = {"logits": logits, "boxes": [[[0.5, 0.5, 1, 1]] * 3]}
    constant_graph(folder / "grounding_dino.onnx", inputs, outputs)
    torch.save(
        {"Person": torch.ones(8), "red car .": torch.full((1, 8), 2.0)}, folder / "phrases.pt"
    )
    return Path(shutil.copy(EXAMPLE_CARDS["grounding-dino-three-input.toml"], folder))


@pytest.mark.parametrize("count", ["n", 3])
def test_three_input_grounding_dino(tmp_path, load, count):
    engine = load(three_input_card(tmp_path, count))
    image = np.full((374, 1238, 3), 255, np.uint8)
    inputs = fed(engine, image, prompt="Red car. PERSON")
    assert inputs["i"].shape == (1, 3, 1280, 1280) and not inputs["i"][:, :, 387:].any()
    assert inputs["i"][0, :, 386, 1279] == pytest.approx([2.2489, 2.4286, 2.64], abs=1e-3)
    assert not inputs["m"][0, :387].any() and inputs["m"][0, 387:].all()
    assert inputs["t"][:, 0].tolist() == ([2, 1] if count == "n" else [2, 1, 0])
    (found,) = predict(engine, image, prompt="red car, person")
    assert found.labels[found.class_ids[0]] == "person" and len(found) == 1
    assert found.boxes[0].tolist() == pytest.approx([0, 0, 1238, 374])
    with pytest.raises(InputError, match=r"no phrase 'dog'.*\n.*person, red car"):
        predict(engine, image, prompt="person, dog")
    with pytest.raises(InputError, match=r"empty.*\n.*person"):
        predict(engine, image, prompt=" . ")


def test_unfit_phrase_files(tmp_path, load):
    card = three_input_card(tmp_path)
    torch.save({"person": torch.ones(5)}, tmp_path / "phrases.pt")
    with pytest.raises(InputError, match=r"'t' has shape \[n, 8\].*\[phrases, 5\]"):
        load(card)
    torch.save({"person": Path("holds code")}, tmp_path / "phrases.pt")
    with pytest.raises(WeightsError, match="holds code"):
        load(card)


def extractor_card(folder, text="", channels_first=False):
    descriptors = np.eye(3, 8)[None]
    outputs = {
        "kpts": [[[0, 0], [31, 15], [10, 60]]],
        "scores": [[0.5, 0.9, 0.7]],
        "desc": descriptors.swapaxes(1, 2) if channels_first else descriptors,
    }
    return write_card(
        constant_graph(folder / "e.onnx", {"x": [1, 1, 64, 64]}, outputs), "match", text
    )


@pytest.mark.parametrize("channels_first", [False, True])
def test_extractor(tmp_path, load, channels_first):
    engine = load(extractor_card(tmp_path, 'resize = "pad"', channels_first))
    image = stripes(128, 64)[0]
    (features,) = engine.send(Extract([image])).value
    assert features.keypoints.tolist() == [[62.5, 30.5], [0.5, 0.5]]  # the third is on the padding
    assert features.descriptors.argmax(axis=1).tolist() == [1, 0]
    (matches,) = predict(engine, image, image)
    assert np.array_equal(matches.points_a, matches.points_b) and len(matches) == 2
    assert len(predict(engine, image, WIDE)[0]) == 0  # a black frame has no keypoints


def matcher_graph(path, outputs, count="n", dimensions=8):
    widths = {"kpts0": 2, "kpts1": 2, "desc0": dimensions, "desc1": dimensions}
    return constant_graph(path, {name: [1, count, w] for name, w in widths.items()}, outputs)


@pytest.mark.parametrize(
    ("outputs", "count"),
    [
        ({"matches0": [[2, -1, 0]], "mscores0": [[0.9, 0, 0.5]]}, "n"),
        ({"matches0": [[2, 4, 0, 1, -1]], "mscores0": [[0.9, 1, 0.5, 1, 0]]}, 5),
        ({"matches0": [[0, 2], [2, 0]], "mscores0": [0.9, 0.5]}, "n"),
    ],
)
def test_matcher(tmp_path, load, outputs, count):
    extractor_card(tmp_path)
    graph = matcher_graph(tmp_path / "m.onnx", outputs, count)
    engine = load(write_card(graph, "match", 'extractor = "e.toml"'))
    points = np.array([[0, 0], [100, 50], [200, 100]])
    a, b = (Features(points + shift, np.ones(3), np.eye(3, 8), (200, 100)) for shift in (0, 1))
    matches = engine.send(MatchFeatures(a, b)).value
    assert matches.points_a.tolist() == [[0, 0], [200, 100]]
    assert matches.points_b.tolist() == [[201, 101], [1, 1]]
    assert matches.scores.tolist() == pytest.approx([0.9, 0.5])
    image = stripes(64, 32)[0]
    assert fed(engine, image, image)["kpts0"][0, 2].tolist() == pytest.approx([-1, -0.5], abs=0.01)


def test_a_matcher_must_fit_its_extractor(tmp_path, load):
    extractor_card(tmp_path)
    graph = matcher_graph(tmp_path / "m.onnx", {"matches0": [[0]]}, dimensions=256)
    with pytest.raises(InputError, match=r"'desc0' has shape \[1, n, 256\].*\[1, keypoints, 8\]"):
        load(write_card(graph, "match", 'extractor = "e.toml"'))
    with pytest.raises(InputError, match="not an extractor"):
        load(write_card(graph, "match", 'extractor = "m.toml"'))


def test_a_ready_file_is_fed_as_its_card_says(tmp_path):
    (tmp_path / "a.om").write_bytes(b"built elsewhere")
    text = 'size = 32\n[inputs]\nimage = "input"\n[dtypes]\nimage = "float16"'
    model = load_model(ModelSpec("segment", str(write_card(tmp_path / "a.om", "segment", text))))

    def run(graph, inputs):
        assert graph.file == tmp_path / "a.om" and inputs["input"].dtype == np.float16
        return {graph.outputs[0]: inputs["input"].astype(np.float32)}

    image, classes = stripes()
    assert (model.predict(run, [image])[0].classes == classes).mean() > 0.95


def test_results_are_keyed_by_content_and_processing(tmp_path, load):
    def fingerprint(name, text):
        card = write_card(colour_segmenter(tmp_path / name), "segment", text)
        return load(card).info.model.fingerprint

    assert (
        fingerprint("a.onnx", "")
        == fingerprint("b.onnx", "# moved")
        != fingerprint("a.onnx", "std = 2")
    )


def test_a_factory_runs_only_as_agreed(tmp_path, load, cli):
    card = factory_card(tmp_path)
    (tmp_path / "net.py").write_text((tmp_path / "net.py").read_text() + "import card_layers\n")
    (tmp_path / "card_layers.py").write_text("")
    with pytest.raises(InputError, match="framescope card trust"):
        load(card)
    cli("card", "trust", card)
    assert not (tmp_path / "ran").exists()
    image, classes = stripes()
    for engine in ("torch", "onnxruntime"):
        assert (predict(load(card, engine), image)[0].classes == classes).mean() > 0.95
    assert not (tmp_path / "__pycache__").exists()

    (tmp_path / "card_layers.py").write_text("edited = True")
    with pytest.raises(InputError, match="not agreed"):
        load(card)
    (tmp_path / "net.py").write_text("\ndef build():\n    return 1 / 0\n")
    cli("card", "trust", card)
    with pytest.raises(InputError, match=r"net\.py, line 3: ZeroDivisionError"):
        predict(load(card, "torch"), image)
    cli("card", "trust", card, "--revoke")
    assert not trust.is_trusted(trust.read_factory(read_card(card)))


def test_the_stored_agreement():
    sample = REPOSITORY / "tests" / "samples" / "trusted-code-v1"
    factory = trust.read_factory(read_card(sample / "model.toml"))
    assert not trust.is_trusted(factory)
    config_dir().mkdir(parents=True)
    shutil.copy(sample / "trusted-code.json", config_dir())
    assert trust.is_trusted(factory)
    assert json.loads((sample / "trusted-code.json").read_bytes())["version"] == 1


def test_weights_beside_a_graph_count_in_the_fingerprint(tmp_path):
    graph = yolo_graph(tmp_path / "a.onnx")
    apart = {"size_threshold": 0, "convert_attribute": True, "location": "w.bin"}
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, **apart)
    spec = ModelSpec("detect", str(write_card(graph, "detect", 'labels = ["cat", "dog"]')))
    before = load_model(spec).info.fingerprint
    with (tmp_path / "w.bin").open("ab") as file:
        file.write(b"more")
    assert load_model(spec).info.fingerprint != before


def test_a_name_that_starts_with_a_tilde_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    card = write_card(colour_segmenter(tmp_path / "~a.onnx", (60, 90), True, True), "segment", "")
    card.rename("~card.toml")
    assert load_model(model_spec("segment", "~card.toml")).info.task == "segment"
