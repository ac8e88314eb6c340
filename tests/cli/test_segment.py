import numpy as np
import pytest
from PIL import Image

from tests.support.media import write_video
from tests.support.segmenters import random_deeplab, tiny_dinov2, two_squares
from workers.core.palette import voc_palette
from workers.media.inputs import open_source
from workers.tasks.segment.mask_files import write_mask


def ids(path):
    return np.asarray(Image.open(path))


@pytest.fixture
def card(data):
    return ("--model", data / "deeplab" / "model.toml", "--engine", "onnxruntime")


@pytest.fixture
def clicker():
    return ("--model", tiny_dinov2(), "--engine", "onnxruntime")


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")  # from annToMask
def test_the_golden_mask_and_every_export(cli, data, card, tmp_path):
    from pycocotools.coco import COCO

    photo, golden = data / "deeplab" / "input.jpg", ids(data / "deeplab" / "golden.png") // 10
    out, coco, overlay = tmp_path / "out", tmp_path / "masks.json", tmp_path / "overlay.png"
    exports = ("-o", out, "--colour", "--coco", coco, "--overlay", overlay)
    result = cli("segment", photo, *card, *exports, "--json").json

    assert Image.open(out / "input.png").mode == "P"
    mask = ids(out / "input.png")
    assert (mask == golden).mean() >= 0.999
    np.testing.assert_array_equal(ids(out / "input.colour.png"), voc_palette()[mask])
    assert result["areas"]["person"] == pytest.approx((mask == 15).mean())
    assert result["actual"]["runtime"] == "onnxruntime"
    assert (ids(overlay) != ids(photo)).any(axis=2)[mask == 15].mean() > 0.99

    regions = COCO(coco)
    assert {found["category_id"] for found in regions.anns.values()} == set(mask[mask > 0])
    for found in regions.anns.values():
        np.testing.assert_array_equal(regions.annToMask(found), mask == found["category_id"])
        assert found["area"] == (mask == found["category_id"]).sum()
    scored = cli("segment", photo, *card, "--ground-truth", coco, "--json").json
    assert scored["accuracy"]["mean_iou"] == 1


def test_ground_truth_gives_iou_and_an_error_map(cli, data, card, tmp_path):
    truth = ids(data / "deeplab" / "golden.png") // 10
    person = truth == 15
    truth[:128][person[:128]], truth[-1] = 0, 255
    write_mask(tmp_path / "any-name.png", truth, None)
    options = ("--ground-truth", tmp_path / "any-name.png", "-o", tmp_path / "out", "--json")
    accuracy = cli("segment", data / "deeplab" / "input.jpg", *card, *options).json["accuracy"]
    assert accuracy["iou"]["person"] == pytest.approx(person[128:-1].sum() / person[:-1].sum())
    assert (ids(tmp_path / "out" / "input.errors.png") == 2).sum() == person[:128].sum()


def test_a_short_last_batch_and_a_bad_image_change_no_other_mask(cli, tmp_path, monkeypatch):
    photos = tmp_path / "photos"
    photos.mkdir()
    for number in range(3):
        Image.fromarray(two_squares(30 * number)[: 240 - 50 * number]).save(
            photos / f"{number}.png"
        )
    (photos / "9.png").write_bytes((photos / "0.png").read_bytes()[:200])
    model = ("--model", "deeplabv3-mobilenet", "--weights", random_deeplab())
    for size in (1, 2):
        monkeypatch.setenv("FRAMESCOPE_HOME", str(tmp_path / f"home{size}"))
        engine = ("--engine", "onnxruntime", "--batch-size", size)
        outcome = cli("segment", photos, *model, *engine, "-o", tmp_path / str(size), expect=1)
        assert "9.png" in outcome.err
    assert sorted(path.name for path in (tmp_path / "2").iterdir()) == ["0.png", "1.png", "2.png"]
    for number in range(3):
        single, batched = (ids(tmp_path / size / f"{number}.png") for size in "12")
        assert batched.shape == (240 - 50 * number, 320)
        assert (single == batched).mean() > 0.999


def test_clicks_follow_the_object_along_a_video(cli, clicker, tmp_path):
    write_video(tmp_path / "clip.mp4", [two_squares(20 * step) for step in range(4)])
    clicks = ("--click", "130,120@2", "--background", "260,120")
    exports = ("-o", tmp_path / "out", "--overlay", tmp_path / "seen.mp4")
    cli("segment", tmp_path / "clip.mp4", *clicker, *clicks, *exports)
    for step in range(4):
        found = ids(tmp_path / "out" / f"clip_{step:06}.png") == 1
        red = two_squares(20 * step)[..., 0] > 200
        assert (found & red).sum() / (found | red).sum() > 0.85
    assert open_source(tmp_path / "seen.mp4").frames == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "needs a click"),
        (("--click", "12;7"), "Cannot read the point"),
        (("--click", "320,7"), "outside the 320×240 frame"),
        (("--click", "1,1", "-o", "."), "could replace the frames"),
        (("--click", "1,1", "--ground-truth", "absent.json"), "absent.json does not exist"),
    ],
)
def test_bad_usage_is_explained(cli, clicker, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(two_squares()).save("frame.png")
    assert cause in cli("segment", "frame.png", *clicker, *arguments, expect=2).err
    np.testing.assert_array_equal(ids("frame.png"), two_squares())


def test_hidden_classes_are_not_painted(cli, data, card, tmp_path):
    photo, overlay = data / "deeplab" / "input.jpg", tmp_path / "overlay.png"
    look = ("--overlay", overlay, "--no-outlines", "--hide", 15)
    cli("segment", photo, *card, "-o", tmp_path / "out", *look)
    mask, painted = ids(tmp_path / "out" / "input.png"), (ids(overlay) != ids(photo)).any(axis=2)
    assert not painted[mask == 15].any()
    assert painted[mask == 0].mean() > 0.9
