import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt

from tests.support.segmenters import tiny_dinov2, two_squares
from workers.core.errors import UsageError
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.media.images import read_image
from workers.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from workers.tasks.match.requests import Extract
from workers.tasks.segment.clicks import Click, Example, mask_from_examples, vectors_of


def tiny(backend):
    return LoadedEngine(ModelSpec("segment", str(tiny_dinov2())), EngineSpec(backend))


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@pytest.mark.parametrize("backend", ["torch", "onnxruntime", "openvino"])
def test_each_engine_gives_transformers_patches(backend):
    import torch
    from transformers import Dinov2Model

    frames = [two_squares(), np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)]
    preprocessing = Preprocessing((448, 448), mean=IMAGENET_MEAN, std=IMAGENET_STD)
    batch = torch.from_numpy(preprocessing.tensor(frames))
    with torch.inference_mode():
        tokens = Dinov2Model.from_pretrained(tiny_dinov2())(batch).last_hidden_state[:, 1:]
    found = [vectors_of(patches) for patches in tiny(backend).send(Extract(frames)).value]
    np.testing.assert_allclose(found, torch.nn.functional.normalize(tokens, dim=2), atol=1e-4)


def test_the_clicked_object_is_found_in_a_later_frame():
    first, later = tiny("torch").send(Extract([two_squares(), two_squares(60)])).value
    mask = mask_from_examples(later, [Example.at(first, Click(80, 120))])
    assert iou(mask.classes == 1, two_squares(60)[..., 0] > 200) > 0.9


def test_a_1x1_frame_can_be_clicked_but_not_beside():
    (patches,) = tiny("torch").send(Extract([np.zeros((1, 1, 3), np.uint8)])).value
    assert mask_from_examples(patches, [Example.at(patches, Click(0, 0))]).classes.tolist() == [[1]]
    assert mask_from_examples(patches, []).classes.tolist() == [[0]]
    with pytest.raises(UsageError, match="outside the 1×1 frame"):
        Example.at(patches, Click(1, 0))


def ious_click_by_click(patches, truth, clicks=5):
    """Each click goes where the error is thickest."""
    mask, examples, ious = np.zeros_like(truth), [], []
    for _ in range(clicks):
        errors = (truth & ~mask, mask & ~truth)
        depth = sum(distance_transform_edt(np.pad(error, 1))[1:-1, 1:-1] for error in errors)
        y, x = np.unravel_index(depth.argmax(), depth.shape)
        examples.append(Example.at(patches, Click(x, y, bool(truth[y, x]))))
        mask = mask_from_examples(patches, examples).classes == 1
        ious.append(iou(mask, truth))
    return ious


@pytest.mark.verify
@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")  # from annToMask
def test_five_clicks_reach_the_target_iou_on_coco(data):
    from pycocotools.coco import COCO

    coco = COCO(data / "coco" / "instances.json")
    engine = LoadedEngine(ModelSpec("segment", "dinov2-clicks"), EngineSpec("openvino"))
    ious = []
    for image in coco.imgs.values():
        masks = {}
        for found in coco.imgToAnns[image["id"]]:
            category = found["category_id"]
            masks[category] = masks.get(category, False) | (coco.annToMask(found) > 0)
        if truths := [mask for mask in masks.values() if 0.05 <= mask.mean() <= 0.8]:
            pixels = read_image(data / "coco" / "images" / image["file_name"])
            (patches,) = engine.send(Extract([pixels])).value
            ious += [ious_click_by_click(patches, truth) for truth in truths]
    print(f"IoU after 1 to 5 clicks, over {len(ious)} masks: {np.mean(ious, axis=0).round(3)}")
    assert np.mean(ious, axis=0)[-1] >= 0.68
