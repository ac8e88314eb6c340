"""Any transformers semantic segmenter that has no preset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workers.core.frames import Pixels
from workers.core.palette import IGNORE
from workers.core.results import Floats
from workers.models.base import RunGraph
from workers.models.preprocessing import Placement
from workers.tasks.auto_model import AutoModel
from workers.tasks.segment.decoding import resize_classes, segmentation_from_logits, without_padding
from workers.tasks.segment.result import Segmentation

_TRIAL_FRAME = (301, 200)


class AutoSegmenter(AutoModel):
    task = "segment"
    main_graph = "segmenter"
    auto_class = "AutoModelForSemanticSegmentation"
    mapping = "MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES"
    outputs = ("logits",)

    def predict(self, run: RunGraph, images: Sequence[Pixels], **_: Any) -> list[Segmentation]:
        return [self._mask(found["logits"][0], at) for found, at in self.each_output(run, images)]

    def _mask(self, logits: Floats, placement: Placement) -> Segmentation:
        """What a crop kept from the network is marked as ignored."""
        frame, labels = np.array(placement.frame), self.info.labels
        corners = placement.to_frame(np.array([(0, 0), placement.canvas])).round().astype(int)
        start = corners[0].clip(0, frame - 1)
        stop = corners[1].clip(start + 1, frame)
        width, height = (stop - start).tolist()
        seen = segmentation_from_logits(without_padding(logits, placement), (width, height), labels)
        if (width, height) == placement.frame:
            return seen
        assert seen.confidence is not None
        margins = np.column_stack([start, frame - stop])[::-1]
        confidence = np.pad(resize_classes(seen.confidence, (width, height)), margins)
        return Segmentation(
            np.pad(seen.classes, margins, constant_values=IGNORE), labels, confidence
        )

    def checked_decoding(
        self, processor: Any, outputs: Any, labels: tuple[str, ...]
    ) -> dict[str, Any]:
        import torch

        classes = outputs["logits"].shape[1]
        if classes != len(labels) or not 2 <= classes <= IGNORE:
            raise self.refuse(
                f"it scores {classes} classes and names {len(labels)}, "
                f"but a mask needs 2 to {IGNORE}, each with a name"
            )
        made_up = np.random.default_rng(0).standard_normal((1, classes, 17, 23), np.float32)
        outputs["logits"] = torch.from_numpy(made_up)
        (wanted,) = processor.post_process_semantic_segmentation(outputs, [_TRIAL_FRAME[::-1]])
        found = segmentation_from_logits(made_up[0], _TRIAL_FRAME, labels)
        if np.mean(found.classes == wanted.numpy()) < 0.999:
            name = type(processor).__name__
            raise self.refuse(f"{name} does not take the best class after a bilinear resize")
        return {}
