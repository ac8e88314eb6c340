"""From a folder with no index to its first hits."""

import psutil
import pytest

from tests.e2e.test_search import index, prepare
from tests.support.indexing import run_index
from tests.support.media import write_images, write_video
from tests.support.siglip import tiny_siglip_spec
from workers.core.specs import ModelSpec


@pytest.fixture
def footage(tmp_path):
    return write_video(tmp_path / "footage" / "clip.mp4", 60).parent


def test_a_query_offers_to_index_and_is_then_answered(app, footage):
    panel = prepare(app, footage)
    app.type("a car", app.workspace.search_field)
    app.wait(lambda: panel.empty.button.text() == "Index and search")
    app.click(panel.empty.button)
    app.wait(lambda: app.selection.hits)


def test_the_text_tower_starts_before_anyone_types(app, footage):
    others, panel = set(psutil.Process().children()), prepare(app, footage)
    index(app, panel)
    (engine,) = app.wait(lambda: set(psutil.Process().children()) - others)
    assert not app.workspace.search_field.hasFocus()
    app.type("a car", app.workspace.search_field)
    app.wait(lambda: app.selection.hits)
    assert set(psutil.Process().children()) - others == {engine}


def test_a_new_folder_shows_the_default_model_until_one_is_picked(start_app, footage, tmp_path):
    def model_of(app, folder):
        panel = app.open(folder).panel("search")
        app.wait(lambda: app.workspace.index.status)
        return panel.indexing.model.model.name

    run_index(footage)
    new, app = write_images(tmp_path / "new", 2), start_app()
    controls = app.panel("search").indexing
    controls.restore_state({"model": {"name": "siglip-base", "weights": None}})  # as release 1 did
    assert model_of(app, footage) == tiny_siglip_spec().name
    assert model_of(app, new) == "siglip2-base"
    controls.model.set_model(ModelSpec("embed", "siglip-base"))
    app.window.close()
    assert model_of(start_app(), write_images(tmp_path / "newer", 3)) == "siglip-base"


def test_the_trial_of_engines_is_asked_for_in_the_options(app, footage, monkeypatch):
    asked = []
    monkeypatch.setattr("guiapp.panels.search.indexing._index", asked.append)
    controls = prepare(app, footage).indexing
    app.click(controls.show_options)
    for button in (controls.start, controls.try_button):
        app.click(button)
        app.wait_for_jobs()
    found = [(request.setup.try_engines, request.setup.engine is None) for request in asked]
    assert found == [(False, False), (True, True)]
