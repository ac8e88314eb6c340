from dataclasses import dataclass, field, replace

import numpy as np

from tests.support.detections import detections
from tests.support.indexing import noise, run_index, stored
from tests.support.media import write_images, write_video
from tests.support.own_labels import put
from workers.core.frames import FrameRef, Sampling
from workers.core.specs import ModelSpec
from workers.media.inputs import read_frames, resolve_input
from workers.search.known_frames import KnownFrames
from workers.tasks.detect.mistakes.spreading import spread
from workers.tasks.detect.mistakes.suggestions import suggest

BOX = [10, 10, 40, 40]


@dataclass
class Known:
    embedded: dict = field(default_factory=dict)  # by frame index

    def agreement(self, sources):
        return {}

    def vectors(self, refs):
        rows = [self.embedded.get(ref.index, (0, 0, 0)) for ref in refs]
        return np.array(rows, np.float32).reshape(-1, 3)


def run(path, boxes_at):
    frames = read_frames(resolve_input(path)[0])
    return [(frame, detections(*boxes_at(frame.ref.index))) for frame in frames]


def reasons(found):
    return {one.frame.ref.index: one.reason for one in found.frames}


def test_each_signal_finds_its_frame_and_says_why(tmp_path):
    def boxes_at(index):
        steady = {10: [(BOX, 0.95, "dog")], 20: []}.get(index, [(BOX, 0.95, "cat")])
        other = {30: 0.9, 40: 0.45}.get(index)
        return steady + ([([60, 10, 90, 40], other, "dog")] if other else [])

    seen = run(write_video(tmp_path / "clip.mp4", 60), boxes_at)
    agreed = {frame.ref: 0.5 if frame.ref.index == 50 else 1 for frame, _ in seen[30:]}
    found = suggest(seen, 0.5, 20, Known(), agreed)
    assert reasons(found) == {
        10: "One object is dog 0.95 here, and mostly cat.",
        20: "Loses cat here, and finds it again.",
        30: "Sees dog 0.90 for only 1 frame.",
        40: "Unsure of dog 0.45.",
        50: "The engines' agreement is 0.50.",
    }
    assert found.signals == {"confidence": 60, "flicker": 60, "disagreement": 30}
    assert "(on 30 of 60 frames)" in found.remarks[0] and "not indexed" in found.remarks[1]
    sparse = suggest(seen[::10], 0.5, 20, Known())
    assert [*reasons(sparse)] == [40] and "flickering tracks, which need" in sparse.remarks[1]


def test_photographs_are_not_tracked_and_reviewed_ones_are_left_out(tmp_path):
    write_images(tmp_path / "in", 6)
    seen = run(tmp_path / "in", lambda n: [(BOX, (0.5, 0.99, 0.55)[n % 3], ("cat", "dog")[n % 2])])
    put(tmp_path / "in" / "frame_3.png", "cat")
    found = suggest(seen, 0.5, 20, Known())
    assert (sorted(reasons(found)), found.reviewed, found.signals["flicker"]) == ([0, 2, 5], 1, 0)


def test_embeddings_keep_look_alikes_from_filling_the_list(tmp_path):
    write_images(tmp_path / "in", 8)
    seen = run(tmp_path / "in", lambda n: [(BOX, 0.5 + 0.02 * n, "cat")])
    scenes = np.eye(3)[[0, 0, 0, 0, 0, 1, 1, 2]]
    found = suggest(seen, 0.5, 5, Known(dict(enumerate(scenes))))
    assert [*reasons(found)] == [0, 5, 7] and "Spread out by their embeddings." in found.remarks
    put(tmp_path / "in" / "frame_6.png", "cat")  # that scene is now labelled
    assert [*reasons(suggest(seen, 0.5, 5, Known(dict(enumerate(scenes)))))] == [0, 7]


def test_with_no_index_picks_are_apart_in_time(tmp_path):
    source = resolve_input(write_video(tmp_path / "clip.mp4", 4))[0][0].source
    source = replace(source, frames=1000, duration=100)
    for seed in range(10):
        weights = np.random.default_rng(seed).uniform(0.5, 1, 1000)
        refs = [FrameRef(source, index) for index in range(1000)]
        picked = spread(refs, weights.tolist(), np.zeros((1000, 0), np.float32), 10)
        assert len(picked) == 10 and picked[0] == weights.argmax()
        assert np.diff(sorted(picked)).min() >= 25


def test_a_videos_frame_takes_the_nearest_embedding(tmp_path):
    write_video(tmp_path / "in" / "clip.mp4", noise(12), size=(48, 32))
    run_index(tmp_path / "in", sampling=Sampling(every=5))
    write_video(tmp_path / "in" / "new.mp4", 3)
    clip, new = (frames.source for frames in resolve_input(tmp_path / "in")[0])
    refs = [FrameRef(clip, 9), FrameRef(new, 0), FrameRef(clip, 2), FrameRef(clip, 3)]
    found = KnownFrames(ModelSpec("detect", "any")).vectors(refs)
    frames, vectors = stored(tmp_path / "in")["clip.mp4"]
    assert frames == [0, 5, 10] and not found[1].any()
    np.testing.assert_array_equal(found[[0, 2, 3]], vectors[[2, 0, 1]])
