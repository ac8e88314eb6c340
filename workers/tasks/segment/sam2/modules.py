"""transformers' SAM 2, cut into networks of fixed size that export. The only file with torch."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from workers.models.pretrained import load_network


def load(folder: Path) -> Any:
    return load_network("Sam2VideoModel", folder)


class ImageEncoder(nn.Module):
    def __init__(self, sam: Any, side: int) -> None:
        super().__init__()
        backbone = sam.vision_encoder.backbone
        self.patches, self.blocks = backbone.patch_embed, backbone.blocks
        self.stage_ends, self.neck = backbone.stage_ends, sam.vision_encoder.neck
        self.to_fine, self.to_finest = sam.mask_decoder.conv_s1, sam.mask_decoder.conv_s0
        # The size is fixed, so the positions are resized once, and the graph needs no bicubic node.
        self.positions = _constant(backbone._get_pos_embed((side // 4, side // 4)))

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        hidden, stages = self.patches(pixels) + self.positions, []
        for index, block in enumerate(self.blocks):
            hidden = block(hidden)
            if index in self.stage_ends:
                stages.append(hidden)
        *_, features, fine, finest = self.neck(stages)[0]
        return features, self.to_fine(fine), self.to_finest(finest)


class _Decoder(nn.Module):
    def __init__(self, sam: Any, side: int) -> None:
        super().__init__()
        self.prompts, self.decoder = sam.prompt_encoder, sam.mask_decoder
        self.prompts.image_embedding_size = (side // 16, side // 16)
        self.positions = _constant(sam.get_image_wide_positional_embeddings())
        self.no_mask = _constant(self.prompts.no_mask_embed.weight.reshape(1, -1, 1, 1))

    def decode(
        self, maps: tuple[Tensor, ...], sparse: Tensor, dense: Tensor, *, three: bool
    ) -> Any:
        features, fine, finest = maps
        return self.decoder(
            image_embeddings=features,
            image_positional_embeddings=self.positions,
            sparse_prompt_embeddings=sparse,
            dense_prompt_embeddings=dense,
            multimask_output=three,
            high_resolution_features=[finest, fine],
        )


class PromptDecoder(_Decoder):
    """All four masks, for `points` that run from 0 to 1."""

    def __init__(self, sam: Any, side: int) -> None:
        super().__init__(sam, side)
        self.no_memory = _constant(sam.no_memory_embedding.reshape(1, -1, 1, 1))
        self.decoder.dynamic_multimask_via_stability = True
        self.decoder._dynamic_multimask_via_stability = lambda masks, scores: (masks, scores)

    def forward(
        self, features: Tensor, fine: Tensor, finest: Tensor, points: Tensor, kinds: Tensor
    ) -> tuple[Tensor, ...]:
        prompts = self.prompts
        # Products and sums, because int8 would take a matrix product for a layer, and move a click.
        waves = ((2 * points - 1)[..., None] * prompts.shared_embedding.positional_embedding).sum(2)
        waves = waves * (2 * math.pi)
        placed = torch.cat([waves.sin(), waves.cos()], -1) + prompts.point_embed(kinds)
        sparse = torch.cat([placed, prompts.not_a_point_embed.weight[None]], 1)[None]
        maps = features + self.no_memory, fine, finest
        masks, scores, *_ = self.decode(maps, sparse, self.no_mask, three=False)
        return masks[0], scores[0]


class FollowDecoder(_Decoder):
    """Three masks, each with its pointer. Where `given` is 1, `mask` is the prompt."""

    def __init__(self, sam: Any, side: int) -> None:
        super().__init__(sam, side)
        self.shrink, self.to_pointer = sam.mask_downsample, sam.object_pointer_proj
        self.no_points = _constant(self.prompts.not_a_point_embed.weight.repeat(1, 1, 2, 1))

    def forward(
        self, features: Tensor, fine: Tensor, finest: Tensor, mask: Tensor, given: Tensor
    ) -> tuple[Tensor, ...]:
        dense = given * self.prompts.mask_embed(self.shrink(mask)) + (1 - given) * self.no_mask
        maps = features, fine, finest
        masks, scores, tokens, presence = self.decode(maps, self.no_points, dense, three=True)
        return masks[0], scores[0], self.to_pointer(tokens[0]), presence[0]


class MemoryEncoder(nn.Module):
    def __init__(self, sam: Any, side: int) -> None:
        super().__init__()
        self.encoder = sam.memory_encoder
        self.scale = sam.config.sigmoid_scale_for_mem_enc
        self.bias = sam.config.sigmoid_bias_for_mem_enc

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        memory: Tensor = self.encoder(features, mask * self.scale + self.bias)[0]
        return memory.flatten(2).transpose(1, 2)


class MemoryAttention(nn.Module):
    """transformers' sums, but each remembered token has a place of its own, and `bias` a weight.

    Attention gathers the memory's 64 channels and projects the result, which is the same as
    gathering 256 projected ones.
    """

    def __init__(self, sam: Any, side: int) -> None:
        super().__init__()
        self.grid = side // 16
        self.layers, self.norm = sam.memory_attention.layers, sam.memory_attention.layer_norm
        self.pointer_time = sam.temporal_positional_encoding_projection_layer
        self.pointer_span = sam.config.max_object_pointers_in_encoder - 1
        self.times = _constant(sam.memory_temporal_positional_encoding[:, 0].roll(1, 0))
        width, narrow = sam.hidden_dim, sam.mem_dim
        theta = getattr(sam.config, "rope_parameters", None) or {}
        self.turns = _constant(_rates(width // 4, theta.get("rope_theta", 10_000)))
        self.place_rates = _constant(_rates(narrow // 4) * 2 * math.pi / self.grid)
        self.time_rates = _constant(_rates(width // 4).repeat_interleave(2))
        steps = torch.arange(self.grid, dtype=torch.float32)
        places = torch.cartesian_prod(steps, steps).flip(1)[None]
        own = _sines(places, _rates(width // 4) * 2 * math.pi / self.grid)
        self.positions = _constant(0.1 * own)
        self.cos, self.sin = map(_constant, self._rotation(places))
        for layer in self.layers:
            for attention in (layer.self_attn, layer.cross_attn_image):
                _split_pairs(attention.q_proj, attention.scaling)
                _split_pairs(attention.k_proj, 1)

    def forward(
        self,
        features: Tensor,
        memories: Tensor,
        places: Tensor,
        ages: Tensor,
        pointers: Tensor,
        pointer_ages: Tensor,
        bias: Tensor,
    ) -> Tensor:
        narrow = memories.shape[-1]
        placed = memories + _sines(places, self.place_rates) + self.times[ages]
        waves = pointer_ages[..., None] / self.pointer_span * self.time_rates
        when = self.pointer_time(torch.cat([waves.sin(), waves.cos()], -1))
        pieces = pointers.reshape(1, pointers.shape[1], -1, narrow)
        timed = (pieces + when[:, :, None]).reshape(1, -1, narrow)
        placed = placed.reshape(1, -1, narrow)
        values = torch.cat([memories.reshape(1, -1, narrow), pieces.reshape(1, -1, narrow)], 1)
        cos, sin = self._rotation(places.reshape(1, -1, 2))

        hidden = features.flatten(2).transpose(1, 2) + self.positions
        for layer in self.layers:
            own, normed = layer.self_attn, layer.layer_norm1(hidden)
            queries = _rotated(own.q_proj(normed), self.cos, self.sin)
            keys = _rotated(own.k_proj(normed), self.cos, self.sin)
            weights = (queries @ keys.transpose(1, 2)).softmax(-1)
            hidden = hidden + own.o_proj(weights @ own.v_proj(normed))

            cross = layer.cross_attn_image
            queries = _rotated(cross.q_proj(layer.layer_norm2(hidden)), self.cos, self.sin)
            keys = torch.cat([_rotated(cross.k_proj(placed), cos, sin), cross.k_proj(timed)], 1)
            weights = (queries @ keys.transpose(1, 2) + bias).softmax(-1)
            hidden = hidden + cross.o_proj(cross.v_proj(weights @ values))

            widened = layer.activation(layer.linear1(layer.layer_norm3(hidden)))
            hidden = hidden + layer.linear2(widened)
        found: Tensor = self.norm(hidden)
        return found.transpose(1, 2).reshape(features.shape)

    def _rotation(self, places: Tensor) -> tuple[Tensor, Tensor]:
        angles = (places[..., None] * self.turns).flatten(2)
        return angles.cos(), angles.sin()


def _constant(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach().contiguous().clone(), requires_grad=False)


def _rates(count: int, base: float = 10_000) -> Tensor:
    return torch.pow(float(base), -torch.arange(count) / count)


def _sines(places: Tensor, rates: Tensor) -> Tensor:
    """SAM's code for (batch, tokens, 2) places in the grid: sines and cosines of y, then of x."""
    x, y = ((places[..., axis, None] + 1) * rates for axis in (0, 1))
    waves = torch.cat([y, x], -1)
    return torch.stack([waves.sin(), waves.cos()], -1).flatten(2)


def _split_pairs(layer: nn.Linear, scale: float) -> None:
    """Put each rotated pair's members in the two halves, which runtimes slice far faster."""
    order = torch.arange(layer.out_features).reshape(-1, 2).T.flatten()
    layer.weight = _constant(layer.weight[order] * scale)
    layer.bias = _constant(layer.bias[order] * scale)


def _rotated(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = int(cos.shape[-1])
    first, second = vectors[..., :half], vectors[..., half:]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
