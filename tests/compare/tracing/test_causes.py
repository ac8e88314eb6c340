"""Each kind of cause is named, at its node, and confirmed by undoing it."""

from contextlib import ExitStack

import numpy as np
import onnx
import pytest

from tests.compare.tracing import planting, tiny
from tests.support.faults import plant_overflow
from tests.support.media import write_images
from tests.support.ready_files import HEIGHT, WIDTH, converted, original
from workers.compare.causes.finder import find_causes
from workers.compare.causes.suspects import split_down
from workers.compare.tracing.job import TraceRequest, trace
from workers.compare.tracing.measure import channel_error, output_damage
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.evaluator import Evaluator
from workers.engine.loaded import LoadedEngine
from workers.graph import onnx_graph
from workers.graph.repair.sites import QuantizedGraph
from workers.graph.variants import fp16
from workers.media.inputs import parse_frame

ORT = EngineSpec("onnxruntime")


@pytest.fixture
def card(tmp_path):
    return tiny.network(tmp_path)


@pytest.fixture
def sound(card):
    models = tiny.by_onnx_runtime(card), card.with_suffix("")
    return QuantizedGraph(*map(onnx_graph.load, models))


def traced(card, other, reference=ORT, **more):
    if isinstance(other, onnx.ModelProto):
        onnx.save(other, file := card.with_name("planted.onnx"))
        other = EngineSpec("onnxruntime", file=file)
    frames = (parse_frame(f"{card.parent / 'frames'}#0"),)
    (found,) = trace(TraceRequest(ModelSpec("tensor", str(card)), reference, other, frames, **more))
    return found


def first(found):
    return found.causes[0].node, found.causes[0].kind, found.causes[0].confirmed


def activation(graph, node):
    return next(site for site in graph.at(node) if site.role == "activation")


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_head_s_shared_scale_is_first_though_its_error_is_small(tmp_path, form):
    card = tiny.network(tmp_path, pixels=300)
    found = traced(card, EngineSpec("onnxruntime", file=tiny.by_onnx_runtime(card, form)))
    assert first(found) == ("join", "shared scale", True)
    assert "8 of 12 channels" in found.causes[0].sentence
    assert found.causes[0].nodes == ("join", "rows"), "the Reshape after it rounds alike"
    assert found.ranked()[0].name != "join" and all(n.error < 0.1 for n in found.nodes)
    assert {"stem", "early", "late", "scores"} < {node.name for node in found.nodes}


@pytest.mark.parametrize("kind", ["clipping", "shared scale", "coarse weights", "bias"])
def test_a_planted_int8_fault_is_named_and_undone(card, sound, kind):
    if kind == "coarse weights":
        model = planting.with_coarse_weights(sound, "early")
    elif kind == "bias":
        model = planting.with_bias(sound, "early", np.linspace(-0.6, 0.6, 8))
    else:
        factor = 0.15 if kind == "clipping" else 60
        model = planting.with_range(sound, activation(sound, "early/Relu"), factor)
    found = traced(card, model)
    assert first(found) == ("early", kind, True) and found.first_divergence == "early"
    assert found.causes[0].recovers > 0 and found.causes[0].removes > 0.5


def test_a_relu_that_a_range_stands_for_is_no_fault(card):
    model = onnx_graph.load(tiny.by_onnx_runtime(card))
    found = traced(card, planting.with_constant(model, "early/Relu.out_scale", lambda s: s * 60))
    assert first(found) == ("early", "shared scale", True)


def test_a_fault_that_another_hides_is_found_too(card, sound):
    once = planting.with_range(sound, activation(sound, "stem/Relu"), 0.001)
    graph = QuantizedGraph(once, sound.original)
    found = traced(card, planting.with_range(graph, activation(graph, "late/Relu"), 0.001))
    assert {(c.node, c.kind, c.confirmed, c.hidden_by) for c in found.causes} == {
        ("stem", "clipping", True, ("late",)),
        ("late", "clipping", True, ("stem",)),
    }


@pytest.mark.parametrize("stored", [False, True])
def test_an_overflow_is_undone_with_the_node_that_reads_it(card, stored):
    file = plant_overflow(card.with_suffix(""), card.with_name("large.onnx"), "early")
    other = EngineSpec("onnxruntime", "fp16-sim", file=file)
    if stored:
        onnx.save(fp16.convert(onnx_graph.load(file), ()), half := card.with_name("half.onnx"))
        other = EngineSpec("onnxruntime", file=half)
    found = traced(card, other, EngineSpec("onnxruntime", file=file))
    if stored:  # a CPU computes it in fp32, but a traced tensor is cast
        assert not found.reproduces
    else:
        assert first(found) == ("planted", "overflow", True)
        assert found.causes[0].nodes == ("planted", "lower") and found.causes[0].recovers > 0.9


@pytest.mark.parametrize("fused", [False, True])
def test_a_runtime_that_computes_something_else(card, fused):
    with planting.faulty_runtime(card.parent, "early", fused=fused):
        found = traced(card, EngineSpec("onnxruntime", options=planting.FAULTY))
    node = "early/Relu" if fused else "early"  # exposed, a fused node is right
    assert first(found) == (node, "runtime", True) and found.first_divergence == node
    assert found.reproduces != fused and found.causes[0].removes > 0.99


def test_a_converter_that_changed_an_operator(card):
    model = onnx_graph.load(card.with_suffix(""))
    next(node for node in model.graph.node if node.name == "late/Relu").op_type = "Tanh"
    found = traced(card, model)
    assert first(found) == ("late/Relu", "runtime", True)
    assert "other file" in found.causes[0].sentence


def test_engines_that_agree_have_no_cause(card):
    found = traced(card, EngineSpec("openvino"))
    assert (found.causes, found.first_divergence) == ((), None)


def test_with_no_trials_nothing_is_confirmed(card, sound):
    found = traced(card, planting.with_coarse_weights(sound, "late"), trials=0)
    assert first(found) == ("late", "coarse weights", False) and found.causes[0].recovers is None


def test_a_tflite_file_s_cause_is_named_but_unconfirmed(tmp_path):
    bad = converted(tmp_path / "bad.tflite", "int8", clipped="middle")
    pixels = np.random.default_rng(0).integers(0, 256, (2, HEIGHT, WIDTH, 3), np.uint8)
    write_images(tmp_path / "own" / "frames", list(pixels))
    found = traced(original(tmp_path / "own"), EngineSpec("litert", file=bad))
    assert first(found) == ("middle/Relu", "clipping", False) and found.causes[0].recovers is None
    assert any("unconfirmed" in note for note in found.notes)


def test_causes_are_confirmed_over_several_samples(card, sound):
    onnx.save(planting.with_coarse_weights(sound, "late"), file := card.with_name("bad.onnx"))
    with ExitStack() as stack:
        engines = [
            stack.enter_context(LoadedEngine(ModelSpec("tensor", str(card)), spec))
            for spec in (ORT, EngineSpec("onnxruntime", file=file))
        ]
        found = find_causes(*engines, [[p] for p in tiny.PIXELS[:3]], Evaluator("tensor"))
    assert first(found) == ("late", "coarse weights", True)
    assert max(found.harms, key=found.harms.get) == "late"


def test_halving_finds_a_harmful_node_that_errs_little():
    nodes, tried = [str(number) for number in range(200)], []

    def harm(part):
        tried.append(part)
        return 0.002 * len(part) ** 0.5 + ("137" in part)

    found = split_down(nodes, harm, worst=0.05, trials=24)
    assert max(found, key=found.get) == "137" and len(tried) <= 17


def test_small_channels_count():
    signal = np.random.default_rng(0).uniform(0.5, 1, (1, 10, 50)).astype(np.float32)
    signal[:, :2] *= 300
    lost = np.where(signal > 1, signal, 0)
    assert channel_error(lost - signal, signal) == pytest.approx(0.8)
    assert output_damage({"rows": lost}, {"rows": signal}) == pytest.approx(1)
