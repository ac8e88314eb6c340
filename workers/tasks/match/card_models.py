"""Keypoint extractors and matchers through cards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Pixels
from workers.core.results import Floats
from workers.core.specs import ModelInfo
from workers.models.base import Arrays, RunGraph
from workers.models.cards.image_model import ImageModel
from workers.models.cards.network import Network
from workers.models.cards.tensors import (
    Clue,
    Shape,
    Tensor,
    anything,
    ending_in,
    named,
    of_rank,
    require_shape,
)
from workers.tasks.match import base
from workers.tasks.match.result import Features
from workers.tasks.match.schema import ExtractorCard, MatcherCard
from workers.tasks.match.settings import MAX_KEYPOINTS, MatchSettings

EXTRACTOR_CLUES: dict[str, Sequence[Clue]] = {
    "keypoints": (named("^(keypoints|kpts|points)"), ending_in(2)),
    "scores": (named("score"), of_rank(1, 2)),
    "descriptors": (named("desc"), of_rank(3), anything),
}
MATCHER_INPUT_CLUES: dict[str, Sequence[Clue]] = {
    "keypoints0": (named("(point|kp).*0$"), named("point|kp"), ending_in(2)),
    "keypoints1": (named("^keypoints_?b$"), named("point|kp"), ending_in(2)),
    "descriptors0": (named("desc.*0$"), named("desc"), lambda t: t.side(-1) != 2),
    "descriptors1": (named("^descriptors_?b$"), named("desc"), lambda t: t.side(-1) != 2),
}
MATCHER_OUTPUT_CLUES: dict[str, Sequence[Clue]] = {
    "matches0": (named("^matches0?$"), lambda t: t.dtype.startswith("int"), anything),
    "scores0": (named("scores?0$"), named("score|conf")),
}


class CardExtractor(ImageModel, base.Matcher):
    """By itself, it matches mutual nearest neighbours."""

    main_graph = "extractor"

    def __init__(self, card: ExtractorCard, network: Network, name: str) -> None:
        optional = ["scores"] if network.signature or card.outputs else []
        super().__init__(card, network, network.outputs(EXTRACTOR_CLUES, optional))
        self._card = card
        self.info = ModelInfo("match", name, network.fingerprint())
        descriptors = self.port.outputs["descriptors"]
        self.dimensions = descriptors.side(self._checked_axis(self.port.outputs))

    def find_features(self, run: RunGraph, image: Pixels, settings: MatchSettings) -> Features:
        card = self._card
        tensor, placement = self.feed.one(image)
        arrays = self.port.run(run, image=tensor)
        axis = self._checked_axis(
            {role: Tensor(t.name, arrays[role].shape) for role, t in self.port.outputs.items()}
        )
        points: NDArray[Any] = arrays["keypoints"].reshape(-1, 2).astype(np.float32)
        descriptors = arrays["descriptors"].reshape(arrays["descriptors"].shape[-2:])
        scores = (
            arrays["scores"].reshape(-1) if "scores" in arrays else np.ones(len(points), np.float32)
        )
        if card.keypoint_order == "yx":
            points = points[:, ::-1]
        if card.keypoint_units == "pixels":
            points = points + 0.5
        else:
            fractions = points if card.keypoint_units == "fraction" else (points + 1) / 2
            points = fractions * placement.canvas
        points = placement.to_frame(points)
        inside = ((points >= 0) & (points <= placement.frame)).all(axis=1)  # not on the padding
        descriptors = descriptors if axis == -1 else descriptors.T
        return Features(points[inside] - 0.5, scores[inside], descriptors[inside], placement.frame)

    def assign(
        self, run: RunGraph, a: Features, b: Features, settings: MatchSettings
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        if not (len(a) and len(b)):
            return np.full(len(a), -1), np.zeros(len(a))
        cosines = _unit(a.descriptors) @ _unit(b.descriptors).T
        partners = cosines.argmax(axis=1)
        mutual = cosines.argmax(axis=0)[partners] == np.arange(len(a))
        return np.where(mutual, partners, -1), cosines.max(axis=1)

    def _checked_axis(self, outputs: Mapping[str, Tensor]) -> int:
        """The descriptors' own axis."""
        card, points, descriptors = self._card, outputs["keypoints"], outputs["descriptors"]
        count = points.side(-2) or "keypoints"
        lead = () if len(points.shape) == 2 else (1,)
        require_shape(card, "outputs.keypoints", "output", points, (*lead, count, 2))
        if "scores" in outputs:
            shapes: list[Shape] = [(1, count), (count,), (1, count, 1)]
            require_shape(card, "outputs.scores", "output", outputs["scores"], *shapes)
        axis = _descriptor_axis(card.descriptors_layout, descriptors, points)
        _require_descriptors(card, "output", descriptors, axis, count, "dimensions")
        return axis


class CardMatcher(base.Matcher):
    def __init__(
        self, card: MatcherCard, network: Network, name: str, extractor: base.Matcher
    ) -> None:
        self._card, self._extractor = card, extractor
        self.keypoint_threshold = extractor.keypoint_threshold
        self._inputs = inputs = network.inputs(MATCHER_INPUT_CLUES)
        self._axis = _descriptor_axis(
            card.descriptors_layout, inputs["descriptors0"], inputs["keypoints0"]
        )
        self._dimensions = getattr(extractor, "dimensions", None)
        self._check_inputs(self._dimensions or "dimensions")
        lengths = (1, 1024, MAX_KEYPOINTS)
        axes = {}
        for role, tensor in inputs.items():
            last = max(len(tensor.shape) or 3, 2) - 1
            axis = last if role.startswith("desc") and self._axis == -2 else last - 1
            axes[role] = {0: ("batch", (1, 1, 1)), axis: (f"keypoints{role[-1]}", lengths)}
        outputs = network.outputs(MATCHER_OUTPUT_CLUES, ["scores0"])
        self.port = network.port(self.main_graph, inputs, outputs, self._example, axes)
        fingerprint = network.fingerprint(extractor.info.fingerprint)
        self.info = ModelInfo("match", name, fingerprint, details=extractor.info.details)

    def find_features(self, run: RunGraph, image: Pixels, settings: MatchSettings) -> Features:
        return self._extractor.find_features(run, image, settings)

    def assign(
        self, run: RunGraph, a: Features, b: Features, settings: MatchSettings
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        partners, scores = np.full(len(a), -1), np.zeros(len(a), np.float32)
        if not (len(a) and len(b)):
            return partners, scores
        self._dimensions = a.descriptors.shape[1]
        self._check_inputs(self._dimensions)
        outputs = self.port.run(run, **self._arrays(a, "0"), **self._arrays(b, "1"))
        matches = outputs["matches0"].astype(np.int64)
        count = self._inputs["keypoints0"].side(-2) or len(a)
        if matches.ndim == 2 and matches.shape[1] == 2 and matches.shape != (1, count):
            rows, found = matches.T  # a list of pairs
        else:
            tensor = Tensor(self.port.outputs["matches0"].name, matches.shape)
            require_shape(self._card, "outputs.matches0", "output", tensor, (1, count), (count,))
            rows, found = np.arange(count), matches.reshape(-1)
        given = outputs.get("scores0", np.ones(len(rows))).reshape(-1)
        if len(given) != len(rows):
            tensor = Tensor(self.port.outputs["scores0"].name, outputs["scores0"].shape)
            require_shape(self._card, "outputs.scores0", "output", tensor, (1, len(rows)))
        real = (rows >= 0) & (rows < len(a))
        partners[rows[real]], scores[rows[real]] = found[real], given[real]
        return partners, scores

    def _arrays(self, features: Features, image: str) -> Arrays:
        """A graph with a fixed count gets the strongest keypoints, filled up with zeros."""
        tensor = self._inputs[f"keypoints{image}"]
        count = tensor.side(-2) or len(features)
        points = base.padded(self._positions(features)[:count], count)
        descriptors = base.padded(features.descriptors[:count], count)
        if self._axis == -2:
            descriptors = np.ascontiguousarray(descriptors.transpose(0, 2, 1))
        if len(tensor.shape) == 2:
            points, descriptors = points[0], descriptors[0]
        return {f"keypoints{image}": points, f"descriptors{image}": descriptors}

    def _positions(self, features: Features) -> Floats:
        points, size = features.keypoints, np.array(features.size, np.float32)
        units = self._card.keypoint_units
        if units == "pixels":
            return points
        if units == "fraction":
            return points / size
        return (points - size / 2) / (size.max() if units == "long-side" else size) * 2

    def _check_inputs(self, dimensions: int | str) -> None:
        for image in "01":
            points, descriptors = (self._inputs[r + image] for r in ("keypoints", "descriptors"))
            count = points.side(-2) or "keypoints"
            shapes: list[Shape] = [(1, count, 2), (count, 2)]
            require_shape(self._card, f"inputs.keypoints{image}", "input", points, *shapes)
            _require_descriptors(self._card, "input", descriptors, self._axis, count, dimensions)

    def _example(self) -> Arrays:
        def features(count: int) -> Features:
            values = np.random.default_rng(count).random(
                (count, self._dimensions or 256), np.float32
            )
            return Features(values[:, :2] * 64, values[:, 0], values, (64, 64))

        return self._arrays(features(17), "0") | self._arrays(features(19), "1")


def _descriptor_axis(layout: str | None, descriptors: Tensor, points: Tensor) -> int:
    if layout is not None:
        return -1 if layout == "keypoints-first" else -2
    if len(descriptors.shape) < 2 or len(points.shape) < 2:
        return -1
    count, (before, last) = points.shape[-2], descriptors.shape[-2:]
    if isinstance(count, str) and isinstance(before, int) and isinstance(last, str):
        return -2
    return -2 if last == count != before else -1


def _require_descriptors(
    card: ExtractorCard | MatcherCard,
    kind: str,
    tensor: Tensor,
    axis: int,
    count: int | str,
    dimensions: int | str,
) -> None:
    shape = (count, dimensions) if axis == -1 else (dimensions, count)
    lead = () if len(tensor.shape) == 2 else (1,)
    key = "extractor" if kind == "input" else "outputs.descriptors"
    require_shape(card, key, kind, tensor, (*lead, *shape))


def _unit(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
