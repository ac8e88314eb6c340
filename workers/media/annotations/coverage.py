"""Counts the frames, labelled images and labels that a score leaves out."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.text import counted, first_few
from workers.media.annotations.name_index import cvat_name
from workers.media.annotations.truth import GroundTruth


@dataclass(frozen=True)
class LeftOut:
    unlabelled: int  # frames
    not_found: list[str]  # labelled images that were not among the frames
    unknown_labels: dict[str, int]  # that the model lacks, with how often they occur
    remarks: list[str]  # all of that in words, with what the figures assume


class Coverage:
    """One run's. `unit` is what a label is given to: a frame, or an object.

    `named` is what `names` are the names of. `groups` are a `GroundTruth`'s.
    """

    def __init__(
        self,
        path: Path,
        names: Collection[str],
        unit: str,
        remarks: Iterable[str] = (),
        named: str = "image",
        groups: Mapping[str, str] | None = None,
        unknown: str = "Not scored",
    ) -> None:
        self._groups, self._unknown = groups, unknown
        self.unknown_labels: Counter[str] = Counter()
        self._path, self._names, self._unit, self._named = path, names, unit, named
        self._remarks = dict.fromkeys(remarks)
        self._unlabelled = 0
        self._owners: dict[str, str] = {}  # each name that was found, and the file that took it

    @classmethod
    def of(cls, truth: GroundTruth, unit: str) -> Coverage:
        names = [image.name for image in truth.images]
        unknown = "Counted as missed" if truth.exhaustive and unit == "object" else "Not scored"
        named = "image" if truth.groups is None else "frame"
        return cls(truth.path, names, unit, truth.remarks, named, truth.groups, unknown)

    def add(self, frame: Frame, name: str | None, *, exclusive: bool = True) -> None:
        """`name` is the frame's in the labels. Raises InputError if another file has it too."""
        if name is None:
            self._unlabelled += 1
            return
        own = frame.file or frame.ref.source.path
        other = self._owners.setdefault(name, own)
        if self._groups is not None:  # found by content, so copies rightly share their labels
            return
        if exclusive and os.path.splitext(other)[0] != os.path.splitext(own)[0]:
            if frame.file is None:
                raise InputError(
                    f"{self._path} could label {other} or {own}.", "Score one source at a time."
                )
            raise InputError(
                f"{self._path}: {name} could be {other} or {own}.",
                "Write its whole path, or score one folder at a time.",
            )
        if frame.file is None and PurePosixPath(name).stem == cvat_name(frame.ref.index):
            self.remark(f"{cvat_name(0)} was taken to be the video's first frame, as in CVAT.")
        elif frame.file and _numbers_differ(frame.file, name):
            self.remark("The images count from 0, and the labels were taken to count from 1.")

    def remark(self, text: str) -> None:
        """An assumption that the figures rest on. It is said once."""
        self._remarks[text] = None

    def left_out(self) -> LeftOut:
        not_found = [name for name in self._names if name not in self._owners]
        if (groups := self._groups) is not None and self._owners:
            ran = {groups[name] for name in self._owners}
            not_found = [os.path.basename(name) for name in not_found if groups[name] in ran]
        unknown, remarks = dict(self.unknown_labels.most_common()), list(self._remarks)
        if unknown:
            remarks.append(
                f"{self._unknown}: {counted(sum(unknown.values()), self._unit)} with "
                f"{counted(len(unknown), 'label')} that the model lacks ({first_few([*unknown])})."
            )
        if self._unlabelled:
            lacking = "label" if self._groups is None else "review"
            remarks.append(f"Not scored: {counted(self._unlabelled, 'frame')} with no {lacking}.")
        if not_found:
            count = counted(len(not_found), f"labelled {self._named}")
            remarks.append(f"Not among the frames that ran: {count} ({first_few(not_found)}).")
        return LeftOut(self._unlabelled, not_found, unknown, remarks)


def _numbers_differ(file: str, name: str) -> bool:
    """As when `0.png` takes MOT's frame 1. CVAT would have called that image frame 0."""
    ours, theirs = PurePosixPath(file).stem, PurePosixPath(name).name
    return ours.isdecimal() and theirs.isdecimal() and int(ours) + 1 == int(theirs)
