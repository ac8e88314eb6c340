"""SAM 2's six graphs, and how each is fed and read. It knows nothing of frames or time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.errors import UsageError, WeightsError
from workers.core.frames import Pixels
from workers.core.results import Floats
from workers.core.storage import content_key
from workers.models import weights
from workers.models.base import Arrays, Graph, RunGraph
from workers.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing, Size
from workers.models.pretrained import read_config, weight_files
from workers.tasks.segment.sam2.prompts import Prompt

_EXPORT_REVISION = 1
_MAPS = ("features", "fine", "finest")
_STRIDE = 16  # pixels to a token
_CORNERS = (2, 3)  # the kinds of a box's two points; a click is 1 on the object and 0 off it
_MOST_POINTS = 64
# What all of SAM 2.1's sizes have in common, and the graphs rely on.
_REQUIRED = {
    "memory_attention_num_attention_heads": 1,
    "memory_attention_downsample_rate": 1,
    "enable_temporal_pos_encoding_for_object_pointers": True,
}


@dataclass(frozen=True, eq=False)
class Decoded:
    logits: Floats  # a quarter of the network's side
    score: float  # the IoU that the network expects
    pointer: Floats
    presence: float  # a logit


@dataclass(frozen=True, eq=False)
class Recalled:
    """A memory as the attention takes it."""

    tokens: Floats  # (tokens, channels)
    places: Floats  # (tokens, 2): x and y in the grid of the present window
    age: int  # 0 for a prompted frame, 1 for the last one seen


class Networks:
    def __init__(self, folder: Path, window: float, memories: int) -> None:
        config = read_config(folder, "sam2_video")
        for name, value in _REQUIRED.items():
            if config.get(name, value) != value:
                raise WeightsError(f"{folder} is not SAM 2.1: its {name} is not {value}.")
        self._folder = folder
        self._decoding = config.get("mask_decoder_config", {})
        self._width = int(config.get("memory_attention_hidden_size", 256))
        self._narrow = int(config.get("memory_encoder_output_channels", 64))
        self.full_side = int(config.get("image_size", 1024))
        self.side = max(round(self.full_side * window / 32), 1) * 32  # of a window
        self.grid = self.side // _STRIDE
        self.memories = min(memories, int(config.get("num_maskmem", 7)))
        self.pointers = int(config.get("max_object_pointers_in_encoder", 16))
        self.key = content_key(weights.fingerprint(*weight_files(folder)), _EXPORT_REVISION)

        full, side, tokens = self.full_side, self.side, self.grid**2
        mask, features = (1, 1, side, side), self._maps(side)["features"]
        recalled = {
            "memories": (self.memories, tokens, self._narrow),
            "places": (self.memories, tokens, 2),
            "ages": (self.memories,),
            "pointers": (1, self.pointers, self._width),
            "pointer_ages": (1, self.pointers),
            "bias": (1, 1, self.memories * tokens + self.pointers * self._width // self._narrow),
        }
        graph = self._graph
        self._image = graph("image", "ImageEncoder", full, {"pixels": (1, 3, full, full)}, _MAPS)
        self._prompt = graph(
            *("prompt", "PromptDecoder", full),
            self._maps(full) | {"points": (1, 2, 2), "kinds": (1, 2)},
            ("masks", "scores"),
            dynamic={"points": {1: "points"}, "kinds": {1: "points"}},
            axes={"points": (1, 2, _MOST_POINTS)},
        )
        self._window = graph("window", "ImageEncoder", side, {"pixels": (1, 3, side, side)}, _MAPS)
        self._attention = graph(
            "attention", "MemoryAttention", side, {"features": features} | recalled, ("attended",)
        )
        self._follow = graph(
            *("follow", "FollowDecoder", side),
            self._maps(side) | {"mask": mask, "given": (1, 1, 1, 1)},
            ("masks", "scores", "pointers", "presence"),
        )
        self._memory = graph(
            "memory", "MemoryEncoder", side, {"features": features, "mask": mask}, ("memory",)
        )

    def encode_frame(self, run: RunGraph, image: Pixels) -> Arrays:
        return run(self._image, _fed(image, self.full_side))

    def encode_window(self, run: RunGraph, crop: Pixels) -> Arrays:
        return run(self._window, _fed(crop, self.side))

    def prompt(
        self, run: RunGraph, maps: Arrays, prompt: Prompt, size: Size
    ) -> tuple[Floats, float]:
        """The logits over the whole frame, and the IoU that the network expects."""
        marks = [(x, y, int(on_object)) for x, y, on_object in prompt.points]
        if prompt.box is not None:
            marks += [(*prompt.box[:2], _CORNERS[0]), (*prompt.box[2:], _CORNERS[1])]
        if len(marks) > _MOST_POINTS:
            raise UsageError(f"An object takes at most {_MOST_POINTS - 2} clicks on a frame.")
        table = np.array([marks], np.float64)
        points = (table[..., :2] / size + 0.5 / self.full_side).astype(np.float32)
        found = run(
            self._prompt, maps | {"points": points, "kinds": table[..., 2].astype(np.int64)}
        )
        masks, scores = found["masks"][0], found["scores"][0]
        # The first mask is for a prompt that leaves no doubt. One click may mean a part or a whole.
        best = 0 if len(marks) > 1 and self._is_stable(masks[0]) else 1 + int(scores[1:].argmax())
        return masks[best], float(scores[best])

    def attend(
        self,
        run: RunGraph,
        maps: Arrays,
        memories: Sequence[Recalled],
        pointers: Sequence[tuple[Floats, float]],
    ) -> Arrays:
        """The maps, in the light of these memories, and of pointers with their ages."""
        slots, slot_bias = _filled(len(memories), self.memories)
        rows, row_bias = _filled(len(pointers), self.pointers)
        bias = slot_bias.repeat(self.grid**2), row_bias.repeat(self._width // self._narrow)
        inputs = {
            "features": maps["features"],
            "memories": np.stack([memories[slot].tokens for slot in slots]),
            "places": np.stack([memories[slot].places for slot in slots]),
            "ages": np.array([memories[slot].age for slot in slots], np.int64),
            "pointers": np.array([[pointers[row][0] for row in rows]], np.float32),
            "pointer_ages": np.array([[pointers[row][1] for row in rows]], np.float32),
            "bias": np.concatenate(bias)[None, None],
        }
        return maps | {"features": run(self._attention, inputs)["attended"]}

    def decode(self, run: RunGraph, maps: Arrays, mask: Floats | None = None) -> Decoded:
        """The best mask. With `mask`, it is wanted for its pointer."""
        given = np.full((1, 1, 1, 1), mask is not None, np.float32)
        mask = np.zeros((self.side, self.side), np.float32) if mask is None else mask
        found = run(self._follow, maps | {"mask": mask[None, None], "given": given})
        best = int(found["scores"][0].argmax())
        masks, scores, pointers = (found[name][0] for name in ("masks", "scores", "pointers"))
        return Decoded(masks[best], float(scores[best]), pointers[best], found["presence"].item())

    def memorise(self, run: RunGraph, maps: Arrays, mask: Floats) -> Floats:
        """`mask` holds probabilities, at the window's side."""
        inputs = {"features": maps["features"], "mask": mask[None, None]}
        tokens: Floats = run(self._memory, inputs)["memory"][0]
        return tokens

    def _is_stable(self, logits: Floats) -> bool:
        delta = self._decoding.get("dynamic_multimask_stability_delta", 0.05)
        least = self._decoding.get("dynamic_multimask_stability_thresh", 0.98)
        return bool(np.count_nonzero(logits > delta) >= least * np.count_nonzero(logits > -delta))

    def _maps(self, side: int) -> dict[str, tuple[int, ...]]:
        grid, levels = side // _STRIDE, zip(_MAPS, (1, 4, 8), (1, 2, 4), strict=True)
        return {name: (1, self._width // part, grid * n, grid * n) for name, part, n in levels}

    def _graph(
        self,
        name: str,
        module: str,
        side: int,
        inputs: dict[str, tuple[int, ...]],
        outputs: tuple[str, ...],
        **more: Any,
    ) -> Graph:
        def example() -> Arrays:
            whole = ("kinds", "ages")
            return {
                k: np.zeros(v, np.int64 if k in whole else np.float32) for k, v in inputs.items()
            }

        key = content_key(self.key, name, side, inputs)
        return Graph(
            name, key, outputs, partial(_module, self._folder, module, side), example, **more
        )


def resized(plane: NDArray[Any], size: Size) -> Floats:
    picture = Image.fromarray(plane.astype(np.float32, copy=False))
    return np.asarray(picture.resize(size, Image.Resampling.BILINEAR))


def _fed(image: Pixels, side: int) -> Arrays:
    steps = Preprocessing((side, side), mean=IMAGENET_MEAN, std=IMAGENET_STD)
    return {"pixels": steps.tensor([image])}


def _filled(count: int, slots: int) -> tuple[NDArray[np.intp], Floats]:
    """Repeats fill the slots, so that shapes never change. The bias makes copies count as one."""
    chosen = np.arange(slots) % count
    return chosen, -np.log(np.bincount(chosen)[chosen]).astype(np.float32)


def _module(folder: Path, name: str, side: int) -> Any:
    from workers.tasks.segment.sam2 import modules

    return getattr(modules, name)(modules.load(folder), side).eval()
