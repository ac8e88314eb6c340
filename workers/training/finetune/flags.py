"""The settings of the fine-tuning programs."""

from __future__ import annotations

from workers.training.instancev.flags import TRAIN_SHARED
from workers.training.settings import Setting

TRAINER, RECIPE = "finetune", "finetune-detector"
MY_LABELS = "@labels"
HEADS, EVERYTHING = "heads", "everything"

# fmt: off
_OUTPUT = Setting("output_path", "", "The run's folder.", path="folder", required=True)
_SEED = Setting("seed", 0, "Fixes the split and the order.", most=2**31)
_SKIP = Setting("skip_empty_classes", False, "Leave out classes that have no example to train on.",
                "Data")
DATA = (
    Setting("data", "", f"A COCO file, or {MY_LABELS} for your reviewed frames.", "Data",
            path="file", required=True),
    Setting("images", "", f"The COCO file's folder of images; with {MY_LABELS}, the footage.",
            "Data", path="folder", required=True),
    Setting("validation", "", "A COCO file to score on. Empty: some frames are held out.", "Data",
            path="file"),
    Setting("validation_images", "", "Its folder of images. Empty: the same folder.", "Data",
            path="folder"),
    Setting("validation_share", 0.2, "Of the frames, held out if there is no validation file.",
            "Data", most=0.5),
    _SKIP,
)
PREPARE = (*DATA, _SEED, _OUTPUT)
TRAIN = (
    Setting("model", "", "A preset, a hub id, or a transformers folder such as a checkpoint.",
            "Model", required=True),
    Setting("train", HEADS, "The heads take minutes on a CPU. Everything wants a GPU.", "Model",
            choices=(HEADS, EVERYTHING)),
    Setting("steps", 0, "In all, counting those before a resume. 0: by the number of frames."),
    Setting("batch_size", 8, "Frames in a step.", least=1, most=4096),
    Setting("learning_rate", 0.0, "It falls to 0 by the end. 0: the usual one for what is trained.",
            most=10),
    _SEED,
    Setting("save_steps", 0, "Steps between checkpoints, which are scored. 0: ten in all.",
            "Output"),
    Setting("keep_checkpoints", 3, "The newest to keep; older ones are deleted. 0: all.", "Output"),
    *(setting for setting in TRAIN_SHARED if "wandb" in setting.key),
    _SKIP, _OUTPUT,
    Setting("resume_from_checkpoint", "", "A checkpoint to continue from.", path="folder"),
)
# fmt: on
