"""Comparisons of detectors: from boxes that are given, or of tiny graphs that give fixed ones."""

import json

import numpy as np
from onnx import helper, numpy_helper

from tests.support.card_graphs import save_graph
from tests.support.media import write_images, write_video
from workers.compare.plan import Contender, Plan
from workers.core.frames import Sampling
from workers.core.results import save_result
from workers.media.inputs import resolve_input

SIZE = 64


def box_plan(folder, pairs, *, video=True, every=None, **more) -> Plan:
    """Saved outputs stand for both engines. `pairs` has two Detections for each frame."""
    footage = folder / "footage"
    if video:
        write_video(footage / "clip.mp4", len(pairs), size=(320, 96))
    else:
        write_images(footage, len(pairs), (320, 96))
    for number, pair in enumerate(pairs):
        name = f"clip.mp4/{number:06}" if video else f"frame_{number}.png"
        for side, found in zip("ab", pair, strict=True):
            save_result(folder / side / f"{name}.npz", found, durable=False)
    sets, _ = resolve_input(footage, Sampling(every=every))
    return Plan("detect", tuple(Contender(outputs=folder / s) for s in "ab"), tuple(sets), **more)


def fixed_detector(path, names, objects, blind_in_the_dark=()):
    """`objects` are a box, a score and a name. Those at the `blind` places need a bright frame."""
    rows = np.zeros((2, 40, 4 + len(names)), np.float32)
    for at, ((left, top, right, bottom), score, name) in enumerate(objects):
        rows[:, at, :4] = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        rows[:, at, 4 + names.index(name)] = score, 0 if at in blind_in_the_dark else score
    constants = {"day": rows[0].T[None], "night": rows[1].T[None], "dusk": np.float32(0.25)}
    nodes = [
        *(
            helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(value)))
            for name, value in constants.items()
        ),
        helper.make_node("ReduceMean", ["images"], ["brightness"], keepdims=0),
        helper.make_node("Less", ["brightness", "dusk"], ["dark"]),
        helper.make_node("Where", ["dark", "night", "day"], ["output0"]),
    ]
    ends = {"images": [1, 3, SIZE, SIZE]}, {"output0": [1, 4 + len(names), 40]}
    return save_graph(path, nodes, *ends, {"names": repr(dict(enumerate(names)))})


def grey_frames(count, dark=()):
    return [np.full((SIZE, SIZE, 3), 20 if n in dark else 150 + n, np.uint8) for n in range(count)]


def write_truth(path, images, names):
    """COCO. `images` maps a file's name to its objects: a box and a class each."""
    annotations = [
        {"image_id": n, "category_id": names.index(name) + 1, "bbox": [x, y, r - x, b - y]}
        for n, objects in enumerate(images.values())
        for (x, y, r, b), name in objects
    ]
    coco = {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(images)],
        "categories": [{"id": n + 1, "name": name} for n, name in enumerate(names)],
        "annotations": annotations,
    }
    path.write_text(json.dumps(coco))
    return path
