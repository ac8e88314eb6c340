"""How much memory training needs at the least, told before hours go into encoding the clips."""

from __future__ import annotations

import os
from argparse import Namespace
from dataclasses import dataclass, replace

import torch
from torch import nn

from workers.core.errors import UsageError
from workers.training.instancev.masks import FRAMES_PER_LATENT

_PIXELS_PER_TOKEN = 16 * 16
# What a block keeps for the backward pass, in bytes for each token and each unit of its width.
_KEPT_FP32, _KEPT_MIXED = 72, 52


@dataclass(frozen=True)
class Load:
    """Of one process."""

    parameters: int  # the backbone's, as are the next three
    layers: int
    width: int
    feed_forward: int
    frames: int
    pixels: int  # of one frame of every clip in a batch
    mixed: bool
    checkpointing: bool

    @classmethod
    def of(cls, backbone: nn.Module, settings: Namespace, *, mixed: bool) -> Load:
        config = backbone.config
        return cls(
            sum(parameter.numel() for parameter in backbone.parameters()),
            config.num_layers,
            config.num_attention_heads * config.attention_head_dim,
            config.ffn_dim,
            settings.num_frames,
            settings.height * settings.width * settings.batch_size,
            mixed,
            settings.use_gradient_checkpointing,
        )

    @property
    def activations(self) -> int:
        tokens = (self.frames // FRAMES_PER_LATENT + 1) * self.pixels // _PIXELS_PER_TOKEN
        number, kept = (2, _KEPT_MIXED) if self.mixed else (4, _KEPT_FP32)
        block = kept * self.width + number * self.feed_forward
        if self.checkpointing:  # each block's input, and the one block that is run again
            return tokens * (self.layers * number * self.width + block)
        return tokens * self.layers * block

    @property
    def total(self) -> int:
        adapter = 4 * self.width**2 * (self.layers + 1)
        # It is in fp32, with AdamW's two moments. Its gradients grow as the activations go.
        return self.parameters * (2 if self.mixed else 4) + adapter * 12 + self.activations


def room_on(device: torch.device, processes: int) -> int | None:
    """Bytes for one process; None where the system does not tell."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    if device.type != "cpu" or not hasattr(os, "sysconf"):
        return None
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // processes


def check_fit(load: Load, room: int, device: object) -> None:
    if load.total <= room:
        return
    changes = []
    lighter = load
    if not lighter.checkpointing:
        lighter = replace(lighter, checkpointing=True)
        changes.append("use_gradient_checkpointing=true")
    if lighter.total > room and not lighter.mixed:
        lighter = replace(lighter, mixed=True)
        changes.append("mixed_precision=bf16")
    if lighter.total > room:
        shorter = (replace(lighter, frames=n) for n in range(load.frames, 0, -FRAMES_PER_LATENT))
        lighter = next((one for one in shorter if one.total <= room), lighter)
        changes.append(f"num_frames={lighter.frames}")
    remedy = (
        f"With {' and '.join(changes)} it needs at least {lighter.total / 1e9:,.1f} GB."
        if lighter.total <= room
        else "Lower batch_size, height and width, or choose a larger GPU."
    )
    raise UsageError(
        f"Training needs at least {load.total / 1e9:,.1f} GB, and {device} has "
        f"{room / 1e9:,.1f} GB for it.",
        f"{remedy} To try all the same, set skip_memory_check=true.",
    )
