"""transformers' DETR, wired for frames with no padding: no mask reaches the graph."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers.models.detr import modeling_detr

from workers.models.pretrained import load_network


class DetrNetwork(torch.nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        whole = load_network("DetrForObjectDetection", folder, attn_implementation="eager")
        self.backbone = whole.model.backbone.model
        self.input_projection = whole.model.input_projection
        self.position_embedding = whole.model.position_embedding
        self.query_position_embeddings = whole.model.query_position_embeddings
        self.encoder = whole.model.encoder
        self.decoder = whole.model.decoder
        self.class_labels_classifier = whole.class_labels_classifier
        self.bbox_predictor = whole.bbox_predictor

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        maps = self.backbone(pixel_values)
        features = getattr(maps, "feature_maps", maps)[-1]  # (batch, channels, h, w)
        tokens = self.input_projection(features).flatten(2).transpose(1, 2)  # (batch, h * w, d)
        positions = self.position_embedding(
            shape=features.shape, device=features.device, dtype=features.dtype
        )
        positions = positions.flatten(2).transpose(1, 2)
        memory = self.encoder(inputs_embeds=tokens, spatial_position_embeddings=positions)
        queries = self.query_position_embeddings.weight[None].expand(features.shape[0], -1, -1)
        objects = self.decoder(
            inputs_embeds=torch.zeros_like(queries),
            spatial_position_embeddings=positions,
            object_queries_position_embeddings=queries,
            encoder_hidden_states=memory.last_hidden_state,
        ).last_hidden_state
        return self.class_labels_classifier(objects), self.bbox_predictor(objects).sigmoid()


@contextmanager
def exporting() -> Iterator[None]:
    """Plain batch norms, which fold into their convolutions; and no all-true attention mask."""

    def batch_norm(norm: Any, values: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.batch_norm(
            values, norm.running_mean, norm.running_var, norm.weight, norm.bias
        )

    with (
        patch.object(modeling_detr.DetrFrozenBatchNorm2d, "forward", batch_norm),
        patch.object(modeling_detr, "create_bidirectional_mask", lambda **_: None),
    ):
        yield
