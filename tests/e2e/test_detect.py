import json
import os
import shutil
import threading

import numpy as np
import psutil
import pytest

from tests.e2e.steps import choose, live_result, open_live
from tests.support.media import write_images, write_video
from tests.support.tiny_detectors import tiny_detr, tiny_grounding_dino
from workers.core.specs import ModelSpec
from workers.engine.client import Engine
from workers.engine.predict import ResultCache
from workers.media.images import read_image
from workers.media.inputs import open_source
from workers.models.catalog import Preset


@pytest.fixture
def footage(tmp_path):
    write_video(tmp_path / "footage" / "clip.mp4", frames=30, size=(320, 240))
    return tmp_path / "footage"


@pytest.fixture
def calls(monkeypatch):
    """Every request to an engine."""
    made, send = [], Engine.send

    def spy(engine, request):
        made.append(engine)
        return send(engine, request)

    monkeypatch.setattr(Engine, "send", spy)
    return made


def open_detect(app, folder, model=tiny_detr, engine="onnxruntime"):
    return open_live(app, "detect", folder, model(), engine)


def result(app, panel):
    return live_result(app, panel).result


def idle(app, panel):
    app.wait(lambda: not panel.follower.busy)


def test_threshold_filter_and_list_work_on_one_result(app, footage, calls):
    panel = open_detect(app, footage)
    found = result(app, panel)
    assert "onnxruntime" in app.workspace.status.engine.text()
    rows = panel.objects.model().rowCount
    for threshold in (0.01, 0.6):
        panel.threshold.set_value(threshold)
        assert rows() == len(panel.boxes.marks) == len(found.above(threshold)) > 0

    app.click_item(panel.objects, rows() - 1)
    assert panel.boxes.selected == rows() - 1
    panel.threshold.set_value(0.01)
    assert panel.boxes.selected == len(found.above(0.6)) - 1
    smallest = (found.boxes[:, 2:] - found.boxes[:, :2]).prod(axis=1).argmin()
    app.click_frame(*found.boxes[smallest].reshape(2, 2).mean(axis=0).tolist())
    assert panel.objects.row == panel.boxes.selected == smallest

    name = found.labels[found.class_ids[0]]
    choose(panel.classes.choices, name)
    assert rows() == np.count_nonzero(found.class_ids == found.class_ids[0]) < len(found)
    panel.classes.choose(["N/A"])
    assert panel.empty.isVisible() and panel.empty.title.text() == "No objects"
    assert len(calls) == 1


def test_boxes_are_only_ever_on_their_own_frame(app, footage, calls, monkeypatch):
    write_images(footage / "stills", 1)
    panel, view, seen = open_detect(app, footage), app.workspace.view, []
    result(app, panel)

    def check():
        if "detect" in view.visible_overlays():
            assert panel.result.frame.ref == view.ref
            wanted = panel.box_filter.kept(panel.result.result).boxes.tolist()
            assert [list(mark.box) for mark in panel.boxes.marks] == wanted
            return True
        return False

    app.selection.frame_changed.connect(lambda _: seen.append(check()))
    panel.follower.changed.connect(check)
    for index in np.random.default_rng(0).integers(1, 30, 25):
        app.workspace.player.seek(index)
        app.pause(0.01)
    app.go("clip.mp4", 20)
    app.wait(check)
    idle(app, panel)

    before = len(calls)
    with monkeypatch.context() as patch:
        release, get, readers, syncs = threading.Event(), ResultCache.get, set(), []

        def noted(cache, frame):
            readers.add(threading.current_thread())
            if frame.ref.source.kind == "frames":
                release.wait()
            return get(cache, frame)

        patch.setattr(ResultCache, "get", noted)
        patch.setattr(os, "fsync", lambda _: syncs.append(threading.current_thread()))
        try:
            app.go("stills", 0)
            app.wait(lambda: readers)
            app.go("clip.mp4", 0)
            app.wait(check, 30)
            assert len(calls) == before, "from the cache, although the engine's worker is busy"
        finally:
            release.set()
        idle(app, panel)
        assert len(calls) == before + 1 and threading.main_thread() not in readers
        assert not readers.intersection(syncs), "a live frame waits for no disk"

    seen.clear()
    app.workspace.player.play()
    app.wait(lambda: not app.workspace.player.playing)
    assert seen and all(seen)

    app.panel("search")
    idle(app, panel)
    before = len(calls)
    panel.threshold.set_value(0.2)
    panel.refresh()
    app.go("clip.mp4", 7)
    assert not panel.follower.busy
    assert not view.visible_overlays() and len(calls) == before
    assert not app.workspace.status.engine.text()


def test_a_paused_panel_lists_no_other_frame_s_objects(app, footage):
    panel = open_detect(app, footage)
    panel.threshold.set_value(0.01)
    count, rows = len(result(app, panel)), panel.objects.model().rowCount
    panel.live.trigger()
    app.go("clip.mp4", 9)
    assert rows() == 0 < count and not panel.summary.text()


def test_a_prompt_is_asked_for_and_its_phrases_become_the_labels(app, footage):
    panel = open_detect(app, footage, tiny_grounding_dino)
    app.wait(panel.prompt.isVisible)
    assert panel.empty.title.text() == "What should be found?"
    assert not panel.runs.run_button.isEnabled()
    app.type("Cat. <b>red car</b>", panel.prompt)
    app.keys("Return")
    assert result(app, panel).labels == ("cat", "<b>red car</b>")
    panel.set_prompt("cat " * 50)
    app.wait(lambda: "tokens" in panel.banner.text())
    assert not app.workspace.view.visible_overlays()
    panel.set_prompt("dog")
    assert result(app, panel).labels == ("dog",) and not panel.banner.text()


def test_a_run_draws_a_curve_that_follows_the_threshold_and_exports(
    app, footage, tmp_path, answer_dialog, calls
):
    panel = open_detect(app, footage)
    found = result(app, panel)
    app.click(panel.runs.run_button)
    assert "in 6 frames" in app.wait_for_jobs().summary
    curves, before = lambda: app.workspace.timeline.curves, len(calls)
    app.wait(lambda: "Objects" in curves() and len(curves()["Objects"].values) == 6)
    assert curves()["Objects"].values[0] == len(found.above(0.5))
    panel.threshold.set_value(0.01)
    app.wait(lambda: curves()["Objects"].values[0] == len(found))

    for entry, name in [
        ("COCO", "a"),
        ("CSV", "a.csv"),
        ("YOLO", "yolo"),
        ("this picture", "a.png"),
        ("a video", "a.mp4"),
    ]:
        answer_dialog(tmp_path / name)
        choose(panel.runs.exports, f"Export {entry}")
        assert app.wait_for_jobs().state == "done"
    assert len(json.loads((tmp_path / "a.json").read_text())["images"]) == 6
    assert (tmp_path / "yolo" / "labels" / "clip_000005.txt").read_text()
    assert (tmp_path / "a.csv").read_text().startswith("source,index")
    assert 0 < (read_image(tmp_path / "a.png") != app.selection.frame.pixels).mean() < 0.9
    assert open_source(tmp_path / "a.mp4").frames == 6
    assert len(calls) == before


def test_cancel_leaves_no_half_written_export(app, tmp_path, answer_dialog):
    write_video(tmp_path / "footage" / "long.mp4", frames=1500)
    panel = open_detect(app, tmp_path / "footage")
    result(app, panel)
    panel.runs.scopes.samplings.setCurrentText("All frames")
    answer_dialog(tmp_path / "out" / "a.json")
    choose(panel.runs.exports, "Export COCO")
    app.wait(lambda: panel.runs.job.progress.done)
    app.click(panel.runs.progress.cancel)
    assert app.wait_for_jobs().state == "cancelled"
    assert not list((tmp_path / "out").iterdir())
    assert panel.runs.run_button.isVisible() and panel.runs.run_button.isEnabled()


def test_ground_truth_gives_hits_misses_false_alarms_and_map(app, tmp_path, answer_dialog):
    write_images(tmp_path / "photos", 2)
    panel = open_detect(app, tmp_path / "photos")
    found = result(app, panel).above(0.5)
    left, top, right, bottom = found.boxes[0].tolist()
    boxes = [[left, top, right - left, bottom - top], [0, 0, 1, 1]]
    category = int(found.class_ids[0])
    truth = {
        "images": [{"id": 1, "file_name": app.selection.frame.file}],
        "categories": [{"id": i, "name": name} for i, name in enumerate(found.labels)],
        "annotations": [{"image_id": 1, "category_id": category, "bbox": box} for box in boxes],
    }
    answer_dialog(path := tmp_path / "truth.json")
    path.write_text(json.dumps(truth).replace("bbox", "bobx"))
    choose(panel.truth.choices, "COCO, YOLO")
    app.wait(lambda: "bobx" in panel.runs.banner.text())

    path.write_text(json.dumps(truth))
    choose(panel.truth.choices, "COCO, YOLO")
    app.wait(lambda: f"1 TP · {len(found) - 1} FP · 1 FN" in panel.summary.text())
    assert [mark.dashed for mark in panel.boxes.marks] == [False] * len(found) + [True]
    app.keys("Ctrl+R")
    app.wait_for_jobs()
    assert panel.accuracy.text().startswith("mAP 0.505 · AP50 0.505 · 1 frame")
    app.go(".", 1)
    app.wait(lambda: "no ground truth" in panel.summary.text())


def test_a_crashed_engine_restarts_from_its_banner(app, footage, calls, monkeypatch):
    panel = open_detect(app, footage)
    result(app, panel)
    submit = Engine.submit

    def crash(engine, method, /, **arguments):
        process = psutil.Process(engine.pid)
        process.suspend()
        pending = submit(engine, method, **arguments)
        process.kill()
        return pending

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "submit", crash)
        app.go("clip.mp4", 3)
        app.wait(lambda: "crashed" in panel.banner.text())
    assert panel.banner.button.text() == "Restart engine"
    assert not app.workspace.view.visible_overlays()
    app.click(panel.banner.button)
    assert len(result(app, panel))


def test_failed_weights_say_why_and_offer_a_model_at_hand(app, footage, tmp_path, monkeypatch):
    monkeypatch.setattr(Preset, "at_hand", lambda preset: preset.name == "detr-resnet-50")
    broken = shutil.copytree(tiny_grounding_dino(), tmp_path / "broken")
    (broken / "model.safetensors").unlink()
    panel = open_detect(app, footage)
    result(app, panel)
    panel.use_model(ModelSpec("detect", "grounding-dino-tiny", broken))
    app.wait(lambda: "has no weights" in panel.banner.text())
    assert not app.workspace.view.visible_overlays()
    assert panel.banner.button.text() == "Use DETR ResNet-50"
    panel.live.trigger()  # so that the real weights are not needed
    app.click(panel.banner.button)
    assert panel.models.model == ModelSpec("detect", "detr-resnet-50")


def test_nothing_is_downloaded_unasked(app, footage, monkeypatch):
    monkeypatch.setattr(Preset, "at_hand", lambda _: False)
    started = []
    monkeypatch.setattr(Engine, "start", started.append)
    panel = app.panel("detect")
    app.open(footage)
    assert "167 MB" in panel.empty.hint.text() and panel.empty.button.text() == "Download"
    assert not (panel.follower.busy or started or panel.runs.run_button.isEnabled())
    panel.live.trigger()  # so that the real weights are not needed
    app.click(panel.empty.button)
    assert panel.runs.run_button.isEnabled() and not panel.empty.isVisible()


def test_static_int8_calibrates_itself_and_a_run_shares_its_results(app, footage, calls):
    panel = open_detect(app, footage, engine="onnxruntime:int8-static")
    result(app, panel)
    assert "int8" in app.workspace.status.engine.text()
    panel.runs.scopes.set_kind("frame")
    app.click(panel.runs.run_button)
    assert app.wait_for_jobs().state == "done" and len(calls) == 1


def test_the_model_prompt_and_threshold_are_there_at_the_next_start(start_app):
    app = start_app()
    panel = app.panel("detect")
    assert panel.empty.title.text() == "No frame"
    panel.use_model(ModelSpec("detect", "grounding-dino-tiny"))
    panel.set_prompt("cat, dog")
    panel.threshold.set_value(0.35)
    app.window.close()
    panel = start_app().panel("detect")
    assert panel.settings() == {"prompt": "cat, dog"} and panel.threshold.value == 0.35


def test_a_card_with_a_phrase_file_offers_its_phrases(app, footage, tmp_path):
    from tests.models.cards.test_models import three_input_card

    panel = open_detect(app, footage, lambda: three_input_card(tmp_path))
    app.wait(panel.prompt.isVisible)
    assert "red car" in panel.prompt.placeholderText()
    panel.set_prompt("person, zebra")
    app.wait(lambda: "zebra" in panel.banner.text() and "red car" in panel.banner.text())
    panel.set_prompt("Person. Red car")
    assert len(result(app, panel)) == 1 and panel.boxes.marks[0].text.startswith("red car")
