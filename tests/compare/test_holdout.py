from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from workers.compare.holdout import apart_from, hold_out, without
from workers.core.frames import FrameRef, FrameSet, Source, count_frames


def footage(name, frames, fps=30, every=1):
    kind, seconds = ("video", frames / fps) if fps else ("frames", 0)
    source = Source(Path("/footage"), name, kind, frames, 64, 48, seconds, name)
    return FrameSet(source, np.arange(0, frames, every))


def refs(sets):
    return {(frames.source.path, int(index)) for frames in sets for index in frames.indices}


shapes = st.tuples(st.integers(1, 900), st.sampled_from([0, 30]), st.sampled_from([1, 7, 400]))


@given(st.lists(shapes, min_size=1, max_size=7), st.sampled_from([0.2, 0.5]), st.integers(1, 2))
def test_the_sides_are_apart_and_neither_is_empty(shapes, share, least):
    sets = [footage(f"s{place}", *shape) for place, shape in enumerate(shapes)]
    split = hold_out(sets, share, least=least)
    assert split.apart == (count_frames(sets) >= 2 * least)
    assert refs(split.held) | refs(split.judged) <= refs(sets)
    if split.apart:
        assert not refs(split.held) & refs(split.judged)
        assert min(count_frames(split.held), count_frames(split.judged)) >= least


def test_one_video_gives_blocks_with_a_guard():
    split = hold_out([footage("a.mp4", 1200)])
    held, judged = split.held[0].indices, split.judged[0].indices
    assert np.abs(held[:, None] - judged).min() > 15
    assert (np.diff(held) > 1).sum() >= 2
    assert len(judged) == 960
    assert "blocks" in split.description


def test_a_used_frame_takes_its_near_copies_with_it():
    clip, photos, other = footage("a.mp4", 100), footage("photos", 3, fps=0), footage("b.mp4", 9)
    used = [FrameRef(clip.source, 90), FrameRef(photos.source, 1), FrameRef(clip.source, 10)]
    left = without([clip, photos, other], used)
    assert [f.indices.tolist() for f in left] == [[*range(26, 75)], [0, 2], [*range(9)]]
    assert without([other], [FrameRef(other.source, 4)]) == ()


def test_many_sources_are_held_out_whole():
    split = hold_out([footage(f"{n}.mp4", 100) for n in range(10)])
    assert [len(frames) for frames in split.held] == [100, 100]
    assert "2.mp4, 7.mp4" in split.description


def test_calibration_comes_from_the_judged_source_if_it_can():
    clip, other, short = footage("a.mp4", 900), footage("b.mp4", 900), footage("c.mp4", 9)
    assert refs(apart_from([clip], [other.source]).held) < refs([clip])
    split = apart_from([short], [short.source, other.source])
    assert (refs(split.judged), refs(split.held)) == (refs([short]), refs([other]))
    split = apart_from([FrameSet(clip.source, np.array([450]))])
    assert refs(split.judged) == {("a.mp4", 450)}
    assert np.abs(split.held[0].indices - 450).min() > 60
