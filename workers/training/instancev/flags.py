"""The settings of the trainer's programs. `*_SHARED` are DiffSynth-Studio's too."""

from __future__ import annotations

from workers.training.settings import Setting

TINY = "tiny"  # as a model: the small one that `tiny.py` trains from nothing
TINY_SIZE, TINY_FRAMES = 64, 9
WAN_REPO = "Wan-AI/Wan2.1-T2V-1.3B"
WAN_ORIGINAL = ",".join(
    f"{WAN_REPO}:{pattern}"
    for pattern in (
        "diffusion_pytorch_model*.safetensors",
        "models_t5_umt5-xxl-enc-bf16.pth",
        "Wan2.1_VAE.pth",
    )
)
MASK_PATTERN = "{video_id}_{clip_id}/{instance}/{frame:05d}.png"
MAX_INSTANCES = 100  # T5 has this many <extra_id_i>

_BASE = Setting(
    "dataset_base_path", "", "The folder that the metadata's paths start from.", "Data",
    path="folder", required=True,
)  # fmt: skip

# fmt: off
PREPARE_SHARED = (
    Setting("iground_jsonl", "", "iGround annotations. Empty: the metadata is ready.", "Data",
            path="file"),
    Setting("clips_dir", "", "The folder of clips.", "Data", path="folder"),
    Setting("mask_root_dir", "", "The folder of instance masks. Empty: use boxes.", "Data",
            path="folder"),
    Setting("output_metadata", "", "The metadata file to write.", "Data", required=True),
    _BASE,
    Setting("min_instances", 1, "Drop clips with fewer instances.", "Data",
            least=1, most=MAX_INSTANCES),
    Setting("max_instances", 5, "Drop clips with more instances.", "Data",
            least=1, most=MAX_INSTANCES),
)
REBUILD = Setting("rebuild", False, "Prepare the metadata again, even if it is there.", "Data")
PREPARE = (
    *PREPARE_SHARED,
    Setting("mask_pattern", MASK_PATTERN,
            "A mask's path in the folder of masks. Fields: video_id, clip_id, clip, phrase, "
            "instance, frame, video_frame, entry.", "Data"),
    REBUILD,
)
SQUARES = (
    Setting("output_metadata", "", "The metadata file; the clips go beside it.", required=True),
    Setting("clips", 192, "Synthetic clips to train on.", "Data", least=1, most=100_000),
)

TRAIN_SHARED = (
    _BASE,
    Setting("dataset_metadata_path", "", "The prepared JSONL metadata.", "Data",
            path="file", required=True),
    Setting("output_path", "", "The run's folder. Empty: in Framescope's data folder.", "Output",
            path="folder", required=True),
    Setting("data_file_keys", "video", "The metadata key that names the clip.", "Data"),
    Setting("dataset_repeat", 1, "Passes over the data in one epoch.", "Data",
            least=1, most=1e6),
    Setting("height", 480, "In pixels; a multiple of 16.", "Model",
            least=16, most=4096, stride=16),
    Setting("width", 832, "In pixels; a multiple of 16.", "Model", least=16, most=4096, stride=16),
    Setting("num_frames", 81, "Frames in a sample; 4n+1.", "Model", least=1, most=1001, stride=4),
    Setting("model_id_with_origin_paths", WAN_ORIGINAL,
            "repo:pattern,... of the original files, a Diffusers id, or a folder.", "Model"),
    Setting("learning_rate", 1e-4, "AdamW's constant rate.", least=1e-12, most=10),
    Setting("num_epochs", 5, "Epochs in all, counting those before a resume.", least=1),
    Setting("gradient_accumulation_steps", 4, "Batches in one optimiser step.", least=1),
    Setting("save_steps", 500, "Samples between checkpoints. 0: one for each epoch.", "Output"),
    Setting("saug_drop_prob", 0.1, "The share of samples trained without phrases.", most=1),
    Setting("saug_scale", 0.0, "The strength of SAUG guidance in samples.", "Output", most=100),
    Setting("trainable_models", "dit", "dit means the adapter.", "Model", choices=("dit",)),
    Setting("task", "sft", "Supervised fine-tuning.", choices=("sft",)),
    Setting("remove_prefix_in_ckpt", "pipe.dit.", "Taken off the names in a checkpoint.", "Output"),
    Setting("use_gradient_checkpointing", False, "Recompute activations, to save memory."),
    Setting("resume_from_checkpoint", "", "A checkpoint to continue from."),
    Setting("use_wandb", False, "Log to Weights & Biases too.", "Output"),
    Setting("wandb_project", "", "The Weights & Biases project.", "Output"),
    Setting("wandb_run_name", "", "The Weights & Biases run's name.", "Output"),
)
_SAMPLING = (
    Setting("sample_steps", 30, "Denoising steps of a sample.", "Output", least=1, most=1000),
    Setting("cfg_scale", 5.0, "Guidance by the prompt in samples. 1: none.", "Output", most=100),
)
SKIP_MEMORY_CHECK = Setting(
    "skip_memory_check", False, "Start even if the estimate says that it cannot fit.", "Machine"
)
TRAIN = (
    *TRAIN_SHARED,
    Setting("batch_size", 1, "Samples that one process takes at a time.", least=1, most=4096),
    Setting("cache_path", "", "Cached latents and text. Empty: in the run's folder.", "Data",
            path="folder"),
    Setting("keep_checkpoints", 0, "The newest to keep; older ones are deleted. 0: all.", "Output"),
    SKIP_MEMORY_CHECK,
    Setting("num_samples", 1, "Clips to sample at each checkpoint.", "Output", most=64),
    *_SAMPLING,
    Setting("seed", 0, "Fixes the order, the noise and the adapter's start.", most=2**31),
    Setting("backbone_steps", 500, "For the tiny model: steps that train its backbone first.",
            "Model", least=1),
    Setting("cpu_processes", 1, "Train in this many processes on the CPU.", least=1, most=256),
)
SAMPLE = (
    Setting("checkpoint", "", "The adapter's .safetensors file.", path="file", required=True),
    Setting("line", 0, "The metadata line that gives the masks and phrases. 0: the first."),
    Setting("prompt", "", "Replaces the line's prompt."),
    Setting("phrases", "", "Replace the line's phrases; separated by semicolons."),
    Setting("saug_scale", 0.0, "The strength of SAUG guidance.", most=100),
    *_SAMPLING,
    Setting("seed", 0, "Fixes the noise.", most=2**31),
    Setting("output", "", "The clip to write. Empty: in samples/, beside the checkpoint."),
)
# fmt: on


def video_key(data_file_keys: str) -> str:
    """The metadata key that names the clip: DiffSynth-Studio takes a list, with that one first."""
    return data_file_keys.split(",")[0].strip()
