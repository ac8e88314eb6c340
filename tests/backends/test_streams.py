import numpy as np
from onnx import helper

from tests.support.card_graphs import save_graph
from workers.backends import load_backend
from workers.backends.base import BuildRequest


def test_samples_that_run_side_by_side_keep_their_order(tmp_path):
    nodes = [helper.make_node("Neg", ["x"], ["y"])]
    path = save_graph(tmp_path / "model.onnx", nodes, {"x": ["n", 3]}, {"y": ["n", 3]})
    request = BuildRequest("", "", "cpu", "fp32", path=str(path), options={"streams": "2"})
    session = load_backend("onnxruntime").open(request)
    for count in (1, 5):
        given = np.arange(3 * count, dtype=np.float32).reshape(count, 3)
        np.testing.assert_array_equal(session.run({"x": given})["y"], -given)
    session.close()
