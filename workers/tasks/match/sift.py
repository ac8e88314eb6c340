"""SIFT. OpenCV extracts on the CPU whatever the engine; the engine finds nearest neighbours."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from workers.core.errors import UsageError
from workers.core.frames import Pixels
from workers.core.specs import ModelInfo
from workers.core.storage import content_key
from workers.models.base import Arrays, Description, Graph, RunGraph
from workers.models.catalog import ResolvedModel
from workers.models.preprocessing import rescale_points, size_of
from workers.tasks.match import base
from workers.tasks.match.result import Features
from workers.tasks.match.settings import NATIVE, MatchSettings

_LARGEST_SIZE = 4096  # the pyramid takes about 230 bytes a pixel
_DIMENSIONS = 128
_LENGTH = 512  # of OpenCV's descriptors
_REVISION = 1


class Sift(base.Matcher):
    def __init__(self, resolved: ResolvedModel) -> None:
        if resolved.weights is not None:
            remedy = "Leave them out, or name their model, such as disk-lightglue."
            raise UsageError(f"{resolved.name} takes no weights.", remedy)
        self.info = ModelInfo(
            task="match",
            name=resolved.name,
            fingerprint=content_key("sift", cv2.__version__, _REVISION),
            details={
                "also_ran": f"OpenCV {cv2.__version__} SIFT on CPU",
                "match_threshold": 0,
                "takes_ratio": True,
            },
        )
        outputs = ("nearest0", "squared_distances0")
        self._graph = Graph(
            name="matcher",
            key=content_key("two-nearest", _REVISION),
            outputs=outputs,
            module=_two_nearest,
            example=_example,
            dynamic={name: {1: "keypoints"} for name in (*_example(), *outputs)},
            axes={"keypoints": base.KEYPOINT_AXIS},
        )

    def describe(self) -> Description:
        return Description(None, "it only finds neighbours; SIFT and the ratio test are outside it")

    def find_features(self, run: RunGraph, image: Pixels, settings: MatchSettings) -> Features:
        frame, wanted = size_of(image), settings.size or NATIVE
        scale = base.long_side(frame, wanted, _LARGEST_SIZE) / max(frame)
        base.note_reduction(frame, wanted, _LARGEST_SIZE)
        size = (max(1, round(frame[0] * scale)), max(1, round(frame[1] * scale)))
        grey = cv2.cvtColor(np.ascontiguousarray(image), cv2.COLOR_RGB2GRAY)
        grey = cv2.resize(
            grey, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        )
        found, descriptors = cv2.SIFT_create(settings.max_keypoints).detectAndCompute(grey, None)
        points = np.array([point.pt for point in found]).reshape(-1, 2)
        return Features(
            rescale_points(points, size, frame),
            np.array([point.response for point in found], np.float32),
            descriptors / _LENGTH if found else np.zeros((0, _DIMENSIONS), np.float32),
            frame,
        )

    def assign(
        self, run: RunGraph, a: Features, b: Features, settings: MatchSettings
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Lowe's ratio test. The score is 1 minus the ratio."""
        count = base.padded_count(a, b)
        inputs = {
            "descriptors0": base.padded(a.descriptors, count),
            "descriptors1": base.padded(b.descriptors, count),
            "mask1": base.padding_mask(b, count),
        }
        outputs = run(self._graph, inputs)
        best, second = np.sqrt(np.maximum(outputs["squared_distances0"][0], 0)).T
        passed = (best < settings.ratio * second) & (len(b) > 1)
        scores = 1 - best / np.maximum(second, 1e-6)
        return np.where(passed, outputs["nearest0"][0], -1), scores


def _example() -> Arrays:
    descriptors = np.zeros((1, base.PADDING_STEP, _DIMENSIONS), np.float32)
    mask = np.ones((1, base.PADDING_STEP), np.float32)
    return {"descriptors0": descriptors, "descriptors1": descriptors.copy(), "mask1": mask}


def _two_nearest() -> Any:
    from workers.tasks.match.assignment import TwoNearest

    return TwoNearest()
