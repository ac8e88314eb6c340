"""Puts labels in the store, and reads them back."""

import numpy as np

from workers.core.run_lengths import RunLengths
from workers.media.inputs import parse_frame
from workers.media.labels import edits, store
from workers.media.labels.finding import read_source
from workers.media.labels.values import new_label

BOX = (10, 20, 50, 60)


def stored(frame):
    """`frame` is as commands take it."""
    ref = parse_frame(str(frame))
    return read_source(ref.source).at(ref.index)


def put(frame, *objects, reviewed=True):
    """Each object is a class name, or a `Label`."""
    before = stored(frame)
    new = [new_label(one, BOX) if isinstance(one, str) else one for one in objects]
    after = edits.with_labels(before, [*before.labels, *new])
    steps = edits.Edit.of("", [(before, after)]), edits.review([after], reviewed)
    assert store.apply(edits.Edit.joined("", steps)) == 0


def names_on(frame):
    return sorted(label.name for label in stored(frame).labels)


def filled(box, size=(96, 64)):
    inside = np.zeros(size[::-1], bool)
    inside[box[1] : box[3], box[0] : box[2]] = True
    return RunLengths.from_pixels(inside)
