"""The tiny model, which needs no download."""

from __future__ import annotations

import zlib
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from diffusers import WanTransformer3DModel
from safetensors.torch import load_file, save
from torch import Tensor, nn
from tqdm import trange

from workers.core.errors import WeightsError
from workers.core.storage import write_bytes
from workers.training.instancev.clips import Video
from workers.training.instancev.encoded import Blanks, load
from workers.training.instancev.flow import flow_loss
from workers.training.instancev.masks import FRAMES_PER_LATENT
from workers.training.instancev.pipeline import Pipeline, to_signal, to_video

BACKBONE_FILE = "tiny-backbone.safetensors"
POOL = 8  # as Wan's VAE
_TEXT_WIDTH = 32
_BATCH = 8


def tiny_transformer() -> nn.Module:
    return WanTransformer3DModel(
        num_attention_heads=3,
        attention_head_dim=24,
        in_channels=3,
        out_channels=3,
        text_dim=_TEXT_WIDTH,
        freq_dim=32,
        ffn_dim=144,
        num_layers=2,
        rope_max_seq_len=256,
    )


class TinyPipeline(Pipeline):
    """Pooling for the VAE, a fixed code for each word, and a backbone trained in the run."""

    text_positions = 12
    fingerprint = "tiny-1"

    def __init__(self, folder: Path) -> None:
        self._backbone = folder / BACKBONE_FILE

    def encode_text(self, text: str) -> Tensor:
        words = [*text.lower().split(), "</s>"][: self.text_positions]
        bits = [[zlib.crc32(w.encode()) >> bit & 1 for bit in range(_TEXT_WIDTH)] for w in words]
        return torch.tensor(bits) * 2.0 - 1

    def encode_video(self, video: Video) -> Tensor:
        signal = to_signal(video)
        padded = torch.cat([signal[:, :1]] * (FRAMES_PER_LATENT - 1) + [signal], dim=1)
        return nn.functional.avg_pool3d(padded, (FRAMES_PER_LATENT, POOL, POOL))

    def decode_video(self, latents: Tensor) -> Video:
        video = to_video(latents).repeat(FRAMES_PER_LATENT, 0)[FRAMES_PER_LATENT - 1 :]
        return video.repeat(POOL, 1).repeat(POOL, 2)

    def transformer(self, dtype: torch.dtype) -> nn.Module:
        if not self._backbone.exists():
            raise WeightsError(f"{self._backbone} is missing.", "Keep it beside the checkpoints.")
        model = tiny_transformer()  # stays in fp32: autocast gives the mixed precision
        model.load_state_dict(load_file(self._backbone))
        return model

    def ensure_backbone(self, settings: Namespace, files: Sequence[Path], blanks: Blanks) -> None:
        """Teach it what the clips look like. It never sees a phrase or a mask."""
        inherited = Path(settings.resume_from_checkpoint or ".").parent / BACKBONE_FILE
        if settings.resume_from_checkpoint and inherited.exists():
            write_bytes(self._backbone, inherited.read_bytes())
        if self._backbone.exists():
            return
        torch.manual_seed(settings.seed)
        model, samples = tiny_transformer(), [load(file) for file in files]
        optimizer = torch.optim.AdamW(model.parameters(), 3e-3, betas=(0.9, 0.95), fused=True)
        steps = settings.backbone_steps
        decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, steps)
        for _ in trange(steps, desc="Training the tiny backbone", mininterval=1):
            chosen = [samples[index] for index in torch.randint(len(samples), (_BATCH,))]
            batch = replace(blanks.batch(chosen, [False] * _BATCH, "cpu"), instances=None)
            flow_loss(
                lambda x, time, prompt, _: model(x, time, prompt).sample,
                batch,
                torch.rand(_BATCH),
                torch.randn_like(batch.latents),
            ).backward()
            optimizer.step()
            optimizer.zero_grad()
            decay.step()
        write_bytes(self._backbone, save(model.state_dict()))
