"""Opening a video file and its decoder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video import VideoStream

from workers.media.files import UnreadableError, cause, stamp
from workers.media.images import MAX_PIXELS, check_pixels

# Playlists are left out: they would make FFmpeg open other files, or the network.
_DEMUXERS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv,live_flv,ogg,mxf,gif,h264,hevc,m4v,h263,vc1,"
    "mjpeg,jpeg_pipe,dv,ivf,obu,av1,yuv4mpegpipe,nut,rm,dhav,mp3,aac,wav,flac,h261,vvc,wtv,gxf,"
    "nsv,dnxhd,ser,cine,ifv,bink,flic,mpjpeg"
)
_NOT_THE_VIDEO = Disposition.attached_pic | Disposition.timed_thumbnails
_MAX_THREADS = 8
# These mark what they have painted over, so a second look need not stop at harmless faults.
MARK_THEIR_DAMAGE = ("h264", "mpeg1video", "mpeg2video", "mpeg4")


def open_video(path: Path, file: Any = None) -> tuple[InputContainer, VideoStream]:
    """The caller closes the container. `file` is read in place of `path`, if it is given."""
    if stamp(path)[0] == 0:
        raise UnreadableError(path, "the file is empty")
    try:
        container = av.open(
            file or str(path.absolute()),
            "r",
            container_options={"format_whitelist": _DEMUXERS, "protocol_whitelist": "file"},
            options={"max_pixels": str(MAX_PIXELS)},
            metadata_errors="replace",
        )
    except OSError as error:
        raise UnreadableError(path, cause(error)) from error
    except av.FFmpegError as error:
        raise UnreadableError(path, "it is not a video, or is damaged or unfinished") from error
    try:
        return container, _main_stream(path, container)
    except BaseException:
        container.close()
        raise


def _is_still(stream: VideoStream) -> bool:
    return stream.frames == 1 or stream.codec_context.name in ("mjpeg", "png")


def notes_on(container: InputContainer, shown: VideoStream) -> tuple[str, ...]:
    """What of the file cannot be seen in its frames."""
    others = [
        stream
        for stream in container.streams.video
        if stream.index != shown.index and not stream.disposition & _NOT_THE_VIDEO
        if stream.codec_context is not None and stream.width and not _is_still(stream)
    ]
    notes = [f"Only one of its {len(others) + 1} video streams is read"] if others else []
    if (shown.codec_context.pix_fmt or "").startswith("gray16"):
        notes.append("16-bit grey, shown from 0 to 65535: save it as images to set levels")
    return tuple(notes)


def _main_stream(path: Path, container: InputContainer) -> VideoStream:
    streams = [s for s in container.streams.video if not s.disposition & _NOT_THE_VIDEO]
    if not streams:
        raise UnreadableError(path, "it has only audio" if container.streams.audio else "no video")
    streams = [stream for stream in streams if stream.codec_context is not None]
    if not streams:
        raise UnreadableError(path, "there is no decoder for its video")

    def merit(stream: VideoStream) -> tuple[bool, ...]:
        return (
            stream.width > 0,
            not _is_still(stream),
            bool(stream.disposition & Disposition.default),
        )

    stream = max(streams, key=merit)
    check_pixels(path, stream.width, stream.height)
    return stream


def set_up_decoder(stream: VideoStream, *, threaded: bool, strict: bool, **options: str) -> None:
    """A `strict` decoder reports damage that it would otherwise paint over."""
    context = stream.codec_context
    context.thread_type = "FRAME"  # type: ignore[assignment]
    context.thread_count = min((os.cpu_count() or 1) + 1, _MAX_THREADS) if threaded else 1
    checks = {"err_detect": "explode"} if strict else {}
    context.options = {"max_pixels": str(MAX_PIXELS), **checks, **options}


def read_packets(container: InputContainer, *streams: Any) -> Iterator[av.Packet]:
    """The packets that hold data, up to the end of the file or of its readable part."""
    failures = 0
    while failures < 100:
        try:
            for packet in container.demux(*streams):
                if packet.size:
                    failures = 0
                    yield packet
            return
        except (av.FFmpegError, IndexError):  # IndexError: damage that looks like a new stream
            failures += 1


def decode(stream: VideoStream, packet: av.Packet | None, number: int) -> list[av.VideoFrame]:
    """Decode a packet, or with None the decoder's backlog. A picture's `pts` is its `number`."""
    if packet is not None:
        packet.pts = packet.dts = number
    return stream.codec_context.decode(packet)
