"""What the files made from a frame are called."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from workers.core.frames import Frame
from workers.media.names import split_page

_FRAME_NUMBER = re.compile(r"_[0-9]{6,}$")


def video_frame_stem(source: str, index: int) -> str:
    return f"{_without_suffix(source)}_{index:06}"


def frame_stem(frame: Frame) -> str:
    """`day/a` for the image `day/a.jpg`; `day/clip_000012` for frame 12 of `day/clip.mp4`.

    Past its first page, a file is numbered as a video is.
    """
    if frame.file is not None:
        file, page = split_page(frame.file)
        return video_frame_stem(file, page) if page else _without_suffix(file)
    return video_frame_stem(frame.ref.source.path, frame.ref.index)


def full_name(frame: Frame) -> str:
    """The stem with the file's suffix left in: `day/a.jpg`, or `day/clip.mp4_000012`."""
    if frame.file is None:
        return f"{frame.ref.source.path}_{frame.ref.index:06}"
    file, page = split_page(frame.file)
    return f"{file}_{page:06}" if page else file


class OutputNames:
    """Relative paths that never collide: after `a.jpg` has taken `a.txt`, `a.png` gets `a.png.txt`.

    It remembers each image and each video, but not each frame of a video.
    """

    def __init__(self) -> None:
        self._owners: dict[str, str] = {}  # by stem; a video owns "clip_/", for any number

    def take(self, frame: Frame, suffix: str) -> str:
        owner, stem = frame.file or frame.ref.source.path, frame_stem(frame)
        one = stem.casefold()
        series = _FRAME_NUMBER.sub("_/", one)
        free = all(self._owners.get(key, owner) == owner for key in (one, series))
        if free:
            self._owners[one if frame.file else series] = owner
        return (stem if free else full_name(frame)) + suffix


def _without_suffix(path: str) -> str:
    return path.removesuffix(PurePosixPath(path).suffix)
