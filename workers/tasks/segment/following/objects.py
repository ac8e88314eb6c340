"""An object, its masks, and which of those still follow from its prompts."""

from __future__ import annotations

import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import UsageError
from workers.core.overlays import Colour
from workers.core.palette import IGNORE, class_colour
from workers.core.run_lengths import RunLengths
from workers.core.specs import RuntimeInfo
from workers.core.storage import content_key
from workers.core.text import check_prompt, first_few
from workers.models.catalog import Preset
from workers.tasks.segment.sam2.prompts import Prompt

Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]

MAX_OBJECTS = IGNORE - 1  # in one source: each needs an id in a palette PNG
GONE = Prompt()  # the user's word that the object is not in this frame
_UNNAMED = re.compile(r"object \d+", re.IGNORECASE)
_UNSURE_FRAMES = 5
_UNSURE_APART = 5  # followed frames between two marks
_SURE = 0.95  # only the very least sure frame is marked above this


def takes_prompts(preset: Preset | None) -> bool:
    """Whether it is a SAM, without loading it."""
    return preset is not None and preset.family.startswith("sam2")


def basis_of(prompt: Prompt) -> int:
    """A prompt as a number. A mask keeps that of the prompt which it came from."""
    points = [(float(x), float(y), bool(on_object)) for x, y, on_object in prompt.points]
    return int(content_key(points, prompt.box and [*map(float, prompt.box)])[:15], 16)


def stretches_text(stretches: Sequence[tuple[int, int]]) -> str:
    """`frames 0–4, 30–39`."""
    parts = [f"{first}–{last}" if first < last else str(first) for first, last in stretches]
    return f"{'frame' if stretches[0][0] == stretches[-1][1] else 'frames'} {first_few(parts)}"


def clean_text(text: str) -> str:
    """A name, a phrase or a caption: one line of valid text."""
    valid = check_prompt(text).encode(errors="replace").decode()
    return " ".join(valid.replace("\0", " ").split())


@dataclass(frozen=True)
class NamedObject:
    """One thing in one source."""

    name: str
    colour: Colour
    phrase: str = ""
    prompts: Mapping[int, Prompt] = field(default_factory=dict, hash=False)  # by frame
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def after(cls, others: Sequence[NamedObject]) -> Self:
        """A new one, whose name and colour none of the others has."""
        if len(others) >= MAX_OBJECTS:
            raise UsageError(f"A source can have up to {MAX_OBJECTS} objects.")
        numbers = range(1, MAX_OBJECTS + 1)
        names, colours = {one.name for one in others}, {one.colour for one in others}
        name = next(name for n in numbers if (name := f"Object {n}") not in names)
        free = (colour for n in numbers if (colour := class_colour(n - 1)) not in colours)
        return cls(name, next(free, class_colour(0)))

    @property
    def words(self) -> str:
        """What describes it in training data: its phrase, or a name that the user gave."""
        return self.phrase or ("" if _UNNAMED.fullmatch(self.name) else self.name)

    @cached_property
    def keys(self) -> Indices:
        """Its prompted frames."""
        return np.array(sorted(self.prompts), np.int64)

    @cached_property
    def bases(self) -> Indices:
        return np.array([basis_of(self.prompts[key]) for key in self.keys.tolist()], np.int64)

    def with_prompt(self, index: int, prompt: Prompt | None) -> Self:
        others = {key: value for key, value in self.prompts.items() if key != index}
        return replace(self, prompts=others if prompt is None else others | {index: prompt})

    def are_current(self, frames: Indices, seeds: Indices, bases: Indices) -> Flags:
        """Whether each mask's prompt is unchanged, and no other has come between the two."""
        if not len(self.keys):
            return np.zeros(len(frames), bool)
        seed = np.searchsorted(self.keys, seeds).clip(max=len(self.keys) - 1)
        low, high = np.minimum(frames, seeds), np.maximum(frames, seeds)
        passed = np.searchsorted(self.keys, high, "right") - np.searchsorted(self.keys, low)
        return np.asarray((self.keys[seed] == seeds) & (self.bases[seed] == bases) & (passed == 1))

    def is_current(self, mask: StoredMask) -> bool:
        return bool(self.are_current(*np.array([[mask.index], [mask.seed], [mask.basis]]))[0])


@dataclass(frozen=True)
class Maker:
    """The model and the engine that made a mask."""

    key: str  # the engine's
    model: str
    actual: RuntimeInfo

    def __str__(self) -> str:
        return f"{self.model}, {self.actual}"


@dataclass(frozen=True)
class StoredMask:
    object: str  # its id
    index: int
    seed: int  # the prompted frame that it was followed from; `index` on that frame itself
    basis: int  # of that frame's prompt
    runs: RunLengths | None  # None: the object is not there
    confidence: float  # in the mask, or else in the absence
    maker: Maker


def mask_of(one: NamedObject, masks: Sequence[StoredMask]) -> StoredMask | None:
    """The object's among a frame's masks. A prompt covers the followed mask, for an undo."""
    own = (mask for mask in masks if mask.object == one.id)
    return next((m for m in own if (m.seed == m.index) == (m.index in one.prompts)), None)


@dataclass(frozen=True, eq=False)
class History:
    """All of an object's masks without their pixels, as columns in the order of the frames."""

    frames: Indices
    seeds: Indices
    current: Flags  # else a correction has made it stale
    present: Flags
    confidence: NDArray[np.float64]
    makers: Indices  # numbers in the database

    @classmethod
    def of(cls, one: NamedObject, rows: NDArray[np.void]) -> Self:
        rows = rows[(rows["seed"] == rows["frame"]) == np.isin(rows["frame"], one.keys)]
        frames, seeds = rows["frame"], rows["seed"]
        current = one.are_current(frames, seeds, rows["basis"])
        return cls(frames, seeds, current, rows["present"], rows["confidence"], rows["maker"])

    @property
    def seen(self) -> Indices:
        """The frames on which it has a mask that is up to date."""
        return self.frames[self.current & self.present]

    def unsearched(self, one: NamedObject, wanted: Indices | None = None) -> list[tuple[int, int]]:
        """The stretches in which it had ended, so that the model never looked for it.

        Only those absences have a confidence of 1, and those which the user has stated.
        """
        stated = [index for index, prompt in one.prompts.items() if prompt == GONE]
        rows = self.current & ~self.present & (self.confidence == 1) & (self.frames != self.seeds)
        rows &= ~np.isin(self.seeds, stated)
        kept = slice(None) if wanted is None else np.isin(self.frames, wanted) | ~rows
        frames, rows = self.frames[kept], rows[kept]
        edges = np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2)
        return [(int(frames[start]), int(frames[end - 1])) for start, end in edges]

    def least_sure(self) -> list[int]:
        """A few followed frames to check, from different moments."""
        rows = np.flatnonzero(self.current & (self.frames != self.seeds))
        left, chosen = self.confidence[rows].copy(), list[int]()
        while len(left) and len(chosen) < _UNSURE_FRAMES:
            if left[at := int(left.argmin())] >= (_SURE if chosen else 1):
                break
            chosen.append(int(self.frames[rows[at]]))
            left[max(at - _UNSURE_APART, 0) : at + _UNSURE_APART + 1] = 1
        return sorted(chosen)
