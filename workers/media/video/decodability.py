"""Decoding a video from its start, to learn which packets give pictures, and in what order."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import av

from workers.core.progress import Progress, check_cancelled, report
from workers.media.video.container import (
    MARK_THEIR_DAMAGE,
    decode,
    open_video,
    read_packets,
    set_up_decoder,
)
from workers.media.video.packets import Packets
from workers.media.video.pictures import Geometry, is_hdr

# Only the order matters here, so decoders may leave out the work that makes pictures look right.
_HASTE = {"skip_loop_filter": "all", "skip_idct": "all"}
_THREADS_FROM = 500  # packets


@dataclass
class Decodability:
    strict: bool = True  # False if a strict decoder refuses the whole stream
    fed: int = 0  # packets
    shown: list[int] = field(default_factory=list)  # their numbers, in the order of their pictures
    failed: list[int] = field(default_factory=list)
    geometry: Geometry | None = None  # of the first picture
    hdr: bool = False


def try_decoding(path: Path, packets: Packets, count: int) -> Decodability:
    """Decode the first `count` packets, and more until there is a picture."""
    total, threaded = len(packets), count > _THREADS_FROM
    decoding = _decode(path, count, total, strict=True, threaded=threaded)
    if decoding.failed:  # look again as a reader would, on one thread, so that faults show in order
        refused = not decoding.shown
        lenient = refused or packets.codec in MARK_THEIR_DAMAGE
        decoding = _decode(path, count, total, strict=not lenient, threaded=False)
        decoding.strict = not refused
    return decoding


def _decode(path: Path, packets: int, total: int, *, strict: bool, threaded: bool) -> Decodability:
    decoding = Decodability()
    container, stream = open_video(path)

    def take(pictures: list[av.VideoFrame]) -> None:
        for picture in pictures:
            if decoding.geometry is None:
                decoding.geometry, decoding.hdr = Geometry.of(picture, stream), is_hdr(picture)
            if picture.pts is not None:
                decoding.shown.append(picture.pts)
                if picture.is_corrupt:
                    decoding.failed.append(picture.pts)

    with container:
        set_up_decoder(stream, threaded=threaded, strict=strict, **_HASTE)
        for packet in read_packets(container, stream):
            if decoding.fed >= total or (decoding.fed >= packets and decoding.shown):
                break
            try:
                take(decode(stream, packet, decoding.fed))
            except av.FFmpegError:
                decoding.failed.append(decoding.fed)
            decoding.fed += 1
            if decoding.fed % 200 == 0:
                check_cancelled()
                report(Progress(f"Counting the frames of {path.name}", decoding.fed, total))
        with suppress(av.FFmpegError):
            take(decode(stream, None, 0))
    return decoding
