"""Two models against ground truth: what was fixed, and what got worse."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.support.compared_boxes import box_plan, write_truth
from tests.support.comparing import finish
from tests.support.detections import detections
from tests.support.finetuning import write_squares
from tests.support.tiny_detectors import tiny_detr
from workers.compare import saved
from workers.compare.changes import CHANGES, WRONG, listed, marks_of
from workers.compare.gate import Gate
from workers.compare.summary import LABELS_CHANGED, caveats, failures
from workers.compare.sweep import SweepRequest, sweep
from workers.media.labels import edits, store
from workers.media.labels.finding import read_source
from workers.media.labels.truth import MY_LABELS
from workers.media.labels.values import new_label
from workers.tasks.detect.agreement import agreement

OLD, NEW = ("N/A", "person", "car", "bus", "dog"), ("van <i>", "Car", "person")


def at(place):
    return (40 * place, 10, 40 * place + 30, 60)


def found(labels, *rows):
    return detections(*((at(place), score, name) for place, score, name in rows), labels=labels)


def compared(folder, pairs, objects, names):
    images = {
        f"frame_{n}.png": [(at(place), name) for place, name in frame]
        for n, frame in enumerate(objects)
    }
    truth = write_truth(folder / "truth.json", images, names)
    return finish(sweep(SweepRequest(box_plan(folder, pairs, video=False, truth=truth))))


@pytest.fixture
def mixed(tmp_path):
    objects = [(0, "car"), (1, "person"), (2, "car"), (3, "van <i>"), (4, "dog"), (5, "person")]
    before = [(0, 0.97, "bus"), (1, 0.9, "person"), (2, 0.9, "car"), (3, 0.8, "car")]
    before += [(4, 0.9, "dog"), (6, 0.7, "person")]
    after = [(0, 0.95, "Car"), (1, 0.3, "person"), (2, 0.8, "Car"), (3, 0.9, "van <i>")]
    after += [(7, 0.6, "Car")]
    pair = found(OLD, *before), found(NEW, *after)
    return compared(tmp_path, [pair], [objects], ["car", "person", "van <i>", "dog"])


def test_each_object_has_its_verdict_and_classes_meet_by_name(mixed):
    changes = mixed.changes[1]
    assert [(c.verdict, c.label, c.before.text, c.after.text) for c in listed(changes)] == [
        ("worse", "person", "person 0.90", "missed (0.30)"),
        ("worse", "Car", "nothing", "Car 0.60"),
        ("fixed", "car", "bus 0.97", "Car 0.95"),
        ("fixed", "person", "person 0.70", "nothing"),
        ("dropped class", "dog", "dog 0.90", "no such class"),
        ("new class", "van <i>", "car 0.80", "van <i> 0.90"),  # and A's "car" on it is no gain
        ("still wrong", "person", "missed", "missed"),
    ]
    assert changes.counts()["still right"] == 1
    assert (changes.only_before, changes.only_after) == (("bus", "dog"), ("van <i>",))
    bus = marks_of(changes.objects, listed(changes)[2])[0].marks[0]
    assert (bus.text, bus.colour, bus.box) == ("bus 0.97", WRONG, at(0))


def test_the_map_before_and_after_is_on_the_classes_that_both_have(mixed):
    changes, half = mixed.changes[1], 51 / 101
    assert changes.before["mAP"] == pytest.approx(half)
    assert changes.after["mAP"] == pytest.approx((1 + half) / 2)
    by_class = {one.name: (one.before, one.after) for one in changes.classes}
    assert by_class["dog"] == (pytest.approx(1), None) and by_class["van <i>"][0] is None
    notes = " ".join(caveats(mixed, Gate()))
    assert "B lacks dog: A finds 1 of 1" in notes and "A lacks van <i>: B finds 1 of 1" in notes
    assert "B lacks 1 of A's classes, of which these frames have no label: bus." in notes


def test_the_command_gates_on_it_and_a_dropped_class_is_a_loss(mixed, cli, tmp_path):
    name = mixed.entry.folder.name
    assert "2 fixed, 2 worse" in cli("comparisons", name, "--fail-over-worse", 3).out
    failed = cli("comparisons", name, "--fail-over-worse", 2, "-o", tmp_path, "--json", expect=1)
    assert failed.json["gate"]["failures"] == ["saved b is worse on 3 objects, more than 2."]
    changes = failed.json["engines"][1]["changes"]
    assert (changes["fixed"], changes["worse"], changes["new_class"]) == (2, 2, 1)
    assert changes["objects"][2]["file"] == "frame_0.png"
    page = (tmp_path / "report.html").read_text()
    assert "Fixed: car" in page and "van &lt;i&gt;" in page and "van <i>" not in page


def test_an_original_that_knows_none_of_the_classes_is_told_and_gains_nothing(tmp_path):
    pair = found(OLD, (0, 0.9, "person")), found(("animals", "people"), (0, 0.9, "people"))
    result = compared(tmp_path, [pair], [[(0, "people")]], ["people", "animals"])
    assert failures(result, Gate()) == [] and result.engines[0].accuracy == {}
    assert result.engines[1].accuracy["mAP"] == pytest.approx(1)
    changes = result.changes[1]
    assert [c.verdict for c in changes.objects] == ["new class"] and not changes.after
    assert "nothing shows" in failures(result, Gate(worse=0))[0]
    assert agreement(*pair, 0.5).counts["relabelled"] == 1  # though both are class 1


@pytest.mark.parametrize("names", [("person", "motorbike"), ("class 0", "class 1")])
def test_a_shorter_list_that_counts_alike_still_meets_by_place(names):
    reference = found(("person", "motorcycle", "bus"), (0, 0.9, "motorcycle"))
    assert agreement(reference, found(names, (0, 0.9, names[1])), 0.5).counts["kept"] == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_model_against_itself_changes_nothing_and_a_swap_mirrors(tmp_path, seed):
    random, names = np.random.default_rng(seed), ["person", "car", "bus"]

    def some():
        places = np.flatnonzero(random.random(8) < 0.7).tolist()
        return [(place, random.random(), str(random.choice(names))) for place in places]

    a, b = ([found(OLD, *some()) for _ in range(4)] for _ in "ab")
    objects = [[(place, name) for place, _, name in some()] for _ in a]
    counts = []
    for name, sides in {"same": (a, a), "on": (a, b), "back": (b, a)}.items():
        (tmp_path / name).mkdir()
        pairs = list(zip(*sides, strict=True))
        counts.append(compared(tmp_path / name, pairs, objects, names).changes[1].counts())
    assert counts[0]["fixed"] == counts[0]["worse"] == 0 < counts[1]["fixed"]
    assert (counts[1]["fixed"], counts[1]["worse"]) == (counts[2]["worse"], counts[2]["fixed"])


def test_edited_labels_are_told_and_change_nothing_until_it_is_scored_again(tmp_path, cli):
    pair = found(OLD, (0, 0.9, "bus")), found(OLD, (0, 0.9, "car"))
    plan = box_plan(tmp_path, [pair] * 3, truth=MY_LABELS)
    plan = replace(plan, sets=(replace(plan.sets[0], indices=np.arange(2)),))

    def frame(index):
        return read_source(plan.sets[0].source).at(index)

    def label(index):
        store.apply(edits.add(frame(index), new_label("car", at(0))))
        store.apply(edits.review([frame(index)]))

    def shown(*more):
        summary = cli("comparisons", name, "--json", *more).json
        changes = summary["engines"][1]["changes"]
        return changes["fixed"], changes["worse"], LABELS_CHANGED in summary["notes"]

    label(0)
    name = finish(sweep(SweepRequest(plan))).entry.folder.name
    label(2)  # a frame that it does not have
    assert shown() == (1, 0, False)
    store.apply(edits.relabel(frame(0), frame(0).labels[0].id, "bus"))
    assert shown() == (1, 0, True)
    assert shown("--rescore") == shown() == (0, 1, False)
    store.apply(edits.review([frame(0)], False))
    cli("comparisons", name, "--rescore", expect=2)
    assert shown() == (0, 1, True)


def test_a_damaged_list_is_set_aside_and_made_again(mixed, cli):
    folder, name = mixed.entry.folder, mixed.entry.folder.name
    data = json.loads((folder / CHANGES).read_text())
    data["engines"]["1"]["objects"][0]["sample"] = 9
    (folder / CHANGES).write_text(json.dumps(data))
    assert "damaged" in cli("comparisons", name, "--fail-over-worse", 9, expect=1).err
    cli("comparisons", name, "--rescore")
    assert saved.open_comparison(folder).changes == mixed.changes


@pytest.mark.verify
def test_one_command_compares_a_run_with_its_original(cli, tmp_path):
    values = write_squares(tmp_path / "squares") | {"model": tiny_detr()}
    changes = [word for key, value in values.items() for word in ("--set", f"{key}={value}")]
    cli("train", "start", "finetune-detector", "--name", "squares", *changes)
    summary = cli("train", "compare", "squares", "--engine", "torch", "-o", tmp_path, "--json").json
    (run,) = cli("train", "list", "--json").json
    assert [engine["model"] for engine in summary["engines"]] == [str(tiny_detr()), run["model"]]
    found = summary["engines"][1]["changes"]
    assert found["frames"] == len(summary["frames"]) and found["new_class"]
    assert "Before and after" in (tmp_path / "report.html").read_text()
