"""What is refused before a run starts. Its programs check again, as files may have changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from workers.core.errors import InputError, UsageError
from workers.core.labels import class_key
from workers.core.text import counted, first_few
from workers.media.annotations.truth import GroundTruth

MODEL_TYPES = (
    "conditional_detr", "d_fine", "dab-detr", "deformable_detr", "deimv2", "detr", "lw_detr",
    "rf_detr", "rt_detr", "rt_detr_v2", "table-transformer", "yolos",
)  # fmt: skip
TAKES = f"Fine-tuning takes transformers models of these types: {', '.join(MODEL_TYPES)}."


def check_config(name: str, config: Mapping[str, Any]) -> None:
    if (kind := config.get("model_type")) not in MODEL_TYPES:
        raise UsageError(f"{name} is a {kind!r} model, which cannot be fine-tuned here.", TAKES)
    if "auto_map" in config:
        raise UsageError(f"{name} needs its repository's code (auto_map), which is never run.")


def count_examples(truth: GroundTruth) -> dict[str, int]:
    """For each class. A crowd is no example."""
    labelled = [(image, one) for image in truth.images for one in image.annotations]
    for image, annotation in labelled:
        if annotation.box is None:
            raise InputError(f"{truth.path}: an annotation of {image.name} has no bbox.")
    single = (one for _, one in labelled if not (one.crowd or one.ignored))
    return tally(truth.categories.values(), (truth.categories[a.category_id] for a in single))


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
