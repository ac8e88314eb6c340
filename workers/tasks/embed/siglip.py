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
from workers.models import pretrained, weights
from workers.models.base import Description, Graph, Model, RunGraph
from workers.models.cards.image_input import image_keys
from workers.models.catalog import ResolvedModel
from workers.models.image_processors import read_processor
from workers.models.preprocessing import Preprocessing
from workers.tasks.embed.result import Embedding

MAX_BATCH = 64
_EXPORT_REVISION = 1
_DEFAULTS = {"resample": 3, "image_mean": 0.5, "image_std": 0.5}
_NO_PUNCTUATION = str.maketrans("▁", " ", string.punctuation)


def shrink(pixels: Pixels, side: int, resample: int) -> Pixels:
    """The model's own resize. Doing it ahead of `predict` changes nothing in the result."""
    size, method = (side, side), Image.Resampling(resample).name.lower()
    return Preprocessing(size, "stretch", method, width_first=True).resized(pixels, size)


class Siglip(Model):
    main_graph = "image"

    def __init__(self, resolved: ResolvedModel) -> None:
        self._folder = resolved.folder()
        config = pretrained.read_config(self._folder, "siglip")
        if not pretrained.image_settings(self._folder):
            raise WeightsError(f"{self._folder / 'preprocessor_config.json'} is missing or empty.")
        vision, text = config.get("vision_config", {}), config.get("text_config", {})
        side = int(vision.get("image_size", 224))
        self._tokens = int(text.get("max_position_embeddings", 64))
        # The tower takes one size, and `shrink` stretches the whole frame to it.
        size = {"height": side, "width": side}
        self.preprocessing = read = read_processor(self._folder, _DEFAULTS, size=size)
        if read.crop:
            raise WeightsError(f"{self._folder} sets do_center_crop; SigLIP takes a whole frame.")
        resample = int(Image.Resampling[read.interpolation.upper()])
        levels = np.array([read.mean, read.std], np.float32).reshape(2, 3, 1, 1).tolist()
        rest = read.beyond("size", "interpolation", "width_first", "mean", "std")
        self._weights = weights.fingerprint(*pretrained.tensor_files(self._folder))
        self.info = ModelInfo(
            task="embed",
            name=resolved.name,
            fingerprint=content_key(self._weights, side, resample, *levels, *rest),
            batch_size=8,
            details={
                "dimensions": int(vision.get("hidden_size", 768)),
                "side": side,
                "resample": resample,
            },
        )
        # A layer trace shows the activations' outliers here: static int8 leaves these in fp32.
        layers = int(vision.get("num_hidden_layers", 12))
        outliers = (f"*/layers.{i}/mlp/fc2/*" for i in (0, layers - 2, layers - 1))
        self._sensitive = ("*/embeddings/*", "*/head/*", *outliers)
        self._image = self._graph("image", "pixel_values", (3, side, side), np.float32)
        self._text = self._graph("text", "input_ids", (self._tokens,), np.int64)

    def predict(self, run: RunGraph, images: Sequence[Pixels], **settings: Any) -> list[Embedding]:
        outputs = self.preprocessing.each_output(
            lambda batch: run(self._image, {"pixel_values": batch}), images, MAX_BATCH
        )
        return [Embedding(output["embedding"][0]) for output, _ in outputs]

    def describe(self) -> Description:
        note = "it is the image tower alone, so it cannot search by text"
        return Description(image_keys(self.preprocessing), note)

    def embed_texts(self, run: RunGraph, texts: Sequence[str]) -> list[Embedding]:
        found: list[Embedding] = []
        for start in range(0, len(texts), MAX_BATCH):
            batch = self.input_ids(texts[start : start + MAX_BATCH])
            found += map(Embedding, run(self._text, {"input_ids": batch})["embedding"])
        return found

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
    import transformers

    transformers.logging.set_verbosity_error()  # it would list the other tower's weights
    family = "SiglipVisionModel" if name == "image" else "SiglipTextModel"
    model = pretrained.load_network(family, folder)
    return pretrained.with_output(model, lambda outputs: outputs.pooler_output)
