"""A tiny segmenter, footage for it, and faults that only dark frames trigger."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support.media import write_images
from workers.compare import saved
from workers.compare.plan import Contender, Plan
from workers.compare.sweep import Saved
from workers.core.results import save_result
from workers.media.inputs import resolve_input
from workers.tasks.segment.result import Segmentation

CARD = """task = "segment"
file = "colours.onnx"
size = [32, 32]
resize = "stretch"
mean = [0.5, 0.5, 0.5]
std = [0.5, 0.5, 0.5]
labels = ["background", "green <b>thing</b>", "blue"]
"""


def colour_card(folder: Path) -> Path:
    """A pixel's class is its strongest channel."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = numpy_helper.from_array(np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1), "weights")
    nodes = [
        helper.make_node("Conv", ["image", "weights"], ["mixed"], "mix"),
        helper.make_node("Conv", ["mixed", "weights"], ["logits"], "classify"),
    ]
    image, logits = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 3, 32, 32])
        for name in ("image", "logits")
    )
    graph = helper.make_graph(nodes, "colours", [image], [logits], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "colours.onnx")
    (folder / "model.toml").write_text(CARD)
    return folder / "model.toml"


def spoil_dark_frames(original: Path, copy: Path, factor: float = -1.0) -> Path:
    """Where the input's mean is below -0.6, the output is multiplied by `factor`."""
    model = onnx.load(original)
    graph, output = model.graph, model.graph.output[0].name
    last = next(node for node in graph.node if output in node.output)
    last.output[0] = "unspoilt"
    constants = {"dusk": -0.6, "factor": factor, "one": 1.0}
    graph.initializer.extend(
        numpy_helper.from_array(np.float32(v), k) for k, v in constants.items()
    )
    graph.node.extend(
        [
            helper.make_node("ReduceMean", [graph.input[0].name], ["brightness"]),
            helper.make_node("Less", ["brightness", "dusk"], ["dark"]),
            helper.make_node("Where", ["dark", "factor", "one"], ["gain"]),
            helper.make_node("Mul", ["unspoilt", "gain"], [output], "spoil"),
        ]
    )
    onnx.save(model, copy)
    return copy


def colour_frames(count: int, dark=()) -> list[np.ndarray]:
    """A green and a blue patch on red."""
    frames = []
    for index in range(count):
        pixels = np.full((48, 64, 3), (220, 60, 30), np.uint8)
        pixels[8:24, 4 + index % 20 : 24 + index % 20] = (30, 220, 60)
        pixels[30:44, 20:60] = (60, 30, 220)
        frames.append(pixels // 4 if index in dark else pixels)
    return frames


def colour_folder(folder: Path, count: int, dark=()) -> Path:
    write_images(folder, colour_frames(count, dark))
    return folder


def mask_plan(folder: Path, masks, damage=lambda footage: None, **more) -> Plan:
    """Saved outputs stand for both engines, so a sweep of it starts no process.

    `masks` has a pair for each frame of `folder / "footage"`. With None, that engine fails.
    """
    damage(write_images(folder / "footage", len(masks), (16, 16)))
    for side, name in enumerate("ab"):
        save_result(folder / name / "other.npz", Segmentation(np.zeros((1, 1)), ()), durable=False)
        for number, pair in enumerate(masks):
            if pair[side] is not None:
                mask = Segmentation(pair[side], ("background", "cat", "dog"))
                save_result(folder / name / f"frame_{number}.png.npz", mask, durable=False)
    sets, skipped = resolve_input(folder / "footage")
    contenders = tuple(Contender(outputs=folder / name) for name in "ab")
    return Plan("segment", contenders, tuple(sets), skipped=tuple(skipped), **more)


def finish(events):
    return saved.open_comparison([e for e in events if isinstance(e, Saved)][-1].folder)


def until(events, done):
    return next(event for event in events if isinstance(event, Saved) and event.done >= done)
