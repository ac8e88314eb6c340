"""Stored objects as one mask of ids for each frame, which the segment job saves and scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame, FrameRef, FrameSet, Source, UnreadableFrame, count_frames
from workers.core.palette import IGNORE
from workers.core.progress import Notice, Progress, check_cancelled
from workers.core.run_lengths import RunLengths
from workers.core.specs import ModelSpec
from workers.core.text import counted
from workers.engine.predict import Prediction, PredictRequest, open_engine
from workers.media.annotations.coverage import Coverage
from workers.media.inputs import read_frame, read_frames
from workers.tasks.segment import accuracy as metrics
from workers.tasks.segment.following import store
from workers.tasks.segment.following.job import Following, Stored, on_whole_sources, say_unsearched
from workers.tasks.segment.following.objects import (
    MAX_OBJECTS,
    Maker,
    NamedObject,
    StoredMask,
    mask_of,
)
from workers.tasks.segment.job import Segmented, SegmentRequest, segment
from workers.tasks.segment.mask_truth import MaskTruth
from workers.tasks.segment.result import Segmentation

Placed = tuple[Source, NamedObject]
Events = Generator[Segmented | Progress | Notice, None, None]


def id_map(masks: dict[int, RunLengths], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Where masks overlap, the smaller one wins: a bottle lies over the hand that holds it."""
    ids = np.zeros(size, np.uint8)  # by column, as run lengths are
    for number, runs in sorted(masks.items(), key=lambda item: -item[1].area):
        np.copyto(ids, number, where=runs.resized(size).pixels().T)
    return np.ascontiguousarray(ids.T)


class ObjectMasks:
    """An object's id is its place among `objects`, from 1, also if others are `left_out`."""

    def __init__(
        self,
        objects: Sequence[Placed],
        truth: MaskTruth | None = None,
        left_out: Collection[str] = (),
    ) -> None:
        distinct = [*{one.id: one for _, one in objects}.values()]  # copies of a file share theirs
        if len(distinct) > MAX_OBJECTS:
            raise UsageError(f"A mask holds up to {MAX_OBJECTS} objects, not {len(distinct)}.")
        self.numbers = {one.id: number for number, one in enumerate(distinct, 1)}
        self._objects = [(s, one) for s, one in objects if one.prompts and one.id not in left_out]
        self._labels = ("background", *(one.name for one in distinct))
        self._palette = np.array([(0, 0, 0), *(one.colour for one in distinct)], np.uint8)
        self._truth = truth
        self._maker: Maker | None = None  # of the last masks that were read
        self._key = ""  # of the engine whose masks alone count; or any's
        self._true_ids: dict[Source, NDArray[np.uint8]] = {}

    def on(self, source: Source) -> list[NamedObject]:
        return [one for place, one in self._objects if place == source]

    def made(self, request: PredictRequest, coverage: Coverage | None, *, follow: bool) -> Events:
        """Make what is missing, and give each frame as soon as its masks are final."""
        yield Progress("Loading the model")
        with open_engine(on_whole_sources(request)) as engine:
            self._key = engine.start().key
            for frames in request.sets:
                following = Following(engine, frames.source, self.on(frames.source))
                given, failures = 0, set[str]()
                with closing(following.over(frames) if follow else following.mask_prompts()) as job:
                    for event in job:
                        if not isinstance(event, Stored):
                            yield event
                            failures |= {event.text} if isinstance(event, Notice) else set()
                        elif (
                            end := int(frames.indices.searchsorted(event.settled, "right"))
                        ) > given:
                            part, given = FrameSet(frames.source, frames.indices[given:end]), end
                            yield from self._read([part], coverage, failures)
                rest = FrameSet(frames.source, frames.indices[given:])
                yield from self._read([rest], coverage, failures, "Saving")

    def stored(self, sets: Sequence[FrameSet], coverage: Coverage | None = None) -> Events:
        """No model runs. A stale mask counts as none, and the frames that lack one are counted."""
        lacking = Counter[str]()
        for frames in sets:
            for one in self.on(frames.source):
                yield from say_unsearched(one, frames.indices)
                history = store.history_of(one)
                if frames.source.kind == "video" or (history.seeds != history.frames).any():
                    known = history.frames[history.current]
                    lacking[one.name] += len(np.setdiff1d(frames.indices, known))
        yield from self._read(sets, coverage, (), "Saving")
        for name, count in (+lacking).items():
            where = f"{counted(count, 'frame')} of these"
            yield Notice(
                f"{name} is not followed on {where}, so it has no mask there.", failed=True
            )

    def masked(self, sets: Sequence[FrameSet]) -> tuple[FrameSet, ...]:
        """The frames for which some object has an up-to-date mask or absence."""
        found = []
        for frames in sets:
            known = np.zeros(len(frames), bool)
            for history in map(store.history_of, self.on(frames.source)):
                known |= np.isin(frames.indices, history.frames[history.current])
            found.append(FrameSet(frames.source, frames.indices[known]))
        if not count_frames(found):
            remedy = "Point at an object in the Segment panel, and follow it."
            raise InputError("No object has a mask on these frames.", remedy)
        return tuple(filter(len, found))

    def maker_at(self, frames: FrameSet) -> Maker:
        """Of the masks on the first of some frames that `masked` gave."""
        self._current(FrameRef(frames.source, int(frames.indices[0])))
        assert self._maker is not None
        return self._maker

    def _read(
        self,
        sets: Sequence[FrameSet],
        coverage: Coverage | None,
        told: Collection[str],
        stage: str = "",
    ) -> Events:
        total = count_frames(sets)
        for done, frame in enumerate(read_frames(sets), 1):
            check_cancelled()
            if not isinstance(frame, UnreadableFrame):
                yield self._scored(self._segmented(frame), coverage)
            elif frame.reason not in told:
                yield Notice(frame.reason, failed=True)
            if stage:
                yield Progress(stage, done, total)

    def _current(self, ref: FrameRef) -> dict[int, StoredMask]:
        objects = self.on(ref.source)
        here = store.masks_in((one.id for one in objects), ref.index, ref.index).get(ref.index, [])
        found = ((one, mask_of(one, here)) for one in objects)
        masks = {
            self.numbers[one.id]: m
            for one, m in found
            if m and one.is_current(m) and self._key in ("", m.maker.key)
        }
        self._maker = next((mask.maker for mask in masks.values()), self._maker)
        return masks

    def _segmented(self, frame: Frame) -> Segmented:
        masks, (height, width) = self._current(frame.ref), frame.pixels.shape[:2]
        ids = id_map({n: mask.runs for n, mask in masks.items() if mask.runs}, (width, height))
        levels = np.full(256, 255, np.uint8)
        for number, mask in masks.items():
            levels[number] = round(mask.confidence * 255)
        result = Segmentation(ids, self._labels, levels[ids], self._palette, background=0)
        if self._maker is None:  # the engine has masked its prompts, if only as absences
            self._maker = next((m for m in store.makers().values() if m.key == self._key), None)
        if self._maker is None:
            raise InputError(f"No object has a mask on {frame.ref}.")
        prediction = Prediction(frame, result, self._maker.actual, None)
        return Segmented(prediction, result, metrics.class_areas(ids))

    def _scored(self, found: Segmented, coverage: Coverage | None) -> Segmented:
        if self._truth is None:
            return found
        frame, ids = found.prediction.frame, found.mask.classes
        if frame.ref.source not in self._true_ids:
            self._true_ids[frame.ref.source] = self._paired(self._truth, frame.ref.source)
        try:
            truth = self._truth.mask_for(frame, None, 0, coverage)
        except InputError as error:
            return replace(found, problem=error)
        if truth is None:
            return found
        truth = self._true_ids[frame.ref.source][truth]
        return replace(
            found, overlap=metrics.overlap(ids, truth), errors=metrics.error_map(ids, truth, 0)
        )

    def _paired(self, truth: MaskTruth, source: Source) -> NDArray[np.uint8]:
        """For each true id, the object that was pointed at it. It holds for every frame."""
        table = np.zeros(256, np.uint8)
        table[IGNORE] = IGNORE
        for one in self.on(source):
            number, counts = self.numbers[one.id], np.zeros(256, np.int64)
            for ref in (FrameRef(source, index) for index in one.prompts):
                mask = self._current(ref).get(number)
                if (
                    mask
                    and mask.runs
                    and (true := truth.mask_for(read_frame(ref), None, 0)) is not None
                ):
                    counts += metrics.class_areas(true[mask.runs.pixels()])
            true_id = 1 + int(counts[1:IGNORE].argmax())
            if not counts[true_id] or table[true_id]:
                raise InputError(
                    f"{truth.path} has no id of its own for {one.name}, where that was pointed at.",
                    "Prompt each object on a labelled frame, whose labels give each an id.",
                )
            table[true_id] = number
        return table


def export_stored(
    objects: Sequence[Placed],
    sets: Sequence[FrameSet],
    left_out: Collection[str] = (),
    truth: MaskTruth | None = None,
    **outputs: Any,
) -> Iterator[object]:
    """`outputs` are those of `SegmentRequest`. Only pictures take the frames that have no masks."""
    masks = ObjectMasks(objects, truth, left_out)
    known = masks.masked(sets)
    if not outputs.get("pictures"):
        if skipped := count_frames(sets) - count_frames(known):
            yield Notice(
                f"No object is followed on {counted(skipped, 'frame')}: those are left out."
            )
        sets = known
    model = ModelSpec("segment", masks.maker_at(known[0]).model)
    request = SegmentRequest(PredictRequest(model, None, tuple(sets)), truth=truth, **outputs)
    yield from segment(request, partial(masks.stored, sets))
