"""The commands of a fine-tuning run, and the checks before its launch."""

from __future__ import annotations

import functools
import io
import json
import os
import tempfile
import zipfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

from workers.core.errors import CancelledError, FramescopeError, InputError, UsageError
from workers.core.text import counted, first_few
from workers.training.draft import PlanDraft
from workers.training.finetune import flags
from workers.training.finetune.layout import DESCRIPTION, FROZEN, Description
from workers.training.machines import Machine

_PROGRAMS = "workers.training.finetune"
_MODULES = (
    "filelock PIL platformdirs psutil pycocotools pydantic safetensors scipy tensorboard timm "
    "torch torchvision transformers"
)


def add_finetuning(draft: PlanDraft, folder: str, checkpoint: str) -> None:
    values, typed = draft.values, draft.recipe.values
    python = draft.our_python(folder, _MODULES.split())
    own_labels = typed["data"] == flags.MY_LABELS
    if own_labels:  # they and their footage are here, whichever machine trains
        images = str(typed["images"])
        values.update(
            data=flags.MY_LABELS, images=images and os.path.abspath(os.path.expanduser(images))
        )
    with _noting(draft, "model"):
        _check_model(draft)
    if not checkpoint and PurePath(values["model"]).parent == PurePath(folder):
        draft.problems["model"] = (
            f"{values['model']} is this run's own, and starting again moves it. "
            "Give the new run another name."
        )
    if checkpoint and "resume" not in draft.problems:
        with _noting(draft, "resume"):
            _check_checkpoint(draft, checkpoint)
    is_own = checkpoint and PurePath(checkpoint).parent == PurePath(folder)
    if is_own and draft.examine(f"{folder}/{FROZEN}")["kind"]:
        _check_unchanged(draft, folder)
    else:
        _check_data(draft, own_labels)
        if own_labels and draft.machine.host:
            draft.upload = functools.partial(_upload, Namespace(**values), draft.machine, folder)
        else:
            preparation = draft.flags(flags.PREPARE, output_path=folder)
            draft.add_stage("Preparing", *python, f"{_PROGRAMS}.prepare", *preparation)
    if "," in values["gpus"]:
        draft.problems["gpus"] = "gpus must name one GPU: fine-tuning runs in one process."
    elif values["train"] == flags.EVERYTHING and not values["gpus"]:
        draft.notes.append("Training everything on a CPU takes hours or days.")
    training = draft.flags(flags.TRAIN, output_path=folder, resume_from_checkpoint=checkpoint)
    draft.add_stage("Training", *python, f"{_PROGRAMS}.train", *training)


@contextmanager
def _noting(draft: PlanDraft, key: str) -> Iterator[None]:
    """An error becomes a problem of that setting."""
    try:
        yield
    except CancelledError:
        raise
    except FramescopeError as error:
        draft.problems.setdefault(key, f"{error.message} {error.remedy}".strip())


def _check_model(draft: PlanDraft) -> None:
    """A folder becomes absolute. A hub id that is not at hand is checked by the run."""
    from workers.models import catalog, weights
    from workers.training.finetune.checks import TAKES, check_config

    if not (name := draft.values["model"]):
        return
    if preset := next((p for p in catalog.presets() if name in (p.name, p.repo)), None):
        check_config(name, {"model_type": preset.model_type or preset.task})
        return
    found = draft.examine(name)
    if found["kind"] == "folder":
        draft.values["model"] = found["path"]
        check_config(name, _config(draft.machine, found["path"]))
        _note_earlier_training(draft, found["path"])
    elif found["kind"] == "file":
        raise UsageError(
            f"{name} is a file. Exported models and model cards cannot be trained: name the "
            "transformers folder or hub id that it came from.",
            TAKES,
        )
    elif not catalog.is_hub_id(name):
        raise UsageError(f"{name!r} is no preset, no hub id, and no folder{draft.where}.")
    elif not draft.machine.host and (snapshot := weights.cached_snapshot(name)):
        check_config(name, _config(draft.machine, str(snapshot)))
    else:
        draft.notes.append(f"The run downloads {name} if need be, and checks it then.")


def _config(machine: Machine, folder: str) -> dict[str, Any]:
    path = f"{folder}/config.json"
    if machine.ask("examine", path=path)["kind"] != "file":
        raise UsageError(f"{folder} is not a transformers model: it has no config.json.")
    with suppress(ValueError, RecursionError):
        if isinstance(config := json.loads(b"".join(machine.pieces(path))), dict):
            return config
    raise InputError(f"{path} does not hold a model's settings.")


def _description(draft: PlanDraft, checkpoint: str) -> Description:
    path = f"{checkpoint}/{DESCRIPTION}"
    text = b"".join(draft.machine.pieces(path)) if draft.examine(path)["kind"] == "file" else b""
    return Description.parse(text, Path(checkpoint))


def _note_earlier_training(draft: PlanDraft, model: str) -> None:
    """Each run splits its frames anew, so a second round may hold out what the first learnt."""
    if draft.values["validation_share"] and not draft.values["validation"]:
        with suppress(InputError):  # any other transformers folder
            first = _description(draft, model).base_model
            draft.notes.append(
                "The model is fine-tuned already. Frames that it has learnt may now be held out, "
                f"and would flatter the scores. If the labels include those, start from {first}."
            )


def _check_checkpoint(draft: PlanDraft, checkpoint: str) -> None:
    saved = _description(draft, checkpoint)
    for key, was in (("model", saved.base_model), ("train", saved.train)):
        if draft.values[key] != was:
            draft.problems.setdefault(key, _changed(key, was))


def _check_unchanged(draft: PlanDraft, folder: str) -> None:
    before = draft.machine.ask("look", folder=folder)["run"].get("settings", {})
    for key in (setting.key for setting in flags.DATA):
        if before.get(key, draft.values[key]) != draft.values[key]:
            draft.problems[key] = _changed(key, before[key])
    draft.notes.append(
        "It keeps the labels that it began with. For later changes, choose another name, or start "
        "from the beginning (--no-resume)."
    )


def _changed(key: str, was: object) -> str:
    return f"{key} was {was!r}, and a resume cannot change it. Start from the beginning instead."


def _check_data(draft: PlanDraft, own_labels: bool) -> None:
    from workers.training.finetune.checks import trainable_classes

    values, held_out = draft.values, None
    sound = values["images"] and (own_labels or draft.require("data", "file"))
    if not (sound and (own_labels or draft.require("images", "folder"))):
        return
    if values["validation"] and own_labels and draft.machine.host:
        draft.problems["validation"] = f"validation cannot go with {flags.MY_LABELS} on a host."
    elif values["validation"] and draft.require("validation", "file"):
        key = "validation_images" if values["validation_images"] else "images"
        held_out = _check_coco(draft, "validation", key)
    with _noting(draft, "data"):
        found = _check_own_labels(draft) if own_labels else _check_coco(draft, "data", "images")
        if found is not None:
            (files, counts), (others, other_counts) = found, held_out or ([], {})
            classes = trainable_classes(counts, other_counts, values["skip_empty_classes"])
            draft.notes.append(f"{counted(len(files), 'frame')}. Classes: {first_few(classes, 5)}.")
            if shared := set(files) & set(others):
                count = counted(len(shared), "validation image")
                draft.notes.append(f"Training has {count} too, so the scores will flatter it.")


def _check_own_labels(draft: PlanDraft) -> tuple[list[str], dict[str, int]]:
    from workers.tasks.detect.dataset.export import plan_export
    from workers.training.finetune.checks import tally
    from workers.training.finetune.prepare import export_request

    plan = plan_export(export_request(Namespace(**draft.values), Path()))
    draft.notes += plan.notes
    labels = (label for _, frame in plan.train for label in frame.labels)
    examples = (label.name for label in labels if not (label.crowd or label.ignored))
    return [str(ref) for ref, _ in (*plan.train, *plan.val)], tally(plan.classes, examples)


def _check_coco(
    draft: PlanDraft, key: str, images_key: str
) -> tuple[list[str], dict[str, int]] | None:
    """The images' paths, and each class's number of examples. None if there is a problem."""
    from workers.training.finetune.checks import check_files

    path, images = draft.values[key], draft.values[images_key]
    with _noting(draft, key):
        names, counts, remarks = _contents(draft.machine, path, *draft.examine(path)["stamp"])
        draft.notes += remarks if key == "data" else []
        found = draft.machine.ask("locate_files", folder=images, names=names)
        with _noting(draft, images_key):
            check_files(path, names, found, images + draft.where)
            return found, counts
    return None


@functools.lru_cache(maxsize=4)  # the launch form checks again at each key
def _contents(
    machine: Machine, path: str, *_stamp: float
) -> tuple[list[str], dict[str, int], list[str]]:
    from workers.media.annotations.coco import read_coco
    from workers.training.finetune.checks import count_examples, remarks_on

    with tempfile.TemporaryDirectory() as scratch:
        local = Path(scratch, "labels.json") if machine.host else Path(path)
        if machine.host:
            local.write_bytes(b"".join(machine.pieces(path)))
        try:
            truth = read_coco(local)
            names = [image.name for image in truth.images]
            return names, count_examples(truth), [*remarks_on(truth)]
        except InputError as error:
            raise InputError(error.message.replace(str(local), path), error.remedy) from error


def _upload(settings: Namespace, machine: Machine, folder: str) -> None:
    from workers.training.finetune.prepare import freeze

    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(packed, "w") as archive:
        freeze(settings, frozen := Path(scratch, FROZEN))
        for file in sorted(frozen.rglob("*")):
            archive.write(file, file.relative_to(frozen))
    machine.ask("unpack", archive=packed.getvalue(), folder=f"{folder}/{FROZEN}", replace=True)
