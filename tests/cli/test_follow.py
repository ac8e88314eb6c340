import json
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.support import REPOSITORY
from tests.support.following import ColourFollower, footage, red
from tests.support.media import write_video
from tests.support.sam import noise, tiny_sam
from tests.support.sam_footage import RED_CAR
from workers.core.frames import FrameRef
from workers.engine import predict
from workers.media.inputs import open_source, read_frame
from workers.tasks.segment.following import store
from workers.tasks.segment.mask_files import write_mask
from workers.tasks.segment.sam2.prompts import ObjectMask
from workers.tasks.segment.sam2.requests import MaskObjects

CAR, SIGN = "24,8,32,24@12", "16,40,32,56"
KILLED_AT_FRAME_6 = """
import os, signal, sys
from guiapp.launch import main
from workers.tasks.segment.following import job, store

def add_masks(source, masks, add=store.add_masks):
    add(source, masks)
    if any(mask.index == 6 for mask in masks):
        os.kill(os.getpid(), signal.SIGKILL)

job._SAVE_SECONDS, store.add_masks = 0, add_masks
main(sys.argv[1:])
"""


def ids(path):
    return np.asarray(Image.open(path))


@pytest.fixture
def engines(monkeypatch):
    """Those that were started. They follow colours, whatever the model."""
    started = []
    monkeypatch.setattr(
        predict, "Engine", lambda *_: started.append(ColourFollower()) or started[-1]
    )
    return started


def test_boxes_give_palette_pngs_of_object_ids_for_each_sampled_frame(cli, engines, tmp_path):
    clip, out = footage(tmp_path, video=True).location, tmp_path / "out"
    command = ("segment", clip, "--box", CAR, "--box", SIGN, "--follow", "--every", 5, "-o", out)
    exports = ("--coco", tmp_path / "a.json", "--overlay", tmp_path / "a.mp4", "--json")
    result = cli(*command, *exports).json
    assert sorted(path.name for path in out.iterdir()) == [
        f"clip_{i:06}.png" for i in range(0, 40, 5)
    ]
    for index in range(0, 40, 5):
        assert Image.open(path := out / f"clip_{index:06}.png").mode == "P"
        assert ((ids(path) == 1) != red(index)).sum() <= 48 * red(index).any()
        assert ids(path)[48, 24] == 2
    assert result["labels"] == ["background", "Object 1", "Object 2"] and result["frames"] == 8
    assert [(one["id"], one["first"]) for one in result["objects"]] == [(1, 5), (2, 0)]
    coco = json.loads((tmp_path / "a.json").read_text())
    scores = [(a["category_id"], a["score"]) for a in coco["annotations"]]
    assert len(scores) == 13 and (1, 0.4) in scores
    assert open_source(tmp_path / "a.mp4").frames == 8

    again = cli(*command)
    assert "Object 2" in again.out and engines[-1].found == []
    assert "Object 1 was lost at an edge of the frame, and not looked for on frames 0," in again.err
    assert cli("objects", "list", clip, "--json").json == {"objects": []}


def test_ground_truth_is_paired_where_the_object_was_pointed_at(cli, engines, tmp_path):
    frames = footage(tmp_path, 16).location
    for index in range(16):
        truth = red(index).astype(np.uint8) * (7 if index < 14 else 3)  # it changes its identity
        truth[40:56, 16:32] = 1
        write_mask(tmp_path / "truth" / f"{index:03}.png", truth, None)
    boxes = ("--box", f"24,8,32,24@{frames / '012.png'}", "--box", SIGN)
    result = cli(
        "segment", frames, *boxes, "--follow", "--ground-truth", tmp_path / "truth", "--json"
    )
    iou = result.json["accuracy"]["iou"]
    assert iou["Object 2"] == 1 and iou["Object 1"] == pytest.approx(8.5 / 10.5)


def test_without_follow_only_the_prompted_frames_are_masked(cli, engines, tmp_path):
    clip = footage(tmp_path, video=True).location
    assert "--follow" in cli("segment", clip, "--box", CAR, "-o", tmp_path / "out").err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["clip_000012.png"]


def test_points_join_their_boxes_and_named_objects_are_kept(cli, engines, tmp_path):
    clip = footage(tmp_path, video=True).location
    prompts = ("--box", CAR, "--box", SIGN, "--click", "20,50", "--background", "5,5@12")
    command = (
        "segment",
        clip,
        *prompts,
        "--box",
        "1:56,8,64,24@20",
        "--name",
        "car",
        "--name",
        "sign",
    )
    cli(*command)
    cli(*command, "--follow")
    car, sign = cli("objects", "list", tmp_path, "--json").json["objects"]
    assert car["prompts"] == [
        {"index": 12, "points": [[5, 5, False]], "box": [24, 8, 32, 24]},
        {"index": 20, "points": [], "box": [56, 8, 64, 24]},
    ]
    assert (sign["prompts"][0]["points"], sign["frames"]) == ([[20, 50, True]], 40)
    assert car["colour"] != sign["colour"]
    assert "would be lost" in cli("segment", clip, "--box", SIGN, "--name", "car", expect=2).err


def test_a_rerun_on_another_engine_gives_none_of_the_first_ones_masks(cli, tmp_path, monkeypatch):
    class Blind(ColourFollower):
        def _answer(self, request):
            return [ObjectMask(None, 1)] if isinstance(request, MaskObjects) else None

    clip, out = footage(tmp_path, 6, video=True).location, tmp_path / "out"
    for engine, status in ((ColourFollower(), 0), (Blind("two"), 1)):
        monkeypatch.setattr(predict, "Engine", lambda *_, engine=engine: engine)
        cli(
            "segment",
            clip,
            "--box",
            f"{SIGN}@2",
            "--follow",
            "--name",
            "a",
            "-o",
            out,
            expect=status,
        )
        assert [ids(path).any() for path in out.iterdir()] == [not status] * 6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--box", "90,10,200,20"), "outside the 96×64 frame"),
        (("--box", "10,10,10,20"), "has no area"),
        (("--box", "1,2,3"), "Cannot read the box"),
        (("--box", "0.1,.1,0.6,0.9"), "not fractions"),
        (("--box", f"{SIGN}@1.5s"), "names no frame"),
        (("--click", "96,3"), "outside the 96×64 frame"),
        (("--background", "9,3"), "Nothing points at the object"),
        ((), "Nothing points at an object"),
        (("--box", f"{SIGN}@6"), "has no frame 6"),
        (("--box", f"2:{SIGN}"), "Object 1 has no"),
        (("--box", SIGN, "--box", "1,1,9,9", "--click", "5,5@3"), "Which object"),
        (("--box", SIGN, "--model", "dinov2-clicks"), "cannot mask one object"),
        (("--box", SIGN, "--name", "a", "--name", "b"), "--name for each"),
        (("--box", SIGN, "--overlay", "one.png"), "is one picture"),
    ],
)
def test_bad_usage_is_refused_before_any_model_loads(cli, engines, tmp_path, arguments, cause):
    clip = footage(tmp_path, 6, video=True).location
    outcome = cli("segment", clip, *arguments, "--follow", "-o", tmp_path / "out", expect=2)
    assert cause in outcome.err and not engines and not (tmp_path / "out").exists()


def test_a_killed_run_keeps_its_prompts_and_masks_and_a_rerun_continues(cli, tmp_path):
    source = footage(tmp_path, 12, video=True)
    model = ("--model", tiny_sam(), "--engine", "onnxruntime")
    command = (
        "segment",
        source.location,
        *model,
        "--box",
        "16,30,60,56@2",
        "--follow",
        "--name",
        "a",
    )
    arguments = [sys.executable, "-c", KILLED_AT_FRAME_6, *command, "-o", tmp_path / "out"]
    assert subprocess.run(arguments, cwd=REPOSITORY, check=False).returncode == -signal.SIGKILL
    assert len([*(tmp_path / "out").glob("*.png")]) == 6  # they are written as it goes
    (one,) = store.objects_on(source)
    before = store.masks_in([one.id], 0, 11)
    assert one.prompts[2].box == (16, 30, 60, 56) and sorted(before) == list(range(7))

    assert cli(*command, "-o", tmp_path / "out", "--json").json["frames"] == 12
    after = store.masks_in([one.id], 0, 11)
    assert len(after) == 12 and all(after[index] == before[index] for index in before)
    image = (f"{source.location}#2", *model)
    assert "Give --box or --click" in cli("segment", *image, expect=2).err
    (clicked,) = cli("segment", *image, "--click", "24,48", "--json", expect=None).json["objects"]
    assert clicked["prompts"] == [{"index": 2, "points": [[24, 48, True]], "box": None}]


@pytest.mark.verify
def test_a_box_on_the_red_car_follows_it_alone_until_it_leaves(cli, data, tmp_path):
    clip = data / "clips" / "car-detection.mp4"
    box = "{},{},{},{}@208".format(*RED_CAR)
    result = cli("segment", clip, "--box", box, "--follow", "--every", 20, "-o", tmp_path, "--json")
    (car,) = result.json["objects"]
    assert 185 <= car["first"] <= 190 and 235 <= car["last"] <= 239
    for index in range(0, 377, 20):
        mask = ids(tmp_path / f"car-detection_{index:06}.png") == 1
        assert mask.any() == (index in (200, 220))
        if mask.any():
            pixels = read_frame(FrameRef(open_source(clip), index)).pixels.astype(int)
            paint = pixels[..., 0] - pixels[..., 1] > 60
            assert mask[paint].mean() > 0.95 and not mask[:, :290].any()  # the white car's side


@pytest.mark.verify
def test_memory_stays_flat_over_a_long_follow(cli, tmp_path, monkeypatch):
    """Keeping each frame would take 74 MB over the stretch that is measured, and each mask 25."""
    scenery = noise(0, 640, 192)
    pictures = (np.roll(scenery, index // 4, axis=1)[:, :320].copy() for index in range(600))
    clip, used, add_masks = write_video(tmp_path / "long.mp4", pictures), {}, store.add_masks

    def measured(source, masks):
        add_masks(source, masks)
        family = (own := psutil.Process()), *own.children(recursive=True)
        for mask in masks[-1:]:
            used[mask.index] = sum(process.memory_info().rss for process in family) / 2**20

    monkeypatch.setattr(store, "add_masks", measured)
    model = "--model", tiny_sam(), "--engine", "onnxruntime"
    told = cli(
        "segment",
        clip,
        *model,
        "--box",
        "60,50,160,150",
        "--follow",
        "-o",
        tmp_path / "out",
        "--json",
    )
    assert told.json["objects"][0]["frames"] > 500
    late = [size for index, size in used.items() if index >= 200]
    assert len(late) > 1 and late[-1] - late[0] < 10, used
