"""Compare's pages "Over time" and "Before and after", in the real window."""

from guiapp.canvas.boxes import BoxesItem
from tests.support.compared_boxes import fixed_detector, grey_frames, write_truth
from tests.support.media import write_images, write_video
from tests.support.own_labels import put
from tests.support.sam import noise, tiny_sam
from workers.compare.plan import Contender, Plan
from workers.core.specs import EngineSpec, ModelSpec
from workers.media.labels.truth import MY_LABELS
from workers.media.labels.values import new_label
from workers.tasks.detect.tracking.counters import MEMORY_KEY, Counter, to_stored

LEFT, RIGHT = (4, 8, 28, 40), (36, 8, 60, 40)


def texts(page):
    """Of the boxes on each side."""
    sides = (view.scene().items() for view in page.viewer.views)
    boxes = ([i for i in side if isinstance(i, BoxesItem) and i.isVisible()] for side in sides)
    return [sorted(m.text for item in side for m in item.marks if m.text) for side in boxes]


def tabs(panel):
    pages = panel.pages
    return [pages.tabText(at) for at in range(pages.count()) if pages.isTabVisible(at)]


def test_a_flicker_is_listed_and_a_click_loops_it_on_both_engines(start_app, tmp_path):
    write_video(tmp_path / "footage" / "clip.mp4", grey_frames(40, dark={20, 22}))
    names, objects = ["car", "bus"], [(LEFT, 0.9, "car"), (RIGHT, 0.8, "bus")]
    good = fixed_detector(tmp_path / "good.onnx", names, objects)
    blind = fixed_detector(tmp_path / "blind.onnx", names, objects, blind_in_the_dark=[1])
    app = start_app().open(tmp_path / "footage")
    panel = app.panel("compare")
    panel.use_model(ModelSpec("detect", str(good)))
    panel.form.rows[1].picker.set_engine(EngineSpec.parse(f"onnxruntime={blind}"))
    page = panel.over_time
    assert not {"Over time", "Before and after"} & set(tabs(panel))

    source, line = app.selection.source, Counter("Gate", ((32, 0), (32, 64)))
    app.workspace.memory.set(MEMORY_KEY, {source.path: to_stored(source, [line])})
    app.click(panel.run)  # two frames a second
    app.wait(panel.results.isVisible)
    assert "Over time" in tabs(panel) and "Before and after" not in tabs(panel)
    panel.show_page(page)
    app.wait(lambda: "too far apart" in page.empty.hint.text())
    app.click(page.empty.button)
    app.wait(lambda: page.rows.isVisible() and page.listed)
    assert page.heading.text() == "1 event in 40 frames: flickers 1"
    assert page.rows.item(0).text().startswith("bus 2 flickers on B")

    counts = [row.text(0) for row in page.table.rows()]
    assert counts == ["Tracks: bus", "Tracks: car", "Gate: nothing"]

    app.selection.set_range((1, 3))
    seen = []
    app.selection.frame_changed.connect(lambda frame: seen.append(frame.ref.index))
    app.workspace.player.set_speed(4)
    app.click_item(page.rows, 0)
    assert app.selection.range == (10, 32) and app.workspace.timeline.lanes
    app.wait(lambda: 32 in seen and 10 in seen[seen.index(32) :])
    app.go("clip.mp4", 20)
    a, b = texts(page)
    assert [text.split()[:2] for text in a] == [["bus", "2"], ["car", "1"]]
    assert b == [a[1], "missing"]
    panel.show_page(panel.frame)
    assert app.selection.range == (1, 3) and not app.workspace.timeline.lanes
    assert panel.worst.isVisible()


def test_a_checkpoint_beside_its_original_and_on_to_optimize(start_app, tmp_path):
    write_video(tmp_path / "footage" / "clip.mp4", grey_frames(10))
    held_out = write_images(tmp_path / "run" / "validation", grey_frames(2, dark={1}))
    labels = {f"frame_{n}.png": [(LEFT, "car"), (RIGHT, "person")] for n in range(2)}
    truth = write_truth(tmp_path / "run" / "validation.json", labels, ["car", "person"])
    person = RIGHT, 0.8, "person"
    graphs = (
        fixed_detector(
            tmp_path / "a.onnx", ["person", "bus", "car"], [(LEFT, 0.97, "bus"), person]
        ),
        fixed_detector(tmp_path / "b.onnx", ["car", "person"], [(LEFT, 0.9, "car"), person], [1]),
    )
    before, after = (ModelSpec("detect", str(graph)) for graph in graphs)
    app = start_app().open(tmp_path / "footage")
    app.selection.set_engine(EngineSpec("onnxruntime"))
    panel = app.panel("compare")
    panel.compare_models(before, after, held_out, truth)
    page = panel.changes
    app.wait(lambda: page.listed and page.rows.isVisible())
    assert page.heading.text().startswith("2 fixed, 1 worse, 0 still wrong  ·  mAP 0.500 → 0.752")
    assert "B lacks 1 of A's classes" in page.notes.text() and "Over time" not in tabs(panel)
    assert app.wait_for_frame().file == "frame_1.png"
    assert texts(page) == [["person 0.80"], ["person: missed"]]
    app.keys("Ctrl+]")
    assert app.wait_for_frame().file == "frame_0.png"
    assert texts(page) == [["bus 0.97", "car"], ["car 0.90"]]

    app.click(page.optimize)
    assert panel.optimize.isVisible() and app.selection.source.name == "clip.mp4"
    assert {contender.model for contender in panel.state.setup.contenders} == {after}


def test_score_again_takes_the_labels_as_they_are_now(start_app, tmp_path):
    clip = write_video(tmp_path / "footage" / "clip.mp4", grey_frames(3))
    put(f"{clip}#0", new_label("car", LEFT))
    before, after = (
        ModelSpec("detect", str(fixed_detector(path, ["car", "bus"], [(LEFT, 0.9, path.stem)])))
        for path in (tmp_path / "bus.onnx", tmp_path / "car.onnx")
    )
    app = start_app().open(tmp_path / "footage")
    app.selection.set_engine(EngineSpec("onnxruntime"))
    panel = app.panel("compare")
    panel.compare_models(before, after, clip, MY_LABELS)
    page = panel.changes
    app.wait(lambda: page.heading.text().startswith("1 fixed, 0 worse") and page.isVisible(), 30)
    app.wait_for_jobs()
    put(f"{clip}#1", new_label("bus", LEFT))
    app.panel("match")
    app.panel("compare")
    app.wait(lambda: page.banner.isVisible(), 10)
    assert page.heading.text().startswith("1 fixed, 0 worse")
    app.click(page.banner.button)
    app.wait(lambda: page.heading.text().startswith("1 fixed, 1 worse"), 30)
    app.wait(lambda: not page.banner.isVisible(), 10)


def test_sam_is_compared_with_no_prompt(start_app, tmp_path):
    write_images(tmp_path / "footage", [noise(seed, 96, 64) for seed in range(2)])
    app = start_app().open(tmp_path / "footage")
    panel = app.panel("compare")
    panel.use_model(ModelSpec("segment", str(tiny_sam())))
    app.click(panel.run)
    assert (job := app.wait_for_jobs()).state == "done", job.error
    app.wait(panel.results.isVisible)
    assert not {"Over time", "Before and after"} & set(tabs(panel))
    assert not panel.banner.text()


def test_phrases_are_asked_for_only_where_the_model_may_take_them(app, tmp_path):
    form, asks = app.panel("compare").form, {"someone/detector": True}
    for kind in ("detr", "grounding-dino", "yolos"):
        (tmp_path / kind).mkdir()
        (tmp_path / kind / "config.json").write_text(f'{{"model_type": "{kind}"}}')
        asks[str(tmp_path / kind)] = kind == "grounding-dino"
    for name, asked in asks.items():
        sides = (Contender(ModelSpec("detect", name), EngineSpec("torch")),) * 2
        form.show_plan(Plan("detect", sides, ()))
        assert form.prompt.isVisible() == asked, name
