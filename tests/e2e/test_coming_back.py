"""What was done in a folder is there at the next start, and nothing late moves the viewer."""

import csv
import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PySide6.QtWidgets import QInputDialog

from guiapp.state.memory import memory_path
from tests.compare.tracing import tiny
from tests.e2e.test_compare import set_up
from tests.e2e.test_search import answer
from tests.support.indexing import ENGINE, noise, run_index
from tests.support.media import write_video
from workers.core.frames import FrameRef
from workers.core.specs import ModelSpec
from workers.media import inputs
from workers.media.bookmarks.searches import load_search
from workers.tasks.segment.clicks import Click
from workers.tasks.segment.mask_files import write_mask

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def footage(tmp_path):
    """One picture is in frames 4-7 and 12-13 of a.mp4."""
    thing, *others = noise(4)
    pictures = [others[0]] * 4 + [thing] * 4 + [others[1]] * 4 + [thing] * 2 + [others[2]] * 6
    write_video(tmp_path / "in" / "a.mp4", pictures, fps=2)
    write_video(tmp_path / "in" / "b.mp4", 20)
    return tmp_path / "in"


def restart(start_app, app):
    app.window.close()
    app = start_app()
    app.wait_for_frame()
    app.wait(lambda: not app.selection.scanning)
    return app


def searching(app, folder):
    run_index(folder)
    app.selection.set_engine(ENGINE)
    panel = app.open(folder).panel("search")
    app.wait(lambda: app.workspace.index.status)
    return panel


def spans(panel):
    return sorted((moment.start, moment.end) for moment in panel.results.collection.moments)


def test_each_source_keeps_its_position_and_range(start_app, footage, tmp_path):
    app = start_app().open(footage)
    for path, index, span in (("a.mp4", 7, (2, 9)), ("b.mp4", 13, (11, 15))):
        app.go(path, index)
        assert app.selection.range is None
        app.selection.set_range(span)

    def place(*keys):
        app.keys(*keys)
        return app.selection.source.path, app.selection.position.index, app.selection.range

    assert place("Ctrl+Up") == ("a.mp4", 7, (2, 9))
    app = restart(start_app, app)
    assert [place(), place("Ctrl+Down")] == [("a.mp4", 7, (2, 9)), ("b.mp4", 13, (11, 15))]
    app.workspace.open_folder(None)
    write_video(footage / "a.mp4", 30)
    app.open(footage)
    assert [place(), place("Ctrl+Up")] == [("b.mp4", 13, (11, 15)), ("a.mp4", 7, None)]


def test_a_search_is_cut_off_kept_and_brought_back(
    start_app, footage, tmp_path, answer_dialog, monkeypatch
):
    app = start_app()
    panel = searching(app, footage)
    results, slider = panel.results, panel.results.cutoff.slider
    panel.search_only("a.mp4")
    app.go("a.mp4", 5)
    answer(app, panel, lambda: app.keys("F"))
    answer(app, panel, lambda: slider.setValue(slider.minimum()))
    assert spans(panel) == [(0, 19)]
    answer(app, panel, lambda: slider.setValue(990))
    assert spans(panel) == [(4, 7), (12, 13)]
    assert sorted((r.start, r.end) for r in app.selection.scope("hits").ranges) == spans(panel)

    answer_dialog(tmp_path / "clips")
    results.export_clips()
    assert app.wait_for_jobs().state == "done"
    rows = csv.DictReader((tmp_path / "clips" / "clips.csv").read_text().splitlines())
    assert sorted((int(row["start"]), int(row["end"])) for row in rows) == spans(panel)
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("things", True))
    panel.save_search()
    app.wait(lambda: len(app.workspace.bookmarks.all) == 2)

    app.click_item(results.grid, 0)
    app.keys("Del", "Esc", "Esc")
    hits, left = app.selection.hits, spans(panel)
    assert len(hits) == 1
    position = app.go("b.mp4", 3).ref
    app.panel("tensor")
    app = restart(start_app, app)
    assert app.wait(lambda: app.selection.hits) == hits and app.selection.position == position
    panel = app.panel("search")
    assert (spans(panel), panel.only, panel.results.cutoff.chosen) == (left, "a.mp4", 0.99)

    app.keys("Shift+Esc")
    assert not (panel.has_query or app.selection.hits)
    answer(app, panel, lambda: panel.open_saved(load_search("things")))
    assert spans(panel) == [(4, 7), (12, 13)]


def test_no_match_is_said_and_a_late_answer_moves_nothing(app, footage):
    panel, field = searching(app, footage), app.workspace.search_field

    def ask():
        app.type("a car", field)
        app.keys("Return")
        app.workspace.show(FrameRef(app.selection.source_at("b.mp4"), 19))

    hits = answer(app, panel, ask)
    assert hits[0].ref != app.selection.position and app.selection.position.index == 19
    app.keys("Esc")
    assert field.text() == "a car" and not field.hasFocus() and app.selection.hits
    slider = panel.results.cutoff.slider
    assert answer(app, panel, lambda: slider.setValue(slider.maximum())) == []
    assert panel.results.empty.title.text() == "No match" and app.selection.hits == ()
    assert answer(app, panel, lambda: app.click(panel.results.cutoff.reset)) == hits


def test_a_file_that_opens_late_does_not_replace_the_frame(app, footage, tmp_path, monkeypatch):
    held, resolve = threading.Event(), inputs.resolve_input
    monkeypatch.setattr(inputs, "resolve_input", lambda path: held.wait(30) and resolve(path))
    app.open(footage).drop(write_video(tmp_path / "other.mp4", 3))
    ref = app.go("b.mp4", 2).ref
    held.set()
    app.wait(lambda: not app.workspace._worker.busy)
    assert app.selection.position == ref


def test_clicks_and_ground_truth_come_back(start_app, footage, tmp_path):
    write_mask(mask := tmp_path / "mask.png", np.ones((32, 48), np.uint8), None)
    (labels := tmp_path / "labels.csv").write_text("file,label\na.png,cat\n")
    app = start_app().open(footage)
    ref, segment = app.go("a.mp4", 6).ref, app.window.panel("segment")
    segment.click_bar.set_armed(True)
    app.click_frame(10, 20)
    segment.truth.load(mask)
    app.window.panel("classify").truth.load(labels)
    ((_, click),) = segment.click_bar.clicks
    app.go("b.mp4", 2)

    shutil.move(footage / "a.mp4", tmp_path / "away.mp4")
    app = restart(start_app, app)
    assert app.wait(lambda: app.window.panel("classify").truth.truth).path == labels
    app.window.close()
    shutil.move(tmp_path / "away.mp4", footage / "renamed.mp4")
    app = restart(start_app, app)
    segment = app.window.panel("segment")
    moved = FrameRef(app.selection.source_at("renamed.mp4"), ref.index)
    assert app.wait(lambda: segment.click_bar.clicks) == ((moved, click),)
    app.wait(lambda: segment.truth.truth)
    frames = app.selection.frame, app.go("renamed.mp4", 6)
    assert [segment.truth.truth.mask_for(f, None) is not None for f in frames] == [False, True]

    app.open(tmp_path / "in" / "..")
    assert segment.click_bar.clicks == () and segment.truth.truth is None


def test_a_trace_and_a_comparison_come_back(start_app, tmp_path):
    card = tiny.network(tmp_path, pixels=300)
    app = start_app().open(tmp_path / "frames")
    panel = set_up(app, ModelSpec("tensor", str(card)), f"onnxruntime={tiny.by_onnx_runtime(card)}")
    app.go(".", 2)
    app.keys("Ctrl+Shift+R")  # before any sweep, so no comparison holds it
    assert app.wait_for_jobs().state == "done"
    causes = panel.layers.causes.toPlainText()
    app.keys("Ctrl+R")
    position = app.go(".", 1).ref
    assert app.wait_for_jobs().state == "done"
    folder = app.wait(lambda: panel.state.results).comparison.entry.folder
    app.wait(lambda: app.workspace.jobs.all[-1].summary)
    assert panel.layers.isVisible()  # the user went on looking at frames

    app = restart(start_app, app)
    panel = app.panel("compare")
    assert app.wait(lambda: panel.state.results).comparison.entry.folder == folder
    assert panel.layers.isVisible() and panel.layers.causes.toPlainText() == causes
    assert app.selection.position == position and not app.workspace.jobs.all
    panel.layers.inspect()
    assert app.wait_for_jobs().state == "done"


def test_the_first_version_of_a_folders_state_opens(start_app, tmp_path):
    folder = shutil.copytree(SAMPLES / "bookmarks-v1" / "footage", tmp_path / "footage")
    shutil.copytree(SAMPLES / "folder-v1", memory_path(folder).parent)
    app = start_app().open(folder)
    assert (app.selection.position.index, app.selection.range) == (3, (1, 4))
    panel, segment = app.window.panel("search"), app.window.panel("segment")
    (example,) = app.wait(lambda: panel.examples.examples)
    assert (example.wanted, example.pixels.shape) == (False, (4, 6, 3))
    assert (app.workspace.search_field.text(), panel.only) == ("a van -red", "a.mp4")
    assert panel.results.cutoff.chosen == 0.05
    assert panel.results.collection.left_out == {"a.mp4": [[0, 2]]}
    clicks = app.wait(lambda: segment.click_bar.clicks)
    assert clicks == ((FrameRef(app.selection.source, 2), Click(10.5, 8, False)),)
    assert app.workspace.centre.shows_grid and app.window.grid.name == "photographs"


@pytest.mark.parametrize(
    ("text", "message"), [("{oops", "damaged"), ('{"version": 9}', "Upgrade Framescope")]
)
def test_an_unusable_state_is_named_and_kept(start_app, footage, text, message):
    (path := memory_path(footage)).parent.mkdir(parents=True)
    path.write_text(text)
    app = start_app().open(footage)
    assert message in app.workspace.centre.banner.text()
    app.go("b.mp4", 2)
    app.window.close()
    assert text in [file.read_text() for file in path.parent.glob("state.json*")]


def test_a_state_of_the_wrong_shape_does_no_harm(start_app, footage):
    values = {key: {"x": 1} for key in ("search", "clicks", "grid", "compare", "segment truth")}
    values["sources"] = {"a.mp4": {"frame": 10**9, "range": [3]}, "b.mp4": 7}
    (path := memory_path(footage)).parent.mkdir(parents=True)
    path.write_text(json.dumps({"version": 1, "values": values}))
    app = start_app().open(footage)
    assert all(map(app.window.panel, ("search", "segment", "compare")))
    app.pause(0.05)
    assert (app.selection.position.index, app.selection.range) == (19, None)
