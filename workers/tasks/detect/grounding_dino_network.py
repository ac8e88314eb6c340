"""transformers' Grounding DINO, wired as two graphs in which no size or prompt is a constant."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.models.grounding_dino import modeling_grounding_dino
from transformers.models.swin import modeling_swin

from workers.core.errors import WeightsError
from workers.models.pretrained import load_network

_BLOCKED = -10_000.0  # added to an attention logit; fp16 can hold it


def load_networks(folder: Path) -> tuple[TextNetwork, DetectorNetwork]:
    whole = load_network("GroundingDinoForObjectDetection", folder)
    if not (whole.config.two_stage and whole.config.embedding_init_target):
        raise WeightsError(f"{folder} is not a two-stage Grounding DINO with learnt queries.")
    return TextNetwork(whole.model).eval(), DetectorNetwork(whole).eval()


class TextNetwork(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.text_backbone = model.text_backbone
        self.text_projection = model.text_projection

    def forward(self, input_ids: Tensor, text_mask: Tensor, position_ids: Tensor) -> Tensor:
        bias = (~text_mask[:, None]).float() * _BLOCKED
        words = self.text_backbone(input_ids, bias, torch.zeros_like(input_ids), position_ids)
        return self.text_projection(words.last_hidden_state)


class DetectorNetwork(torch.nn.Module):
    """For frames with no padding, which all share one prompt."""

    def __init__(self, whole: Any) -> None:
        super().__init__()
        model = whole.model
        self.backbone = model.backbone.conv_encoder.model
        self.position_embedding = model.backbone.position_embedding
        self.input_proj_vision = model.input_proj_vision
        self.level_embed = model.level_embed
        self.encoder = model.encoder
        self.enc_output = model.enc_output
        self.enc_output_norm = model.enc_output_norm
        self.encoder_output_bbox_embed = model.encoder_output_bbox_embed
        self.query_position_embeddings = model.query_position_embeddings
        self.decoder = model.decoder
        self.bbox_embed = whole.bbox_embed[-1]

    def forward(
        self, pixel_values: Tensor, text_features: Tensor, text_mask: Tensor, position_ids: Tensor
    ) -> tuple[Tensor, Tensor]:
        batch = pixel_values.shape[0]
        tokens, positions, sizes = self._pyramid(pixel_values)
        shapes = torch.stack([torch.stack([_as_tensor(n) for n in size]) for size in sizes])
        levels = {
            "spatial_shapes": shapes.to(tokens.device),
            "spatial_shapes_list": sizes,
            "level_start_index": None,  # only the CUDA kernel reads it
            "valid_ratios": tokens.new_ones((batch, len(sizes), 2)),
        }
        no_padding = torch.zeros_like(tokens[..., 0], dtype=torch.bool)
        encoded = self.encoder(
            vision_features=tokens,
            vision_attention_mask=no_padding,
            vision_position_embedding=positions,
            text_features=text_features.expand(batch, -1, -1),
            text_self_attention_masks=~text_mask.expand(batch, -1, -1),
            text_position_ids=position_ids.expand(batch, -1),
            **levels,
        )
        vision, text = encoded.last_hidden_state_vision, encoded.last_hidden_state_text
        queries = self.query_position_embeddings.weight[None].expand(batch, -1, -1)
        start = self._proposals(vision, text, no_padding, sizes)
        decoded = self.decoder(
            inputs_embeds=queries,
            vision_encoder_hidden_states=vision,
            text_encoder_hidden_states=text,
            reference_points=start,
            **levels,
        )
        objects = decoded.last_hidden_state  # (batch, queries, d)
        references = torch.cat([start[:, None], decoded.intermediate_reference_points], dim=1)
        boxes = self.bbox_embed(objects) + torch.special.logit(references[:, -2], eps=1e-5)
        return objects @ text.transpose(1, 2), boxes.sigmoid()

    def _pyramid(self, pixel_values: Tensor) -> tuple[Tensor, Tensor, list[tuple[int, int]]]:
        """Every level's features and positions, as (batch, places, d); and each level's size."""
        maps = list(self.backbone(pixel_values).feature_maps)
        levels: list[Tensor] = []
        for index, project in enumerate(self.input_proj_vision):
            extra = index - len(maps)  # levels past the backbone's own halve the one before
            levels.append(project(levels[-1] if extra > 0 else maps[min(index, len(maps) - 1)]))
        positions = [
            self.position_embedding(level, torch.ones_like(level[:, 0], dtype=torch.float32))
            + self.level_embed[index, :, None, None]
            for index, level in enumerate(levels)
        ]
        return (
            torch.cat([level.flatten(2) for level in levels], dim=2).transpose(1, 2),
            torch.cat([p.flatten(2) for p in positions], dim=2).transpose(1, 2).type_as(levels[0]),
            [(level.shape[2], level.shape[3]) for level in levels],
        )

    def _proposals(self, vision: Tensor, text: Tensor, padding: Tensor, sizes: Any) -> Tensor:
        """The boxes of the places that agree best with the text: (batch, queries, 4)."""
        propose = modeling_grounding_dino.GroundingDinoModel.generate_encoder_output_proposals
        places, anchors = propose(self, vision, padding, sizes)
        agreement = (places @ text.transpose(1, 2)).max(dim=-1).values
        best = agreement.topk(self.query_position_embeddings.num_embeddings, dim=1).indices
        boxes = self.encoder_output_bbox_embed(places) + anchors
        return boxes.gather(1, best[..., None].expand(-1, -1, 4)).sigmoid().type_as(vision)


def _as_tensor(size: Any) -> Tensor:
    """While tracing, a size is a tensor already, and wrapping it would freeze it."""
    return size if isinstance(size, Tensor) else torch.tensor(size)


@contextmanager
def exporting() -> Iterator[None]:
    """Takes out the branches on sizes, of which a trace would keep one side only."""

    def pad_patches(layer: Any, pixels: Tensor, height: Any, width: Any) -> Tensor:
        rows, columns = layer.patch_size
        return pad(pixels, (0, _shortfall(width, columns), 0, _shortfall(height, rows)))

    def pad_pairs(_: Any, features: Tensor, height: Any, width: Any) -> Tensor:
        return pad(features, (0, 0, 0, width % 2, 0, height % 2))

    def pad_windows(layer: Any, features: Tensor, height: Any, width: Any) -> tuple[Tensor, Any]:
        right, below = (_shortfall(side, layer.window_size) for side in (width, height))
        return pad(features, (0, 0, 0, right, 0, below)), (1,) * 6  # the caller then always crops

    def unit_steps(first: float, _: Any, steps: Any, **options: Any) -> Tensor:
        return torch.arange(steps, **options) + first  # linspace exports as 0 / 0 for one step

    with (
        patch.object(modeling_swin.SwinPatchEmbeddings, "maybe_pad", pad_patches),
        patch.object(modeling_swin.SwinPatchMerging, "maybe_pad", pad_pairs),
        patch.object(modeling_swin.SwinLayer, "maybe_pad", pad_windows),
        patch.object(modeling_grounding_dino, "torch_compilable_check", lambda *_: None),
        patch.object(torch, "linspace", unit_steps),
    ):
        yield


def _shortfall(size: Any, multiple: int) -> Any:
    return (multiple - size % multiple) % multiple
