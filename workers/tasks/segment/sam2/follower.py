"""Follows objects from frame to frame, each in a window around it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.errors import InputError, UsageError
from workers.core.frames import Pixels
from workers.core.progress import check_cancelled
from workers.core.results import Floats
from workers.models.base import Arrays, RunGraph
from workers.models.preprocessing import size_of
from workers.tasks.segment.sam2.memory import Memory, Track, colours_of
from workers.tasks.segment.sam2.networks import Decoded, Networks, resized
from workers.tasks.segment.sam2.prompts import Bitmap, ObjectMask
from workers.tasks.segment.sam2.windows import Framing, Rect

# An object that went out over an edge has ended after this many steps, or frames, without it.
_PATIENCE_STEPS, _PATIENCE_FRAMES = 10, 30
# One that was marked at that edge, as a seated person is, may only be hidden there.
_LONG_PATIENCE_FRAMES = 150
# What an object that was lost, or that jumps, must score to be taken for the same one.
_LEAST_CONFIDENCE, _LEAST_LIKENESS = 0.5, 0.6
_JUMP_DOUBT = 0.5  # scales the confidence of a mask far from the last, so that it is looked at
_WHOLE_FRAME_EVERY = 4  # steps, while an object is lost
_STILL_EVERY = 16  # steps: a picture that does not change is searched this seldom
_THUMBNAIL, _STILL_LEVELS = (96, 96), 12
_STILL_SHARE = 0.8  # of a mask
_MOST_RETRIES = 3


@dataclass(frozen=True, eq=False)
class _Sighting:
    window: Rect
    decoded: Decoded
    mask: Bitmap
    box: Rect
    confidence: float


class _Frame:
    """One step's picture. Objects in the same window share its encoding."""

    def __init__(self, networks: Networks, run: RunGraph, index: int, image: Pixels) -> None:
        self.run, self.index, self.image = run, index, image
        self._networks = networks
        self._maps: dict[Rect, Arrays] = {}

    def maps(self, window: Rect) -> Arrays:
        if window not in self._maps:
            self._maps[window] = self._networks.encode_window(self.run, self.image[window.slices])
        return self._maps[window]

    @cached_property
    def thumbnail(self) -> Pixels:
        return np.asarray(Image.fromarray(self.image).resize(_THUMBNAIL, Image.Resampling.BOX))

    def changes(self, thumbnail: Pixels) -> NDArray[np.int16]:
        """For each pixel of an earlier frame's thumbnail, in levels."""
        return np.asarray(np.abs(self.thumbnail.astype(np.int16) - thumbnail).max(axis=2))


class Follower:
    def __init__(self, networks: Networks, *, backwards: bool = False) -> None:
        self._networks = networks
        self._stride = -1 if backwards else 1
        self._index: int | None = None
        self._tracks: dict[int, Track] = {}
        self._framing = Framing((0, 0), networks.side / networks.full_side)

    def anchor(self, run: RunGraph, index: int, image: Pixels, masks: Mapping[int, Bitmap]) -> None:
        frame = self._frame(run, index, image)
        for key, memory in self._given(frame, masks).items():
            self._tracks.setdefault(key, Track(self._networks)).anchors[index] = memory

    def step(
        self,
        run: RunGraph,
        index: int,
        image: Pixels,
        objects: Sequence[int],
        known: Mapping[int, Bitmap | None],
    ) -> dict[int, ObjectMask]:
        if strangers := [key for key in (*objects, *known) if key not in self._tracks]:
            raise UsageError(f"Object {strangers[0]} has no prompted frame with a mask.")
        frame = self._frame(run, index, image)
        if self._index is not None and (index - self._index) * self._stride > 0:
            self._stride = index - self._index
        self._index = index
        self._take(frame, known)
        tracks = {key: self._tracks[key] for key in objects}
        for track in tracks.values():
            if track.last is None:  # the pass starts away from its prompted frames
                track.see(track.nearest_anchors(index)[0])
                track.missed, track.path = 1, []
        boxes = {k: self._expected(t) for k, t in tracks.items() if not self._has_ended(t, index)}
        last = [track.last.window for track in tracks.values() if track.last]
        windows = self._framing.plan(boxes, last)
        gone = ObjectMask(None, 1.0, ended=True)
        return {
            k: self._find(frame, t, windows[k]) if k in boxes else gone for k, t in tracks.items()
        }

    def _frame(self, run: RunGraph, index: int, image: Pixels) -> _Frame:
        if not self._tracks:
            self._framing = Framing(size_of(image), self._framing.least)
        if size_of(image) != self._framing.size:
            sizes = ("{}×{}".format(*size) for size in (size_of(image), self._framing.size))
            raise InputError(
                "Frame {} is {}, but the objects were marked on {}.".format(index, *sizes),
                "Follow objects through frames of one size.",
            )
        return _Frame(self._networks, run, index, image)

    def _take(self, frame: _Frame, known: Mapping[int, Bitmap | None]) -> None:
        masks = {}
        for key, mask in known.items():
            track = self._tracks[key]
            if mask is None or not mask.any():
                track.missed += 1
            elif frame.index in track.anchors:
                track.see(track.anchors[frame.index])
            else:
                masks[key] = mask
        for key, memory in self._given(frame, masks).items():
            self._tracks[key].see(memory)

    def _given(self, frame: _Frame, masks: Mapping[int, Bitmap]) -> dict[int, Memory]:
        """Memories of masks that are taken as they are."""
        networks, memories = self._networks, {}
        if any(mask.shape != frame.image.shape[:2] for mask in masks.values()):
            raise InputError(f"A mask of frame {frame.index} is not of that frame's size.")
        boxes = {key: Rect.of_mask(mask) for key, mask in masks.items() if mask.any()}
        for key, window in self._framing.plan(boxes).items():
            shares = resized(masks[key][window.slices], (networks.side,) * 2)
            plane = (shares >= shares.max() / 2).astype(np.float32)  # a thin line survives
            pointer = networks.decode(frame.run, frame.maps(window), plane).pointer
            memories[key] = self._memory(frame, window, masks[key], plane, pointer)
        return memories

    def _memory(
        self, frame: _Frame, window: Rect, mask: Bitmap, plane: Floats, pointer: Floats
    ) -> Memory:
        box = Rect.of_mask(mask)
        tokens = self._networks.memorise(frame.run, frame.maps(window), plane)
        colours = colours_of(frame.image, mask, box)
        return Memory(frame.index, window, box, tokens, pointer, colours, frame.thumbnail)

    def _expected(self, track: Track) -> Rect:
        return self._framing.ahead(track.path) if track.path else self._framing.whole

    def _is_leaving(self, track: Track) -> bool:
        return bool(track.path) and self._framing.is_leaving(track.path)

    def _has_ended(self, track: Track, index: int) -> bool:
        if not (track.missed and track.last and self._is_leaving(track)):
            return False
        away, edges_at = abs(index - track.last.index), self._framing.edges_at
        if edges_at(track.last.box) & edges_at(track.nearest_anchors(index)[0].box):
            return away > _LONG_PATIENCE_FRAMES
        return track.missed >= _PATIENCE_STEPS or away > _PATIENCE_FRAMES

    def _find(self, frame: _Frame, track: Track, window: Rect) -> ObjectMask:
        framing = self._framing
        if track.searched is not None and track.missed % _STILL_EVERY:
            thumbnail, absence = track.searched
            if frame.changes(thumbnail).max() <= _STILL_LEVELS:
                track.missed += 1
                return ObjectMask(None, absence)
        found, absence = self._look(frame, track, window)
        everywhere = window == framing.whole or self._is_leaving(track)
        if found is None and not everywhere and track.missed % _WHOLE_FRAME_EVERY == 0:
            everywhere = True
            found, absence = self._look(frame, track, framing.whole)
        if found is None:
            track.missed += 1
            track.searched = (frame.thumbnail, absence) if everywhere else None
            return ObjectMask(None, absence)
        found = self._reframed(frame, track, found, planned=found.window == window)
        jumped = not (track.path and framing.is_near(track.path, found.box))
        if jumped:
            track.path = []  # it says nothing of where the object goes next
        logits = resized(found.decoded.logits, (self._networks.side,) * 2)
        plane = (0.5 + 0.5 * np.tanh(logits / 2)).astype(np.float32)
        track.see(self._memory(frame, found.window, found.mask, plane, found.decoded.pointer))
        return ObjectMask(found.mask, found.confidence * (_JUMP_DOUBT if jumped else 1))

    def _reframed(
        self, frame: _Frame, track: Track, found: _Sighting, *, planned: bool
    ) -> _Sighting:
        """A better view of what the window cut, or of what a search saw too small."""
        framing = self._framing
        for _ in range(_MOST_RETRIES):
            if framing.cuts(found.window, found.box):
                window = found.window | framing.around(found.box)
            elif not planned and framing.is_coarse(found.window, found.box):
                window = framing.around(found.box)
            else:
                break
            again, planned = self._look(frame, track, window)[0], True
            if again is None or not again.box.overlaps(found.box):  # then it is something else
                break
            found = again
        return found

    def _look(self, frame: _Frame, track: Track, window: Rect) -> tuple[_Sighting | None, float]:
        """The object, if it is in this window; and how sure its absence would be."""
        check_cancelled()
        networks, run = self._networks, frame.run
        recalled = track.recall(frame.index, window, self._stride)
        decoded = networks.decode(run, networks.attend(run, frame.maps(window), *recalled))
        presence = 0.5 + 0.5 * math.tanh(decoded.presence / 2)
        mask = np.zeros(frame.image.shape[:2], bool)
        if decoded.presence > 0:
            mask[window.slices] = resized(decoded.logits, window.size) > 0
        if not mask.any():
            return None, 1 - presence
        found = _Sighting(window, decoded, mask, Rect.of_mask(mask), presence * decoded.score)
        return found if self._is_the_same(frame, track, found) else None, 1 - presence

    def _is_the_same(self, frame: _Frame, track: Track, found: _Sighting) -> bool:
        """SAM takes whatever looks most like the object, also when the object is not there."""
        if track.last and not found.box.overlaps(track.last.box):
            shares = resized(found.mask, _THUMBNAIL)
            changes = frame.changes(track.last.thumbnail)[shares >= shares.max() / 2]
            if np.mean(changes <= _STILL_LEVELS) > _STILL_SHARE:
                return False  # it stood there already, while the object was elsewhere
        near = bool(track.path) and self._framing.is_near(track.path, found.box)
        if near and not track.missed:
            return True
        if not near and self._is_leaving(track):
            return False
        likeness = track.likeness(colours_of(frame.image, found.mask, found.box))
        return found.confidence >= _LEAST_CONFIDENCE and likeness >= _LEAST_LIKENESS
