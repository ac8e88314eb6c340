"""Follows objects through a source. Each mask is stored as it comes, so a rerun continues."""

from __future__ import annotations

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from workers.core.errors import UsageError
from workers.core.frames import Frame, FrameRef, FrameSet, Source, UnreadableFrame
from workers.core.progress import Notice, Progress, check_cancelled
from workers.core.run_lengths import RunLengths
from workers.core.specs import RuntimeInfo, Timing
from workers.engine.predict import PredictRequest
from workers.engine.session import EngineInfo, EngineSession
from workers.media.inputs import read_frame
from workers.media.readers import open_reader
from workers.tasks.segment.following import plan, store
from workers.tasks.segment.following.objects import (
    GONE,
    Indices,
    Maker,
    NamedObject,
    StoredMask,
    basis_of,
    mask_of,
    stretches_text,
)
from workers.tasks.segment.following.plan import Again, Leg
from workers.tasks.segment.sam2.prompts import SAM_PRESET, Bitmap, ObjectMask
from workers.tasks.segment.sam2.requests import (
    Anchor,
    Encode,
    FollowStep,
    MaskObjects,
    StartFollowing,
)

BLOCK_BYTES = 64 << 20  # of decoded frames, on the way back
_BLOCK_FRAMES = 64
_SAVE_SECONDS = 0.5  # quicker steps are stored together


@dataclass(frozen=True, eq=False)
class Prompted:
    """The masks of a frame's own prompts."""

    ref: FrameRef
    masks: tuple[StoredMask, ...]
    actual: RuntimeInfo
    timing: Timing


@dataclass(frozen=True)
class Stored:
    """More masks are on the disk."""

    source: Source
    count: int
    settled: int = -1  # no mask up to this frame will change any more


Events = Generator[Stored | Progress | Notice, None, None]


def mask_prompts(
    engine: EngineSession, info: EngineInfo, frame: Frame, objects: Sequence[NamedObject]
) -> Prompted:
    """With no objects, it encodes the frame ahead of a click."""
    index = frame.ref.index
    if not objects:
        encoded = engine.send(Encode(frame.pixels))
        return Prompted(frame.ref, (), encoded.actual, encoded.timing)
    there = [one for one in objects if one.prompts[index] != GONE]
    reply = engine.send(MaskObjects(frame.pixels, [one.prompts[index] for one in there]))
    found = dict(zip((one.id for one in there), reply.value, strict=True))
    maker = Maker(info.key, info.model.name, reply.actual)
    masks = (
        _stored(one, index, index, found.get(one.id, ObjectMask(None, 1)), maker) for one in objects
    )
    return Prompted(frame.ref, tuple(masks), reply.actual, reply.timing)


def lacking(
    objects: Sequence[NamedObject], index: int, masks: Sequence[StoredMask], key: str = ""
) -> list[NamedObject]:
    """Those prompted on this frame that have no mask for it; with `key`, none from that engine."""
    prompted = ((one, mask_of(one, masks)) for one in objects if index in one.prompts)
    return [
        one for one, m in prompted if not (m and one.is_current(m) and key in ("", m.maker.key))
    ]


def say_unsearched(one: NamedObject, wanted: Indices) -> Generator[Notice, None, None]:
    """An empty mask there does not mean that the object is absent."""
    if stretches := store.history_of(one).unsearched(one, wanted):
        yield Notice(
            f"{one.name} was lost at an edge of the frame, and not looked for on "
            f"{stretches_text(stretches)}. If it is there, point at it and follow again."
        )


def on_whole_sources(request: PredictRequest) -> PredictRequest:
    """For opening the engine. Static int8 is then the same engine for any range, and continues."""
    sources = (frames.source for frames in request.sets)
    return replace(request, sets=tuple(FrameSet(s, np.arange(s.frames)) for s in sources))


class Following:
    """Some objects of one source, on a started engine."""

    def __init__(
        self, engine: EngineSession, source: Source, objects: Sequence[NamedObject]
    ) -> None:
        self._engine, self._info, self._source = engine, engine.start(), source
        if not self._info.model.details.get("takes_prompts"):
            message = f"{self._info.model.name} cannot mask one object, or follow it."
            raise UsageError(message, f"Use {SAM_PRESET}.")
        self._objects = [one for one in objects if one.prompts]
        self._numbers = {one.id: number for number, one in enumerate(self._objects, 1)}
        self._keys = sorted({index for one in objects for index in one.prompts})

    def mask_prompts(self) -> Events:
        for done, index in enumerate(self._keys):
            if due := lacking(self._objects, index, self._masks_at(index), self._info.key):
                yield Progress("Masking the prompted frames", done, len(self._keys))
                frame = read_frame(FrameRef(self._source, index))
                store.add_masks(
                    self._source, mask_prompts(self._engine, self._info, frame, due).masks
                )
                yield Stored(self._source, len(due))
        for one, index in self._with_empty_prompts():
            text = f"The prompt of {one.name} on frame {index} gives no mask."
            yield Notice(f"{text} Point at the object again there.", failed=True)

    def over(self, wanted: FrameSet, again: Again | None = None) -> Events:
        """Give each object an up-to-date mask, or an absence, on each of these frames."""
        yield from self.mask_prompts()
        needed = np.union1d(wanted.indices, np.array(self._keys, np.int64))
        grid = plan.bridged(needed, plan.longest_step(self._source))
        lost = self._with_empty_prompts()
        # Between two prompts, the last pass may still replace what the one before it found.
        firm = min((int(o.keys[0]) for o in self._objects if len(o.keys) > 1), default=grid[-1])
        told = False
        for which in plan.PASSES:
            known = store.makers()
            number = next((n for n, maker in known.items() if maker.key == self._info.key), None)
            legs = [
                leg
                for one in self._objects
                for history in [store.history_of(one)]
                for leg in plan.legs_of(one, history, number, wanted.indices, grid, which, again)
                if (one, leg.seed) not in lost
            ]
            if not legs:
                continue
            between = np.setdiff1d(np.concatenate([leg.find for leg in legs]), needed)
            if len(between) and not told:
                told = True
                yield Notice("So that no object is lost, frames between yours are followed too.")
            assert number is not None  # the prompted frames have this engine's masks
            yield from self._pass(legs, known[number], int(firm) if which == "forwards" else None)
        for one in self._objects:
            yield from say_unsearched(one, wanted.indices)

    def _with_empty_prompts(self) -> list[tuple[NamedObject, int]]:
        return [
            (one, index)
            for one in self._objects
            for index, prompt in sorted(one.prompts.items())
            if prompt != GONE and self._bitmap(one, index) is None
        ]

    def _pass(self, legs: Sequence[Leg], maker: Maker, firm: int | None) -> Events:
        """`firm` is the last frame that this pass can settle; None on the way back."""
        stage = "Following backwards" if firm is None else "Following forwards"
        frames = np.unique(np.concatenate([part for x in legs for part in (x.find, x.replay)]))
        yield Progress(stage, 0, len(frames))
        self._engine.send(StartFollowing(backwards=firm is None))
        anchored, waiting, saved = set[tuple[str, int]](), list[StoredMask](), time.monotonic()
        try:
            with closing(read_along(self._source, frames, backwards=firm is None)) as along:
                for done, frame in enumerate(along, 1):
                    check_cancelled()
                    if isinstance(frame, UnreadableFrame):
                        yield Notice(frame.reason, failed=True)
                        continue
                    self._anchor(frame, legs, anchored)
                    waiting += self._step(frame, legs, maker)
                    if time.monotonic() - saved > _SAVE_SECONDS or done == len(frames):
                        masks, waiting, saved = waiting, [], time.monotonic()
                        store.add_masks(self._source, masks)
                        settled = -1 if firm is None else min(frame.ref.index, firm)
                        yield Stored(self._source, len(masks), settled)
                        yield Progress(stage, done, len(frames))
        finally:
            store.add_masks(self._source, waiting)

    def _anchor(self, frame: Frame, legs: Sequence[Leg], anchored: set[tuple[str, int]]) -> None:
        """As a leg begins, show the model that prompt and those on either side of it."""
        by_frame: dict[int, dict[int, Bitmap]] = {}
        for one in (leg.object for leg in legs if leg.seed == frame.ref.index and len(leg.replay)):
            keys = [key for key in one.keys.tolist() if one.prompts[key] != GONE]
            at = keys.index(frame.ref.index)
            for key in keys[max(at - 1, 0) : at + 2]:
                if (one.id, key) not in anchored and (mask := self._bitmap(one, key)) is not None:
                    anchored.add((one.id, key))
                    by_frame.setdefault(key, {})[self._numbers[one.id]] = mask
        for key, masks in by_frame.items():
            shown = frame if key == frame.ref.index else read_frame(FrameRef(self._source, key))
            self._engine.send(Anchor(key, shown.pixels, masks))

    def _step(self, frame: Frame, legs: Sequence[Leg], maker: Maker) -> list[StoredMask]:
        index, numbers = frame.ref.index, self._numbers
        due = [leg for leg in legs if _holds(leg.find, index)]
        find = [numbers[leg.object.id] for leg in due if len(leg.replay)]  # else it is gone
        replayed = (leg.object for leg in legs if _holds(leg.replay, index))
        known = {numbers[one.id]: self._bitmap(one, index) for one in replayed}
        found: dict[int, ObjectMask] = {}
        if find or known:
            reply = self._engine.send(FollowStep(index, frame.pixels, find, known))
            found, maker = reply.value, Maker(maker.key, maker.model, reply.actual)
        gone = ObjectMask(None, 1)
        return [
            _stored(x.object, index, x.seed, found.get(numbers[x.object.id], gone), maker)
            for x in due
        ]

    def _masks_at(self, index: int) -> list[StoredMask]:
        return store.masks_in(self._numbers, index, index).get(index, [])

    def _bitmap(self, one: NamedObject, index: int) -> Bitmap | None:
        mask = mask_of(one, store.masks_in([one.id], index, index).get(index, []))
        return np.ascontiguousarray(mask.runs.pixels()) if mask and mask.runs else None


def read_along(
    source: Source, frames: Indices, *, backwards: bool
) -> Generator[Frame | UnreadableFrame, None, None]:
    """A video decodes only forwards, so the way back is read in blocks."""
    with open_reader(source) as reader:
        if not backwards or source.kind != "video":
            yield from reader.frames(frames[::-1] if backwards else frames)
            return
        size = min(max(BLOCK_BYTES // (source.width * source.height * 3), 1), _BLOCK_FRAMES)
        for end in range(len(frames), 0, -size):
            block = list(reader.frames(frames[max(end - size, 0) : end]))
            while block:
                yield block.pop()


def _holds(frames: Indices, index: int) -> bool:
    at = np.searchsorted(frames, index)
    return bool(at < len(frames) and frames[at] == index)


def _stored(one: NamedObject, index: int, seed: int, found: ObjectMask, maker: Maker) -> StoredMask:
    runs = None if found.mask is None else RunLengths.from_pixels(found.mask)
    basis = basis_of(one.prompts[seed])
    return StoredMask(one.id, index, seed, basis, runs, float(found.confidence), maker)
