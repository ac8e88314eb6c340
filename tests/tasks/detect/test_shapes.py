"""Building masks and rotated boxes, carrying them, and comparing them."""

import io
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from tests.support.detections import detections
from tests.support.results import agreement, load_result
from tests.support.shapes import SHAPED, SIZE, ellipse, masked, posed, turned
from workers.core.errors import InputError, NonFiniteError
from workers.core.overlays import CHANGE_COLOURS, Boxes
from workers.core.results import save_result
from workers.media.drawing import draw_overlay
from workers.models.preprocessing import Preprocessing
from workers.rpc import records, wire
from workers.tasks.base import View
from workers.tasks.detect import masks, rotated
from workers.tasks.detect.drawing import Look, box_marks
from workers.tasks.detect.task import TASK

PETS = detections(([20, 20, 80, 80], 0.9, "cat"), ([100, 35, 180, 65], 0.7, "dog"))
BLACK = np.zeros((*SIZE[::-1], 3), np.uint8)
EACH_SHAPE = pytest.mark.parametrize("shape", SHAPED)
seeds = st.integers(0, 10_000)


def stretched(values, extent, box, size):
    """The plain way: each pixel of the frame, bilinearly. NaN outside the box or the map."""
    y, x = np.indices(size[::-1]) + 0.5
    rows = (y - extent[1]) / (extent[3] - extent[1]) * values.shape[0] - 0.5
    columns = (x - extent[0]) / (extent[2] - extent[0]) * values.shape[1] - 0.5
    whole = map_coordinates(values.astype(float), [rows, columns], order=1, mode="nearest")
    for left, top, right, bottom in (box, extent):
        whole[(x < left) | (x >= right) | (y < top) | (y >= bottom)] = np.nan
    return whole


def assert_mask(mask, whole, level):
    wrong = mask.pixels() != (whole > level)
    assert (abs(whole[wrong] - level) < 1e-3).all()


@given(seeds, st.sampled_from(["stretch", "letterbox", "pad", "crop"]))
def test_masks_are_the_maps_enlarged_bilinearly(seed, resize):
    random = np.random.default_rng(seed)
    size = tuple(random.integers(3, 90, 2).tolist())
    placement = Preprocessing((32, 24), resize).place(size)
    extent = placement.to_frame(np.array([(0, 0), placement.canvas])).ravel()
    boxes = np.sort(random.uniform(-0.2, 1.2, (3, 2, 2)) * size, axis=1).reshape(3, 4)
    found = detections(*((box, 1, "cat") for box in boxes))
    weights, prototypes = random.normal(size=(3, 4)), random.normal(size=(4, 6, 8))
    maps = np.tensordot(weights, prototypes, 1)
    cut = masks.with_prototype_masks(found, weights, prototypes, placement).run_lengths()
    whole = masks.with_canvas_masks(found, maps, placement, 2).run_lengths()
    own = masks.with_box_masks(found, maps, size, 0).run_lengths()
    for row, box in enumerate(found.boxes):
        assert_mask(cut[row], stretched(maps[row], extent, box, size), 0)
        assert_mask(whole[row], stretched(maps[row], extent, extent, size), 2)
        assert_mask(own[row], stretched(maps[row], box, box, size), 0)


@pytest.mark.parametrize("level", [0, 0.5])
def test_binary_maps_at_the_frames_size_are_kept_exactly(level):
    maps = np.random.default_rng(0).random((2, *SIZE[::-1])) > 0.5
    found = masks.with_canvas_masks(PETS, maps, Preprocessing(SIZE).place(SIZE), level)
    np.testing.assert_array_equal([mask.pixels() for mask in found.run_lengths()], maps)


def test_odd_boxes_have_empty_masks_and_odd_maps_are_refused():
    boxes = ([5, 5, 5, 5], [9, 9, 3, 3], [-50, -50, -9, -9], [1e9, 0, 2e9, 9], [np.nan] * 4)
    found = detections(*((box, 1, "cat") for box in boxes))
    built = masks.with_box_masks(found, np.ones((5, 4, 4)), SIZE, 0.5)
    assert [mask.area for mask in built.run_lengths()] == [0] * 5
    assert masks.with_box_masks(detections(), np.ones((0, 4, 4)), SIZE, 0.5).shapes == ("masks",)
    with pytest.raises(NonFiniteError, match="masks"):
        masks.with_box_masks(PETS, np.full((2, 4, 4), np.nan), SIZE, 0.5)


@given(seeds)
def test_rotated_boxes_overlap_and_are_suppressed_as_in_opencv(seed):
    random = np.random.default_rng(seed)
    rows = random.uniform((0, 0, 4, 4, -4), (30, 30, 30, 30, 4), (8, 5))
    theirs = [(row[:2], row[2:4], np.degrees(row[4])) for row in rows.tolist()]
    quads = rotated.quads_from_rotated(rows)
    corners = [cv2.boxPoints(box) for box in theirs]
    shared = [[cv2.intersectConvexConvex(a, b)[0] for b in corners[4:]] for a in corners[:4]]
    found = rotated.quad_intersections(quads[:4], quads[4:, ::-1])
    np.testing.assert_allclose(found, shared, atol=0.01)
    iou, scores, classes = rotated.quad_iou(quads, quads), random.random(8), np.arange(8) % 2
    np.testing.assert_allclose(iou.diagonal(), 1)
    kept = []
    for row in np.argsort(-scores):
        if all(iou[row, k] <= 0.2 or classes[k] != classes[row] for k in kept):
            kept.append(row)
    assert rotated.suppress_rotated(quads, scores, classes, 0.2).tolist() == kept


@EACH_SHAPE
@pytest.mark.parametrize("threshold", [0, 0.8, 1])
def test_shapes_follow_their_rows_over_the_wire_and_to_disk(shape, threshold, tmp_path):
    whole = SHAPED[shape](PETS)
    stream = io.BytesIO()
    wire.write_message(stream, whole.above(threshold), records.flatten)
    stream.seek(0)
    save_result(tmp_path / "a.npz", wire.read_message(stream, records.restore))
    found = load_result(tmp_path / "a.npz")
    assert (found.shapes, found.mask_size) == ((shape,), whole.mask_size)
    rows = (PETS.scores >= threshold).sum()
    np.testing.assert_array_equal(getattr(found, shape), getattr(whole, shape)[:rows])


def test_plain_boxes_are_stored_and_counted_as_in_the_first_release(tmp_path):
    save_result(tmp_path / "a.npz", PETS)
    with np.load(tmp_path / "a.npz") as stored:
        assert set(stored) == {"meta", "boxes", "scores", "class_ids"}
        assert json.loads(stored["meta"].tobytes())["fields"] == {"labels": ["cat", "dog"]}
    counts = {"kept": 2, "moved": 0, "relabelled": 0, "lost": 0, "new": 0}
    assert agreement(PETS, PETS).counts == agreement(PETS, masked(PETS)).counts == counts


@EACH_SHAPE
@given(seeds)
def test_agreement_is_one_with_itself_and_symmetric(shape, seed):
    random = np.random.default_rng(seed)
    a, b = (
        SHAPED[shape](detections(*((box, random.uniform(0.3, 1), "cat") for box in boxes)))
        for boxes in random.normal([60, 20, 120, 80], 6, (2, 3, 4))
    )
    assert agreement(a, a).value == agreement(a, a.take(np.array([2, 0, 1]))).value == 1
    assert agreement(a, b).value == pytest.approx(agreement(b, a).value)


def test_a_ruined_mask_under_a_right_box_counts_by_its_iou():
    right = masked(PETS)
    ring, solid = ellipse(PETS.boxes[0], 0.7), right.run_lengths()
    found = agreement(right, masks.with_masks(PETS, [ring, solid[1]], SIZE))
    assert found.value == pytest.approx((ring.area / solid[0].area / 0.9 + 1) / 2)
    assert (found.counts["reshaped"], found.by_class["dog"]) == (1, (2, 2))
    empty = masked(PETS, hole=1)
    values = [agreement(*pair).value for pair in ((right, empty), (empty, empty))]
    assert values == [0, 1] and agreement(right, masked(PETS, hole=0.2)).value == 1


@pytest.mark.parametrize("count", [2, 17])
def test_a_ruined_pose_under_a_right_box_lowers_agreement(count):
    right = posed(PETS, count)

    def changed(scale=1, shift=0):
        return replace(right, keypoints=right.keypoints * scale + shift)

    assert agreement(right, changed(shift=(0.3, 0.3, -0.2))).value == 1
    assert agreement(right, posed(PETS, count, seed=1)).value < 0.4
    assert agreement(right, changed(scale=(1, 1, 0))).value == 0
    unseen = right.keypoints.copy()
    unseen[:, 0, 2] = 0.1
    astray = unseen.copy()
    astray[:, 0, :2] = 0
    assert agreement(replace(right, keypoints=unseen), replace(right, keypoints=astray)).value == 1
    with pytest.raises(InputError, match=f"{count} points"):
        agreement(right, posed(PETS, 5))


def test_rotated_boxes_with_one_hull_are_not_one_object():
    thin = detections(([60, 45, 140, 55], 0.9, "cat"))
    a, b = turned(thin, 0.7), turned(thin, -0.7)
    assert (agreement(a, b).value, agreement(a.boxes_only(), b).value) == (0, 1)


@pytest.mark.parametrize("scale", [1, 0.5, 3])
def test_shapes_are_painted_in_place_at_any_scale(scale):
    def painted(found, x, y):
        picture = np.zeros((int(100 * scale), int(200 * scale), 3), np.uint8)
        overlay = Boxes([*map(Look(labels=False).apply, box_marks(found))])
        return draw_overlay(picture, overlay, scale)[int(y * scale), int(x * scale)].any()

    ring, pose, quad = masked(PETS, hole=0.5), posed(PETS), turned(PETS)
    assert painted(ring, 50, 72) and not painted(ring, 50, 52)
    assert all(painted(pose, x, y) for x, y, _ in pose.keypoints[0])
    assert painted(pose, *pose.keypoints[0, [5, 6], :2].mean(axis=0))
    assert not painted(replace(pose, keypoints=pose.keypoints * (1, 1, 0)), 50, 52)
    assert painted(quad, *quad.quads[1, 2]) and not painted(quad, *quad.boxes[1, 2:] - 0.5)


def test_the_difference_is_the_pixels_that_one_mask_has():
    *_, difference = TASK.draw_difference(masked(PETS), masked(PETS, 0.7), View([BLACK], 0.5))
    mark = difference.marks[0]
    assert (mark.text, mark.colour) == ("cat, mask IoU 0.51", CHANGE_COLOURS["reshaped"])
    picture = draw_overlay(BLACK, difference)
    assert picture[55, 50].any() and not picture[75, 50].any()
    *_, difference = TASK.draw_difference(posed(PETS), posed(PETS, seed=1), View([BLACK], 0.5))
    assert [(len(mark.limbs), mark.dashed) for mark in difference.marks[:2]] == [(19, 0), (19, 1)]
