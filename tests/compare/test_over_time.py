"""Objects that flicker, vanish or change on one engine and not on the other."""

import numpy as np
import pytest

from tests.support.compared_boxes import box_plan
from tests.support.comparing import finish, until
from tests.support.detections import detections
from workers.compare import saved
from workers.compare.gate import Gate
from workers.compare.object_log import OBJECTS
from workers.compare.over_time import follow
from workers.compare.summary import failures
from workers.compare.sweep import ResumeRequest, SweepRequest, resume, sweep
from workers.core.frames import FrameRef, Source
from workers.tasks import get_task
from workers.tasks.detect.flicker.events import find_events
from workers.tasks.over_time import Clip

FRAMES = 40
LABELS = ("car", "bus <b>")
SOURCE = Source(None, "clip.mp4", "video", FRAMES, 320, 96, FRAMES / 10, "")
CLIP = Clip(SOURCE, np.arange(FRAMES), np.arange(FRAMES) / 10)


def car(score=0.9, odd=(), odd_score=None, odd_name="car", lane=0):
    """It drives to the right. On the `odd` frames it has that score, or no box."""

    def row(index):
        box = (4 * index, 5 + 45 * lane, 4 * index + 40, 40 + 45 * lane)
        if index not in odd:
            return [(box, score, "car")]
        return [] if odd_score is None else [(box, odd_score, odd_name)]

    return [row(index) for index in range(FRAMES)]


def scene(*cars):
    rows = ([row for one in cars for row in one[index]] for index in range(FRAMES))
    return [detections(*found, labels=LABELS) for found in rows]


def events(a, b):
    found = get_task("detect").tracking.follow(CLIP, a, b, 0.5, ()).events
    return [(e.kind, e.side, e.frames[0], e.frames[-1], e.marginal) for e in found]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (car(), car(odd={10, 11, 15}), [("flickers", 1, 10, 15, False)]),
        (car(odd={10}), car(), [("flickers", 0, 10, 10, False)]),
        (car(), car(odd={10}, odd_score=0.45), [("flickers", 1, 10, 10, False)]),
        (car(0.55), car(0.55, {10, 12}, 0.47), [("flickers", 1, 10, 12, True)]),
        (car(), car(odd=range(20, 40)), [("vanishes", 1, 20, 39, False)]),
        (car(), car(odd=range(10, 25), odd_score=0.2), [("vanishes", 1, 10, 24, False)]),
        (car(), car(odd={0, 39}), [("vanishes", 1, 0, 0, True), ("vanishes", 1, 39, 39, True)]),
        (car(odd=range(40)), car(), [("appears", 1, 0, 39, False)]),
        (car(odd=range(40)), car(odd=set(range(40)) - {7}), [("appears", 1, 7, 7, False)]),
        (car(), car(0.9, range(5, 9), 0.8, "bus <b>"), [("changes class", 1, 5, 8, False)]),
        (car(0.9, range(5, 9), 0.8, "bus <b>"), car(), [("changes class", 0, 5, 8, False)]),
        (car(odd={10, 11}), car(0.7, odd={10, 11}), []),
        (car(0.9, {5}, 0.8, "bus <b>"), car(0.8, {5}, 0.6, "bus <b>"), []),
    ],
)
def test_what_befalls_one_car_beside_a_steady_one(a, b, expected):
    assert events(scene(a, car(lane=1)), scene(car(lane=1), b)) == expected


def test_a_second_box_on_an_object_is_not_another_object():
    twin = car(odd=range(FRAMES), odd_score=0.85, odd_name="bus <b>")
    assert events(scene(car()), scene(car(), twin)) == []
    assert events(scene(car()), scene(car(0.8), twin)) == [("changes class", 1, 0, 39, True)]


def test_a_new_id_is_told_on_its_own_side_and_a_swap_once_for_each_object():
    both, steady = scene(car(), car(lane=1)), [np.array([1, 2])] * FRAMES

    def changes(*ids):
        found = find_events(CLIP, (both, both), ids, 0.5)
        return [(e.kind, e.side, e.frames, e.detail) for e in found]

    renamed = steady[:20] + [np.array([3, 2])] * 20
    swapped = steady[:20] + [np.array([2, 1])] * 20
    assert changes(steady, renamed) == [("changes identity", 1, (19, 20), "id 1 → 3")]
    assert changes(renamed, steady) == [("changes identity", 0, (19, 20), "id 1 → 3")]
    assert [text for *_, text in changes(steady, swapped)] == ["id 1 → 2", "id 2 → 1"]
    assert changes(renamed, renamed) == changes(steady, [np.array([8, 7])] * FRAMES) == []


@pytest.mark.parametrize("seed", range(5))
def test_an_engine_against_itself_has_no_event_however_unsteady(seed):
    random, frames = np.random.default_rng(seed), []
    for _ in range(FRAMES):
        corners = random.integers(0, 4, (random.integers(0, 9), 2)) * 12
        rows = [
            (
                (x, y, x + 40, y + 40 * (x > 0)),
                random.integers(1, 10) / 10,
                LABELS[random.integers(2)],
            )
            for x, y in corners
        ]
        frames.append(detections(*rows, *rows[:1], labels=LABELS))
    followed = get_task("detect").tracking.follow(CLIP, frames, frames, 0.5, ())
    assert not followed.events and followed.counts[0] == followed.counts[1]


def swept(folder, a, b, **how):
    return finish(sweep(SweepRequest(box_plan(folder, list(zip(a, b, strict=True)), **how))))


def test_the_command_lists_counts_and_gates(tmp_path, cli):
    a = scene(car(), car(lane=1))
    b = scene(car(0.9, {10, 12}, 0.9, "bus <b>"), car(odd=range(12, 40), lane=1))
    name, line = swept(tmp_path, a, b).entry.folder.name, ("--line", "120,0,120,96")
    out = cli("comparisons", name, *line, "--fail-over-events", 2, "--fail-over-count", 1).out
    assert "vanishes on B, clip.mp4 #12–39: 28 frames; 0.90 vs none" in out
    gate = "--fail-over-events", 1, "--fail-over-count", 0
    summary = cli("comparisons", name, *line, *gate, "-o", tmp_path, "--json", expect=1).json
    first, second = summary["gate"]["failures"]
    assert "2 events over time, more than 1" in first and "1 against the reference's 2" in second
    found = summary["engines"][1]["over_time"]
    assert [
        (e["kind"], e["engine"], e["first"], e["last"], e["time"]) for e in found["events"]
    ] == [
        ("vanishes", 1, 12, 39, pytest.approx(1.2)),
        ("changes class", 1, 10, 12, pytest.approx(1.0)),
    ]
    assert [(c["reference"], c["other"]) for c in found["counts"]] == [(2, 2), (2, 1)]
    page = (tmp_path / "report.html").read_text()
    assert "2 events in 40 frames" in page and "bus &lt;b&gt;" in page and "bus <b>" not in page
    assert "no length" in cli("comparisons", name, "--line", "5,5,5,5", expect=2).err


@pytest.mark.parametrize(
    ("frames", "how", "why"),
    [
        (scene(car()), {"every": 5}, "too far apart"),
        (scene(car())[:3], {}, "too few in a row"),
        (scene(car())[::2], {"every": 2, "video": False}, "too far apart"),
        (scene(car(odd=range(40))), {}, "neither engine finds an object"),
        ([scene(car())[n % 2 * 30] for n in range(8)], {"video": False}, "nothing carries over"),
    ],
)
def test_no_evidence_is_never_a_pass(tmp_path, frames, how, why):
    result = swept(tmp_path, frames, frames, **how)
    found = follow(result, 1)
    assert found.headline == "Cannot tell" and not found.findings
    for gate in (Gate(events=9), Gate(count_gap=9)):
        assert why in failures(result, gate, [found])[0]
        assert failures(result, gate)


@pytest.mark.parametrize("how", [{"every": 2}, {"video": False}])
def test_close_frames_and_a_folder_of_frames_are_followed(tmp_path, how):
    result = swept(tmp_path, scene(car()), scene(car(odd={10})), **how)
    found = follow(result, 1)
    assert [f.title for f in found.events] == ["car 1 flickers on B"] and not found.doubts
    assert bool(found.notes) == ("every" in how)
    held, _ = found.draw(FrameRef(result.plan.sets[0].source, 11))
    assert held == 11 - ("every" in how)


def test_a_stopped_sweep_continues_and_a_lost_line_is_told(tmp_path):
    plan = box_plan(tmp_path, list(zip(scene(car()), scene(car(odd={30})), strict=True)))
    folder = until(running := sweep(SweepRequest(plan)), 10).folder
    running.close()
    assert "did not run on both" in follow(saved.open_comparison(folder), 1).doubts[0]
    with (folder / OBJECTS).open("ab") as file:
        file.write(b'{"sample":1')
    found = follow(finish(resume(ResumeRequest(folder))), 1)
    assert ([f.stretch for f in found.events], found.doubts) == (["#30"], [])
    lines = (folder / OBJECTS).read_bytes().splitlines()
    (folder / OBJECTS).write_bytes(b"\n".join(n for n in lines if b'"sample":20,' not in n))
    assert "1 frame whose objects" in follow(saved.open_comparison(folder), 1).doubts[0]


@pytest.mark.parametrize(("count", "doubts"), [(8, 0), (FRAMES, 1)])
def test_an_older_comparison_is_followed_if_it_kept_every_result(tmp_path, count, doubts):
    result = swept(tmp_path, scene(car())[:count], scene(car(odd={4}))[:count])
    (result.entry.folder / OBJECTS).unlink()
    found = follow(result, 1)
    assert [f.stretch for f in found.events] == ["#4"] and len(found.doubts) == doubts


@pytest.mark.parametrize("flag", ["--fail-over-events", "--fail-over-count", "--fail-over-worse"])
def test_a_gate_that_could_never_be_answered_is_refused(cli, tmp_path, card, flag):
    arguments = "segment", tmp_path, "--model", card, "-o", tmp_path, flag, 0
    assert "no objects" in cli("compare", *arguments, expect=2).err


@pytest.mark.verify
def test_a_broken_int8_file_loses_cars_and_their_crossings(cli, data, tmp_path):
    zoo, clip = data / "zoo", data / "clips" / "car-detection.mp4"
    engines = "onnxruntime", f"onnxruntime={zoo / 'yolov8n.ort-qdq.onnx'}", "openvino"
    arguments = [clip, "--every", 2, "--model", zoo / "yolov8n.onnx", "--line", "0,230,768,230"]
    arguments += [word for engine in engines for word in ("--engine", engine)]
    gate = "--fail-over-events", 0, "--fail-over-count", 0
    summary = cli("compare", "detect", *arguments, *gate, "-o", tmp_path, "--json", expect=1).json
    broken, sound = (engine["over_time"] for engine in summary["engines"][1:])
    longest = broken["events"][0]  # the white car, which the red one passes
    assert longest["engine"] == 1 and longest["first"] < 206 < longest["last"]
    assert any(c["what"] == "Line 1" and c["other"] < c["reference"] for c in broken["counts"])
    assert not sound["events"] and all("qdq" in text for text in summary["gate"]["failures"])
