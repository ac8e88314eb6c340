"""What is remembered of one object. It does not grow with the number of frames followed."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import numpy as np

from workers.core.frames import Pixels
from workers.core.results import Floats
from workers.tasks.segment.sam2.networks import Networks, Recalled
from workers.tasks.segment.sam2.prompts import Bitmap
from workers.tasks.segment.sam2.windows import Rect

_PATH_LENGTH = 5
_COLOUR_LEVELS = 5
_COLOUR_SAMPLES = 4096


@dataclass(frozen=True, eq=False)
class Memory:
    """The object on one frame."""

    index: int
    window: Rect
    box: Rect
    tokens: Floats
    pointer: Floats
    colours: Floats
    thumbnail: Pixels  # of the whole frame


class Track:
    """Only frames that show the object are remembered, so a long absence erases nothing."""

    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self.anchors: dict[int, Memory] = {}  # the prompted frames
        self._recent: deque[Memory] = deque(maxlen=networks.memories - 1)  # the newest first
        self._pointers: deque[Floats] = deque(maxlen=networks.pointers - 1)
        self.path: list[Rect] = []  # its last boxes, the newest last
        self.last: Memory | None = None
        self.missed = 0  # steps since it was seen
        self.searched: tuple[Pixels, float] | None = None  # a thumbnail, and the absence's score

    def see(self, memory: Memory) -> None:
        if self.anchors.get(memory.index) is memory:  # a correction overrules what led up to it
            self._recent.clear()
            self._pointers.clear()
            self.path = []
        else:
            self._recent.appendleft(memory)
            self._pointers.appendleft(memory.pointer)
        self.path = [*self.path, memory.box][-_PATH_LENGTH:]
        self.last, self.missed, self.searched = memory, 0, None

    def recall(
        self, index: int, window: Rect, stride: int
    ) -> tuple[list[Recalled], list[tuple[Floats, float]]]:
        """Memories and pointers for the frame. `stride` is negative when going backwards."""
        networks, anchors = self._networks, self.nearest_anchors(index)
        # The recent frames keep their places in the frame, so a window's move is not the object's.
        memories = [Recalled(old.tokens, self._places(window, window), 0) for old in anchors]
        for age, old in enumerate(self._recent, 1):
            memories.append(Recalled(old.tokens, self._places(old.window, window), age))
        ages = [(old.pointer, (index - old.index) / stride) for old in anchors]
        passed = [(pointer, age) for pointer, age in ages if age >= 0]
        pointers = passed + [(pointer, float(age)) for age, pointer in enumerate(self._pointers, 1)]
        pointers = pointers or [(pointer, -age) for pointer, age in ages]
        return memories[: networks.memories], pointers[: networks.pointers]

    def nearest_anchors(self, index: int) -> list[Memory]:
        """The two nearest prompted frames, the nearer first."""
        return sorted(self.anchors.values(), key=lambda old: abs(old.index - index))[:2]

    def likeness(self, colours: Floats) -> float:
        """From 0 to 1: the Bhattacharyya coefficient with the most alike of its memories."""
        return max(float(old.colours @ colours) for old in (*self.anchors.values(), *self._recent))

    def _places(self, old: Rect, new: Rect) -> Floats:
        grid = self._networks.grid
        shares = (np.indices((grid, grid))[::-1].reshape(2, -1).T + 0.5) / grid
        pixels = shares * old.size + (old.left - new.left, old.top - new.top)
        return np.asarray(pixels / new.size * grid - 0.5, np.float32)


def colours_of(image: Pixels, mask: Bitmap, box: Rect) -> Floats:
    """The square roots of a coarse histogram."""
    pixels = image[box.slices][mask[box.slices]]
    levels = pixels[:: len(pixels) // _COLOUR_SAMPLES + 1].astype(np.intp) * _COLOUR_LEVELS // 256
    counts = np.bincount(levels @ _COLOUR_LEVELS ** np.arange(3), minlength=_COLOUR_LEVELS**3)
    return np.asarray(np.sqrt(counts / counts.sum()), np.float32)
