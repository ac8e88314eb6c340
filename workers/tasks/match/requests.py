"""The steps of matching, each of which can be asked of an engine by itself."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from workers.models.base import RunGraph
from workers.models.requests import OnImages, Request
from workers.tasks.match.base import Matcher
from workers.tasks.match.ransac import Geometry, Ransac, estimate
from workers.tasks.match.result import Features, Matches


class Extract(OnImages[list[Features]]):
    def answer(self, model: Matcher, run: RunGraph) -> list[Features]:
        return model.extract(run, self.images, **self.settings)


@dataclass(frozen=True, eq=False)
class MatchFeatures(Request[Matches]):
    a: Features
    b: Features
    settings: dict[str, Any] = field(default_factory=dict)

    def answer(self, model: Matcher, run: RunGraph) -> Matches:
        return model.match(run, self.a, self.b, **self.settings)


@dataclass(frozen=True, eq=False)
class Verify(Request[Geometry]):
    """RANSAC. It runs no graph; the engine answers because the window must not load OpenCV."""

    matches: Matches
    ransac: Ransac

    def answer(self, model: Matcher, run: RunGraph) -> Geometry:
        return estimate(self.matches, self.ransac)
