"""Masks, poses and rotated boxes in label files: written, read back, and scored."""

import contextlib
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.detections import detections, frame
from tests.support.labels import write
from tests.support.results import agreement
from tests.support.shapes import SHAPED, masked, posed, turned
from workers.core.errors import InputError
from workers.core.progress import listening
from workers.core.run_lengths import RunLengths
from workers.media.annotations.shapes import fill_polygons
from workers.tasks.detect.accuracy import DetectionScore
from workers.tasks.detect.label_formats import read_ground_truth
from workers.tasks.detect.outlines import outline
from workers.tasks.detect.truth import frame_truth, saved_detections
from workers.tasks.detect.writers import detection_writer

PETS = detections(([20, 20, 80, 80], 0.9, "cat"), ([100, 40, 180, 60], 0.7, "dog"))
DOG = "1 .5 .5 .5 .5"
EACH_SHAPE = pytest.mark.parametrize("shape", SHAPED)


def exported(path, *results):
    with detection_writer(path, "coco" if path.suffix else "yolo", {}) as add:
        for number, found in enumerate(results):
            add(frame(f"{number}.jpg"), found)
    return read_ground_truth(path)


def scored(truth, *results):
    score = DetectionScore(truth)
    for number, found in enumerate(results):
        score.add(frame(f"{number}.jpg"), found)
    return score.accuracy()


def edited(path, edit):
    data = json.loads(path.read_text())
    edit(data["annotations"])
    path.write_text(json.dumps(data))
    return read_ground_truth(path)


@EACH_SHAPE
@pytest.mark.parametrize("name", ["out.json", "out"])
def test_exports_read_back_and_tell_right_shapes_from_wrong(tmp_path, shape, name):
    found = SHAPED[shape](PETS)
    truth = exported(tmp_path / name, found, detections())
    right = scored(truth, found, detections())
    assert (getattr(right, shape).map, right.hits, right.notes) == (pytest.approx(1), 2, ())
    wrong = {
        "masks": masked(PETS, 0.8),
        "keypoints": posed(PETS, seed=1),
        "quads": turned(PETS, -0.5),
    }
    accuracy = scored(truth, wrong[shape])
    assert accuracy.map > 0.9 and getattr(accuracy, shape).by_class["dog"] == 0
    assert accuracy.hits == (1 if shape == "quads" else 2)
    larger = frame_truth(truth, frame("0.jpg", (400, 200)), found).objects
    if shape == "masks":
        assert larger.run_lengths()[0].area / found.run_lengths()[0].area == pytest.approx(4, 0.01)
    else:
        ours, theirs = (np.sort(getattr(d, shape)[..., :2], axis=1) for d in (found, larger))
        np.testing.assert_allclose(theirs, 2 * ours, atol=0.01)


@EACH_SHAPE
def test_a_coco_file_stands_in_for_an_engine_with_its_shapes(tmp_path, shape):
    found = SHAPED[shape](PETS)
    truth = exported(tmp_path / "out.json", found, detections())
    saved = [saved_detections(truth, frame(f"{number}.jpg")) for number in (0, 1)]
    assert shape in saved[0].shapes and agreement(saved[0], found).value == 1
    # The frame with no objects shows no columns, and its objects are missed all the same.
    accuracy = scored(exported(tmp_path / "truth.json", found, found), *saved)
    assert getattr(accuracy, shape).map == pytest.approx(0.5, abs=0.01)


def test_visibility_flags_in_saved_poses_are_not_confidences(tmp_path):
    pose = posed(PETS).keypoints
    truth = exported(tmp_path / "out.json", replace(PETS, keypoints=np.where([1, 1, 0], pose, 1)))
    unsure = replace(PETS, keypoints=pose * (1, 1, 0.1))
    assert agreement(saved_detections(truth, frame("0.jpg")), unsure).value == 1


@pytest.mark.parametrize(("shape", "kind"), [("masks", "segm"), ("keypoints", "keypoints")])
def test_average_precision_is_that_of_pycocotools(tmp_path, shape, kind):
    random = np.random.default_rng(0)
    true = random.uniform((0, 0, 110, 55), (80, 35, 200, 100), (5, 6, 4))

    def results(frames):
        rows = (
            [(b, random.random(), ("cat", "dog")[k % 2]) for k, b in enumerate(f)] for f in frames
        )
        return [SHAPED[shape](detections(*row)) for row in rows]

    def vary(annotations):
        for number, entry in enumerate(annotations):
            entry.update(iscrowd=int(number % 7 == 0), area=entry["area"] * 0.7)
            left, top, width, height = entry["bbox"]
            if shape == "keypoints":
                seen = (random.random(17) < 0.7) * (number % 5 > 0)
                entry["keypoints"][2::3] = (seen * 2).tolist()
                entry["num_keypoints"] = int(seen.sum())
            elif number % 3 == 0:
                right, bottom = left + width, top + height
                entry["segmentation"] = [
                    [left, top, right, top, right, bottom - 9, left + 9, bottom]
                ]

    exported(tmp_path / "truth.json", *results(true))
    truth = edited(tmp_path / "truth.json", vary)
    found = results(random.normal(np.tile(true, (1, 8, 1)), 5))  # more than the 20 poses that count
    exported(tmp_path / "found.json", *found)
    coco = COCO(tmp_path / "truth.json")
    entries = json.loads((tmp_path / "found.json").read_text())["annotations"]
    evaluation = COCOeval(coco, coco.loadRes(entries), kind)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    ours = getattr(scored(truth, *found), shape)
    assert 0.05 < ours.map < 0.9
    assert [ours.map, ours.map50, ours.map75] == pytest.approx(evaluation.stats[:3])


def test_rotated_precision_is_that_of_boxes_when_none_is_turned(tmp_path):
    random = np.random.default_rng(0)
    true = random.uniform((0, 0, 110, 55), (80, 35, 200, 100), (9, 4))
    a, b = (
        turned(detections(*((box, random.random(), "cat") for box in boxes)), 0)
        for boxes in (true, random.normal(np.tile(true, (2, 1)), 6))
    )
    exported(tmp_path / "truth.json", a)
    accuracy = scored(edited(tmp_path / "truth.json", lambda rows: rows[0].update(iscrowd=1)), b)
    assert 0.1 < accuracy.map < 0.9 and accuracy.quads.map == pytest.approx(accuracy.map)


@EACH_SHAPE
def test_labels_without_the_shape_are_said_to_be_left_out(tmp_path, shape):
    found = SHAPED[shape](PETS)
    accuracy = scored(exported(tmp_path / "boxes.json", found.boxes_only()), found)
    assert getattr(accuracy, shape) is None and "boxes.json has no" in accuracy.notes[0]
    exported(tmp_path / "some.json", found)
    truth = edited(
        tmp_path / "some.json", lambda rows: rows[0].update(segmentation=[], keypoints=[])
    )
    accuracy = scored(truth, found)
    assert getattr(accuracy, shape).by_class == {"dog": pytest.approx(1)}
    assert accuracy.notes[0].endswith(": 1.")
    assert scored(truth, found.boxes_only()).notes == ()


junk = st.recursive(
    st.none() | st.integers(-9, 300) | st.floats() | st.text("01P]a", max_size=5),
    lambda inner: (
        st.lists(inner, max_size=9) | st.fixed_dictionaries({"counts": inner, "size": inner})
    ),
    max_leaves=12,
)


@given(st.sampled_from(["segmentation", "keypoints", "area"]), junk)
def test_fuzzed_shapes_are_scored_or_refused_and_never_trouble_boxes(tmp_path, key, value):
    found = posed(masked(turned(PETS)), 2)
    exported(tmp_path / "out.json", found)
    truth = edited(tmp_path / "out.json", lambda rows: rows[0].update({key: value}))
    assert scored(truth, found.boxes_only()).hits == 2
    with contextlib.suppress(InputError):
        assert scored(truth, found).hits == 2


@given(arrays(bool, (6, 7)), st.sampled_from([1, 5]))
def test_an_outline_fills_to_its_mask_with_every_hole_and_part(inside, zoom):
    mask = RunLengths.from_pixels(inside.repeat(zoom, 0).repeat(zoom, 1))
    filled = fill_polygons([outline(mask)] * bool(mask.area), mask.size)
    assert filled == mask


@pytest.mark.parametrize(
    ("shape", "points"),
    [
        ("[2, 2]", ".3 .4 0 0"),
        ("[2, 2]", ".3 .4 -1 -1 .87"),
        ("[2, 3]", ".3 .4 1 0 0 0"),
        (None, ".3 .4 2.000 0 0 0"),
    ],
)
@pytest.mark.parametrize("given", ["", "labels", "labels/0.txt", "data.yaml"])
def test_yolo_poses_in_their_usual_forms(tmp_path, shape, points, given):
    yaml = "names: [cat, dog]" + (f"\nkpt_shape: {shape}" if shape else "")
    write(
        tmp_path, {"classes.txt": "cat\ndog", "data.yaml": yaml, "labels/0.txt": f"{DOG} {points}"}
    )
    objects = frame_truth(
        read_ground_truth(tmp_path / given), frame("0.jpg"), posed(PETS, 2)
    ).objects
    assert objects.boxes.tolist() == [[50, 25, 150, 75]]
    assert objects.keypoints[objects.keypoints[..., 2] > 0][:, :2].tolist() == [[60, 40]]


def test_a_polygon_in_the_frames_corner_is_no_pose(tmp_path):
    write(tmp_path, {"classes.txt": "cat", "0.txt": "0 .5 0 .5 .5 .2 .6 0 .5 0 0"})
    assert read_ground_truth(tmp_path).images[0].annotations[0].box == (0, 0, 0.5, 0.6)


@pytest.mark.parametrize(
    ("shape", "points", "message"),
    [
        ("[3, 3]", ".3 .4 2", "line 1: it has 8 values, but kpt_shape asks for 14"),
        ("[1, 3]", "60 40 2", "line 1: a point is far outside"),
        ("17", "", r"data.yaml: kpt_shape is not"),
    ],
)
def test_faulty_yolo_poses_are_named(tmp_path, shape, points, message):
    yaml = f"names: [cat, dog]\nkpt_shape: {shape}"
    write(tmp_path, {"data.yaml": yaml, "labels/0.txt": f"{DOG} {points}"})
    with pytest.raises(InputError, match=message):
        read_ground_truth(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("configs/pets.yaml", "path: {root}/datasets/pets\nval: images/val"),
        ("configs/pets.yaml", "path: ../datasets/pets"),
        ("configs/pets.yaml", "path: pets\nval: [images/val]"),
        ("configs/pets.yaml", "val: ../datasets/pets/images/val"),
        ("pets.yaml", "path: datasets/pets\ntest:"),
        ("datasets/pets/data.yaml", "path: /where/it/once/was"),
    ],
)
def test_a_yaml_file_leads_to_its_labels(tmp_path, name, text):
    yaml = text.format(root=tmp_path) + "\nnames: [cat, dog]"
    write(tmp_path, {name: yaml, "datasets/pets/labels/val/a.txt": DOG, "notes.txt": "Feed them."})
    assert [image.name for image in read_ground_truth(tmp_path / name).images] == ["val/a"]


def test_a_yaml_file_that_leads_nowhere_says_so(tmp_path):
    write(tmp_path, {"configs/pets.yaml": "path: gone\nnames: [cat]"})
    with pytest.raises(InputError, match=r"Check path and val in pets\.yaml"):
        read_ground_truth(tmp_path / "configs/pets.yaml")


def test_a_yolo_export_replaces_only_its_own_yaml_and_says_what_it_leaves_out(tmp_path):
    notices = []
    with listening(notices.append):
        exported(tmp_path, posed(PETS), detections())
        assert "kpt_shape: [17, 3]" in (tmp_path / "data.yaml").read_text()
        assert not exported(tmp_path, masked(PETS, hole=1), detections()).images[0].annotations
        assert not (tmp_path / "data.yaml").exists()
        write(tmp_path, {"data.yaml": "names: [cat, dog]"})
        exported(tmp_path, posed(PETS), detections())
    assert (tmp_path / "data.yaml").read_text() == "names: [cat, dog]"
    assert "2 objects with empty masks" in notices[0].text and "kpt_shape" in notices[1].text
