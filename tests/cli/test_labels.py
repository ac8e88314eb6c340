"""`framescope labels`, and `@labels` as ground truth."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from tests.support.labels import objects, write
from tests.support.media import number_of, numbered, write_images, write_video
from tests.support.own_labels import BOX, filled, names_on, put, stored
from tests.support.shapes import seg_graph
from workers.core.errors import InputError
from workers.media.images import read_image
from workers.media.inputs import parse_frame, read_frame, read_frames, resolve_input, sources_at
from workers.media.labels import store
from workers.media.labels.truth import MY_LABELS
from workers.media.labels.values import new_label
from workers.tasks.classify.accuracy import ClassScore
from workers.tasks.classify.result import Classification
from workers.tasks.classify.truth import read_class_truth
from workers.tasks.detect.dataset.export import ExportRequest, export_dataset
from workers.tasks.detect.label_formats import read_ground_truth
from workers.tasks.segment.mask_truth import read_mask_truth

NAMES = [
    "no",
    "1",
    "null",
    "a: b",
    "=x",
    "a, b",
    'say "hi"',
    "it's",
    "Größe 猫 🐈",
    "#1 # x",
    "- \\n",
]
BOTH = "--format", "yolo", "--format", "coco"


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frames_of(path):
    return list(read_frames(resolve_input(Path(path))[0]))


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def boxes_on(frame):
    return sorted((label.name, label.box) for label in stored(frame).labels)


@pytest.fixture
def clip():
    """Every third frame is reviewed, and frame 30 is empty."""
    write_video(Path("footage/day/a.mp4"), 60)
    for index in range(0, 60, 3):
        names = [] if index == 30 else [NAMES[index // 3 % 11], NAMES[index // 3 * 2 % 11]]
        boxes = (index + 0.25, 5, index + 30.5, 40), (1, 2, 95.75, 64)
        labels = [new_label(name, box) for name, box in zip(names, boxes, strict=False)]
        put(f"footage/day/a.mp4#{index}", *labels)
    put("footage/day/a.mp4#1", "draft", reviewed=False)


def test_an_export_has_ultralytics_layout_and_reads_back_as_the_same_labels(clip, cli, monkeypatch):
    from pycocotools.coco import COCO

    before = files_in("footage")
    done = cli("labels", "export", "footage", "-o", "made", *BOTH, "--gap", 0.5, "--json")
    assert "1 labelled frame with no review" in done.err and files_in("footage") == before
    Path("made").rename("set")
    assert yaml.safe_load(Path("set/data.yaml").read_text("utf-8")) == {
        "train": "images/train",
        "val": "images/val",
        "names": dict(enumerate(sorted(NAMES))),
    }
    indices, wanted = {}, {}
    for side in ("train", "val"):
        coco, images = COCO(f"set/annotations/instances_{side}.json"), f"set/images/{side}"
        assert [one["name"] for one in coco.loadCats(coco.getCatIds())] == sorted(NAMES)
        entries = coco.dataset["images"]
        stems = sorted(Path(one["file_name"]).stem for one in entries)
        for folder in (images, f"set/labels/{side}"):
            assert sorted(file.stem for file in Path(folder).iterdir()) == stems
        indices[side] = [one["index"] for one in entries]
        assert indices[side] == [one["index"] for one in done.json[side]["frames"]]
        for one in entries:
            assert number_of(read_image(Path(images, one["file_name"]))) == one["index"]
            assert one["source"] == "day/a.mp4" and parse_frame(one["frame"]).index == one["index"]
            wanted[f"{images}/{one['file_name']}"] = boxes_on(one["frame"])
    assert min(abs(a - b) for a in indices["train"] for b in indices["val"]) >= 5
    assert len(wanted) + done.json["left_out"] == 20 and set(done.json["train"]["objects"]) == {
        *NAMES
    }
    coco_files = [f"annotations/instances_{side}.json" for side in indices]
    for number, files in enumerate((["data.yaml"], ["labels"], coco_files)):
        monkeypatch.setenv("FRAMESCOPE_HOME", f"home{number}")
        for file in files:
            cli("labels", "import", f"set/{file}", "set/images", "--reviewed")
        assert {image: boxes_on(image) for image in wanted} == wanted
        assert cli("labels", "list", "--json").json["reviewed"] == len(wanted)
    assert read_ground_truth(Path("set", coco_files[0])).exhaustive


def test_unreviewed_frames_go_in_only_when_asked(cli):
    write_video(Path("a.mp4"), 6)
    export = "labels", "export", "a.mp4", "-o", "set", *BOTH
    assert "has labels" in cli(*export, expect=2).err
    put("a.mp4#1", "car", reviewed=False)
    assert "--unreviewed" in cli(*export, expect=2).err and not Path("set").exists()
    done = cli(*export, "--unreviewed", "--lossless", "--json")
    assert done.json["val"] is None and "Nothing is held out" in done.err
    assert not read_ground_truth(Path(done.json["train"]["coco"])).exhaustive
    picture = read_image(Path("set/images/train/a_000001.png"))
    assert (picture == read_frame(parse_frame("a.mp4#1")).pixels).all()


def test_an_export_never_goes_into_the_footage_or_over_a_file(clip, cli):
    write(Path("mine"), {"data.yaml": "mine"})
    Path("link").symlink_to("footage/day")
    before = files_in(".")
    for place in ("footage", "footage/new/set", "link/set", "mine", "mine/data.yaml", "."):
        assert "Name a" in cli("labels", "export", "footage", "-o", place, expect=2).err
    for flags in (("--val", 0.9), ("--gap", "nan"), ("--format", "voc")):
        assert flags[0] in cli("labels", "export", "footage", "-o", "set", *flags, expect=2).err
    job = export_dataset(ExportRequest((*sources_at(Path("footage")),), Path("set").absolute()))
    next(event for event in job if getattr(event, "done", 0) == 5)
    job.close()
    assert files_in(".") == before and not Path("set").exists()
    left = write(Path("killed/.partial-0123456789ab"), {"images/a.jpg": ""})
    os.utime(left, (0, 0))
    cli("labels", "export", "footage", "-o", "killed")
    assert not left.exists() and Path("killed/data.yaml").exists()


def test_images_are_exported_once_upright_and_under_names_of_their_own(cli):
    write_images(Path("in/a"), [numbered(1)], name="b_c.png")
    write_images(Path("in/a_b"), [numbered(2)], name="C.jpg")
    write_images(Path("in"), [numbered(3)], name="classes.png")
    shutil.copy("in/a/b_c.png", "in/copy.png")
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(numbered(4))).save("in/turned.jpg", exif=exif)
    for name in ("a/b_c.png", "a_b/C.jpg", "classes.png", "turned.jpg"):
        put(f"in/{name}", new_label("car", (-5, 20, 50, 99)))
    done = cli("labels", "export", "in", "-o", "set", "--val", 0)
    assert "1 frame of files that are copies" in done.err
    files = sorted(Path("set/images/train").iterdir())
    assert sorted(number_of(np.array(Image.open(file))) for file in files) == [1, 2, 3, 4]
    assert Path("in/a_b/C.jpg").read_bytes() in map(Path.read_bytes, files)
    truth = read_ground_truth(Path("set"))
    assert [objects(truth, f) for f in frames_of("set/images")] == [[("car", [0, 20, 50, 64])]] * 4


def test_equal_pictures_in_other_files_stay_on_one_side(cli):
    for folder, name in (("a", "{}.png"), ("b", "{}.bmp")):
        write_images(Path("in", folder), 2, name=name)
        for index in range(2):
            put(f"in/{folder}#{index}", "car")
    done = cli("labels", "export", "in", "-o", "set", "--split", "source", "--json")
    assert (done.json["val"], done.json["left_out"]) == (None, 2) and "very pixels" in done.err
    assert yaml.safe_load(Path("set/data.yaml").read_text())["val"] == "images/train"


def test_masks_tracks_and_crowds_are_exported(cli):
    write_video(Path("a.mp4"), 3)
    mask, export = filled(BOX), ("labels", "export", "a.mp4", "--val", 0, *BOTH, "-o")
    put("a.mp4#0", new_label("car", BOX, mask=mask, track=99), new_label("car", BOX, crowd=True))
    assert "leave out 1 label marked as crowd" in cli(*export, "set").err
    car, crowd = json.loads(Path("set/annotations/instances_train.json").read_text())["annotations"]
    assert (car["segmentation"], car["track_id"], crowd["iscrowd"]) == (mask.coco(), 1, 1)
    cli("labels", "import", "set/data.yaml", "set/images")
    (label,) = stored("set/images/train/a_000000.jpg").labels
    assert label.box == BOX and (label.mask ^ mask).area <= 4
    put("a.mp4#1", "car")
    assert "no mask for 1 label" in cli(*export, "boxes").err
    assert len(Path("boxes/labels/train/a_000000.txt").read_text().split()) == 5


def test_an_import_is_a_start_that_spares_the_users_work(cli):
    write_video(Path("a.mp4"), 4)
    rows = "".join(f"{n},5,{10 + n},10,20,20,1,1,1\n" for n in (1, 2, 3, 4))
    before = files_in(write(Path("mot"), {"gt.txt": rows}))
    put("a.mp4#1", "mine", reviewed=False)

    def imported(*flags):
        return cli("labels", "import", "mot/gt.txt", "a.mp4", "--json", *flags).json

    assert imported() == {"frames": 3, "labels": 3, "unchanged": 0, "kept": 1}
    (first,), (last,) = stored("a.mp4#0").labels, stored("a.mp4#3").labels
    assert (first.origin, first.model, first.track) == ("imported", "gt.txt", last.track)
    assert first.track and not stored("a.mp4#0").reviewed
    assert imported() == {"frames": 0, "labels": 0, "unchanged": 3, "kept": 1}
    assert imported("--reviewed")["frames"] == 3 and not stored("a.mp4#1").reviewed
    assert names_on("a.mp4#1") == ["mine"] and stored("a.mp4#0").labels == (first,)
    assert imported("--replace")["frames"] == 1 and files_in("mot") == before
    assert [(one.name, one.track) for one in stored("a.mp4#1").labels] == [
        ("pedestrian", first.track)
    ]


def test_a_bad_import_saves_nothing(cli):
    write_images(Path("in"), 2)
    images = [{"id": n, "file_name": f"frame_{n}.png", "width": 96, "height": 64} for n in (0, 1)]
    images[1]["height"] = 200
    annotations = [{"image_id": n, "category_id": 1, "bbox": [1, 1, 5, 5]} for n in (0, 1)]
    coco = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "a"}]}
    write(Path(), {"a.json": json.dumps(coco)})
    assert "96×200" in cli("labels", "import", "a.json", "in", expect=2).err
    write_images(Path("other"), 1, name="x.png")
    assert "labels none" in cli("labels", "import", "a.json", "other", expect=2).err
    assert not store.database_path().exists()


def test_rename_review_and_remove(cli):
    write_video(Path("in/a.mp4"), 6)
    write_images(Path("in"), 1)
    for frame in ("in/a.mp4#0", "in/a.mp4#1", "in/a.mp4#4", "in/frame_0.png"):
        put(frame, "bus", "dog", reviewed=False)

    def counts():
        return cli("labels", "list", "--json").json

    assert "bus, dog" in cli("labels", "rename", "in", "Bus", "car", expect=2).err
    cli("labels", "rename", "in/a.mp4#0-2", "bus", "[b]car")
    cli("labels", "review", "in/a.mp4")
    assert counts()["reviewed_classes"] == {"dog": 3, "[b]car": 2, "bus": 1}
    assert "[b]car" in cli("labels", "list", "in").out
    assert [frame.ref.index for frame in frames_of("in#reviewed")] == [0, 1, 4]
    assert "8 labels from 4 frames" in cli("labels", "remove", "in", expect=2).err
    cli("labels", "remove", "in", "--class", "dog", "--yes")
    Path("in/frame_0.png").unlink()
    cli("labels", "remove", "in", "--away", "--yes")
    assert (counts()["classes"], counts()["away_frames"]) == ({"[b]car": 2, "bus": 1}, 0)
    cli("labels", "remove", "in/a.mp4#4", "--yes")
    assert (counts()["frames"], counts()["reviewed"]) == (2, 2)


def test_on_a_reviewed_frame_every_class_is_judged(cli):
    """The model sees a dog in the middle of each frame, and knows only cats and dogs."""
    for n in range(5):
        write_images(Path("in"), [np.full((128, 128, 3), n, np.uint8)], name=f"{n}.png")
    model = "--model", seg_graph(Path("seg.onnx").absolute()), "--engine", "onnxruntime"
    scored, middle = (*model, "--ground-truth", "@labels"), (32, 32, 96, 96)
    assert "reviewed" in cli("detect", "in", *scored, expect=2).err
    put("in/0.png", new_label("cat", middle))
    put("in/1.png", new_label("fox", middle))
    put("in/2.png")
    put("in/3.png", new_label("dog", middle), reviewed=False)
    shutil.copy("in/2.png", "in/copy.png")
    write_images(Path("other"), 1)
    put("other/frame_0.png", "tree")
    accuracy = cli("detect", "in", *scored, "--json").json["accuracy"]
    assert [accuracy[key] for key in ("frames", "hits", "false_alarms", "misses")] == [4, 0, 4, 2]
    assert (accuracy["by_class"], accuracy["not_found"]) == ({"cat": 0, "fox": 0}, [])
    assert accuracy["remarks"][0].startswith("Counted as missed: 1 object")
    cli("labels", "review", "in/3.png")
    cli("compare", "detect", "in#reviewed", *scored, "--engine", "onnxruntime", "-o", "report")
    for engine in json.loads(Path("report/summary.json").read_text())["engines"]:
        assert 0 < engine["accuracy"]["mAP"] <= 1 / 3


def test_masks_and_classes_are_scored_where_the_labels_give_them():
    write_video(Path("a.mp4"), 4)
    frames = frames_of("a.mp4")
    put("a.mp4#0", "cat", "dog")
    with pytest.raises(InputError, match="gives no frame one class"):
        read_class_truth(MY_LABELS)
    put("a.mp4#1", new_label("dog", BOX, mask=filled(BOX)))
    put("a.mp4#2")
    masks, classes = read_mask_truth(MY_LABELS), ("background", "cat", "dog")
    assert (masks.mask_for(frames[1], classes) == 2 * filled(BOX).pixels()).all()
    assert not masks.mask_for(frames[2], classes).any()
    assert masks.mask_for(frames[3], classes) is None
    with pytest.raises(InputError, match="Label panel"):
        masks.mask_for(frames[0], classes)
    score = ClassScore(read_class_truth(MY_LABELS))
    result = Classification(np.array([0.1, 0.9], np.float32), ("cat", "dog"))
    assert [score.add(frame, result) for frame in frames] == [None, 1, None, None]
    assert "2 reviewed frames with several classes, or none" in score.accuracy().remarks[0]
