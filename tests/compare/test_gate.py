"""A gate passes only if every input was read, and some frame that is not empty was judged."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.comparing import finish, mask_plan, until
from tests.support.media import write_images
from workers.compare import saved
from workers.compare.gate import Gate, Tally
from workers.compare.optimize.check import run_check
from workers.compare.optimize.footage import Footage
from workers.compare.optimize.request import MendRequest
from workers.compare.report import write_report
from workers.compare.summary import caveats, failures, summarise, worst_frames
from workers.compare.sweep import ResumeRequest, SweepRequest, resume, sweep
from workers.core.errors import NonFiniteError
from workers.core.frames import Skipped
from workers.core.progress import Notice, listening
from workers.core.specs import EngineSpec, ModelSpec
from workers.media.inputs import resolve_input
from workers.tasks.segment.result import Segmentation

NOTHING, CAT, DOG = (np.full((2, 2), class_id) for class_id in range(3))
# The reference's mask and the other's. None: the engine fails.
FATES = {
    "same": (CAT, CAT),
    "different": (CAT, DOG),
    "empty": (NOTHING, NOTHING),
    "unreadable": (CAT, CAT),
    "failed": (CAT, None),
    "unjudged": (None, CAT),
}
levels = st.sampled_from([0, 0.5, 1])


def runs(*rare):
    """Mostly sound frames, or hardly a run would pass."""
    return st.lists(
        st.sampled_from(["same", "empty"] * 4 + ["different", *rare]), min_size=1, max_size=5
    )


def should_pass(fates, skipped, level):
    judged = [fate == "same" for fate in fates if fate in ("same", "different")]
    all_ran = not skipped and set(fates) <= {"same", "different", "empty"}
    return bool(all_ran and judged and np.mean(judged) >= level)


def spoil(image):
    image.write_bytes(image.read_bytes()[:45])


@settings(max_examples=40)
@given(runs("unreadable", "failed", "unjudged"), st.sampled_from([0, 0, 0, 1]), levels)
@example(["same", "empty"], 0, 1)
@example(["same"], 1, 0)
@example(["empty"], 0, 0)
@example(["same", "unreadable"], 0, 0)
@example(["same", "failed"], 0, 0)
@example(["same", "unjudged"], 0, 0)
def test_a_sweep_passes_only_on_evidence(tmp_path_factory, fates, videos, level):
    folder = tmp_path_factory.mktemp("sweep")

    def damage(footage):
        for number in (n for n, fate in enumerate(fates) if fate == "unreadable"):
            spoil(footage / f"frame_{number}.png")
        for number in range(videos):
            (footage / f"bad{number}.mp4").write_bytes(bytes(500))

    plan = mask_plan(folder, [FATES[fate] for fate in fates], damage)
    reopened = saved.open_comparison(finish(sweep(SweepRequest(plan))).entry.folder)
    expected = should_pass(fates, videos, level)
    assert (not failures(reopened, Gate(level))) == expected
    assert failures(reopened, Gate(worst=0)) or should_pass(fates, videos, 0)


class StandIn:
    """An engine that reads each frame's fate from its grey level."""

    def __init__(self, side):
        self.side = side

    def measure(self, request):
        classes = list(FATES.values())[request.images[0][0, 0, 0]][self.side]
        if classes is None:
            raise NonFiniteError("It gave NaN.")
        return SimpleNamespace(value=[Segmentation(classes, ())], actual=None, timing=None)


@settings(max_examples=40)
@given(runs("unreadable", "failed"), st.sampled_from([0, 0, 0, 1]), levels)
@example(["same", "empty"], 0, 1)
@example(["same"], 1, 0)
@example(["empty"], 0, 0)
@example(["unreadable"], 0, 0)
@example(["same", "unreadable"], 0, 0)
@example(["same", "failed"], 0, 0)
def test_the_check_of_a_mend_passes_only_on_evidence(tmp_path_factory, fates, videos, level):
    greys = [np.full((8, 8, 3), list(FATES).index(fate), np.uint8) for fate in fates]
    folder = write_images(tmp_path_factory.mktemp("check"), greys + greys[:1] * len(greys))
    for number in (n for n, fate in enumerate(fates) if fate == "unreadable"):
        spoil(folder / f"frame_{number}.png")
    sets, skipped = tuple(resolve_input(folder)[0]), (Skipped("bad.mp4", "no video"),) * videos
    footage = Footage(
        MendRequest(ModelSpec("segment", ""), EngineSpec("x"), "", sets, skipped=skipped)
    )
    assert footage.fresh()[0].indices.tolist() == list(range(len(fates)))

    check = run_check(footage, StandIn(0), StandIn(1), len(fates))
    assert (not check.shortfall(level, footage.skipped)) == should_pass(fates, videos, level)


def test_what_was_skipped_is_in_the_report_the_summary_and_the_saved_gate(cli, tmp_path):
    names = [f"<b>{number}.mp4" for number in range(7)]
    plan = mask_plan(
        tmp_path, [(CAT, CAT)], lambda footage: [(footage / name).touch() for name in names]
    )
    name = finish(sweep(SweepRequest(plan))).entry.folder.name
    told = cli("comparisons", name, "--fail-under", 0.9, "-o", tmp_path / "out", expect=1).err
    assert "FAIL: Skipped <b>0.mp4" in told and "Skipped 2 more inputs" in told
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert [item["path"] for item in summary["skipped"]] == names and not summary["gate"]["passed"]
    page = (tmp_path / "out" / "report.html").read_text()
    assert "The gate fails" in page and "&lt;b&gt;6.mp4" in page and "<b>6" not in page


def test_saved_outputs_of_an_earlier_sweep_are_named(tmp_path):
    heard = []
    for count in (2, 1):
        plan = mask_plan(tmp_path / str(count), [(CAT, CAT)] * count, save_outputs=tmp_path / "out")
        with listening(heard.append):
            finish(sweep(SweepRequest(plan)))
    (notice,) = (event for event in heard if isinstance(event, Notice))
    assert "frame_1.png.npz" in notice.text


def test_a_reference_alone_passes_no_gate():
    alone = [Tally("A", np.ones(3), is_reference=True)]
    assert not Gate().failures(alone)
    assert Gate(0).failures(alone) == ["No engine was compared with the reference."]


def test_with_no_gate_empty_results_are_still_called_no_evidence(tmp_path):
    found = finish(sweep(SweepRequest(mask_plan(tmp_path, [(NOTHING, NOTHING)]))))
    assert not failures(found, Gate()) and "found nothing" in caveats(found, Gate())[0]
    page = write_report(found, tmp_path / "out").read_text()
    assert "found nothing" in page and "big good" not in page


def test_ground_truth_that_scores_nothing_fails_the_saved_gate_too(tmp_path):
    truth = write_images(tmp_path / "truth", [np.zeros((8, 8), np.uint8)], name="other{}.png")
    found = finish(sweep(SweepRequest(mask_plan(tmp_path, [(CAT, CAT)], truth=truth))))
    (failure,) = failures(found, Gate(0.5))
    assert failure.startswith("Skipped truth")


def cats_in(folder, *numbers):
    folder.mkdir()
    for number in numbers:
        Image.new("L", (16, 16), 1).save(folder / f"frame_{number}.png")
    return folder


def test_what_the_accuracy_leaves_out_is_saved_with_it(tmp_path):
    cat, truth = np.ones((16, 16)), cats_in(tmp_path / "truth", 0, 7)
    found = finish(sweep(SweepRequest(mask_plan(tmp_path, [(cat, cat)] * 2, truth=truth))))
    (note,) = caveats(found, Gate(1))
    assert "1 frame with no label" in note and "frame_7" in note
    assert "frame_7" in write_report(found, tmp_path / "out").read_text()


def test_accuracy_is_never_of_only_the_frames_that_are_still_there(tmp_path):
    cat, truth = np.ones((16, 16)), cats_in(tmp_path / "truth", 0, 1)
    events = sweep(SweepRequest(mask_plan(tmp_path, [(cat, cat), (cat, 2 * cat)], truth=truth)))
    until(events, 2)
    image = tmp_path / "footage" / "frame_1.png"
    image.rename(tmp_path / "away")
    found = finish(events)
    assert not found.engines[1].accuracy and found.can_continue
    assert "frame_1.png" in failures(found, Gate())[0]

    (tmp_path / "away").rename(image)
    found = finish(resume(ResumeRequest(found.entry.folder)))
    assert found.engines[1].accuracy["Pixel accuracy"] == 0.5 and not failures(found, Gate())


def test_the_worst_masks_are_those_with_the_most_area_that_differs(tmp_path):
    whole = np.ones((20, 20))
    whole[:10] = 0
    speck, shifted = whole.copy(), np.roll(whole, 1, axis=0)
    speck[0, 0] = 2
    masks = [(whole, speck)] * 9 + [(whole, shifted)]
    found = finish(sweep(SweepRequest(mask_plan(tmp_path, masks))))
    assert worst_frames(found, 1)[0] == 9 and found.result(9, 1) is not None
    assert summarise(found)[1].worst == pytest.approx((1 + 199 / 200) / 3)
    assert "frame_0.png" in failures(found, Gate(worst=0.7))[0], "the gate goes by agreement"
