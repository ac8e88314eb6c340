"""Labels that know a frame by its number: MOT's, and CVAT's tracks."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from workers.core.errors import InputError
from workers.core.frames import Frame, Source
from workers.core.text import name_key
from workers.media.names import split_page

MAX_FRAMES = 1_000_000
_CVAT_NAME = re.compile(r"frame_([0-9]{6,9})")


@dataclass(frozen=True, eq=False)
class Sequence:
    """One video's labels. Its frames may also be a folder of images."""

    name: str  # of the video, with no suffix, or of its folder
    images: dict[int, int]  # from the labels' own frame number to a position among their images
    first: int  # the number of a video's first frame
    length: int | None = None  # of the whole video, if the labels state it


class SequenceIndex:
    def __init__(self, path: Path, sequences: list[Sequence]) -> None:
        self._path, self._sequences = path, sequences
        self._by_name = {name_key(sequence.name): sequence for sequence in sequences}
        self._last = {sequence: max(sequence.images, default=0) for sequence in sequences}

    def find(self, frame: Frame) -> int | None:
        """The position of the frame's image."""
        source = frame.ref.source
        if (sequence := self._sequence_of(source)) is None:
            return None
        if (number := _number_in_name(frame, sequence)) is None:
            if source.kind == "image" and source.frames == 1:
                return None
            self._check_length(source, sequence)
            number = frame.ref.index + sequence.first
        return sequence.images.get(number)

    def _sequence_of(self, source: Source) -> Sequence | None:
        """The one of its name. A lone sequence goes with any footage that is not another's."""
        place = Path(os.path.normpath(source.location))
        folder = place if source.kind == "frames" else place.parent
        names = [place.stem] if source.kind == "video" else [folder.name, folder.parent.name]
        for name in map(name_key, names):
            if name in self._by_name:
                return self._by_name[name]
        if len(self._sequences) > 1:
            return None
        (only,) = self._sequences
        if source.kind == "video":
            others = [folder / f"{only.name}{place.suffix}"]
        else:
            others = [folder.parent / "seqinfo.ini", folder.parent / "gt" / "gt.txt"]
        return None if any(map(os.path.isfile, others)) else only

    def _check_length(self, source: Source, sequence: Sequence) -> None:
        """Players differ by a frame at the end. More means another video, or another rate."""
        needed = sequence.length or self._last[sequence] + 1 - sequence.first
        if source.frames < needed - 1 or (sequence.length and source.frames > needed + 1):
            raise InputError(
                f"{self._path} labels a sequence of {needed:,} frames, but {source.name} has "
                f"{source.frames:,}.",
                "Give the footage that was labelled, with all of its frames.",
            )


def mot_numbers(frames: list[Frame]) -> list[int]:
    """What a MOT file calls some frames of one source, so that `SequenceIndex` finds them again."""
    sequence, places = Sequence("", {1: 0}, 1), [frame.ref.index + 1 for frame in frames]
    named = [_number_in_name(frame, sequence) or frame.ref.index + 1 for frame in frames]
    return named if len(set(named)) == len(named) and max(named) <= MAX_FRAMES else places


def _number_in_name(frame: Frame, sequence: Sequence) -> int | None:
    """MOT calls its first image `000001`, and CVAT calls it `frame_000000`."""
    if frame.file is None or split_page(frame.file)[1]:
        return None
    stem, index = Path(frame.file).stem, frame.ref.index
    if found := _CVAT_NAME.fullmatch(stem):
        is_folder = frame.ref.source.kind == "frames"
        from_one = is_folder and int(found[1]) == index + 1 and sequence.first in sequence.images
        return None if from_one else int(found[1]) + sequence.first  # FFmpeg counts from 1
    if sequence.first and re.fullmatch("[0-9]{1,9}", stem):
        return index + 1 if int(stem) == index else int(stem)  # the folder may count from 0
    return None
