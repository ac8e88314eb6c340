"""The Compare panel's My pipeline page, in the real window."""

from dataclasses import replace

from tests.compare.test_fit import TINY, TINY_KEYS, blotches, random_network
from tests.support.card_graphs import write_card
from tests.support.media import write_images
from tests.support.pipelines import open_session
from workers.core.specs import ModelSpec
from workers.models.cards.reading import read_card


def test_find_the_difference_and_save_the_card(start_app, tmp_path, answer_dialog):
    graph = random_network(tmp_path / "net.onnx", 32)
    photos = write_images(tmp_path / "photos", blotches(4))
    pipeline = replace(TINY, bgr=True, resize="stretch")
    saved = pipeline.save_tensors(photos, tmp_path / "saved", open_session(graph))
    app = start_app().open(photos)
    panel = app.panel("compare")
    panel.show_page(page := panel.fit)
    page.reference.set_path(saved)
    assert not page.run.isEnabled()  # a preset has no card

    panel.use_model(ModelSpec("classify", str(write_card(graph, "classify", TINY_KEYS))))
    app.click(page.run)
    assert app.wait_for_jobs().state == "done"
    assert "channel order and resize" in page.banner.text()
    assert [item.text(2) for item in page.table.rows()] == ["BGR", "Stretch"]

    answer_dialog(tmp_path / "fitted.toml")
    app.click(page.save)
    assert app.wait_for_jobs().state == "done"
    fitted = read_card(tmp_path / "fitted.toml")
    assert (fitted.channel_order, fitted.resize, fitted.file) == ("bgr", "stretch", "net.onnx")

    page.reference.set_path(tmp_path / "photos")
    assert page.found is None and not page.save.isEnabled()
    app.click(page.run)
    assert app.wait_for_jobs().state == "failed" and "holds no saved outputs" in page.banner.text()
