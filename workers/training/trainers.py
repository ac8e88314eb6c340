"""For each kind of trainer: the commands that a recipe comes to, and the checks before launch."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from workers.core.errors import UsageError
from workers.training.instancev import flags
from workers.training.machines import Machine
from workers.training.recipes import TINY_FIXED, Recipe
from workers.training.settings import Setting, Value, as_flags

DIFFSYNTH_SCRIPTS = "examples/wanvideo/model_training"
_PROGRAMS = "workers.training.instancev"
_TRAINER_MODULES = (
    "accelerate av diffusers filelock ftfy PIL platformdirs safetensors tensorboard torch "
    "transformers"
)
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*"|\\.""", re.DOTALL)
_NEEDS_SHELL = re.compile(r"[|&;<>$`*?(){}~#\n]|^\w+=|^(source|\.|cd|exec|export) ")
_OUTPUT_FLAG = re.compile(r"--(?:out(?:put)?|log(?:ging)?|save|work)[_-]?(?:dir|path|folder)")


class PlanDraft:
    """A launch plan in the making. `problems` maps a setting, or "", to what is wrong with it."""

    def __init__(self, recipe: Recipe, machine: Machine) -> None:
        self.recipe, self.machine = recipe, machine
        self.values: dict[str, Any] = dict(recipe.values)
        self.problems: dict[str, str] = {}
        self.notes: list[str] = []
        self.stages: list[dict[str, Any]] = []
        self.environment: dict[str, str] = {}
        self.path_first = ""
        self.watch: list[str] = []
        self.data: dict[str, str] = {}  # where our trainer's metadata is, for the viewer
        self.directory = ""
        for setting in recipe.settings.values():
            if setting.required and not self.values[setting.key]:
                self.problems[setting.key] = f"{setting.key} is required."
        self._resolve_paths()

    @property
    def where(self) -> str:
        return f" on {self.machine.host}" if self.machine.host else ""

    def examine(self, path: str) -> dict[str, Any]:
        return self.machine.ask("examine", path=path, base=self.values.get("checkout", ""))

    def require(self, key: str, kind: str) -> bool:
        """Whether the setting names a file or folder that is there."""
        path = self.values[key]
        if path and self.examine(path)["kind"] == kind:
            return True
        problem = (
            f"{key}: there is no {kind} {path}{self.where}." if path else f"{key} is required."
        )
        self.problems.setdefault(key, problem)
        return False

    def add_stage(self, label: str, *command: str) -> None:
        self.stages.append({"label": label, "command": list(command)})

    def flags(self, settings: Sequence[Setting], **more: Value) -> list[str]:
        values = {setting.key: setting.default for setting in settings} | self.values | more
        return as_flags(settings, values)

    def complete(self, folder: str, checkpoint: str) -> None:
        """Add the stages of a run in `folder`, and check all that they need."""
        self.check_gpus()
        place = self.examine(folder)
        if place["kind"] == "file" or not place["writable"]:
            self.problems["output_path"] = (
                f"Cannot write in {folder}{self.where}. Set output_path to another folder."
            )
        elif place["free"] < self.values["min_free_gb"] * 1e9:
            self.problems["min_free_gb"] = (
                f"{folder}{self.where} has {place['free'] / 1e9:,.2f} GB free, and min_free_gb is "
                f"{self.values['min_free_gb']:g}. Free some space, set output_path to a folder on "
                "another disk, or lower min_free_gb."
            )
        if self.values.get("min_instances", 0) > self.values.get("max_instances", 0):
            self.problems["min_instances"] = "min_instances is above max_instances."
        _BUILDERS[self.recipe.trainer](self, folder, checkpoint)

    def _resolve_paths(self) -> None:
        if self.values.get("checkout"):
            found = self.machine.ask("examine", path=self.values["checkout"])
            self.values["checkout"] = found["path"]
        for key, setting in self.recipe.settings.items():
            if setting.path and self.values[key] and key not in ("python", "watch"):
                self.values[key] = self.examine(self.values[key])["path"]

    def check_gpus(self) -> None:
        wanted = [name.strip() for name in self.values["gpus"].split(",") if name.strip()]
        if not wanted:
            return
        self.environment["CUDA_VISIBLE_DEVICES"] = ",".join(wanted)
        found = self.machine.ask("list_gpus")
        absent = [n for n in wanted if not any(n in (gpu["index"], gpu["uuid"]) for gpu in found)]
        if not found and self.machine.ask("which", program="rocm-smi", base=""):
            self.notes.append("AMD's GPUs are not checked.")
        elif absent:
            listed = ", ".join(f"{gpu['index']} ({gpu['name']})" for gpu in found)
            advice = f"It has {listed}." if found else "Choose a host that has one, or clear gpus."
            self.problems["gpus"] = f"There is no GPU {absent[0]}{self.where or ' here'}. {advice}"
        elif len(set(wanted)) < self.values.get("num_processes", 1):
            self.problems["num_processes"] = "num_processes is above the number of GPUs in gpus."
        for gpu in found:
            if gpu["index"] in wanted and (gpu["used_mb"] or 0) * 2 > (gpu["total_mb"] or 0):
                self.notes.append(f"Over half of GPU {gpu['index']}'s memory is in use already.")


def _our_python(draft: PlanDraft, folder: str) -> list[str]:
    """The start of a command that runs one of our programs."""
    modules = _TRAINER_MODULES.split() + ["wandb"] * bool(draft.values.get("use_wandb"))
    facts = draft.machine.ask("survey", modules=modules)
    if facts["version"] < [3, 11]:
        draft.problems[""] = f"Our trainer needs Python 3.11 or later{draft.where}."
    elif facts["missing"]:
        missing = ", ".join(facts["missing"])
        draft.problems[""] = f"{facts['python']}{draft.where} lacks {missing}. Install that first."
    draft.directory = folder
    draft.environment["PYTHONSAFEPATH"] = "1"  # `python -P`, for the processes of accelerate
    draft.environment.setdefault("CUDA_VISIBLE_DEVICES", "")
    if draft.machine.host:
        draft.environment["PYTHONPATH"] = draft.machine.code_root()
    return [facts["python"], "-P", "-m"]


def _add_training(draft: PlanDraft, python: list[str], **more: Value) -> None:
    given: dict[str, Any] = draft.values | more
    draft.data = {
        "metadata": given["dataset_metadata_path"],
        "base": given["dataset_base_path"],
        "key": flags.video_key(given.get("data_file_keys", "video")),
    }
    count, precision = draft.values["num_processes"], draft.values["mixed_precision"]
    if not draft.environment["CUDA_VISIBLE_DEVICES"]:
        devices, more["cpu_processes"] = ["--cpu", "--num_processes", "1"], count
        if precision == "fp16":
            draft.problems["mixed_precision"] = "fp16 needs a GPU. Choose bf16 or no."
    else:
        several = ["--multi_gpu", "--main_process_port", "0"] if count > 1 else []
        devices = [*several, "--num_processes", str(count)]
    draft.add_stage(
        "Training",
        *python,
        *("accelerate.commands.launch", "--quiet", *devices, "--num_machines", "1"),
        *(f"--mixed_precision={precision}", "--dynamo_backend=no"),
        *("--module", f"{_PROGRAMS}.train", *draft.flags(flags.TRAIN, **more)),
    )


def _check_annotations(draft: PlanDraft) -> None:
    draft.require("iground_jsonl", "file")
    draft.require("clips_dir", "folder")
    if draft.values["mask_root_dir"]:
        draft.require("mask_root_dir", "folder")
    metadata = draft.values["dataset_metadata_path"]
    if metadata and not draft.examine(str(PurePath(metadata).parent))["writable"]:
        draft.problems["dataset_metadata_path"] = f"Cannot write {metadata}{draft.where}."


def _check_model(draft: PlanDraft) -> None:
    """Local folders become absolute. Whatever else looks like a hub id is left to the hub."""
    key, items = "model_id_with_origin_paths", []
    for item in draft.values[key].split(","):
        repo, colon, pattern = item.strip().rpartition(":")
        if not colon or pattern.startswith(("\\", "/")):
            repo, colon, pattern = item.strip(), "", ""
        found = draft.examine(repo)
        if repo and found["kind"] == "folder":
            repo = found["path"]
        elif not re.fullmatch(r"\w[\w.-]*/[\w.-]+", repo):
            draft.problems[key] = f"{repo!r} is neither a folder{draft.where} nor a hub id."
        items.append(repo + colon + pattern)
    draft.values[key] = ",".join(items)


def _instancev(draft: PlanDraft, folder: str, checkpoint: str) -> None:
    from workers.training.instancev.iground import check_mask_pattern

    python, metadata = _our_python(draft, folder), draft.values["dataset_metadata_path"]
    draft.require("dataset_base_path", "folder")
    _check_model(draft)
    if draft.values["iground_jsonl"]:
        _check_annotations(draft)
        try:
            check_mask_pattern(draft.values["mask_pattern"])
        except UsageError as error:
            draft.problems["mask_pattern"] = f"{error.message} {error.remedy}"
        preparation = draft.flags(flags.PREPARE, output_metadata=metadata)
        draft.add_stage("Preparing", *python, f"{_PROGRAMS}.prepare", *preparation)
    else:
        draft.require("dataset_metadata_path", "file")
    _add_training(draft, python, output_path=folder, resume_from_checkpoint=checkpoint)


def _tiny(draft: PlanDraft, folder: str, checkpoint: str) -> None:
    python, metadata = _our_python(draft, folder), f"{folder}/data/metadata.jsonl"
    drawing = draft.flags(flags.SQUARES, output_metadata=metadata)
    draft.add_stage("Drawing clips", *python, f"{_PROGRAMS}.squares", *drawing)
    places = {"dataset_base_path": f"{folder}/data", "dataset_metadata_path": metadata}
    places |= {"output_path": folder, "resume_from_checkpoint": checkpoint}
    _add_training(draft, python, **TINY_FIXED, **places)  # type: ignore[arg-type]


def _diffsynth(draft: PlanDraft, folder: str, checkpoint: str) -> None:
    values, ask = draft.values, draft.machine.ask
    draft.directory, metadata = values["checkout"], values["dataset_metadata_path"]
    has_checkout = draft.require("checkout", "folder")
    draft.require("dataset_base_path", "folder")
    python = ask("which", program=values["python"] or "python", base=values["checkout"])
    if not python:
        draft.problems["python"] = f"There is no interpreter {values['python']}{draft.where}."
        python = values["python"]
    draft.path_first = str(PurePath(python).parent)

    def script(name: str) -> str:
        path = f"{DIFFSYNTH_SCRIPTS}/{name}"
        if has_checkout and draft.examine(path)["kind"] != "file":
            draft.problems["checkout"] = f"{values['checkout']} has no {path}."
        return path

    if values["rebuild"] or not (metadata and draft.examine(metadata)["kind"] == "file"):
        _check_annotations(draft)
        preparation = draft.flags(flags.PREPARE_SHARED, output_metadata=metadata)
        draft.add_stage("Preparing", python, script("prepare_instancev_iground.py"), *preparation)
    # An `accelerate` from elsewhere on the path would bring another interpreter with it.
    beside = ask("which", program=f"{draft.path_first}/accelerate", base="")
    draft.add_stage(
        "Training",
        *([beside, "launch"] if beside else [python, "-m", "accelerate.commands.launch"]),
        *("--num_processes", str(values["num_processes"]), "--num_machines", "1"),
        f"--mixed_precision={values['mixed_precision']}",
        script("train_instancev.py"),
        *draft.flags(
            flags.TRAIN_SHARED,
            output_path=folder,
            resume_from_checkpoint=checkpoint,
            save_steps=values["save_steps"] or False,  # left out, it means one for each epoch
        ),
    )


def split_command(text: str) -> list[str] | None:
    """Its words; None if it takes a shell to run it."""
    try:
        return None if _NEEDS_SHELL.search(_QUOTED.sub("", text)) else shlex.split(text)
    except ValueError:
        return None


def watched_folders(draft: PlanDraft) -> list[str]:
    """Where a command of the user's writes, if its settings or its flags say."""
    named = [draft.values["watch"]] if draft.values["watch"] else []
    if not named:
        try:
            words = [part for w in shlex.split(draft.values["command"]) for part in w.split("=", 1)]
        except ValueError:
            words = []
        named = [
            words[at + 1] for at, word in enumerate(words[:-1]) if _OUTPUT_FLAG.fullmatch(word)
        ]
    base = draft.values["directory"]
    return [draft.machine.ask("examine", path=path, base=base)["path"] for path in named]


def _command(draft: PlanDraft, folder: str, checkpoint: str) -> None:
    values, ask = draft.values, draft.machine.ask
    draft.directory = values["directory"] = values["directory"] or draft.examine(".")["path"]
    draft.require("directory", "folder")
    draft.watch = watched_folders(draft)
    text = values["command"]
    if checkpoint:
        draft.environment["FRAMESCOPE_RESUME_FROM"] = checkpoint
        more = values["resume_arguments"].replace("{checkpoint}", shlex.quote(checkpoint))
        text = f"{text} {more}".strip()
    words = split_command(text)
    if words is None:
        words = [ask("which", program="bash", base="") or "sh", "-c", text]
    elif words and not ask("which", program=words[0], base=draft.directory):
        draft.problems["command"] = f"There is no program {words[0]} to run{draft.where}."
    draft.add_stage("Running", *words)


def sampling_draft(
    recipe: Recipe, machine: Machine, folder: str, asked: Mapping[str, Value]
) -> PlanDraft:
    """One stage, which samples from a checkpoint of a run of `recipe`."""
    draft = PlanDraft(recipe, machine)
    draft.check_gpus()
    python = _our_python(draft, folder)
    draft.add_stage("Sampling", *python, f"{_PROGRAMS}.sample", *draft.flags(flags.SAMPLE, **asked))
    return draft


_BUILDERS = {
    "instancev": _instancev,
    "instancev-tiny": _tiny,
    "diffsynth": _diffsynth,
    "command": _command,
}
