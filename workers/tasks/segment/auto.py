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
from workers.tasks.segment.decoding import on_frame, segmentation_from_logits, without_padding
from workers.tasks.segment.result import Segmentation
from workers.tasks.segment.sam2.prompts import refuse_prompts

_TRIAL_FRAME = (301, 200)


class AutoSegmenter(AutoModel):
    task = "segment"
    main_graph = "segmenter"
    auto_class = "AutoModelForSemanticSegmentation"
    mapping = "MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES"
    outputs = ("logits",)

    def predict(
        self, run: RunGraph, images: Sequence[Pixels], **settings: Any
    ) -> list[Segmentation]:
        refuse_prompts(self.info.name, settings)
        return [self._mask(found["logits"][0], at) for found, at in self.each_output(run, images)]

    def _mask(self, logits: Floats, placement: Placement) -> Segmentation:
        planes, labels = without_padding(logits, placement), self.info.labels
        return on_frame(lambda size: segmentation_from_logits(planes, size, labels), placement)

    def output_keys(self) -> dict[str, Any]:
        return {"output_layout": "nchw", "activation": "softmax", "outputs": {"logits": "logits"}}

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
