"""Working out which packet holds the i-th picture, and when it is shown."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workers.media.video.decodability import Decodability
from workers.media.video.packets import NO_TIME, Flags, Integers, Packets

LOST = -1
_STORE_TIMES = ("mov", "matroska", "mpegts", "flv", "nut", "ivf")
_TYPE_GIVES_ORDER = ("mpeg1video", "mpeg2video")  # so the times that FFmpeg fills in are right
_REORDER_SPAN = 16  # frames: the furthest that a picture moves from its packet
_UNCODED_BYTES = 16  # an MPEG-4 packet this small may only say "no new picture"
_LONGEST_LOSS = 100_000  # frames; a longer gap is a jump of the clock


@dataclass(frozen=True, eq=False)
class Order:
    packets: Integers  # for each frame; LOST if it cannot be had
    times: NDArray[np.float64]
    damaged: Integers  # packets that spoil what follows them, up to the next keyframe


def may_have_true_times(packets: Packets) -> bool:
    pts = packets.pts[~packets.hidden]
    if (pts == NO_TIME).any():
        return False
    if packets.codec == "mpeg4" and packets.sizes.min() <= _UNCODED_BYTES:
        return False
    if not packets.reorders:
        return True
    if packets.container not in _STORE_TIMES and packets.codec not in _TYPE_GIVES_ORDER:
        return False
    return np.unique(np.stack([_runs(packets)[~packets.hidden], pts]), axis=1).shape[1] == len(pts)


def trial_length(packets: Packets) -> int:
    """How many packets to decode before believing the timestamps."""
    in_decoding_order = bool((np.diff(packets.pts) >= 0).all())
    if packets.reorders and (in_decoding_order or packets.container not in _STORE_TIMES):
        return 64  # such as a raw stream that was copied into an MP4
    return 4


def by_timestamps(packets: Packets, decoding: Decodability) -> Order | None:
    """None if the decoder did not bear the timestamps out."""
    runs = _runs(packets)
    order = np.lexsort((packets.pts, runs))
    order = _without_lead_in(packets, order[~packets.hidden[order]], decoding)
    tried = order[order < decoding.fed]
    if decoding.failed:
        tried = tried[np.isin(tried, decoding.shown)]
    if not len(order) or tried.tolist() != decoding.shown:
        return None

    steps = np.diff(packets.pts[order]) * packets.tick
    period = _period(packets, steps)
    steps[(np.diff(runs[order]) != 0) | (steps < 0)] = period
    missing = _missing(packets, order, steps, period)
    # Unexplained bytes with no frame missing beside them are padding, not damage.
    beside_gap = _near(order[:-1][missing > 0], len(packets))
    damaged = _around_holes(packets, packets.after_loss & beside_gap)

    slots = np.arange(len(order)) + np.concatenate([[0], np.cumsum(missing)])
    frames = np.full(max(slots[-1] + 1, packets.listed), LOST)
    frames[slots] = order
    every = np.arange(len(frames))
    times = np.interp(every, slots, np.concatenate([[0], np.cumsum(steps)]))
    return Order(frames, times + (every - slots[-1]).clip(0) * period, damaged)


def by_counting(packets: Packets, decoding: Decodability) -> Order:
    """The pictures as a decoder gave them for the whole file."""
    shown = np.array(list(dict.fromkeys(decoding.shown)), np.int64)
    groups = np.cumsum(packets.keys)
    lost_before = _lost_before(packets)
    failed = np.array([n for n in decoding.failed if groups[n]], np.int64)
    damaged = np.union1d(failed, _around_holes(packets, lost_before > 0))

    # In a damaged group of pictures the order is unknown, but each packet still counts as one.
    silent = ~np.isin(np.arange(len(packets)), shown) & ~packets.hidden
    absent = silent & np.isin(groups, groups[damaged])
    extra = absent + np.append(lost_before[1:], 0)
    frames = shown.copy()
    if packets.reorders:
        frames[np.isin(groups[shown], groups[extra > 0])] = LOST
        if packets.cut_short or len(packets) - 1 in failed:  # pictures before these may be gone
            frames[int(np.argmax(shown)) :] = LOST
    places = np.searchsorted(np.maximum.accumulate(shown), np.flatnonzero(extra), "right")
    frames = np.insert(frames, np.repeat(places, extra[extra > 0]), LOST)

    stamps = packets.dts[np.sort(shown)]
    if len(frames) == len(shown) and (stamps != NO_TIME).all() and (np.diff(stamps) > 0).all():
        return Order(frames, (stamps - stamps[0]) * packets.tick, damaged)
    return Order(frames, np.arange(len(frames)) / packets.rate, damaged)


def _runs(packets: Packets) -> Integers:
    """Numbers the stretches between which the clock starts again, as in files joined end to end."""
    if packets.container not in ("mpegts", "mpeg"):
        return np.zeros(len(packets), np.int64)
    clock = np.where(packets.dts == NO_TIME, packets.pts, packets.dts)
    jumps = np.diff(clock, prepend=clock[0]) * packets.tick
    known = np.append(False, (packets.dts[1:] != NO_TIME) & (packets.dts[:-1] != NO_TIME))
    return np.cumsum((jumps < np.where(known, 0, -_REORDER_SPAN / packets.rate)) | (jumps > 3600))


def _without_lead_in(packets: Packets, order: Integers, decoding: Decodability) -> Integers:
    """A file that starts between keyframes has packets that no player can show."""
    first_key = int(np.argmax(packets.keys))
    starts = np.flatnonzero((order == first_key) | np.isin(order, decoding.shown[:1]))
    return order[starts[0] :] if len(starts) else order


def _period(packets: Packets, steps: NDArray[np.float64]) -> float:
    forward = steps[steps > 0]
    if not len(forward):
        return 1 / packets.rate
    median = np.quantile(forward, 0.5, method="lower")
    return float(forward[abs(forward - median) < median / 4].mean())  # evens out rounding


def _missing(
    packets: Packets, order: Integers, steps: NDArray[np.float64], period: float
) -> Integers:
    """How many frames are lost after each one: a gap in a steady rate, where the file is torn."""
    counts = np.round(steps / period).astype(np.int64) - 1
    torn = np.flatnonzero(packets.after_loss)
    if packets.cut_short:
        torn = np.append(torn, len(packets) - 1)
    near_tear = _near(torn, len(packets))[order[:-1]]
    elsewhere = counts[~near_tear]
    if len(elsewhere) and (elsewhere != 0).mean() > 0.05:
        return np.zeros_like(counts)
    return np.where(near_tear & (counts > 0) & (counts < _LONGEST_LOSS), counts, 0)


def _around_holes(packets: Packets, after_hole: Flags) -> Integers:
    """The packet before a hole may lack its end; the one after it lacks its references."""
    return np.union1d(np.flatnonzero(after_hole[1:]), np.flatnonzero(after_hole & ~packets.keys))


def _near(numbers: Integers, count: int) -> Flags:
    near = np.zeros(count, bool)
    for number in numbers.tolist():
        near[max(number - _REORDER_SPAN, 0) : number + _REORDER_SPAN] = True
    return near


def _lost_before(packets: Packets) -> Integers:
    """How many packets are lost just before each one."""
    if (packets.dts == NO_TIME).any() or len(packets) < 2:
        return np.zeros(len(packets), np.int64)
    steps = np.diff(packets.dts) * packets.tick
    counts = np.append(0, np.round(steps / _period(packets, steps)).astype(np.int64) - 1)
    return np.where(packets.after_loss & (counts > 0) & (counts < _LONGEST_LOSS), counts, 0)
