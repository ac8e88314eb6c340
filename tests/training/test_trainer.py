"""The trainer, run in this process on the tiny model."""

import json
import os
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.support import REPOSITORY
from workers.core.errors import InputError
from workers.core.progress import listening
from workers.training.instancev import checkpoint, encoded, loop, placement, sample, squares, tiny
from workers.training.instancev.flow import flow_loss
from workers.training.instancev.preview import preview_sample
from workers.training.node.folder import list_checkpoints
from workers.training.reading.formats import Events, JsonLines
from workers.training.reading.series import Metrics
from workers.training.recipes import TINY_FIXED


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("squares")
    squares.write_dataset(folder / "metadata.jsonl", 5)
    return folder


@pytest.fixture
def run(train, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "HELD_OUT_SCENES", 1)
    usual = TINY_FIXED | {
        "dataset_base_path": dataset,
        "dataset_metadata_path": dataset / "metadata.jsonl",
        "cache_path": dataset / "cache",
        "learning_rate": 0.01,
        "num_epochs": 2,
        "gradient_accumulation_steps": 2,
        "saug_drop_prob": 0.3,
        "backbone_steps": 1,
        "num_samples": 0,
        "sample_steps": 1,
        "cfg_scale": 1,
    }
    return lambda name="run", **values: train(**usual | {"output_path": tmp_path / name} | values)


def parsed(kind, *paths):
    metrics = Metrics()
    for path in paths:
        kind(metrics).feed(path.read_bytes())
    return metrics


def names(folder):
    return [Path(found["path"]).stem for found in list_checkpoints([str(folder)], [])]


def test_training_changes_the_adapter_alone_and_logs_it(run, tmp_path):
    model = run(save_steps=4, use_gradient_checkpointing=True)
    folder = tmp_path / "run"
    frozen = load_file(folder / tiny.BACKBONE_FILE)
    torch.testing.assert_close(model.backbone.state_dict(), frozen, rtol=0, atol=0)
    assert names(folder) == ["step-4", "step-8", "step-10"]
    weights = load_file(folder / "step-10.safetensors")
    assert weights["blocks.0.mv"].any() and weights["stape.m"].any()
    assert {key.split(".")[2] for key in weights if "blocks" in key} == {"mv", "imca", "norm_imca"}
    ours = parsed(JsonLines, folder / "metrics.jsonl")
    board = parsed(Events, *(folder / "tensorboard").iterdir())
    assert ours.total == 10
    assert ours.series["loss"].curve().steps.tolist() == [2, 4, 5, 7, 9, 10]
    assert board.series["loss"].curve().mean == pytest.approx(ours.series["loss"].curve().mean)


@pytest.mark.parametrize("step", [3, 5], ids=["mid-accumulation", "between epochs"])
def test_resuming_gives_the_weights_of_an_unbroken_run(run, tmp_path, step):
    unbroken = run(save_steps=step).adapter.state_dict()
    start = tmp_path / "run" / f"step-{step}.safetensors"
    resumed = run(save_steps=step, resume_from_checkpoint=start).adapter.state_dict()
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    metrics = parsed(JsonLines, tmp_path / "run" / "metrics.jsonl")
    assert list(metrics.restarts) == [step]
    assert metrics.series["loss"].curve().steps.tolist() == [2, 4, 5, 7, 9, 10]
    assert metrics.series["loss"].abandoned[0].steps[-1] == 10


def test_accumulation_equals_a_larger_batch(run):
    data = {"dataset_repeat": 2, "num_epochs": 1, "learning_rate": 1e-3}
    accumulated = run("a", gradient_accumulation_steps=5, **data).adapter.blocks[0].mv
    batched = run("b", gradient_accumulation_steps=1, batch_size=5, **data).adapter.blocks[0].mv
    torch.testing.assert_close(accumulated, batched, rtol=1e-2, atol=2e-5)


def test_without_save_steps_there_is_a_checkpoint_for_each_epoch(run, tmp_path):
    run(save_steps=0, remove_prefix_in_ckpt="")
    assert names(tmp_path / "run") == ["epoch-0", "epoch-1"]
    assert "pipe.dit.blocks.0.mv" in load_file(tmp_path / "run" / "epoch-1.safetensors")


@pytest.mark.parametrize("dies_at", [1, 2], ids=["before the state", "before the weights"])
def test_a_death_in_mid_save_leaves_nothing_that_resume_would_pick(
    run, tmp_path, monkeypatch, dies_at
):
    model = run(save_steps=5)
    path, renames = tmp_path / "run" / "step-10.safetensors", []

    def rename(source, target):
        renames.append(target)
        if len(renames) == dies_at:
            raise KeyboardInterrupt
        os.replace(source, target)

    monkeypatch.setattr(Path, "replace", rename)
    monkeypatch.setattr(Path, "unlink", lambda p, **_: p == path and os.unlink(p))  # no tidying up
    with pytest.raises(KeyboardInterrupt):
        checkpoint.save_checkpoint(path, model.adapter, checkpoint.read_settings(path), {})
    assert names(tmp_path / "run") == ["step-5"]


def test_only_checkpoints_saved_under_a_limit_are_pruned_and_never_the_last(run, tmp_path):
    folder = tmp_path / "run"
    folder.mkdir()
    for old in (REPOSITORY / "tests" / "samples" / "training-v1").glob("step-4.s*"):
        shutil.copy(old, folder / f"step-1{old.suffix}")
    run(save_steps=2, keep_checkpoints=2)
    assert names(folder) == ["step-1", "step-8", "step-10"]
    assert {path.stem for path in folder.glob("*.state")} == set(names(folder))
    # The last that was saved stays, though an abandoned one has a higher number.
    assert checkpoint.prune(folder / "step-8.safetensors", 1) == [folder / "step-10.safetensors"]


def test_a_run_that_diverged_keeps_its_good_checkpoints(run, tmp_path, monkeypatch):
    losses = iter([1] * 5 + [np.nan] * 5)
    monkeypatch.setattr(loop, "flow_loss", lambda *given: flow_loss(*given) * next(losses))
    run(save_steps=5, keep_checkpoints=1)
    assert names(tmp_path / "run") == ["step-5", "step-10"]


def test_mixed_precision_keeps_the_adapter_in_fp32(run, tmp_path, monkeypatch):
    exact = run("exact", num_epochs=1).adapter.blocks[0].mv
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    model = run(num_epochs=1)
    assert {parameter.dtype for parameter in model.adapter.parameters()} == {torch.float32}
    mixed = model.adapter.blocks[0].mv
    assert not torch.equal(mixed, exact)
    assert torch.cosine_similarity(mixed, exact, dim=0) > 0.9


def test_wandb_gets_the_metrics_offline(run, tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    for key in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(key, str(tmp_path))
    try:
        run(num_epochs=1, use_wandb=True, wandb_project="squares", wandb_run_name="first-try")
    finally:
        wandb.teardown()
    (record,) = (tmp_path / "run" / "wandb").glob("offline-run-*/*.wandb")
    assert all(word in record.read_bytes() for word in (b"squares", b"first-try", b"placement"))


def test_bad_rows_are_named_and_the_others_go_on(run, dataset, tmp_path, capfd):
    good = [json.loads(line) for line in (dataset / "metadata.jsonl").read_text().splitlines()]
    masked = good[3] | {"instances": [{"phrase": "a cat", "masks": {"0": "gone.png"}}]}
    rows = [good[0], good[1] | {"video": "gone.mp4"}, good[2] | {"start": 3}, masked, {"video": 1}]
    metadata = tmp_path / "metadata.jsonl"
    metadata.write_text("\n".join(map(json.dumps, rows)))
    with listening(lambda event: print(getattr(event, "text", ""))):
        run(dataset_metadata_path=metadata)
    log = capfd.readouterr().out
    assert f"{metadata}, line 2: The clip {dataset / 'gone.mp4'} is missing" in log
    assert "line 3: " in log and "has 6 frames, and num_frames is 9" in log
    assert "line 4: Cannot read the mask" in log
    assert "line 5: no 'instances'" in log
    assert names(tmp_path / "run") == ["step-2"]


def test_a_missing_or_foreign_checkpoint_is_refused(run, tmp_path):
    with pytest.raises(InputError, match="is missing"):
        run(resume_from_checkpoint=tmp_path / "step-1.safetensors")
    (tmp_path / "step-1.safetensors").write_bytes(b"\0" * 20)
    with pytest.raises(InputError, match="not a complete checkpoint"):
        run(resume_from_checkpoint=tmp_path / "step-1.safetensors")


def test_a_dropped_sample_keeps_its_masks_and_loses_its_phrases():
    pipeline = tiny.TinyPipeline(Path())
    blank = [pipeline.encode_text(f"<extra_id_{index}>") for index in range(3)]
    phrases = [pipeline.encode_text(text) for text in ("a red square", "a dog")]
    mask = torch.tensor([[True, False], [False, True], [False, False]])
    one = encoded.Encoded(torch.zeros(1), phrases[0], phrases, mask)
    batch = encoded.Blanks(blank[0], blank, 12).batch([one, one], [False, True], "cpu")
    assert torch.equal(batch.instances.text[0], torch.cat(phrases))
    assert torch.equal(batch.instances.text[1, :4], torch.cat(blank[:2]))
    assert batch.instances.mask[1].int().tolist() == [
        [1, 1, 0, 0, 0, 0, 0],
        [0, 0, 1, 1, 0, 0, 0],
        [0] * 7,
    ]
    assert batch.prompt.shape[1] == 12 and not batch.prompt[:, 4:].any()


def test_sampling_works_from_a_moved_checkpoint_with_new_phrases(run, tmp_path):
    run(num_epochs=1)
    moved = Path(shutil.move(tmp_path / "run", tmp_path / "moved"))
    count = len(next(islice(squares.scenes(held_out=False), 1, 2)))
    clips = []
    for scale, suffix in (("0", ""), ("20", ""), ("0", "-2")):  # none replaces an earlier one
        asked = ["--line", "2", "--phrases", ";".join(["a cat"] * count), "--saug_scale", scale]
        sample.main(["--checkpoint", str(moved / "step-5.safetensors"), "--sample_steps=2", *asked])
        clips.append(moved / "samples" / f"step-5-line-2-saug-{scale}-seed-0{suffix}.mp4")
    assert clips[2].read_bytes() == clips[0].read_bytes() != clips[1].read_bytes()
    preview = preview_sample(clips[0])
    assert (preview.source.frames, preview.phrases) == (9, ("a cat",) * count)


def test_the_judge_sees_new_layouts_and_wants_the_right_colour_in_the_right_place():
    def layouts(held_out):
        found = islice(squares.scenes(held_out=held_out), 48 if held_out else 192)
        return {frozenset((square.side, square.path) for square in scene) for scene in found}

    assert not layouts(True) & layouts(False)
    scene = next(squares.scenes(held_out=True))
    video = squares.draw(scene)
    assert all(placement.is_placed(video, square) for square in scene)
    recoloured = squares.Square(scene[1].colour, scene[0].side, scene[0].path)
    assert not placement.is_placed(video, recoloured)
    video[-1] = np.array(squares.BACKGROUND)
    assert not placement.is_placed(video, scene[0])
