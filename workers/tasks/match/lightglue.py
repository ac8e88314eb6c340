"""LightGlue behind SuperPoint, DISK or ALIKED."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import WeightsError
from workers.core.frames import Pixels
from workers.core.results import Floats
from workers.core.specs import ModelInfo
from workers.core.storage import content_key
from workers.models import weights
from workers.models.base import Arrays, Description, Graph, RunGraph
from workers.models.catalog import ResolvedModel
from workers.models.image_processors import read_processor
from workers.models.preprocessing import Preprocessing, Size, rescale_points, size_of
from workers.models.pretrained import load_network, read_config, weight_files
from workers.tasks.match import base, published
from workers.tasks.match.result import Features
from workers.tasks.match.settings import MAX_KEYPOINTS, MIN_SIZE, MatchSettings

DEFAULT_SIZE = 800
_LARGEST_SIZE = 2048  # positions stay whole numbers in fp16
_STRIDE = 32
_SHAPES = (1, 4 / 5, 3 / 4, 2 / 3, 9 / 16, 3 / 8, 1 / 4)  # short side over long side
_EXPORT_REVISION = 2
_DEFAULTS = {"size": {"height": 480, "width": 640}, "do_normalize": False}


@dataclass(frozen=True)
class _Networks:
    """A pair of networks in some publisher's format, not yet loaded."""

    extractor: Callable[[], Any]
    matcher: Callable[[], Any]
    extractor_key: str
    matcher_key: str
    dimensions: int  # of a descriptor
    keypoint_threshold: float
    match_threshold: float = 0.1
    own_size: Size | None = None  # what the publisher's pipeline stretches every frame to
    own_limit: int = MAX_KEYPOINTS  # the most keypoints that its configuration allows


class LightGlue(base.Matcher):
    def __init__(self, resolved: ResolvedModel) -> None:
        given = resolved.weights
        is_hub_folder = (given / "config.json").is_file() if given else bool(resolved.preset.repo)
        if is_hub_folder and resolved.options["extractor"] == "superpoint":
            self._networks = networks = _transformers_format(resolved.folder())
        else:
            self._networks = networks = _authors_format(resolved)
        self.keypoint_threshold = networks.keypoint_threshold
        self.match_threshold = networks.match_threshold
        parts = (networks.extractor_key, networks.matcher_key, networks.own_size)
        self.info = ModelInfo(
            task="match",
            name=resolved.name,
            fingerprint=content_key(*parts, self.keypoint_threshold, _EXPORT_REVISION),
            details={"match_threshold": self.match_threshold},
        )
        outputs = ("matches0", "scores0")
        self._matcher = Graph(
            name="matcher",
            key=content_key("lightglue", networks.matcher_key, _EXPORT_REVISION),
            outputs=outputs,
            module=networks.matcher,
            example=self._matcher_example,
            dynamic={name: {1: "keypoints"} for name in (*self._matcher_example(), *outputs)},
            axes={"keypoints": base.KEYPOINT_AXIS},
        )

    def find_features(self, run: RunGraph, image: Pixels, settings: MatchSettings) -> Features:
        frame = size_of(image)
        size = self._working_size(frame, settings)
        base.note_reduction(frame, settings.size, _LARGEST_SIZE)
        found = run(self._extractor(size), {"image": Preprocessing(size).tensor([image])})
        real = np.flatnonzero(found["mask"][0] > 0.5)[: self._networks.own_limit]
        points = rescale_points(found["keypoints"][0, real], size, frame)
        return Features(points, found["scores"][0, real], found["descriptors"][0, real], frame)

    def assign(
        self, run: RunGraph, a: Features, b: Features, settings: MatchSettings
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        count = base.padded_count(a, b)
        inputs = {
            "keypoints0": base.padded(self._normalised(a, settings), count),
            "keypoints1": base.padded(self._normalised(b, settings), count),
            "descriptors0": base.padded(a.descriptors, count),
            "descriptors1": base.padded(b.descriptors, count),
            "mask0": base.padding_mask(a, count),
            "mask1": base.padding_mask(b, count),
        }
        outputs = run(self._matcher, inputs)
        return outputs["matches0"][0], outputs["scores0"][0]

    def describe(self) -> Description:
        return Description(None, "it takes an extractor's keypoints with masks for their padding")

    def _working_size(self, frame: Size, settings: MatchSettings) -> Size:
        if settings.size is None and self._networks.own_size is not None:
            return self._networks.own_size
        wanted = DEFAULT_SIZE if settings.size is None else settings.size
        return bucket(frame, base.long_side(frame, wanted, _LARGEST_SIZE))

    def _normalised(self, features: Features, settings: MatchSettings) -> Floats:
        """Keypoints of the picture that the extractor saw, whose long side spans -1..1."""
        size = self._working_size(features.size, settings)
        points = rescale_points(features.keypoints, features.size, size)
        return ((2 * points - size) / max(size)).astype(np.float32)

    def _extractor(self, size: Size) -> Graph:
        return Graph(
            name="extractor",
            key=content_key("extractor", self._networks.extractor_key, size, _EXPORT_REVISION),
            outputs=("keypoints", "scores", "descriptors", "mask"),
            module=self._networks.extractor,
            example=lambda: {"image": np.zeros((1, 3, size[1], size[0]), np.float32)},
        )

    def _matcher_example(self) -> Arrays:
        widths = {"keypoints": (2,), "descriptors": (self._networks.dimensions,), "mask": ()}
        return {
            f"{name}{image}": np.ones((1, base.PADDING_STEP, *width), np.float32)
            for name, width in widths.items()
            for image in (0, 1)
        }


def bucket(frame: Size, long_side: int) -> Size:
    """The nearest of a few sizes, so that a folder of mixed photographs needs few graphs."""
    shape = min(_SHAPES, key=lambda shape: abs(np.log(shape * max(frame) / min(frame))))
    long, short = (
        max(MIN_SIZE, round(side / _STRIDE) * _STRIDE) for side in (long_side, long_side * shape)
    )
    return (long, short) if frame[0] >= frame[1] else (short, long)


def _authors_format(resolved: ResolvedModel) -> _Networks:
    kind, dimensions = resolved.options["extractor"], resolved.options["dimensions"]
    extractor, matcher = published.find_files(resolved)
    return _Networks(
        extractor=functools.partial(published.load_extractor, kind, extractor),
        matcher=functools.partial(published.load_lightglue, matcher, dimensions),
        extractor_key=content_key(kind, weights.fingerprint(extractor)),
        matcher_key=content_key(dimensions, weights.fingerprint(matcher)),
        dimensions=dimensions,
        keypoint_threshold=resolved.options["keypoint_threshold"],
    )


def _transformers_format(folder: Path) -> _Networks:
    config = read_config(folder, "lightglue")
    detector = config.get("keypoint_detector_config") or {}
    if detector.get("model_type", "superpoint") != "superpoint":
        raise WeightsError(
            f"{folder} extracts with {detector['model_type']!r}; this format is read for "
            "SuperPoint alone.",
            "Use the preset disk-lightglue or aliked-lightglue.",
        )
    # The extractor makes the frame grey, and stored features were all resized bilinearly.
    read = read_processor(folder, _DEFAULTS, do_grayscale=None, resample=2)
    if unusual := [name for name, _ in read.beyond("width_first")]:
        raise WeightsError(f"The image settings in {folder} change LightGlue's {unusual[0]}.")
    key = weights.fingerprint(*weight_files(folder))

    def load(part: str) -> Any:
        from workers.tasks.match import assignment, extractors

        model = load_network("LightGlueForKeypointMatching", folder, attn_implementation="eager")
        if part == "extractor":
            return extractors.SuperPoint(model.keypoint_detector, all_borders=False)
        return assignment.TransformersLightGlue(model)

    return _Networks(
        extractor=functools.partial(load, "extractor"),
        matcher=functools.partial(load, "matcher"),
        extractor_key=key,
        matcher_key=key,
        dimensions=detector.get("descriptor_decoder_dim", 256),
        keypoint_threshold=detector.get("keypoint_threshold", 0.005),
        match_threshold=config.get("filter_threshold", 0.1),
        own_limit=limit if (limit := detector.get("max_keypoints", -1)) > 0 else MAX_KEYPOINTS,
        own_size=(read.size[0] // 8 * 8, read.size[1] // 8 * 8),
    )
