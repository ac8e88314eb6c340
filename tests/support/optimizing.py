"""A chain of layers of which int8 ruins the chosen ones, and made-up times for a search."""

import numpy as np
from onnx import helper, numpy_helper

from tests.support.card_graphs import save_graph
from tests.support.media import write_images
from workers.compare.timing import Meter

SIZE = (16, 16)


def chain(path, fragile=(), layers=6):
    """Each layer passes its input on. Around a fragile one, one pixel is far above the rest."""
    spike = np.zeros((1, 3, *SIZE), np.float32)
    spike[..., 0, 0] = 40
    constants = {"same": np.eye(3, dtype=np.float32)[..., None, None], "spike": spike}
    nodes = [
        helper.make_node("Constant", [], [name], name, value=numpy_helper.from_array(value))
        for name, value in constants.items()
    ]
    last = "x"
    for number in range(layers):
        steps = [("Conv", "same", f"layer{number}")]
        if number in fragile:
            steps = [("Add", "spike", f"lift{number}"), *steps, ("Sub", "spike", f"drop{number}")]
        for operator, other, name in steps:
            nodes.append(helper.make_node(operator, [last, other], [last := f"{name}.out"], name))
    nodes.append(helper.make_node("Identity", [last], ["y"], "end"))
    return save_graph(path, nodes, {"x": [1, 3, *SIZE]}, {"y": [1, 3, *SIZE]})


def noise(folder, peaks):
    """A frame for each of `peaks`, which is its brightest value."""
    random = np.random.default_rng(0)
    frames = [random.integers(0, peak + 1, (*SIZE, 3), np.uint8) for peak in peaks]
    return write_images(folder, frames, name="{:03}.png")


class MadeUpMeter(Meter):
    """`costs` are milliseconds by "runtime precision". A node in fp32 costs `per_node` more."""

    def __init__(self, costs, per_node=5, tick=0.001, busy=0.0):
        self.costs, self.per_node, self.tick, self.busy, self.clock = costs, per_node, tick, busy, 0

    def now(self):
        self.clock += self.tick
        return self.clock

    def graph_ms(self, actual, timing):
        precision = actual.precision.replace(", mixed with fp32", "")
        kept = len(actual.details.get("keep_fp32", ()))
        return self.costs.get(f"{actual.runtime} {precision}", 200) + self.per_node * kept

    def others_seconds(self):
        return self.busy * self.clock
