"""Finds the labels that lie beside a folder of footage. It only glances at files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from workers.core.progress import check_cancelled
from workers.core.text import name_key
from workers.media.names import is_clutter, suffix_of

Holds = Literal["boxes", "outlines", "masks", "classes"]  # outlines give boxes and masks

MOST_OFFERED = 8
_MOST_ENTRIES = 20_000  # of one folder
_MOST_FILES = 40  # of one folder, that are looked into
_GLANCE = 1 << 16  # bytes from the start, the middle and the end
_SUFFIXES = (".json", ".yaml", ".yml", ".xml", ".csv")
_FOLDERS: dict[str, tuple[str, Holds]] = {
    "labels": (".txt", "boxes"),
    "Annotations": (".xml", "boxes"),
    "masks": (".png", "masks"),
    "SegmentationClass": (".png", "masks"),
}


class Labelling(NamedTuple):
    path: Path
    holds: Holds


def labels_beside(folder: Path) -> list[Labelling]:
    """In the folder and the one above it; two above for `images/val`. The likeliest is first."""
    places = [folder, *folder.parents[: 2 if folder.parent.name == "images" else 1]]
    found: dict[Path, Holds] = {}
    for place in places:
        for inner in (place, place / "annotations"):
            files = (Path(e.path) for e in _entries(inner) if suffix_of(e.name) in _SUFFIXES)
            for file in sorted(islice(files, _MOST_FILES)):
                check_cancelled()
                if holds := _file_holds(file):
                    found[file] = holds
        for name, (suffix, kind) in _FOLDERS.items():
            if any(suffix_of(entry.name) == suffix for entry in islice(_entries(place / name), 50)):
                found[place / name] = kind
        if os.path.isfile(place / "gt" / "gt.txt"):
            found[place / "gt" / "gt.txt"] = "boxes"
    own = name_key(folder.name)
    ranked = sorted(found, key=lambda path: own not in name_key(path.stem))
    return [Labelling(path, found[path]) for path in ranked if path != folder][:MOST_OFFERED]


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (e for e in islice(entries, _MOST_ENTRIES) if not is_clutter(e.name))


def _file_holds(file: Path) -> Holds | None:
    text, suffix = _glance(file), suffix_of(file.name)
    if suffix == ".json":
        # A file with scores holds a model's results.
        if b'"bbox"' not in text or b'"category_id"' not in text or b'"score"' in text:
            return None
        return "outlines" if re.search(rb'"segmentation"\s*:\s*(\[\s*\[|\{)', text) else "boxes"
    if suffix == ".xml":
        return "boxes" if re.search(rb"<annotations>\s*<version>", text) else None
    if suffix == ".csv":
        heading = text.partition(b"\n")[0].lower()
        is_table = re.search(rb"file|image|path", heading) and re.search(rb"label|class", heading)
        return "classes" if is_table and not re.search(rb"score|xmin|left", heading) else None
    return "boxes" if re.search(rb"^names\s*:", text, re.MULTILINE) else None


def _glance(file: Path) -> bytes:
    with suppress(OSError):
        if file.is_file():  # a pipe would never answer
            with file.open("rb") as stream:
                spare, parts = max(file.stat().st_size - _GLANCE, 0), []
                for start in dict.fromkeys((0, spare // 2, spare)):
                    stream.seek(start)
                    parts.append(stream.read(_GLANCE))
                return b"\n".join(parts)
    return b""
