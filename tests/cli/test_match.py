import csv

import numpy as np
import pytest
from PIL import Image

from tests.support import REPOSITORY
from tests.support.matchers import graffiti_errors, panning_frames
from tests.support.media import write_video
from tests.support.results import load_result
from workers.media.inputs import open_source

ENGINE = ("--engine", "onnxruntime")


@pytest.fixture
def wall(data):
    return data / "graffiti" / "graf1.png", data / "graffiti" / "graf3.png"


@pytest.fixture
def clip(tmp_path):
    write_video(tmp_path / "clip.mp4", panning_frames(6))
    return tmp_path / "clip.mp4"


def test_sift_on_graffiti_with_no_engine_named(cli, data, wall, tmp_path):
    exports = ("-o", tmp_path / "matches.csv", "--overlay", tmp_path / "lines.png")
    outcome = cli("match", *wall, "--model", "sift", *exports, "--json")
    result, matches = outcome.json, np.array(outcome.json["matches"])
    assert (graffiti_errors(data, matches[:, :2], matches[:, 2:4]) < 3).sum() >= 170
    assert 150 < result["inliers"] == sum(result["is_inlier"]) < len(matches)
    centre = np.array(result["homography"]) @ (400, 320, 1)
    assert graffiti_errors(data, np.array([[400, 320]]), centre[:2] / centre[2]) < 2
    assert "OpenCV" in outcome.err and result["warning"] is None
    with (tmp_path / "matches.csv").open() as file:
        assert [float(row["xb"]) for row in csv.DictReader(file)] == matches[:, 2].tolist()
    assert Image.open(tmp_path / "lines.png").width > 1600

    options = ("--threshold", 0.4, "--geometry", "fundamental", "--json")
    strict = cli("match", *wall, *options).json
    assert strict["matches"] == matches[matches[:, 4] > 0.4].tolist()
    assert strict["homography"] is None
    assert np.shape(strict["fundamental"]) == (3, 3)


def test_unrelated_photographs_get_no_homography(cli, wall, data):
    outcome = cli("match", wall[0], min((data / "coco" / "images").iterdir()), *ENGINE, "--json")
    result = outcome.json
    assert len(result["matches"]) > 4 and (result["homography"], result["inliers"]) == (None, 0)
    assert result["warning"].startswith("No homography") and result["warning"] in outcome.err


def test_a_black_frame_and_a_single_pixel_give_no_matches(cli, tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "black.png")
    Image.new("RGB", (1, 1), "red").save(tmp_path / "dot.png")
    frames = (tmp_path / "black.png", tmp_path / "dot.png")
    result = cli("match", *frames, *ENGINE, "--overlay", tmp_path / "out.png", "--json").json
    assert (result["matches"], result["inliers"], result["homography"]) == ([], 0, None)


def test_a_fixed_gap_along_a_video(cli, clip, tmp_path):
    exports = ("-o", tmp_path / "all.csv", "--overlay", tmp_path / "blend.mp4", "--view", "blend")
    frames = cli("match", clip, "--gap", 2, *ENGINE, *exports, "--json").json["frames"]
    assert [frame["index"] for frame in frames] == [0, 1, 2, 3]
    with (tmp_path / "all.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["inlier"] == "1"]
    assert len(rows) == sum(frame["inliers"] for frame in frames)
    assert np.median([float(r["xa"]) - float(r["xb"]) for r in rows]) == pytest.approx(60, abs=0.2)
    assert open_source(tmp_path / "blend.mp4").frames == 4


def test_inliers_fall_away_from_a_pinned_frame(cli, clip):
    frames = cli("match", clip, "--pin", f"{clip}#0", "--every", 2, *ENGINE, "--json").json[
        "frames"
    ]
    assert frames[0]["inliers"] > frames[1]["inliers"] > frames[2]["inliers"] > 20


def test_features_are_exported_as_the_stored_sample_is(cli, wall, tmp_path):
    cli("features", wall[0], "-o", tmp_path, "--max-keypoints", 50, *ENGINE)
    sample = REPOSITORY / "tests" / "samples" / "features-v1" / "frame.npz"
    with np.load(tmp_path / "graf1.npz") as written, np.load(sample) as stored:
        assert written.files == stored.files
        assert written["descriptors"].shape == (50, 128)
        assert (np.diff(written["scores"]) <= 0).all()
    assert load_result(tmp_path / "graf1.npz").size == (800, 640)
    assert (len(load_result(sample)), load_result(sample).size) == (4, (320, 240))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("clip.mp4#0",), "Give two frames"),
        (("clip.mp4", "clip.mp4#1"), "Name one of them"),
        (("clip.mp4", "--gap", 6), "None of these frames has a partner"),
        (("clip.mp4#0", "clip.mp4#1", "--max-keypoints", 5000), "from 1 to 3840"),
        (("clip.mp4#0", "clip.mp4#1", "--overlay", "clip.mp4"), "is an input"),
    ],
)
def test_bad_usage_is_explained(cli, clip, monkeypatch, arguments, cause):
    monkeypatch.chdir(clip.parent)
    assert cause in cli("match", *arguments, expect=2).err


def test_the_share_of_a_blend(cli, wall, tmp_path):
    def difference_from_b(share):
        blend = ("--view", "blend", "--share", share, "--overlay", tmp_path / "blend.png")
        cli("match", *wall, *ENGINE, *blend)
        made, b = (Image.open(path).convert("RGB") for path in (tmp_path / "blend.png", wall[1]))
        return np.abs(np.asarray(made, int) - b).mean()

    assert 0 == difference_from_b(0) < difference_from_b(0.3) < difference_from_b(1)
    assert "from 0 to 1" in cli("match", *wall, "--share", "nan", expect=2).err
