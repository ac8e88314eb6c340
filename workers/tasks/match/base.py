"""What every keypoint model shares: extraction and matching are separate steps."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import UsageError
from workers.core.frames import Pixels
from workers.core.progress import Notice, report
from workers.core.results import Floats
from workers.models.base import Model, RunGraph
from workers.models.preprocessing import Size
from workers.tasks.match.result import Features, Matches
from workers.tasks.match.settings import MAX_KEYPOINTS, NATIVE, MatchSettings

PADDING_STEP = 256  # keeps the shapes few, for runtimes that build once per shape
KEYPOINT_AXIS = (PADDING_STEP, 1024, MAX_KEYPOINTS)  # least, usual, most


class Matcher(Model):
    """A subclass gives `find_features` and `assign`. The settings are those of `MatchSettings`."""

    main_graph = "matcher"
    keypoint_threshold = -np.inf
    match_threshold = 0.0

    @abstractmethod
    def find_features(self, run: RunGraph, image: Pixels, settings: MatchSettings) -> Features:
        """Candidates in the frame's pixels, in any order. The limit and threshold come later."""

    @abstractmethod
    def assign(
        self, run: RunGraph, a: Features, b: Features, settings: MatchSettings
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each keypoint of `a`, a row of `b` or -1, and a score. Either may have no keypoints.

        Rows that come from padding, or point into it, are dropped later.
        """

    def extract(self, run: RunGraph, images: Sequence[Pixels], **settings: Any) -> list[Features]:
        """Each image's strongest keypoints, best first."""
        chosen = MatchSettings.among(settings)
        return [self._strongest(run, image, chosen) for image in images]

    def match(self, run: RunGraph, a: Features, b: Features, **settings: Any) -> Matches:
        chosen = MatchSettings.among(settings)
        floor = self.match_threshold if chosen.match_threshold is None else chosen.match_threshold
        partners, scores = (column[: len(a)] for column in self.assign(run, a, b, chosen))
        rows = np.flatnonzero((partners >= 0) & (partners < len(b)) & (scores > floor))
        partners = partners[rows].astype(np.intp)
        return Matches(a.keypoints[rows], b.keypoints[partners], np.clip(scores[rows], 0, 1))

    def predict(self, run: RunGraph, images: Sequence[Pixels], **settings: Any) -> list[Matches]:
        if len(images) % 2:
            raise UsageError("A matcher takes frames in pairs.")
        features = self.extract(run, images, **settings)
        pairs = zip(features[::2], features[1::2], strict=True)
        return [self.match(run, a, b, **settings) for a, b in pairs]

    def _strongest(self, run: RunGraph, image: Pixels, settings: MatchSettings) -> Features:
        found = self.find_features(run, image, settings)
        floor = settings.keypoint_threshold
        rows = np.argsort(-found.scores, kind="stable")[: settings.max_keypoints]
        rows = rows[found.scores[rows] > (self.keypoint_threshold if floor is None else floor)]
        if _is_flat(image):
            rows = rows[:0]  # what a network finds here is an echo of its own padding
        return Features(
            found.keypoints[rows], found.scores[rows], found.descriptors[rows], found.size
        )


def long_side(frame: Size, wanted: int, largest: int) -> int:
    """The size that the settings ask for, within what the extractor can afford."""
    if wanted > largest:
        raise UsageError(f"This model takes a size of at most {largest}, not {wanted}.")
    return min(max(frame), largest) if wanted == NATIVE else wanted


@functools.cache  # once for a video, not once a frame
def note_reduction(frame: Size, wanted: int | None, largest: int) -> None:
    if wanted == NATIVE and max(frame) > largest:
        report(Notice(f"A {frame[0]}×{frame[1]} frame was reduced to {largest} px for matching."))


def padded_count(*features: Features) -> int:
    return max(1, -(-max(map(len, features)) // PADDING_STEP)) * PADDING_STEP


def padded(rows: NDArray[Any], count: int) -> Floats:
    """(n, ...) as a batch of one, (1, count, ...), filled up with zeros."""
    batch = np.zeros((1, count, *rows.shape[1:]), np.float32)
    batch[0, : len(rows)] = rows
    return batch


def padding_mask(features: Features, count: int) -> Floats:
    """(1, count): 1 for a keypoint, 0 for padding."""
    return padded(np.ones(len(features)), count)


def _is_flat(image: Pixels) -> bool:
    return all((row == image[0, 0]).all() for row in image)
