"""Reading and editing graphs that other tools have quantized."""

import copy
import json

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support.quantized_files import (
    Net,
    every_operator,
    feeds,
    mixed_head,
    plain_net,
    quantized,
)
from workers.core.errors import InputError, NewerFormatError
from workers.graph import onnx_graph
from workers.graph.repair import head
from workers.graph.repair.edits import Requantize, Rescale, RestoreBias, Undo, edited
from workers.graph.repair.qdq_form import to_qdq
from workers.graph.repair.sites import QuantizedGraph
from workers.graph.variants.recipe import Recipe
from workers.graph.variants.rewrite import rewrite
from workers.models.files import joins

FEEDS = feeds(4, seed=1)
forms = pytest.mark.parametrize("form", ["QDQ", "QOperator"])


def run(model):
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return np.array([np.concatenate([a.ravel() for a in session.run(None, f)]) for f in FEEDS])


def tensor_of(model, name):
    onnx_graph.add_outputs(model := copy.deepcopy(model), [name])
    return onnxruntime.InferenceSession(model.SerializeToString()).run([name], FEEDS[0])[0]


def error(model, original):
    return np.linalg.norm(run(model) - (expected := run(original))) / np.linalg.norm(expected)


def read(source, form="QDQ", **options):
    model = onnx_graph.load(quantized(source, form, **options))
    return QuantizedGraph(model, onnx_graph.load(source))


def keys(graph, *roles):
    return [key for key, site in graph.sites.items() if site.role in roles]


@pytest.mark.parametrize("per_channel", [False, True])
def test_integer_operators_become_pairs_that_compute_the_same(per_channel, tmp_path):
    source = every_operator(tmp_path / "net.onnx")
    model = onnx_graph.load(quantized(source, "QOperator", per_channel=per_channel))
    assert len({n.op_type for n in model.graph.node if n.op_type.startswith("QLinear")}) >= 10
    original = onnx_graph.load(source)
    expanded = to_qdq(model, original)
    np.testing.assert_allclose(run(expanded), run(model), atol=1e-6)
    assert [entry.domain for entry in expanded.opset_import] == [""]
    computing = [n for n in expanded.graph.node if not n.op_type.endswith("uantizeLinear")]
    assert {(n.name, n.op_type) for n in computing} == {
        (n.name, n.op_type) for n in original.graph.node
    }


@forms
@pytest.mark.parametrize("named", [True, False])
def test_undoing_every_site_gives_back_the_original(form, named, tmp_path):
    source = every_operator(tmp_path / "net.onnx")
    if not named:
        model = onnx.load(source)
        for node in model.graph.node:
            node.name = ""
        onnx.save(model, source)
    graph = read(source, form)
    assert {site.node for site in graph.sites.values()} <= {
        node.name for node in graph.original.graph.node
    }
    undone = edited(graph, map(Undo, graph.sites))
    assert error(undone, graph.original) < 1e-6 < error(graph.model, graph.original)
    assert len(undone.graph.node) == len(graph.original.graph.node)
    assert not any(tensor.data_type in (2, 3, 6) for tensor in undone.graph.initializer)


@forms
def test_with_no_original_a_folded_relu_survives_its_pair(form, tmp_path):
    source = plain_net(tmp_path / "net.onnx")
    model = onnx_graph.load(quantized(source, form))
    assert "Relu" not in {node.op_type for node in model.graph.node}
    graph = QuantizedGraph(model)
    assert error(edited(graph, map(Undo, graph.sites)), onnx_graph.load(source)) < 0.05


def test_weights_of_another_model_are_not_restored(tmp_path):
    model = onnx_graph.load(quantized(plain_net(tmp_path / "a.onnx")))
    graph = QuantizedGraph(model, onnx_graph.load(plain_net(tmp_path / "b.onnx", gains=0.5)))
    assert [graph.exact(site) for site in graph.at("/stem") if site.role != "activation"] == [
        None,
        None,
    ]
    assert all(graph.exact(s) is not None for s in graph.at("/middle") if s.role != "activation")


def test_a_batch_norm_that_the_tool_folded_is_folded_into_restored_weights(tmp_path):
    net = Net()
    statistics = [net.random(8), net.random(8), net.random(8), np.abs(net.random(8)) + 0.5]
    normal = net("BatchNormalization", "norm", net.conv("stem", "x", 3, 8), *statistics)
    net.conv("y", net("Relu", "relu", normal), 8, 2)
    source = net.save(tmp_path / "net.onnx", y=[1, 2, 16, 16])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "folded.onnx")
    onnxruntime.InferenceSession(source, options)
    model = onnx_graph.load(quantized(tmp_path / "folded.onnx"))
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}
    graph = QuantizedGraph(model, onnx_graph.load(source))
    assert error(edited(graph, map(Undo, graph.sites)), graph.original) < 1e-5


def test_smoothed_weights_of_our_own_int8_are_restored(tmp_path):
    net = Net()
    net("MatMul", "y", "x", net.random(16, 4))
    original = onnx_graph.load(source := net.save(tmp_path / "net.onnx", y=[1, 3, 16, 4]))
    ranges = {"x": np.float32([np.zeros(16), np.linspace(1, 9, 16)])}
    graph = QuantizedGraph(
        rewrite(onnx_graph.load(source), Recipe("int8-static"), ranges), original
    )
    assert error(edited(graph, map(Undo, graph.sites)), original) < 1e-6


@forms
def test_rescaling_cures_clipping_and_refits_the_biases(form, tmp_path):
    source = plain_net(tmp_path / "net.onnx")
    clipped, sound = read(source, form, calibration=feeds(32, gain=0.3)), read(source, form)
    wide = [sound.sites[key] for key in keys(sound, "activation")]
    cured = edited(clipped, [Rescale(site.key, site.low, site.high) for site in wide])
    assert error(cured, sound.original) < 0.04 < 0.2 < error(clipped.model, sound.original)


@pytest.mark.parametrize("edit", [Requantize, Undo])
def test_coarse_weights_are_taken_from_the_original(edit, tmp_path):
    """A float weight between DQ and Q is one that ONNX Runtime would round again."""
    source = plain_net(tmp_path / "net.onnx", gains=[40] + [1] * 7)
    graph = read(source)
    (stem,) = [site for site in graph.at("/stem") if site.role == "weight"]
    rest = [
        Undo(site.key)
        for site in graph.sites.values()
        if site.node not in ("/stem", "/relu") or site.role == "constant"
    ]
    (closing,) = graph.at("/relu")
    rest.append(Rescale(closing.key, 0, 3))  # fine enough for the small channels

    def stem_error(edits):
        found = tensor_of(edited(graph, edits), closing.result)
        return np.abs(found - tensor_of(graph.original, "relu"))[:, 1:].mean()

    assert stem_error([*rest, edit(stem.key)]) < stem_error(rest) / 5


@pytest.mark.parametrize("in_float", [False, True])
def test_a_wrong_bias_is_taken_from_the_original(in_float, tmp_path):
    source = plain_net(tmp_path / "net.onnx")
    model = onnx_graph.load(quantized(source, extra_options={"QuantizeBias": not in_float}))
    (bias,) = [t for t in model.graph.initializer if t.name in ("middle.2", "middle.2_quantized")]
    bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) * 9, bias.name))
    graph = QuantizedGraph(model, original := onnx_graph.load(source))
    cured = edited(graph, [RestoreBias("/middle") if in_float else Requantize(bias.name)])
    assert error(cured, original) < 0.04 < 0.2 < error(model, original)


def test_pairs_on_one_grid_are_tied_through_nodes_that_only_move_values(tmp_path):
    graph = read(every_operator(tmp_path / "net.onnx"), "QOperator")
    for group in (["/third", "/pad"], ["/pool", "/split", "/split"], ["/gate"]):
        assert [site.node for site in graph.tied(graph.at(group[-1])[-1])] == group


@pytest.fixture
def split(tmp_path):
    """The graph with the pairs of its head undone, and the file in which that head is split."""
    graph = read(mixed_head(tmp_path / "net.onnx"))
    concats = ["/join_a", "/join_b"]
    assert not head.split_head(edited(graph, []), concats)
    after = [node.output[0] for node in head.downstream(graph.model, concats)]
    undone = [Undo(key) for key in after if key in graph.sites]
    model = edited(graph, undone)
    assert head.split_head(model, concats)
    onnx_graph.save(model, tmp_path / "split.onnx")
    return edited(graph, undone), tmp_path / "split.onnx"


def test_a_split_head_is_all_integers_and_is_joined_as_it_is_read(split):
    whole, path = split
    stored = onnx.load(path)
    onnx.checker.check_model(stored, full_check=True)
    made_by = onnx_graph.producers(stored)
    assert [made_by[value.name].op_type for value in stored.graph.output] == [
        "DequantizeLinear"
    ] * 4
    assert QuantizedGraph(stored).float_nodes() == []
    joined = onnx_graph.load(path)
    np.testing.assert_array_equal(run(joined), run(whole))
    assert head.split_again(joined)
    assert joined.graph.output == stored.graph.output
    assert joins.stated_join(joined) == joins.stated_join(stored)


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        (lambda join: join["steps"][0].update(op="Loop"), InputError),
        (lambda join: join["steps"][0].update(inputs=["x"]), InputError),
        (lambda join: join["steps"].pop(), InputError),
        (lambda join: join.update(version=99), NewerFormatError),
    ],
)
def test_a_join_that_does_not_fit_is_refused(change, refusal, split):
    model = onnx.load(split[1])
    change(join := json.loads(joins.stated_join(model)))
    joins.state_join(model, join)
    onnx.save(model, split[1])
    with pytest.raises(refusal):
        onnx_graph.load(split[1])
