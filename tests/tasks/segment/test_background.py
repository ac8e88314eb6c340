"""One rule says which class is the background, and its name changes no result."""

import json

import numpy as np
import pytest

from tests.support.comparing import colour_card, colour_folder
from tests.support.results import agreement
from workers.core.errors import InputError
from workers.core.palette import IGNORE
from workers.core.results import load_result, save_result
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.media.drawing import draw_overlay
from workers.media.images import read_image
from workers.tasks.segment.job import Look
from workers.tasks.segment.mask_files import coco_regions
from workers.tasks.segment.result import Segmentation
from workers.tasks.segment.task import TASK

NAMES = ["background", "_background_", "__Background__", "back_ground", "BG", "void", "class 0"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@pytest.mark.parametrize(
    ("labels", "stated", "background"),
    [
        *(((name, "cat"), None, 0) for name in NAMES),
        (("road", "void"), None, IGNORE),
        (("cat", "background"), None, 1),
        (("cat", "wall"), 1, 1),
        (("background", "cat"), IGNORE, IGNORE),
    ],
)
def test_the_background_is_empty_clear_and_no_object(labels, stated, background, tmp_path):
    black = np.zeros((4, 4, 3), np.uint8)
    for class_id in (0, 1):
        palette = np.full((2, 3), 200)
        mask = Segmentation(np.full((4, 4), class_id), labels, None, palette, stated)
        save_result(tmp_path / "mask.npz", mask)
        mask = load_result(tmp_path / "mask.npz", [Segmentation])
        saved_png = Segmentation(mask.classes, ())
        assert [
            agreement(mask, mask).empty,
            agreement(saved_png, mask).empty,
            not len(coco_regions(mask)[0]),
            class_id in Look().hidden_ids(mask),
            not draw_overlay(black, TASK.overlay(mask, black, 0.5)).any(),
        ] == [class_id == background] * 5


@pytest.mark.parametrize("name", ["background", "wall"])
def test_two_models_backgrounds_are_one_class_wherever_they_are(name):
    classes = np.array([[0, 0, 1]])
    ours = Segmentation(classes, ("void", "cat"))
    theirs = Segmentation(1 - classes, ("cat", name), background=1)
    assert agreement(ours, theirs).value == agreement(theirs, ours).value == 1


def card_with(folder, first, line=""):
    card = colour_card(folder)
    card.write_text(card.read_text().replace('"background"', f'"{first}"') + line)
    return card


def test_a_card_says_which_class_it_is(tmp_path):
    def background(value):
        model = ModelSpec("segment", str(card_with(tmp_path, "void", f"background = {value}")))
        with LoadedEngine(model, EngineSpec("onnxruntime")) as engine:
            return engine.predict([np.zeros((8, 8, 3), np.uint8)]).value[0].background_id

    assert [*map(background, ('"Blue"', 1, 0, "false"))] == [2, 1, 0, IGNORE]
    for wrong in ('"sky"', 3, -1, "true", "[0]"):
        with pytest.raises(InputError, match=r"line 8: `background`"):
            background(wrong)


def test_its_name_changes_neither_the_score_nor_the_export(cli, tmp_path):
    photo = colour_folder(tmp_path / "frames", 1) / "frame_0.png"
    half = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 24, 64, 24]}
    truth = {
        "images": [{"id": 1, "file_name": photo.name, "width": 64, "height": 48}],
        "annotations": [half | {"segmentation": [[0, 24, 64, 24, 64, 48, 0, 48]]}],
        "categories": [{"id": 1, "name": "blue"}],
    }
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    found = []
    for first, line in (("background", ""), ("wall", 'background = "wall"')):
        card, out = card_with(tmp_path / first, first, line), tmp_path / first
        flags = "--coco", out / "c.json", "--overlay", out / "o.png", "--engine", "onnxruntime"
        flags += "--model", card, "--ground-truth", tmp_path / "truth.json", "--json"
        score = cli("segment", photo, *flags).json["accuracy"]["mean_iou"]
        regions = json.loads((out / "c.json").read_text())["annotations"]
        found.append((score, regions, read_image(out / "o.png").tobytes()))
    assert found[0] == found[1] and len(found[0][1]) == 2
