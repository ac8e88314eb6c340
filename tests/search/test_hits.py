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
from workers.search.hits import Hit
from workers.search.queries import Query

VIDEO = made_up_source(1, 1000)  # 2 frames a second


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
