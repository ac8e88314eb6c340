"""A saved comparison: its plan, its engines' state, and a journal with one line per frame.

The journal is only ever appended to, so a sweep that is killed loses at most a torn last line.
"""

from __future__ import annotations

import enum
import functools
import json
import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.compare.changes import load_changes
from workers.compare.plan import Plan, labels_of
from workers.compare.relocation import Move, find_moves, keep_listings, moved
from workers.compare.timing import STAGES
from workers.core.agreement import Shares, describe_counts
from workers.core.errors import FramescopeError, NewerFormatError, StorageError, UsageError, explain
from workers.core.frames import Skipped, Source
from workers.core.paths import data_dir
from workers.core.results import Result, load_result
from workers.core.specs import ModelSpec, RuntimeInfo
from workers.core.storage import (
    MALFORMED,
    locked,
    read_record,
    read_versioned,
    set_aside,
    write_versioned,
)
from workers.tasks import TASKS
from workers.tasks.changes import Changes

FORMAT_VERSION = 3
PLAN, STATE, JOURNAL, LOCK = "plan.json", "state.json", "frames.jsonl", "lock"


class Status(enum.IntEnum):
    PENDING = 0
    JUDGED = 1
    EMPTY = 2  # neither engine found anything
    FAILED = 3  # NaN, an error, or a frame that cannot be read
    UNJUDGED = 4  # it ran, but the reference gave nothing to judge it by


@dataclass
class EngineState:
    key: str = ""
    actual: RuntimeInfo | None = None
    build_ms: float = 0
    peak_memory: int = 0
    error: str = ""  # why it stopped
    accuracy: dict[str, float] = field(default_factory=dict)  # against ground truth
    neighbour_overlap: float | None = None
    truth_notes: list[str] = field(default_factory=list)  # what the accuracy leaves out
    truth_error: str = ""  # why it has no accuracy, though there is ground truth
    labels_digest: str = ""  # of the user's own labels, if the accuracy is against those


@dataclass(frozen=True, eq=False)
class Entry:
    """What the list of comparisons shows."""

    folder: Path
    plan: Plan
    key: str  # of the request
    created: float
    engines: list[EngineState]
    finished: bool  # every engine has been through every frame
    version: int = FORMAT_VERSION
    moves: tuple[Move, ...] = ()  # from the stored plan's sources to those of `plan`

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        """The input that could not be used, ground truth included."""
        truth = self.plan.truth.name if self.plan.truth else ""
        reasons = dict.fromkeys(engine.truth_error for engine in self.engines)
        return (*self.plan.skipped, *(Skipped(truth, reason) for reason in reasons if reason))

    @property
    def labels(self) -> tuple[str, ...]:
        """Of the engines as they ran."""
        return labels_of(self.plan.contenders, [engine.actual for engine in self.engines])

    @property
    def when(self) -> str:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(self.created))


class Comparison:
    """An entry with its journal read. Arrays have a row per sample and a column per engine."""

    def __init__(self, entry: Entry) -> None:
        self.entry, self.plan, self.engines = entry, entry.plan, entry.engines
        shape = (len(self.plan), len(self.engines))
        self.status = np.zeros(shape, np.int8)
        self.values = np.full(shape, np.nan)
        self.badness = np.zeros(shape)  # orders the worst frames
        self.unread = np.zeros(shape, bool)  # failed for want of pixels, so worth another try
        self.times = np.full((*shape, len(STAGES)), np.nan, np.float32)
        self.seconds = np.full(len(self.plan), np.nan)
        self.files: dict[int, str] = {}
        self.causes: dict[tuple[int, int], str] = {}
        self.by_class: list[Shares] = [{} for _ in self.engines]
        self.by_size: list[Shares] = [{} for _ in self.engines]
        self.counts: dict[str, NDArray[np.int32]] = {}
        for line in lines_of(entry.folder / JOURNAL):
            with suppress(*MALFORMED, RecursionError):  # its frame is simply still to do
                self._take(json.loads(line))

    @property
    def can_continue(self) -> bool:
        unscored = any(engine.truth_error for engine in self.engines)
        return not self.entry.finished or bool(self.unread.any()) or unscored

    @functools.cached_property
    def changes(self) -> dict[int, Changes]:
        """By engine, once they have been scored against ground truth."""
        return load_changes(self.entry.folder, len(self.plan))

    def name(self, number: int) -> str:
        """A sample as the user knows it."""
        refs = self.plan.refs(number)
        name = self.files.get(number) or f"{refs[0].source.name}#{refs[0].index}"
        return f"{name} → #{refs[1].index}" if len(refs) > 1 else name

    def counts_at(self, number: int, engine: int) -> dict[str, int]:
        if self.status[number, engine] not in (Status.JUDGED, Status.EMPTY) or not engine:
            return {}
        return {name: int(column[number, engine]) for name, column in self.counts.items()}

    def detail(self, number: int, engine: int) -> str:
        """What went wrong on a frame."""
        return self.causes.get((number, engine)) or describe_counts(self.counts_at(number, engine))

    def scores(self, engine: int) -> NDArray[np.float64]:
        """Agreement for a plot: a failed frame is 0, and one that is not judged is NaN."""
        return np.where(self.status[:, engine] == Status.FAILED, 0, self.values[:, engine])

    def result(self, number: int, engine: int) -> Result | None:
        """Kept for the worst frames, and for those that a figure needs."""
        return load_result(
            result_path(self.entry.folder, number, engine), self.plan.definition.results
        )

    def _take(self, line: dict[str, Any]) -> None:
        number = line["sample"]
        if not (isinstance(number, int) and 0 <= number < len(self.status)):
            return
        if line["time"] is not None:
            self.seconds[number] = line["time"]
        if line["file"]:
            self.files[number] = str(line["file"])
        # In version 1, an unreadable frame shows only by having neither.
        unread = bool(line.get("unread", line["time"] is None and not line["file"]))
        for engine, found in enumerate(line["engines"][: len(self.engines)]):
            if found is None or self.status[number, engine] in (Status.JUDGED, Status.EMPTY):
                continue
            status = Status[found["status"].upper()]
            judged = status in (Status.JUDGED, Status.EMPTY)
            value = float(found["agreement"]) if judged else np.nan
            if judged and not 0 <= value <= 1:
                continue
            self.badness[number, engine] = badness(found)
            self.unread[number, engine] = unread and status == Status.FAILED
            self.times[number, engine] = np.clip(found.get("ms", np.nan), 0, 1e9)
            for name, count in found.get("counts", {}).items():
                if name not in self.counts:
                    self.counts[name] = np.zeros(self.status.shape, np.int32)
                self.counts[name][number, engine] = count
            if status == Status.JUDGED:
                _merge(self.by_class[engine], found.get("classes", {}))
                _merge(self.by_size[engine], found.get("sizes", {}))
            self.causes.pop((number, engine), None)
            if "cause" in found:
                self.causes[number, engine] = str(found["cause"])
            self.status[number, engine], self.values[number, engine] = status, value


def badness(found: dict[str, Any]) -> float:
    """Of one engine's entry in the journal. A failed frame is worse than any other."""
    return float(found.get("severity", 1 - found.get("agreement", -1)))


def comparisons_dir() -> Path:
    return data_dir() / "comparisons"


def find_comparison(name: str) -> Path:
    folder = comparisons_dir() / name
    if Path(name).name != name or not (folder / PLAN).is_file():
        raise UsageError(f"There is no comparison {name!r}.", "See `framescope comparisons`.")
    return folder


def result_path(folder: Path, number: int, engine: int) -> Path:
    return folder / "results" / f"{number}-{engine}.npz"


def create_entry(plan: Plan, key: str, engines: list[EngineState]) -> Entry:
    folder = comparisons_dir() / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    entry = Entry(folder, plan, key, time.time(), engines, finished=False)
    fields = {"key": key, "created": entry.created, **plan.to_json()}
    keep_listings(folder, plan)
    write_versioned(folder / PLAN, FORMAT_VERSION, fields)
    save_state(folder, engines)
    return entry


def save_state(folder: Path, engines: Sequence[EngineState], finished: bool = False) -> None:
    fields = {"finished": finished, "engines": [asdict(engine) for engine in engines]}
    write_versioned(folder / STATE, FORMAT_VERSION, fields)


def open_entry(folder: Path) -> Entry:
    data = read_versioned(folder / PLAN, FORMAT_VERSION)
    if data is None:
        raise StorageError(f"{folder} holds no comparison that can be read.", "Sweep again.")
    try:
        plan, key, created = Plan.from_json(data), str(data["key"]), float(data["created"])
    except MALFORMED as error:
        kept = set_aside(folder / PLAN)
        raise StorageError(f"{kept} is damaged.", "Sweep again.") from error
    if plan.task not in TASKS:
        raise NewerFormatError(f"{folder} compares the unknown task {plan.task}.", "Upgrade.")
    engines = [EngineState() for _ in plan.contenders]
    fresh = Entry(folder, plan, key, created, engines, False, data["version"])
    return read_record(folder / STATE, FORMAT_VERSION, partial(_with_state, fresh)) or fresh


def _with_state(entry: Entry, state: dict[str, Any]) -> Entry:
    engines = [
        EngineState(**{**item, "actual": item["actual"] and RuntimeInfo(**item["actual"])})
        for item, _ in zip(state["engines"], entry.engines, strict=True)
    ]
    return replace(entry, engines=engines, finished=bool(state["finished"]))


def relocated(entry: Entry, sources: Sequence[Source] = ()) -> Entry:
    """On its footage as it is today, which may be among `sources`."""
    moves = find_moves(entry.folder, entry.plan, sources)
    return replace(entry, plan=moved(entry.plan, moves), moves=moves)


def open_comparison(folder: Path, sources: Sequence[Source] = ()) -> Comparison:
    return Comparison(relocated(open_entry(folder), sources))


def list_entries() -> list[Entry]:
    """Newest first. Those that are damaged, or from a later release, are left out."""
    entries = []
    for plan in comparisons_dir().glob(f"*/{PLAN}"):
        with suppress(FramescopeError):
            entries.append(open_entry(plan.parent))
    return sorted(entries, key=lambda entry: entry.created, reverse=True)


def delete_comparison(folder: Path) -> None:
    open_entry(folder)  # refuses what is not ours, or is from a later release
    try:
        with locked(folder / LOCK, "this comparison", timeout=1):
            (folder / PLAN).unlink()
        shutil.rmtree(folder)
    except OSError as error:
        raise explain(error) from error


def frame_agreement(
    sources: Sequence[Source], model: ModelSpec | None = None
) -> dict[str, tuple[NDArray[np.int64], NDArray[np.float64]]]:
    """By fingerprint: judged frames and their lowest agreement, in the newest comparison.

    With `model`, only comparisons of that model's engines count.
    """
    found: dict[str, tuple[NDArray[np.int64], NDArray[np.float64]]] = {}
    for entry in list_entries():
        wanted = [source for source in sources if source.fingerprint not in found]
        marks = {mark for source in wanted for mark in (source.fingerprint, source.location)}
        swept = (mark for s in entry.plan.sources for mark in (s.fingerprint, s.location))
        if marks.isdisjoint(swept) or len(entry.engines) < 2:
            continue
        if model and {contender.model for contender in entry.plan.contenders} - {None} != {model}:
            continue
        comparison = Comparison(relocated(entry, sources))
        lowest = np.fmin.reduce([comparison.scores(e) for e in range(1, len(entry.engines))])
        for source, (indices, numbers) in comparison.plan.by_source().items():
            if source.fingerprint in marks and (judged := np.isfinite(lowest[numbers])).any():
                found[source.fingerprint] = indices[judged], lowest[numbers][judged]
    return found


def lines_of(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from file
    except FileNotFoundError:
        return
    except OSError as error:
        raise explain(error) from error


def _merge(shares: Shares, more: dict[str, Sequence[float]]) -> None:
    for group, (agreed, total) in more.items():
        before = shares.get(group, (0.0, 0.0))
        if 0 <= agreed <= total and total > 0:
            shares[group] = (before[0] + agreed, before[1] + total)
