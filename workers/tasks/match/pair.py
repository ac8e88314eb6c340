"""Matches two frames. Features and matches are cached, so a threshold reruns RANSAC alone."""

from __future__ import annotations

from dataclasses import astuple, dataclass, replace

from workers.core.frames import Frame, FrameRef
from workers.core.specs import RuntimeInfo, Timing
from workers.core.storage import content_key
from workers.engine.predict import Prediction, ResultCache
from workers.engine.session import EngineInfo, EngineSession
from workers.tasks.match.features import feature_predictor, features_of
from workers.tasks.match.ransac import Geometry, Ransac
from workers.tasks.match.requests import MatchFeatures, Verify
from workers.tasks.match.result import Matches
from workers.tasks.match.settings import MatchSettings


@dataclass(frozen=True)
class Pairing:
    """A frame's partner: the pinned frame, which is A; or else B, `gap` frames on."""

    pinned: FrameRef | None = None
    gap: int = 1

    def of(self, ref: FrameRef) -> tuple[FrameRef, FrameRef] | None:
        if self.pinned is not None:
            return self.pinned, ref
        other = ref.index + self.gap
        return (ref, FrameRef(ref.source, other)) if 0 <= other < ref.source.frames else None


@dataclass(frozen=True, eq=False)
class Matched:
    a: Frame
    b: Frame
    keypoints: tuple[int, int]
    matches: Matches
    geometry: Geometry
    actual: RuntimeInfo
    timing: Timing | None  # None if the networks' results all came from the cache


class PairMatcher:
    def __init__(
        self, engine: EngineSession, info: EngineInfo, settings: MatchSettings, ransac: Ransac
    ) -> None:
        self._engine, self._ransac = engine, ransac
        self._floor = settings.match_threshold
        if self._floor is None:
            self._floor = info.model.details.get("match_threshold")
        unfiltered = settings if self._floor is None else replace(settings, match_threshold=0)
        self._settings = unfiltered.changed()
        self._extractor = feature_predictor(engine, info, self._settings)
        self._cache = ResultCache(info, {"step": "match", **self._settings})

    def match(self, a: Frame, b: Frame) -> Matched:
        first, second = self._extractor.one(a), self._extractor.one(b)
        paired = self._all_matches(first, second)
        found = paired.result
        assert isinstance(found, Matches)
        kept = found.scores > (self._floor or 0)
        matches = Matches(found.points_a[kept], found.points_b[kept], found.scores[kept])
        geometry = self._engine.send(Verify(matches, self._ransac)).value
        steps = [astuple(step.timing) for step in (first, second, paired) if step.timing]
        timing = Timing(*map(sum, zip(*steps, strict=True))) if steps else None
        counts = (len(features_of(first)), len(features_of(second)))
        return Matched(a, b, counts, matches, geometry, paired.actual, timing)

    def _all_matches(self, first: Prediction, second: Prediction) -> Prediction:
        pair = replace(first.frame, key=content_key(_content(first.frame), _content(second.frame)))
        if (cached := self._cache.get(pair)) is not None:
            return cached
        reply = self._engine.send(
            MatchFeatures(features_of(first), features_of(second), self._settings)
        )
        computed = Prediction(pair, reply.value, reply.actual, reply.timing)
        self._cache.put(computed)
        return computed


def _content(frame: Frame) -> object:
    return frame.key or (frame.ref.source.fingerprint, frame.ref.index)
