"""The reader of frame folders, and of images that were named by themselves."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from workers.core.frames import Frame, FrameRef, Pixels, Source
from workers.media import keys
from workers.media.base import Reader, checked_index
from workers.media.files import Stamp, stamp
from workers.media.images import ImageFile, open_image_file
from workers.media.listing import folder_of, listing_of
from workers.media.listing import image_names as image_names
from workers.media.names import page_name, split_page


@dataclass(frozen=True)
class _Opened:
    path: Path
    state: Stamp
    hash: str
    image: ImageFile


class ImageReader(Reader):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        path = PurePosixPath(source.path)
        self._folder = path.parent if source.kind == "image" else path
        self._listing = listing_of(source)
        self._held = ExitStack()
        self._opened: _Opened | None = None

    def close(self) -> None:
        self._opened = None
        self._held.close()

    def frame(self, index: int) -> Frame:
        index = checked_index(self.source, index)
        pixels, key = self._decode(index, 0)
        return Frame(FrameRef(self.source, index), pixels, None, self.file(index), key)

    def file(self, index: int) -> str:
        return str(self._folder / self._listing.names[checked_index(self.source, index)])

    def check(self, index: int) -> None:
        path = self.source.root / split_page(self.file(index))[0]
        with open_image_file(path) as file:
            keys.verify(file, path, self._listing, index)

    def preview(self, index: int, at_least: int) -> Pixels:
        return self._decode(checked_index(self.source, index), at_least)[0]

    def _decode(self, index: int, at_least: int) -> tuple[Pixels, str]:
        listing = self._listing
        name, page = split_page(listing.names[index])
        keep = False
        try:
            opened = self._open(folder_of(self.source) / name, index)
            pixels = opened.image.decode(page, listing.levels_of(index), at_least)
            # Reaching a page means passing those before it, so the file stays open for the next.
            keep = listing.names[index + 1 : index + 2] == [page_name(name, page + 1)]
            return pixels, keys.page_key(opened.hash, listing, index)
        finally:
            if not keep:
                self.close()

    def _open(self, path: Path, index: int) -> _Opened:
        state = stamp(path)
        if self._opened is None or (self._opened.path, self._opened.state) != (path, state):
            self.close()
            file = self._held.enter_context(open_image_file(path))
            whole = keys.verified_hash(file, path, self._listing, index)
            image = self._held.enter_context(ImageFile(file, path))
            self._opened = _Opened(path, state, whole, image)
        return self._opened
