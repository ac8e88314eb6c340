"""The Layers page: a cause in a sentence, the graph around it, and a trace that is kept."""

from types import SimpleNamespace

from PySide6.QtCore import QPoint

from guiapp.panels.compare.graph_view import titles
from tests.compare.tracing import tiny
from tests.e2e.test_compare import set_up
from workers.core.specs import ModelSpec

INSIDE = QPoint(3, 19)  # of a box, clear of its text


def test_like_nodes_of_one_layer_can_be_told_apart():
    rows = [("/head/Concat", "Concat"), ("/head/Concat_3", "Concat"), ("/head/Mul", "Mul")]
    nodes = [SimpleNamespace(name=name, layer="head", operator=kind) for name, kind in rows]
    assert list(titles(nodes).values()) == ["head/Concat", "head/Concat_3", "head"]


def test_a_cause_is_read_walked_from_and_kept_with_its_comparison(start_app, tmp_path):
    card = tiny.network(tmp_path, pixels=300)
    app = start_app().open(tmp_path / "frames")
    panel = set_up(app, ModelSpec("tensor", str(card)), f"onnxruntime={tiny.by_onnx_runtime(card)}")
    app.keys("Ctrl+R")
    assert app.wait_for_jobs().state == "done"
    app.wait(lambda: panel.state.own_results)

    app.go(".", 2)
    app.keys("Ctrl+Shift+R")
    page = panel.layers
    assert app.wait_for_jobs().state == "done", page.banner.text()
    assert page.causes.toPlainText().startswith("Shared scale at join")
    app.pause(0.1)  # for the layout
    boxes = {node.name: box for node, box in page.graph.boxes().items()}
    assert boxes["scores"].x() < boxes["join"].x() < boxes["rows"].x()
    picture = page.graph.grab().toImage()
    red, plain = (
        picture.pixelColor(boxes[n].topLeft().toPoint() + INSIDE) for n in ("join", "scores")
    )
    assert red.red() - red.blue() > plain.red() - plain.blue() + 20
    app.click(page.graph, boxes["scores"].center().toPoint())
    assert page.current.name == "scores"

    app.go(".", 3)
    app.keys("Ctrl+Shift+R")
    app.wait_for_jobs()
    assert page.heading.text().startswith("Frame 3")
    jobs = len(app.workspace.jobs.all)
    app.go(".", 2)
    assert page.heading.text().startswith("Frame 2") and page.current.name == "join"
    assert len(app.workspace.jobs.all) == jobs
