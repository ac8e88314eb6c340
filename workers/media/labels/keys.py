"""A frame's key. Unlike `Frame.key`, it leaves out the levels: a label outlasts their change."""

from __future__ import annotations

from workers.core.frames import Frame, FrameRef
from workers.media.base import checked_index
from workers.media.files import stamp
from workers.media.images import open_image_file
from workers.media.keys import verified_hash
from workers.media.labels.values import FrameKey
from workers.media.listing import folder_of, listing_of
from workers.media.names import split_page


def key_of(ref: FrameRef) -> FrameKey:
    """It reads an image's file. Raises InputError if that is gone or has changed."""
    source, index = ref.source, checked_index(ref.source, ref.index)
    if source.kind == "video":
        return FrameKey(source.fingerprint, index, str(source.location))
    listing = listing_of(source)
    name, page = split_page(listing.names[index])
    path = folder_of(source) / name
    with open_image_file(path) as file:
        return FrameKey(verified_hash(file, path, listing, index), page, str(path), stamp(path)[0])


def key_to_look_up(frame: Frame) -> FrameKey:
    """Mostly without reading anything. It may not say where the frame is."""
    is_plain = frame.ref.source.levels is None and not split_page(frame.file or "")[1]
    return FrameKey(frame.key, 0) if frame.key and is_plain else key_of(frame.ref)
