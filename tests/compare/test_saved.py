"""The stored form of a comparison."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import REPOSITORY
from workers.compare import saved
from workers.compare.gate import Gate
from workers.compare.over_time import follow
from workers.compare.plan import Plan
from workers.compare.report import write_report
from workers.compare.summary import failures, summarise, summary_json, worst_frames
from workers.core.errors import NewerFormatError, StorageError
from workers.core.frames import FrameSet
from workers.media.listing import listing_of

SAMPLE = REPOSITORY / "tests" / "samples" / "comparison-v1"


@pytest.fixture
def folder():
    return shutil.copytree(SAMPLE, saved.comparisons_dir() / "sample")


def test_version_1_opens(folder, tmp_path):
    found = saved.open_comparison(folder)
    _, other = summarise(found)
    assert found.entry.finished and other.label == "onnxruntime:fp32=wrong.onnx"
    assert (other.frames["judged"], worst_frames(found, 1)[0]) == (3, 1)
    assert found.result(1, 1).classes.shape == (48, 64)
    assert other.state.actual.runtime == "onnxruntime"
    assert "No picture" in write_report(found, tmp_path).read_text()


def test_version_2_opens():
    found = saved.open_comparison(
        shutil.copytree(SAMPLE.with_name("comparison-v2"), saved.comparisons_dir() / "sample")
    )
    assert (found.entry.finished, found.unread[:, 1].tolist()) == (True, [False, False, True])
    assert (worst_frames(found, 1).tolist(), found.badness[1, 1]) == ([2, 1, 0], 1)
    assert failures(found, Gate())[-1].startswith("Skipped bad.mp4")
    assert listing_of(found.plan.sources[0]).names == [f"frame_{n}.png" for n in range(3)]


def test_version_3_opens():
    found = saved.open_comparison(
        shutil.copytree(SAMPLE.with_name("comparison-v3"), saved.comparisons_dir() / "sample")
    )
    (event,) = follow(found, 1).events
    assert (event.title, event.stretch) == ("car 1 flickers on B", "#3")
    (change,) = found.changes[1].objects
    assert (change.sample, change.verdict, change.after.text) == (3, "worse", "missed")


@pytest.mark.parametrize("name", [saved.PLAN, saved.STATE])
def test_a_newer_version_is_refused_and_left_alone(folder, name):
    newer = json.dumps({"version": saved.FORMAT_VERSION + 1})
    (folder / name).write_text(newer)
    for use in (saved.open_comparison, saved.delete_comparison):
        with pytest.raises(NewerFormatError):
            use(folder)
    assert saved.list_entries() == [] and (folder / name).read_text() == newer


@pytest.mark.parametrize("damage", ["{", '{"version": 1, "engines": [7], "finished": true}'])
def test_damage_is_set_aside(folder, damage):
    (folder / saved.STATE).write_text(damage)
    found = saved.open_comparison(folder)
    assert not found.entry.finished and found.status.all()
    (folder / saved.PLAN).write_text(damage)
    with pytest.raises(StorageError, match="sample"):
        saved.open_comparison(folder)
    assert [path.read_text() for path in folder.glob("*.damaged-*")] == [damage] * 2


ODD = st.sampled_from([None, -1, 2.5, 1e40, float("nan"), "x", [], {}, [None], {"a": [1, 0]}, True])


@given(st.data())
def test_a_damaged_journal_never_gives_a_wrong_kind_of_figure(tmp_path_factory, drawn):
    lines = [json.loads(line) for line in (SAMPLE / saved.JOURNAL).read_text().splitlines()]
    place = drawn.draw(st.sampled_from([lines[1], *lines[1]["engines"]]))
    place[drawn.draw(st.sampled_from(sorted(place)))] = drawn.draw(ODD)
    text = "\n".join(map(json.dumps, lines))
    scratch = tmp_path_factory.mktemp("journal")
    (scratch / saved.JOURNAL).write_text(text[: len(text) - drawn.draw(st.integers(0, 40))])
    found = saved.Comparison(replace(saved.open_entry(SAMPLE), folder=scratch))
    assert found.status[0].all()
    json.dumps(summary_json(found, Gate(0.5)), allow_nan=False)


@given(st.sets(st.integers(0, 60), min_size=2))
def test_a_plan_keeps_its_frames(indices):
    plan = saved.open_entry(SAMPLE).plan
    source = replace(plan.sets[0].source, frames=61, root=Path("/footage \udcff"))
    plan = replace(plan, task="match", sets=(FrameSet(source, np.array(sorted(indices))),) * 2)
    again = Plan.from_json(json.loads(json.dumps(plan.to_json())))
    assert (again.key(), again.contenders) == (plan.key(), plan.contenders)
    pairs = [[ref.index for ref in again.refs(number)] for number in range(len(again))]
    assert pairs == [sorted(indices)[n : n + 2] for n in range(len(indices) - 1)] * 2
