"""Follows a comparison's objects through its frames, on the reference and on one other engine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.compare.object_log import OBJECTS, read_objects
from workers.compare.saved import Comparison, Status, lines_of
from workers.compare.wording import letter
from workers.core.frames import IMAGES_PER_SECOND, FrameRef, Source
from workers.core.overlays import Overlay
from workers.core.progress import Progress, report
from workers.core.text import counted
from workers.tasks.over_time import KINDS, Clip, Event, Followed

LONGEST_STEP = 0.25  # seconds between two frames of a video that are not neighbours
SHORTEST_CLIP = 5  # frames
_WHY = {
    "sparse": "too far apart, or too few in a row",
    "unrelated": "in which nothing carries over from one to the next",
    "unkept": "whose objects were not kept with the comparison",
    "unjudged": "that did not run on both engines",
}

Counters = Mapping[Path, Sequence[Any]]  # lines and zones, by their source's location


@dataclass(frozen=True, eq=False)
class Finding:
    event: Event
    clip: Clip
    engine: int  # on which it happens

    @property
    def first(self) -> FrameRef:
        return FrameRef(self.clip.source, self.event.frames[0])

    @property
    def last(self) -> FrameRef:
        return FrameRef(self.clip.source, self.event.frames[-1])

    @property
    def seconds(self) -> float | None:
        """At which it begins, in a video."""
        row = np.searchsorted(self.clip.indices, self.first.index)
        return float(self.clip.seconds[row]) if self.clip.source.kind == "video" else None

    @property
    def name(self) -> str:
        """`car 3`, by its track on the reference if it has one."""
        numbers = [number for number in self.event.ids if number is not None]
        return f"{self.event.label} {numbers[0]}" if numbers else self.event.label

    @property
    def title(self) -> str:
        return f"{self.name} {self.event.kind} on {letter(self.engine)}"

    @property
    def stretch(self) -> str:
        first, last = self.first.index, self.last.index
        return f"#{first}" if first == last else f"#{first}–{last}"

    def span(self, margin: float) -> tuple[int, int]:
        """Its frames, with so many seconds of the clip on each side."""
        indices, seconds = self.clip.indices, self.clip.seconds
        start, end = seconds[np.searchsorted(indices, [self.first.index, self.last.index])]
        near = indices[np.maximum(start - seconds, seconds - end).round(6) <= margin]
        return int(near[0]), int(near[-1])


@dataclass(frozen=True)
class Count:
    what: str
    label: str
    reference: int
    other: int

    @property
    def title(self) -> str:
        return f"{self.what}: {self.label or 'nothing'}"

    @property
    def difference(self) -> int:
        return self.other - self.reference


@dataclass(eq=False)
class OverTime:
    engine: int
    clips: list[tuple[Clip, Followed]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # the gravest first
    counts: list[Count] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # what it cannot tell, which fails a gate
    notes: list[str] = field(default_factory=list)
    too_few: bool = False  # a sweep of every frame would tell more

    @property
    def frames(self) -> int:
        return sum(len(clip.indices) for clip, _ in self.clips)

    @property
    def events(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.event.marginal]

    @property
    def headline(self) -> str:
        if not self.clips:
            return "Cannot tell"
        kinds = Counter(finding.event.kind for finding in self.events)
        listed = ", ".join(f"{kind} {kinds[kind]:,}" for kind in KINDS if kinds[kind])
        frames = counted(self.frames, "frame")
        if not listed:
            return f"No event in {frames}"
        return f"{counted(len(self.events), 'event')} in {frames}: {listed}"

    def draw(
        self, ref: FrameRef, finding: Finding | None = None
    ) -> tuple[int, Sequence[Sequence[Overlay]]] | None:
        """Each side's overlays, and their frame: between two that ran, the earlier."""
        for clip, followed in self.clips:
            if clip.source == ref.source and clip.indices[0] <= ref.index <= clip.indices[-1]:
                row = int(np.searchsorted(clip.indices, ref.index, "right")) - 1
                event = finding.event if finding and finding.clip is clip else None
                return int(clip.indices[row]), followed.draw(row, event)
        return None


def has_video(comparison: Comparison) -> bool:
    return any(source.kind == "video" for source in comparison.plan.sources)


def follow_all(comparison: Comparison, counters: Counters | None = None) -> list[OverTime]:
    """One for each engine after the reference; none if the task has nothing to follow."""
    engines = range(1, len(comparison.engines)) if comparison.plan.definition.tracking else ()
    return [follow(comparison, engine, counters) for engine in engines]


def follow(comparison: Comparison, engine: int, counters: Counters | None = None) -> OverTime:
    plan, found = comparison.plan, OverTime(engine)
    tracking, threshold = plan.definition.tracking, plan.threshold
    assert tracking is not None
    sides = _results(comparison, engine)
    judged = np.isin(comparison.status[:, engine], (Status.JUDGED, Status.EMPTY))
    kept = np.array([a is not None and b is not None for a, b in zip(*sides, strict=True)], bool)
    left_out: Counter[str] = Counter()
    objects = 0
    for source, (indices, numbers) in plan.by_source().items():
        seconds = comparison.seconds[numbers]
        seconds = seconds if source.kind == "video" else indices / IMAGES_PER_SECOND
        next_id = 1
        for rows in _runs(source, indices, seconds, (judged & kept)[numbers]):
            clip, own = Clip(source, indices[rows], seconds[rows], next_id), numbers[rows].tolist()
            if not (judged[own[0]] and kept[own[0]]):
                left_out["unkept" if judged[own[0]] else "unjudged"] += 1
                continue
            report(Progress("Following the objects", own[0], len(plan)))
            a, b = ([side[number] for number in own] for side in sides)
            shown = [sum(tracking.count_objects(one, threshold) for one in side) for side in (a, b)]
            objects += sum(shown)
            if len(own) < SHORTEST_CLIP:
                left_out["sparse"] += len(own) * any(shown)
            elif any(shown) and not (
                (source.kind == "video" and np.diff(clip.seconds).max() <= LONGEST_STEP)
                or any(tracking.is_continuous(side, threshold) for side in (a, b))
            ):
                left_out["unrelated"] += len(own)
            else:
                at = (counters or {}).get(source.location, ())
                found.clips.append((clip, tracking.follow(clip, a, b, threshold, at)))
                next_id = found.clips[-1][1].next_id
    _gather(found)
    found.too_few = bool(left_out["sparse"] or left_out["unkept"])
    found.doubts = [
        f"Cannot tell what happens over time on {counted(count, 'frame')} {_WHY[why]}."
        for why, count in left_out.items()
        if count
    ]
    if not objects and not found.doubts:
        found.clips.clear()
        found.doubts.append("Cannot tell what happens over time: neither engine finds an object.")
    if any(np.diff(clip.indices).max() > 1 for clip, _ in found.clips):
        found.notes.append("Not every frame was swept, so a flicker between two is not seen.")
    if len(found.clips) > len({clip.source for clip, _ in found.clips}):
        found.notes.append(
            f"The frames lie in {len(found.clips):,} stretches, and an object has a track in each."
        )
    return found


def over_time_json(found: OverTime) -> dict[str, Any]:
    return {
        "frames": found.frames,
        "cannot_tell": found.doubts,
        "notes": found.notes,
        "events": [_finding_json(f) for f in found.events],
        "marginal": [_finding_json(f) for f in found.findings if f.event.marginal],
        "counts": [vars(count) for count in found.counts],
    }


def _finding_json(finding: Finding) -> dict[str, Any]:
    event = finding.event
    return {
        "kind": event.kind,
        "engine": finding.engine,
        "label": event.label,
        "ids": list(event.ids),
        "source": finding.clip.source.path,
        "first": finding.first.index,
        "last": finding.last.index,
        "time": finding.seconds,
        "frames": len(event.frames),
        "detail": event.detail,
    }


def _results(comparison: Comparison, engine: int) -> list[list[Any]]:
    """For each side and sample. Before format 3, only `results/` has any."""
    plan, folder = comparison.plan, comparison.entry.folder
    tracking, engines = plan.definition.tracking, (0, engine)
    assert tracking is not None
    logged = read_objects(lines_of(folder / OBJECTS), plan.definition.results[0], engines)

    def result(number: int, side: int) -> Any:
        if (found := logged.get((number, side))) is not None:
            return found
        whole = comparison.result(number, side)
        return None if whole is None else tracking.condense(whole, plan.threshold)

    return [[result(number, side) for number in range(len(plan))] for side in engines]


def _runs(
    source: Source,
    indices: NDArray[np.int64],
    seconds: NDArray[np.float64],
    usable: NDArray[np.bool_],
) -> Iterator[NDArray[np.intp]]:
    """Rows that follow each other closely. One that cannot be used stands alone."""
    steps = np.diff(indices)
    close = (steps > 1) & (np.diff(seconds) <= LONGEST_STEP) & (source.kind == "video")
    joined = ((steps == 1) | close) & usable[1:] & usable[:-1]
    yield from np.split(np.arange(len(indices)), np.flatnonzero(~joined) + 1)


def _gather(found: OverTime) -> None:
    totals: tuple[Counter[tuple[str, str]], ...] = Counter(), Counter()
    for clip, followed in found.clips:
        found.findings += [Finding(e, clip, found.engine * e.side) for e in followed.events]
        for total, counts in zip(totals, followed.counts, strict=True):
            total.update(counts)
    found.findings.sort(key=lambda f: (f.event.marginal, -len(f.event.frames)))
    keys = list(dict.fromkeys([*totals[0], *totals[1]]))
    order = {what: place for place, what in enumerate(dict.fromkeys(what for what, _ in keys))}
    counted_at = {what for what, label in keys if label}
    keys = [(what, label) for what, label in keys if label or what not in counted_at]
    keys.sort(key=lambda key: (order[key[0]], -totals[0][key], key[1]))
    found.counts = [Count(*key, totals[0][key], totals[1][key]) for key in keys]
