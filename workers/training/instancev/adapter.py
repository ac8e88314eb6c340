"""STAPE and IMCA, hooked into a frozen Wan transformer."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True, eq=False)
class Instances:
    """A batch's phrases, laid end to end, and where each of their text positions may be seen."""

    text: Tensor  # (batch, positions, text width)
    mask: Tensor  # (batch, video tokens, positions), boolean; false for padding

    @classmethod
    def pack(cls, phrases: Sequence[Sequence[Tensor]], masks: Sequence[Tensor]) -> Instances:
        """For each sample: its phrases' encodings, and its mask of shape (..., instances)."""
        texts, columns = [], []
        for encodings, mask in zip(phrases, masks, strict=True):
            lengths = torch.tensor([len(encoding) for encoding in encodings])
            texts.append(torch.cat(list(encodings)))
            columns.append(mask.flatten(0, -2).repeat_interleave(lengths, dim=1).T)
        pad = partial(nn.utils.rnn.pad_sequence, batch_first=True)
        return cls(pad(texts), pad(columns).transpose(1, 2))

    def to(self, device: Any) -> Instances:
        return Instances(self.text.to(device), self.mask.to(device))


@dataclass(frozen=True, eq=False)
class _Condition:
    tokens: Tensor  # I': (batch, positions, width)
    allowed: Tensor  # (batch, 1, video tokens, positions)
    covered: Tensor  # (batch, video tokens, 1)


def _trainable_copy(module: nn.Module) -> nn.Module:
    return copy.deepcopy(module).float().requires_grad_(True)


class Stape(nn.Module):
    """Shared timestep-adaptive prompt enhancement."""

    def __init__(self, attention: nn.Module, width: int, eps: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, eps, elementwise_affine=False)
        self.modulation = nn.Linear(width, 3 * width)  # not zero: then m would get no gradient
        self.attn = _trainable_copy(attention)
        self.m = nn.Parameter(torch.zeros(width))

    def forward(self, tokens: Tensor, prompt: Tensor, time: Tensor) -> Tensor:
        shift, scale, gate = self.modulation(nn.functional.silu(time))[:, None].chunk(3, dim=2)
        return tokens + self.m * gate * self.attn(self.norm(tokens) * (1 + scale) + shift, prompt)


class Imca(nn.Module):
    """Instance-aware masked cross-attention: what one block adds to its tokens."""

    def __init__(self, attention: nn.Module, width: int, eps: float) -> None:
        super().__init__()
        self.norm_imca = nn.LayerNorm(width, eps)
        self.imca = _trainable_copy(attention)
        self.mv = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, condition: _Condition) -> Tensor:
        attended = self.imca(self.norm_imca(x), condition.tokens, condition.allowed)
        return self.mv * condition.covered * attended


class Adapter(nn.Module):
    """Everything that is trained, in fp32."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        config = backbone.config
        sizes = (config.num_attention_heads * config.attention_head_dim, config.eps)
        self.stape = Stape(backbone.blocks[0].attn2, *sizes)
        self.blocks = nn.ModuleList(Imca(block.attn2, *sizes) for block in backbone.blocks)


class InstanceV(nn.Module):
    """The backbone with an adapter. Called without instances, it is the backbone alone."""

    def __init__(self, backbone: nn.Module, *, gradient_checkpointing: bool = False) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(False)
        self.adapter = Adapter(backbone)
        self._instances: Instances | None = None
        self._condition: _Condition | None = None
        self._added: Tensor | None = None
        # `attention_kwargs` never reaches the blocks, so hooks carry the condition.
        backbone.condition_embedder.register_forward_hook(self._enhance)
        for index, block in enumerate(backbone.blocks):
            block.norm2.register_forward_pre_hook(partial(self._before_text_attention, index))
            block.attn2.register_forward_hook(self._after_text_attention)
        if gradient_checkpointing:
            backbone.enable_gradient_checkpointing(self._checkpointed)

    def forward(
        self, latents: Tensor, timestep: Tensor, prompt: Tensor, instances: Instances | None = None
    ) -> Tensor:
        dtype = self.backbone.patch_embedding.weight.dtype
        self._instances = instances
        try:
            return self.backbone(latents.to(dtype), timestep, prompt.to(dtype)).sample.float()
        finally:
            self._instances = self._condition = None

    def _enhance(self, embedder: nn.Module, _: object, output: tuple[Tensor, ...]) -> None:
        if self._instances is None:
            return
        time, _, prompt, _ = output
        tokens = embedder.text_embedder(self._instances.text.to(prompt.dtype))
        mask = self._instances.mask
        covered = mask.any(2, keepdim=True)
        # A row with nothing to attend to gives NaN on some kernels. Open it; `covered` zeroes it.
        self._condition = _Condition(
            self.adapter.stape(tokens.float(), prompt.float(), time.float()),
            (mask | ~covered)[:, None],
            covered,
        )

    def _before_text_attention(
        self, index: int, _: nn.Module, inputs: tuple[Tensor]
    ) -> tuple[Tensor] | None:
        if self._condition is None:
            return None
        self._added = self.adapter.blocks[index](inputs[0], self._condition)
        return (inputs[0] + self._added,)

    def _after_text_attention(self, _: nn.Module, __: object, output: Tensor) -> Tensor:
        """The block adds this output to its tokens as they were before IMCA."""
        added, self._added = self._added, None
        return output if added is None else (output + added).to(output.dtype)

    def _checkpointed(self, block: nn.Module, *inputs: object) -> Tensor:
        """Backward runs the block again, perhaps after another forward: it keeps its condition."""
        condition = self._condition

        def run(*arguments: object) -> Tensor:
            previous, self._condition = self._condition, condition
            try:
                return block(*arguments)
            finally:
                self._condition, self._added = previous, None

        return checkpoint(run, *inputs, use_reentrant=False)
