"""Which frames a mend calibrates, tunes and checks on."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.comparing import colour_card, colour_folder, colour_frames
from tests.support.media import write_images
from workers.compare.optimize.footage import Footage
from workers.compare.optimize.job import mend
from workers.compare.optimize.request import MendRequest
from workers.core.frames import FrameRef, Skipped
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.calibration import spread
from workers.graph.variants.saved import find_variant
from workers.media.inputs import resolve_input


@pytest.fixture
def request_on(tmp_path):
    model = ModelSpec("segment", str(colour_card(tmp_path / "model")))

    def make(folder, **more):
        engine, sets = EngineSpec("onnxruntime", "int8-static"), tuple(resolve_input(folder)[0])
        return MendRequest(model, engine, "mix", sets, 0.5, checking_samples=2, **more)

    return make


def outcome(request):
    """The last event, and the indices of the frames that calibrated, tuned and were left."""
    *_, mended = mend(request)
    variant = find_variant(request.name)
    used = (variant.calibration, variant.tuned_on)
    calibrated, tuned = (
        {int(Path(name).stem.removeprefix("frame_")) for name in names} for names in used
    )
    return mended, calibrated, tuned, set(mended.unused[0].indices.tolist())


@pytest.mark.parametrize("added", [0, 2])
def test_calibrating_tuning_and_checking_share_no_frame(request_on, tmp_path, added):
    footage = colour_folder(tmp_path / "frames", 80)
    mended, calibrated, tuned, left = outcome(request_on(footage, add_worst=added))
    assert (len(calibrated), len(tuned), len(left)) == (16 + added, 16, 40)
    assert len(calibrated | tuned | left) == 72 + added
    assert mended.met and mended.apart and not any("flatters" in note for note in mended.notes)


@pytest.mark.parametrize(("count", "apart"), [(20, True), (1, False)])
def test_too_little_footage_is_admitted(request_on, tmp_path, count, apart):
    mended, calibrated, tuned, _ = outcome(request_on(colour_folder(tmp_path / "frames", count)))
    assert tuned == calibrated and any("flatters" in note for note in mended.notes)
    assert mended.apart == apart


def test_a_second_mend_is_not_checked_on_the_frames_of_the_first(request_on, tmp_path):
    first = request_on(colour_folder(tmp_path / "frames", 80))
    *_, left = outcome(first)
    added = min(left)
    outcome(replace(first, add_frames=(FrameRef(first.frames[0].source, added),)))
    second = replace(first, engine=EngineSpec("onnxruntime", "mix"))  # it replaces itself
    _, calibrated, tuned, still_left = outcome(second)
    assert still_left == left - {added} and not calibrated & tuned


@pytest.mark.parametrize("part", ["calibration", "tuned_on", "unused", "listing"])
def test_input_that_cannot_be_read_is_named_and_is_no_pass(request_on, tmp_path, part):
    footage = colour_folder(tmp_path / "frames", 80)
    request = replace(request_on(footage), checking_samples=40)
    if part == "listing":
        request = replace(request, skipped=(Skipped(name := "bad.mp4", "it is no video"),))
    else:
        parts = Footage(request)
        parts.use(calibration := parts.calibration().frames)
        drawn = {"calibration": calibration, "tuned_on": spread(parts.spare(), 16)}
        name = f"frame_{drawn.get(part, spread(parts.fresh(), 1))[0].index}.png"
        (footage / name).write_bytes(b"no picture")
    *_, mended = mend(request)
    assert mended.after.agreement > 0.9 and not mended.met and not find_variant("mix").met
    assert name in mended.limit and len(mended.skipped) == 1


def test_mostly_empty_footage_is_tuned_on_more_frames(request_on, tmp_path):
    (busy,), empty = colour_frames(1), np.full((48, 64, 3), (220, 60, 30), np.uint8)
    shows = np.random.default_rng(0).random(160) < 0.25
    footage = write_images(tmp_path / "frames", [busy if shown else empty for shown in shows])
    *_, tuned, _ = outcome(request_on(footage, tuning_samples=8))
    assert 16 <= len(tuned) <= 24 and shows[list(tuned)].sum() > 4
