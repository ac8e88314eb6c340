"""What exporters leave in and beside a graph, and the conventions that most models follow."""

from __future__ import annotations

import ast
import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workers.core.errors import InputError
from workers.core.labels import VOC_LABELS
from workers.core.text import read_text
from workers.models.cards.draft import Choice, Values
from workers.models.cards.reading import read_labels
from workers.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD

IMAGENET = Choice("ImageNet mean and std", {"mean": [*IMAGENET_MEAN], "std": [*IMAGENET_STD]})
UNIT = Choice("0 to 1", {"value_range": 1})
SIGNED = Choice("−1 to 1", {"mean": [0.5] * 3, "std": [0.5] * 3})
LEVELS = Choice("0 to 255", {"value_range": 255})
OPENCV: Values = {"interpolation": "opencv-bilinear"}
GREY_PADDING: Values = {"pad_value": 114}


def in_bgr(choice: Choice) -> Choice:
    return Choice(f"{choice.title}, BGR", {**choice.values, "channel_order": "bgr"})


NORMALISATIONS = (
    IMAGENET,
    UNIT,
    SIGNED,
    LEVELS,
    in_bgr(LEVELS),
    Choice(
        "CLIP mean and std",
        {"mean": [0.48145466, 0.4578275, 0.40821073], "std": [0.26862954, 0.26130258, 0.27577711]},
    ),
    *map(in_bgr, (IMAGENET, UNIT, SIGNED)),
    in_bgr(Choice("Caffe's mean", {"value_range": 255, "mean": [123.68, 116.779, 103.939]})),
)


@dataclass(frozen=True)
class Convention:
    """How a family of models is usually fed."""

    family: str
    resize: str
    pixels: Choice | None  # None if its members differ
    keys: Values = field(default_factory=dict)  # others, such as the interpolation
    stated: bool = False  # the file's metadata vouches for it, so it is no guess
    side: int | None = None  # for a graph of any size


# By category id, from 0; "-" marks the ids that COCO never used.
_COCO = """-,person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,
-,stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,-,backpack,
umbrella,-,-,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,
baseball glove,skateboard,surfboard,tennis racket,bottle,-,wine glass,cup,fork,knife,spoon,bowl,
banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,potted plant,bed,
-,dining table,-,-,toilet,-,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,
refrigerator,-,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"""
_MAX_METADATA = 1 << 20


def label_choices(count: int | None) -> tuple[Choice, ...]:
    """Well-known lists of that length, and plain numbers."""
    coco = _COCO.replace("\n", "").split(",")
    known = (
        ("PASCAL VOC", list(VOC_LABELS)),
        ("COCO", [name for name in coco if name != "-"]),
        ("COCO, by category id", [name.replace("-", "N/A") for name in coco]),
    )
    if count is None:  # any may fit, so none is a guess
        return (Choice("Numbered"), *(Choice(title, {"labels": names}) for title, names in known))
    fitting = (Choice(title, {"labels": names}) for title, names in known if len(names) == count)
    return (*fitting, Choice("Numbered"))


def stated_labels(file: Path, metadata: dict[str, str]) -> list[list[str]]:
    """Lists that came with the graph, the most certain first."""
    found = [literal(metadata.get(key, "")) for key in ("names", "labels", "classes")]
    found.append(_json_beside(file, "config.json").get("id2label"))
    for name in (f"{file.stem}.txt", "labels.txt", "classes.txt"):
        with suppress(InputError):
            found.append(
                read_labels(file.with_name(name)) if file.with_name(name).is_file() else None
            )
    return [labels for labels in map(label_list, found) if labels]


def label_list(names: Any) -> list[str]:
    """From a list, or a mapping by class id. Empty for anything else."""
    if isinstance(names, dict):
        by_id = {str(key): name for key, name in names.items()}
        names = [by_id.get(str(number), "N/A") for number in range(len(by_id))]
    return [str(name) or "N/A" for name in names] if isinstance(names, list) else []


def stated_processing(file: Path, metadata: dict[str, str]) -> Values:
    """`size`, `mean` and `std`, as far as the exporter gave them."""
    processor = _json_beside(file, "preprocessor_config.json")
    values: Values = {}
    size = processor.get("crop_size") or processor.get("size")
    if isinstance(size, dict) and are_numbers([size.get("height"), size.get("width")], 2):
        values["size"] = [int(size["height"]), int(size["width"])]
    elif are_numbers(size := literal(metadata.get("imgsz", "")), 2):
        values["size"] = [int(side) for side in size]
    if processor.get("do_normalize") is False:
        values["value_range"] = 1 if processor.get("do_rescale", True) else 255
    elif are_numbers(processor.get("image_mean"), 3) and are_numbers(processor.get("image_std"), 3):
        values |= {"mean": processor["image_mean"], "std": processor["image_std"]}
    return values


def are_numbers(value: Any, count: int) -> bool:
    is_list = isinstance(value, list | tuple) and len(value) == count
    return is_list and all(isinstance(item, int | float) and abs(item) < 1e6 for item in value)


def literal(text: str) -> Any:
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(text[:_MAX_METADATA])
    return None


def _json_beside(file: Path, name: str) -> dict[str, Any]:
    with suppress(InputError, ValueError, TypeError, RecursionError):
        if file.with_name(name).is_file():
            return dict(json.loads(read_text(file.with_name(name))))
    return {}
