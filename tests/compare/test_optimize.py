"""The search, on tiny graphs and with made-up times."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests import doubles
from tests.support.optimizing import MadeUpMeter, chain, noise
from workers.backends import load_backend
from workers.compare.holdout import hold_out
from workers.compare.optimize import delivery, wording
from workers.compare.optimize.engines import open_families
from workers.compare.optimize.footage import Footage
from workers.compare.optimize.job import mend, optimize
from workers.compare.optimize.request import MendRequest, OptimizeRequest
from workers.compare.optimize.sensitivity import output_harm
from workers.compare.timing import Speed
from workers.core.agreement import Agreement
from workers.core.errors import InputError, UsageError
from workers.core.hosts import Host, save_host
from workers.core.progress import SECONDS, Progress, listening
from workers.core.specs import EngineSpec
from workers.engine.edited_graphs import run_exactly
from workers.engine.evaluator import Evaluation
from workers.engine.loaded import LoadedEngine
from workers.graph.slices import Slicer
from workers.graph.variants.recipe import DEFAULT_METHODS
from workers.graph.variants.saved import find_variant
from workers.media.inputs import resolve_input
from workers.models.catalog import model_spec

ORT, STATIC = "onnxruntime fp32", "onnxruntime int8 (static)"
USUAL = {ORT: 100, STATIC: 40}
COUNT = 80


@pytest.fixture
def asking(tmp_path):
    def make(*engines, fragile=(), peaks=(255,) * COUNT, target=0.96, **more):
        model = model_spec("tensor", str(chain(tmp_path / "chain.onnx", fragile)))
        sets = tuple(resolve_input(noise(tmp_path / "frames", peaks))[0])
        specs = tuple(map(EngineSpec.parse, engines))
        return OptimizeRequest(model, sets, target, specs, tuning_samples=6, **more)

    return make


@pytest.fixture
def second_half(tmp_path):
    """Which of the frames are for the check."""
    sets = resolve_input(noise(tmp_path / "like", [255] * COUNT))[0]
    return np.isin(np.arange(COUNT), hold_out(sets, share=0.5).judged[0].indices)


def result(request, costs=USUAL, **how):
    *_, standing = optimize(request, MadeUpMeter(costs, **how))
    return standing, standing.candidates[standing.best]


def test_the_fastest_engine_wins_with_no_more_in_fp32_than_it_needs(asking):
    costs = USUAL | {"openvino fp32": 80, "openvino int8 (static)": 30}
    standing, best = result(asking("onnxruntime", "openvino", fragile=(1, 4)), costs)
    assert standing.met and standing.score.agreement > 0.96
    assert (best.engine.backend, set(best.variant.keep_fp32)) == ("openvino", {"layer1", "layer4"})
    assert (best.speedup, best.ms) == pytest.approx((2, 40)), "against the fastest fp32 engine"
    assert standing.candidates[standing.baseline].title == "openvino:fp32"
    assert "Left 2 nodes in fp32" in best.changes[-1]
    assert not any("pay" in note or "busy" in note for note in standing.notes)

    assert not any(c.kept for c in standing.candidates if c.engine.backend == "onnxruntime")
    own = [c for c in standing.candidates if c.engine == best.engine]
    other_methods = [c.variant.methods != DEFAULT_METHODS for c in own]
    assert other_methods.index(True) < [c.kept > 0 for c in own].index(True), "int8 comes first"


@pytest.mark.parametrize(
    ("costs", "fragile", "sentence"),
    [
        ({ORT: 100, STATIC: 125}, (), "on this machine: at best it runs at 0.80x the speed"),
        ({ORT: 100, STATIC: 93}, (1, 4), "on this machine at this target"),
    ],
)
def test_it_says_when_int8_does_not_pay(asking, costs, fragile, sentence):
    standing, best = result(asking("onnxruntime", fragile=fragile), costs)
    assert (best.title, best.speedup, best.variant, standing.met) == (
        "onnxruntime:fp32",
        1,
        None,
        True,
    )
    assert any(f"int8 does not pay {sentence}" in note for note in standing.notes)


def test_a_named_variant_that_is_slower_than_fp32_keeps_the_least_in_fp32(asking):
    request = asking("onnxruntime:int8-static", fragile=(2,))
    standing, best = result(request, {ORT: 100, STATIC: 150}, per_node=-8)
    assert standing.met and best.variant.keep_fp32 == ("layer2",)
    assert any("int8 does not pay" in note for note in standing.notes)


def test_a_precision_that_no_file_can_hold_is_listed_beside_the_best(asking, monkeypatch):
    from workers.backends.base import AS_IS
    from workers.backends.onnxruntime import _CPU_VARIANTS

    monkeypatch.setitem(_CPU_VARIANTS, "bf16", AS_IS)
    standing, best = result(asking("onnxruntime"), USUAL | {"onnxruntime bf16": 20})
    beside = standing.candidates[standing.beside]
    assert (best.engine.variant, beside.engine.variant) == ("int8-static", "bf16")
    assert "onnxruntime:bf16 is faster, at 5.00x" in wording.details(standing)
    with pytest.raises(UsageError, match="No ONNX file can hold"):
        delivery.export_request(standing, standing.beside, None, beside.engine, None, {})


def test_a_failed_check_is_learnt_from_and_the_next_is_on_fresh_frames(asking, second_half):
    peaks = np.where(second_half, 255, 100)  # the calibration clips the frames of the check
    standing, best = result(asking("onnxruntime", peaks=peaks))
    assert standing.met and best.kept == 0 and "recalibrated" in best.title
    assert any("learnt from those" in note for note in standing.notes)
    used = {int(Path(n).stem) for n in (*best.variant.calibration, *best.variant.tuned_on)}
    checked_on = set(standing.unused[0].indices.tolist())
    assert second_half[list(used)].any() and not used & checked_on
    assert standing.apart and second_half[list(checked_on)].sum() >= 20


@pytest.mark.parametrize("fault", ["empty", "unreadable"])
def test_no_evidence_is_no_pass(asking, second_half, tmp_path, fault):
    request = asking("onnxruntime", peaks=np.where(second_half & (fault == "empty"), 0, 255))
    for index in np.flatnonzero(second_half) if fault == "unreadable" else ():
        (tmp_path / "frames" / f"{index:03}.png").write_bytes(b"no picture")
    request = replace(request, engines=(EngineSpec("onnxruntime", "int8"),))
    standing, best = result(request)
    assert best.enough and not standing.met and "nothing shows that it holds" in standing.limit
    assert delivery.verdict(standing, standing.best).agreement is None

    wish = MendRequest(request.model, request.engines[0], "mix", request.frames, 0.9)
    *_, mended = mend(wish, MadeUpMeter(USUAL))
    assert not mended.met and np.isnan(mended.after.agreement) and not find_variant("mix").met


def test_footage_that_is_empty_or_cannot_be_split_is_no_pass(asking):
    standing, _ = result(asking("onnxruntime:int8-static", peaks=[255]))
    assert not standing.met and "too few frames" in standing.limit
    with pytest.raises(InputError, match="found nothing"):
        result(asking("onnxruntime", peaks=[0] * 8))


def test_time_left_is_of_the_whole_search_and_a_budget_ends_it(asking):
    request = asking("onnxruntime:int8-static", fragile=(1, 4), checking_samples=8)
    heard = []
    with listening(heard.append):
        whole, _ = result(request, tick=0.02)
    timed = [e for e in heard if isinstance(e, Progress) and e.unit == SECONDS]
    assert len({event.stage for event in timed}) > 4
    assert all(a.done < b.done < b.total for a, b in pairwise(timed))

    standing, best = result(replace(request, budget=whole.seconds / 4), tick=0.02)
    assert len(standing.candidates) < len(whole.candidates) and whole.met
    assert not standing.met and "The time budget limits it" in standing.limit
    assert standing.score.frames == 8 and best.variant is not None


def test_any_standing_can_be_saved_but_only_a_check_meets_a_target(asking):
    events = optimize(asking("onnxruntime"), MadeUpMeter(USUAL, tick=0.2, busy=0.5))
    early = next(s for s in events if s.candidates[s.best].variant)
    events.close()
    assert "other programs took 50%" in early.notes[0] and "not checked" in wording.summary(early)
    assert str(delivery.keep(early, early.best, "early")) == "onnxruntime:early"
    saved = find_variant("early")
    assert saved.met is False and saved.ranges_path.is_file()


@pytest.mark.parametrize("engines", [(), ("ascend:fp16",)])
def test_a_chip_with_no_fp32_is_searched_too(asking, monkeypatch, tmp_path, engines):
    doubles.install("ascend", monkeypatch, tmp_path, None).chip = "Ascend310P3"
    request, notes = asking(*engines), []
    monkeypatch.setattr(
        "workers.compare.optimize.engines.list_runtimes",
        lambda _: {"ascend": load_backend("ascend").probe()},
    )
    with ExitStack() as stack:
        reference = stack.enter_context(LoadedEngine(request.model, EngineSpec("onnxruntime")))
        families = open_families(request, reference, Footage(request).calibration(), stack, notes)
    assert {f.spec.variant for f in families if f.spec.backend == "ascend"} == {"fp16"}
    assert not notes


def test_a_variant_on_a_host(asking):
    save_host(Host("near", python=sys.executable))
    request = asking("onnxruntime:int8-static@near/cpu", fragile=(3,), checking_samples=4)
    standing, best = result(request)
    assert standing.met and best.variant.keep_fp32 == ("layer3",)
    assert standing.score.actual.endswith("on near/cpu")
    assert standing.candidates[standing.baseline].engine.host == "near"


def test_slices_in_turn_give_the_whole_graph_s_outputs(tmp_path):
    model = onnx.load(chain(tmp_path / "chain.onnx", fragile=(1,), layers=3))
    model.graph.node[-1].CopyFrom(onnx.helper.make_node("Add", ["layer2.out", "x"], ["y"], "skip"))
    tensors = {"x": np.random.default_rng(0).random((1, 3, 16, 16), np.float32)}
    wanted, slicer = run_exactly(model, tensors)["y"], Slicer(model)
    parts = slicer.cut_before(["layer1", "layer2"])
    assert [part.inputs for part in parts] == [("x",), ("lift1.out",), ("drop1.out", "x")]
    for part in parts:
        tensors |= run_exactly(slicer.model_of(part, tensors), tensors)
    np.testing.assert_array_equal(tensors["y"], wanted)


def test_harm_to_scores_is_not_drowned_by_the_boxes_beside_them():
    both = np.ones((1, 2, 64)) * [[[300], [0.5]]]
    boxes, scores = (both + np.reshape(step, (1, 2, 1)) for step in ([3, 0], [0, 0.4]))
    assert output_harm({"y": scores}, {"y": both}) > 100 * output_harm({"y": boxes}, {"y": both})


def test_a_speed_must_clear_the_noise_to_count():
    steady = Speed(((100, 90),) * 9)
    noisy = Speed(tuple((100, ms) for ms in (60, 70, 80, 85, 90, 100, 120, 130, 150)))
    drifting = Speed(tuple((ms, 0.9 * ms) for ms in range(100, 1000, 100)))
    assert steady.speedup == pytest.approx(noisy.speedup)
    assert steady.beats() and drifting.beats() and not noisy.beats()
    assert not Speed(((0.1, 0.05),) * 9).beats() and not steady.beats(Speed())


def test_the_interval_of_an_agreement():
    def of(*values):
        return Evaluation([Agreement(value) for value in values])

    assert of(*[1] * 24).interval == pytest.approx((0.862, 1), abs=1e-3)
    assert of(0.7, 0.8, 0.9).interval == pytest.approx((0.552, 1), abs=1e-3)
    assert of(0.9).interval is None and not Evaluation([Agreement(1, empty=True)]).holds(0.5)
