"""SAM 2.1 against transformers' own pipeline: following, small thin objects, and a click."""

import time
from itertools import islice

import numpy as np

from tests.benchmarks.harness import Figure, side_by_side
from tests.benchmarks.live import QUICK
from tests.support import sam_footage as footage
from tests.support.sam_footage import followed, followed_by_transformers, mean_iou, timed
from workers.core.specs import ModelSpec
from workers.engine.client import Engine
from workers.tasks.segment.sam2.prompts import SAM_PRESET, Prompt
from workers.tasks.segment.sam2.requests import Encode, MaskObjects

FULL = 1 if QUICK else 7  # the first step at which transformers attends to all seven memories
LENGTH = FULL + (1 if QUICK else 2)
CLIPS = {
    "a person": (footage.PEOPLE, 435, 1, (406, 0, 585, 396)),
    "a car": (footage.CARS, 208, 2, footage.RED_CAR),
}
SPEC = ModelSpec("segment", SAM_PRESET)


def run(part=None):
    parts = {"clips": clips, "thin": thin, "click": click}
    with Engine(SPEC) as engine:
        start_up(engine)  # it exports the graphs, if this is their first use
    with Engine(SPEC) as engine:
        yield start_up(engine)
        for name in [part] if part else parts:
            yield from parts[name](engine)


def start_up(engine):
    frames, start = list(footage.frames_of(footage.CARS, (208, 209))), time.perf_counter()
    _, (first, _) = timed(followed(engine, frames, footage.RED_CAR))
    title = "From a new engine to the first followed frame"
    detail = f"the box's own mask after {first:.1f} s"
    return Figure(title, time.perf_counter() - start, unit="s", detail=detail)


def clips(engine):
    footage.peer()
    for name, (clip, first, stride, box) in CLIPS.items():
        frames = list(footage.frames_of(clip, range(first, first + LENGTH * stride, stride)))
        theirs, their_times = timed(followed_by_transformers(frames, box))
        ours, our_times = timed(followed(engine, frames, box, stride))
        slow, fast = their_times[FULL:].mean(), our_times[FULL:].mean()
        detail = (
            f"transformers {slow:.2f} s a frame, ours {fast:.2f} s; "
            f"all {LENGTH} frames: {their_times.sum():.1f} s, {our_times.sum():.1f} s"
        )
        yield Figure(
            f"Following {name}, against transformers", slow / fast, at_least=4, detail=detail
        )
        yield Figure(f"Its masks of {name}", mean_iou(ours, theirs), "IoU", at_least=0.9)


def thin(engine):
    """Against COCO's outlines: on so few pixels, two good masks differ much from each other."""
    ious = []
    for case in islice(footage.thin_objects(2 if QUICK else 4), 1 if QUICK else None):
        ours = list(followed(engine, case.frames, case.box))
        theirs = list(followed_by_transformers(case.frames, case.box))
        ious.append([mean_iou(masks, case.truth) for masks in (ours, theirs)])
    ours, theirs = np.mean(ious, axis=0)
    each = ", ".join(f"{a:.2f}/{b:.2f}" for a, b in ious)
    error = np.diff(ious).std() / np.sqrt(max(len(ious) - 1, 1))
    detail = f"ours {ours:.3f}, transformers {theirs:.3f}, standard error {error:.3f}; each: {each}"
    title = "Small thin objects: our IoU less transformers'"
    yield Figure(title, ours - theirs, "IoU", at_least=-0.02, detail=detail)


def click(engine):
    """Ours is the whole round trip to a mask at the frame's size; theirs is the decoder alone."""
    import torch
    from transformers import Sam2Model, Sam2Processor

    (image,) = footage.frames_of(footage.CARS, [208])
    model = Sam2Model.from_pretrained(footage.REPO).eval()
    processor = Sam2Processor.from_pretrained(footage.REPO)
    given = processor(image, input_points=[[[[395, 230]]]], return_tensors="pt")
    encoded = model.get_image_embeddings(given["pixel_values"])
    engine.send(Encode(image))

    @torch.inference_mode()
    def theirs():
        model(image_embeddings=encoded, input_points=given["input_points"])

    request = MaskObjects(image, [Prompt(((395, 230, True),))])
    slow, fast = side_by_side(theirs, lambda: engine.send(request), rounds=11)
    detail = f"transformers {slow * 1000:.0f} ms, ours {fast * 1000:.0f} ms"
    title = "A click on an encoded frame, against transformers' decoder"
    yield Figure(title, slow / fast, at_least=1, detail=detail)
