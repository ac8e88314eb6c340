"""Rows as latents, text encodings and token masks, and the cache that keeps them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from workers.core.errors import InputError
from workers.core.storage import atomic_path, content_key
from workers.training.instancev.adapter import Instances
from workers.training.instancev.clips import open_clip, read_masks, read_video
from workers.training.instancev.flow import Batch
from workers.training.instancev.metadata import Row
from workers.training.instancev.pipeline import Pipeline

CACHE_VERSION = 1
MAX_PHRASE_POSITIONS = 32


@dataclass(frozen=True, eq=False)
class Encoded:
    latents: Tensor
    prompt: Tensor
    phrases: Sequence[Tensor]
    mask: Tensor  # (latent frames, token rows, token columns, instances)


@dataclass(frozen=True, eq=False)
class Blanks:
    """What stands in for dropped text."""

    prompt: Tensor
    phrases: Sequence[Tensor]  # <extra_id_0>, <extra_id_1>, ...
    text_positions: int

    def padded(self, prompts: Sequence[Tensor]) -> Tensor:
        """Wan attends to every position, and was trained with zeros after the text."""
        batch = torch.zeros(len(prompts), self.text_positions, self.prompt.shape[1])
        for row, prompt in zip(batch, prompts, strict=True):
            row[: len(prompt)] = prompt
        return batch

    def batch(self, samples: Sequence[Encoded], dropped: Sequence[bool], device: object) -> Batch:
        """A dropped sample keeps its masks, and loses its phrases."""
        phrases = [
            [text.float() for text in (self.phrases if drop else s.phrases)[: len(s.phrases)]]
            for s, drop in zip(samples, dropped, strict=True)
        ]
        return Batch(
            torch.stack([sample.latents for sample in samples]).to(device),
            self.padded([sample.prompt for sample in samples]).to(device),
            Instances.pack(phrases, [sample.mask for sample in samples]).to(device),
        )


class Cache:
    """One file for each row, named by everything that decides its content."""

    def __init__(
        self, folder: Path, pipeline: Pipeline, base: Path, size: tuple[int, int], frames: int
    ) -> None:
        self._folder, self._pipeline, self._base = folder, pipeline, base
        self._size, self._frames = size, frames

    def path(self, row: Row) -> Path:
        masks = [name for instance in row.instances for name in instance.masks.values()]
        clip = self._base / row.video
        files = [clip, *(sorted(clip.iterdir()) if os.path.isdir(clip) else ())]
        states = [_state(file) for file in files + [self._base / name for name in masks]]
        return self._file(row.to_json(), states, self._size, self._frames)

    def encode(self, row: Row, path: Path) -> None:
        """Raises InputError for a row whose clip or masks cannot be used."""
        source = open_clip(self._base / row.video)
        video = read_video(source, row, self._size, self._frames)
        mask = read_masks(source, row, self._base, self._size, self._frames)
        if not mask.any():
            raise InputError(f"No instance is in the first {self._frames} frames, once cropped.")
        tensors = self._texts(row.prompt, row.phrases)
        tensors |= {"latents": self._pipeline.encode_video(video), "mask": torch.tensor(mask)}
        _save(path, tensors)

    def blanks(self, instances: int) -> Blanks:
        path = self._file("blanks", instances)
        if not is_whole(path):
            _save(path, self._texts("", [f"<extra_id_{index}>" for index in range(instances)]))
        tensors = load_file(path)
        return Blanks(tensors["prompt"], _phrases(tensors), self._pipeline.text_positions)

    def _file(self, *parts: object) -> Path:
        key = content_key(CACHE_VERSION, self._pipeline.fingerprint, *parts)
        return self._folder / f"{key}.safetensors"

    def _texts(self, prompt: str, phrases: Sequence[str]) -> dict[str, Tensor]:
        encodings = encode_phrases(self._pipeline, phrases)
        named = {f"phrase.{index}": encoding for index, encoding in enumerate(encodings)}
        return {"prompt": self._pipeline.encode_text(prompt), **named}


def encode_phrases(pipeline: Pipeline, phrases: Sequence[str]) -> list[Tensor]:
    return [pipeline.encode_text(phrase)[:MAX_PHRASE_POSITIONS] for phrase in phrases]


def is_whole(path: Path) -> bool:
    try:
        with safe_open(path, "pt"):
            return True
    except (OSError, SafetensorError):
        return False


def load(path: Path) -> Encoded:
    tensors = load_file(path)
    return Encoded(tensors["latents"], tensors["prompt"], _phrases(tensors), tensors["mask"])


def _phrases(tensors: dict[str, Tensor]) -> list[Tensor]:
    count = sum(key.startswith("phrase.") for key in tensors)
    return [tensors[f"phrase.{index}"] for index in range(count)]


def _save(path: Path, tensors: dict[str, Tensor]) -> None:
    with atomic_path(path, durable=False) as temporary:
        save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, temporary)


def _state(path: Path) -> tuple[int, int] | None:
    try:
        state = path.stat()
    except OSError:
        return None
    return state.st_size, state.st_mtime_ns
