"""SigLIP and SigLIP 2: an image tower and a text tower that embed into one space.

Processing is done with Pillow and SentencePiece, and the graphs are assembled from the weights, so
torch and transformers load only for a torch engine.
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
from workers.models.base import Description, Graph, Int8Hints, Model, RunGraph
from workers.models.cards.image_input import image_keys
from workers.models.catalog import ResolvedModel
from workers.models.image_processors import read_processor
from workers.models.preprocessing import Preprocessing
from workers.models.tensors import Tensors
from workers.tasks.embed import towers
from workers.tasks.embed.result import Embedding

MAX_BATCH = 64
_EXPORT_REVISION = 1
_NETWORKS = {"image": "SiglipVisionModel", "text": "SiglipTextModel"}
_DEFAULTS = {"resample": 3, "image_mean": 0.5, "image_std": 0.5}
_TOKEN_TABLE = "text_model.embeddings.token_embedding.weight"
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
        vision, text = (
            towers.TowerConfig.read(config.get(f"{name}_config", {})) for name in ("vision", "text")
        )
        side, self._text_config = vision.image_size, text
        self._tensors = {
            name: Tensors(self._folder, network) for name, network in _NETWORKS.items()
        }
        # SigLIP 2 has the same towers and model_type, and Gemma's tokenizer.
        first, second = self._folder / "spiece.model", self._folder / "tokenizer.model"
        self._is_second = not first.exists() and (second.exists() or text.vocab_size >= 256_000)
        self._pieces_file = second if self._is_second else first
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
                "dimensions": vision.hidden_size,
                "side": side,
                "resample": resample,
            },
        )
        # A layer trace shows the activations' outliers here: static int8 leaves these in fp32.
        layers = vision.num_hidden_layers
        outliers = [f"*/layers.{i}/mlp/fc2/*" for i in (0, layers - 2, layers - 1)]
        self._hints = None
        if self._is_second:  # its outliers are single tokens, in more layers
            outliers = [
                "*/layers.0/mlp/fc*",
                *(f"*/layers.{i}/self_attn/out_proj/*" for i in (0, 1)),
            ]
            self._hints = Int8Hints(smoothing=0.7, by_token=("*/mlp/fc2/*",))
        self._sensitive = ("*/embeddings/*", "*/head/*", *outliers)
        self._image = self._graph("image", vision, towers.IMAGE_INPUT, (3, side, side))
        tokens = text.max_position_embeddings, text.hidden_size
        self._text = self._graph("text", text, towers.TEXT_INPUT, tokens)

    def predict(self, run: RunGraph, images: Sequence[Pixels], **settings: Any) -> list[Embedding]:
        outputs = self.preprocessing.each_output(
            lambda batch: run(self._image, {towers.IMAGE_INPUT: batch}), images, MAX_BATCH
        )
        return [Embedding(output["embedding"][0]) for output, _ in outputs]

    def describe(self) -> Description:
        note = "it is the image tower alone, so it cannot search by text"
        return Description(image_keys(self.preprocessing), note)

    def embed_texts(self, run: RunGraph, texts: Sequence[str]) -> list[Embedding]:
        found: list[Embedding] = []
        for start in range(0, len(texts), MAX_BATCH):
            ids, config = self.input_ids(texts[start : start + MAX_BATCH]), self._text_config
            batch = self._tensors["text"].rows(
                _TOKEN_TABLE, ids, config.vocab_size, config.hidden_size
            )
            found += map(Embedding, run(self._text, {towers.TEXT_INPUT: batch})["embedding"])
        return found

    @functools.cached_property
    def logit_terms(self) -> tuple[float, float] | None:
        """The trained scale and bias that turn a cosine into the logit of a match."""
        try:
            scale, bias = (self._tensors["text"].whole(f"logit_{n}", 1) for n in ("scale", "bias"))
        except WeightsError:  # the towers were saved without them
            return None
        return float(np.exp(scale[0])), float(bias[0])

    def input_ids(self, texts: Sequence[str]) -> NDArray[np.int64]:
        """Always the full length: the tower pools its last token, and was trained on padding."""
        tokenizer, length = self._tokenizer, self._text_config.max_position_embeddings
        padding = tokenizer.pad_id() if self._is_second else tokenizer.eos_id()
        ids = np.full((len(texts), length), padding, np.int64)
        for row, text in zip(ids, texts, strict=True):
            valid = check_prompt(text).encode(errors="replace").decode().lower()
            words = (valid if self._is_second else valid.translate(_NO_PUNCTUATION)).split()
            pieces = [*tokenizer.encode(" ".join(words))[: length - 1], tokenizer.eos_id()]
            row[: len(pieces)] = pieces
        return ids

    @functools.cached_property
    def _tokenizer(self) -> Any:
        import sentencepiece

        file = self._pieces_file
        try:
            return sentencepiece.SentencePieceProcessor(model_proto=file.read_bytes())
        except (OSError, RuntimeError) as error:
            raise WeightsError(f"{file} is missing or damaged; text search needs it.") from error

    def _graph(
        self, name: str, config: towers.TowerConfig, tensor: str, shape: tuple[int, ...]
    ) -> Graph:
        tower = towers.image_tower if name == "image" else towers.text_tower
        assemble = functools.partial(tower, config, self._tensors[name])
        return Graph(
            name=name,
            key=content_key("siglip", name, self._weights, shape, _EXPORT_REVISION),
            outputs=("embedding",),
            module=functools.partial(_load_tower, self._folder, name),
            example=lambda: {tensor: np.ones((2, *shape), np.float32)},
            assemble=assemble if config.can_be_assembled else None,
            dynamic={tensor: {0: "batch"}, "embedding": {0: "batch"}},
            axes={"batch": (1, self.info.batch_size if name == "image" else 1, MAX_BATCH)},
            always_fp32=name == "text",
            sensitive_nodes=self._sensitive if name == "image" else (),
            int8_hints=self._hints if name == "image" else None,
        )


def _load_tower(folder: Path, name: str) -> Any:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()  # it would list the other tower's weights
    model = pretrained.load_network(_NETWORKS[name], folder)
    if name == "image":
        return pretrained.with_output(model, lambda outputs: outputs.pooler_output)

    class TextTower(torch.nn.Module):
        """From the tokens' vectors on, as `towers.text_tower` is."""

        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(model, "text_model", model)
            del self.model.embeddings.token_embedding

        def forward(self, tokens: Any) -> Any:
            positions = self.model.embeddings.position_embedding.weight
            last = self.model.encoder(inputs_embeds=tokens + positions).last_hidden_state[:, -1]
            return self.model.head(self.model.final_layer_norm(last))

    return TextTower().eval()
