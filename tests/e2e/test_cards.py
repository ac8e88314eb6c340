"""Dropping the user's own model on the window."""

import subprocess
import sys

import pytest

from guiapp.dialogs.cards import ModelOpener
from tests.models.cards.conftest import stripes
from tests.support import REPOSITORY
from tests.support.card_graphs import colour_segmenter, factory_card, write_card, yolo_graph
from tests.support.media import write_images
from workers.media.images import read_image
from workers.models.cards.reading import read_card


@pytest.fixture
def opened(app, tmp_path):
    return app.open(write_images(tmp_path / "footage", [stripes()[0]]))


def dialog_for(app, path):
    def dialog():
        opener = app.workspace.findChild(ModelOpener)
        return opener and opener.dialog

    before = dialog()
    app.drop(path)
    return app.wait(lambda: dialog() is not before and dialog())


def result_in(app, name):
    panel = app.wait(lambda: app.window.docks["right"].panels.get(name))  # the card brings it up
    app.wait(lambda: panel.models.model.name.endswith(".toml") and panel.result is not None)
    return panel.result


def test_a_dropped_segmenter_asks_and_runs(opened, tmp_path, answer_dialog):
    graph = colour_segmenter(tmp_path / "models" / "<b>a.onnx", ("h", "w"))
    dialog = dialog_for(opened, graph)
    opened.wait(dialog.run.isEnabled)
    assert list(dialog.fields) == ["size", "resize", "mean", "labels"]
    dialog.fields["size"].width_box.setValue(120)
    dialog.fields["mean"].choose(1)
    names = tmp_path / "names.txt"
    names.write_text("red\ngreen\n")
    answer_dialog(names)
    dialog.fields["labels"].choose(dialog.fields["labels"].box.count() - 1)
    opened.click(dialog.run)
    assert "'y' has shape [1, 3, h, w], but the card needs [1, 2," in opened.wait(
        dialog.banner.text
    )

    names.write_text("red\ngreen\nblue\n")
    opened.click(dialog.run)
    opened.wait(lambda: not dialog.isVisible())
    mask = result_in(opened, "segment").mask
    assert mask.labels == ("red", "green", "blue") and (mask.classes == stripes()[1]).all()
    assert opened.panel("segment").models.title == "_b_a.toml"
    assert list(graph.parent.iterdir()) == [graph]  # the user's folder is not written to


def test_a_dropped_detector_needs_no_answers(opened, tmp_path, answer_dialog):
    dialog = dialog_for(opened, yolo_graph(tmp_path / "a.onnx"))
    opened.wait(dialog.run.isEnabled)
    assert not dialog.fields
    answer_dialog(tmp_path / "kept")
    opened.click(dialog.save_as)
    opened.wait(lambda: not dialog.isVisible())
    found = result_in(opened, "detect").result
    assert [found.labels[i] for i in found.class_ids] == ["dog"]
    assert read_card(tmp_path / "kept.toml").style == "yolo"


def test_a_card_beside_the_graph_is_used_or_refused(opened, tmp_path):
    graph = colour_segmenter(tmp_path / "a.onnx")
    write_card(graph, "segment", "size = 9")
    opened.drop(graph)
    assert "[1, 3, 9, 9]" in opened.wait(opened.workspace.centre.banner.text)
    opened.drop(write_card(graph, "segment", 'labels = ["r", "g", "b"]'))
    assert result_in(opened, "segment").mask.labels == ("r", "g", "b")


def test_code_runs_only_after_agreeing(opened, tmp_path):
    card = factory_card(tmp_path)
    dialog = dialog_for(opened, card)
    assert "def build" in dialog.code.toPlainText()
    opened.click(dialog.refuse)
    dialog = dialog_for(opened, card)
    assert not (tmp_path / "ran").exists()
    opened.click(dialog.agree)
    assert (result_in(opened, "segment").mask.classes == stripes()[1]).mean() > 0.95


def test_a_file_that_is_no_graph_and_quitting_while_it_is_read(opened, tmp_path):
    (tmp_path / "a.onnx").write_text("not a graph")
    dialog = dialog_for(opened, tmp_path / "a.onnx")
    assert "a.onnx is not" in opened.wait(dialog.banner.text) and not dialog.run.isEnabled()
    dialog_for(opened, colour_segmenter(tmp_path / "b.onnx"))


def test_the_window_side_loads_no_runtime(tmp_path):
    card = write_card(colour_segmenter(tmp_path / "a.onnx"), "segment")
    script = (
        "import sys, pathlib, guiapp.dialogs.cards, workers.engine.cards as cards\n"
        "card = pathlib.Path(sys.argv[1])\n"
        "assert cards.card_beside(card.with_suffix('.onnx')) == card\n"
        "assert not cards.factories_of(card)\n"
        "assert not {'onnx', 'onnxruntime', 'torch', 'cv2'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, card], check=True, cwd=REPOSITORY)


def test_a_dropped_detector_is_tried_on_the_open_folder(app, data, tmp_path):
    photos = sorted((data / "coco" / "images").iterdir())[:4]
    app.open(write_images(tmp_path / "photos", map(read_image, photos)))
    dialog = dialog_for(app, data / "zoo" / "yolox_nano.onnx")
    app.wait(dialog.run.isEnabled)
    (best, _), (rival, its), *_ = dialog.candidates.tiles
    assert dialog.draft.confirmed and best.isChecked()
    app.click(rival)
    assert {key: dialog.fields[key].box.currentText() for key in its.picks} == its.picks
    app.click(best)
    assert 'channel_order = "bgr"' in dialog.text.toPlainText()
    app.click(dialog.run)
    assert len(result_in(app, "detect").result)
