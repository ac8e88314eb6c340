"""A timm or transformers classifier, from a folder in the hub's layout."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from workers.core.frames import Pixels
from workers.core.specs import ModelInfo
from workers.core.storage import content_key
from workers.models import weights
from workers.models.base import Description, Graph, Model, RunGraph
from workers.models.cards.image_input import image_keys
from workers.models.catalog import ResolvedModel
from workers.models.exportable import exportable_operations
from workers.models.pretrained import read_settings, weight_files
from workers.tasks.classify import timm_folder, transformers_folder
from workers.tasks.classify.decoding import classification, with_opposite
from workers.tasks.classify.result import Classification

MAX_BATCH = 32
_REVISION = 1  # raise it when the graph or the processing changes


class HubClassifier(Model):
    main_graph = "classifier"

    def __init__(self, resolved: ResolvedModel) -> None:
        folder = resolved.folder()
        config = read_settings(folder / "config.json")
        library = timm_folder if timm_folder.is_timm(config) else transformers_folder
        labels = library.class_labels(resolved.name, config)
        independent = config.get("problem_type") == "multi_label_classification"
        self._activation = "sigmoid" if independent or len(labels) == 1 else "softmax"
        self._preprocessing = library.preprocessing(folder)
        example = self._preprocessing.tensor([np.zeros((8, 8, 3), np.uint8)] * 2)
        files = weights.fingerprint(*weight_files(folder))
        key = content_key("classifier", _REVISION, files, example.shape)
        labels = with_opposite(labels)
        fingerprint = content_key(key, self._preprocessing.beyond(), labels)
        self.info = ModelInfo("classify", resolved.name, fingerprint, labels, batch_size=4)
        self._graph = Graph(
            self.main_graph,
            key,
            ("logits",),
            module=partial(library.network, folder, config),
            example=lambda: {"pixel_values": example},
            dynamic={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
            axes={"batch": (1, self.info.batch_size, MAX_BATCH)},
            export_context=exportable_operations,
        )

    def predict(self, run: RunGraph, images: Sequence[Pixels], **_: Any) -> list[Classification]:
        outputs = self._preprocessing.each_output(
            lambda batch: run(self._graph, {"pixel_values": batch}), images, MAX_BATCH
        )
        return [classification(o["logits"], self.info.labels, self._activation) for o, _ in outputs]

    def describe(self) -> Description:
        keys = {"activation": self._activation, "labels": list(self.info.labels)}
        return Description(image_keys(self._preprocessing) | keys)
