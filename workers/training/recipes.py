"""Recipes: a kind of trainer and its settings, in TOML. Users save their own beside ours."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workers.core.errors import FramescopeError, InputError, UsageError
from workers.core.paths import RESOURCES, config_dir
from workers.core.progress import Notice, report
from workers.core.storage import require_version, write_bytes
from workers.core.text import file_stem, read_text
from workers.training.finetune import flags as finetune
from workers.training.instancev import flags
from workers.training.settings import Setting, Value, unknown_key

FORMAT_VERSION = 1
MAX_RECIPE_BYTES = 1 << 20


def _without(settings: Sequence[Setting], *keys: str) -> list[Setting]:
    return [setting for setting in settings if setting.key not in keys]


# fmt: off
_OUTPUT = Setting("output_path", "", "The run's folder. Empty: in Framescope's data folder.",
                  "Output", path="folder")
_DISK = Setting("min_free_gb", 0.1, "Refuse to start with less free space than this.", "Machine")
_GPUS = Setting("gpus", "", "CUDA_VISIBLE_DEVICES, such as 0 or 0,1. Empty: the CPU.", "Machine")
_ACCELERATE = (
    Setting("num_processes", 1, "Processes that train together; one for each GPU.", "Machine",
            least=1, most=256),
    Setting("mixed_precision", "no", "The adapter itself stays in fp32.", "Machine",
            choices=("no", "bf16", "fp16")),
    _DISK,
)
_ANY_GPUS = replace(_GPUS, help="CUDA_VISIBLE_DEVICES, such as 0 or 0,1. Empty: left as it is.")
_PLANNED = ("output_path", "resume_from_checkpoint", "cpu_processes")
TINY_FIXED = {
    "model_id_with_origin_paths": flags.TINY, "height": flags.TINY_SIZE, "width": flags.TINY_SIZE,
    "num_frames": flags.TINY_FRAMES,
}

TRAINERS: dict[str, Sequence[Setting]] = {
    "instancev": (
        *_without(flags.TRAIN[:2], *_PLANNED),
        *_without(flags.PREPARE, "output_metadata", "dataset_base_path"),
        _OUTPUT, *_without(flags.TRAIN[2:], *_PLANNED, "backbone_steps", "skip_memory_check"),
        _GPUS, *_ACCELERATE, flags.SKIP_MEMORY_CHECK,
    ),
    "instancev-tiny": (
        *_without(flags.SQUARES, "output_metadata"), _OUTPUT,
        *_without(flags.TRAIN[2:], *_PLANNED, *TINY_FIXED, "data_file_keys", "skip_memory_check"),
        _GPUS, *_ACCELERATE,
    ),
    "diffsynth": (
        Setting("checkout", "", "The root of your DiffSynth-Studio checkout. Other relative "
                "paths start there.", "Checkout", path="folder", required=True),
        Setting("python", "python", "The interpreter of its environment.", "Checkout", path="file"),
        *flags.TRAIN_SHARED[:2],
        *_without(flags.PREPARE_SHARED, "output_metadata", "dataset_base_path"), flags.REBUILD,
        _OUTPUT, *_without(flags.TRAIN_SHARED[2:], *_PLANNED),
        Setting("extra_arguments", "", "Added to the training script's, such as --lora_rank 32."),
        _ANY_GPUS, *_ACCELERATE,
    ),
    finetune.TRAINER: (
        *finetune.DATA, _OUTPUT, *_without(finetune.TRAIN, *_PLANNED, "skip_empty_classes"),
        replace(_GPUS, help="The GPU's number, such as 0. Empty: the CPU."), _DISK,
    ),
    "command": (
        Setting("command", "", "As you would type it in a shell.", "Command", required=True),
        Setting("directory", "", "Where it runs. Empty: the current folder; on a host, the "
                "login's.", "Command", path="folder"),
        Setting("resume_arguments", "", "Added on resume, such as --resume_from_checkpoint "
                "{checkpoint}.", "Command"),
        Setting("watch", "", "Where it writes TensorBoard events, CSV files or checkpoints. Empty: "
                "taken from --output_dir and the like.", "Command", path="folder"),
        replace(_OUTPUT, group="Command"), replace(_ANY_GPUS, group="Command"),
        replace(_DISK, group="Command"),
    ),
}
# fmt: on


@dataclass(frozen=True)
class Recipe:
    name: str
    trainer: str  # a key of TRAINERS
    values: Mapping[str, Value]  # one for each setting
    description: str = ""
    own: bool = False  # the user's

    @classmethod
    def of(cls, name: str, trainer: str) -> Recipe:
        return cls(name, trainer, {setting.key: setting.default for setting in TRAINERS[trainer]})

    @property
    def settings(self) -> dict[str, Setting]:
        return {setting.key: setting for setting in TRAINERS[self.trainer]}

    def changed(self, given: Mapping[str, object]) -> Recipe:
        known, values = self.settings, dict(self.values)
        for typed, value in given.items():
            key = typed.lstrip("-").replace("-", "_")
            if key not in known:
                raise UsageError(unknown_key(key, known))
            values[key] = known[key].read(value)
        return replace(self, values=values)


def recipes_dir() -> Path:
    return config_dir() / "recipes"


def _files() -> dict[str, Path]:
    shipped = sorted((RESOURCES / "recipes").glob("*.toml"), key=lambda file: file.stem)
    own = sorted(recipes_dir().glob("[!.]*.toml"))
    return {file.stem: file for file in (*shipped, *own)}


def list_recipes() -> list[Recipe]:
    """One that cannot be read is reported, and left out."""
    recipes = []
    for file in _files().values():
        try:
            recipes.append(read_recipe(file))
        except FramescopeError as error:
            report(Notice(str(error), failed=True))
    return recipes


def find_recipe(name: str) -> Recipe:
    """By its name, or the path of its file."""
    files = _files()
    for key in (name, file_stem(name)):
        if key in files:
            return read_recipe(files[key])
    if name.lower().endswith(".toml"):
        return read_recipe(Path(os.path.expanduser(name)))
    raise UsageError(
        f"There is no recipe named {name!r}.",
        f"Recipes: {', '.join(files)}. To run a command, put -- before it.",
    )


def read_recipe(path: Path) -> Recipe:
    text = read_text(path, MAX_RECIPE_BYTES)
    try:
        fields = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error

    def refusal(key: str, message: str) -> InputError:
        found = re.search(
            rf"(?m)^[ \t\[]*(?:settings\.)?[\"']?{re.escape(key)}[\"' \t]*[=\].]", text
        )
        line = f", line {text.count(chr(10), 0, found.start()) + 1}" if found else ""
        return InputError(f"{path}{line}: {message}")

    expected: dict[str, Any] = {"version": 1, "description": "", "trainer": "", "settings": {}}
    if isinstance(fields.get("version"), int):
        require_version(path, fields["version"], FORMAT_VERSION)
    for key, value in fields.items():
        if key not in expected:
            misplaced = any(key == one.key for group in TRAINERS.values() for one in group)
            raise refusal(
                key, f"Put {key} under [settings]." if misplaced else unknown_key(key, expected)
            )
        if not isinstance(value, type(expected[key])):
            forms = {"version": "a number, without quotes", "settings": "a table: [settings]"}
            raise refusal(key, f"{key} must be {forms.get(key, 'text in quotes')}.")
    fields = expected | fields
    if fields["trainer"] not in TRAINERS:
        raise refusal("trainer", f"trainer must be one of {', '.join(TRAINERS)}.")
    recipe = Recipe.of(path.stem, fields["trainer"])
    own = path.parent != RESOURCES / "recipes"
    if own:  # it starts from our recipe for its trainer
        shipped = map(read_recipe, (RESOURCES / "recipes").glob("*.toml"))
        recipe = recipe.changed(next(r for r in shipped if r.trainer == recipe.trainer).values)
    for key, value in fields["settings"].items():
        try:
            recipe = recipe.changed({key: value})
        except UsageError as error:
            raise refusal(key, error.message) from None
    return replace(recipe, description=fields["description"], own=own)


def save_recipe(recipe: Recipe, name: str) -> Path:
    import tomli_w

    stem = file_stem(name)
    if not name.strip() or (RESOURCES / "recipes" / f"{stem}.toml").exists():
        raise UsageError(f"{name!r} cannot name a recipe of yours.", "Choose another name.")
    path = recipes_dir() / f"{stem}.toml"
    fields = {
        "version": FORMAT_VERSION,
        "description": recipe.description if recipe.own else f"Saved from {recipe.name}.",
        "trainer": recipe.trainer,
        "settings": dict(recipe.values),
    }
    write_bytes(path, tomli_w.dumps(fields).encode())
    return path
