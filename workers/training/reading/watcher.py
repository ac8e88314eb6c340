"""Follows one run, here or on a host, and gives frozen snapshots of it."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from workers.core.errors import CancelledError, FramescopeError, explain
from workers.core.progress import check_cancelled
from workers.training.machines import Machine
from workers.training.node.folder import LOG, METRICS, SAMPLES
from workers.training.reading.log_metrics import LogMetrics
from workers.training.reading.log_text import Tail, TailReader, explaining_lines
from workers.training.reading.mirror import Mirror
from workers.training.reading.names import loss_name
from workers.training.reading.series import STEP, Curve, Metrics
from workers.training.reading.sources import Sources, parser_for
from workers.training.runs import Run, Standing

_CLIPS = (".mp4", ".mov", ".mkv", ".webm", ".gif", ".png", ".jpg", ".jpeg")


@dataclass(frozen=True, eq=False)
class Drawing:
    """One metric of one run."""

    name: str  # as the run has it
    unit: str
    curve: Curve
    abandoned: tuple[Curve, ...]
    restarts: tuple[float, ...]
    last: float
    state: object  # equal for as long as there is nothing new to draw


@dataclass(frozen=True, eq=False)
class Snapshot:
    run: Run
    standing: Standing
    problem: FramescopeError | None = None  # why this may be out of date
    step: int | None = None
    total: int | None = None
    rate: float | None = None  # steps a second
    metrics: dict[str, float] = field(default_factory=dict)  # the last values
    unread: int = 0  # bytes still to parse
    log: Path | None = None
    tail: Tail = field(default_factory=Tail)
    samples: tuple[Path, ...] = ()  # oldest first
    unit: str = STEP  # of step, total and rate
    constant: tuple[str, ...] = ()  # metrics that have had one value only
    notes: tuple[str, ...] = ()  # what was not read, or was guessed

    @property
    def loss(self) -> float | None:
        name = loss_name(self.metrics)
        return None if name is None else self.metrics[name]

    @property
    def position(self) -> str:
        """`1,200 / 5,000`; empty before the first step."""
        if self.step is None:
            return ""
        return f"{self.step:,}" + (f" / {self.total:,}" if self.total else "")

    @property
    def seconds_left(self) -> float | None:
        if self.standing.state != "running" or not (self.rate and self.total) or self.step is None:
            return None
        return max(self.total - self.step, 0) / self.rate

    @property
    def explanation(self) -> list[str]:
        return explaining_lines(self.tail.everything) if self.standing.state == "failed" else []


class Watcher:
    """For one thread at a time. With `last_bytes`, it skims: no samples, and only files' ends."""

    def __init__(self, run: Run, machine: Machine, last_bytes: int | None = None) -> None:
        self.run, self._machine, self._skims = run, machine, last_bytes is not None
        self._mirror = Mirror(run, machine) if run.host else None
        self._sources = Sources(last_bytes)
        self._observed = Metrics()  # gives a rate to sources that have no clock
        self._attempt = 0.0  # when the attempt that `_observed` times began
        self._tail: TailReader | None = None
        self._samples: list[Path] = []
        self._notes: list[str] = []
        self.standing = Standing()
        self.problem: FramescopeError | None = None
        self.behind = True

    @property
    def log(self) -> Path | None:
        return self._tail.path if self._tail else None

    def look(self, unreachable: FramescopeError | None = None) -> None:
        """Ask how the run stands, and fetch what a remote one has added.

        `unreachable` is why its host did not answer just now: it saves waiting again.
        """
        run, look = self.run, None
        self.problem, self.behind = None, False
        try:
            if unreachable is not None:
                raise unreachable
            # The state is read first: all that a run wrote before it ended is then listed.
            look = self._machine.ask("look", folder=run.folder, attached=run.attached)
            self.standing = Standing.from_look(look, run.attached)
            if self._mirror is not None:
                self._mirror.remember(look)
                self.behind = self._mirror.update(self.standing.files, samples=not self._skims)
        except CancelledError:
            raise
        except (FramescopeError, OSError) as error:
            self.problem = explain(error)
            if look is None and not self.standing.exists and self._mirror is not None:
                seen = self._mirror.last_seen()
                self.standing = Standing.from_look(seen, run.attached) if seen else self.standing
        self._sort_files()

    def read(self, seconds: float = math.inf) -> None:
        """Parse what is new, for at most about `seconds`."""
        deadline = time.monotonic() + seconds
        ended = self.standing.state != "running" and not self.behind
        while self._sources.read_piece(ended=ended):
            check_cancelled()
            if time.monotonic() > deadline:
                self.behind = True
                return

    def catch_up(self) -> Snapshot:
        while True:
            self.look()
            self.read()
            if not self.behind:
                return self.snapshot()

    def snapshot(self) -> Snapshot:
        everything, series = self._sources.all_metrics, self._sources.series()
        loss = loss_name(series)
        ordered = [series[loss][1], *everything] if loss else everything
        step, unit = next(((m.step, m.unit) for m in ordered if m.step is not None), (None, STEP))
        total = next((m.total for m in ordered if m.total and m.unit == unit), None)
        return Snapshot(
            self.run,
            self.standing,
            self.problem,
            None if step is None else int(step),
            int(total) if total and total >= (step or 0) else None,
            self._rate(ordered[0], step) if ordered else None,
            {name: one.last_value for name, (one, _) in series.items() if len(one)},
            self._sources.unread,
            self.log,
            self._tail.read() if self._tail else Tail(),
            tuple(self._samples),
            unit,
            tuple(name for name, (one, _) in series.items() if len(one) and not one.varies),
            (*self._sources.notes(), *self._notes),
        )

    def drawing(self, name: str, span: tuple[float, float] | None = None) -> Drawing | None:
        """Runs name their loss differently, so "loss" means the training loss by any name."""
        known = self._sources.series()
        found = name if name in known or name != "loss" else loss_name(known)
        if found not in known:
            return None
        series, metrics = known[found]
        restarts = tuple(metrics.restarts)
        state = (name, series, len(series), series.last_step, restarts, span)
        abandoned = tuple(series.abandoned)
        curve = series.curve(span)
        return Drawing(found, metrics.unit, curve, abandoned, restarts, series.last_value, state)

    def _rate(self, metrics: Metrics, step: float | None) -> float | None:
        """Of this attempt alone: a resumed run may load for minutes before it takes a step."""
        attempt = 0 if self.run.attached else self.standing.started
        if step is not None and not self.behind:
            if attempt != self._attempt or step < (self._observed.step or 0):
                self._observed, self._attempt = Metrics(), attempt
            # Only a change is timed: the first step that is seen may have been reached long ago.
            if self._observed.step is not None and step > self._observed.step:
                self._observed.note_time(time.monotonic(), step)
            self._observed.step = step
        return metrics.rate(since=attempt or -math.inf) or self._observed.rate()

    def _sort_files(self) -> None:
        local = self._mirror.local if self._mirror else Path
        by_age = sorted(self.standing.files, key=lambda file: file[2])
        files = {local(path): self._shortened(path) for path, *_ in by_age}
        samples = [path for path in files if path.parent.name == SAMPLES]
        self._samples = [p for p in samples if p.suffix.lower() in _CLIPS and p.exists()]
        others = [path for path in files if path.parent.name != SAMPLES]
        logs = [path for path in others if parser_for(path) is LogMetrics and path.exists()]
        log = next((path for path in logs if path.name == LOG), logs[-1] if logs else None)
        if log != self.log:
            self._tail = TailReader(log) if log else None
        record = self.standing.record
        if record.get("trainer", "").startswith(("instancev", "sampling", "finetune")):
            others = [path for path in others if path.name == METRICS]  # the rest repeat it
        self._sources.follow({p: files[p] for p in others if p not in logs or p == log})
        self._notes = []
        if log is not None and self.run.attached and len(logs) > 1:
            self._notes.append(f"Of {len(logs)} logs, only {files[log]} is read.")
        guessed = record.get("lightning_folder")
        if guessed and any(PurePath(path).is_relative_to(guessed) for path, *_ in by_age):
            self._notes.append(f"{guessed} is taken for this run's: it was the next to be made.")

    def _shortened(self, path: str) -> PurePath:
        """From the run's folder, or else from the folder that its command runs in."""
        whole = PurePath(path)
        for base in (self.run.folder, self.standing.record.get("directory")):
            if base and PurePath(base) in whole.parents:
                return whole.relative_to(base)
        return PurePath(whole.name) if path == self.run.folder else whole
