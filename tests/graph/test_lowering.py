import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from workers.core.errors import EngineUnavailableError
from workers.engine.edited_graphs import run_exactly
from workers.graph.lowering import replace_operators


def sampler(**attributes):
    node = helper.make_node("GridSample", ["image", "grid"], ["found"], "sample", **attributes)
    image, grid, found = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4)
        for name in ("image", "grid", "found")
    )
    graph = helper.make_graph([node], "test", [image, grid], [found])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


@settings(max_examples=30)
@given(
    st.sampled_from(["bilinear", "nearest"]),
    st.sampled_from(["zeros", "border"]),
    st.integers(0, 1),
    st.lists(st.integers(1, 5), min_size=6, max_size=6),
)
def test_gathers_give_what_grid_sample_does(mode, padding, corners, sides):
    random = np.random.default_rng(sides)
    feed = {
        "image": random.normal(size=sides[:4]).astype(np.float32),
        "grid": random.uniform(-1.5, 1.5, (sides[0], *sides[4:], 2)).astype(np.float32),
    }
    model = sampler(mode=mode, padding_mode=padding, align_corners=corners)
    wanted = run_exactly(model, feed, 1)["found"]
    replace_operators(model, ["GridSample"])
    onnx.checker.check_model(model, full_check=True)
    assert "GridSample" not in {node.op_type for node in model.graph.node}
    assert model.graph.node[-1].name == "sample"
    np.testing.assert_allclose(run_exactly(model, feed, 1)["found"], wanted, atol=1e-5)


@pytest.mark.parametrize("attributes", [{"mode": "bicubic"}, {"padding_mode": "reflection"}])
def test_what_cannot_be_replaced_is_named(attributes):
    with pytest.raises(EngineUnavailableError, match="no GridSample, and sample"):
        replace_operators(sampler(**attributes), ["GridSample"])
