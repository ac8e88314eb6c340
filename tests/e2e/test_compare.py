"""The Compare panel, in the real window."""

import re
import sys

import numpy as np
import onnx
import pytest
from PySide6.QtCore import Qt

from guiapp.canvas.boxes import BoxesItem
from guiapp.canvas.masks import MaskLayer
from guiapp.canvas.matches import MatchLines
from guiapp.panels.compare.charts import clearest_elision
from tests.e2e.steps import lay_out
from tests.support.comparing import colour_card, colour_folder, colour_frames, spoil_dark_frames
from tests.support.media import write_video
from workers.compare.live import Compared
from workers.compare.plan import Contender, Plan
from workers.compare.scene import make_scene
from workers.core.overlays import CHANGE_COLOURS
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.evaluator import Outcome
from workers.tasks.detect.result import Detections
from workers.tasks.match.result import Matches

DARK = [*range(20, 30)]


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    return colour_card(tmp_path_factory.mktemp("colours"))


def set_up(app, model, other):
    panel = app.panel("compare")
    panel.use_model(model)
    panel.form.rows[1].picker.set_engine(EngineSpec.parse(other))
    return panel


def scene_of(app, panel):
    viewer = panel.frame.viewer
    app.wait(lambda: viewer.scene and viewer.scene.compared.frames[0].ref == app.selection.position)
    app.wait(lambda: not panel.frame.worker.busy)  # a later reply would redraw it under the test
    return viewer.scene


def shown(view, kind):
    return [i for i in view.scene().items() if isinstance(i, kind) and i.isVisible()]


def colour_at(view, x, y):
    return view.viewport().grab().toImage().pixelColor(view.to_widget(x, y).toPoint()).name()


def test_sweep_look_report_and_reopen(start_app, card, tmp_path, answer_dialog):
    write_video(tmp_path / "footage" / "clip.mp4", colour_frames(40, DARK))
    wrong = spoil_dark_frames(card.with_name("colours.onnx"), tmp_path / "wrong.onnx")
    app = start_app().open(tmp_path / "footage")
    panel = set_up(app, ModelSpec("segment", str(card)), f"onnxruntime={wrong}")
    panel.scopes.samplings.setCurrentIndex(0)
    app.click(panel.run)
    assert app.wait_for_jobs().state == "done"
    app.wait(panel.results.isVisible)

    (curve,) = app.workspace.timeline.curves.values()
    assert list(curve.indices[curve.values < 0.5]) == DARK
    assert sorted(tile.ref.index for tile in panel.worst.grid.tiles[:10]) == DARK
    assert "10 frames below 0.9, clip.mp4 #20 to #29" in panel.results.stretch.text()
    assert "green <b>thing</b>" in [item.text(0) for item in panel.results.classes.rows()]
    app.click(panel.results.go)
    assert app.selection.range == (20, 29)

    app.click_item(panel.worst.grid, 1)
    assert app.selection.position == panel.worst.grid.tiles[1].ref
    assert scene_of(app, panel).agreements[1].value < 0.1
    left, right = panel.frame.viewer.views
    app.wait(lambda: right.isVisible() and abs(left.width() - right.width()) <= 1)
    left.zoom_by(2)
    app.wait(lambda: right.zoom == pytest.approx(left.zoom, rel=0.02))
    left.fit()
    points = (20, 36), (56, 36)
    a, b = ([colour_at(view, *point) for point in points] for view in (left, right))
    assert a[0] != b[0] and a[1] != b[1]
    app.keys("Alt+2")
    app.wait(lambda: not right.isVisible() and left.size() == panel.frame.viewer.size())
    app.wait(lambda: [colour_at(left, 24, 36), colour_at(left, 56, 36)] == [a[1], b[1]])
    app.drag_frame((32, 30), (61, 30), left)
    app.wait(lambda: colour_at(left, 56, 36) == a[1])
    app.keys("Alt+3")
    for colour in (a[1], b[1], a[1]):
        app.wait(lambda colour=colour: colour_at(left, 56, 36) == colour)
    app.keys("Alt+4")
    assert shown(left, MaskLayer)[0].classes.mean() > 0.9

    app.go("clip.mp4", 3)  # the sweep kept nothing of it, so the engines run
    assert not shown(left, MaskLayer) or panel.frame.viewer.scene.compared.frames[0].ref.index == 3
    assert scene_of(app, panel).agreements[1].value == 1
    assert panel.frame.verdict.text() == "Agreement 1.000"

    answer_dialog(tmp_path / "report.html")
    app.keys("Ctrl+E")
    app.wait_for_jobs()
    assert "clip.mp4#2" in (tmp_path / "report.html").read_text()
    app.panel("search")
    app.wait(lambda: not app.workspace.timeline.curves)
    app.window.close()

    (tmp_path / "footage").rename(tmp_path / "moved")
    app = start_app().open(tmp_path / "moved")
    panel = app.panel("compare")
    assert panel.state.contender.engine.file == wrong
    panel.sweeps.list()
    app.wait(lambda: panel.sweeps.entries)
    panel.saved.refill()
    panel.saved.choices.actions()[0].trigger()
    app.wait(lambda: panel.worst.grid.tiles)
    assert panel.worst.grid.tiles[0].ref.source == app.selection.source


def test_trace_mend_compare_again_and_export(app, card, tmp_path, answer_dialog):
    model = onnx.load(card.with_name("colours.onnx"))
    loud = onnx.numpy_helper.from_array(6e4 * np.eye(3, dtype=np.float32)[..., None, None], "loud")
    quiet = onnx.numpy_helper.from_array(
        1e-4 * np.eye(3, dtype=np.float32)[..., None, None], "quiet"
    )
    model.graph.ClearField("initializer")
    model.graph.initializer.extend([loud, quiet])
    model.graph.node[0].input[1], model.graph.node[1].input[1] = "loud", "quiet"
    own = colour_card(tmp_path / "model")
    onnx.save(model, own.with_name("colours.onnx"))
    own.write_text(own.read_text().replace("std = [0.5, 0.5, 0.5]", "std = [0.1, 0.1, 0.1]"))
    app.open(colour_folder(tmp_path / "frames", 8))
    panel = set_up(app, ModelSpec("segment", str(own)), "onnxruntime:fp16-sim")
    assert "simulated" in panel.form.rows[1].picker.title

    app.keys("Ctrl+Shift+R")
    assert app.wait_for_jobs().state == "done"
    layers = panel.layers
    assert (layers.current.name, bool(layers.current.overflow)) == ("mix", True)
    assert "still shows the fault" in layers.heading.text()
    answer_dialog(tmp_path)
    app.click(layers.node.export)
    assert app.wait_for_jobs().state == "done"
    assert "Error: weights" in layers.node.text.text() and list(tmp_path.glob("mix/*.onnx"))
    legend = [label.text for _, label in layers.node.plot.plotItem.legend.items]
    assert legend[0] == "values" and re.fullmatch(r"range: [\d.]+% clipped", legend[1])
    layers.table.currentItem().setCheckState(0, Qt.CheckState.Checked)
    page = panel.optimize
    assert page.form.kept.toPlainText() == "mix" and page.run.text() == "Mend"

    panel.show_page(page)
    app.type("sound", page.form.name)
    app.click(page.run)
    assert app.wait_for_jobs().state == "done", page.banner.text()
    assert (page.mended.before.failed, page.mended.after.agreement > 0.95) == (4, True)
    assert panel.state.contender.engine.variant == "sound"
    assert page.mended.after.precision == "fp16 (simulated, mixed with fp32)"
    assert "before, it failed on 4" in page.banner.text()

    app.click(page.again)
    app.wait(panel.results.isVisible)
    _, before, after = panel.state.results.engines
    assert (before.frames["failed"], after.frames["judged"]) == (4, 4)
    answer_dialog(tmp_path / "sound.onnx")
    app.keys("Ctrl+Shift+E")
    assert app.wait_for_jobs().state == "done"
    onnx.checker.check_model(tmp_path / "sound.onnx")


def test_cancel_continue_and_quit(app, card, tmp_path):
    write_video(tmp_path / "clip.mp4", colour_frames(20) * 250)
    panel = set_up(app.open(tmp_path), ModelSpec("segment", str(card)), "onnxruntime")
    panel.scopes.samplings.setCurrentIndex(0)

    def judged():
        return panel.state.results.engines[1].frames["judged"] if panel.state.results else 0

    app.keys("Ctrl+R")
    app.wait(judged)
    app.wait(lambda: "paused" in panel.frame.note.text() or panel.frame.viewer.scene)
    app.click(panel.progress.cancel)
    assert app.wait_for_jobs().state == "cancelled"
    app.wait(lambda: app.workspace.jobs.all[-1].summary)
    kept, folder = judged(), panel.state.results.comparison.entry.folder
    panel.go_on.trigger()
    app.wait(lambda: judged() > kept)
    assert panel.state.results.comparison.entry.folder == folder
    # The window now closes in mid-sweep, and the fixture looks for what it leaves behind.


def test_a_dropped_model_is_compared_on_engines_that_can_load_it(app, card):
    panel = app.panel("compare")
    panel.form.rows[1].picker.set_engine(EngineSpec.parse("torch-tensorrt:fp16@cuda:1"))
    app.workspace.use_model(model := ModelSpec("segment", str(card)))
    chosen = app.panel("compare").state.contender
    assert chosen == Contender(model, EngineSpec.parse("tensorrt:fp16@cuda:1"))
    assert panel.banner.text().startswith("B is now tensorrt:fp16@cuda:1, since torch-tensorrt")


def test_three_engines_get_one_size_and_an_absent_one_is_explained(app, card, tmp_path):
    app.open(colour_folder(tmp_path, 2))
    panel = set_up(app, ModelSpec("segment", str(card)), "migraphx")
    panel.form.add_engine(EngineSpec("migraphx", "fp16"))
    panel.frame.live.trigger()
    scene = scene_of(app, panel)
    assert scene.compared.sides[0].result is not None
    assert "B, migraphx:fp32: " in panel.frame.banner.text()
    lay_out()
    sizes = np.array([view.size().toTuple() for view in panel.frame.viewer.views])
    assert len(sizes) == 3 and np.ptp(sizes, axis=0).max() <= 1


def test_boxes_and_matches_show_their_fates(app, tmp_path):
    frame = app.open(colour_folder(tmp_path, 2)).wait_for_frame()
    viewer = app.panel("compare").frame.viewer
    viewer.set_mode("difference")

    def show(task, frames, *results):
        contenders = (Contender(ModelSpec(task, "model"), EngineSpec("onnxruntime")),) * 2
        compared = Compared(Plan(task, contenders, ()), frames, tuple(map(Outcome, results)))
        viewer.show_scene(make_scene(compared, 1, 0.5))
        return viewer.views[0]

    boxes = [[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]]
    before = Detections(boxes, [0.9, 0.9, 0.1], [0, 0, 0], ("cat", "dog"))
    after = Detections(boxes, [0.9, 0.1, 0.9], [1, 0, 1], ("cat", "dog"))
    (item,) = shown(show("detect", (frame,), before, after), BoxesItem)
    assert {(mark.colour, mark.text) for mark in item.marks} == {
        (CHANGE_COLOURS["relabelled"], "cat → dog"),
        (CHANGE_COLOURS["lost"], "cat 0.90"),
        (CHANGE_COLOURS["new"], "dog 0.90"),
    }
    before, after = (Matches([[1, 1], [x, 9]], [[1, 1], [x, 9]], [1, 1]) for x in (10, 30))
    (item,) = shown(show("match", (frame, frame), before, after), MatchLines)
    assert [tuple(colour) for colour in item.colours] == [
        CHANGE_COLOURS["lost"],
        CHANGE_COLOURS["new"],
    ]


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("MobilenetV2/expanded_conv_{}/project/BatchNorm/FusedBatchNorm", "ElideRight"),
        ("model.backbone.conv_encoder.model.encoder.stages.{}.shortcut.normalization", "ElideLeft"),
        ("encoder.layers.{}.fc1", "ElideMiddle"),
    ],
)
def test_long_layer_names_keep_the_part_that_differs(name, mode):
    assert clearest_elision([name.format(number) for number in range(3)]).name == mode


def test_both_rankings(app, tmp_path):
    from tests.support.siglip import tiny_siglip_spec

    heavy = {"torch", "onnxruntime", "openvino", "cv2"} - set(sys.modules)
    app.open(colour_folder(tmp_path, 6, dark=[1, 4])).go(".", 4)
    panel = set_up(app, tiny_siglip_spec(), "onnxruntime:fp16-sim")
    assert panel.optimize.form.target.value() == 0.99, "any embedder reaches a detector's target"
    panel.show_page(panel.rankings)
    app.click(panel.rankings.run)
    app.wait(lambda: panel.rankings.grids[1].tiles)
    assert [[tile.ref.index for tile in grid.tiles[:2]] for grid in panel.rankings.grids] == [
        [4, 1]
    ] * 2
    assert not heavy & set(sys.modules)
