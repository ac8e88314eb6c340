"""`card fit`, on what plain ONNX Runtime and OpenCV pipelines saved."""

import json
import tomllib
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from PIL import Image

from tests.support.card_graphs import factory_card, save_graph, write_card
from tests.support.media import write_images
from tests.support.pipelines import FAULTS, IMAGENET, Pipeline, copy_photos, open_session, yolo_card
from workers.compare.fit.job import fit
from workers.compare.fit.request import FitRequest
from workers.engine.card_runner import CardRunner
from workers.graph import graph_files
from workers.media.inputs import resolve_input
from workers.models.cards.reading import read_card
from workers.tasks.fitting import rounding_step

TINY = Pipeline(size=32)
TINY_KEYS = 'resize = "letterbox"\npad_value = 114\ninterpolation = "opencv-bilinear"\n'
CLASSES = [f"kind {letter}" for letter in "abcdefghij"]


def yolo_set(data, folder, frames):
    model = data / "zoo" / "yolov8n.onnx"
    photos = copy_photos(data, folder / "photos", frames)
    return SimpleNamespace(
        card=yolo_card(model, folder / "card.toml"), photos=photos, session=open_session(model)
    )


@pytest.fixture(scope="module")
def yolo(data, tmp_path_factory):
    return yolo_set(data, tmp_path_factory.mktemp("yolo"), 4)


def blotches(count, size=(60, 44), seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 9, 12, 3), np.uint8)
    return [cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC) for pixels in coarse]


def random_network(path, kernel):
    """One convolution to ten channels. A kernel as large as the input makes it a classifier."""
    weights = np.random.default_rng(1).normal(0, 1 / kernel, (10, 3, kernel, kernel))
    weights = numpy_helper.from_array(np.float32(weights - weights.mean((1, 2, 3), keepdims=True)))
    nodes = [
        helper.make_node("Constant", [], ["w"], value=weights),
        helper.make_node("Conv", ["x", "w"], ["y"]),
    ]
    return save_graph(path, nodes, {"x": [1, 3, 32, 32]}, {"y": [1, 10, *[33 - kernel] * 2]})


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    graph = random_network(folder / "net.onnx", 32)
    (folder / "names.txt").write_text("\n".join(CLASSES))
    card = write_card(graph, "classify", f'{TINY_KEYS}labels = "names.txt"')
    photos = write_images(folder / "photos", blotches(6))
    return SimpleNamespace(card=card, photos=photos, session=open_session(graph))


def fit_json(cli, model, *arguments, expect=0):
    return cli(
        "card", "fit", model.card, "--on", model.photos, *arguments, "--json", expect=expect
    ).json


def fit_coco(cli, yolo, pipeline, tmp_path, *arguments, expect=0):
    saved = pipeline.save_coco(yolo.session, yolo.photos, tmp_path / "saved.json")
    return fit_json(cli, yolo, "--reference", saved, *arguments, expect=expect)


def save_classes(tiny, pipeline, path, scores=True):
    lines = ["file,label,score" if scores else "file,label"]
    for file in tiny.photos.iterdir():
        powers = np.exp(pipeline.infer(tiny.session, file).ravel())
        score = f",{powers.max() / powers.sum():.4f}" * scores
        lines.append(f"{file.name},{CLASSES[powers.argmax()]}{score}")
    path.write_text("\n".join(lines))
    return path


@pytest.mark.verify
@pytest.mark.parametrize("name", FAULTS)
def test_each_usual_fault_is_named_from_24_frames(name, cli, data, tmp_path):
    pipeline, changes = FAULTS[name]
    found = fit_coco(cli, yolo_set(data, tmp_path, 24), pipeline, tmp_path)
    assert (found["changes"], found["verdict"], found["exact"]) == (changes, "explained", True)
    assert found["before"] < 0.9 and found["after"] > 0.99
    assert found["frames"] == 24 and found["inferences"] < 15 * 24


def test_rounded_boxes_give_a_pair_of_faults_and_a_card_that_has_neither(cli, yolo, tmp_path):
    pipeline, changes = FAULTS["BGR and stretch"]
    pipeline, fitted = replace(pipeline, rounded=True, threshold=0.3), tmp_path / "fitted.toml"
    found = fit_coco(cli, yolo, pipeline, tmp_path, "-o", fitted)
    assert found["changes"] == changes and found["before"] < found["after"] == 1
    assert "scores to 0.01 and boxes to 1" in " ".join(found["notes"])
    again = cli("card", "fit", fitted, "--on", yolo.photos, "--reference", tmp_path / "saved.json")
    assert again.out.startswith("Nothing differs")


@pytest.mark.verify
def test_another_nms_is_named(cli, yolo, tmp_path):
    found = fit_coco(cli, yolo, Pipeline(nms=0.45, threshold=0.05), tmp_path)
    assert found["changes"] == {"nms_iou": 0.45} and found["exact"]


@pytest.mark.parametrize("fault", ["classes", pytest.param("corners", marks=pytest.mark.verify)])
def test_faults_after_the_graph_are_named_though_no_card_has_them(fault, cli, yolo, tmp_path):
    saved = Pipeline().save_coco(yolo.session, yolo.photos, tmp_path / "saved.json")
    document = json.loads(saved.read_text())
    for box in document["annotations"]:
        if fault == "classes":
            box["category_id"] = (box["category_id"] + 1) % 80
        else:
            box["bbox"] = [value / 2 for value in box["bbox"]]
    saved.write_text(json.dumps(document))
    found = fit_json(cli, yolo, "--reference", saved, "--frames", 2, expect=1)
    assert (found["verdict"], found["changes"]) == ("unexplained", {})
    assert ("not their classes" if fault == "classes" else "lie elsewhere") in found["summary"]


@pytest.mark.parametrize(
    ("how", "changes"),
    [
        ({}, {}),
        ({"pad": 0}, {"pad_value": 0}),
        ({"resize": "corner", "scale": 1}, {"resize": "pad", "value_range": 255}),
        ({"interpolation": cv2.INTER_AREA}, {"interpolation": "opencv-area"}),
        (
            {"bgr": True, **IMAGENET},
            {"channel_order": "bgr"} | {k: list(v[::-1]) for k, v in IMAGENET.items()},
        ),
    ],
)
@pytest.mark.parametrize("flag", ["--reference", "--input-tensor"])
def test_raw_outputs_and_inputs(flag, how, changes, cli, tiny, tmp_path):
    session = tiny.session if flag == "--reference" else None
    saved = replace(TINY, **how).save_tensors(tiny.photos, tmp_path / "saved", session)
    found = fit_json(cli, tiny, flag, saved)
    assert (found["changes"], found["exact"], found["after"]) == (changes, True, 1)
    assert found["verdict"] == ("explained" if changes else "same")
    # The kernels sum to zero, so no output shows a shift of all the pixels.
    blind = {"Pixel values"} if session else set()
    assert {tie["topic"] for tie in found["ties"]} <= blind


@settings(max_examples=8)
@given(
    bgr=st.booleans(),
    resize=st.sampled_from(["letterbox", "stretch", "corner"]),
    pad=st.integers(0, 255),
    scale=st.sampled_from([1, 1 / 255]),
    mean=st.tuples(*[st.floats(-1, 1)] * 3),
    std=st.tuples(*[st.floats(0.2, 3)] * 3),
)
def test_any_input_tensor_is_solved(tiny, tmp_path_factory, **how):
    pipeline, folder = replace(TINY, **how), tmp_path_factory.mktemp("solved")
    photo = tiny.photos / "frame_0.png"
    np.save(folder / "any name.npy", (tensor := pipeline.prepare(photo)[0])[0].transpose(1, 2, 0))
    request = FitRequest(tiny.card, tuple(resolve_input(photo)[0]), None, folder / "any name.npy")
    *_, found = fit(request)
    assert found.settled and found.exact
    found.card.save(folder / "fitted.toml")
    with CardRunner() as runner:
        feed = runner.model(read_card(folder / "fitted.toml")).feed
    assert np.abs(feed.one(np.asarray(Image.open(photo)))[0] - tensor).max() < 0.02 * tensor.std()


def test_a_reshape_in_place_of_a_transpose_is_named(cli, tiny, tmp_path):
    saved = TINY.save_tensors(tiny.photos, tmp_path / "saved")
    for file in saved.iterdir():
        np.save(file, np.load(file).transpose(0, 2, 3, 1).reshape(1, 3, 32, 32))
    assert "do not reshape" in fit_json(cli, tiny, "--input-tensor", saved, expect=1)["summary"]


def test_the_right_input_with_wrong_outputs_points_past_the_input(cli, tiny, tmp_path):
    inputs = TINY.save_tensors(tiny.photos, tmp_path / "inputs")
    outputs = replace(TINY, bgr=True).save_tensors(tiny.photos, tmp_path / "outputs", tiny.session)
    found = fit_json(cli, tiny, "--input-tensor", inputs, "--reference", outputs, expect=1)
    assert found["changes"] == {} and "lies in the model file" in found["summary"]


def test_outputs_of_other_frames_are_unexplained_and_no_card_is_written(cli, tiny, tmp_path):
    others = write_images(tmp_path / "others", blotches(6, seed=5))
    saved = TINY.save_tensors(others, tmp_path / "saved", tiny.session)
    found = fit_json(cli, tiny, "--reference", saved, "-o", tmp_path / "fitted.toml", expect=1)
    assert (found["verdict"], found["changes"]) == ("unexplained", {})
    assert found["after"] == found["before"] and not (tmp_path / "fitted.toml").exists()


def test_classes_with_scores_tell_and_a_few_without_do_not(cli, tiny, tmp_path):
    pipeline, fitted = replace(TINY, bgr=True), tmp_path / "elsewhere" / "fitted.toml"
    saved = save_classes(tiny, pipeline, tmp_path / "scored.csv")
    assert fit_json(cli, tiny, "--reference", saved, "-o", fitted)["changes"] == {
        "channel_order": "bgr"
    }
    assert read_card(fitted).labels == CLASSES
    assert tomllib.loads(fitted.read_text())["labels"].endswith("names.txt")
    saved = save_classes(tiny, pipeline, tmp_path / "bare.csv", scores=False)
    found = fit_json(cli, tiny, "--reference", saved, expect=1)
    assert found["verdict"] == "ambiguous" and found["ties"]


@pytest.mark.parametrize("name", ["top.csv", "top.json"])
def test_what_classify_writes_is_read_back(name, cli, tiny, tmp_path):
    other = tiny.card.with_name("other.toml")
    other.write_text(tiny.card.read_text().replace('"letterbox"', '"stretch"'))
    cli("classify", tiny.photos, "--model", other, "-o", tmp_path / name)
    assert fit_json(cli, tiny, "--reference", tmp_path / name)["changes"] == {"resize": "stretch"}


def test_masks(cli, tmp_path):
    graph = random_network(tmp_path / "net.onnx", 1)
    photos = write_images(tmp_path / "photos", blotches(4, (32, 32)))
    session, pipeline = open_session(graph), replace(TINY, bgr=True, **IMAGENET)
    (tmp_path / "masks").mkdir()
    for file in photos.iterdir():
        mask = pipeline.infer(session, file)[0].argmax(axis=0).astype(np.uint8)
        Image.fromarray(mask).save(tmp_path / "masks" / file.name)
    model = SimpleNamespace(card=write_card(graph, "segment", TINY_KEYS), photos=photos)
    # Its classes ignore the range and the scale, so only the rest can be told.
    found = fit_json(cli, model, "--reference", tmp_path / "masks", expect=None)
    assert found["changes"]["channel_order"] == "bgr" and found["after"] > 0.99 > found["before"]


def test_square_and_grey_frames_leave_ties(cli, tiny, tmp_path):
    grey = [pixels[..., :1].repeat(3, axis=2) for pixels in blotches(3, (48, 48))]
    model = SimpleNamespace(card=tiny.card, photos=write_images(tmp_path / "photos", grey))
    saved = TINY.save_tensors(model.photos, tmp_path / "saved", tiny.session)
    found = fit_json(cli, model, "--reference", saved)
    ties = {tie["topic"]: tie["others"] for tie in found["ties"]}
    assert (
        found["changes"] == {} and ties["Channel order"] == ["BGR"] and "Stretch" in ties["Resize"]
    )


@pytest.mark.parametrize(
    ("array", "said"),
    [
        (np.zeros((3, 7)), "holds [3, 7]"),
        (np.full((1, 10), np.nan), "NaN"),
        (np.array([{}]), "not a file of plain arrays"),
        (np.ones((1, 3, 32, 32), np.int8), "before any quantizing"),
    ],
)
def test_unusable_tensors_are_refused(array, said, cli, tiny, tmp_path):
    np.save(tmp_path / "frame_1.npy", array)
    photo = tiny.photos / "frame_1.png"
    error = cli("card", "fit", tiny.card, "--on", photo, "--reference", tmp_path, expect=2).err
    assert said in error and "frame_1.npy" in error


def test_bad_usage(cli, tiny, tmp_path):
    command = "card", "fit", tiny.card, "--on", tiny.photos
    assert "nothing to fit" in cli(*command, expect=2).err
    assert "not exist" in cli(*command, "--reference", tmp_path / "absent", expect=2).err
    np.save(tmp_path / "stranger.npy", np.zeros(10))
    assert "frame's name" in cli(*command, "--reference", tmp_path, expect=2).err
    assert "--force" in cli(*command, "--reference", tmp_path, "-o", tiny.card, expect=2).err


def test_a_factory_is_exported_once_for_all_variations(cli, tmp_path, monkeypatch):
    cli("card", "trust", path := factory_card(tmp_path))
    card, exported, export = read_card(path), [], graph_files.source_file
    monkeypatch.setattr(graph_files, "source_file", lambda g: exported.append(g) or export(g))
    red = np.full((24, 32, 3), (200, 0, 0), np.uint8)
    with CardRunner() as runner:
        orders = (card.model_copy(update={"channel_order": order}) for order in ("rgb", "bgr"))
        assert [runner.predict(c, [red])[0].classes[0, 0] for c in orders] == [0, 2]
    assert len(exported) == 1


@given(st.integers(0, 4), st.lists(st.floats(0, 1), max_size=20))
def test_rounding_is_recognised(decimals, values):
    step = 10.0**-decimals
    assert rounding_step(np.float32(np.round([*values, step], decimals))) == step
    assert rounding_step(np.float32([*values, 0.123456])) == 0
