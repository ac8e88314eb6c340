"""The Optimize page, in the real window."""

import json
import time
from dataclasses import replace

import onnx
from PySide6.QtCore import QPointF

from guiapp.panels.compare import optimize_page
from guiapp.widgets.job_progress import progress_text
from tests.support.optimizing import MadeUpMeter, chain, noise
from workers.compare.optimize.job import optimize
from workers.compare.optimize.request import Standing
from workers.core.progress import check_cancelled
from workers.core.specs import EngineSpec, ModelSpec
from workers.graph.variants.saved import find_variant
from workers.models.catalog import model_spec
from workers.rpc.job import run_in_child


def page_on_a_chain(app, tmp_path):
    app.open(noise(tmp_path / "frames", [255] * 48))
    panel = app.panel("compare")
    panel.use_model(model_spec("tensor", str(chain(tmp_path / "chain.onnx", fragile=(2,)))))
    panel.show_page(panel.optimize)
    panel.optimize.form.target.setValue(0.96)
    return panel, panel.optimize


def place_of(page, title):
    return [candidate.title for candidate in page.standing.candidates].index(title)


def test_optimize_pick_another_candidate_and_export(app, tmp_path, answer_dialog, monkeypatch):
    def with_made_up_times(_, request):
        meter = MadeUpMeter({"onnxruntime fp32": 100, "onnxruntime int8 (static)": 40})
        return optimize(replace(request, engines=(EngineSpec("onnxruntime"),)), meter)

    monkeypatch.setattr(optimize_page, "run_in_child", with_made_up_times)
    panel, page = page_on_a_chain(app, tmp_path)
    app.click(page.run)
    assert app.wait_for_jobs().state == "done", page.banner.text()
    assert "The fastest that meets 0.96" in page.banner.text() and page.again.isEnabled()
    view = page.candidates
    assert view.picked == page.standing.best and panel.state.contender.engine.variant == "optimized"
    assert page.picked.text().startswith("Saved as onnxruntime:optimized. Lowered")
    assert len(view.points.points()) == len(view.table.rows()) == len(page.standing.candidates)

    place = place_of(page, "onnxruntime:int8-static")
    at = view.plot.getViewBox().mapViewToScene(
        QPointF(*view.position(page.standing.candidates[place]))
    )
    app.click(view.plot, view.plot.mapFromScene(at))
    assert not page.standing.candidates[view.picked].enough, "or one that lies on top of it"
    titles = [row.text(0) for row in view.table.rows()]
    app.click_item(view.table, titles.index("onnxruntime:int8-static"))
    assert view.picked == place and "Lowered to int8" in page.picked.text()

    answer_dialog(tmp_path / "picked.onnx")
    app.click(page.export)
    assert app.wait_for_jobs().state == "done", page.banner.text()
    said = {entry.key: entry.value for entry in onnx.load(tmp_path / "picked.onnx").metadata_props}
    assert not json.loads(said["framescope.target"])["met"] and "missed" in page.banner.text()
    assert panel.state.contender.engine.variant == "optimized-2"
    assert [find_variant(name).met for name in ("optimized", "optimized-2")] == [True, False]


def test_a_range_that_is_gone_starts_no_search_and_a_bare_detector_asks_for_no_phrases(
    app, tmp_path
):
    panel, page = page_on_a_chain(app, tmp_path)
    app.selection.set_range((2, 9))
    panel.scopes.set_kind("range")
    app.selection.set_range(None)
    app.click(page.run)
    assert page.banner.text().startswith("There are no frames") and not app.workspace.jobs.all
    assert not panel.run.isEnabled()
    panel.use_model(ModelSpec("detect", str(tmp_path / "chain.onnx")))
    assert panel.form.prompt.isHidden()


def test_a_cancelled_search_offers_the_best_so_far(app, tmp_path, monkeypatch):
    def stalling(job, request):
        for event in run_in_child(job, request):
            yield event
            while isinstance(event, Standing) and event.best is not None:
                check_cancelled()
                time.sleep(0.01)

    monkeypatch.setattr(optimize_page, "run_in_child", stalling)
    panel, page = page_on_a_chain(app, tmp_path)
    page.form.set_mending(True)
    app.click(page.run)
    app.wait(lambda: page.standing.best is not None)
    app.wait(lambda: "left in all" in progress_text(app.workspace.jobs.running[0]))
    app.click(page.progress.cancel)
    assert app.wait_for_jobs().state == "cancelled"
    assert "The best so far is onnxruntime:int8-static" in page.banner.text()
    assert find_variant("mended") is None
    app.click(page.use)
    assert app.wait_for_jobs().state == "done", page.banner.text()
    assert panel.state.contender.engine == EngineSpec("onnxruntime", "mended")
