"""Which frames a mend calibrates, tunes and checks on."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.comparing import colour_card, colour_folder, colour_frames
from tests.support.media import write_images
from workers.compare.optimize.job import mend
from workers.compare.optimize.request import MendRequest
from workers.core.frames import FrameRef
from workers.core.specs import EngineSpec, ModelSpec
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
    calibrated, tuned = ({int(name.rpartition("#")[2]) for name in names} for names in used)
    return mended, calibrated, tuned, set(mended.unused[0].indices.tolist())


@pytest.mark.parametrize("added", [0, 2])
def test_calibrating_tuning_and_checking_share_no_frame(request_on, tmp_path, added):
    footage = colour_folder(tmp_path / "frames", 80)
    mended, calibrated, tuned, left = outcome(request_on(footage, add_worst=added))
    assert (len(calibrated), len(tuned), len(left)) == (16 + added, 16, 40)
    assert len(calibrated | tuned | left) == 72 + added
    assert mended.apart and not any("flatters" in note for note in mended.notes)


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


def test_mostly_empty_footage_is_tuned_on_more_frames(request_on, tmp_path):
    (busy,), empty = colour_frames(1), np.full((48, 64, 3), (220, 60, 30), np.uint8)
    shows = np.random.default_rng(0).random(160) < 0.25
    footage = write_images(tmp_path / "frames", [busy if shown else empty for shown in shows])
    *_, tuned, _ = outcome(request_on(footage, tuning_samples=8))
    assert 16 <= len(tuned) <= 24 and shows[list(tuned)].sum() > 4
