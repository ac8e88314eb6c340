"""DINOv2's patch features, for segmenting whatever the user clicks on."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.frames import Pixels
from workers.core.specs import ModelInfo
from workers.core.storage import content_key
from workers.models import weights
from workers.models.base import Description, Graph, Model, RunGraph
from workers.models.catalog import ResolvedModel
from workers.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from workers.models.pretrained import load_network, read_config, weight_files, with_output
from workers.tasks.match.result import Features
from workers.tasks.segment.clicks import LABELS, Click, Example, mask_from_examples, patches_of
from workers.tasks.segment.result import Segmentation
from workers.tasks.segment.sam2.prompts import refuse_prompts

_EXPORT_REVISION = 2


class Dinov2Clicks(Model):
    main_graph = "backbone"

    def __init__(self, resolved: ResolvedModel) -> None:
        folder = resolved.folder()
        patch = int(read_config(folder, "dinov2").get("patch_size", 14))
        side = int(resolved.options["side"]) // patch * patch
        self.preprocessing = Preprocessing((side, side), mean=IMAGENET_MEAN, std=IMAGENET_STD)
        key = content_key(weights.fingerprint(*weight_files(folder)), side, _EXPORT_REVISION)
        self.info = ModelInfo("segment", resolved.name, key, LABELS, details={"takes_clicks": True})
        self._graph = Graph(
            name=self.main_graph,
            key=key,
            outputs=("patches",),
            module=functools.partial(_load_backbone, folder, side),
            example=lambda: {"pixel_values": np.zeros((1, 3, side, side), np.float32)},
            dynamic={"pixel_values": {0: "batch"}, "patches": {0: "batch"}},
            axes={"batch": (1, 1, 1)},
        )

    def extract(self, run: RunGraph, images: Sequence[Pixels], **settings: Any) -> list[Features]:
        found = []
        for image in images:
            tensor = self.preprocessing.tensor([image])
            vectors = run(self._graph, {"pixel_values": tensor})["patches"][0]
            found.append(patches_of(vectors.astype(np.float32), image))
        return found

    def predict(
        self, run: RunGraph, images: Sequence[Pixels], **settings: Any
    ) -> list[Segmentation]:
        """What resembles each frame's centre. A user's clicks are applied to `extract` instead."""
        refuse_prompts(self.info.name, settings)
        found = self.extract(run, images)
        return [mask_from_examples(patches, [_centre(patches)]) for patches in found]

    def describe(self) -> Description:
        return Description(None, "it gives patch features, which become a mask only by clicks")


def _centre(patches: Features) -> Example:
    width, height = patches.size
    return Example.at(patches, Click((width - 1) / 2, (height - 1) / 2))


def _load_backbone(folder: Path, side: int) -> Any:
    import torch

    model = load_network("Dinov2Model", folder)
    # The size is fixed, so the positions are resized once, and the graph needs no bicubic node.
    embeddings = model.embeddings
    with torch.no_grad():
        tokens = embeddings.patch_embeddings(torch.zeros(1, 3, side, side))
        tokens = torch.cat([embeddings.cls_token, tokens], dim=1)
        positions = embeddings.interpolate_pos_encoding(tokens, side, side)
    embeddings.position_embeddings = torch.nn.Parameter(positions, requires_grad=False)
    embeddings.interpolate_pos_encoding = lambda *_: embeddings.position_embeddings
    return with_output(model, lambda outputs: outputs.last_hidden_state[:, 1:])
