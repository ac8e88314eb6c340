import json

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.media import write_images, write_video
from tests.support.tiny_detectors import tiny_detr, tiny_grounding_dino
from workers.cli.sample import model_and_settings
from workers.media.images import read_image
from workers.media.inputs import open_source

REFERENCE_MAP = 0.625  # DETR through transformers, on the same photographs


@pytest.fixture
def detect(cli):
    def run(*arguments, model=tiny_detr, **options):
        return cli("detect", *arguments, "--model", model(), "--engine", "onnxruntime", **options)

    return run


def test_a_video_goes_to_every_format_at_once(detect, tmp_path):
    write_video(tmp_path / "in" / "clip.mp4", frames=10)
    out = [tmp_path / name for name in ("a.json", "a.csv", "yolo", "a.mp4")]
    arguments = ["-o", out[0], "-o", out[1], "-o", out[2], "--overlay", out[3]]
    summary = detect(tmp_path / "in", "--every", 4, "--batch-size", 2, *arguments, "--json").json
    data = json.loads(out[0].read_text())
    count = len(data["annotations"])
    assert [(i["file_name"], i["source"], i["index"]) for i in data["images"]] == [
        (None, "clip.mp4", index) for index in (0, 4, 8)
    ]
    assert 0 < count < 60 and min(a["score"] for a in data["annotations"]) >= 0.5
    assert [c["name"] for c in data["categories"]][:2] == ["person", "bicycle"]
    assert data["categories"][0]["id"] == 1
    assert data["info"]["engine"]["runtime"] == summary["actual"]["runtime"] == "onnxruntime"
    assert sum(summary["objects"].values()) == count == len(out[1].read_text().splitlines()) - 1
    assert sum(len(f.read_text().splitlines()) for f in out[2].glob("labels/*")) == count
    assert open_source(out[3]).frames == 3


def test_threshold_zero_keeps_every_box_and_a_frame_with_none_is_still_listed(detect, tmp_path):
    write_images(tmp_path / "in", 2)
    for arguments, count in ((["--threshold", 0], 40), (["--class", "N/A"], 0)):
        detect(tmp_path / "in", *arguments, "-o", tmp_path / "a.json")
        data = json.loads((tmp_path / "a.json").read_text())
        assert (len(data["images"]), len(data["annotations"])) == (2, count)


def test_its_own_output_as_ground_truth_is_all_hits(detect, tmp_path):
    write_images(tmp_path / "in", 2)
    found = detect(tmp_path / "in", "-o", tmp_path / "a.json", "--json").json["objects"]
    name = next(iter(found))
    arguments = [tmp_path / "in", "--ground-truth", tmp_path / "a.json"]
    accuracy = detect(*arguments, "--class", name.upper(), "--json").json["accuracy"]
    assert (accuracy["hits"], accuracy["misses"], accuracy["false_alarms"]) == (found[name], 0, 0)
    assert "mAP 1.000" in detect(*arguments).out


def test_labels_are_the_users_phrases(detect, tmp_path):
    write_images(tmp_path / "in", 1)
    arguments = ["--prompt", "Traffic light. skateboard", "-o", tmp_path / "a.json"]
    detect(tmp_path / "in", *arguments, model=tiny_grounding_dino)
    assert json.loads((tmp_path / "a.json").read_text())["categories"] == [
        {"id": 1, "name": "traffic light"},
        {"id": 2, "name": "skateboard"},
    ]


def test_a_prompt_chooses_the_model():
    assert model_and_settings("detect", None, None, prompt="cat")[0].name == "grounding-dino-tiny"
    assert model_and_settings("detect", None, None, prompt=None)[0].name == "detr-resnet-50"


def test_a_corrupt_image_is_reported_and_the_rest_are_written(detect, tmp_path):
    write_images(tmp_path / "in", 3)
    first, broken, last = sorted((tmp_path / "in").iterdir())
    broken.write_bytes(b"not a picture")
    assert broken.name in detect(tmp_path / "in", "-o", tmp_path / "a.json", expect=1).err
    images = json.loads((tmp_path / "a.json").read_text())["images"]
    assert [image["file_name"] for image in images] == [first.name, last.name]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prompt", " , "], "prompt is empty"),
        (["--threshold", "nan"], "from 0 to 1"),
        (["--class", "unicorn"], "no class 'unicorn'"),
        (["-o", "a.jsn"], "Cannot tell the format"),
        (["--ground-truth", "a.json"], "is an input"),
        (["--overlay", "a.png"], "2 frames"),
    ],
)
def test_bad_usage_writes_nothing(detect, tmp_path, monkeypatch, arguments, message):
    write_images(tmp_path / "in", 2)
    monkeypatch.chdir(tmp_path)
    assert message in detect("in", "-o", "a.json", *arguments, expect=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def scored(data, found):
    """By pycocotools alone, with the ids just as the command wrote them."""
    truth = COCO(data / "coco" / "instances.json")
    results = truth.loadRes(json.loads(found.read_text())["annotations"])
    evaluation = COCOeval(truth, results, "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.verify
@pytest.mark.parametrize("engine", ["torch", "onnxruntime", "openvino"])
def test_detr_reaches_its_reference_map(cli, data, tmp_path, engine):
    coco = data / "coco"
    arguments = ["detect", coco / "images", "--threshold", 0, "--engine", engine]
    cli(*arguments, "-o", tmp_path / "found.json")
    ours = cli(*arguments, "--ground-truth", coco / "instances.json", "--json").json["accuracy"]
    theirs = scored(data, tmp_path / "found.json")
    print(f"DETR box mAP on {engine}: {theirs:.4f}")
    assert theirs == pytest.approx(REFERENCE_MAP, abs=0.02)
    assert ours["map"] == pytest.approx(theirs, abs=1e-3)


def test_an_overlay_without_labels(detect, tmp_path):
    photo = write_images(tmp_path / "in", 1, size=(480, 320)) / "frame_0.png"

    def painted(*flags):
        detect(photo, "--overlay", tmp_path / "out.png", *flags)
        return (read_image(tmp_path / "out.png") != read_image(photo)).any(axis=2).sum()

    assert 0 < painted("--no-labels") < painted()
