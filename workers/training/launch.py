"""From a recipe to a running run: its name, its folder, and the checkpoint that it starts from."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import PurePath
from typing import Any

from workers.core.errors import UsageError
from workers.training import runs
from workers.training.draft import PlanDraft
from workers.training.instancev import flags
from workers.training.machines import Machine
from workers.training.node.folder import RUN
from workers.training.recipes import TRAINERS, Recipe
from workers.training.runs import Run, Standing
from workers.training.settings import unknown_key
from workers.training.trainers import add_stages, sampling_draft, split_command, watched_folders

OUR_TRAINERS = ("instancev", "instancev-tiny")


class Resume(Enum):
    IF_POSSIBLE = "if possible"
    NEWEST = "newest"  # refused if there is no checkpoint
    NO = "no"


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    name: str = ""
    host: str = ""
    resume: Resume | str = Resume.IF_POSSIBLE  # text: the path of a checkpoint
    again: bool = False  # the run of this name is meant, whatever it runs


@dataclass(frozen=True, eq=False)
class LaunchPlan:
    run: Run
    record: dict[str, Any]  # what run.json will hold
    problems: dict[str, str]  # by setting; also "name", "resume", and "" for the rest
    notes: list[str] = field(default_factory=list)
    afresh: bool = False
    upload: Callable[[], None] | None = None


def recipe_of(standing: Standing) -> Recipe:
    """The settings that a run was last started with."""
    record = standing.record
    if record.get("trainer") not in TRAINERS:
        raise UsageError("This run has no recipe to resume with.", "Start a new run.")
    recipe = Recipe.of(record["recipe"], record["trainer"])
    kept = {key: value for key, value in record["settings"].items() if key in recipe.values}
    return recipe.changed(kept | ({"rebuild": False} if "rebuild" in kept else {}))


def make_plan(request: Request, machine: Machine) -> LaunchPlan:
    """Work out and check everything. Nothing is written."""
    draft = PlanDraft(request.recipe, machine)
    run = _choose_run(request, draft)
    watched = watched_folders(draft) if request.recipe.trainer == "command" else []
    before = Standing.from_look(machine.ask("look", folder=run.folder, also=watched), False)
    _check_folder(request, draft, run, before)
    checkpoint = _choose_checkpoint(request, draft, run, before)
    if before.record or before.checkpoints:
        draft.attempt = before.attempts + 1
    add_stages(draft, run.folder, checkpoint)
    afresh = not checkpoint and any(
        runs.run_folder_of(c.path) == PurePath(run.folder) for c in before.checkpoints
    )
    if afresh:
        draft.notes.append("The folder's checkpoints will be moved to a subfolder, earlier-DATE.")
    record = _record(run, draft, checkpoint)
    return LaunchPlan(run, record, draft.problems, draft.notes, afresh, draft.upload)


def _record(run: Run, draft: PlanDraft, checkpoint: str) -> dict[str, Any]:
    return {
        "name": run.name,
        "recipe": draft.recipe.name,
        "trainer": draft.recipe.trainer,
        "settings": draft.values,
        "stages": draft.stages,
        "directory": draft.directory,
        "environment": draft.environment,  # only what we add: the rest may hold secrets
        "path_first": draft.path_first,
        "watch": draft.watch,
        "lightning_folder": draft.lightning_folder,
        "data": draft.data,
        "resume_from": checkpoint,
    }


def _choose_run(request: Request, draft: PlanDraft) -> Run:
    known, folder = runs.list_runs(), draft.values["output_path"]
    here = [run for run in known if run.host == request.host and not run.attached]
    name = runs.check_name(request.name) if request.name else ""
    if name:
        named = next((run for run in known if run.name == name), None)
        if named in here and folder in ("", named.folder):
            return named
        if Run(name, "").entry.exists():
            draft.problems["name"] = f"Another run is named {name!r}. Choose another name."
    if not (name or folder) and isinstance(request.resume, str):
        parent = str(runs.run_folder_of(draft.examine(request.resume)["path"]))
        folder = parent if any(run.folder == parent for run in here) else ""
    if not (name or folder) and request.resume is Resume.NEWEST:
        standings = {run: runs.standing_of(run, draft.machine) for run in here}
        alike = [r for r, now in standings.items() if now.record.get("recipe") == draft.recipe.name]
        if alike:
            return max(alike, key=lambda run: standings[run].started)
    for run in here:
        if run.folder == folder:
            if name:
                draft.problems["name"] = f"{folder} is the folder of the run {run.name!r}."
            return run
    name = name or runs.free_name(PurePath(folder).name or _default_name(draft))
    return Run(name, folder or _default_folder(name, draft.machine), request.host)


def _default_name(draft: PlanDraft) -> str:
    if draft.recipe.name != "command":
        return draft.recipe.name
    words = split_command(draft.values["command"]) or ["command"]
    return PurePath(next((w for w in words if w.endswith((".py", ".sh"))), words[0])).stem


def _default_folder(name: str, machine: Machine) -> str:
    if not machine.host:
        return str(Run(name, "").entry)
    return machine.ask("examine", path=f"{machine.home}/runs/{runs.folder_name(name)}")["path"]


def _check_folder(request: Request, draft: PlanDraft, run: Run, before: Standing) -> None:
    trainer = before.record.get("trainer")
    unasked = request.resume is Resume.IF_POSSIBLE and not request.again
    if before.state == "running":
        draft.problems["name"] = f"{run.name} is still running. Stop it, or choose another name."
    elif trainer is None and draft.examine(f"{run.folder}/{RUN}")["kind"]:
        draft.problems["output_path"] = f"{run.folder} has a {RUN} that is not Framescope's."
    elif trainer not in (None, draft.recipe.trainer) or (trainer == "command" and unasked):
        draft.problems["name"] = (
            f"{run.folder} holds a run of {before.record['recipe']} already. "
            "Resume that run, or choose another name."
        )


def _choose_checkpoint(request: Request, draft: PlanDraft, run: Run, before: Standing) -> str:
    if request.resume is Resume.NO:
        return ""
    if isinstance(request.resume, str):
        named = [one.path for one in before.checkpoints if one.name == request.resume]
        found = draft.examine(named[0] if named else request.resume)
        if not found["kind"]:
            draft.problems["resume"] = f"The checkpoint {found['path']} is missing{draft.where}."
        elif not found["complete"] or (
            found["kind"] == "folder" and request.recipe.trainer in OUR_TRAINERS
        ):
            draft.problems["resume"] = f"{found['path']} is not a complete checkpoint."
        return found["path"]
    new_command = request.recipe.trainer == "command" and not before.record
    if new_command and request.resume is Resume.IF_POSSIBLE:
        return ""  # a new command runs as it was typed
    if newest := before.newest_checkpoint:
        draft.notes.append(f"It resumes from {newest.name}.")
        return newest.path
    first = before.record.get("resume_from")  # it was given one, and has saved none since
    if first and (found := draft.examine(first))["kind"] and found["complete"]:
        draft.notes.append(f"It has saved no checkpoint, so it starts from {first} again.")
        return first
    if request.resume is Resume.NEWEST:
        draft.problems["resume"] = (
            f"There is no complete checkpoint in {run.folder} to resume from."
        )
    elif before.record:
        draft.notes.append("There is no complete checkpoint, so it starts from the beginning.")
    return ""


def start(request: Request) -> LaunchPlan:
    """Returns once the supervisor is running."""
    with Machine(request.host) as machine, runs.changing_runs():
        return _launch(make_plan(request, machine), machine)


def _launch(plan: LaunchPlan, machine: Machine) -> LaunchPlan:
    if plan.problems:
        raise UsageError("\n".join(plan.problems.values()), "Nothing was started.")
    record = {**plan.record, "id": uuid.uuid4().hex, "created": time.time()}
    code = machine.code_root()
    if plan.upload is not None:
        plan.upload()
    runs.register(plan.run)  # first, so that a link that drops now cannot lose the run
    machine.ask("launch", folder=plan.run.folder, record=record, afresh=plan.afresh, code_root=code)
    return plan


def resume_request(run: Run, resume: Resume | str, changes: Mapping[str, object]) -> Request:
    if run.attached:
        raise UsageError(f"{run.name} was started elsewhere.", "Resume it where it was started.")
    with Machine(run.host) as machine:
        recipe = recipe_of(runs.standing_of(run, machine))
    recipe = recipe.changed({"output_path": "", **changes})  # the folder may have moved
    return Request(recipe, run.name, run.host, resume, again=True)


def start_sampling(run: Run, checkpoint: str, asked: Mapping[str, object]) -> LaunchPlan:
    """Sample from a checkpoint (the newest, if empty), as a short run of its own.

    The clip goes among the samples of `run`.
    """
    known = {setting.key: setting for setting in flags.SAMPLE}
    for key in asked.keys() - known.keys():
        raise UsageError(unknown_key(key, known))
    values = {key: known[key].read(value) for key, value in asked.items()}
    with Machine(run.host) as machine, runs.changing_runs():
        standing = runs.standing_of(run, machine)
        if standing.record.get("trainer") not in OUR_TRAINERS:
            raise UsageError(f"{run.name} is not a run of Framescope's own trainer.")
        recipe = recipe_of(standing)
        request = Request(recipe, resume=checkpoint or Resume.NEWEST)
        finder = PlanDraft(recipe, machine)
        values["checkpoint"] = _choose_checkpoint(request, finder, run, standing)
        if values.get("output"):
            values["output"] = finder.examine(str(values["output"]))["path"]
        name = runs.free_name(f"{run.name}-sample")
        sampling = Run(name, _default_folder(name, machine), run.host)
        draft = sampling_draft(recipe, machine, sampling.folder, values)
        record = _record(sampling, draft, "") | {"trainer": "sampling", "recipe": "sampling"}
        return _launch(LaunchPlan(sampling, record, finder.problems | draft.problems), machine)
