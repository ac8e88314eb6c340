"""What is refused before a run starts. Its programs check again, as files may have changed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from workers.core.errors import InputError, UsageError
from workers.core.labels import class_key
from workers.core.text import counted, first_few
from workers.media.annotations.truth import Annotation, GroundTruth, LabelledImage

MODEL_TYPES = (
    "conditional_detr", "d_fine", "dab-detr", "deformable_detr", "deimv2", "detr", "lw_detr",
    "rf_detr", "rt_detr", "rt_detr_v2", "table-transformer", "yolos",
)  # fmt: skip
TAKES = f"Fine-tuning takes transformers models of these types: {', '.join(MODEL_TYPES)}."
_MOST_FRACTION = 2  # that a left edge and a width add up to, if they are not in pixels


def check_config(name: str, config: Mapping[str, Any]) -> None:
    if (kind := config.get("model_type")) not in MODEL_TYPES:
        raise UsageError(f"{name} is a {kind!r} model, which cannot be fine-tuned here.", TAKES)
    if "auto_map" in config:
        raise UsageError(f"{name} needs its repository's code (auto_map), which is never run.")


def count_examples(truth: GroundTruth) -> dict[str, int]:
    """For each class."""
    furthest = 0.0
    for image in truth.images:
        for one in image.annotations:
            if one.box is None:
                raise InputError(f"{truth.path}: an annotation of {image.name} has no bbox.")
            furthest = max(furthest, *one.box)
    if 0 < furthest <= _MOST_FRACTION:
        raise InputError(
            f"{truth.path} gives its boxes as fractions of the image.",
            "COCO's bbox is the left, top, width and height in pixels.",
        )
    examples = (one for image in truth.images for one in examples_in(image))
    return tally(truth.categories.values(), (truth.categories[a.category_id] for a in examples))


def examples_in(image: LabelledImage) -> Iterator[Annotation]:
    """A crowd is no example, nor is a box with no area in the picture."""
    width, height = image.size or (math.inf, math.inf)
    for one in image.annotations:
        left, top, right, bottom = one.box or (0, 0, 0, 0)
        has_area = min(right, width) > max(left, 0) and min(bottom, height) > max(top, 0)
        if has_area and not (one.crowd or one.ignored):
            yield one


def remarks_on(truth: GroundTruth) -> Iterator[str]:
    """Where training does not take a COCO file as it stands."""
    spelt: dict[str, str] = {}
    for name in truth.categories.values():
        if (other := spelt.setdefault(class_key(name), name)) != name:
            yield f"{other!r} and {name!r} are trained as one class."
    unusable = [
        image.name
        for image in truth.images
        for _ in range(sum(not a.crowd for a in image.annotations) - len([*examples_in(image)]))
    ]
    if unusable:
        count, names = counted(len(unusable), "label"), first_few([*dict.fromkeys(unusable)])
        yield f"Not trained on: {count} with no area in the picture ({names})."


def tally(classes: Iterable[str], examples: Iterable[str]) -> dict[str, int]:
    """Two spellings of a name are one class, as they are in scoring."""
    names: dict[str, str] = {}
    for name in classes:
        names.setdefault(class_key(name), name)
    counts = Counter(map(class_key, examples))
    return {name: counts[key] for key, name in names.items()}


def trainable_classes(
    train: Mapping[str, int], validation: Mapping[str, int], skip_empty: bool
) -> tuple[str, ...]:
    """From each side's numbers of examples."""
    classes = tuple(name for name, count in train.items() if count)
    keys = set(map(class_key, classes))
    wanted = tally([*train, *(name for name, count in validation.items() if count)], ())
    if not classes:
        raise InputError("The training frames have no labelled object.")
    if not skip_empty and (empty := [repr(n) for n in wanted if class_key(n) not in keys]):
        raise InputError(
            f"The training frames have no example of {first_few(empty, 5)}.",
            "Label some, or set skip_empty_classes to leave such classes out.",
        )
    return classes


def check_files(labels: str, names: Sequence[str], found: Sequence[str], folder: str) -> None:
    """`found` has the path of each of the names, or "" for one that is missing."""
    if not names:
        raise InputError(f"{labels} lists no image.")
    if missing := [name for name, path in zip(names, found, strict=True) if not path]:
        raise InputError(
            f"{folder} lacks {counted(len(missing), 'image')} of the {len(names):,} that "
            f"{labels} lists: {first_few(missing)}."
        )
    if twice := [path for path, count in Counter(found).items() if count > 1]:
        raise InputError(f"{labels} lists several images that are all {twice[0]}.")
