import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.vectors import made_up_source
from workers.core.errors import UsageError
from workers.core.frames import FrameRef, FrameSet
from workers.media.inputs import open_source
from workers.search.export import save_frames, write_hits_csv
from workers.search.hits import Hit, group_moments
from workers.search.queries import Query

VIDEO = made_up_source(1, 1000)  # 2 frames a second


def moments(scores, source=VIDEO, vector=lambda frame: np.ones(1), last=None):
    frames = sorted(scores, key=lambda frame: -scores[frame])
    hits = [Hit(FrameRef(source, f), scores[f], None, None, (last or {}).get(f, f)) for f in frames]
    found = group_moments(hits, [vector(frame) for frame in frames])
    return [(m.best.ref.index, [hit.ref.index for hit in m.hits]) for m in found]


def test_one_event_is_one_moment():
    scores = {10: 0.8, 11: 0.9, 12: 0.88, 13: 0.89, 14: 0.5, 90: 0.95}
    assert moments(scores) == [(90, [90]), (11, [10, 11, 12, 13, 14])]


def test_a_deep_dip_parts_two_events():
    assert [best for best, _ in moments({0: 0.9, 1: 0.3, 2: 0.1, 3: 0.4, 4: 0.8})] == [0, 4]


def test_skipped_duplicates_bridge_a_gap():
    assert len(moments({0: 0.9, 50: 0.8})) == 2
    assert len(moments({0: 0.9, 50: 0.8}, last={0: 49})) == 1


def test_unrelated_photographs_stay_apart():
    folder = replace(VIDEO, kind="frames", duration=0)
    assert len(moments({0: 0.9, 1: 0.8, 2: 0.7}, folder, np.eye(3).__getitem__)) == 3


@given(st.dictionaries(st.integers(0, 60), st.floats(-1, 1)))
def test_every_hit_is_in_one_moment(scores):
    found = moments(scores)
    assert sorted(frame for _, frames in found for frame in frames) == sorted(scores)
    peaks = [scores[best] for best, _ in found]
    assert peaks == sorted(peaks, reverse=True) == [max(map(scores.get, f)) for _, f in found]


def test_names_stay_text_in_csv(tmp_path):
    hit = Hit(FrameRef(replace(VIDEO, path='=1+1,"x".mp4'), 3), -0.25, 1.5, None, 3)
    write_hits_csv(tmp_path / "hits.csv", [hit])
    rows = list(csv.reader((tmp_path / "hits.csv").read_text().splitlines()))
    assert rows[1] == ['\'=1+1,"x".mp4', "3", "", "1.5", "-0.25"]


@pytest.mark.parametrize(
    ("typed", "texts", "not_texts"),
    [
        ('red car -truck -"traffic light"', ("red car",), ("truck", "traffic light")),
        ("t-shirt at -5 degrees - outside", ("t-shirt at -5 degrees - outside",), ()),
        ('-"still typing', (), ("still typing",)),
        ('cat -""', ("cat",), ()),
    ],
)
def test_negative_terms(typed, texts, not_texts):
    query = Query.parse(typed)
    assert (query.texts, query.not_texts) == (texts, not_texts)


@given(st.text('ab -"\n', max_size=30))
def test_any_text_parses_into_terms_that_are_not_blank(typed):
    query = Query.parse(typed)
    assert all(term.strip() for term in (*query.texts, *query.not_texts))


def test_saved_frames_never_replace_the_footage(tmp_path, cli):
    Image.new("RGB", (8, 8)).save(tmp_path / "0.png", dpi=(300, 300))
    before = (tmp_path / "0.png").read_bytes()
    assert "could replace" in cli("frame", tmp_path, 0, "-o", tmp_path, expect=2).err
    with pytest.raises(UsageError, match="could replace"):
        list(save_frames(tmp_path, [FrameSet(open_source(tmp_path), np.arange(1))]))
    assert (tmp_path / "0.png").read_bytes() == before
