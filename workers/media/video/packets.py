"""Listing a video's packets, without decoding them."""

from __future__ import annotations

import io
from array import array
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoStream
from numpy.typing import NDArray

from workers.core.progress import Progress, check_cancelled, report
from workers.media.files import UnreadableError, reading
from workers.media.video import transport
from workers.media.video.container import notes_on, open_video, read_packets

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

NO_TIME = np.iinfo(np.int64).min
MAX_PACKETS = 20_000_000
_SKIM_FROM_BYTES = 32 << 20
# In these, a packet follows the one before it after a short header; more than that is damage.
_LONGEST_HEADER = {"matroska": 96, "flv": 96, "avi": 24}


@dataclass(frozen=True, eq=False)
class Packets:
    """A video stream's packets, in the order in which they are decoded."""

    container: str
    codec: str
    reorders: bool  # pictures may be shown in another order
    tick: float  # seconds per unit of `pts` and `dts`
    rate: float  # the header's frames a second, for files that have no times
    positions: Integers  # in the file; -1 if unknown
    sizes: Integers
    pts: Integers  # or NO_TIME
    dts: Integers
    keys: Flags
    hidden: Flags  # decoded but never shown
    after_loss: Flags  # the file has a hole just before this packet
    last_duration: int
    cut_short: bool
    listed: int  # the frames that the container's own index has; 0 without one
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.sizes)


def list_packets(path: Path) -> Packets:
    with reading(path):
        if path.stat().st_size >= _SKIM_FROM_BYTES and (packets := _skim(path)):
            return packets
    container, stream = open_video(path)
    with container:
        return _list(path, container, stream)


class _Hollow(io.FileIO):
    """A file whose `blank` range reads as zeros, without touching the disk."""

    blank = range(0)

    def read(self, size: int | None = -1, /) -> bytes:
        start = self.tell()
        if size and size > 0 and start in self.blank and start + size in self.blank:
            self.seek(size, io.SEEK_CUR)
            return bytes(size)
        return super().read(size)


def _skim(path: Path) -> Packets | None:
    """An MP4's header holds all that is needed, but FFmpeg tells it only packet by packet."""
    with _Hollow(path) as file:
        if file.read(8)[4:] != b"ftyp":
            return None
        file.seek(0)
        container, stream = open_video(path, file)
        with container:
            entries = stream.index_entries
            if stream.codec_context.name not in ("h264", "hevc", "prores") or not stream.frames:
                return None
            if len(entries) < 2 or entries[len(entries) - 1].pos > path.stat().st_size:
                return None
            file.blank = range(entries[0].pos, entries[len(entries) - 1].pos)
            packets = _list(path, container, stream)
            if packets.positions.tolist() != [entry.pos for entry in entries]:
                return None
            return replace(packets, keys=np.array([entry.is_keyframe for entry in entries]))


def _list(path: Path, container: InputContainer, stream: VideoStream) -> Packets:
    name, codec = container.format.name.split(",")[0], stream.codec_context.name
    longest_header = _LONGEST_HEADER.get(name)
    file_size = container.size or 0
    rows = array("q")
    count = end = duration = 0
    latest: dict[int, av.Packet] = {}
    lost = False
    for packet in read_packets(container, *(() if longest_header else (stream,))):
        position = -1 if packet.pos is None else packet.pos
        if longest_header:
            before, latest[packet.stream_index] = latest.get(packet.stream_index), packet
            # AVI fills a pause with an empty chunk for each tick.
            empty = 8 * ((packet.dts or 0) - (before.dts or 0)) if name == "avi" and before else 0
            lost |= count > 0 and position - end > longest_header + empty
            # Laced packets share one position.
            end = position + packet.size if position >= end else end + packet.size
            if packet.stream_index != stream.index:
                continue
        pts, dts = packet.pts, packet.dts
        invisible = codec == "vp8" and not memoryview(packet)[0] & 0x10
        duration = packet.duration or 0
        rows.extend(
            (
                position,
                packet.size,
                NO_TIME if pts is None else pts,
                NO_TIME if dts is None else dts,
                packet.is_keyframe,
                packet.is_discard or invisible,
                lost,
            )
        )
        lost = packet.is_corrupt
        count += 1
        if count % 2000 == 0:
            check_cancelled()
            report(Progress(f"Reading {path.name}", max(position, 0) >> 20, file_size >> 20, "MB"))
            if count > MAX_PACKETS:
                raise UnreadableError(path, f"it is over the limit of {MAX_PACKETS:,} frames")
    if not count:
        raise UnreadableError(path, "it holds no frames")

    positions, sizes, pts_, dts_, *flags = np.frombuffer(rows, np.int64).reshape(-1, 7).T
    keys, hidden, after_loss = (column.astype(bool) for column in flags)
    listed, cut_short = 0, lost
    if name == "mov" and len(entries := stream.index_entries):
        keys[0] |= entries[0].is_keyframe  # even if it is too damaged to look like one
        if len(entries) > count:
            listed, cut_short = sum(not entry.is_discard for entry in entries), True
    elif name == "avi":
        shift = _avi_times(stream, positions, dts_) - dts_
        pts_, dts_ = np.where(pts_ == NO_TIME, NO_TIME, pts_ + shift), dts_ + shift
        cut_short |= stream.frames > dts_[-1] + 2 and end > file_size - 4 * int(sizes.max())
    elif name == "mpegts":
        cut_short |= all(file_size % unit for unit in transport.UNITS)
        after_loss[transport.torn_gaps(path, stream.id, positions, _gaps(dts_))] = True
    elif name == "mpeg":  # its rate is fixed
        after_loss[_gaps(dts_)] = True
    elif longest_header and container.duration:
        cut_short |= _end_time(latest) < container.duration / av.time_base - 0.5
    return Packets(
        container=name,
        codec=codec,
        reorders=bool(stream.codec_context.has_b_frames),
        tick=float(stream.time_base or 1),
        rate=float(stream.guessed_rate or stream.average_rate or 25),
        positions=positions,
        sizes=sizes,
        pts=pts_,
        dts=dts_,
        keys=keys,
        hidden=hidden,
        after_loss=after_loss,
        last_duration=duration,
        cut_short=bool(cut_short),
        listed=listed,
        notes=notes_on(container, stream),
    )


def _gaps(dts: Integers) -> list[int]:
    """The packets that come well after the one before them."""
    known = np.flatnonzero((dts[1:] != NO_TIME) & (dts[:-1] != NO_TIME))
    steps = dts[known + 1] - dts[known]
    return (known[steps > 1.6 * np.median(steps)] + 1).tolist() if len(steps) else []


def _avi_times(stream: VideoStream, positions: Integers, counted: Integers) -> Integers:
    """FFmpeg counts the chunks that it finds. The index also knows those that were lost."""
    times = {entry.pos + 8: entry.timestamp for entry in stream.index_entries}  # 8: chunk header
    if len(times) <= len(positions):
        return counted
    indexed = [times.get(position) for position in positions.tolist()]
    return counted if None in indexed else np.array(indexed, np.int64)


def _end_time(latest: dict[int, av.Packet]) -> float:
    return max(float(((p.pts or 0) + (p.duration or 0)) * p.time_base) for p in latest.values())
