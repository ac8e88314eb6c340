"""Saved outputs that stand in for a reference engine."""

from __future__ import annotations

from pathlib import Path

from workers.core.errors import InputError, NonFiniteError
from workers.core.frames import Frame
from workers.core.results import Result, load_result
from workers.core.storage import content_key
from workers.engine.evaluator import Outcome
from workers.tasks import get_task


def output_path(folder: Path, frame: Frame) -> Path:
    """Where `--save-outputs` puts a frame's result."""
    return folder / f"{frame.file or f'{frame.ref.source.path}/{frame.ref.index:06}'}.npz"


class ReferenceOutputs:
    """A folder from `--save-outputs`, or results in the task's own `output_format`."""

    def __init__(self, path: Path, task: str) -> None:
        self.path, self._task = path, get_task(task)
        own = self._task.output_format
        if not path.exists():
            raise InputError(f"The saved outputs {path} do not exist.")
        if path.is_file() and (own is None or own.suffix):
            raise InputError(f"{path} is a file; saved outputs for {task} are a folder.")
        suffixes = (".npz", own.suffix) if own and own.suffix else (".npz",)
        files = (
            [path] if path.is_file() else sorted(f for f in path.rglob("*") if f.suffix in suffixes)
        )
        if not files:
            raise InputError(f"{path} holds no saved outputs.", "Make them with --save-outputs.")
        in_own_format = path.is_file() or any(file.suffix != ".npz" for file in files)
        self._find_own = own.open(path) if own and in_own_format else lambda _: None
        self.fingerprint = content_key([(f, f.stat().st_size, f.stat().st_mtime) for f in files])

    def outcome(self, frame: Frame) -> Outcome:
        try:
            if (result := self._find(frame)) is None:
                raise InputError(f"{self.path.name} has no output for this frame.")
            result.require_finite()
        except (InputError, NonFiniteError) as error:
            return Outcome(error=error)
        return Outcome(result)

    def _find(self, frame: Frame) -> Result | None:
        if not (file := output_path(self.path, frame)).exists():
            return self._find_own(frame)
        if (result := load_result(file, self._task.results[:1])) is None:
            raise InputError(f"{file} is damaged, or is not a result of {self._task.name}.")
        return result
