"""SAM 2.1 as a segment model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np

from workers.core.errors import UsageError
from workers.core.frames import Pixels
from workers.core.specs import ModelInfo
from workers.core.storage import content_key
from workers.models.base import Arrays, Description, Model, RunGraph
from workers.models.catalog import ResolvedModel
from workers.models.preprocessing import size_of
from workers.tasks.segment.result import Segmentation
from workers.tasks.segment.sam2.follower import Follower
from workers.tasks.segment.sam2.networks import Networks, resized
from workers.tasks.segment.sam2.prompts import ObjectMask, Prompt
from workers.tasks.segment.sam2.windows import Rect

LABELS = ("background", "object", "followed")
_KEPT_FRAMES = 4  # 16 MB each, and its pixels
_REVISION = 1  # raise it when the same graphs would give other masks


class Sam2(Model):
    main_graph = "image"

    def __init__(self, resolved: ResolvedModel) -> None:
        window, memories = float(resolved.options["window"]), int(resolved.options["memories"])
        self._networks = Networks(resolved.folder(), window, memories)
        fingerprint = content_key(self._networks.key, window, memories, _REVISION)
        details = {"takes_prompts": True}
        self.info = ModelInfo("segment", resolved.name, fingerprint, LABELS, details=details)
        self._encoded: list[tuple[Pixels, Arrays]] = []  # the one used last comes last
        self.start_following()

    def start_following(self, *, backwards: bool = False) -> None:
        self.follower = Follower(self._networks, backwards=backwards)

    def encode(self, run: RunGraph, image: Pixels) -> Arrays:
        for place, (pixels, maps) in enumerate(self._encoded):
            if np.array_equal(pixels, image):
                self._encoded.append(self._encoded.pop(place))
                return maps
        maps = self._networks.encode_frame(run, image)
        self._encoded = [*self._encoded, (image.copy(), maps)][-_KEPT_FRAMES:]
        return maps

    def mask_objects(
        self, run: RunGraph, image: Pixels, prompts: Sequence[Prompt]
    ) -> list[ObjectMask]:
        for prompt in prompts:
            prompt.check(size_of(image))
        return [self._mask(run, image, self.encode(run, image), prompt) for prompt in prompts]

    def predict(
        self, run: RunGraph, images: Sequence[Pixels], **settings: Any
    ) -> list[Segmentation]:
        """The object that `box` and `points` mean; with neither, a trial of every graph.

        Nothing is kept between calls, because each may be timed, or be given other graphs.
        """
        points, box = tuple(map(tuple, settings.get("points", ()))), settings.get("box")
        if not points and box is None:
            return [self._trial(run, image) for image in images]
        prompt, results = Prompt(points, box), []
        for image in images:
            prompt.check(size_of(image))
            mask = self._mask(run, image, self._networks.encode_frame(run, image), prompt).mask
            classes = np.zeros(image.shape[:2], bool) if mask is None else mask
            results.append(Segmentation(classes.view(np.uint8), LABELS))
        return results

    def describe(self) -> Description:
        return Description(None, "it gives features, which become a mask only by a prompt")

    def _mask(self, run: RunGraph, image: Pixels, maps: Arrays, prompt: Prompt) -> ObjectMask:
        logits, score = self._networks.prompt(run, maps, prompt, size_of(image))
        mask = resized(logits, size_of(image)) > 0
        return ObjectMask(mask, score) if mask.any() else ObjectMask(None, 1 - score)

    def _trial(self, run: RunGraph, image: Pixels) -> Segmentation:
        """Nine cells: a click in each outer one, and the middle one as a box that is followed.

        Each mask shows in its own cell alone, since masks that overlap would hide each other.
        """
        if min(size_of(image)) < 3:
            raise UsageError("A frame of {}×{} is too small to click in.".format(*size_of(image)))
        maps, classes = self._networks.encode_frame(run, image), np.zeros(image.shape[:2], np.uint8)
        spans = (pairwise(side * n // 3 for n in range(4)) for side in size_of(image))
        cells = [Rect.of_spans(pair) for pair in product(*spans)]
        middle = cells.pop(4)
        for cell in cells:
            click = (cell.left + cell.right - 1) / 2, (cell.top + cell.bottom - 1) / 2, True
            if (mask := self._mask(run, image, maps, Prompt((click,))).mask) is not None:
                classes[cell.slices] = mask[cell.slices]
        box = Prompt(box=(middle.left, middle.top, middle.right, middle.bottom))
        if (mask := self._mask(run, image, maps, box).mask) is None:
            mask = np.zeros(classes.shape, bool)
            mask[middle.slices] = True
        follower = Follower(self._networks)
        follower.anchor(run, 0, image, {1: mask})
        follower.step(run, 0, image, (), {1: mask})
        if (mask := follower.step(run, 1, image, (1,), {})[1].mask) is not None:
            classes[middle.slices] = mask[middle.slices] * LABELS.index("followed")
        return Segmentation(classes, LABELS)
