"""The network in training: how it is fed and read, where its heads are, and its classes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from workers.core.errors import UsageError
from workers.core.frames import Frame, Pixels
from workers.core.storage import content_key
from workers.models import catalog, pretrained, weights
from workers.models.image_processors import checked_processor
from workers.models.preprocessing import size_of
from workers.tasks.auto_model import LEAST_SIDE
from workers.tasks.detect.auto import AutoDetector, checked_top_k, decode
from workers.tasks.detect.decoding import SCORE_FLOOR
from workers.tasks.detect.detr import detr_preprocessing
from workers.tasks.detect.result import Detections
from workers.training.finetune.checks import check_config

# transformers' names, in all of `MODEL_TYPES`. Those with "enc_" choose the decoder's queries.
_CLASS_LAYER = re.compile(
    r"(class_labels_classifier(\.layers\.2)?|class_embed(\.\d+)?|enc_score_head)$"
)
_BOX_HEAD = re.compile(r"(bbox_predictor|bbox_embed(\.\d+)?)$")


@dataclass(frozen=True, eq=False)
class Features:
    """What reaches the heads, with a row for each query."""

    for_class: Tensor
    for_box: Tensor
    score_offsets: Tensor  # what the network adds to the class head's logits
    box_offsets: Tensor  # and to the box head's, before the sigmoid
    boxes: Tensor  # its own: centre, width and height, as fractions


@dataclass(frozen=True, eq=False)
class Seen:
    features: Features
    logits: Tensor
    class_head: nn.Module
    box_head: nn.Module | None  # None if it does not give four numbers


def load_network(folder: Path) -> Any:
    return pretrained.load_network(
        AutoDetector.auto_class, folder, attn_implementation="eager", trust_remote_code=False
    )


class Detector:
    task = AutoDetector.task

    def __init__(self, model: str, device: torch.device) -> None:
        self.name, self.device = model, device
        self.folder = folder = catalog.resolve_model(catalog.model_spec(self.task, model)).folder()
        config = pretrained.read_settings(folder / "config.json")
        check_config(model, config)
        if config["model_type"] == "detr":
            self.preprocessing, self._processor = detr_preprocessing(folder, LEAST_SIDE)[0], None
        else:
            preprocessing, self._processor = checked_processor(folder)
            self.preprocessing = replace(preprocessing, least=LEAST_SIDE)
        if self.preprocessing.crop:
            raise UsageError(f"{model}'s processor crops each frame, which would lose objects.")
        self.key = weights.fingerprint(*pretrained.weight_files(folder))
        self.network = load_network(folder).to(device)
        names = self.network.config.id2label
        self.labels = tuple(str(names.get(i, f"class {i}")) for i in range(len(names)))
        self._class_layers = {
            name: layer
            for name, layer in self.network.named_modules()
            if _CLASS_LAYER.search(name) and isinstance(layer, nn.Linear | nn.Embedding)
        }
        linear = next(one for one in self._class_layers.values() if isinstance(one, nn.Linear))
        self.has_softmax = linear.out_features > len(self.labels)  # with a last class, "no object"
        self._top_k: dict[int, int | None] = {}

    @property
    def queries(self) -> int:
        """The most objects that it can find in a frame."""
        config = self.network.config
        if getattr(config, "two_stage", False):
            return int(config.two_stage_num_proposals)
        return int(getattr(config, "num_queries", None) or config.num_detection_tokens)

    @property
    def features_key(self) -> str:
        """All that decides a frame's features, for as long as no weight has been trained."""
        choosing, two_stage = hashlib.sha256(), getattr(self.network.config, "two_stage", False)
        for name, layer in self._class_layers.items():
            if two_stage or "enc_" in name:
                for parameter in layer.parameters():
                    choosing.update(parameter.detach().cpu().numpy().tobytes())
        steps = asdict(self.preprocessing)
        return content_key(self.key, steps, choosing.hexdigest(), self.device.type)

    def tensor(self, images: Sequence[Pixels]) -> Tensor:
        """Of frames that come to one size."""
        return torch.from_numpy(self.preprocessing.tensor(images)).to(self.device)

    @torch.no_grad()
    def see(self, image: Pixels) -> Seen:
        last: dict[str, tuple[nn.Module, Tensor, Tensor]] = {}

        def note(role: str, module: nn.Module, inputs: Sequence[Tensor], output: Tensor) -> None:
            last[role] = module, _last_rows(inputs[0]), _last_rows(output)

        with ExitStack() as hooks:
            for name, module in self.network.named_modules():
                if "enc_" not in name and (name in self._class_layers or _BOX_HEAD.search(name)):
                    role = "class" if name in self._class_layers else "box"
                    hooks.enter_context(module.register_forward_hook(partial(note, role)))
            found = self.network.eval()(pixel_values=self.tensor([image]))
        logits, boxes = found.logits[0], found.pred_boxes[0]
        (class_head, for_class, own_logits), (box_head, for_box, own_boxes) = (
            last["class"],
            last["box"],
        )
        is_plain = own_boxes.shape == boxes.shape
        box_offsets = boxes.logit(1e-6) - own_boxes if is_plain else torch.zeros_like(boxes)
        features = Features(for_class, for_box, (logits - own_logits)[:, :1], box_offsets, boxes)
        return Seen(features, logits, class_head, box_head if is_plain else None)

    def scores(self, logits: Tensor) -> Tensor:
        """A column for each class."""
        return logits.softmax(-1)[..., :-1] if self.has_softmax else logits.sigmoid()

    def detections(self, logits: Tensor, boxes: Tensor, frame: Frame) -> Detections:
        """As the checkpoint will give them."""
        if self._processor and (count := logits.numel()) not in self._top_k:
            outputs = ModelOutput(logits=logits[None].cpu(), pred_boxes=boxes[None].cpu())
            self._top_k[count] = checked_top_k(self._processor, outputs, self.labels)
        found = {"logits": logits[None].cpu().numpy(), "pred_boxes": boxes[None].cpu().numpy()}
        top_k = self._top_k.get(logits.numel())
        return decode(found, size_of(frame.pixels), self.labels, SCORE_FLOOR, top_k)

    @torch.no_grad()
    def set_classes(self, names: tuple[str, ...], shares: Tensor) -> None:
        """`shares[new, old]` is how much of an old class's weights a new class starts with."""
        layers = self._class_layers.values()
        for parameter in {id(p): p for layer in layers for p in layer.parameters()}.values():
            old, rest = parameter[: len(self.labels)], parameter[len(self.labels) :]
            parameter.data = torch.cat([shares.to(self.device) @ old, rest])  # ties stay tied
        for layer in layers:
            if isinstance(layer, nn.Linear):
                layer.out_features = len(layer.weight)
            else:
                layer.num_embeddings, layer.padding_idx = len(layer.weight), len(names)
        self.labels, config = names, self.network.config
        config.id2label = dict(enumerate(names))
        config.label2id = {name: number for number, name in enumerate(names)}


def _last_rows(values: Tensor) -> Tensor:
    """Some heads take all of the decoder's layers at once. A copy, as some are then added to."""
    return values.reshape(-1, *values.shape[-2:])[-1].clone()
