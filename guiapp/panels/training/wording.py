"""A run's state, figures and settings, in few words."""

from __future__ import annotations

from workers.core.text import duration
from workers.training.reading.watcher import Snapshot

# State: its icon, and its tint, which is also a label's role.
STATES = {
    "running": ("play-circle-outline", "accent"),
    "finished": ("check-circle-outline", "good"),
    "failed": ("alert-circle-outline", "bad"),
    "stopped": ("stop-circle-outline", "muted"),
    "lost": ("help-circle-outline", "warning"),
    "quiet": ("eye-outline", "muted"),
    "unreachable": ("lan-disconnect", "warning"),
    "": ("timer-sand", "muted"),
}
# Of the settings whose keys do not read well as they are.
_LABELS = {
    "cache_path": "Cache folder",
    "cfg_scale": "Prompt guidance",
    "clips_dir": "Clips folder",
    "data": "Labels",
    "data_file_keys": "Clip key",
    "dataset_base_path": "Dataset folder",
    "dataset_metadata_path": "Metadata file",
    "dataset_repeat": "Repeats",
    "gpus": "GPUs",
    "gradient_accumulation_steps": "Accumulated batches",
    "iground_jsonl": "iGround annotations",
    "keep_checkpoints": "Checkpoints to keep",
    "mask_root_dir": "Masks folder",
    "max_instances": "Most instances",
    "min_free_gb": "Free disk (GB)",
    "min_instances": "Fewest instances",
    "model_id_with_origin_paths": "Model",
    "num_epochs": "Epochs",
    "num_frames": "Frames",
    "num_processes": "Processes",
    "num_samples": "Sample clips",
    "output_path": "Output folder",
    "remove_prefix_in_ckpt": "Prefix to remove",
    "saug_drop_prob": "SAUG drop share",
    "saug_scale": "SAUG guidance",
    "save_steps": "Save every",
    "skip_empty_classes": "Empty classes",
    "use_gradient_checkpointing": "Gradient checkpointing",
    "use_wandb": "Weights & Biases",
    "validation": "Validation labels",
    "wandb_project": "W&B project",
    "wandb_run_name": "W&B run name",
    "watch": "Folder to watch",
}


def label_of(key: str) -> str:
    return _LABELS.get(key) or key.replace("_", " ").capitalize()


def state_of(snapshot: Snapshot | None) -> str:
    """An attached run has no supervisor to lose: we know only that its files stand still."""
    if snapshot is None:
        return ""
    if snapshot.problem is not None and snapshot.run.host:
        return "unreachable"
    state = snapshot.standing.state
    return "quiet" if snapshot.run.attached and state == "lost" else state


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.{int(size < 1e7)}f} MB"


def step_text(snapshot: Snapshot) -> str:
    return snapshot.position and f"{snapshot.unit} {snapshot.position}"


def progress_text(snapshot: Snapshot) -> str:
    standing, rate = snapshot.standing, snapshot.rate
    parts = [step_text(snapshot)]
    if standing.state == "running":
        if standing.stage not in ("Running", "Training"):  # the state beside it says as much
            parts.insert(0, standing.stage)
        if rate:
            quick = f"{rate:,.{int(rate < 100)}f} {snapshot.unit}s/s"
            parts.append(quick if rate >= 1 else f"{1 / rate:.1f} s/{snapshot.unit}")
        if snapshot.seconds_left is not None:
            parts.append(f"{duration(snapshot.seconds_left)} left")
    elif standing.seconds:
        parts.append(f"after {duration(standing.seconds)}")
    if snapshot.unread > 1e6:
        parts.append(f"{size_text(snapshot.unread)} still to read")
    return " · ".join(filter(None, parts))


def usage_text(snapshot: Snapshot) -> tuple[str, str]:
    """A short line, and the details."""
    usage = snapshot.standing.usage
    if not usage:
        return "", ""
    parts = [f"CPU {usage['cpu_percent']:.0f}%", size_text(usage["memory"])]
    details = ["CPU (100% is one core) and resident memory of the run's processes"]
    gpus = [gpu for gpu in usage["gpus"] if None not in gpu.values()]
    if gpus:
        percent = sum(gpu["percent"] for gpu in gpus) / len(gpus)
        used, total = (sum(gpu[key] for gpu in gpus) / 1024 for key in ("used_mb", "total_mb"))
        parts.append(f"GPU {percent:.0f}%, {used:.0f}/{total:.0f} GiB")
        details += [
            "GPU {index}, {name}: {percent}%, {used_mb:,} of {total_mb:,} MiB".format(**gpu)
            for gpu in gpus
        ]
    return " · ".join(parts), "\n".join(details)
