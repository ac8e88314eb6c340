"""The models that runs have made. One that was trained on a host is fetched before it is used."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from workers.core.errors import FramescopeError, UsageError
from workers.core.progress import Progress, check_cancelled, listening, report
from workers.core.specs import ModelSpec
from workers.core.storage import atomic_path, locked, writing
from workers.models import pretrained, weights
from workers.training import runs
from workers.training.finetune import flags
from workers.training.finetune.layout import DESCRIPTION, FROZEN, Description, Side
from workers.training.machines import Machine
from workers.training.node.folder import STATUS, list_checkpoints, read_record
from workers.training.runs import Checkpoint, Run, Standing


@dataclass(frozen=True)
class Trained:
    run: str
    model: ModelSpec  # a checkpoint on this machine
    base: ModelSpec  # what the run started from
    held_out: Side | None  # None if the run had no validation frames
    step: int

    @property
    def title(self) -> str:
        return f"{self.run}, step {self.step:,}"

    @property
    def size_mb(self) -> int:
        shards = Path(self.model.name).glob("*.safetensors")
        return round(sum(file.stat().st_size for file in shards) / 1e6)


def makes_models(standing: Standing) -> bool:
    return standing.record.get("trainer") == flags.TRAINER


def trained_models(task: str | None = None) -> list[Trained]:
    """Each run's newest checkpoint that is on this machine, the latest first. It asks no host."""
    with listening(lambda _: None):  # `train list` tells of runs that cannot be read
        found = [pair for run in runs.list_runs() if not run.attached for pair in _newest(run)]
    return [one for _, one in sorted(found, key=lambda p: -p[0]) if task in (None, one.model.task)]


def model_at_hand(run: Run, checkpoint: Checkpoint | None) -> Trained | None:
    """None if it is no model, or has yet to be fetched."""
    if checkpoint is not None:
        folder = _place(run) / checkpoint.name
        with suppress(FramescopeError, OSError):
            if not run.host or int(folder.stat().st_mtime) == int(checkpoint.time):
                return _read(run, folder)
    return None


def fetch_model(run: Run, name: str = "") -> Trained:
    """A checkpoint by its name or path, or the newest. From a host, with the held-out frames."""
    with Machine(run.host) as machine:
        standing = runs.standing_of(run, machine)
        if not makes_models(standing):
            raise UsageError(f"{run.name} is not a run of {flags.RECIPE}.")
        named = [c for c in standing.checkpoints if c.complete and name in ("", c.name, c.path)]
        if not named:
            raise UsageError(
                f"{run.name} has no complete checkpoint{f' {name}' if name else ' yet'}."
            )
        folder = _place(run) / named[-1].name
        if run.host and model_at_hand(run, named[-1]) is None:
            with locked(run.entry / ".fetching", f"the model of {run.name}", timeout=3600):
                for part in vars(Side.of(Path(FROZEN), "val")).values():
                    _copy(machine, PurePath(run.folder, part), run.entry / part)
                _copy(machine, PurePath(named[-1].path), folder)
                os.utime(folder, (named[-1].time, named[-1].time))
    return _read(run, folder)


def original_of(made: Trained) -> ModelSpec:
    """Its `base`. A folder may have been removed since, or trained again under the same name."""
    if (folder := Path(made.base.name)).is_absolute():
        remedy = "Compare it with another model: give `framescope compare` --model twice."
        if not folder.is_dir():
            raise UsageError(f"{made.run} started from {folder}, which is not here.", remedy)
        key = weights.fingerprint(*pretrained.weight_files(folder))
        if key != Description.read(Path(made.model.name)).base_key:
            raise UsageError(
                f"{folder} is no longer the model that {made.run} started from.", remedy
            )
    return made.base


def _place(run: Run) -> Path:
    return run.entry if run.host else Path(run.folder)


def _newest(run: Run) -> Iterator[tuple[float, Trained]]:
    with suppress(FramescopeError):
        starts = read_record(str(_place(run)), STATUS).get("starts", [])
        found = [one for one in list_checkpoints([str(_place(run))], starts) if one["complete"]]
        for one in (sorted(found, key=lambda one: one["time"]) if run.host else found)[-1:]:
            yield one["time"], _read(run, Path(one["path"]))


def _read(run: Run, folder: Path) -> Trained:
    saved, side = Description.read(folder), Side.of(folder.parent / FROZEN, "val")
    model, base = (ModelSpec(saved.task, name) for name in (str(folder), saved.base_model))
    return Trained(run.name, model, base, side if side.labels.exists() else None, saved.step)


def _copy(machine: Machine, remote: PurePath, local: Path) -> None:
    """A file or a folder, if the host has it, but for the optimiser's state."""
    with writing(local):
        if local.is_dir():
            (local / DESCRIPTION).unlink(missing_ok=True)
            shutil.rmtree(local)
        local.unlink(missing_ok=True)
    found = machine.ask("examine", path=str(remote))
    listed = machine.ask("list_files", folder=str(remote))
    files: list[tuple[str, int]] = [(n, size) for n, size in listed if not n.endswith(".state")]
    if found["kind"] == "file":
        files = [("", found["stamp"][0])]
    done, total = 0, sum(size for _, size in files)
    for name, _ in sorted(files, key=lambda file: file[0] == DESCRIPTION):
        if PurePath(name).is_absolute() or ".." in PurePath(name).parts:
            raise FramescopeError(f"{machine.host} lists a file outside {remote}: {name}.")
        with atomic_path(local / name) as temporary, temporary.open("wb") as file:
            for piece in machine.pieces(str(remote / name)):
                check_cancelled()
                done += file.write(piece)
                report(Progress(f"Fetching {remote.name}", done / 1e6, total / 1e6, "MB"))
