"""Open, index, type, click a hit, and see that frame."""

import csv
import os
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
from PIL import Image
from PySide6.QtWidgets import QMessageBox

from guiapp.panels.search.session import CURVE
from tests.support import REPOSITORY
from tests.support.media import number_of, numbered, write_images, write_video
from tests.support.siglip import tiny_siglip_spec
from workers.core.specs import EngineSpec
from workers.media.images import read_image

HEAVY = "torch transformers onnx onnxruntime openvino tensorrt cv2 kornia diffusers skimage"
SESSION = f"""
import sys
from pathlib import Path
from PySide6.QtWidgets import QApplication
from guiapp import registry
from guiapp.shell.application import open_window
from tests.e2e.driver import Driver
from workers.core.specs import EngineSpec, ModelSpec

qt = QApplication([])
app = Driver(open_window()).open(Path(sys.argv[1]))
app.selection.set_engine(EngineSpec("onnxruntime"))
app.workspace.use_model(ModelSpec("embed", sys.argv[2]))
panel = app.panel("search")
panel.indexing.index()
app.type("a car", app.workspace.search_field)
app.wait(lambda: panel.session.found)
app.workspace.open_folder(None)  # or the live panels would load their full-size models
for entry in registry.PANELS:
    app.panel(entry.name)
app.window.close()
print(sorted(set({HEAVY!r}.split()) & set(sys.modules)))
"""


@pytest.fixture
def footage(tmp_path):
    write_video(tmp_path / "footage" / "clip.mp4", 60)
    write_images(tmp_path / "footage" / "=stills", map(numbered, range(200, 204)))
    return tmp_path / "footage"


def prepare(app, folder):
    app.open(folder).selection.set_engine(EngineSpec("onnxruntime"))
    app.workspace.use_model(tiny_siglip_spec())
    return app.panel("search")


def index(app, panel):
    app.click(panel.indexing.start)
    job = app.wait_for_jobs()
    assert job.state == "done", job.error
    app.wait(lambda: set(states(app).values()) - {"Offline"} == {"Indexed"})
    return job


def states(app):
    model = app.window.panel("library").model
    return {row.path: model.state(row)[0] for row in model.rows}


def answer(app, panel, ask):
    """The hits after `ask()`."""
    before = panel.session.found
    ask()
    app.wait(lambda: panel.banner.text() or panel.session.found not in (None, before))
    app.wait(lambda: not panel.session.busy)
    assert not panel.banner.text()
    return panel.results.hits


def search(app, panel, text):
    def ask():
        app.keys("Ctrl+K")
        app.type(text)
        app.keys("Return")

    return answer(app, panel, ask)


def test_open_index_type_click_and_export(app, footage, tmp_path, answer_dialog):
    before = {file: file.stat().st_mtime_ns for file in footage.rglob("*")}
    panel = prepare(app, footage)
    assert "not indexed" in panel.empty.title.text()
    assert "16 of 16 frames embedded · onnxruntime fp32" in index(app, panel).summary
    assert not app.workspace.status.engine.text()  # it names only what made the shown results

    moments = search(app, panel, "a <b>red</b> car")
    assert app.wait_for_frame().ref == moments[0].ref
    app.click(panel.results.grouped)
    hits = panel.results.hits
    assert len(hits) == 16 >= len(moments) and app.selection.hits == tuple(h.ref for h in hits)
    at, hit = [(n, hit) for n, hit in enumerate(hits) if hit.file is None][3]
    app.click_item(panel.results.grid, at)
    assert app.wait_for_frame().ref == hit.ref
    assert number_of(app.workspace.view.pixels) == hit.ref.index
    curve = app.wait(lambda: app.workspace.timeline.curves.get(CURVE))
    assert curve.nearest(hit.ref.index) == pytest.approx((hit.ref.index, hit.score), abs=1e-3)
    app.panel("tensor")
    assert not (app.workspace.timeline.curves or app.workspace.status.engine.text())
    app.panel("search")
    app.wait(lambda: CURVE in app.workspace.timeline.curves)
    assert "onnxruntime fp32" in app.workspace.status.engine.text()
    assert curve.limits[1] == pytest.approx(hits[0].score, abs=1e-3)
    app.keys("N")
    assert app.wait_for_frame().ref == hits[at + 1].ref

    answer_dialog(tmp_path / "hits.csv")
    app.keys("Ctrl+E")
    app.wait_for_jobs()
    rows = list(csv.DictReader((tmp_path / "hits.csv").read_text().splitlines()))
    assert [int(row["index"]) for row in rows] == [hit.ref.index for hit in hits]
    assert {row["source"] for row in rows} == {"clip.mp4", "'=stills"}
    answer_dialog(tmp_path / "images")
    app.keys("Ctrl+Shift+E")
    app.wait_for_jobs()
    assert number_of(read_image(sorted((tmp_path / "images").iterdir())[at])) == hit.ref.index

    against = search(app, panel, "a <b>red</b> car -truck")
    assert [hit.score for hit in against] != [hit.score for hit in hits]
    app.keys("Esc")
    assert app.selection.hits
    app.keys("Shift+Esc")
    assert app.selection.hits == () and not app.workspace.timeline.curves
    assert before == {file: file.stat().st_mtime_ns for file in footage.rglob("*")}


def test_search_by_frame_region_and_file(app, footage, tmp_path):
    part = numbered(203)[8:56, 24:72]
    write_images(footage / "crops", [part])
    panel = prepare(app, footage)
    index(app, panel)
    ref = app.go("clip.mp4", 35).ref
    assert answer(app, panel, lambda: app.keys("F"))[0].ref == ref

    app.go("=stills", 3)
    app.keys("R")
    hits = answer(app, panel, lambda: app.drag_frame((24.5, 8.5), (71.5, 55.5)))
    assert np.array_equal(panel.examples.examples[0].pixels, part)
    assert hits[0].ref.source.path == "crops" and not app.workspace.view.drawing

    Image.fromarray(numbered(201)).save(tmp_path / "query.png")
    best = answer(app, panel, lambda: app.drop(tmp_path / "query.png", panel))[0]
    assert best.file == "=stills/frame_1.png"
    (tmp_path / "bad.png").write_bytes(b"no picture")
    app.drop(tmp_path / "bad.png", panel)
    assert "bad.png" in app.wait(panel.banner.text)


def test_the_picture_holds_still_while_a_region_is_drawn(app, footage):
    source = app.open(footage).go("=stills", 3).ref.source
    view, regions = app.workspace.view, []
    view.region_drawn.connect(regions.append)
    view.draw_region()
    height = view.height()

    def plot():
        app.workspace.timeline.set_curve("late", source, [0, 1], [0, 1])
        app.wait(lambda: view.height() < height)

    app.drag_frame((24.5, 8.5), (71.5, 40.5), midway=plot)
    assert regions == [(24, 8, 72, 41)]
    assert view.box.height() == pytest.approx(view.height(), abs=2)

    height = view.height()
    app.go("clip.mp4")
    assert view.height() == height and not app.workspace.timeline.curves


def test_a_crashed_engine_is_reported_and_restarts(app, footage):
    panel = prepare(app, footage)
    others = set(psutil.Process().children())
    index(app, panel)
    search(app, panel, "a car")
    (engine,) = set(psutil.Process().children()) - others
    engine.suspend()
    app.keys("Ctrl+K")
    app.type("a bus")
    app.wait(lambda: panel.session.busy)
    app.go("clip.mp4", 9)  # the window lives while its engine hangs
    engine.kill()
    app.wait(panel.banner.text)
    assert panel.banner.button.text() == "Restart engine" and app.selection.hits == ()
    assert answer(app, panel, lambda: app.click(panel.banner.button))


def test_missing_and_changed_sources_give_no_hits(app, footage, tmp_path, monkeypatch):
    panel = prepare(app, footage)
    index(app, panel)
    search(app, panel, "a car")
    shutil.move(footage / "=stills", tmp_path / "away")
    app.keys("F5")
    app.wait(lambda: states(app) == {"clip.mp4": "Indexed", "=stills": "Offline"})
    assert {ref.source.path for ref in app.selection.hits} == {"clip.mp4"}
    os.replace(write_video(tmp_path / "new.mp4", 25), footage / "clip.mp4")
    app.keys("F5")
    app.wait(lambda: states(app)["clip.mp4"] == "Changed since indexed")
    assert app.selection.hits == ()
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Yes)
    app.click(panel.indexing.show_options)
    app.click(panel.indexing.prune_button)
    assert "pruned" in app.wait_for_jobs().summary
    app.wait(lambda: states(app) == {"clip.mp4": "Indexed"} and app.selection.hits)


@pytest.mark.parametrize("leave", ["cancel", "open", "quit"])
def test_search_while_indexing_and_leave(start_app, tmp_path, footage, leave):
    long = tmp_path / "long"
    write_images(long / "images", 1)
    for number in range(1, 6000):
        os.link(long / "images" / "frame_0.png", long / "images" / f"frame_{number}.png")
    app = start_app()
    panel = prepare(app, long)
    panel.indexing.keep_duplicates.setChecked(True)
    app.click(panel.indexing.start)
    app.wait(lambda: app.workspace.index.status and app.workspace.index.status.frames)
    if leave == "cancel":
        app.click(panel.indexing.progress.cancel)
        assert app.wait_for_jobs().state == "cancelled"
        assert search(app, panel, "a car")
    elif leave == "open":
        app.open(footage)
        assert app.wait_for_jobs().state == "cancelled"
        app.open(long)
    else:
        app.window.close()
        app = start_app()
    app.wait(lambda: "% indexed" in states(app).get("images", ""))


def test_the_windows_process_imports_no_model_library(footage):
    command = [sys.executable, "-c", SESSION, footage, tiny_siglip_spec().name]
    done = subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY, timeout=600)
    assert (done.returncode, done.stdout.strip()) == (0, "[]"), done.stderr


def test_the_demo_indexes_and_searches_shipped_photographs(app):
    app.selection.set_engine(EngineSpec("onnxruntime"))
    app.workspace.use_model(tiny_siglip_spec())
    app.click(app.window.welcome.demo)
    app.wait(lambda: app.selection.hits)
    assert app.selection.sources[0].frames >= 12
    app.wait(lambda: app.selection.frame and app.selection.frame.ref == app.selection.hits[0])


@pytest.mark.verify
def test_the_demo_finds_what_is_typed(start_app):
    app = start_app(demo=True)
    panel = app.panel("search")
    app.wait(lambda: app.selection.hits, 800)
    app.wait_for_jobs()
    assert panel.results.hits[0].file == "chelsea.png"
    for text, file in (("a rocket", "rocket.jpg"), ("a cup of coffee", "coffee.png")):
        assert search(app, panel, text)[0].file == file
        assert app.wait_for_frame().file == file
