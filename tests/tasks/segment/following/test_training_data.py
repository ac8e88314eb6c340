import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.following import BLUE_BOX, add, follow, footage, red, red_box, scene
from workers.tasks.segment.following import store
from workers.tasks.segment.following.training_clips import clip_starts
from workers.training.instancev.clips import open_clip, read_video
from workers.training.instancev.masks import frame_mask
from workers.training.instancev.metadata import read_rows


@pytest.fixture
def followed(tmp_path):
    source = footage(tmp_path)
    car, sign = add(source, "Object 1", {12: red_box(12)}), add(source, "a sign", {3: BLUE_BOX})
    follow(source, [car, sign])
    return source


def test_the_trainers_loader_reads_the_export_as_it_is(cli, followed, tmp_path):
    out, frames = tmp_path / "set", followed.location
    export = ("objects", "export", frames, "--instancev", out)
    assert "none for Object 1" in cli(*export, expect=2).err and not out.exists()
    cli("objects", "edit", frames, 1, "--phrase", 'a "red" car')
    result = cli(*export, "--frames", 17, "--caption", "A car passes", "--json")
    assert result.json["settings"]["num_frames"] == 17 and "train start instancev" in result.err

    rows = read_rows(out / "metadata.jsonl")
    assert [row.phrases for row in rows] == [('a "red" car', "a sign")] * 3
    for row, start in zip(rows, (0, 17, 23), strict=True):
        video = read_video(open_clip(out / row.video), row, (96, 64), 17)
        assert row.prompt == "A car passes"
        for at, picture in enumerate(video):
            assert np.abs(picture.astype(int) - scene(start + at)).mean() < 3
            assert (frame_mask(row.instances[0], at, out, (96, 64)) == red(start + at)).all()

    other = footage(tmp_path / "other", 11, video=True)
    follow(other, [add(other, "a sign", {0: BLUE_BOX})])
    assert cli("objects", "export", other.location, "--instancev", out, "--json").json["clips"] == 1
    assert cli(*export, "--json").json["settings"]["num_frames"] == 9
    rows = read_rows(out / "metadata.jsonl")
    assert [row.frames for row in rows] == [9, 37]
    assert len([*(out / "clips").iterdir()]) == len([*(out / "masks").iterdir()]) == 2


def test_stale_masks_are_never_exported(cli, followed, tmp_path):
    sign = store.objects_on(followed)[1]
    store.save(followed, sign, sign.with_prompt(10, BLUE_BOX))
    cli("objects", "remove", followed.location, "Object 1")
    export = ("objects", "export", followed.location)
    assert (
        "17 frames in a row"
        in cli(*export, "--instancev", tmp_path / "a", "--frames", 17, expect=2).err
    )
    assert "4n+1" in cli(*export, "--instancev", tmp_path / "a", "--frames", 8, expect=2).err
    assert "on 30 frames: those are left out" in cli(*export, "-o", tmp_path / "masks").err
    assert len([*(tmp_path / "masks").iterdir()]) == 10
    (listed,) = cli("objects", "list", followed.location, "--json").json["objects"]
    assert (listed["id"], listed["frames"], listed["stale"]) == (1, 10, 29)


@pytest.mark.verify
def test_the_trainer_trains_on_it(cli, followed, tmp_path):
    cli("objects", "edit", followed.location, 1, "--phrase", "a red car")
    export = ("objects", "export", followed.location, "--instancev", tmp_path / "set", "--json")
    settings = cli(*export, "--frames", 9).json["settings"]
    settings |= {"model_id_with_origin_paths": "tiny", "height": 64, "width": 96, "num_epochs": 2}
    settings |= {"output_path": tmp_path / "run", "backbone_steps": 2, "num_samples": 0}
    flags = [f"--{key}={value}" for key, value in settings.items()]
    trainer = [sys.executable, "-m", "workers.training.instancev.train"]
    done = subprocess.run([*trainer, *flags], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "on 5 clips" in done.stdout, done.stdout + done.stderr
    lines = (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()
    losses = [json.loads(line)["loss"] for line in lines if "loss" in line]
    assert losses and np.isfinite(losses).all() and [*(tmp_path / "run").glob("step-*")]


@given(st.integers(0, 10**6), st.sampled_from([1, 5, 9]))
def test_a_clip_holds_an_object_and_all_that_it_holds_are_known_throughout(seed, length):
    random = np.random.default_rng(seed)
    known = (random.random((3, 12)) < 0.8).repeat(5, axis=1)
    present = known & (random.random((3, 20)) < 0.4).repeat(3, axis=1)
    starts = clip_starts(known, present, length)
    assert starts == sorted(set(starts))
    for start in starts:
        there = present[:, start : start + length].any(axis=1)
        assert there.any() and known[there, start : start + length].sum() == there.sum() * length
