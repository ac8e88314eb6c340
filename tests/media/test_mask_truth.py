import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask

from tests.support.detections import frame
from tests.support.labels import write
from workers.core.errors import InputError
from workers.core.labels import VOC_LABELS
from workers.core.palette import voc_palette
from workers.media.annotations.shapes import fill_polygons, read_polygons, read_runs
from workers.media.inputs import read_frames, resolve_input
from workers.tasks.segment.mask_files import coco_regions, read_mask, write_mask
from workers.tasks.segment.mask_truth import read_mask_truth
from workers.tasks.segment.result import Segmentation

IDS = np.array([[0, 1, 15, 255]] * 2, np.uint8)
values = st.recursive(
    st.none() | st.integers(-9, 10**20) | st.floats() | st.text("0123456789:;OPano~é", max_size=9),
    lambda inner: st.lists(inner, max_size=8),
)


def decode_shape(shape, *size):
    if isinstance(shape, list):
        return fill_polygons(read_polygons(shape), size).pixels()
    return read_runs(shape, size).pixels()


@pytest.fixture
def frames(tmp_path):
    (tmp_path / "frames").mkdir()
    for name in ("a.jpg", "b.jpg"):
        Image.new("RGB", (4, 2)).save(tmp_path / "frames" / name)
    return list(read_frames(resolve_input(tmp_path / "frames")[0]))


@pytest.mark.parametrize("form", ["palette", "grey", "16-bit", "colours", "grey as RGB"])
def test_every_form_of_png_gives_the_class_ids(tmp_path, form):
    path = tmp_path / "mask.png"
    if form == "palette":
        write_mask(path, IDS, None)
    else:
        forms = {"grey": IDS, "16-bit": IDS.astype(np.uint16), "colours": voc_palette()[IDS]}
        Image.fromarray(forms.get(form, np.dstack([IDS] * 3))).save(path)
    np.testing.assert_array_equal(read_mask(path), IDS)


def test_a_folder_labels_frames_by_name(tmp_path, frames):
    write_mask(tmp_path / "truth" / "b.png", IDS.repeat(2, 0).repeat(2, 1), None)
    truth = read_mask_truth(tmp_path / "truth")
    assert truth.mask_for(frames[0], VOC_LABELS) is None
    np.testing.assert_array_equal(truth.mask_for(frames[1], VOC_LABELS), IDS)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (IDS.clip(0, 15) * 10, "class id 150, but the model has 21"),
        (IDS.T, "at 2×4, but the frame is 4×2"),
        (np.full((2, 4, 3), (9, 8, 7), np.uint8), "not in the VOC colours"),
        (None, "not a PNG"),
    ],
)
def test_an_unusable_png_is_named_with_the_cause(tmp_path, frames, pixels, cause):
    path = tmp_path / "a.png"
    path.write_text("notes") if pixels is None else Image.fromarray(pixels).save(path)
    with pytest.raises(InputError, match=cause) as error:
        read_mask_truth(path).mask_for(frames[0], VOC_LABELS)
    assert "a.png" in str(error.value)


def test_white_is_the_object_in_a_set_of_black_and_white_masks(tmp_path, frames):
    two, white = ("background", "dog"), np.array([[0, 255, 255, 0]] * 2, np.uint8)
    (masks := tmp_path / "masks").mkdir()
    for form in (white, np.dstack([white] * 3), white > 0):
        Image.fromarray(form).save(masks / "a.png")
        assert read_mask_truth(masks).mask_for(frames[0], two).tolist() == [[0, 1, 1, 0]] * 2
    Image.fromarray(white).save(masks / "a.png")
    with pytest.raises(InputError, match="black and white, but the model has 21 classes"):
        read_mask_truth(masks).mask_for(frames[0], VOC_LABELS)
    for other, value, said in (
        ([0, 90, 250, 255], 1, "White was taken to be the object"),  # soft edges
        ([0, 1, 1, 255], 255, "White (255) was ignored"),  # so the set holds class ids
    ):
        Image.fromarray(np.array([other], np.uint8)).save(masks / "b.png")
        coverage = (truth := read_mask_truth(masks)).coverage()
        assert truth.mask_for(frames[0], two, 0, coverage).tolist() == [[0, value, value, 0]] * 2
        assert coverage.left_out().remarks[0].startswith(said)
    write_mask(tmp_path / "a.png", white, None)  # in VOC's colour for ignored pixels
    ignored = read_mask_truth(tmp_path / "a.png").mask_for(frames[0], two)
    np.testing.assert_array_equal(ignored, white)


@pytest.mark.parametrize("tool", ["cvat", "roboflow"])
def test_masks_with_a_table_of_classes_meet_the_model_by_name(tmp_path, frames, tool):
    values, masks = np.array([[0, 1, 2, 1]] * 2, np.uint8), tmp_path / "export"
    if tool == "cvat":
        table = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:9,9,9::\nyeti:1,2,3::"
        write(masks, {"labelmap.txt": table, "SegmentationClass/.keep": ""})
        colours = np.array([(0, 0, 0), (9, 9, 9), (1, 2, 3)], np.uint8)
        Image.fromarray(colours[values]).save(masks / "SegmentationClass/a.png")
        write_mask(masks / "SegmentationObject/a.png", values * 0, None)
    else:
        write(masks, {"valid/_classes.csv": "Pixel Value, Class\n0, background\n1, dog,\n2, yeti"})
        Image.fromarray(values).save(masks / "valid/a_mask.png")
    truth = read_mask_truth(masks)
    coverage = truth.coverage()
    assert truth.mask_for(frames[0], VOC_LABELS, 0, coverage).tolist() == [[0, 12, 0, 12]] * 2
    assert (coverage.left_out().unknown_labels, coverage.left_out().not_found) == ({"yeti": 1}, [])
    with pytest.raises(InputError, match="none of the model's classes"):
        truth.mask_for(frames[0], ("background", "crack"))


def test_yolo_outlines_are_masks_and_our_error_maps_are_not(tmp_path):
    write(tmp_path, {"data.yaml": "names: [dog]", "labels/a.txt": "0 .25 0 .75 0 .75 1 .25 1"})
    mask = read_mask_truth(tmp_path / "data.yaml").mask_for(frame(size=(4, 2)), VOC_LABELS)
    assert mask.tolist() == [[0, 12, 12, 0]] * 2
    for name in ("a.png", "a.errors.png", "a.colour.png", "b.errors.png"):
        write_mask(tmp_path / name, IDS, None)
    assert read_mask_truth(tmp_path).coverage().left_out().not_found == ["a", "b.errors"]


def test_coco_classes_meet_the_models_by_name(tmp_path, frames):
    def region(category, counts):
        shape = {"size": [2, 4], "counts": counts}
        return {"image_id": 1, "category_id": category, "segmentation": shape}

    names = {1: "Person", 63: "couch", 24: "zebra"}
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 4, "height": 2}],
        "categories": [{"id": number, "name": name} for number, name in names.items()],
        "annotations": [region(1, [2, 2, 4]), region(63, [0, 6, 2]), region(24, [6, 2])],
    }
    path = tmp_path / "truth.json"
    path.write_text(json.dumps(content, indent=1), encoding="utf-8-sig", newline="\r\n")
    truth = read_mask_truth(path)
    coverage = truth.coverage()
    assert truth.mask_for(frames[0], VOC_LABELS, 0, coverage).tolist() == [[18, 15, 18, 0]] * 2
    assert truth.mask_for(frames[1], VOC_LABELS, 0, coverage) is None
    assert (coverage.left_out().unknown_labels, coverage.left_out().unlabelled) == ({"zebra": 1}, 1)
    assert truth.mask_for(frames[0], ("void", "zebra")).tolist() == [[0, 0, 0, 1]] * 2
    assert truth.mask_for(frames[0], ("person", "zebra")).tolist() == [[255, 0, 255, 1]] * 2
    with pytest.raises(InputError, match="none of the model's classes"):
        truth.mask_for(frames[0], ("road",))


@pytest.mark.parametrize("spell", [float, str])
def test_run_lengths_in_other_spellings(spell):
    shape = {"size": [spell(2), spell(4)], "counts": [spell(2), spell(2), spell(4)]}
    assert decode_shape(shape, 4, 2).tolist() == [[False, True, False, False]] * 2
    with pytest.raises(ValueError, match="not whole numbers"):
        decode_shape({**shape, "counts": [spell(3.5), spell(4.5)]}, 4, 2)


@pytest.mark.filterwarnings("error")
def test_an_exported_region_reads_back_with_no_warning():
    classes = np.array([[0, 1, 1, 0]] * 2, np.uint8)
    found, (fields,) = coco_regions(Segmentation(classes, ("background", "cat"), None, None))
    assert (found.boxes.tolist(), fields["area"]) == ([[1, 0, 3, 2]], 4)
    np.testing.assert_array_equal(decode_shape(fields["segmentation"], 4, 2), classes)
    np.testing.assert_array_equal(decode_shape([[1, 0, 3, 0, 3, 2, 1, 2]], 4, 2), classes)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")  # from annToMask
def test_real_coco_shapes_equal_pycocotools(data):
    from pycocotools.coco import COCO

    coco = COCO(data / "coco" / "instances.json")
    crowds = [found for found in coco.anns.values() if found["iscrowd"]]
    for found in [*list(coco.anns.values())[:30], *crowds]:
        image = coco.imgs[found["image_id"]]
        inside = decode_shape(found["segmentation"], image["width"], image["height"])
        assert (inside == coco.annToMask(found)).all()


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_compressed_run_lengths_decode(inside):
    shape = coco_mask.encode(np.asfortranarray(inside, np.uint8))
    shape["counts"] = shape["counts"].decode()
    np.testing.assert_array_equal(decode_shape(shape, *inside.shape[::-1]), inside)


@given(values | st.fixed_dictionaries({"size": st.just([3, 4]), "counts": values}))
def test_any_shape_gives_a_mask_or_a_cause(shape):
    try:
        assert decode_shape(shape, 4, 3).shape == (3, 4)
    except ValueError as error:
        assert str(error).startswith(("its ", "a polygon"))
