"""Outputs that a file gives in parts, each with its own int8 scale, for its reader to join.

The steps that join them are in the file's metadata. Framescope appends them as it reads the file,
so that cards and decoders see the outputs of the model that it came from.
"""

from __future__ import annotations

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from workers.core.errors import InputError
from workers.core.storage import MALFORMED, require_version

JOIN_KEY = "framescope.join"
FORMAT_VERSION = 1
SETTINGS = {"Concat": "axis", "Transpose": "perm", "Reshape": "shape"}  # all that a step may be


def stated_join(model: ModelProto) -> str:
    return next((entry.value for entry in model.metadata_props if entry.key == JOIN_KEY), "")


def state_join(model: ModelProto, join: dict[str, Any] | None) -> None:
    for entry in [entry for entry in model.metadata_props if entry.key == JOIN_KEY]:
        model.metadata_props.remove(entry)
    if join is not None:
        text = json.dumps({"version": FORMAT_VERSION, **join})
        model.metadata_props.add(key=JOIN_KEY, value=text)


def join_outputs(model: ModelProto, path: Path) -> None:
    """Does nothing to a graph that is whole."""
    if not (text := stated_join(model)):
        return
    try:
        join = json.loads(text)
        require_version(path, join["version"], FORMAT_VERSION)
        if [value.name for value in model.graph.output] != [o["name"] for o in join["outputs"]]:
            _append(model, join)
    except MALFORMED as error:
        raise InputError(
            f"{path} gives its outputs in parts, and its `{JOIN_KEY}` does not fit them.",
            "Export it again.",
        ) from error


def _append(model: ModelProto, join: dict[str, Any]) -> None:
    graph = model.graph
    known = {value.name: value for value in graph.output}
    taken = {name for node in graph.node for name in node.output}
    made: set[str] = set()
    for step in join["steps"]:
        setting, inputs, output = SETTINGS[step["op"]], list(step["inputs"]), step["output"]
        if not inputs or not {*known, *made}.issuperset(inputs) or output in taken | made:
            raise ValueError("a step does not fit the graph")
        value = np.array(step[setting], np.int64)
        attributes = {} if setting == "shape" else {setting: value.tolist()}
        if setting == "shape":
            inputs.append(f"{output}.shape")
            graph.initializer.append(numpy_helper.from_array(value, inputs[-1]))
        graph.node.append(
            helper.make_node(step["op"], inputs, [output], step["name"], **attributes)
        )
        made.add(output)
    outputs = [
        helper.make_tensor_value_info(output["name"], TensorProto.FLOAT, output["shape"])
        if output["name"] in made
        else deepcopy(known[output["name"]])
        for output in join["outputs"]
    ]
    del graph.output[:]
    graph.output.extend(outputs)
