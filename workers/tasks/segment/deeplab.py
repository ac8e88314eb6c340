"""torchvision's DeepLabV3, with the 21 classes of PASCAL VOC."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.errors import WeightsError
from workers.core.frames import Pixels
from workers.core.labels import VOC_LABELS
from workers.core.specs import ModelInfo
from workers.core.storage import content_key
from workers.models import weights
from workers.models.base import Description, Graph, Model, RunGraph
from workers.models.cards.image_input import image_keys
from workers.models.catalog import ResolvedModel
from workers.models.checkpoints import read_state, with_state
from workers.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from workers.models.pretrained import with_output
from workers.tasks.segment.decoding import segmentation_from_logits
from workers.tasks.segment.result import Segmentation
from workers.tasks.segment.sam2.prompts import refuse_prompts

MAX_BATCH = 16
_EXPORT_REVISION = 1


class DeepLab(Model):
    main_graph = "segmenter"

    def __init__(self, resolved: ResolvedModel) -> None:
        file = _checkpoint(resolved)
        network, side = resolved.options["network"], int(resolved.options["side"])
        key = content_key(network, weights.fingerprint(file), side, _EXPORT_REVISION)
        self._preprocessing = Preprocessing((side, side), mean=IMAGENET_MEAN, std=IMAGENET_STD)
        self.info = ModelInfo("segment", resolved.name, key, VOC_LABELS, batch_size=2)
        self._graph = Graph(
            name=self.main_graph,
            key=key,
            outputs=("logits",),
            module=functools.partial(_load_network, network, file),
            example=lambda: {"input": np.zeros((1, 3, side, side), np.float32)},
            dynamic={"input": {0: "batch"}, "logits": {0: "batch"}},
            axes={"batch": (1, self.info.batch_size, MAX_BATCH)},
        )

    def predict(
        self, run: RunGraph, images: Sequence[Pixels], **settings: Any
    ) -> list[Segmentation]:
        refuse_prompts(self.info.name, settings)
        outputs = self._preprocessing.each_output(
            lambda batch: run(self._graph, {"input": batch}), images, MAX_BATCH
        )
        return [segmentation_from_logits(o["logits"][0], at.frame, VOC_LABELS) for o, at in outputs]

    def describe(self) -> Description:
        keys = {"output_layout": "nchw", "activation": "softmax", "labels": list(VOC_LABELS)}
        return Description(image_keys(self._preprocessing) | keys)


def _checkpoint(resolved: ResolvedModel) -> Path:
    given = resolved.weights
    if given is None:
        return weights.fetch_url(resolved.preset.urls[0])
    if not given.is_dir():
        return given
    files = sorted(given.glob(f"{resolved.options['network']}*.pth")) or sorted(given.glob("*.pth"))
    if len(files) != 1:
        raise WeightsError(f"{given} has {len(files)} .pth files.", "Name the one to load.")
    return files[0]


def _load_network(name: str, file: Path) -> Any:
    import torch
    from torchvision.models import get_model

    state = read_state(file)
    with torch.device("meta"):  # drawing 60 million random numbers takes seconds
        model = get_model(name, weights=None, weights_backbone=None, num_classes=len(VOC_LABELS))
    model = with_state(model.to_empty(device="cpu"), state, file, name)
    return with_output(model, lambda outputs: outputs["out"])
