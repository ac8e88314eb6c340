"""Freeze the labels and the validation frames in the run's folder, so that a resume is exact."""

from __future__ import annotations

import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from workers.core.errors import InputError
from workers.core.labels import class_key
from workers.core.progress import Notice, report
from workers.core.storage import write_json, writing
from workers.media.annotations.coco import read_coco
from workers.media.annotations.truth import GroundTruth, LabelledImage
from workers.media.inputs import sources_at
from workers.media.names import natural_key
from workers.tasks.detect.dataset.export import ExportRequest, SplitOptions, export_dataset
from workers.training.finetune import flags
from workers.training.finetune.checks import check_files, count_examples, examples_in
from workers.training.finetune.holdout import hold_out
from workers.training.finetune.layout import FROZEN, Side
from workers.training.node.files import locate_files
from workers.training.program import run_program
from workers.training.settings import parse_flags

Located = tuple[LabelledImage, Path]


def freeze(settings: Namespace, frozen: Path) -> None:
    """It replaces the folder. Only a run with no checkpoint does so, and none reads it before."""
    for given in (settings.data, settings.images, settings.validation, settings.validation_images):
        if given not in ("", flags.MY_LABELS) and Path(given).resolve().is_relative_to(
            frozen.resolve()
        ):
            raise InputError(
                f"{given} is in the folder that this run replaces.", "Start a new run."
            )
    with writing(frozen):
        if frozen.exists():
            shutil.rmtree(frozen)
    if settings.data == flags.MY_LABELS:
        for event in export_dataset(export_request(settings, frozen)):
            if isinstance(event, Notice):
                if event.failed:
                    raise InputError(event.text)
                report(event)
    else:
        _freeze_coco(settings, frozen)
    if settings.validation:
        truth, located = _locate(settings.validation, settings.validation_images or settings.images)
        _write_validation(truth, located, frozen)


def export_request(settings: Namespace, folder: Path) -> ExportRequest:
    footage = Path(settings.images)
    return ExportRequest(
        tuple(sources_at(footage)),
        folder,
        ("coco",),
        _split_options(settings),
        boxes_only=True,
        lossless=True,  # so that it trains on the very pixels that it will be shown
        root=footage,
    )


def _split_options(settings: Namespace) -> SplitOptions:
    share = 0 if settings.validation else settings.validation_share
    return SplitOptions(val=share, seed=settings.seed)


def _freeze_coco(settings: Namespace, frozen: Path) -> None:
    truth, located = _locate(settings.data, settings.images)
    classes = [
        frozenset(class_key(truth.categories[a.category_id]) for a in examples_in(image))
        for image, _ in located
    ]
    split = hold_out([file for _, file in located], classes, _split_options(settings))
    for note in split.notes:
        report(Notice(note.replace("within 1 s of", "too like")))
    # The training images stay where they are, under their full names.
    named = [(located[at][0], str(located[at][1])) for at in split.train]
    _write_labels(truth, named, Side.of(frozen, "train").labels)
    if split.val:
        _write_validation(truth, [located[at] for at in split.val], frozen)


def _locate(labels: str, images: str) -> tuple[GroundTruth, list[Located]]:
    truth = read_coco(Path(labels))
    count_examples(truth)  # refuses an annotation with no box
    names = [image.name for image in truth.images]
    found = locate_files(os.path.abspath(images), names)
    check_files(labels, names, found, images)
    located = zip(truth.images, map(Path, found), strict=True)
    return truth, sorted(located, key=lambda pair: natural_key(str(pair[1])))


def _write_validation(truth: GroundTruth, located: Sequence[Located], frozen: Path) -> None:
    """With copies of its images, as a folder that any command or panel can score on."""
    side, named = Side.of(frozen, "val"), []
    top = os.path.commonpath([file.parent for _, file in located])
    for image, file in located:
        named.append((image, name := str(PurePosixPath(file.relative_to(top)))))
        with writing(copy := side.images / name):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    _write_labels(truth, named, side.labels)


def _write_labels(
    truth: GroundTruth, named: Sequence[tuple[LabelledImage, str]], path: Path
) -> None:
    images, annotations = [], list[dict[str, object]]()
    for number, (image, name) in enumerate(named, 1):
        width, height = image.size or (0, 0)
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for one in image.annotations:
            left, top, right, bottom = one.box or (0, 0, 0, 0)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": one.category_id,
                    "bbox": [left, top, right - left, bottom - top],
                    "area": (right - left) * (bottom - top),
                    "iscrowd": int(one.crowd),
                }
            )
    coco = {
        "info": {"exhaustive": truth.exhaustive},
        "categories": [{"id": number, "name": name} for number, name in truth.categories.items()],
    }
    write_json(path, coco | {"images": images, "annotations": annotations})


def main(arguments: Sequence[str]) -> None:
    settings = parse_flags(flags.PREPARE, arguments, __doc__)
    freeze(settings, Path(settings.output_path) / FROZEN)


if __name__ == "__main__":
    run_program(lambda: main(sys.argv[1:]))
