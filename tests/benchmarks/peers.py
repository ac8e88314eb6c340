"""Other people's quantizers, tuned as their users tune them. Each writes one file."""

import logging

import onnx

from workers.graph import onnx_graph


def head_nodes(model):
    """A YOLO's decoding: each Reshape, what follows it, and what leads to it from a Conv."""
    made_by, head, inside = onnx_graph.producers(model), {}, set()
    for node in model.graph.node:
        if node.op_type == "Reshape" or not inside.isdisjoint(node.input):
            head[node.name] = node
            inside.update(node.output)
    waiting = [node for node in head.values() if node.op_type == "Reshape"]
    while waiting:
        for node in (made_by[name] for name in waiting.pop().input if name in made_by):
            if node.op_type not in ("Conv", "Constant") and node.name not in head:
                head[node.name] = node
                waiting.append(node)
    return list(head)


def with_onnxruntime(source, path, feeds, excluded, method="MinMax", narrow=False):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        left = iter(feeds)

        def get_next(self):
            return next(self.left, None)

    logging.getLogger().setLevel(logging.ERROR)
    quantization.quantize_static(
        source,
        path,
        Reader(),
        per_channel=True,
        reduce_range=narrow,
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=list(excluded),
        calibrate_method=quantization.CalibrationMethod[method],
    )


def with_nncf(source, path, feeds, excluded, transformer=False, control=None):
    """A `path` in .xml is made from OpenVINO's form of the graph.

    `control` asks for accuracy control: a function that scores outputs, which it is given by
    their feeds' positions, and the score to reach.
    """
    import nncf
    import openvino

    nncf.set_log_level(logging.ERROR)
    as_ir = path.suffix == ".xml"
    model = openvino.Core().read_model(source) if as_ir else onnx.load(source)
    options = {
        "preset": nncf.QuantizationPreset.MIXED,
        "subset_size": len(feeds),
        "model_type": nncf.ModelType.TRANSFORMER if transformer else None,
        "ignored_scope": nncf.IgnoredScope(names=list(excluded), validate=False),
    }
    if control is None:
        model = nncf.quantize(model, nncf.Dataset(feeds), **options)
    else:
        score, target = control
        places = nncf.Dataset(list(range(len(feeds))), feeds.__getitem__)

        def validate(compiled, chosen):
            outputs = {at: list(compiled(feeds[at]).to_tuple()) for at in chosen}
            return score(outputs), [[*found] for found in outputs.values()]

        # With no limit it had not finished YOLOX in ten minutes: each setback ranks all anew.
        options["advanced_accuracy_restorer_parameters"] = nncf.AdvancedAccuracyRestorerParameters(
            max_num_iterations=3, ranking_subset_size=4
        )
        model = nncf.quantize_with_accuracy_control(
            model, nncf.Dataset(feeds), places, validate, max_drop=1 - target, **options
        )
    if as_ir:
        openvino.save_model(model, path, compress_to_fp16=False)
    else:
        onnx.save(model, path)
