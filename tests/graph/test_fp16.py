"""The true fp16 graph, run in NumPy's float16, against the simulation."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

from tests.support.fp16 import half_precision_sizes
from workers.core.errors import EngineUnavailableError
from workers.core.storage import content_key
from workers.engine.edited_graphs import run_exactly
from workers.graph import graph_files, onnx_graph
from workers.graph.variants.recipe import Recipe
from workers.graph.variants.rewrite import rewrite
from workers.models.base import Graph

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16


def graph_of(nodes, shape=("n",), rank=1, opset=17, **weights):
    """Each node goes by its first output's name."""
    for node in nodes:
        node.name = node.output[0]
    x = helper.make_tensor_value_info("x", FLOAT, shape)
    y = helper.make_tensor_value_info("y", FLOAT, [None] * rank)
    arrays = {n: v if isinstance(v, np.ndarray) else np.float32(v) for n, v in weights.items()}
    tensors = [numpy_helper.from_array(np.asarray(v), n) for n, v in arrays.items()]
    graph = helper.make_graph(nodes, "test", [x], [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def variant(model, kind, keep=()):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    return rewrite(copy, Recipe(kind, tuple(keep)), {})


def in_fp16(model, x, keep=()):
    """What the true graph gives, which must be valid, and the same as the simulation's."""
    true, feed = variant(model, "fp16", keep), {"x": np.float32(x)}
    onnx.checker.check_model(true, full_check=True)
    assert not half_precision_sizes(true)
    with np.errstate(all="ignore"):
        (y,) = ReferenceEvaluator(true).run(None, feed)
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, run_exactly(variant(model, "fp16-sim", keep), feed, 1)["y"])
    return y.tolist()


def planted(factor=1000):
    nodes = [
        make_node("Relu", ["x"], ["before"]),
        make_node("Mul", ["before", "factor"], ["raised"]),
        make_node("Div", ["raised", "factor"], ["lowered"]),
        make_node("Min", ["lowered", "factor"], ["after"]),
        make_node("Add", ["after", "lowered"], ["y"]),
    ]
    return graph_of(nodes, factor=factor)


@pytest.mark.parametrize(
    ("keep", "expected"),
    [([], np.inf), (["raised"], np.inf), (["lowered"], np.inf), (["raised", "lowered"], 200)],
)
def test_an_overflow_goes_only_when_both_its_nodes_are_kept(keep, expected):
    assert in_fp16(planted(), [100], keep) == [expected]


def test_a_kept_node_has_its_weight_in_fp32_though_another_node_shares_it():
    model = planted(1e6)
    model.graph.node[2].input[1] = onnx_graph.add_constant(model, "half", np.float32(5e5))
    assert in_fp16(model, [100], ["raised", "lowered"]) == [400]


def test_a_graph_that_is_all_kept_is_the_original():
    assert variant(planted(), "fp16", ["*"]).graph == planted().graph


@given(st.data())
def test_any_mix_of_kept_nodes_agrees_with_the_simulation(data):
    values = st.sampled_from([1e-12, 0.1, -3.3, 1000.7, 1e5])
    weights = {name: data.draw(values) for name in ("a", "b")}
    nodes, made = [], ["x"]
    for name in [*(f"t{n}" for n in range(data.draw(st.integers(1, 6)))), "y"]:
        operator = data.draw(st.sampled_from(["Add", "Sub", "Mul", "Div"]))
        other = data.draw(st.sampled_from([*made, *weights]))
        nodes.append(make_node(operator, [made[-1], other], [name]))
        made.append(name)
    keep = data.draw(st.sets(st.sampled_from(made[1:])))
    in_fp16(graph_of(nodes, **weights), [0.5, -7.123, 300.3], keep)


def test_sizes_past_2048_stay_exact():
    nodes = [
        make_node("Neg", ["x"], ["negated"]),
        make_node("Size", ["negated"], ["count"]),
        make_node("Cast", ["count"], ["limit"], to=FLOAT),
        make_node("Range", ["zero", "limit", "one"], ["steps"]),
        make_node("Mul", ["steps", "negated"], ["y"]),
    ]
    assert in_fp16(graph_of(nodes, zero=0, one=1), np.zeros(2049)) == [0] * 2049


def test_scales_that_come_from_the_data_stay_in_fp32():
    nodes = [
        make_node("ReduceMax", ["x"], ["most"]),
        make_node("Div", ["most", "two"], ["scales"]),
        make_node("Resize", ["x", "", "scales"], ["y"]),
    ]
    assert in_fp16(graph_of(nodes, two=2), [3.9999, 1]) == [4, 4, 1]


def test_an_index_that_is_worked_out_in_floats_stays_exact():
    nodes = [
        make_node("ArgMax", ["x"], ["best"]),
        make_node("Cast", ["best"], ["real"], to=FLOAT),
        make_node("Div", ["real", "one"], ["row"]),
        make_node("Cast", ["row"], ["index"], to=TensorProto.INT64),
        make_node("Gather", ["x", "index"], ["y"]),
    ]
    assert in_fp16(graph_of(nodes, one=1), np.arange(4000) == 3001) == [1]


@pytest.mark.parametrize("opset", [10, 17])
def test_a_mask_stays_finite_and_an_epsilon_above_0(opset):
    least = numpy_helper.from_array(np.float32([np.finfo(np.float32).min]))
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("ConstantOfShape", ["shape"], ["mask"], value=least),
        make_node("Mul", ["x", "mask"], ["masked"]),
        make_node("Cast", ["tiny"], ["epsilon"], to=FLOAT),
        make_node("Div", ["masked", "epsilon"], ["y"]),
    ]
    assert in_fp16(graph_of(nodes, opset=opset, tiny=1e-12), [0]) == [0]


def branching(operator, *inputs):
    def branch(name):
        result = helper.make_tensor_value_info(name, FLOAT, None)
        return helper.make_graph([make_node(operator, inputs, [name])], name, [], [result])

    nodes = [
        make_node("Neg", ["x"], ["negated"]),
        make_node("If", ["yes"], ["chosen"], then_branch=branch("a"), else_branch=branch("b")),
        make_node("SplitToSequence", ["negated"], ["parts"]),
        make_node("ConcatFromSequence", ["parts"], ["joined"], axis=0),
        make_node("Add", ["chosen", "joined"], ["y"]),
    ]
    return graph_of(nodes, yes=np.array(True))


def test_branches_and_sequences_get_fp32():
    assert in_fp16(branching("Mul", "negated", "x"), [2, 3]) == [-6, -12]


def test_a_graph_that_would_be_fp16_in_name_only_is_refused():
    with pytest.raises(EngineUnavailableError, match="inside loops, branches"):
        variant(branching("MatMul", "negated", "x"), "fp16")


def test_layers_behind_an_unknown_operator_are_lowered():
    nodes = [
        make_node("Gelu", ["x"], ["unknown"], domain="com.microsoft"),
        make_node("Mul", ["unknown", "two"], ["doubled"]),
        make_node("Neg", ["doubled"], ["y"]),
    ]
    model = graph_of(nodes, two=2)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    true = variant(model, "fp16")
    assert onnx_graph.element_types(true)["doubled"] == HALF
    assert run_exactly(true, {"x": np.float32([10])}, 1)["y"].tolist() == [-20]


@pytest.mark.parametrize("kind", ["fp16", "fp16-sim"])
def test_a_graph_that_the_first_release_cached_is_not_reused(kind, tmp_path):
    onnx.save(planted(), tmp_path / "planted.onnx")
    source, recipe = graph_files.users_file(tmp_path / "planted.onnx"), Recipe(kind)
    made = graph_files.variant_file(source, Graph("main", "", ("y",)), recipe, {}, "")
    assert made.key != content_key(2, source.key, recipe, "", ())
