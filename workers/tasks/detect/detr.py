"""DETR, with its fixed classes. One graph serves every frame size."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from workers.core.errors import WeightsError
from workers.core.frames import Pixels
from workers.core.specs import ModelInfo
from workers.core.storage import content_key
from workers.models import weights
from workers.models.activations import softmax
from workers.models.base import Graph, Model, RunGraph
from workers.models.catalog import ResolvedModel
from workers.models.pretrained import read_config, weight_files
from workers.tasks.detect.decoding import SCORE_FLOOR, refuse_prompt, to_detections
from workers.tasks.detect.resizer import Resizer
from workers.tasks.detect.result import Detections

_REVISION = 1  # raise it when the graph or the processing changes


class Detr(Model):
    main_graph = "detector"

    def __init__(self, resolved: ResolvedModel) -> None:
        self._folder = resolved.folder()
        config = read_config(self._folder, "detr")
        self._resizer = Resizer.of_folder(self._folder)
        key = content_key("detr", _REVISION, weights.fingerprint(*weight_files(self._folder)))
        self.info = ModelInfo(
            "detect", resolved.name, content_key(key, self._resizer), self._labels(config)
        )
        self._graph = Graph(
            self.main_graph,
            key,
            ("logits", "pred_boxes"),
            module=self._network,
            example=lambda: {"pixel_values": np.zeros((2, 3, 96, 160), np.float32)},
            dynamic={
                "pixel_values": {0: "batch", 2: "height", 3: "width"},
                "logits": {0: "batch"},
                "pred_boxes": {0: "batch"},
            },
            axes=self._resizer.axes(),
            export_context=_exporting,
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
        results: list[Detections] = []
        for batch in self._resizer.batches(images):
            outputs = run(self._graph, {"pixel_values": batch})
            for logits, boxes in zip(outputs["logits"], outputs["pred_boxes"], strict=True):
                height, width = images[len(results)].shape[:2]
                scores = softmax(logits)[:, :-1]  # the last class is "no object"
                results.append(
                    to_detections(scores, boxes, (width, height), self.info.labels, floor)
                )
        return results

    def _labels(self, config: dict[str, Any]) -> tuple[str, ...]:
        """Class ids are kept: those of the published weights are COCO's category ids."""
        names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # left out if default
        if not isinstance(names, dict):
            raise WeightsError(f"{self._folder / 'config.json'}: id2label is not a table.")
        return tuple(str(names.get(str(i), f"class {i}")) for i in range(len(names)))

    def _network(self) -> Any:
        from workers.tasks.detect.detr_network import DetrNetwork

        return DetrNetwork(self._folder).eval()


def _exporting() -> AbstractContextManager[Any]:
    from workers.tasks.detect.detr_network import exporting

    return exporting()
