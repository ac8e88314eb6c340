"""The runs that this installation knows of: where each is, and how it stands."""

from __future__ import annotations

import os
import shlex
import shutil
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from workers.core.errors import FramescopeError, InputError, StorageError, UsageError
from workers.core.paths import data_dir
from workers.core.progress import Notice, check_cancelled, report
from workers.core.storage import content_key, locked, read_versioned, write_versioned
from workers.core.text import file_stem
from workers.training.machines import Machine
from workers.training.node.folder import ATTEMPT, RUN, STATUS

LINK_VERSION = 1
MAX_NAME_CHARACTERS = 100
QUIET_SECONDS = 300  # an attached run counts as running while its files are fresher than this
_LINK = "link.json"
NO_CHECKPOINT = "{} has no checkpoint that Framescope knows, so a resume starts from the beginning."
_STOP_SECONDS = 90


def runs_dir() -> Path:
    return data_dir() / "runs"


def folder_name(name: str) -> str:
    stem = file_stem(name)
    return stem if stem == name else f"{stem}-{content_key(name)[:6]}"


@dataclass(frozen=True)
class Run:
    name: str
    folder: str  # on its machine; of an attached run, perhaps a file
    host: str = ""
    attached: bool = False  # started elsewhere: it can only be watched

    @property
    def entry(self) -> Path:
        """Its place in the data folder: the run's folder itself, or a link to that."""
        return runs_dir() / folder_name(self.name)


@dataclass(frozen=True)
class Checkpoint:
    path: str
    number: int
    size: int
    time: float
    complete: bool

    @property
    def name(self) -> str:
        """With its attempt's folder, if it has one: attempts repeat each other's names."""
        return PurePath(self.path).relative_to(run_folder_of(self.path)).as_posix()


def run_folder_of(checkpoint: str) -> PurePath:
    folder = PurePath(checkpoint).parent
    return folder.parent if ATTEMPT.fullmatch(folder.name) else folder


@dataclass(frozen=True, eq=False)
class Standing:
    """A run at one moment."""

    state: str = "lost"  # running, finished, failed, stopped or lost
    exit_status: int | None = None  # a signal's number is negative
    stage: str = ""
    started: float = 0
    seconds: float = 0  # of the last attempt
    record: dict[str, Any] = field(default_factory=dict)  # run.json
    usage: dict[str, Any] = field(default_factory=dict)
    checkpoints: tuple[Checkpoint, ...] = ()  # oldest first
    files: tuple[tuple[str, int, float], ...] = ()  # path, size, modified
    exists: bool = False
    attempts: int = 1

    @classmethod
    def from_look(cls, look: dict[str, Any], attached: bool) -> Standing:
        status, files = look["status"], tuple(map(tuple, look["files"]))
        started = status.get("starts", [0])[-1]
        state = status.get("state", "lost")
        if attached:
            started = max((modified for _, _, modified in files), default=0)
            state = "running" if look["now"] - started < QUIET_SECONDS else "lost"
        ended = look["now"] if state == "running" and not attached else status.get("ended", started)
        return cls(
            state,
            status.get("exit_status"),
            status.get("stage", ""),
            started,
            ended - started,
            look["run"],
            look["usage"],
            tuple(Checkpoint(**fields) for fields in look["checkpoints"]),
            files,
            look["exists"],
            look.get("attempts", 1),
        )

    @property
    def newest_checkpoint(self) -> Checkpoint | None:
        return next((one for one in reversed(self.checkpoints) if one.complete), None)

    @property
    def can_continue(self) -> bool:
        """Whether a resume has a checkpoint: one of the run's, or the one that it began with."""
        return bool(self.newest_checkpoint or self.record.get("resume_from"))

    @property
    def stop_loses_all(self) -> bool:
        training = self.state == "running" and self.record.get("trainer") != "sampling"
        return training and not self.can_continue


def command_text(record: dict[str, Any]) -> str:
    """What a run executes, as a shell would take it."""
    if "stages" not in record:
        return ""
    lines = [f"cd {shlex.quote(record['directory'])}"]
    lines += [f"export {key}={shlex.quote(value)}" for key, value in record["environment"].items()]
    if record["path_first"]:
        lines.append(f'export PATH={shlex.quote(record["path_first"])}:"$PATH"')
    return "\n".join(lines + [shlex.join(stage["command"]) for stage in record["stages"]])


def standing_of(run: Run, machine: Machine) -> Standing:
    look = machine.ask("look", folder=run.folder, attached=run.attached)
    return Standing.from_look(look, run.attached)


def list_runs() -> list[Run]:
    runs = []
    for entry in sorted(runs_dir().glob("[!.]*")):
        try:
            if link := read_versioned(entry / _LINK, LINK_VERSION):
                runs.append(Run(link["name"], link["folder"], link["host"], link["attached"]))
            elif (entry / RUN).exists() or (entry / STATUS).exists():
                # Any version will do here: `look` refuses a newer one.
                name = (read_versioned(entry / RUN, newest=1 << 30) or {}).get("name", "")
                name = name if folder_name(name) == entry.name else entry.name
                runs.append(Run(name, str(entry)))
        except (FramescopeError, KeyError) as error:
            report(Notice(f"Cannot read the run in {entry}: {error}", failed=True))
    return runs


def find_run(name: str) -> Run:
    for run in list_runs():
        if run.name == name:
            return run
    raise UsageError(f"There is no run named {name!r}.", "`framescope train list` shows them.")


def check_name(name: str) -> str:
    if not 0 < len(name.strip()) <= MAX_NAME_CHARACTERS or not name.isprintable():
        raise UsageError(f"A name must be one line of up to {MAX_NAME_CHARACTERS} characters.")
    return name.strip()


def free_name(wanted: str) -> str:
    stem = wanted[: MAX_NAME_CHARACTERS - 8].strip() or "run"
    name, count = stem, 1
    while Run(name, "").entry.exists():
        count += 1
        name = f"{stem}-{count}"
    return name


def changing_runs() -> AbstractContextManager[None]:
    return locked(runs_dir() / ".lock", "the list of runs", timeout=120)


def register(run: Run) -> None:
    if run.host or run.folder != str(run.entry):
        write_versioned(run.entry / _LINK, LINK_VERSION, vars(run))


def attach(path: str, name: str = "", host: str = "") -> Run:
    """Watch a log or a folder. A folder that Framescope made can be stopped and resumed too."""
    with Machine(host) as machine, changing_runs():
        found = machine.ask("examine", path=path)
        if not found["kind"]:
            raise InputError(f"{found['path']} does not exist{f' on {host}' if host else ''}.")
        ours = "stages" in machine.ask("look", folder=found["path"])["run"]
        place = PurePath(found["path"])
        usual = place.name if found["kind"] == "folder" else place.stem
        chosen = check_name(name) if name else free_name(usual)
        run = Run(chosen, found["path"], host, attached=not ours)
        if run.entry.exists():
            raise UsageError(f"There is already a run named {chosen!r}.", "Choose another name.")
        if not standing_of(run, machine).files:
            raise InputError(
                f"{found['path']} holds no log and no metrics.",
                "Give a log file, or a folder with TensorBoard events, metrics.jsonl, or a CSV "
                "file that has a step or epoch column.",
            )
        register(run)
    return run


def stop(run: Run) -> str:
    """Returns the run's state, once its whole tree is gone."""
    if run.attached:
        raise UsageError(f"{run.name} was started elsewhere.", "Stop it where it was started.")
    deadline = time.monotonic() + _STOP_SECONDS
    with Machine(run.host) as machine:
        while not machine.ask("request_stop", folder=run.folder):
            check_cancelled()
            if time.monotonic() > deadline:
                raise FramescopeError(f"{run.name} has not stopped.", "Its log may say why.")
            time.sleep(0.05)
        return standing_of(run, machine).state


def is_stored_here(run: Run) -> bool:
    """Whether removing the run deletes its checkpoints, or only our link to them."""
    return not (run.entry / _LINK).exists()


def remove(run: Run) -> None:
    """Take a run off the list. Nothing outside the data folder is deleted."""
    with changing_runs():
        state = ""
        with suppress(FramescopeError), Machine(run.host) as machine:  # its host may be gone
            state = "" if run.attached else standing_of(run, machine).state
        if state == "running":
            raise UsageError(f"{run.name} is still running.", "Stop it first.")
        try:
            doomed = run.entry.rename(run.entry.with_name(f".removed-{os.urandom(4).hex()}"))
            shutil.rmtree(doomed)
        except OSError as error:
            raise StorageError(f"Cannot remove {run.entry}: {error.strerror}.") from error
