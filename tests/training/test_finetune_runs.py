"""`finetune-detector` as a user starts it: its refusals, its data, and whole runs."""

import json
import shutil
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.support import REPOSITORY
from tests.support.finetuning import COLOURS, review, write_regrouped, write_squares
from tests.support.media import write_video
from tests.support.sshd import SshServer
from tests.support.tiny_detectors import tiny_detr, tiny_grounding_dino
from tests.training.helpers import sets, snapshot, stopping_runs, wait_for, wait_for_end
from tests.training.test_finetune import assert_same_weights
from workers.core.errors import NewerFormatError, UsageError
from workers.core.specs import ModelSpec
from workers.media.annotations.coco import read_coco
from workers.models import pretrained, weights
from workers.training import runs
from workers.training.finetune import flags
from workers.training.finetune.layout import Description, Side
from workers.training.finetune.prepare import freeze
from workers.training.finetune.trained import Trained, original_of, trained_models
from workers.training.state import read_state

START = "train", "start", "finetune-detector"


@pytest.fixture
def squares(tmp_path):
    return write_squares(tmp_path / "squares") | {"model": tiny_detr()}


def edited(path, change, name="edited.json"):
    change(coco := json.loads(path.read_text()))
    path.with_name(name).write_text(json.dumps(coco))
    return path.with_name(name)


def frozen_sides(folder, **values):
    settings = Namespace(**{s.key: s.default for s in flags.PREPARE} | values)
    freeze(settings, folder)
    sides = (Side.of(folder, name).labels for name in ("train", "val"))
    return [
        {Path(i.name).name for i in read_coco(s).images} if s.exists() else set() for s in sides
    ]


def scores_of_detect(cli, run):
    truth = "--ground-truth", run["validation_labels"]
    found = cli("detect", run["validation_images"], "--model", run["model"], *truth, "--json").json
    return {"val_mAP": found["accuracy"]["map"], "val_mAP50": found["accuracy"]["map50"]}


def test_what_cannot_be_trained_is_refused_before_it_starts(cli, squares, tmp_path):
    def refusal(**values):
        return " ".join(cli(*START, *sets(**squares | values), expect=2).err.split())

    data = squares["data"]
    unused = edited(data, lambda c: c["categories"].append({"id": 9, "name": "<i>yak"}))
    assert "no example of '<i>yak'" in refusal(data=unused)
    assert (
        "no example of '<i>yak'"
        not in cli(
            *START, *sets(**squares | {"data": unused, "skip_empty_classes": True}), "--dry-run"
        ).err
    )

    def only_cars(coco):
        coco["annotations"] = [a for a in coco["annotations"] if a["category_id"] == 1]
        del coco["categories"][1]

    assert "no example of 'a \"<b>van" in refusal(data=edited(data, only_cars), validation=data)
    crowds = edited(data, lambda c: [a.update(iscrowd=1) for a in c["annotations"]])
    assert "have no labelled object" in refusal(data=crowds)
    twice = edited(data, lambda c: c["images"][0].update(file_name="old/1.png"))
    assert "several images that are all" in refusal(data=twice)
    assert "is missing" in refusal(data=tiny_detr() / "preprocessor_config.json")
    assert "there is no file" in refusal(data=tmp_path / "none.json")
    assert "has labels" in refusal(data="@labels")
    review(squares["images"] / "0.png", {0: [("car", (1, 1, 30, 30))]}, reviewed=False)
    assert "is reviewed" in refusal(data="@labels")

    (tmp_path / "model.onnx").touch()
    assert "Exported models and model cards cannot" in refusal(model=tmp_path / "model.onnx")
    for other in (tiny_grounding_dino(), "grounding-dino-tiny", "siglip-base"):
        assert "cannot be fine-tuned here" in refusal(model=other)
    assert "no config.json" in refusal(model=tmp_path)
    assert "no preset, no hub id" in refusal(model="runs/best.pt")
    (squares["images"] / "3.png").unlink()
    assert "lacks 1 image of the 10 that" in (said := refusal()) and "3.png" in said
    assert runs.list_runs() == []


def test_a_coco_file_that_would_teach_the_wrong_thing_is_refused(cli, squares, tmp_path):
    def refusal(change, **values):
        values = squares | {"data": edited(squares["data"], change)} | values
        return " ".join(cli(*START, *sets(**values), expect=2).err.split())

    def boxes(box, category=0):
        return lambda coco: [
            a.update(bbox=box) for a in coco["annotations"] if category in (0, a["category_id"])
        ]

    assert "as fractions of the image" in refusal(boxes([0.9, 0.5, 0.2, 0.3]))
    for nowhere in ([5, 5, 0, 9], [500, 5, 9, 9], [-20, 5, 9, 9]):
        assert "no example of 'car'" in refusal(boxes(nowhere, category=1))

    def of_train(coco):
        for image in coco["images"]:
            image["file_name"] = f"C:\\data\\train\\{image['file_name']}"

    moved = squares | {"data": edited(squares["data"], of_train)}
    assert "10 frames" in cli(*START, *sets(**moved), "--dry-run").err
    (squares["images"].parent / "train").mkdir()  # so `images` has other pictures of those names
    assert "lacks 10 images" in refusal(of_train)


def test_what_training_leaves_out_or_joins_is_said(cli, squares):
    def spoil(coco):
        coco["categories"][1]["name"] = "Car"
        coco["annotations"][0]["bbox"], coco["annotations"][3]["bbox"] = (
            [5, 5, 0, 0],
            [200, 5, 9, 9],
        )
        coco["annotations"][4]["iscrowd"] = 1

    values = squares | {"data": edited(squares["data"], spoil)}
    said = " ".join(cli(*START, *sets(**values), "--dry-run").err.split())
    assert "'car' and 'Car' are trained as one class" in said
    assert "2 labels with no area in the picture (0.png, 1.png)" in said


def test_a_run_from_a_checkpoint_knows_its_original(cli, squares, tmp_path):
    def checkpoint(run, base):
        folder = shutil.copytree(tiny_detr(), tmp_path / run / "checkpoint-1")
        key = weights.fingerprint(*pretrained.weight_files(base))
        Description("detect", str(base), key, "", flags.HEADS, 1).write(folder)
        return folder

    first = checkpoint("first", tiny_detr())
    start = *START, *sets(**squares | {"model": first}), "--dry-run"
    assert f"start from {tiny_detr()}" in " ".join(cli(*start).err.split())
    assert "flatter" not in cli(*start, *sets(validation_share=0)).err
    in_place = *sets(output_path=first.parent), "--no-resume"
    assert "this run's own" in " ".join(cli(*start, *in_place, expect=2).err.split())

    specs = (ModelSpec("detect", str(folder)) for folder in (checkpoint("second", first), first))
    made = Trained("second", *specs, None, 1)
    assert original_of(made).name == str(first)
    (first / "model.safetensors").write_bytes(b"trained again")
    with pytest.raises(UsageError, match="no longer the model that second started from"):
        original_of(made)
    shutil.rmtree(first)
    with pytest.raises(UsageError, match="which is not here"):
        original_of(made)


@pytest.mark.parametrize("seed", range(4))
def test_near_copies_stay_on_one_side_and_each_class_is_trained_on(squares, tmp_path, seed):
    def add_copies(coco):
        coco["categories"].append({"id": 3, "name": "rare"})
        coco["annotations"].append({"image_id": seed, "category_id": 3, "bbox": [1, 1, 9, 9]})
        for image in coco["images"].copy():
            pixels = np.array(Image.open(squares["images"] / image["file_name"]))
            copy = (pixels[:, ::-1] if image["id"] % 2 else pixels) // 4 * 3
            Image.fromarray(copy).save(squares["images"] / (name := f"copy-{image['id']}.jpg"))
            coco["images"].append(image | {"id": 100 + image["id"], "file_name": name})

    data = str(edited(squares["data"], add_copies))
    sides = frozen_sides(tmp_path / "frozen", data=data, images=squares["images"], seed=seed)
    train, held_out = ({Path(n).stem.removeprefix("copy-") for n in side} for side in sides)
    assert [len(side) for side in sides] == [16, 4] and not train & held_out and str(seed) in train


def test_reviewed_frames_are_frozen_as_they_are(tmp_path):
    (footage := tmp_path / "footage").mkdir()
    write_video(footage / "clip.mp4", 60)
    boxes = [("car", (8, 8, 40, 40))]
    review(footage / "clip.mp4", {0: boxes, 3: boxes, 6: [], 9: boxes, 50: boxes})
    review(footage / "clip.mp4", {20: boxes}, reviewed=False)
    train, held_out = frozen_sides(tmp_path / "frozen", data="@labels", images=footage)
    assert (train, held_out) == ({f"clip_00000{n}.png" for n in (0, 3, 6, 9)}, {"clip_000050.png"})


def test_a_run_gives_a_model_that_detect_scores_alike(cli, squares):
    validation = {"validation": squares["data"], "learning_rate": 0.1}
    started = cli(*START, *sets(**squares, **validation, steps=30), "--json")
    assert "Training has 10 validation images too" in started.err
    (run,) = cli("train", "list", "--json").json
    assert run["model"] == f"{run['folder']}/checkpoint-30" == started.json["model"]
    assert (run["step"], run["base_model"]) == (30, str(tiny_detr()))
    assert run["metrics"].keys() == {"loss", "lr", "val_mAP", "val_mAP50"}
    scores = scores_of_detect(cli, run)
    assert scores == pytest.approx({k: run["metrics"][k] for k in scores}) and scores["val_mAP"] > 0
    assert cli("models", "--json").json[-1]["name"] == run["model"]
    assert cli("train", "fetch", run["name"]).out.strip() == run["model"]
    assert trained_models("segment") == []
    for change in ({"train": "everything"}, {"validation": ""}, {"model": "detr-resnet-50"}):
        assert "cannot change" in cli("train", "resume", run["name"], *sets(**change), expect=2).err


def test_a_checkpoint_of_version_1_is_read(tmp_path):
    sample = REPOSITORY / "tests" / "samples" / "finetune-v1" / "checkpoint-2"
    assert Description.read(sample) == Description("detect", "detr-resnet-50", "b", "d", "heads", 2)
    assert read_state(sample / "training.state")["optimizer"]["state"][0]["step"] == 2
    newer = (sample / "trainer_state.json").read_bytes().replace(b'"version": 1', b'"version": 2')
    with pytest.raises(NewerFormatError):
        Description.parse(newer, tmp_path)


@pytest.mark.verify
def test_a_run_that_is_killed_and_stopped_ends_with_the_very_same_weights(cli, squares):
    settings = sets(**squares, steps=240, save_steps=3, keep_checkpoints=1)
    whole = cli(*START, *settings, "--json").json
    cli(*START, *settings, "--name", "cut", "--background")

    def has_saved(step):
        return (newest := snapshot("cut").standing.newest_checkpoint) and newest.number >= step

    wait_for(lambda: has_saved(9))
    status = json.loads((Path(runs.find_run("cut").folder) / "status.json").read_text())
    for child in psutil.Process(status["supervisor"]["pid"]).children():
        child.kill()
    killed = wait_for_end("cut").standing
    assert killed.state == "failed"
    squares["data"].unlink()  # the run has its own copy
    cli("train", "resume", "cut", "--background")
    wait_for(lambda: has_saved(killed.newest_checkpoint.number + 9))
    cli("train", "stop", "cut")
    assert snapshot("cut").step < 240
    cut = cli("train", "resume", "cut", "--json").json
    assert_same_weights(Path(cut["model"]), Path(whole["model"]))
    assert cut["metrics"] == whole["metrics"]


@pytest.mark.verify
def test_a_host_trains_everything_on_labels_from_here_and_the_model_comes_back(cli, tmp_path):
    footage = write_squares(tmp_path / "squares")["images"]
    for number in range(10):
        review(footage / f"{number}.png", {0: [(name, (5, 5, 60, 60)) for name in COLOURS]})
    with SshServer(tmp_path / "sshd") as server, stopping_runs():
        server.add_host("gpu", sys.executable)
        shutil.copytree(tiny_detr(), server.home / "base")
        write_squares(server.home / "far")
        (server.home / "far" / "images" / "3.png").unlink()
        far = sets(model="base", data="far/labels.json", images="far/images")
        assert "on gpu lacks 1 image" in cli(*START, "--host", "gpu", *far, expect=2).err

        own = sets(model="base", data="@labels", images=footage, train="everything", steps=2)
        run = cli(*START, "--host", "gpu", *own, "--json").json
        assert Path(run["folder"]).is_relative_to(server.home)
        assert Path(run["model"]).is_relative_to(runs.runs_dir())
        assert_same_weights(Path(run["model"]), Path(run["checkpoints"][-1]))
        scores = scores_of_detect(cli, run)
        assert scores == pytest.approx({key: run["metrics"][key] for key in scores})

        cli("train", "resume", run["name"], *sets(steps=3), "--background")
        wait_for_end(run["name"])
        assert cli("train", "list", "--json").json[0]["model"] is None  # not the older one
        newest = cli("train", "fetch", run["name"]).out.strip()
        assert [made.model.name for made in trained_models()] == [newest] and newest.endswith("-3")


@pytest.mark.verify
def test_detr_learns_people_animals_and_vehicles_from_half_of_the_photographs(cli, data, tmp_path):
    train, others = write_regrouped(data / "coco", tmp_path)
    (folder := tmp_path / "others").mkdir()
    for image in read_coco(others).images:
        shutil.copy(data / "coco" / "images" / image.name, folder)
    settings = sets(model="detr-resnet-50", data=train, images=data / "coco" / "images")
    run = cli(*START, *settings, "--json").json
    unseen = scores_of_detect(cli, run | {"validation_images": folder, "validation_labels": others})
    assert unseen["val_mAP50"] >= 0.55
    scores = scores_of_detect(cli, run)
    assert scores == pytest.approx({key: run["metrics"][key] for key in scores}, abs=1e-3)


# Model-labelled: DETR's boxes, and one that it missed. It calls them car, truck, bus and phone.
FIRST_CAR = {
    63: (278, 290, 211, 141),
    69: (273, 203, 215, 228),
    75: (270, 124, 191, 290),
    82: (268, 50, 161, 249),
    88: (273, 0, 142, 212),
    94: (284, 0, 122, 139),
}


@pytest.mark.verify
@pytest.mark.parametrize(("corrected", "name"), [(FIRST_CAR, "car"), ({}, "bus")])
def test_later_cars_stop_being_buses_while_bus_stays_a_class(cli, data, tmp_path, corrected, name):
    """With one class, any box has the right one. Without the corrections, nothing may change."""
    clip, images = data / "clips" / "car-detection.mp4", tmp_path / "images"
    coco = json.loads((data / "coco" / "instances.json").read_text())
    ids = {one["name"]: one["id"] for one in coco["categories"]}
    kinds = [{"id": ids[kind], "name": kind} for kind in ("bus", "car", "truck")]
    boxes = [one for one in coco["annotations"] if one["category_id"] in {k["id"] for k in kinds}]
    shown = [one for one in coco["images"] if one["id"] in {box["image_id"] for box in boxes}]
    images.mkdir()
    for one in shown:
        shutil.copy(data / "coco" / "images" / one["file_name"], images)
    for index, box in corrected.items():
        cli("frame", clip, index, "-o", images)
        shown.append({"id": index, "file_name": f"{index}.png", "width": 768, "height": 432})
        boxes.append({"id": index, "image_id": index, "category_id": ids["car"], "bbox": box})
    labels = tmp_path / "labels.json"
    labels.write_text(json.dumps({"images": shown, "annotations": boxes, "categories": kinds}))
    settings = sets(model="detr-resnet-50", data=labels, images=images, validation_share=0)
    model = cli(*START, *settings, "--json").json["model"]

    def classes_in(footage):
        return cli("detect", footage, "--model", model, "--engine=torch", "--json").json["objects"]

    later, bus = classes_in(f"{clip}#208"), classes_in(images / "000000532482.jpg")
    assert later == {name: 2} and bus["bus"] == 1
