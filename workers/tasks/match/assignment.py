"""The matchers as exportable modules. Both images are padded to one count, N, and masked.

LightGlue's layers are kornia's or transformers'. Early exit and point pruning are left out: they
depend on the data, so no graph can hold them, and engines could not be compared with them.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_MASKED = -1e4  # finite in fp16, and a row that is all padding still has a softmax


class TwoNearest(nn.Module):
    def forward(self, first: Tensor, second: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        lengths = (second * second).sum(2) + (mask - 1) * _MASKED
        closeness, rows = (2 * first @ second.transpose(1, 2) - lengths[:, None]).topk(2, dim=2)
        return rows[:, :, 0], (first * first).sum(2, keepdim=True) - closeness


class KorniaLightGlue(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.input_proj = model.input_proj
        self.frequencies = model.posenc.Wr
        self.transformers = model.transformers
        self.assignment = model.log_assignment[-1]
        for layer in self.transformers:
            layer.self_attn.inner_attn = layer.cross_attn.inner_attn = _Attention()

    def forward(
        self, points0: Tensor, points1: Tensor, x0: Tensor, x1: Tensor, mask0: Tensor, mask1: Tensor
    ) -> tuple[Tensor, Tensor]:
        bias0, bias1 = (((1 - mask) * _MASKED)[:, None, None] for mask in (mask0, mask1))
        cross_bias = bias0.transpose(2, 3) + bias1  # (1, 1, N, N)
        rotation0, rotation1 = self._rotation(points0), self._rotation(points1)
        x0, x1 = self.input_proj(x0), self.input_proj(x1)
        for layer in self.transformers:
            x0 = layer.self_attn(x0, rotation0, bias0)
            x1 = layer.self_attn(x1, rotation1, bias1)
            x0, x1 = layer.cross_attn(x0, x1, cross_bias)
        head = self.assignment
        return _mutual_matches(head.final_proj, head.matchability, x0, x1, mask0, mask1)

    def _rotation(self, points: Tensor) -> tuple[Tensor, Tensor]:
        angles = _each_twice(self.frequencies(points))[:, None]
        return angles.cos(), angles.sin()


class TransformersLightGlue(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.input_projection = model.input_projection
        self.frequencies = model.positional_encoder.projector
        self.transformer_layers = model.transformer_layers
        self.assignment = model.match_assignment_layers[-1]

    def forward(
        self, points0: Tensor, points1: Tensor, x0: Tensor, x1: Tensor, mask0: Tensor, mask1: Tensor
    ) -> tuple[Tensor, Tensor]:
        bias = ((1 - torch.cat([mask0, mask1])) * _MASKED)[:, None, None]
        angles = _each_twice(self.frequencies(torch.cat([points0, points1])))
        rotation = (angles.cos(), angles.sin())
        both = self.input_projection(torch.cat([x0, x1]))  # (2, N, d)
        for layer in self.transformer_layers:
            both = layer(both, rotation, attention_mask=bias)[0]
        head = self.assignment
        return _mutual_matches(
            head.final_projection, head.matchability, both[:1], both[1:], mask0, mask1
        )


class _Attention(nn.Module):
    """kornia's own turns NaN into 0, which would hide an overflow in fp16."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
        return functional.scaled_dot_product_attention(query, key, value, mask)


def _each_twice(values: Tensor) -> Tensor:
    return torch.stack([values, values], dim=3).flatten(2)


def _mutual_matches(
    project: Any, matchability: Any, x0: Tensor, x1: Tensor, mask0: Tensor, mask1: Tensor
) -> tuple[Tensor, Tensor]:
    """`matches0` and their scores, both (1, N), before any threshold."""
    scale = project.out_features**-0.25
    similarity = (project(x0) * scale) @ (project(x1) * scale).transpose(1, 2)
    similarity = similarity + (1 - mask0[:, :, None] * mask1[:, None]) * _MASKED
    certainty0 = matchability(x0).sigmoid() * mask0[:, :, None]
    certainty1 = matchability(x1).sigmoid() * mask1[:, :, None]
    scores = similarity.softmax(2) * similarity.softmax(1) * certainty0 * certainty1.transpose(1, 2)
    best, partners = scores.max(2)
    rows = torch.arange(partners.shape[1], device=partners.device)[None]
    mutual = scores.argmax(1).gather(1, partners) == rows
    return torch.where(mutual, partners, -1), torch.where(mutual, best, 0.0)
