"""SAM 2.1's real weights, on real footage."""

from itertools import islice

import numpy as np
import pytest

from tests.support import sam_footage as footage
from tests.support.sam_footage import CARS, PEOPLE, RED_CAR, followed, frames_of, iou
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.tasks.segment.sam2.prompts import SAM_PRESET, Prompt
from workers.tasks.segment.sam2.requests import MaskObjects

pytestmark = [
    pytest.mark.verify,
    pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools"),  # from annToMask
]


@pytest.fixture(scope="module")
def engine(data):
    with LoadedEngine(ModelSpec("segment", SAM_PRESET), EngineSpec("openvino")) as engine:
        yield engine


def test_boxes_reach_the_target_iou_on_coco(engine):
    ious = []
    for pixels, objects in islice(footage.photographs(), 16):
        large = [(box, mask) for _, box, mask in objects if mask.sum() > 32 * 32]
        found = engine.send(MaskObjects(pixels, [Prompt(box=box) for box, _ in large])).value
        ious += [iou(one.mask, mask) for one, (_, mask) in zip(found, large, strict=True)]
    print(f"Mean IoU over {len(ious)} objects: {np.mean(ious):.3f}")
    assert np.mean(ious) >= 0.78


@pytest.mark.parametrize("stride", [2, 12])
def test_the_red_car_is_followed_alone_and_ends_when_it_leaves(engine, stride):
    indices = range(208, 377, stride)
    frames = list(frames_of(CARS, indices))
    masks = followed(engine, frames, RED_CAR, stride)
    for index, image, mask in zip(indices, frames, masks, strict=True):
        if index <= 234:
            red = image[..., 0].astype(int) - image[..., 1] > 60
            assert mask[red].mean() > 0.95 and not mask[:, :290].any(), index
        elif index > 244:
            assert mask is None, index


def test_a_bottle_that_is_lifted_away_is_not_replaced_by_its_twins(engine):
    frames = frames_of("bottle-detection", range(190, 260, 10))
    masks = list(followed(engine, frames, (52, 100, 125, 315), 10))
    assert all(mask is not None and not mask[:, 200:].any() for mask in masks[:3])
    assert all(mask is None for mask in masks[4:])


def test_a_table_that_a_person_hides_is_found_again(engine):
    indices = range(52, 216, 8)
    masks = list(followed(engine, frames_of(PEOPLE, indices), (382, 78, 526, 152), 8))
    assert min(0 if mask is None else mask.sum() for mask in masks) < 0.3 * masks[0].sum()
    assert all(mask is None or mask.sum() < 1.2 * masks[0].sum() for mask in masks)
    assert iou(masks[-1], masks[0]) > 0.9
