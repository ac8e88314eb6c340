"""Applies a change to a frame that another window may have changed since it was read."""

from __future__ import annotations

from dataclasses import replace

from workers.media.labels.values import FrameLabels, Label, already_labelled

# Each group changes as one: a mask belongs to its box.
_FIELDS = (("name",), ("box", "mask", "keyframe"), ("track",), ("crowd", "ignored"))


def merge(
    now: FrameLabels, before: FrameLabels, after: FrameLabels, *, undoes: bool = False
) -> tuple[FrameLabels, int]:
    """`now` with the change from `before` to `after`, and the number of conflicts.

    In a conflict `now` stands, so that nobody replaces what they have not seen.
    """
    if now in (before, after):
        return after, 0
    # Whoever has reviewed the frame since then vouches for all that is on it.
    vouched = now.reviewed and not (before.reviewed or after.reviewed)
    if vouched and undoes:
        return now, 1
    merged, old, new = ({one.id: one for one in frame.labels} for frame in (now, before, after))
    unseen = [label for label in now.labels if label != old.get(label.id)]
    accepted, conflicts = after.accepted - before.accepted, 0
    for number in old.keys() | new.keys():
        present, was, wanted = merged.get(number), old.get(number), new.get(number)
        if wanted in (was, present):
            continue
        if wanted and not was and not present and wanted.origin != "user":
            is_taken = wanted.box in accepted & now.accepted
            if vouched or is_taken or already_labelled([wanted], unseen)[0]:
                accepted -= {wanted.box}
                continue
        if vouched and wanted and wanted.origin == "interpolated":
            continue
        label, clashed = _merged_label(present, was, wanted)
        conflicts += clashed
        merged.pop(number, None)
        merged |= {number: label} if label else {}
    reviewed = now.reviewed if before.reviewed == after.reviewed else after.reviewed
    if reviewed and not now.reviewed and any(label.origin != "user" for label in unseen):
        reviewed, conflicts = False, conflicts + 1  # nobody has looked at those
    accepted |= now.accepted - (before.accepted - after.accepted)
    labels = tuple(merged[number] for number in sorted(merged))
    return FrameLabels(after.key, labels, reviewed, accepted), conflicts


def _merged_label(
    now: Label | None, before: Label | None, after: Label | None
) -> tuple[Label | None, bool]:
    if now == before:
        return after, False
    if now is None or before is None or after is None:
        return now, True
    merged, clashed = now, False
    for names in _FIELDS:
        present, was, wanted = ({n: getattr(one, n) for n in names} for one in (now, before, after))
        if wanted not in (was, present):
            merged = replace(merged, **wanted) if present == was else merged
            clashed |= present != was
    is_by_hand = merged != now and after.origin == "user"
    return replace(merged, origin="user") if is_by_hand else merged, clashed
