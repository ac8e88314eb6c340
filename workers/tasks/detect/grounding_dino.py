"""Grounding DINO, with free-text phrases. The prompt and the frame's size are graph inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.errors import InputError, WeightsError
from workers.core.frames import Pixels
from workers.core.specs import ModelInfo
from workers.core.storage import content_key
from workers.models import weights
from workers.models.activations import sigmoid
from workers.models.base import Arrays, Description, Graph, Model, RunGraph
from workers.models.catalog import ResolvedModel
from workers.models.pretrained import read_config, weight_files
from workers.tasks.detect.decoding import SCORE_FLOOR, require_phrases, to_detections
from workers.tasks.detect.detr import detr_preprocessing
from workers.tasks.detect.result import Detections

_REVISION = 1  # raise it when the graphs or the processing change
_LEAST_SIDE = 224  # a smaller picture has fewer places than the 900 queries that start from them


@dataclass(frozen=True, eq=False)
class Caption:
    """The tokens of "[CLS] phrase . phrase . [SEP]"."""

    input_ids: list[int]
    spans: list[slice]  # each phrase's own tokens, without its full stop

    def arrays(self) -> Arrays:
        """A token attends only to its own phrase, whose positions count from 0."""
        mask = np.eye(len(self.input_ids), dtype=bool)
        positions = np.zeros(len(self.input_ids), np.int64)
        for span in self.spans:
            block = slice(span.start, span.stop + 1)
            mask[block, block] = True
            positions[block] = range(block.stop - block.start)
        return {
            "input_ids": np.array([self.input_ids], np.int64),
            "text_mask": mask[None],
            "position_ids": positions[None],
        }


class GroundingDino(Model):
    main_graph = "detector"

    def __init__(self, resolved: ResolvedModel) -> None:
        folder = resolved.folder()
        config = read_config(folder, "grounding-dino")
        self._max_tokens = config.get("max_text_len", 256)
        self._width = config.get("d_model", 256)
        self._preprocessing, stated = detr_preprocessing(folder, _LEAST_SIDE)
        self._tokenizer, vocabulary = _load_tokenizer(folder)
        key = content_key("grounding-dino", _REVISION, weights.fingerprint(*weight_files(folder)))
        fingerprint = content_key(key, *stated, weights.fingerprint(vocabulary))
        self.info = ModelInfo("detect", resolved.name, fingerprint, takes_prompt=True)
        text_axes = {"text_mask": {1: "tokens", 2: "tokens"}, "position_ids": {1: "tokens"}}
        tokens = {"tokens": (4, min(12, self._max_tokens), self._max_tokens)}
        self._text = Graph(
            "text",
            content_key(key, "text"),
            ("text_features",),
            module=lambda: _torch_code().load_networks(folder)[0],
            example=lambda: self._caption(("a", "a a")).arrays(),
            dynamic={"input_ids": {1: "tokens"}, **text_axes, "text_features": {1: "tokens"}},
            axes=tokens,
            always_fp32=True,
        )
        self._detector = Graph(
            self.main_graph,
            key,
            ("logits", "pred_boxes"),
            module=lambda: _torch_code().load_networks(folder)[1],
            example=self._example,
            dynamic={
                "pixel_values": {0: "batch", 2: "height", 3: "width"},
                "text_features": {1: "tokens"},
                **text_axes,
                "logits": {0: "batch", 2: "tokens"},
                "pred_boxes": {0: "batch"},
            },
            axes={**self._preprocessing.axes(), **tokens},
            export_context=lambda: _torch_code().exporting(),
        )

    def predict(
        self,
        run: RunGraph,
        images: Sequence[Pixels],
        prompt: str | None = None,
        floor: float = SCORE_FLOOR,
        **_: Any,
    ) -> list[Detections]:
        phrases = require_phrases(prompt)
        caption = self._caption(phrases)
        text = caption.arrays()
        features = run(self._text, text)["text_features"]
        results: list[Detections] = []
        for outputs, placement in self._preprocessing.each_output(
            lambda batch: run(self._detector, _detector_inputs(batch, features, text)), images
        ):
            logits, boxes = outputs["logits"][0], outputs["pred_boxes"][0]
            own = np.stack([logits[:, span].max(axis=1) for span in caption.spans], axis=1)
            results.append(to_detections(sigmoid(own), boxes, placement.frame, phrases, floor))
        return results

    def describe(self) -> Description:
        return Description(None, "a prompt reaches it through a tokenizer and a second graph")

    def _caption(self, phrases: Sequence[str]) -> Caption:
        start, stop, end = (self._tokenizer.token_to_id(t) for t in ("[CLS]", ".", "[SEP]"))
        ids, spans = [start], []
        for phrase in phrases:
            text = phrase.encode(errors="replace").decode()
            pieces = self._tokenizer.encode(text, add_special_tokens=False).ids
            if not pieces:
                raise InputError(f"The phrase {phrase!r} has no word in it.")
            spans.append(slice(len(ids), len(ids) + len(pieces)))
            ids += [*pieces, stop]
        if len(ids) >= self._max_tokens:
            raise InputError(
                f"The prompt has {len(ids) + 1} tokens; {self.info.name} reads {self._max_tokens}.",
                "Use fewer or shorter phrases.",
            )
        return Caption([*ids, end], spans)

    def _example(self) -> Arrays:
        text = self._caption(("a", "a a")).arrays()
        features = np.zeros((*text["input_ids"].shape, self._width), np.float32)
        pixels = np.zeros((2, 3, _LEAST_SIDE + 9, _LEAST_SIDE + 41), np.float32)
        return _detector_inputs(pixels, features, text)


def _detector_inputs(pixels: Any, features: Any, text: Arrays) -> Arrays:
    layout = {name: text[name] for name in ("text_mask", "position_ids")}
    return {"pixel_values": pixels, "text_features": features, **layout}


def _load_tokenizer(folder: Path) -> tuple[Any, Path]:
    import tokenizers

    path = folder / "tokenizer.json"
    try:
        if path.is_file():
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        else:
            path = folder / "vocab.txt"
            tokenizer = tokenizers.BertWordPieceTokenizer(str(path))
    except Exception as error:  # the library raises plain Exception
        raise WeightsError(f"Cannot load the tokenizer {path}: {error}") from error
    for token in ("[CLS]", ".", "[SEP]"):
        if tokenizer.token_to_id(token) is None:
            raise WeightsError(f"The tokenizer {path} has no {token!r} token.")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer, path


def _torch_code() -> Any:
    from workers.tasks.detect import grounding_dino_network

    return grounding_dino_network
