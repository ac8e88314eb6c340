"""SigLIP: an image tower and a text tower that embed into one space.

Processing is done with Pillow and SentencePiece, so torch and transformers load only to run or
export a tower.
"""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.errors import WeightsError
from workers.core.frames import Pixels
from workers.core.specs import ModelInfo
from workers.core.storage import content_key
from workers.core.text import check_prompt
from workers.models import weights
from workers.models.base import Graph, Model, RunGraph
from workers.models.catalog import ResolvedModel
from workers.models.pretrained import image_settings, load_network, read_config, tensor_files
from workers.tasks.embed.result import Embedding

MAX_BATCH = 64
_EXPORT_REVISION = 1
_NO_PUNCTUATION = str.maketrans("▁", " ", string.punctuation)


def shrink(pixels: Pixels, side: int, resample: int) -> Pixels:
    """The model's own resize. Doing it ahead of `predict` changes nothing in the result."""
    if pixels.shape[:2] == (side, side):
        return pixels
    # Width first, as transformers does. Pillow alone would take a tall picture's height first,
    # and the other rounding is enough to move an embedding.
    narrow = Image.fromarray(pixels).resize((side, len(pixels)), Image.Resampling(resample))
    return np.asarray(narrow.resize((side, side), Image.Resampling(resample)))


class Siglip(Model):
    main_graph = "image"

    def __init__(self, resolved: ResolvedModel) -> None:
        self._folder = resolved.folder()
        config, processor = read_config(self._folder, "siglip"), image_settings(self._folder)
        if not processor:
            raise WeightsError(f"{self._folder / 'preprocessor_config.json'} is missing or empty.")
        vision, text = config.get("vision_config", {}), config.get("text_config", {})
        self._side = int(vision.get("image_size", 224))
        self._resample = int(processor.get("resample", Image.Resampling.BICUBIC))
        self._tokens = int(text.get("max_position_embeddings", 64))
        mean = np.float32(processor.get("image_mean", [0.5] * 3)).reshape(3, 1, 1)
        std = np.float32(processor.get("image_std", [0.5] * 3)).reshape(3, 1, 1)
        self._offset, self._divisor = 255 * mean, 255 * std

        self._weights = weights.fingerprint(*tensor_files(self._folder))
        self.info = ModelInfo(
            task="embed",
            name=resolved.name,
            fingerprint=content_key(
                self._weights, self._side, self._resample, mean.tolist(), std.tolist()
            ),
            batch_size=8,
            details={
                "dimensions": int(vision.get("hidden_size", 768)),
                "side": self._side,
                "resample": self._resample,
            },
        )
        # A layer trace shows the activations' outliers here: static int8 leaves these in fp32.
        layers = int(vision.get("num_hidden_layers", 12))
        outliers = (f"*/layers.{i}/mlp/fc2/*" for i in (0, layers - 2, layers - 1))
        self._sensitive = ("*/embeddings/*", "*/head/*", *outliers)
        side = self._side
        self._image = self._graph("image", "pixel_values", (3, side, side), np.float32)
        self._text = self._graph("text", "input_ids", (self._tokens,), np.int64)

    def predict(self, run: RunGraph, images: Sequence[Pixels], **settings: Any) -> list[Embedding]:
        found: list[Embedding] = []
        for start in range(0, len(images), MAX_BATCH):
            batch = self.pixel_values(images[start : start + MAX_BATCH])
            found += map(Embedding, run(self._image, {"pixel_values": batch})["embedding"])
        return found

    def embed_texts(self, run: RunGraph, texts: Sequence[str]) -> list[Embedding]:
        found: list[Embedding] = []
        for start in range(0, len(texts), MAX_BATCH):
            batch = self.input_ids(texts[start : start + MAX_BATCH])
            found += map(Embedding, run(self._text, {"input_ids": batch})["embedding"])
        return found

    def pixel_values(self, images: Sequence[Pixels]) -> NDArray[np.float32]:
        batch = np.empty((len(images), 3, self._side, self._side), np.float32)
        for target, image in zip(batch, images, strict=True):
            target[:] = shrink(image, self._side, self._resample).transpose(2, 0, 1)
        batch -= self._offset
        batch /= self._divisor
        return batch

    def input_ids(self, texts: Sequence[str]) -> NDArray[np.int64]:
        """Always the full length: the tower pools its last token, and was trained on padding."""
        ids = np.full((len(texts), self._tokens), self._tokenizer.eos_id(), np.int64)
        for row, text in zip(ids, texts, strict=True):
            valid = check_prompt(text).encode(errors="replace").decode()
            words = valid.lower().translate(_NO_PUNCTUATION).split()
            pieces = self._tokenizer.encode(" ".join(words))[: self._tokens - 1]
            row[: len(pieces)] = pieces
        return ids

    @functools.cached_property
    def _tokenizer(self) -> Any:
        import sentencepiece

        file = self._folder / "spiece.model"
        try:
            return sentencepiece.SentencePieceProcessor(model_proto=file.read_bytes())
        except (OSError, RuntimeError) as error:
            raise WeightsError(f"{file} is missing or damaged; text search needs it.") from error

    def _graph(self, name: str, tensor: str, shape: tuple[int, ...], dtype: Any) -> Graph:
        return Graph(
            name=name,
            key=content_key("siglip", name, self._weights, shape, _EXPORT_REVISION),
            outputs=("embedding",),
            module=functools.partial(_load_tower, self._folder, name),
            example=lambda: {tensor: np.ones((2, *shape), dtype)},
            dynamic={tensor: {0: "batch"}, "embedding": {0: "batch"}},
            axes={"batch": (1, self.info.batch_size if name == "image" else 1, MAX_BATCH)},
            always_fp32=name == "text",
            sensitive_nodes=self._sensitive if name == "image" else (),
        )


def _load_tower(folder: Path, name: str) -> Any:
    import torch
    import transformers

    class Tower(torch.nn.Module):
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model

        def forward(self, batch: Any) -> Any:
            return self.model(batch).pooler_output

    transformers.logging.set_verbosity_error()  # it would list the other tower's weights
    family = "SiglipVisionModel" if name == "image" else "SiglipTextModel"
    return Tower(load_network(family, folder)).eval()
