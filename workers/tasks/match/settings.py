"""What a user can set about extraction and matching."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from workers.core.errors import UsageError

MAX_KEYPOINTS = 3840  # the largest top-K that TensorRT builds
MIN_SIZE = 64
NATIVE = 0
EXTRACTION_SETTINGS = ("size", "max_keypoints", "keypoint_threshold")


@dataclass(frozen=True)
class MatchSettings:
    """None leaves a value to the model."""

    size: int | None = None  # the long side that the extractor sees, or NATIVE
    max_keypoints: int = 1024
    keypoint_threshold: float | None = None
    match_threshold: float | None = None
    ratio: float = 0.8  # SIFT's best distance over its second best

    def __post_init__(self) -> None:
        if self.size not in (None, NATIVE) and (self.size or 0) < MIN_SIZE:
            raise UsageError(f"The size must be {MIN_SIZE} or more, or 0 for the frame's own.")
        if not 1 <= self.max_keypoints <= MAX_KEYPOINTS:
            raise UsageError(f"The keypoint limit must be from 1 to {MAX_KEYPOINTS}.")
        if not math.isfinite(self.keypoint_threshold or 0):
            raise UsageError("The keypoint threshold must be a number.")
        if not 0 <= (self.match_threshold or 0) <= 1:
            raise UsageError("The match threshold must be from 0 to 1.")
        if not 0 < self.ratio <= 1:
            raise UsageError("The ratio must be above 0 and at most 1.")

    @classmethod
    def among(cls, settings: dict[str, Any]) -> Self:
        """Those of a request's settings that concern matching."""
        names = [field.name for field in fields(cls)]
        return cls(**{name: settings[name] for name in names if settings.get(name) is not None})

    def changed(self) -> dict[str, Any]:
        """The values that are not the defaults, as keyword arguments of a matcher's methods."""
        defaults = asdict(type(self)())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}
