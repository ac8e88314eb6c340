"""The full recipe's path, on a tiny Wan pipeline in each of the publisher's layouts."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.training.helpers import sets, write_iground
from tests.training.tiny_wan import save_both
from workers.core.errors import UsageError, WeightsError
from workers.training.instancev import memory, sample
from workers.training.instancev.layouts import find_layout
from workers.training.instancev.pipeline import WanPipeline, to_signal
from workers.training.instancev.prepare import Preparation, prepare
from workers.training.instancev.preview import preview_sample

SMALL = {"height": 32, "width": 32, "num_frames": 5, "num_epochs": 2, "sample_steps": 2}
SMALL |= {"gradient_accumulation_steps": 1, "learning_rate": 0.01, "saug_scale": 1}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return save_both(tmp_path_factory.mktemp("wan"))


def test_both_layouts_prepare_encode_train_save_and_sample_alike(models, train, tmp_path):
    metadata = tmp_path / "metadata.jsonl"
    prepare(Preparation(**write_iground(tmp_path), output_metadata=metadata))
    weights = []
    for layout, model in models.items():
        output = tmp_path / layout
        places = {"dataset_base_path": tmp_path, "dataset_metadata_path": metadata}
        train(
            **SMALL, **places, output_path=output, model_id_with_origin_paths=model, num_samples=0
        )
        weights.append(load_file(output / "step-4.safetensors"))
        clip = output / "clip.mp4"
        asked = ["--sample_steps=2", "--saug_scale=1", f"--output={clip}"]
        sample.main([f"--checkpoint={output / 'step-4.safetensors'}", *asked])
        preview = preview_sample(clip)
        assert (preview.source.frames, preview.source.width) == (5, 32)
        assert preview.phrases == ("A person", "a dog")
    assert weights[0]["blocks.1.mv"].any()
    torch.testing.assert_close(*weights)


def test_encodings_equal_those_of_diffusers_own_pipeline(models):
    import diffusers

    layout = find_layout(models["diffusers"])
    vae, text = layout.vae(), layout.text_encoder(torch.float32)
    theirs = diffusers.WanPipeline(layout.tokenizer(), text, vae, scheduler=None)
    ours = WanPipeline(find_layout(models["original"]), torch.device("cpu"))
    for prompt in ("a  person &amp; a dog", "<extra_id_1>", ""):
        expected = theirs._get_t5_prompt_embeds(prompt, max_sequence_length=ours.text_positions)[0]
        encoding = ours.encode_text(prompt)
        torch.testing.assert_close(encoding, expected[: len(encoding)], rtol=1e-4, atol=1e-5)
        assert len(expected) == 512 and not expected[len(encoding) :].any()
    video = np.random.default_rng(0).integers(0, 256, (5, 16, 16, 3), np.uint8)
    mode = vae.encode(to_signal(video)[None]).latent_dist.mode()[0, 3]
    expected = (mode - vae.config.latents_mean[3]) / vae.config.latents_std[3]
    torch.testing.assert_close(ours.encode_video(video)[3], expected)


def test_a_bf16_backbone_trains_an_fp32_adapter(models, train, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    metadata = tmp_path / "metadata.jsonl"
    prepare(Preparation(**write_iground(tmp_path), output_metadata=metadata))
    model = train(
        **SMALL,
        dataset_base_path=tmp_path,
        dataset_metadata_path=metadata,
        output_path=tmp_path / "run",
        model_id_with_origin_paths=models["original"],
        use_gradient_checkpointing=True,
    )
    assert model.backbone.proj_out.weight.dtype == torch.bfloat16
    moved = model.adapter.stape.m
    assert moved.dtype == torch.float32 and moved.any() and moved.isfinite().all()
    assert (tmp_path / "run" / "samples" / "step-4-line-1.mp4").exists()


def test_a_pth_file_that_holds_code_is_never_run(models, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    original = models["original"].partition(":")[0]
    copy = shutil.copytree(original, tmp_path / "copy")
    torch.save({"weight": Trap()}, copy / "Wan2.1_VAE.pth")
    with pytest.raises(WeightsError, match="holds more than weights"):
        find_layout(models["original"].replace(original, str(copy))).vae()
    assert not (tmp_path / "ran").exists()


def test_weights_are_used_where_diffsynth_put_them(models, tmp_path):
    original = Path(models["original"].partition(":")[0])
    wan = shutil.copytree(original, tmp_path / "models" / "Wan-AI" / "Wan2.1-T2V-1.3B")
    converted = tmp_path / "models" / "DiffSynth-Studio" / "Wan-Series-Converted-Safetensors"
    converted.mkdir(parents=True)
    for file in wan.glob("*.pth"):
        save_file(torch.load(file), converted / f"{file.stem}.safetensors")
        file.unlink()
    expected = find_layout(str(original))
    named = f"{wan}:diffusion*,{converted}:*t5*,{converted}:Wan2.1_VAE.safetensors"
    spelled = models["original"].replace(str(original), str(wan))
    found = [find_layout(str(one)) for one in (tmp_path, tmp_path / "models", wan, named, spelled)]
    assert all(layout == found[0] for layout in found) and found[0].tokenizer()
    torch.testing.assert_close(found[0].vae().state_dict(), expected.vae().state_dict())
    torch.testing.assert_close(
        *(layout.text_encoder(torch.float32).state_dict() for layout in (found[0], expected))
    )


def test_what_cannot_fit_is_refused_before_any_encoding(models, train, tmp_path, monkeypatch):
    metadata = tmp_path / "metadata.jsonl"
    prepare(Preparation(**write_iground(tmp_path), output_metadata=metadata))
    monkeypatch.setattr(memory, "room_on", lambda *_: 100e6)
    with pytest.raises(UsageError, match="needs at least") as refusal:
        train(
            dataset_base_path=tmp_path,
            dataset_metadata_path=metadata,
            output_path=tmp_path / "run",
            model_id_with_origin_paths=models["diffusers"],
        )
    assert "use_gradient_checkpointing=true" in refusal.value.remedy
    assert not (tmp_path / "run" / "cache").exists()


def test_a_missing_part_is_named(models):
    with pytest.raises(WeightsError, match="holds the vae"):
        find_layout(models["original"].replace("Wan2.1_VAE", "other_vae"))


@pytest.mark.verify
def test_the_instancev_recipe_runs_from_annotations_to_a_sample(models, cli, tmp_path):
    settings = SMALL | write_iground(tmp_path) | {"gpus": "", "min_free_gb": 0}
    settings |= {"dataset_metadata_path": tmp_path / "metadata.jsonl"}
    settings |= {"model_id_with_origin_paths": models["original"]}
    run = cli("train", "start", "instancev", "--json", *sets(**settings)).json
    assert (run["state"], run["step"]) == ("finished", 4)
    cli("train", "sample", run["name"], *sets(line=2, sample_steps=2, saug_scale=2))
    clips = sorted(path.name for path in Path(run["folder"], "samples").glob("*.mp4"))
    assert clips == ["step-4-line-1.mp4", "step-4-line-2-saug-2-seed-0.mp4"]
