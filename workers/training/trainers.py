"""For each kind of trainer: the commands that a recipe comes to, and the checks before launch."""

from __future__ import annotations

import re
import shlex
import zlib
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from workers.core.errors import UsageError
from workers.training.draft import PlanDraft
from workers.training.finetune.planning import add_finetuning
from workers.training.instancev import flags
from workers.training.machines import Machine
from workers.training.recipes import TINY_FIXED, Recipe
from workers.training.settings import Value

DIFFSYNTH_SCRIPTS = "examples/wanvideo/model_training"
_CSV_LOG = "enable_csv_log"
_PROGRAMS = "workers.training.instancev"
_TRAINER_MODULES = (
    "accelerate av diffusers filelock ftfy PIL platformdirs safetensors tensorboard torch "
    "transformers"
)
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*"|\\.""", re.DOTALL)
_NEEDS_SHELL = re.compile(r"[|&;<>$`*?(){}~#\n]|^\w+=|^(source|\.|cd|exec|export) ")
_OUTPUT_FLAG = re.compile(
    r"--(?:out(?:put)?|log(?:ging)?|save|work|(?:trainer\.)?default_root)[_-]?(?:dir|path|folder)"
    r"|--output"
)


def _our_python(draft: PlanDraft, folder: str) -> list[str]:
    return draft.our_python(folder, _TRAINER_MODULES.split())


def _add_training(draft: PlanDraft, python: list[str], **more: Value) -> None:
    given: dict[str, Any] = draft.values | more
    draft.data = {
        "metadata": given["dataset_metadata_path"],
        "base": given["dataset_base_path"],
        "key": flags.video_key(given.get("data_file_keys", "video")),
    }
    if kept := draft.values["keep_checkpoints"]:
        draft.notes.append(f"Older checkpoints are deleted as it goes: keep_checkpoints is {kept}.")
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
        draft.check_annotations()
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
        draft.check_annotations()
        preparation = draft.flags(flags.PREPARE_SHARED, output_metadata=metadata)
        draft.add_stage("Preparing", python, script("prepare_instancev_iground.py"), *preparation)
    output = folder if draft.attempt == 1 else f"{folder}/attempt-{draft.attempt}"
    if output != folder:
        draft.notes.append(
            "DiffSynth-Studio counts steps and epochs from the start again, so this attempt "
            f"saves in attempt-{draft.attempt}/."
        )
    training = script("train_instancev.py")
    # An `accelerate` from elsewhere on the path would bring another interpreter with it.
    beside = ask("which", program=f"{draft.path_first}/accelerate", base="")
    draft.add_stage(
        "Training",
        *([beside, "launch"] if beside else [python, "-m", "accelerate.commands.launch"]),
        *("--num_processes", str(values["num_processes"]), "--num_machines", "1"),
        f"--mixed_precision={values['mixed_precision']}",
        training,
        *draft.flags(
            flags.TRAIN_SHARED,
            output_path=output,
            resume_from_checkpoint=checkpoint,
            save_steps=values["save_steps"] or False,  # left out, it means one for each epoch
        ),
        *_extra_arguments(draft, training),
    )


def _extra_arguments(draft: PlanDraft, script: str) -> list[str]:
    """The user's, and the switch without which DiffSynth-Studio tells no loss."""
    try:
        words = shlex.split(draft.values["extra_arguments"])
    except ValueError as error:
        draft.problems["extra_arguments"] = f"extra_arguments: {error}."
        return []
    for ours in {"--output_path", "--resume_from_checkpoint"} & {w.split("=")[0] for w in words}:
        draft.problems["extra_arguments"] = f"extra_arguments cannot hold {ours}: the run sets it."
    found = draft.examine(script)
    if found["kind"] != "file" or f"--{_CSV_LOG}" in words:
        return words
    source = draft.machine.ask("read", path=found["path"], offset=0, size=1 << 20)
    if _CSV_LOG.encode() in zlib.decompress(source):  # an older script would refuse the switch
        return [f"--{_CSV_LOG}", *words]
    draft.notes.append(f"The script has no --{_CSV_LOG}: its loss shows only if it logs it itself.")
    return words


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
    draft.lightning_folder = ask("next_lightning_folder", directory=draft.directory)
    text = values["command"]
    if checkpoint:
        if not values["resume_arguments"]:
            draft.notes.append(
                "resume_arguments is empty, so the command starts from the beginning unless it "
                "reads FRAMESCOPE_RESUME_FROM or finds the checkpoint itself."
            )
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
    "finetune": add_finetuning,
    "command": _command,
}


def add_stages(draft: PlanDraft, folder: str, checkpoint: str) -> None:
    """Those of a run in `folder`, with the checks of all that they need."""
    draft.check_place(folder)
    _BUILDERS[draft.recipe.trainer](draft, folder, checkpoint)
