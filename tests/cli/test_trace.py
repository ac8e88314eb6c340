"""`trace` on two cards, and with a saved comparison."""

import shutil
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

from tests.compare.tracing import planting, tiny
from workers.compare import saved
from workers.compare.tracing import stored
from workers.graph import onnx_graph
from workers.media.inputs import parse_frame

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def card(tmp_path):
    return tiny.network(tmp_path, pixels=300)


def command(card, *more):
    return "trace", "tensor", f"{card.parent / 'frames'}#0", *more


def second_card(card, file="tiny.onnx", more=""):
    (other := card.with_name("other.toml")).write_text(tiny.CARD.format(file) + more)
    return "--model", card, "--model", other


def test_a_cause_is_printed_with_its_proof_and_remedy(cli, card):
    text = cli(*command(card, *second_card(card, tiny.by_onnx_runtime(card).name))).out
    assert "1. join: shared scale" in text and "Undoing it" in text and "Remedy: Leave" in text


def test_a_second_card_s_own_weights_are_traced(cli, card):
    model = planting.with_constant(onnx_graph.load(card.with_suffix("")), "late.b", lambda b: b + 1)
    onnx.save(model, card.with_name("tuned.onnx"))
    found = cli(*command(card, *second_card(card, "tuned.onnx"), "--json")).json
    assert [(c["node"], c["kind"]) for c in found["causes"]] == [("late", "bias")]
    assert found["causes"][0]["recovers"] == pytest.approx(1 - found["agreement"])
    assert found["first_divergence"] == "late"


def test_a_second_card_s_own_preprocessing_is_the_cause(cli, card):
    found = cli(*command(card, *second_card(card, more="mean = [0.5, 0.5, 0.5]"), "--json")).json
    (cause,) = found["causes"]
    assert (cause["node"], cause["kind"], cause["confirmed"]) == ("stem", "preprocessing", True)
    assert not any("same outputs" in note for note in found["notes"])


def test_a_third_model_is_refused(cli, card):
    assert "twice" in cli(*command(card, *second_card(card), "--model", card), expect=2).err


def test_a_trace_takes_a_comparison_s_calibration_and_is_kept_with_it(cli, card, tmp_path):
    flags = "--model", card, "--engine", "onnxruntime", "--engine", "onnxruntime:int8-static"
    cli("compare", "tensor", card.parent / "frames", *flags, "-o", tmp_path / "report")
    (entry,) = saved.list_entries()
    name, swept = entry.folder.name, [str(ref) for ref in entry.plan.calibration]
    number = len(entry.plan) - 1
    (ref,) = entry.plan.refs(number)

    alone = cli("trace", "tensor", ref, *flags, "--json").json
    assert alone["calibration"] != swept and f"--comparison {name}" in alone["notes"][-1]
    assert stored.load_trace(entry, 1, [ref]) is None

    found = cli("trace", "tensor", ref, "--comparison", name, "--json").json
    assert found["calibration"] == swept and not any("omparison" in n for n in found["notes"])
    assert found["agreement"] == pytest.approx(saved.Comparison(entry).values[number, 1])
    kept = stored.load_trace(entry, 1, [parse_frame(str(ref))])
    assert [node.name for node in kept.ranked()] == [node["name"] for node in found["nodes"]]

    for more, problem in ((flags[:2], "its own models"), (("--engine", "openvino"), "It has")):
        assert problem in cli("trace", "tensor", ref, "--comparison", name, *more, expect=2).err
    assert "no comparison" in cli("trace", "tensor", ref, "--comparison", "../x", expect=2).err


def test_a_stored_trace_of_version_1_opens(card, tmp_path):
    frames = [parse_frame(f"{card.parent / 'frames'}#0")]
    entry = replace(saved.open_entry(SAMPLES / "comparison-v1"), folder=tmp_path)
    (path := stored.trace_path(entry, 1, frames)).parent.mkdir()
    shutil.copy(SAMPLES / "trace-v1" / "trace.json", path)
    found = stored.load_trace(entry, 1, frames)
    assert (found.causes[0].node, found.causes[0].nodes) == ("planted", ("planted", "lower"))
    assert (found.ranked()[0].added, found.agreement) == (float("inf"), None)
