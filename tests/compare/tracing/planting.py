"""Each kind of fault, planted at a chosen place of a sound graph."""

from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from workers.backends.onnxruntime import OnnxRuntimeBackend
from workers.graph import onnx_graph
from workers.graph.repair.edits import Rescale, edited

FAULTY = {"optimisation": "basic"}  # the engine options under which `faulty_runtime` errs


def with_range(graph, site, factor):
    return edited(graph, [Rescale(site.key, site.low * factor, site.high * factor)])


def with_constant(model, name, change):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    tensor = next(t for t in copy.graph.initializer if t.name == name)
    value = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(change(value.astype(float)).astype(value.dtype), name))
    return copy


def with_coarse_weights(graph, layer):
    """Five levels are left."""
    site = graph.giving[graph.nodes[layer].input[1]]

    def coarsened(whole):
        step = np.abs(whole).max() // 2
        return np.clip(np.rint(whole / step), -2, 2) * step

    return with_constant(graph.model, site.key, coarsened)


def with_bias(graph, layer, shifts):
    name = graph.nodes[layer].input[2]
    if site := graph.giving.get(name):
        name, shifts = site.key, shifts / site.scale
    return with_constant(graph.model, name, lambda bias: bias + shifts)


@contextmanager
def faulty_runtime(folder, node, *, fused=False):
    """ONNX Runtime, with the `FAULTY` options, gives that node's channels in the wrong order.

    With `fused`, only while the node's output is not one of the graph's.
    """
    honest = OnnxRuntimeBackend.open

    def faulty(backend, request):
        if request.options != FAULTY:
            return honest(backend, request)
        model, nodes = onnx_graph.load(Path(request.path)), []
        outputs = {value.name for value in model.graph.output}
        for step in model.graph.node:
            nodes.append(step)
            if step.name == node and not (fused and step.output[0] in outputs):
                bounds = {"starts": -1, "ends": -(2**40), "axes": 1, "steps": -1}
                names = [
                    onnx_graph.add_constant(model, k, np.int64([v])) for k, v in bounds.items()
                ]
                nodes.append(
                    helper.make_node("Slice", ["right", *names], [step.output[0]], "wrong")
                )
                step.output[0] = "right"
        onnx_graph.set_nodes(model, nodes)
        onnx.save(onnx_graph.at_least_opset(model, 11), folder / "as-run.onnx")
        return honest(backend, replace(request, path=str(folder / "as-run.onnx")))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OnnxRuntimeBackend, "open", faulty)
        yield
