"""What the first release wrote must stay readable."""

import shutil

import torch

from tests.support import REPOSITORY
from tests.training.helpers import write_clip
from workers.training import launch, recipes, runs
from workers.training.instancev import checkpoint
from workers.training.instancev.loop import Position
from workers.training.instancev.masks import boxes_at
from workers.training.instancev.metadata import read_rows
from workers.training.instancev.preview import preview_sample

SAMPLES = REPOSITORY / "tests" / "samples" / "training-v1"


def test_runs_are_listed_and_resumed(cli):
    shutil.copytree(SAMPLES / "runs", runs.runs_dir())
    far, fit = cli("train", "list", "--json").json
    assert (far["host"], far["folder"]) == ("lab", "/srv/runs/far")
    assert (fit["state"], fit["step"], fit["total_steps"], fit["loss"]) == ("stopped", 8, 16, 0.25)
    assert "\nfit\n" in cli("train", "resume", "fit").out


def test_a_run_of_version_2_has_its_attempts(cli):
    shutil.copytree(SAMPLES.with_name("training-v2") / "runs", runs.runs_dir())
    (fit,) = cli("train", "list", "--json").json
    assert (fit["state"], fit["step"], fit["metrics"]) == ("finished", 1, {"loss": 0.125})


def test_a_resumed_run_of_version_1_keeps_all_its_checkpoints():
    record = {"recipe": "instancev", "trainer": "instancev", "settings": {"num_frames": 17}}
    assert launch.recipe_of(runs.Standing(record=record)).values["keep_checkpoints"] == 0
    assert recipes.find_recipe("instancev").values["keep_checkpoints"] == 3


def test_a_recipe_and_metadata_are_read():
    assert recipes.read_recipe(SAMPLES / "recipe.toml").values["num_frames"] == 17
    (row,) = read_rows(SAMPLES / "data" / "metadata.jsonl")
    assert (row.start, row.instances[0].masks) == (3, {6: "masks/6.png"})
    assert boxes_at(row.instances[0], 1) == [(2, 0, 10, 8)]


def test_a_checkpoint_is_loaded():
    adapter, path = torch.nn.Module(), SAMPLES / "step-4.safetensors"
    adapter.mv = torch.nn.Parameter(torch.zeros(2))
    checkpoint.load_weights(path, adapter)
    assert adapter.mv.tolist() == [1, 2]
    assert Position(**checkpoint.load_state(path)["position"]).step == 4


def test_a_samples_instances_are_drawn(tmp_path):
    shutil.copy(SAMPLES / "step-4-line-1.instances.json", tmp_path)
    write_clip(tmp_path / "step-4-line-1.mp4", 5, (32, 16))
    preview = preview_sample(tmp_path / "step-4-line-1.mp4")
    assert [preview.draw(frame).marks[0].box[0] for frame in range(5)] == [0, 16, 16, 16, 16]
