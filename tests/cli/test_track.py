import csv
import json

import numpy as np
import pytest

from tests.support.media import write_images, write_video
from tests.support.tracking import FRAMES, colour_detector, traffic, write_traffic
from workers.engine.client import Engine
from workers.media.inputs import open_source, read_frames, resolve_input
from workers.models.requests import Predict
from workers.tasks.detect.label_formats import read_ground_truth
from workers.tasks.detect.tracking.drawing import COUNTER_COLOUR

LINE = "64,0,64,128"


@pytest.fixture
def clip(tmp_path):
    return write_traffic(tmp_path / "footage" / "clip.mp4")


@pytest.fixture
def track(cli, tmp_path):
    model = "--model", colour_detector(tmp_path / "colours.onnx"), "--engine", "onnxruntime"
    return lambda *arguments, **more: cli("track", *arguments, *model, **more)


def picked(entries, *keys):
    return [tuple(entry[key] for key in keys) for entry in entries]


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_tracks_are_counted_exported_and_scored_with_one_run_of_the_model(
    track, clip, tmp_path, monkeypatch
):
    import motmetrics

    mot, coco, table, video = (tmp_path / f"out.{x}" for x in ("txt", "json", "csv", "mp4"))
    outputs = "-o", mot, "-o", coco, "-o", table, "--crossings", tmp_path / "crossings.csv"
    told = track(clip, "--line", LINE, *outputs, "--overlay", video, "--json").json
    tracks = picked(told["tracks"], "id", "label", "first", "last")
    assert tracks == [(1, "car", 0, 29), (2, "bus", 5, 29)]
    assert picked(told["crossings"], "id", "index", "direction") == [
        (1, 17, "right"),
        (2, 19, "left"),
    ]
    assert told["counts"] == {"Line 1": {"right": {"car": 1}, "left": {"bus": 1}}}
    assert picked(rows(tmp_path / "crossings.csv"), "time", "label") == [
        ("1.7", "car"),
        ("1.9", "bus"),
    ]

    theirs = motmetrics.io.loadtxt(mot, fmt="mot15-2D")
    assert len(theirs) == len(rows(table)) == 27 + 25 and theirs.index[0] == (1, 1)
    assert mot.read_text().startswith("1,1,4.00,20.00,20.00,20.00,0.9,-1,-1,-1\n")
    assert set(picked(rows(table), "id", "label")) == {("1", "car"), ("2", "bus")}
    assert {a["track_id"] for a in json.loads(coco.read_text())["annotations"]} == {1, 2}
    assert [a.track_id for a in read_ground_truth(mot).images[5].annotations] == [1, 2]
    assert open_source(video).frames == FRAMES
    painted = next(read_frames(resolve_input(video)[0])).pixels
    assert np.abs(painted[110, 63].astype(int) - COUNTER_COLOUR).max() < 100  # H.264 blurs it

    send = Engine.send

    def no_model(engine, request):
        assert not isinstance(request, Predict)
        return send(engine, request)

    monkeypatch.setattr(Engine, "send", no_model)
    perfect = track(clip, "--ground-truth", coco, "--zone", "door=50,0,80,60", "--threshold", 0.3)
    assert "HOTA 1.000 · IDF1 1.000 · MOTA 1.000" in perfect.out
    assert ["door", "out", "1", "1", "car"] in [line.split() for line in perfect.out.splitlines()]
    split = track(clip, "--ground-truth", mot, "--max-gap", 0.1, "--json").json
    assert len(split["tracks"]) == 3 and split["accuracy"]["switches"] == 1
    assert split["accuracy"]["idf1"] == pytest.approx((19 + 25) / 52)
    sampled = track(clip, "--line", LINE, "--fps", 2, "--class", "bus", "--json")
    assert picked(sampled.json["crossings"], "label", "index") == [("bus", 20)]
    assert "0.5 s apart" in sampled.err and "Left out" not in sampled.err
    assert "more often taken for car" in track(clip, "--fps", 2, "--class", "van").err


def test_each_source_is_tracked_on_its_own(track, clip, tmp_path):
    write_images(clip.parent / "seq" / "img1", [traffic(29)] * 3, name="{}.png")
    assert "one sequence" in track(clip.parent, "-o", tmp_path / "a.txt", expect=2).err
    told = track(clip.parent, "-o", tmp_path / "mot", "--json")
    assert picked(told.json["tracks"], "id", "source", "last") == [
        *((1, "clip.mp4", 29), (2, "clip.mp4", 29)),
        *((3, "seq/img1", 2), (4, "seq/img1", 2)),
    ]
    assert sorted(file.name for file in (tmp_path / "mot").iterdir()) == ["clip.txt", "seq.txt"]
    assert "--frame-rate" in told.err
    assert "loose MOT files" in track(clip, "--ground-truth", tmp_path / "mot", expect=2).err


def test_mot_numbers_images_as_it_reads_them_and_spares_the_ground_truth(track, tmp_path):
    frames, truth = tmp_path / "seq" / "img1", tmp_path / "seq" / "gt" / "gt.txt"
    write_images(frames, map(traffic, range(11, 17)), name="00010{}.png")
    assert "carry over" not in track(frames, "-o", truth).err
    assert truth.read_text().startswith("100,1,")
    assert track(frames, "--ground-truth", frames.parent, "--json").json["accuracy"]["hota"] == 1
    for given in (frames.parent, truth.parent, tmp_path):
        assert "would replace" in track(frames, "--ground-truth", given, "-o", truth, expect=2).err


def test_one_sequence_does_not_score_two_videos_and_photographs_get_a_warning(
    track, clip, tmp_path
):
    track(clip, "-o", truth := tmp_path / "gt.txt")
    write_video(clip.with_name("other.mp4"), map(traffic, reversed(range(FRAMES))))
    write_images(clip.parent / "photos", map(traffic, (0, 29, 12, 26)))
    told = track(clip.parent, "--ground-truth", truth, "--json", expect=1)
    assert "both clip.mp4 and other.mp4" in told.err and told.json["accuracy"] is None
    assert "In photos, few boxes carry over" in told.err


def test_bad_input_is_refused_before_the_model_starts(track, clip, tmp_path, monkeypatch):
    monkeypatch.delattr(Engine, "start")
    (boxes := tmp_path / "boxes.txt").write_text("1,-1,4,20,20,20,1\n")
    for arguments, words in (
        (("--line", "5,5,5,5"), "no length"),
        (("--line", "200,0,200,99"), "outside the frame of clip.mp4 (128×128)"),
        (("-o", tmp_path / "a.xml"), "Cannot tell the format"),
        (("--crossings", tmp_path / "a.csv"), "needs a --line"),
        (("--line", LINE, "--crossings", clip.with_name("b.mp4")), "End it in .csv"),
        (("--line", "0,0.5,1,0.5"), "not fractions"),
        (("-o", tmp_path / "a.txt", "--overlay", tmp_path / "a.txt"), "same name"),
        (("--max-gap", "-1"), "--max-gap"),
        (("--frame-rate", "25"), "folders of images"),
        (("--ground-truth", boxes), "no track ids"),
        (("--ground-truth", boxes, "-o", boxes), "is an input"),
    ):
        assert words in track(clip, *arguments, expect=2).err


@pytest.mark.verify
def test_yolov8n_gives_one_track_for_each_visit(cli, data):
    visits = [(62, 194), (230, 444), (504, 696), (748, 862), (928, 1196), (1240, 1358)]
    clip = data / "clips" / "one-by-one-person-detection.mp4"
    tracks = cli("track", clip, "--model", data / "zoo" / "yolov8n.onnx", "--json").json["tracks"]
    found = picked((one for one in tracks if one["label"] == "person"), "first", "last")
    np.testing.assert_allclose(found, visits, atol=8)
    assert {one["label"] for one in tracks} <= {"person", "chair"}  # the table that they stand at


@pytest.mark.verify
def test_yolov8n_counts_the_four_cars_whatever_it_calls_them(cli, data):
    given = data / "clips" / "car-detection.mp4", "--model", data / "zoo" / "yolov8n.onnx"
    told = cli("track", *given, "--line", "0,216,768,216", "--json").json
    assert len(told["tracks"]) == 4
    assert picked(told["crossings"], "id", "direction") == [
        (1, "up"),
        (2, "down"),
        (3, "up"),
        (4, "down"),
    ]


def test_own_labels_score_tracks(cli, track, clip, tmp_path):
    track(clip, "-o", coco := tmp_path / "tracks.json")
    cli("labels", "import", coco, clip, "--reviewed")
    write_video(clip.with_name("other.mp4"), [traffic(3)] * 2)
    given = clip.parent, "--ground-truth", "@labels", "--max-gap", 0.1, "--json"
    scores = track(*given).json["accuracy"]
    assert scores["notes"] == ["Not scored, as no frame of them is labelled: other.mp4."]
    assert (scores["objects"], scores["switches"], scores["false_negatives"]) == (2, 1, 0)
