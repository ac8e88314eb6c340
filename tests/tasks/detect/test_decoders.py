"""Each layout is drafted from a tiny graph that holds one dog, and must then find it."""

import numpy as np
import pytest

from tests.support.card_graphs import constant_graph, write_card
from workers.core.errors import InputError
from workers.engine.card_runner import CardRunner
from workers.models.cards.drafting import draft_card
from workers.models.cards.reading import parse_card, read_card
from workers.tasks.detect.decoders import DECODERS

FRAME = np.zeros((128, 128, 3), np.uint8)  # twice the input, so that every resize is the same
IMAGE = {"images": [1, 3, 64, 64]}
NHWC = {"images": ([1, 64, 64, 3], np.uint8)}
DOG = np.array([8.0, 20, 40, 52])  # in the input
CENTRED = np.array([24.0, 36, 32, 32])
POINTS = np.array([[10.0, 22, 0.9], [30, 40, 0.2]])
NAMES = {"names": "{0: 'cat', 1: 'dog'}"}
RANDOM = np.random.default_rng(0)


def logit(p):
    return np.log(p / (1 - np.asarray(p)))


def table(count, rest, dog, at=0):
    rows = np.tile(np.asarray(rest, float), (count, 1))
    rows[at] = dog
    return rows[None]


def v8(extras=(), rest=None):
    rest = np.zeros(len(extras)) if rest is None else rest
    return table(84, [32, 32, 8, 8, 0, 0, *rest], [*CENTRED, 0, 0.9, *extras]).swapaxes(1, 2)


def finished(*extras, box=DOG):
    return table(300, np.zeros(6 + len(extras)), [*box, 0.9, 1, *extras])


def prototypes():
    maps = np.zeros((1, 32, 16, 16))
    maps[0, 0] = np.where(np.arange(16) < 6, 5, -5)  # left of x = 24
    return maps


def levels(channels, rest, stride, cell, dog):
    maps = {s: np.tile(np.asarray(rest, float), (64 // s, 64 // s, 1)) for s in (8, 16, 32)}
    maps[stride][cell[1], cell[0], : len(dog)] = dog
    return [values.transpose(2, 0, 1)[None][:, channels] for values in maps.values()]


def bins(count, *distances):
    """Each distance lies between two bins."""
    return np.log(np.clip(1 - np.abs(np.arange(count) - np.c_[[*distances]]), 1e-9, 1)).ravel()


def named(arrays):
    return {f"out{number}": array for number, array in enumerate(arrays)}


def anchor_maps():
    centre = logit((CENTRED[:2] / 16 - (1, 2) + 0.5) / 2)
    dog = [*centre, *logit(np.sqrt(CENTRED[2:] / (30, 61)) / 2), 20, -9, logit(0.9)]
    return levels(slice(None), [0, 0, 0, 0, -9, -9, -9] * 3, 16, (1, 2), dog)


def dfl_maps(channels=slice(None)):
    dog = [*bins(16, 1.5, 2, 2.5, 2), -9, logit(0.9)]
    return levels(channels, [0] * 64 + [-9, -9], 8, (2, 4), dog)


def dense(count=1200):
    low = RANDOM.random((1, count, 2)) / 2
    boxes = np.concatenate([low, low + 0.2], axis=2)
    boxes[0, 0] = DOG / 64
    return boxes


COEFFICIENTS = [1] + [0] * 31
ONE, SCORE = np.array([[1, 0]]), np.array([[0.9, 0]])
PAIR = np.array([[DOG, (0, 0, 8, 8)]])
YXYX = PAIR[..., [1, 0, 3, 2]] / 64
HALF_MASK = np.tile(np.arange(28) < 14, (1, 2, 28, 1)).astype(float)
SIZES = {**IMAGE, "orig_target_sizes": ([1, 2], np.int64)}
POSE = {**NAMES, "task": "pose", "kpt_shape": "[2, 3]"}
SEGMENT, OBB = {**NAMES, "task": "segment"}, {**NAMES, "task": "obb"}
# Each has its style, inputs, outputs, metadata, and the column that comes with the box.
LAYOUTS = {
    "yolov8": ("yolo", IMAGE, {"y": v8()}, NAMES, ""),
    "yolov8 with no metadata": ("yolo", IMAGE, {"y": v8()}, {}, ""),
    "yolov5": (
        "yolo",
        IMAGE,
        *({"y": table(252, [32, 32, 8, 8, 0, 0.5, 0.5], [*CENTRED, 1, 0, 0.9])}, {}, ""),
    ),
    "yolov8-seg": ("yolo", IMAGE, {"y": v8(COEFFICIENTS), "p": prototypes()}, SEGMENT, "masks"),
    "yolov8-seg, stripped": (
        "yolo",
        IMAGE,
        {"p": prototypes(), "y": v8(COEFFICIENTS)},
        {},
        "masks",
    ),
    "yolov8-pose": ("yolo", IMAGE, {"y": v8(POINTS.ravel())}, POSE, "keypoints"),
    "yolov8-obb": ("yolo", IMAGE, {"y": v8([np.pi / 2])}, OBB, "quads"),
    "yolov10": ("final", IMAGE, {"y": finished()}, {**NAMES, "end2end": "True"}, ""),
    "seg, finished": (
        "final",
        IMAGE,
        {"y": finished(*COEFFICIENTS), "p": prototypes()},
        SEGMENT,
        "masks",
    ),
    "pose, finished": ("final", IMAGE, {"y": finished(*POINTS.ravel())}, POSE, "keypoints"),
    "obb, finished": ("final", IMAGE, {"y": finished(np.pi / 2, box=CENTRED)}, OBB, "quads"),
    "Ultralytics' RT-DETR": (
        *(
            "yolo",
            IMAGE,
            {"y": table(300, [0.5, 0.5, 0.1, 0.1, 0, 0], [*CENTRED / 64, 0, 0.9]).swapaxes(1, 2)},
        ),
        *({**NAMES, "head": "RTDETRDecoder"}, ""),
    ),
    "yolox": (
        "yolox",
        IMAGE,
        *({"output": table(84, [0] * 7, [1, 0.5, np.log(4), np.log(4), 1, 0, 0.9], 34)}, {}, ""),
    ),
    "yolov5, cut": ("yolo-anchors", IMAGE, named(anchor_maps()), {}, ""),
    "yolov5, cut, five axes": (
        "yolo-anchors",
        IMAGE,
        named(m.reshape(1, 3, 7, *m.shape[2:]).transpose(0, 1, 3, 4, 2) for m in anchor_maps()),
        {},
        "",
    ),
    "yolov8, cut": ("yolo-dfl", IMAGE, named(dfl_maps()), {}, ""),
    "yolov8, cut in six, channels last": (
        "yolo-dfl",
        IMAGE,
        named(m.transpose(0, 2, 3, 1) for m in dfl_maps(slice(64, None)) + dfl_maps(slice(64))),
        {},
        "",
    ),
    "nanodet": (
        "nanodet",
        IMAGE,
        *({"y": table(85, [0, 0] + [-1] * 32, [0, 0.9, *bins(8, 1, 1.5, 3, 2.5)], 34)}, {}, ""),
    ),
    "ssd": ("ssd", IMAGE, {"a": table(1200, [1, 0, 0], [0.1, 0, 0.9]), "b": dense()}, {}, ""),
    "yolo-nas": ("ssd", IMAGE, {"a": dense() * 64, "b": table(1200, [0, 0], [0, 0.9])}, {}, ""),
    "yolov4": (
        "ssd",
        IMAGE,
        *({"boxes": dense()[:, :, None], "confs": table(1200, [0, 0], [0, 0.9])}, {}, ""),
    ),
    "rf-detr": (
        "detr",
        IMAGE,
        {
            "dets": table(9, [0.5] * 4, CENTRED / 64),
            "labels": table(9, [-9, -9], [-9, logit(0.9)]),
            "masks": np.tile(np.pad(np.ones((8, 4)), ((5, 3), (2, 10))) - 0.5, (1, 9, 1, 1)),
        },
        {},
        "masks",
    ),
    "rt-detr": ("final", SIZES, {"labels": ONE, "boxes": PAIR, "scores": SCORE}, {}, ""),
    "EfficientNMS": (
        "final",
        IMAGE,
        {"num_dets": [[1]], "det_boxes": PAIR, "det_scores": [[0.9, 0.8]], "det_classes": ONE},
        {},
        "",
    ),
    "torchvision": (
        *("final", {"images": [3, 64, 64]}),
        *({"a": PAIR[0], "b": ONE[0] + 1, "c": SCORE[0]}, {}, ""),
    ),
    "torchvision's Keypoint R-CNN": (
        "final",
        IMAGE,
        {"boxes": PAIR[0], "labels": ONE[0] + 1, "scores": SCORE[0], "keypoints": [POINTS] * 2},
        {},
        "keypoints",
    ),
    "yolov7": ("yolov7", IMAGE, {"output": [[0, *DOG, 1, 0.9]]}, {}, ""),
    "DetectionOutput": (
        "detection-output",
        IMAGE,
        *({"y": [[[[0, 2, 0.9, *DOG / 64], [-1] + [0] * 6, [0, 1, 0.8, 0, 0, 1, 1]]]]}, {}, ""),
    ),
    "mmdeploy": (
        "mmdeploy",
        IMAGE,
        *({"dets": np.dstack([PAIR, SCORE]), "labels": ONE, "masks": HALF_MASK}, {}, "masks"),
    ),
    "mmdeploy, rotated": (
        "mmdeploy",
        IMAGE,
        *({"dets": [[[*CENTRED, np.pi / 2, 0.9]]], "labels": [[1]]}, {}, "quads"),
    ),
    "paddle": (
        "paddle",
        {"im_shape": [1, 2], "image": [1, 3, 64, 64], "scale_factor": [1, 2]},
        *({"nms.0": [[1, 0.9, *DOG], [-1, 0, 0, 0, 0, 0]], "nms.2": [2]}, {}, ""),
    ),
    "TensorFlow's API": (
        "tensorflow",
        NHWC,
        {
            "detection_anchor_indices": [[7.0, 3]],
            "detection_boxes": YXYX,
            "detection_classes": ONE + 1.0,
            "detection_multiclass_scores": np.zeros((1, 2, 3)),
            "detection_scores": SCORE,
            "num_detections": [2.0],
            "raw_detection_boxes": dense(),
        },
        {},
        "",
    ),
    "TFLite's post-processing": (
        "tensorflow",
        NHWC,
        *({"c:1": [[0.9, 0.8]], "c:3": YXYX, "c:0": [1.0], "c:2": ONE + 0.0}, {}, ""),
    ),
}


@pytest.fixture
def runner():
    with CardRunner() as runner:
        yield runner


def drafted(runner, file, **answers):
    draft = draft_card(file, runner.session(file).run, answers=answers)
    return parse_card(draft.text(answers), file.with_suffix(".toml"))


def assert_is_the_dog(found, column=""):
    found = found.above(0.3)
    assert [found.labels[i] for i in found.class_ids] == ["dog"]
    np.testing.assert_allclose(found.boxes[0], DOG * 2, atol=0.01)
    np.testing.assert_allclose(found.scores, 0.9, atol=0.001)
    assert [c for c in ("masks", "keypoints", "quads") if getattr(found, c) is not None] == (
        [column] if column else []
    )
    if column == "keypoints":
        np.testing.assert_allclose(found.keypoints[0], POINTS * (2, 2, 1), atol=0.01)
    elif column == "quads":  # a quarter turn takes the top left corner to the top right
        np.testing.assert_allclose(found.quads[0, 0], (80, 40), atol=0.01)
    elif column == "masks":
        from pycocotools import mask

        left_half = (16, 40, 32, 64)
        np.testing.assert_allclose(mask.toBbox(found.run_lengths()[0].coco()), left_half, atol=4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_drafted_card_finds_the_dog(tmp_path, runner, layout):
    style, inputs, outputs, metadata, column = LAYOUTS[layout]
    file = constant_graph(tmp_path / "a.onnx", inputs, outputs, metadata)
    card = drafted(runner, file, labels=["cat", "dog"])
    assert (card.task, card.style) == ("detect", style)
    assert_is_the_dog(runner.predict(card, [FRAME])[0], column)
    assert not len(runner.predict(card, [FRAME], floor=0.95)[0])


def test_every_decoder_is_tried():
    assert {layout[0] for layout in LAYOUTS.values()} == DECODERS.keys() - {"custom"}


@pytest.mark.parametrize(
    "layout", [name for name, layout in LAYOUTS.items() if "task" in layout[3]]
)
def test_a_card_that_leaves_the_extra_columns_out_gets_them_from_the_graph(
    tmp_path, runner, layout
):
    _, inputs, outputs, metadata, column = LAYOUTS[layout]
    file = constant_graph(tmp_path / "a.onnx", inputs, outputs, metadata)
    card = read_card(write_card(file, "detect", 'labels = ["cat", "dog"]'))
    assert_is_the_dog(runner.predict(card, [FRAME])[0], column)


def test_size_inputs_are_told_the_canvas(tmp_path, runner):
    inputs = {"image": [1, 3, 32, 64], "im_shape": [1, 2], "scale_factor": [1, 2]}
    file = constant_graph(tmp_path / "a.onnx", inputs, LAYOUTS["paddle"][2])
    given = []
    runner.model(drafted(runner, file)).predict(
        lambda graph, inputs: given.append(inputs) or runner.run(graph, inputs), [FRAME]
    )
    assert given[0]["im_shape"].tolist() == [[32, 64]]
    assert given[0]["scale_factor"].tolist() == [[1, 1]]


def test_offsets_need_their_priors(tmp_path, runner, cli):
    offsets = RANDOM.normal(size=(1, 1200, 4))
    offsets[0, 0] = [*(CENTRED[:2] / 64 - 0.5) / 0.1 / 0.25, *np.log([2, 2]) / 0.2]
    outputs = {"loc": offsets, "conf": table(1200, [9, 0, 0], np.log([0.1, 1e-9, 0.9]))}
    file = constant_graph(tmp_path / "a.onnx", IMAGE, outputs)
    assert "# Missing: priors" in cli("card", "draft", file, expect=1).out
    (tmp_path / "p.txt").write_text("0.5, 0.5, 0.25, 0.25\r\n" * 1200, "utf-8-sig")
    card = drafted(runner, file, priors="p.txt", labels=["cat", "dog"])
    assert_is_the_dog(runner.predict(card, [FRAME])[0])
    (tmp_path / "p.txt").write_text("0.5 0.5 0.25 0.25\n")
    with pytest.raises(InputError, match="1 priors, but the graph has 1200"):
        runner.predict(card, [FRAME])


DECODE = """\
def decode(outputs, size):
    left, top, right, bottom, score = outputs["odd"][0, :, 0, 0]
    box = [left * size[0], top * size[1], right * size[0], bottom * size[1]]
    return {"boxes": [box], "scores": [score], "class_ids": [1]}
"""


def test_the_users_own_function_runs_once_it_is_trusted(tmp_path, runner, cli):
    odd = np.reshape([*DOG / 64, 0.9], (1, 5, 1, 1))
    file, path = constant_graph(tmp_path / "a.onnx", IMAGE, {"odd": odd}), tmp_path / "a.toml"
    refusal = cli("card", "draft", file, "--task", "detect", expect=2).err
    assert "decode=FILE.py:FUNCTION" in refusal and "tensor task" in refusal
    (code := tmp_path / "mine.py").write_text(DECODE)
    cli(
        "card",
        "draft",
        file,
        "-o",
        path,
        "--set",
        f"decode={code}:decode",
        "--set",
        "labels=['cat', 'dog']",
    )
    assert read_card(path).decode == "mine.py:decode"
    with pytest.raises(InputError, match="have not agreed"):
        runner.model(read_card(path))
    cli("card", "trust", path)
    assert_is_the_dog(runner.predict(read_card(path), [FRAME])[0])
    fingerprint = runner.model(read_card(path)).info.fingerprint

    for old, new, message in (
        ("[box]", "box", r"boxes of shape \[4\], not \[1, 4\]"),
        ('"odd"', '"even"', r"mine.py, line 2: KeyError"),
        ('"class_ids"', '"ids"', "no dict with boxes, scores, class_ids"),
    ):
        code.write_text(DECODE.replace(old, new))
        cli("card", "trust", path)
        assert runner.model(read_card(path)).info.fingerprint != fingerprint
        with pytest.raises(InputError, match=message):
            runner.predict(read_card(path), [FRAME])


@pytest.mark.parametrize(
    "outputs",
    [
        {"y": RANDOM.random((1, 40, 3))},
        {
            f"{kind}{n}": RANDOM.random((1, n, side))
            for n in (64, 16)
            for kind, side in (("s", 1), ("b", 4))
        },
    ],
)
def test_an_unknown_layout_is_no_detector(tmp_path, runner, outputs):
    assert drafted(runner, constant_graph(tmp_path / "a.onnx", IMAGE, outputs)).task != "detect"
