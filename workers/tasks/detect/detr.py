"""DETR, with its fixed classes. One graph serves every frame size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.errors import WeightsError
from workers.core.frames import Pixels
from workers.core.specs import ModelInfo
from workers.core.storage import content_key
from workers.models import weights
from workers.models.activations import softmax
from workers.models.base import Description, Graph, Model, RunGraph
from workers.models.cards.image_input import image_keys
from workers.models.catalog import ResolvedModel
from workers.models.image_processors import read_processor
from workers.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from workers.models.pretrained import read_config, weight_files
from workers.tasks.detect.decoding import SCORE_FLOOR, refuse_prompt, to_detections
from workers.tasks.detect.result import Detections

_REVISION = 1  # raise it when the graph or the processing changes
_DEFAULTS: dict[str, Any] = {"size": 800, "max_size": 1333, "default_to_square": False}
_DEFAULTS |= {"resample": 2, "image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
DETR_KEYS: dict[str, Any] = {  # how a card reads transformers' outputs
    "style": "detr",
    "logits_layout": "queries-first",
    "activation": "softmax",
    "no_object": "last",
    "box_format": "cxcywh",
    "box_units": "fraction",
    "outputs": {"logits": "logits", "boxes": "pred_boxes"},
}


def detr_preprocessing(folder: Path, least: int) -> tuple[Preprocessing, list[object]]:
    """With its parts of a fingerprint, in the words that stored fingerprints hash."""
    # These processors never crop, and the networks mask any padding, so they are given none.
    read = read_processor(folder, _DEFAULTS, do_center_crop=False, pad_size=None)
    fixed = read.size if read.resize == "stretch" else None
    short, long = (800, 1333) if fixed else read.size
    text = f"Resizer({short=}, {long=}, {fixed=}, mean={read.mean}, std={read.std}, {least=})"
    rest = read.beyond("size", "resize", "width_first", "mean", "std")
    return replace(read, least=least, width_first=False), [text, *rest]


class Detr(Model):
    main_graph = "detector"

    def __init__(self, resolved: ResolvedModel) -> None:
        self._folder = resolved.folder()
        config = read_config(self._folder, "detr")
        self._preprocessing, stated = detr_preprocessing(self._folder, least=32)
        key = content_key("detr", _REVISION, weights.fingerprint(*weight_files(self._folder)))
        labels = self._labels(config)
        self.info = ModelInfo("detect", resolved.name, content_key(key, *stated), labels)
        self._graph = Graph(
            self.main_graph,
            key,
            ("logits", "pred_boxes"),
            module=lambda: _torch_code().DetrNetwork(self._folder).eval(),
            example=lambda: {"pixel_values": np.zeros((2, 3, 96, 160), np.float32)},
            dynamic={
                "pixel_values": {0: "batch", 2: "height", 3: "width"},
                "logits": {0: "batch"},
                "pred_boxes": {0: "batch"},
            },
            axes=self._preprocessing.axes(),
            export_context=lambda: _torch_code().exporting(),
        )

    def predict(
        self,
        run: RunGraph,
        images: Sequence[Pixels],
        prompt: str | None = None,
        floor: float = SCORE_FLOOR,
        **_: Any,
    ) -> list[Detections]:
        refuse_prompt(self.info.name, prompt)
        results = []
        for outputs, placement in self._preprocessing.each_output(
            lambda batch: run(self._graph, {"pixel_values": batch}), images
        ):
            scores = softmax(outputs["logits"][0])[:, :-1]  # the last class is "no object"
            boxes = outputs["pred_boxes"][0]
            results.append(to_detections(scores, boxes, placement.frame, self.info.labels, floor))
        return results

    def describe(self) -> Description:
        labels = list(self.info.labels)
        return Description({**image_keys(self._preprocessing), **DETR_KEYS, "labels": labels})

    def _labels(self, config: dict[str, Any]) -> tuple[str, ...]:
        """Class ids are kept: those of the published weights are COCO's category ids."""
        names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # left out if default
        if not isinstance(names, dict):
            raise WeightsError(f"{self._folder / 'config.json'}: id2label is not a table.")
        return tuple(str(names.get(str(i), f"class {i}")) for i in range(len(names)))


def _torch_code() -> Any:
    from workers.tasks.detect import detr_network

    return detr_network
