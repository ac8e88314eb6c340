"""From the launch form to a fine-tuned model in Detect and in Compare, in the real window."""

import shutil

import pytest

from guiapp.panels.training import feed
from tests.support.finetuning import review, write_squares
from tests.support.tiny_detectors import tiny_detr
from tests.training.helpers import stopping_runs
from workers.core.specs import ModelSpec


@pytest.fixture(autouse=True)
def _quick_and_tidy(home, monkeypatch):
    monkeypatch.setattr(feed, "POLL_MS", 100)
    with stopping_runs():
        yield


def test_the_form_is_filled_in_and_says_that_nothing_is_reviewed(start_app, tmp_path):
    footage = write_squares(tmp_path / "squares")["images"]
    app = start_app(footage)
    panel = app.panel("training")
    panel.finetune(ModelSpec("detect", str(tiny_detr())), footage)
    form = panel.controller.launcher
    app.wait(lambda: form.plan)
    assert form.recipe.currentText() == "finetune-detector" and not form.start.isEnabled()
    assert "has labels" in form.field("data").problem.text()
    assert form.field("model").value() == str(tiny_detr())
    assert not (panel.use_button.isVisible() or panel.compare.isEnabled())


def test_a_checkpoint_that_was_trained_again_is_loaded_again(start_app, tmp_path):
    app = start_app(write_squares(tmp_path / "squares")["images"])
    folder = shutil.copytree(tiny_detr(), tmp_path / "checkpoint-1")
    panel, model = app.panel("detect"), ModelSpec("detect", str(folder))
    app.workspace.use_model(model)
    first = panel.follower.engine
    app.workspace.use_model(model)
    assert panel.follower.engine is first
    shutil.rmtree(folder)
    shutil.copytree(tiny_detr(), folder, copy_function=shutil.copyfile)
    app.workspace.use_model(model)
    assert panel.follower.engine is not first


@pytest.mark.verify
def test_a_checkpoint_is_used_in_detect_and_compared_with_the_original(start_app, tmp_path):
    footage = write_squares(tmp_path / "squares")["images"]
    for number in range(10):
        review(footage / f"{number}.png", {0: [("<b>van", (5, 5, 60, 60))]})
    app, base = start_app(footage), ModelSpec("detect", str(tiny_detr()))
    app.panel("detect").use_model(base)
    panel = app.panel("training")
    panel.finetune(base, footage)
    form = panel.controller.launcher
    app.wait(lambda: form.plan)
    form.field("steps").editor.setText("40")
    app.wait(form.start.isEnabled)
    app.click(form.start)
    app.wait(lambda: panel.current and panel.current.standing.state == "finished")
    app.wait(lambda: "val_mAP" in panel.current.metrics and panel.use_button.isVisible())

    picker = app.panel("detect").models
    picker.refill()
    (choice,) = (a for a in picker.choices.actions() if "finetune-detector, step 40" in a.text())
    choice.trigger()
    assert picker.model.name.endswith("checkpoint-40")

    app.panel("training").details.show_page(page := panel.details.checkpoints)
    page.table.setCurrentItem(page.table.topLevelItem(1))
    app.click(panel.use_button)
    app.wait(lambda: picker.model.name.endswith("checkpoint-36"))

    panel.details.show_page(panel.details.curves)
    app.wait(panel.compare.isEnabled)
    app.click(panel.compare_button)
    compare = app.wait(lambda: not panel.controller.fetching and app.panel("compare"))
    app.wait_for_jobs()
    before, after = (one.model for one in compare.state.setup.contenders)
    assert before == base and after.name.endswith("checkpoint-40")
