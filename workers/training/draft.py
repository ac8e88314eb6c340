"""A launch plan in the making, and the checks that the kinds of trainer share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

from workers.training.machines import Machine
from workers.training.recipes import Recipe
from workers.training.settings import Setting, Value, as_flags


class PlanDraft:
    """`problems` maps a setting, or "", to what is wrong with it."""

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
        self.lightning_folder = ""  # read only if the command turns out to be Lightning's
        self.upload: Callable[[], None] | None = None  # sends a host its data, just before launch
        self.attempt = 1  # above 1 if the folder has been trained in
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

    def our_python(self, folder: str, modules: Sequence[str]) -> list[str]:
        """The start of a command that runs one of our programs, which needs these modules."""
        wanted = [*modules, *["wandb"] * bool(self.values.get("use_wandb"))]
        facts = self.machine.ask("survey", modules=wanted)
        if facts["version"] < [3, 11]:
            self.problems[""] = f"Our trainer needs Python 3.11 or later{self.where}."
        elif facts["missing"]:
            missing = ", ".join(facts["missing"])
            self.problems[""] = (
                f"{facts['python']}{self.where} lacks {missing}. Install that first."
            )
        self.directory = folder
        self.environment["PYTHONSAFEPATH"] = "1"  # `python -P`, for the processes of accelerate
        self.environment.setdefault("CUDA_VISIBLE_DEVICES", "")
        if self.machine.host:
            self.environment["PYTHONPATH"] = self.machine.code_root()
        return [facts["python"], "-P", "-m"]

    def add_stage(self, label: str, *command: str) -> None:
        self.stages.append({"label": label, "command": list(command)})

    def flags(self, settings: Sequence[Setting], **more: Value) -> list[str]:
        values = {setting.key: setting.default for setting in settings} | self.values | more
        return as_flags(settings, values)

    def check_place(self, folder: str) -> None:
        """What any run in `folder` needs."""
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

    def check_annotations(self) -> None:
        self.require("iground_jsonl", "file")
        self.require("clips_dir", "folder")
        if self.values["mask_root_dir"]:
            self.require("mask_root_dir", "folder")
        metadata = self.values["dataset_metadata_path"]
        if metadata and not self.examine(str(PurePath(metadata).parent))["writable"]:
            self.problems["dataset_metadata_path"] = f"Cannot write {metadata}{self.where}."
