"""The frames of a run that are worth labelling, and what that rests on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from workers.core.frames import FrameRef, Source
from workers.core.progress import check_cancelled
from workers.core.results import Floats
from workers.core.text import counted
from workers.media.labels.finding import reviewed_frames
from workers.tasks.detect.mistakes import doubts
from workers.tasks.detect.mistakes.doubts import Doubt, Seen, Signal, Suggestion
from workers.tasks.detect.mistakes.spreading import spread

USUAL_COUNT = 24
_MOST_CANDIDATES = 20_000  # whose vectors are read
_MOST_REVIEWED = 1000  # that the picks keep their distance from


class Known(Protocol):
    """What earlier work has stored about frames."""

    def agreement(self, sources: Sequence[Source]) -> Mapping[FrameRef, float]: ...
    def vectors(self, refs: Sequence[FrameRef]) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Suggested:
    frames: list[Suggestion]  # best first
    ran: int
    signals: dict[Signal, int]  # on how many frames each could be measured
    doubtful: int  # frames with a doubt, less the reviewed ones
    reviewed: int  # of those that ran
    embedded: int  # of the doubtful ones
    remarks: list[str]  # all of that in words


def suggest(
    seen: Iterable[Seen],
    threshold: float,
    count: int,
    known: Known,
    agreement: Mapping[FrameRef, float] | None = None,
) -> Suggested:
    """`agreement` is with a second engine. Without it, saved comparisons are used."""
    runs: dict[Source, list[Seen]] = defaultdict(list)
    for one in sorted({one[0].ref: one for one in seen}.values(), key=lambda s: s[0].ref.index):
        runs[one[0].ref.source].append(one)
    agreement = known.agreement([*runs]) if agreement is None else agreement
    done = {FrameRef(s.source, i) for s in reviewed_frames([*runs]) for i in s.indices.tolist()}
    signals: dict[Signal, int] = {"confidence": 0, "flicker": 0, "disagreement": 0}
    found, reviewed = [], 0
    for frames in runs.values():
        flickers: dict[int, Doubt] = {}
        if doubts.can_track(frames):
            signals["flicker"] += len(frames)
            flickers = dict(sorted(doubts.flicker(frames, threshold), key=lambda f: f[1].weight))
        for frame, boxes in frames:
            check_cancelled()
            own = [flickers.get(frame.ref.index), doubts.low_confidence(boxes, threshold)]
            signals["confidence"] += 1
            if frame.ref in agreement:
                signals["disagreement"] += 1
                own.append(doubts.disagreement(agreement[frame.ref]))
            if frame.ref in done:
                reviewed += 1
            elif any(own):
                found.append(Suggestion(frame, sorted(filter(None, own), key=lambda d: -d.weight)))
    best = sorted(found, key=lambda one: -one.weight)[:_MOST_CANDIDATES]
    seeds = sorted(done, key=lambda ref: (ref.source.path, ref.index))
    refs = [one.frame.ref for one in best] + seeds[:: len(seeds) // _MOST_REVIEWED + 1]
    vectors = known.vectors(refs)
    picked = [best[n] for n in spread(refs, [one.weight for one in best], vectors, count)]
    embedded, ran = int(vectors[: len(best)].any(axis=1).sum()), signals["confidence"]
    remarks = _on_signals(signals) + ([_on_spread(embedded, len(best))] if best else [])
    if len(picked) < min(count, len(best)):
        remarks.append("The other doubtful frames are near copies of these, or of reviewed ones.")
    remarks += [f"Left out: {counted(reviewed, 'reviewed frame')}."] if reviewed else []
    return Suggested(picked, ran, signals, len(found), reviewed, embedded, remarks)


def _on_signals(signals: dict[Signal, int]) -> list[str]:
    ran, names, lacking = signals["confidence"], ["low confidence"], []
    for count, name, remedy in (
        (signals["flicker"], "flickering tracks", "need a video, at 2 frames a second or more"),
        (signals["disagreement"], "engines' disagreement", "needs a comparison of this model"),
    ):
        if count:
            names.append(name if count == ran else f"{name} (on {count:,} of {ran:,} frames)")
        else:
            lacking.append(f"{name}, which {remedy}")
    return [f"Used: {', '.join(names)}."] + [f"Not used: {'; '.join(lacking)}."] * bool(lacking)


def _on_spread(embedded: int, doubtful: int) -> str:
    if not embedded:
        return "These frames are not indexed, so they are spread by time and order."
    rest = f" The index lacks {doubtful - embedded:,}, which are spread by time and order."
    return "Spread out by their embeddings." + (rest if embedded < doubtful else "")
