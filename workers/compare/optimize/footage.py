"""Hands out the frames that calibrate, tune and check, so that no frame plays two parts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from workers.compare.holdout import hold_out, without
from workers.core.errors import InputError
from workers.core.frames import FrameRef, FrameSet, Pixels, count_frames
from workers.core.results import Result
from workers.engine.calibration import calibration_from, spread
from workers.engine.calibrator import read_groups
from workers.engine.evaluator import Evaluator, Send
from workers.engine.session import Calibration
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


class Footage:
    """The first half calibrates and tunes. The second is for the check."""

    def __init__(self, frames: Sequence[FrameSet], evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.size = get_task(evaluator.task).images_per_sample
        self.notes: list[str] = []
        self._frames = frames
        self._split = hold_out(frames, share=0.5, least=self.size)
        self._checking = self._split.judged
        self._used: list[FrameRef] = []
        self._tuned_before: list[FrameRef] = []

    def calibration(self) -> Calibration:
        return calibration_from(self._split.held, self.evaluator.settings, pairs=self.size == 2)

    def use(self, refs: Iterable[FrameRef]) -> None:
        """These frames have played a part."""
        self._used += refs

    def recall(self, names: Iterable[str], *, tuned_on: bool = False) -> None:
        """As `use`, for those of a saved variant's frames that are in this footage.

        Frames that it was `tuned_on` may tune again, but never check.
        """
        used = self._tuned_before if tuned_on else self._used
        sources = {str(frames.source.location): frames.source for frames in self._frames}
        for name in names:
            location, _, index = name.rpartition("#")
            if name in sources:
                used.append(FrameRef(sources[name], 0))
            elif location in sources and index.isdecimal():
                used.append(FrameRef(sources[location], int(index)))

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
        return read_groups(spread(sets, count * self.size, pairs=self.size == 2), self.size, stage)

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
