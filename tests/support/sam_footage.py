"""Objects in real footage, followed by Framescope and by transformers."""

import time
from dataclasses import dataclass
from functools import cache

import numpy as np

from tests.support import SHARED
from workers.media.images import read_image
from workers.media.inputs import parse_frame, read_frame
from workers.tasks.segment.sam2.prompts import Prompt
from workers.tasks.segment.sam2.requests import Anchor, FollowStep, MaskObjects, StartFollowing

REPO = "facebook/sam2.1-hiera-tiny"
CARS, PEOPLE = "car-detection", "one-by-one-person-detection"
RED_CAR = (318, 120, 476, 408)  # on frame 208
THIN = ("baseball bat", "tennis racket", "skis", "knife", "fork", "spoon", "toothbrush", "tie")


@dataclass
class Case:
    frames: list
    box: tuple  # on the first frame
    truth: list | None = None


def frames_of(clip, indices):
    path = SHARED / "data" / "clips" / f"{clip}.mp4"
    return (read_frame(parse_frame(f"{path}#{index}")).pixels for index in indices)


def photographs():
    """By name: each one's pixels, and its objects as (class, box, mask)."""
    from pycocotools.coco import COCO

    coco = COCO(SHARED / "data" / "coco" / "instances.json")
    for image in sorted(coco.imgs.values(), key=lambda image: image["file_name"]):
        objects = []
        for found in coco.imgToAnns[image["id"]]:
            x, y, width, height = found["bbox"]
            if not found.get("iscrowd"):
                name = coco.cats[found["category_id"]]["name"]
                objects.append((name, (x, y, x + width, y + height), coco.annToMask(found) > 0))
        yield read_image(SHARED / "data" / "coco" / "images" / image["file_name"]), objects


def thin_objects(length):
    """Each photograph's first small thin object, as the picture slides by."""
    for pixels, objects in photographs():
        for name, box, mask in objects:
            if name in THIN and 300 < mask.sum() < 2500:
                move = np.where(np.array(mask.shape) / 2 > (box[1], box[0]), 1, -1) * (5, 9)
                frames, truth = (
                    [np.roll(plane, move * n, (0, 1)) for n in range(length)]
                    for plane in (pixels, mask)
                )
                yield Case(frames, box, truth)
                break


def iou(a, b):
    a, b = (False if mask is None else mask for mask in (a, b))
    return np.sum(a & b) / either if (either := np.sum(a | b)) else 1.0


def mean_iou(ours, theirs):
    """Over the followed frames: the first is the prompt's."""
    return float(np.mean([iou(a, b) for a, b in zip(ours[1:], theirs[1:], strict=True)]))


def followed(engine, frames, box, stride=1):
    """Each frame's mask, or None."""
    frames = iter(frames)
    first = next(frames)
    (found,) = engine.send(MaskObjects(first, [Prompt(box=box)])).value
    engine.send(StartFollowing())
    engine.send(Anchor(0, first, {1: found.mask}))
    engine.send(FollowStep(0, first, known={1: found.mask}))
    yield found.mask
    for n, image in enumerate(frames, 1):
        yield engine.send(FollowStep(n * stride, image, [1])).value[1].mask


@cache
def peer():
    from transformers import Sam2VideoModel, Sam2VideoProcessor

    return Sam2VideoModel.from_pretrained(REPO).eval(), Sam2VideoProcessor.from_pretrained(REPO)


def followed_by_transformers(frames, box):
    model, processor = peer()
    session = processor.init_video_session(video=frames)
    processor.add_inputs_to_inference_session(session, 0, [1], input_boxes=[[list(box)]])
    for found in model.propagate_in_video_iterator(session, 0):
        (masks,) = processor.post_process_masks([found.pred_masks], [frames[0].shape[:2]])
        yield masks[0, 0].numpy()


def timed(steps):
    """What a generator yields, and the seconds that each took."""
    values, marks = [], [time.perf_counter()]
    for value in steps:
        values.append(value)
        marks.append(time.perf_counter())
    return values, np.diff(marks)
