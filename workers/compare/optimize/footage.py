"""Hands out the frames that calibrate, tune and check, so that no frame plays two parts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from workers.compare.holdout import hold_out, without
from workers.compare.optimize.request import MendRequest, OptimizeRequest
from workers.compare.samples import unreadable
from workers.core.errors import InputError
from workers.core.frames import FrameRef, FrameSet, Pixels, Skipped, Source, count_frames
from workers.core.results import Result
from workers.engine.calibration import calibration_from, spread
from workers.engine.calibrator import read_groups
from workers.engine.evaluator import Evaluator, Send
from workers.engine.session import Calibration
from workers.graph.variants.saved import SavedVariant
from workers.media.listing import listing_of
from workers.media.versions import first_release_listing
from workers.models.requests import Predict
from workers.tasks import get_task

MOST_DRAWN = 3  # times the frames that were asked for, where most are empty
_FLATTERED = (
    "There were too few frames to tune on others than those calibrated on, which flatters each mix."
)


@dataclass(frozen=True, eq=False)
class TuningSample:
    refs: Sequence[FrameRef]
    images: list[Pixels]
    expected: Result


def frame_name(ref: FrameRef) -> str:
    """As a variant records it. An image goes by its file, since its number may shift."""
    if ref.source.kind != "frames":
        return str(ref)
    return str(ref.source.location / listing_of(ref.source).names[ref.index])


def _frame_named(name: str, sources: Mapping[str, Source]) -> FrameRef | None:
    location, _, number = name.rpartition("#")
    folder, file = os.path.split(name)
    if name in sources:
        return FrameRef(sources[name], 0)
    if location in sources and number.isdecimal():
        if sources[location].kind != "frames":
            return FrameRef(sources[location], int(number))
        # Only the first release named an image by its number.
        files = first_release_listing(sources[location]).names
        folder, file = location, files[int(number)] if int(number) < len(files) else ""
    if folder not in sources or (index := listing_of(sources[folder]).numbers.get(file)) is None:
        return None
    return FrameRef(sources[folder], index)


class Footage:
    """The first half calibrates and tunes. The second is for the check."""

    def __init__(self, request: OptimizeRequest | MendRequest) -> None:
        frames, task = request.frames, request.model.task
        self.evaluator = Evaluator(task, request.settings, request.threshold)
        self.size = get_task(task).images_per_sample
        self.notes: list[str] = []
        self._skipped = list(request.skipped)
        self._frames = frames
        self._split = hold_out(frames, share=0.5, least=self.size)
        self._checking = self._split.judged
        self._used: list[FrameRef] = []
        self._tuned_before: list[FrameRef] = []

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        """What the listing skipped, and each frame that was drawn and cannot be read."""
        return tuple(dict.fromkeys(self._skipped))

    def calibration(self) -> Calibration:
        return calibration_from(self._split.held, self.evaluator.settings, pairs=self.size == 2)

    def use(self, refs: Iterable[FrameRef]) -> None:
        """These frames have played a part."""
        self._used += refs

    def calibrate_on(self, refs: Sequence[FrameRef]) -> None:
        """As `use`, for frames that an engine reads by itself."""
        self.use(refs)
        self._skipped += unreadable(refs)

    def recall(self, variant: SavedVariant) -> None:
        """As `use`, for those of a saved variant's frames that are in this footage.

        Frames that it was tuned on may tune again, but never check.
        """
        sources = {str(frames.source.location): frames.source for frames in self._frames}
        self._used += filter(None, (_frame_named(name, sources) for name in variant.calibration))
        self._tuned_before += filter(None, (_frame_named(n, sources) for n in variant.tuned_on))

    def learn_from(self, samples: Iterable[TuningSample]) -> None:
        """A check's frames now tune. The next check may take any that are left, of either half."""
        self.use(ref for sample in samples for ref in sample.refs)
        self._checking = tuple(self._frames)

    def spare(self) -> tuple[FrameSet, ...]:
        """The frames to tune on."""
        return without(self._split.held, self._used)

    def fresh(self) -> tuple[FrameSet, ...]:
        """The frames to check on. Empty if all have played a part."""
        return without(self._checking, [*self._used, *self._tuned_before])

    def second_half(self) -> tuple[FrameSet, ...]:
        return self._split.judged

    def tuning(self, reference: Send, count: int, *, use: bool = True) -> list[TuningSample]:
        """Nothing is clipped on a frame that was calibrated on, so it would flatter every mix."""
        held, sets = self._split.held, self.spare()
        if count_frames(sets) <= min(count * self.size, count_frames(held)) // 2:
            sets = held
            self.notes.append(_FLATTERED)
        samples = self._samples(reference, sets, count)
        # Empty frames stay out of the mean, so footage that is mostly empty needs more of them.
        telling = sum(map(self.tells, samples))
        if 2 * telling <= count == len(samples):
            more = min(count * count // max(telling, 1), MOST_DRAWN * count)
            samples = self._samples(reference, sets, more)
        if use:
            self.use(ref for sample in samples for ref in sample.refs)
        return samples

    def first_images(self) -> list[Pixels]:
        """Of any readable sample. It does not count as used."""
        for _, images in self.read(self._split.held, 16, "Running the reference"):
            return images
        raise InputError("There are no readable frames to tune on.")

    def tells(self, sample: TuningSample) -> bool:
        return not self.evaluator.judge(sample.expected, sample.expected).empty

    def read(
        self, sets: Sequence[FrameSet], count: int, stage: str
    ) -> Iterator[tuple[Sequence[FrameRef], list[Pixels]]]:
        """Up to `count` samples, evenly spaced and in order."""
        refs = spread(sets, count * self.size, pairs=self.size == 2)
        return read_groups(refs, self.size, stage, skipped=self._skipped)

    def _samples(self, reference: Send, sets: Sequence[FrameSet], count: int) -> list[TuningSample]:
        groups = self.read(sets, count, "Running the reference")
        if not (samples := [self._sample(reference, *group) for group in groups]):
            raise InputError("There are no readable frames to tune on.")
        return samples

    def _sample(
        self, reference: Send, refs: Sequence[FrameRef], images: list[Pixels]
    ) -> TuningSample:
        reply = reference(Predict(list(images), self.evaluator.settings))
        return TuningSample(refs, images, reply.value[0])
