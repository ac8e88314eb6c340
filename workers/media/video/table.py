"""A video's frame table: made once, and cached by the file's fingerprint."""

from __future__ import annotations

import json
import zlib
from dataclasses import asdict, dataclass, fields
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.media import cache
from workers.media.files import UnreadableError, stamp
from workers.media.images import check_pixels
from workers.media.video import ordering
from workers.media.video.decodability import try_decoding
from workers.media.video.ordering import LOST
from workers.media.video.packets import NO_TIME, Integers, Packets, list_packets
from workers.media.video.pictures import Geometry


@dataclass(frozen=True, eq=False)
class FrameTable:
    # For each frame, in the order shown:
    packets: Integers  # its packet's number, or LOST
    times: NDArray[np.float64]
    # For each packet, in the order decoded:
    positions: Integers
    sizes: Integers
    # For each place where decoding can start:
    keys: Integers  # the packet's number
    key_frames: Integers  # the first frame that can be had from there
    key_times: Integers  # what to seek to, or NO_TIME

    damaged: Integers  # packets that are known to spoil what follows them
    geometry: Geometry
    duration: float
    strict: bool  # False if a strict decoder refuses the whole stream
    warning: str

    def __len__(self) -> int:
        return len(self.packets)

    @cached_property
    def frames(self) -> Integers:
        """For each packet, its frame, or -1."""
        return _frames_of(self.packets, len(self.sizes))

    def key_for(self, index: int) -> int:
        """The last row of `keys` from which the frame can be decoded."""
        by_frame = np.searchsorted(self.key_frames, index, "right")
        by_packet = np.searchsorted(self.keys, self.packets[index], "right")
        return max(int(min(by_frame, by_packet)) - 1, 0)


@lru_cache(maxsize=4)
def frame_table(path: Path, fingerprint: str) -> FrameTable:
    entry = cache.entry("footage", f"{fingerprint}.table")
    table = _unpack(cache.load(entry))
    if table is None:
        before = stamp(path)
        table = _build(path)
        if stamp(path) == before:  # else it describes other content than the fingerprint does
            cache.save(entry, _pack(table))
    table.times.flags.writeable = False
    return table


def _build(path: Path) -> FrameTable:
    packets = list_packets(path)
    total = len(packets)
    timed = ordering.may_have_true_times(packets)
    length = ordering.trial_length(packets) if timed else total
    decoding = try_decoding(path, packets, length)
    if decoding.geometry is None or not decoding.shown:
        raise UnreadableError(path, "none of its frames can be decoded")
    geometry, hdr = decoding.geometry, decoding.hdr
    check_pixels(path, *geometry.displayed)

    order = ordering.by_timestamps(packets, decoding) if timed else None
    if order is None:
        if decoding.fed < total:
            decoding = try_decoding(path, packets, total)
        order = ordering.by_counting(packets, decoding)

    keys = np.union1d([0], np.flatnonzero(packets.keys))
    return FrameTable(
        packets=order.packets,
        times=order.times,
        positions=packets.positions.copy(),
        sizes=packets.sizes.copy(),
        keys=keys,
        key_frames=_key_frames(order.packets, keys, total),
        key_times=_key_times(packets)[keys],
        damaged=order.damaged,
        geometry=geometry,
        duration=float(order.times[-1] + _last_period(packets, order.times)),
        strict=decoding.strict,
        warning=_warning(packets, order, hdr),
    )


def _frames_of(frame_packets: Integers, total: int) -> Integers:
    frames = np.full(total, -1)
    present = frame_packets != LOST
    frames[frame_packets[present]] = np.flatnonzero(present)
    return frames


def _key_frames(frame_packets: Integers, keys: Integers, total: int) -> Integers:
    """A keyframe's own index; for one that is not shown, the first frame that comes after it."""
    frames = _frames_of(frame_packets, total)
    following = np.minimum.accumulate(np.where(frames < 0, len(frame_packets), frames)[::-1])[::-1]
    firsts = np.where(frames < 0, following, frames)[keys]
    firsts[0] = 0
    return np.maximum.accumulate(firsts)


def _key_times(packets: Packets) -> Integers:
    if packets.container in ("mov", "matroska", "mxf", "nut", "ogg"):
        return np.where(packets.pts == NO_TIME, packets.dts, packets.pts)
    return np.where(packets.dts == NO_TIME, packets.pts, packets.dts)


def _last_period(packets: Packets, times: NDArray[np.float64]) -> float:
    if packets.last_duration > 0:
        return packets.last_duration * packets.tick
    return float(times[-1] - times[-2]) if len(times) > 1 else 1 / packets.rate


def _warning(packets: Packets, order: ordering.Order, hdr: bool) -> str:
    notes = ["HDR, shown without tone mapping"] if hdr else []
    if packets.cut_short:
        notes.append("Cut short")
    elif len(order.damaged) or (order.packets == LOST).any():
        notes.append("Damaged: some frames cannot be read")
    return "; ".join([*notes, *packets.notes])


def _pack(table: FrameTable) -> bytes:
    """A checksum, a line of JSON, and the arrays' bytes. An .npz takes ten times as long."""
    values = {field.name: getattr(table, field.name) for field in fields(table)}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    header = {
        "arrays": {name: (array.dtype.str, len(array)) for name, array in arrays.items()},
        "geometry": asdict(values.pop("geometry")),
        "fields": {name: value for name, value in values.items() if name not in arrays},
    }
    body = b"".join([json.dumps(header).encode(), b"\n", *(a.tobytes() for a in arrays.values())])
    return zlib.crc32(body).to_bytes(4) + body


def _unpack(data: bytes | None) -> FrameTable | None:
    if not data or len(data) < 8 or zlib.crc32(memoryview(data)[4:]).to_bytes(4) != data[:4]:
        return None
    start = data.index(b"\n", 4) + 1
    header = json.loads(data[4:start])
    arrays: dict[str, Any] = {}
    for name, (dtype, count) in header["arrays"].items():
        arrays[name] = np.frombuffer(data, dtype, count, start).copy()
        start += arrays[name].nbytes
    return FrameTable(geometry=Geometry(**header["geometry"]), **header["fields"], **arrays)
