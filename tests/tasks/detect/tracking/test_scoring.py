from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.detections import detections, frame
from workers.core.errors import InputError
from workers.core.frames import FrameRef
from workers.media.annotations.sequences import Sequence
from workers.media.annotations.truth import Annotation, GroundTruth, LabelledImage
from workers.tasks.detect.tracking.scoring import score_tracks
from workers.tasks.detect.tracking.sources import track_sources
from workers.tasks.detect.tracking.tracker import TrackerSettings

LEFT, RIGHT = (0, 0, 40, 40), (100, 0, 140, 40)
SOURCE = replace(frame(None).ref.source, frames=4, duration=0.4)


def scored(*annotations, names=("cat", "dog"), format="CVAT", classes=None):
    """A cat on the left and a dog on the right, on four frames, of which three are labelled."""
    found = detections((LEFT, 0.9, "cat"), (RIGHT, 0.9, "dog"))
    frames = [(replace(frame(None, index=n), ref=FrameRef(SOURCE, n)), found) for n in range(4)]
    images = [LabelledImage(n, f"clip#{n}", None, list(annotations)) for n in range(3)]
    sequences = [Sequence("clip", {n: n for n in range(3)}, 0)]
    truth = GroundTruth(
        Path("t"), dict(enumerate(names)), images, format=format, sequences=sequences
    )
    results = track_sources({SOURCE: frames}, TrackerSettings(classes=classes))
    outcome = score_tracks(results, truth, classes)
    assert outcome.scores.frames == 3
    return outcome.scores.false_positives, outcome.scores.false_negatives, " ".join(outcome.notes)


CAT = Annotation(0, LEFT, track_id=7)


def test_a_pair_has_one_class():
    assert scored(CAT, Annotation(1, RIGHT, track_id=0)) == (0, 0, "")
    assert scored(CAT, Annotation(0, RIGHT, track_id=0)) == (3, 3, "")
    assert scored(CAT, Annotation(1, (50, 50, 60, 60), track_id=0), classes=("cat",)) == (0, 0, "")


def test_what_is_not_scored_is_no_fault_and_is_named():
    assert scored(CAT, Annotation(1, RIGHT, ignored=True)) == (0, 0, "")
    assert scored(CAT, Annotation(1, (90, 0, 200, 100), crowd=True)) == (0, 0, "")
    assert scored(CAT, Annotation(1, RIGHT)) == (0, 0, "Not scored: 3 labels of no track.")
    *errors, notes = scored(CAT, Annotation(1, RIGHT, track_id=1), names=("cat", "fox"))
    assert errors == [0, 0] and "tracks of dog" in notes and "model lacks them: fox" in notes


def test_mot_with_no_class_names_scores_every_track():
    *errors, notes = scored(CAT, names=("pedestrian",), format="MOT")
    assert errors == [3, 0] and "cat, dog" in notes
    assert scored(CAT, names=("pedestrian",), format="MOT", classes=("cat",)) == (0, 0, "")


def test_labels_that_cannot_score_tracks_are_refused():
    with pytest.raises(InputError, match="no track ids"):
        scored(Annotation(0, LEFT))
    with pytest.raises(InputError, match="one track two boxes"):
        scored(CAT, Annotation(0, RIGHT, track_id=7))
    with pytest.raises(InputError, match="no track of these classes"):
        scored(CAT, classes=("dog",))
