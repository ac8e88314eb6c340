"""Other people's detectors, drafted with no edits, against their own references."""

import json
import shutil

import numpy as np
import onnx
import pytest

from tests.models.cards.conftest import load, predict
from tests.support.card_graphs import write_card
from workers.core.geometry import box_iou
from workers.media.images import read_image

__all__ = ["load"]  # a fixture
verify = pytest.mark.verify


@pytest.fixture
def photos(data):
    return sorted((data / "coco" / "images").iterdir())


@pytest.fixture
def draft(data, cli, tmp_path):
    def draft(file, *more, on=data / "coco", expect=0):
        card = tmp_path / f"{(data / 'zoo' / file).stem}.toml"
        options = "--on", on, "-o", card, "--json", *more
        return card, cli("card", "draft", data / "zoo" / file, *options, expect=expect)

    return draft


def coco_map(data, results, kind):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth, ours = COCO(data / "coco" / "instances.json"), json.loads(results.read_text())
    by_file = {image["file_name"].rpartition("/")[2]: key for key, image in truth.imgs.items()}
    by_name = {category["name"]: key for key, category in truth.cats.items()}
    images = {i["id"]: by_file[i["file_name"].rpartition("/")[2]] for i in ours["images"]}
    classes = {c["id"]: by_name[c["name"]] for c in ours["categories"]}
    rows = [
        {**a, "image_id": images[a["image_id"]], "category_id": classes[a["category_id"]]}
        for a in ours["annotations"]
    ]
    truth.dataset.setdefault("info", {})
    scored = COCOeval(truth, truth.loadRes(rows), kind)
    scored.evaluate(), scored.accumulate(), scored.summarize()
    return scored.stats[0]


@pytest.mark.parametrize(
    ("file", "references"),
    [
        ("yolov8n.onnx", {"bbox": 0.348}),
        pytest.param("yolox_nano.onnx", {"bbox": 0.332}, marks=verify),
        pytest.param("yolox_nano_float16.tflite", {"bbox": 0.332}, marks=verify),
        pytest.param("yolov8n-seg.onnx", {"bbox": 0.428, "segm": 0.376}, marks=verify),
    ],
)
def test_the_map_is_the_references(data, cli, draft, tmp_path, file, references):
    card, done = draft(file)
    assert done.json["confirmed"]
    cli("detect", data / "coco", "--model", card, "--threshold", 0.01, "-o", tmp_path / "a.json")
    found = {kind: coco_map(data, tmp_path / "a.json", kind) for kind in references}
    print(file, found)
    assert found == pytest.approx(references, abs=0.01)


@pytest.mark.parametrize("stripped", [False, pytest.param(True, marks=verify)])
def test_poses_are_within_a_pixel(data, draft, load, tmp_path, stripped):
    file = data / "zoo" / "yolov8n-pose.onnx"
    if stripped:
        model = onnx.load(file)
        del model.metadata_props[:]
        onnx.save(model, file := tmp_path / "bare.onnx")
    engine = load(draft(file)[0])
    for name, people in json.loads(
        (data / "zoo" / "yolov8n-pose.expected.json").read_text()
    ).items():
        found = predict(engine, read_image(data / "coco" / "images" / name))[0].above(0.6)
        np.testing.assert_allclose(found.boxes, [p["xyxy"] for p in people], atol=1)
        expected = np.array([person["keypoints"] for person in people])
        np.testing.assert_allclose(found.keypoints[..., :2], expected[..., :2], atol=1)
        np.testing.assert_allclose(found.keypoints[..., 2], expected[..., 2], atol=0.02)


def test_ultraface_equals_a_plain_decoder(data, draft, load, photos):
    import cv2
    import onnxruntime

    card, done = draft("ultraface-RFB-320.onnx")
    assert {"resize", "mean", "labels", "nms_iou"} <= set(done.json["guessed"])
    engine, faces = load(card), 0
    plain = onnxruntime.InferenceSession(data / "zoo" / "ultraface-RFB-320.onnx")
    for image in map(read_image, photos):
        tensor = (cv2.resize(image, (320, 240)).astype(np.float32) - 127) / 128
        scores, boxes = plain.run(["scores", "boxes"], {"input": tensor.transpose(2, 0, 1)[None]})
        boxes, scores = boxes[0] * np.tile(image.shape[1::-1], 2), scores[0, :, 1]
        sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        kept = np.array(cv2.dnn.NMSBoxes(sized.tolist(), scores.tolist(), 0.5, 0.3), int)
        found = predict(engine, image)[0].above(0.5)
        np.testing.assert_allclose(found.boxes, boxes[kept], atol=0.01)
        np.testing.assert_allclose(found.scores, scores[kept], atol=1e-5)
        faces += len(found)
    assert faces > 20 and found.labels == ("face",)


def test_tensorflows_ssd_equals_its_interpreter(data, draft, load, photos):
    import cv2
    from ai_edge_litert.interpreter import Interpreter

    engine = load(draft("ssd_mobilenet_v1_quant.tflite")[0], "litert")
    plain = Interpreter(str(data / "zoo" / "ssd_mobilenet_v1_quant.tflite"))
    plain.allocate_tensors()
    names = set()
    for image in map(read_image, photos[:12]):
        plain.set_tensor(plain.get_input_details()[0]["index"], cv2.resize(image, (300, 300))[None])
        plain.invoke()
        boxes, classes, scores, _ = (
            plain.get_tensor(o["index"])[0] for o in plain.get_output_details()
        )
        found = predict(engine, image)[0]
        np.testing.assert_allclose(found.scores, scores, atol=1e-6)
        np.testing.assert_array_equal(found.class_ids, classes)
        corners = boxes[:, [1, 0, 3, 2]] * np.tile(image.shape[1::-1], 2)
        np.testing.assert_allclose(found.boxes, corners, atol=0.01)
        names |= {found.labels[i] for i in found.above(0.5).class_ids}
    assert "person" in names


@verify
def test_the_openvino_pose_file_finds_the_same_people(data, draft, load):
    engine = load(draft("yolov8n-pose-int8.xml")[0], "openvino")
    for name, people in json.loads(
        (data / "zoo" / "yolov8n-pose.expected.json").read_text()
    ).items():
        found = predict(engine, read_image(data / "coco" / "images" / name))[0].above(0.3)
        overlaps = box_iou(np.array([person["xyxy"] for person in people]), found.boxes)
        assert overlaps.max(axis=1).min() > 0.7 and found.keypoints.shape[1:] == (17, 3)


@verify
def test_a_head_that_was_cut_off_gives_the_whole_graphs_boxes(data, draft, load, photos, tmp_path):
    whole, cut = tmp_path / "whole.onnx", tmp_path / "cut.onnx"
    model = onnx.load(data / "zoo" / "yolov8n.onnx")
    # The zoo's weights were once rounded to int8, and with them the bins' distances.
    (distances,) = (t for t in model.graph.initializer if t.name.endswith("dfl.conv.weight"))
    distances.raw_data = np.arange(16, dtype=np.float32).tobytes()
    onnx.save(model, whole)
    ends = [f"/model.22/cv{b}.{n}/cv{b}.{n}.2/Conv_output_0" for n in range(3) for b in (2, 3)]
    onnx.utils.extract_model(whole, cut, ["images"], ends)
    card, done = draft(cut)
    assert done.json["card"]["style"] == "yolo-dfl"
    engines = load(card), load(draft(whole)[0])
    for image in map(read_image, photos[:8]):
        ours, theirs = (predict(engine, image)[0].above(0.1) for engine in engines)
        np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=0.05)
        np.testing.assert_array_equal(ours.class_ids, theirs.class_ids)


def expecting(data, path, scale, shift):
    """YOLOv8n with no metadata, whose input `x` is turned into 0..1 by `x * scale + shift`."""
    model = onnx.load(data / "zoo" / "yolov8n.onnx")
    del model.metadata_props[:]
    for name, value in (("scale", scale), ("shift", shift)):
        array = np.reshape(np.float32(value), (1, -1, 1, 1))
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    model.graph.input[0].name = "x"
    model.graph.node.insert(0, onnx.helper.make_node("Mul", ["x", "scale"], ["scaled"]))
    model.graph.node.insert(1, onnx.helper.make_node("Add", ["scaled", "shift"], ["images"]))
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("scale", "shift", "right"),
    [
        (1 / 255, 0, "0 to 255"),
        pytest.param(
            [0.229, 0.224, 0.225], [0.485, 0.456, 0.406], "ImageNet mean and std", marks=verify
        ),
        pytest.param(1, 0, "0 to 1", marks=verify),
    ],
)
def test_the_trial_finds_unusual_pixel_values(data, draft, tmp_path, scale, shift, right):
    file = expecting(data, tmp_path / "odd.onnx", scale, shift)
    card, done = draft(file, "--pictures", tmp_path / "close.png")
    assert done.json["candidates"][0]["choices"] == {
        "mean": right,
        "resize": "Keep the shape; pad on both sides",
    }
    assert f"# Check: Pixel values: {right} (" in card.read_text()
    assert read_image(tmp_path / "close.png").shape[1] > 300 * len(done.json["candidates"])


def test_where_nothing_is_found_it_says_that_it_cannot_tell(data, draft, tmp_path):
    from tests.support.media import write_images

    blank = write_images(tmp_path / "blank", [np.full((90, 120, 3), 128, np.uint8)] * 2)
    card, done = draft("yolox_nano.onnx", on=blank, expect=1)
    assert "cannot tell" in done.err and "tensor task" in done.err
    assert card.read_text().startswith("# Not confirmed.") and done.json["confirmed"] is False


@pytest.mark.parametrize(
    ("file", "keys", "on_frames", "problem"),
    [
        ("yolox_nano.onnx", 'style = "yolo"', False, "not shapes in the frame"),
        ("yolox_nano.onnx", 'style = "yolox"', True, "finds nothing"),
        ("ultraface-RFB-320.onnx", 'activation = "sigmoid"', False, "boxes in a frame"),
        ("yolov8n.onnx", 'box_units = "fraction"', True, "off the frame"),
        ("yolov8n.onnx", "nms_iou = 1.0", True, "lacks suppression"),
    ],
)
def test_junk_is_never_sound(data, cli, tmp_path, file, keys, on_frames, problem):
    shutil.copy(data / "zoo" / file, tmp_path)
    card = write_card(tmp_path / file, "detect", keys)
    done = cli("card", "check", card, *["--on", data / "coco"] * on_frames, expect=1)
    assert problem in done.out and "sound" not in done.out.replace(str(card), "")


def test_only_real_frames_make_a_card_sound(data, cli, tmp_path):
    cli("card", "draft", data / "zoo" / "yolov8n.onnx", "-o", card := tmp_path / "a.toml")
    assert "not a card" in cli("card", "check", data / "zoo" / "yolov8n.onnx", expect=2).err
    assert cli("card", "check", card, "--json").json["sound"] is None
    assert "is a sound detect card" in cli("card", "check", card, "--on", data / "coco").out


def test_a_file_runs_with_no_card_and_says_what_was_guessed(data, cli, photos):
    zoo = data / "zoo"
    stated = cli("detect", photos[1], "--model", zoo / "yolov8n.onnx", "--json")
    assert stated.json["objects"] and "guessed" not in stated.err
    guessed = cli("detect", photos[1], "--model", zoo / "yolox_nano.onnx", "--json")
    assert guessed.json["objects"] and "0 to 255, BGR (usual for YOLOX)" in guessed.err
    assert (
        "tensor task" in cli("detect", photos[1], "--model", zoo / "tcmonodepth.onnx", expect=2).err
    )
    refusal = cli("segment", photos[1], "--model", zoo / "ppocrv4_det.onnx", expect=2).err
    assert "cannot tell its size, resize, pixel values" in refusal
