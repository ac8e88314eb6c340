import random
from collections import Counter

from guiapp.panels.label.overview import Tally
from tests.support.media import write_video
from workers.media.inputs import open_source
from workers.media.labels import edits
from workers.media.labels.finding import SourceLabels
from workers.media.labels.values import new_label


def test_counting_only_the_changes_gives_the_count_of_the_whole(tmp_path):
    labels = SourceLabels(open_source(write_video(tmp_path / "clip.mp4", 12)))
    chance, tally = random.Random(0), Tally(labels.source)
    for _ in range(300):
        frame, track, name = (
            labels.at(chance.randrange(12)),
            chance.randint(1, 3),
            chance.choice("ab"),
        )
        free = all(label.track != track for label in frame.labels)
        add = edits.add(frame, new_label(name, (0, 0, 5, 5), track=track if free else None))
        others = (
            edits.review([frame], not frame.reviewed),
            edits.clear([frame]),
            edits.relabel_track(labels.frames(), track, name),
            edits.delete_track(labels.frames(), track),
        )
        labels = labels.after(chance.choice((add, add, add, *others)))
        census = tally.census(labels)
        placed = [(at, label) for at in labels.indices for label in labels.at(at).labels]
        assert (census.frames, census.reviewed) == (labels.indices, len(labels.reviewed))
        assert census.classes == Counter(label.name for _, label in placed)
        for number, own in census.tracks.items():
            covered = [at for first, last in own.spans for at in range(first, last + 1)]
            assert covered == [at for at, label in placed if label.track == number]
