"""From one source's detections to its tracks. It is pure, and runs no model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import UsageError
from workers.core.frames import IMAGES_PER_SECOND, Source
from workers.core.labels import class_key
from workers.core.progress import check_cancelled
from workers.tasks.detect.result import Detections
from workers.tasks.detect.tracking.association import Associator

_EXACT = 1e-6  # seconds
_AHEAD_FRAMES, _AHEAD_SECONDS = 3, 0.4  # at most, to settle a doubtful pair


@dataclass(frozen=True)
class TrackerSettings:
    threshold: float = DEFAULT_THRESHOLD  # a box from this score up may start a track
    max_gap: float = 1.0  # seconds for which an object may be hidden, and keep its id
    min_duration: float = 0.2  # seconds for which it must be seen at the threshold
    min_iou: float = 0.2  # of a box and where its object was expected
    classes: tuple[str, ...] | None = None  # keeps the tracks whose vote gives one of these

    def __post_init__(self) -> None:
        for name, most in (
            ("threshold", 1),
            ("max_gap", 3600),
            ("min_duration", 3600),
            ("min_iou", 1),
        ):
            if not 0 <= (value := getattr(self, name)) <= most:
                flag = name.replace("_", "-")
                raise UsageError(f"--{flag} must be from 0 to {most:,}, not {value:g}.")


@dataclass(frozen=True, eq=False)
class Track:
    """One object. The columns have a row for each frame in which it has a box."""

    id: int
    label: str  # the class with the most score, summed over its boxes
    class_id: int
    votes: dict[str, float]  # each class's share of that score, most first
    indices: NDArray[np.int64]  # ascending
    times: NDArray[np.float64]
    boxes: NDArray[np.float32]  # the detector's own
    scores: NDArray[np.float32]

    @property
    def first(self) -> int:
        return int(self.indices[0])

    @property
    def last(self) -> int:
        return int(self.indices[-1])


@dataclass(frozen=True, eq=False)
class Tracks:
    tracks: tuple[Track, ...]  # by id, which is the order in which they appear
    ids: dict[int, NDArray[np.int64]]  # by frame: for each row of its detections, an id or 0
    step: float  # the usual seconds from one frame to the next
    other_classes: tuple[Track, ...] = ()  # left out by `classes`; their ids are 0


def frame_rate(source: Source) -> float:
    """A folder of images states none, and is taken to run as it plays."""
    return source.frames / source.duration if source.duration > 0 else IMAGES_PER_SECOND


def track(
    frames: Iterable[tuple[int, Detections]],
    rate: float,
    settings: TrackerSettings | None = None,
    *,
    times: Sequence[float] | None = None,
    first_id: int = 1,
) -> Tracks:
    """`frames` are indices in ascending order, each with all of its boxes: weak ones bridge gaps.

    `rate` is the source's own, in frames a second, however it was sampled. `times` are the
    frames' timestamps, where those are known.
    """
    settings, given = settings or TrackerSettings(), list(frames)
    indices = np.array([index for index, _ in given], np.int64)
    if (np.diff(indices) <= 0).any():
        raise ValueError("The tracker takes each frame once, and in order")
    seconds = indices / rate if times is None else np.array(times, np.float64)
    if (np.diff(seconds) <= 0).any():  # damaged timestamps
        seconds = indices / rate
    step = float(np.median(np.diff(seconds))) if len(given) > 1 else 1 / rate
    associator = Associator(settings.threshold, settings.min_iou, settings.max_gap + step * 1.5)
    timed = [(found, time) for (_, found), time in zip(given, seconds.tolist(), strict=True)]
    numbers, ahead = [], min(max(int(_AHEAD_SECONDS / step), 1), _AHEAD_FRAMES)
    for following, now in enumerate(timed, 1):
        check_cancelled()
        numbers.append(associator.step(*now, timed[following : following + ahead]))
    if not given:
        return Tracks((), {}, step)

    needed = min(math.ceil((settings.min_duration - _EXACT) / step), len(given))
    wanted = None if settings.classes is None else set(map(class_key, settings.classes))
    seen = _Sightings([found for _, found in given], numbers, indices, seconds)
    tracks: list[Track] = []
    others, id_of = [], np.zeros(seen.count + 1, np.int64)
    for number, rows in seen.by_object():
        if np.count_nonzero(seen.scores[rows] >= settings.threshold) < needed:
            continue
        votes = seen.votes(rows)
        if wanted is None or class_key(seen.labels[next(iter(votes))]) in wanted:
            id_of[number] = first_id + len(tracks)
            tracks.append(seen.track(first_id + len(tracks), rows, votes))
        else:
            others.append(seen.track(0, rows, votes))
    ids = {index: id_of[own] for index, own in zip(indices.tolist(), numbers, strict=True)}
    return Tracks(tuple(tracks), ids, step, tuple(others))


class _Sightings:
    """All frames' boxes that belong to an object, as columns."""

    def __init__(
        self,
        found: Sequence[Detections],
        numbers: Sequence[NDArray[np.int64]],
        indices: NDArray[np.int64],
        seconds: NDArray[np.float64],
    ) -> None:
        self.labels = max((one.labels for one in found), key=len)
        owned = [own > 0 for own in numbers]

        def joined(columns: Iterable[NDArray[Any]]) -> NDArray[Any]:
            return np.concatenate([c[rows] for c, rows in zip(columns, owned, strict=True)])

        self._numbers, self.scores = joined(numbers), joined(one.scores for one in found)
        self._boxes = joined(one.boxes for one in found)
        self._classes = joined(one.class_ids for one in found)
        counts = list(map(np.count_nonzero, owned))
        self._indices, self._times = indices.repeat(counts), seconds.repeat(counts)
        self.count = int(self._numbers.max(initial=0))

    def by_object(self) -> Iterable[tuple[int, NDArray[np.intp]]]:
        order = np.argsort(self._numbers, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(self._numbers[order])) + 1)
        return enumerate(parts if self.count else [], 1)

    def votes(self, rows: NDArray[np.intp]) -> dict[int, float]:
        sums = np.bincount(self._classes[rows], self.scores[rows] + _EXACT)
        order = np.argsort(-sums, kind="stable")[: np.count_nonzero(sums)]
        return dict(zip(order.tolist(), (sums[order] / sums.sum()).tolist(), strict=True))

    def track(self, id: int, rows: NDArray[np.intp], votes: dict[int, float]) -> Track:
        shares = {self.labels[class_id]: share for class_id, share in votes.items()}
        columns = self._indices[rows], self._times[rows], self._boxes[rows], self.scores[rows]
        return Track(id, next(iter(shares)), next(iter(votes)), shares, *columns)
