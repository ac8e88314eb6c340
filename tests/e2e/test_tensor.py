import numpy as np
import pyqtgraph as pg

from tests.support.comparing import colour_folder
from tests.support.tensor_graphs import brightness_graph, upscaler_graph
from workers.core.specs import EngineSpec, ModelSpec


def pictures(view):
    items = view.box.addedItems + view.box.childGroup.childItems()
    return [i for i in set(items) if isinstance(i, pg.ImageItem) and i is not view.picture]


def test_a_graph_with_no_card_is_shown_read_and_exported(app, tmp_path, answer_dialog):
    frame = app.open(colour_folder(tmp_path, 3)).wait_for_frame()
    tabs = app.window.docks["right"].tabs
    shown_before = sum(map(tabs.isTabVisible, range(tabs.count())))
    panel = app.panel("tensor")
    assert sum(map(tabs.isTabVisible, range(tabs.count()))) == shown_before + 1
    app.wait(lambda: tabs.width() >= tabs.sizeHint().width(), seconds=10)
    assert panel.empty.title.text() == "No model yet" and not panel.runs.run_button.isEnabled()

    answer_dialog(upscaler_graph(tmp_path / "models" / "up.onnx"))
    panel.models.ask_graph()
    app.wait(lambda: panel.result)
    assert "RGB 0..1" in panel.assumed.text() and not panel.banner.text()
    (picture,) = pictures(app.workspace.view)
    assert picture.image.shape == (48, 64, 3)
    np.testing.assert_allclose(
        picture.image.mean(axis=(0, 1)), frame.pixels.mean(axis=(0, 1)), atol=2
    )

    panel.channel.setValue(1)
    app.hover_frame(2, 2)
    name, value = app.workspace.cursor_note(2, 2).split()
    assert name == "y" and abs(float(value) - frame.pixels[2, 2, 1] / 255) < 0.05

    answer_dialog(tmp_path / "out")
    next(a for a in panel.menu_actions if ".npz" in a.text()).trigger()
    app.wait_for_jobs()
    assert len(list((tmp_path / "out").rglob("*.npz"))) == 3


def test_an_unknown_graph_that_is_dropped_goes_to_the_tensor_panel_and_to_compare(app, tmp_path):
    from guiapp.dialogs.card_draft import DraftDialog

    app.open(colour_folder(tmp_path, 3)).drop(brightness_graph(tmp_path / "models" / "a.onnx"))
    dialog = app.wait(lambda: app.window.findChild(DraftDialog))
    app.wait(dialog.run.isEnabled)
    app.click(dialog.run)
    app.wait(lambda: app.window.docks["right"].current.name == "tensor")
    app.wait(lambda: app.window.panel("tensor").result)

    compare = app.panel("compare")
    assert compare.state.setup.task == "tensor"
    other = brightness_graph(tmp_path / "models" / "b.onnx", gain=2)
    compare.form.use_model(ModelSpec("tensor", str(tmp_path / "models" / "a.onnx")))
    compare.form.rows[1].picker.set_engine(EngineSpec("onnxruntime", file=other))
    compare.frame.set_live(True)
    scene = app.wait(lambda: compare.frame.viewer.scene)
    assert scene.agreements[1].value < 0.5 and "no model card" in compare.frame.banner.text()
    compare.frame.set_mode("difference")
    (picture,) = pictures(compare.frame.viewer.views[0])
    np.testing.assert_array_equal(picture.image, scene.difference.pixels)
