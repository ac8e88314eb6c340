"""Any transformers object detector that has no preset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workers.core.errors import UsageError
from workers.core.frames import Pixels
from workers.core.results import Floats
from workers.models.activations import sigmoid, softmax
from workers.models.base import RunGraph
from workers.models.preprocessing import Size
from workers.tasks.auto_model import AutoModel
from workers.tasks.detect.decoding import SCORE_FLOOR, refuse_prompt, to_detections
from workers.tasks.detect.detr import DETR_KEYS
from workers.tasks.detect.result import Detections

_TRIAL_FRAME = (301, 200)


class AutoDetector(AutoModel):
    task = "detect"
    main_graph = "detector"
    auto_class = "AutoModelForObjectDetection"
    mapping = "MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES"
    outputs = ("logits", "pred_boxes")

    def predict(
        self,
        run: RunGraph,
        images: Sequence[Pixels],
        prompt: str | None = None,
        floor: float = SCORE_FLOOR,
        **_: Any,
    ) -> list[Detections]:
        refuse_prompt(self.info.name, prompt)
        return [
            decode(outputs, placement.frame, self.info.labels, floor, **self.decoding)
            for outputs, placement in self.each_output(run, images)
        ]

    def output_keys(self) -> dict[str, Any]:
        if self.decoding["top_k"] is None:
            return DETR_KEYS
        return DETR_KEYS | {"activation": "sigmoid", "no_object": "none", **self.decoding}

    def checked_decoding(
        self, processor: Any, outputs: Any, labels: tuple[str, ...]
    ) -> dict[str, Any]:
        if self.preprocessing.crop:
            raise self.refuse("its processor crops each frame, which would lose objects")
        try:
            return {"top_k": checked_top_k(processor, outputs, labels)}
        except UsageError as error:
            raise self.refuse(error.message) from None


def checked_top_k(processor: Any, outputs: Any, labels: tuple[str, ...]) -> int | None:
    """The `top_k` with which `decode` reads such outputs as the processor does. It spoils them."""
    import torch

    # Made-up outputs, as a network's own may tie. Every pair of query and class has its rank.
    random, shape = np.random.default_rng(0), outputs["logits"].shape
    made_up = {
        "logits": random.permutation(np.linspace(-4, 2, shape.numel())).reshape(shape),
        "pred_boxes": random.uniform(0.1, 0.9, outputs["pred_boxes"].shape),
    }
    for name, values in made_up.items():
        outputs[name] = torch.from_numpy(values).float()
    (wanted,) = processor.post_process_object_detection(outputs, 0.0, [_TRIAL_FRAME[::-1]])
    # One more column than classes is "no object", which goes with a softmax.
    top_k = None if shape[-1] == len(labels) + 1 else len(wanted["scores"])
    if shape[-1] - len(labels) not in (0, 1) or not _same(
        decode(made_up, _TRIAL_FRAME, labels, 0, top_k), wanted
    ):
        raise UsageError(
            f"{type(processor).__name__} decodes its {shape[-1]} scores for {len(labels)} "
            "classes neither by a softmax with a no-object class, nor by a sigmoid and top-k"
        )
    return top_k


def decode(
    outputs: Mapping[str, Any],
    frame: Size,
    labels: tuple[str, ...],
    floor: float,
    top_k: int | None,
) -> Detections:
    logits, boxes = outputs["logits"][0], outputs["pred_boxes"][0]
    scores = softmax(logits)[:, :-1] if top_k is None else sigmoid(logits)
    boxes = _around_quadrilaterals(boxes) if boxes.shape[1] == 10 else boxes
    return to_detections(scores, boxes, frame, labels, floor, top_k)


def _around_quadrilaterals(rows: Floats) -> Floats:
    """A row is a centre, and the offsets of four corners with 0.5 added."""
    corners = rows[:, None, :2] + rows[:, 2:].reshape(-1, 4, 2) - 0.5
    low, high = corners.min(axis=1), corners.max(axis=1)
    return np.hstack([(low + high) / 2, high - low])


def _same(found: Detections, wanted: Mapping[str, Any]) -> bool:
    """In any order."""
    scores, class_ids, boxes = (wanted[key].numpy() for key in ("scores", "labels", "boxes"))
    return len(found) == len(scores) and all(
        np.any(
            (found.class_ids == class_id)
            & (np.abs(found.scores - score) < 1e-5)
            & (np.abs(found.boxes - box).max(axis=1) < 0.01)
        )
        for score, class_id, box in zip(scores, class_ids, boxes, strict=True)
    )
