"""Writes clips, masks and metadata into one folder, which the trainer reads as it is."""

from __future__ import annotations

import io
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from workers.core.errors import InputError
from workers.core.frames import Source
from workers.core.progress import Notice, Progress, check_cancelled
from workers.core.run_lengths import RunLengths
from workers.core.storage import content_key, write_bytes
from workers.core.text import file_stem
from workers.media.clips import Clips, save_clips
from workers.media.masked_clips import MaskedClip
from workers.training.instancev.flags import MAX_INSTANCES
from workers.training.instancev.metadata import Instance, Row, numbered_lines, read_rows

METADATA = "metadata.jsonl"


@dataclass(frozen=True)
class DataSet:
    folder: Path
    clips: int  # of this export
    instances: int
    rows: int  # in all, with those that were there
    frames: int  # of the shortest clip

    @property
    def settings(self) -> dict[str, str | int]:
        """For the `instancev` recipe."""
        return {
            "dataset_base_path": str(self.folder),
            "dataset_metadata_path": str(self.folder / METADATA),
            "num_frames": self.frames,
        }


def write_data_set(
    folder: Path, clips: Sequence[MaskedClip]
) -> Iterator[Progress | Notice | DataSet]:
    """Earlier clips of the same sources are replaced, once the new ones are whole. Others stay."""
    folder = folder.absolute()
    metadata, marks = folder / METADATA, tuple({_mark(clip.frames.source) for clip in clips})
    before = read_rows(metadata) if metadata.exists() else []
    replaced = {row.line: row for row in before if PurePosixPath(row.video).stem.endswith(marks)}
    lines = [text for n, text in (numbered_lines(metadata) if before else ()) if n not in replaced]
    rows = {}
    for done, clip in enumerate(clips):
        yield Progress("Saving clips", done, len(clips), "clips")
        row = _write_clip(folder, clip)
        rows[row.video] = row
    lines += [row.to_json() for row in rows.values()]
    write_bytes(metadata, "".join(f"{line}\n" for line in lines).encode())
    for name in (
        PurePosixPath(row.video).stem for row in replaced.values() if row.video not in rows
    ):
        shutil.rmtree(folder / "masks" / name, ignore_errors=True)
        with suppress(OSError):
            (folder / "clips" / f"{name}.mp4").unlink()
    every = [*rows.values(), *(row for row in before if row.line not in replaced)]
    shortest = min(row.frames for row in every if row.frames)
    instances = sum(len(row.instances) for row in rows.values())
    yield DataSet(folder, len(rows), instances, len(every), (shortest - 1) // 4 * 4 + 1)


def _mark(source: Source) -> str:
    return f"-{content_key(source.fingerprint)[:12]}"


def _write_clip(folder: Path, clip: MaskedClip) -> Row:
    frames, source, masks = clip.frames, clip.frames.source, clip.read_masks()
    if len(masks) > MAX_INSTANCES:
        raise InputError(f"{source.name}, {frames.span}: over {MAX_INSTANCES} objects in a clip.")
    if any(runs.size != (source.width, source.height) for one in masks for runs in one.values()):
        raise InputError(f"{source.location}: {frames.span} differ in size from its first frame.")
    stem = file_stem(PurePosixPath(source.name).stem)[:60]
    content = content_key([sorted(one.items()) for one in masks])[:6]  # so nothing is overwritten
    name = f"{stem}_{frames.start:06}-{frames.end:06}_{content}{_mark(source)}"
    for _ in save_clips(Clips.one(folder / "clips" / f"{name}.mp4", frames)):
        check_cancelled()
    instances = []
    for number, (phrase, by_frame) in enumerate(zip(clip.phrases, masks, strict=True)):
        files = {}
        for index, runs in sorted(by_frame.items()):
            check_cancelled()
            at = index - frames.start
            files[at] = f"masks/{name}/{number}/{at:05}.png"
            write_bytes(folder / files[at], _png(runs), durable=False)
        instances.append(Instance(phrase, masks=files))
    return Row(f"clips/{name}.mp4", clip.caption, tuple(instances), frames=len(frames))


def _png(runs: RunLengths) -> bytes:
    (width, height), encoded = runs.size, io.BytesIO()
    even = np.pad(runs.pixels(), ((0, height % 2), (0, width % 2)), "edge")  # as the video is
    Image.fromarray(np.ascontiguousarray(even)).save(encoded, "PNG")
    return encoded.getvalue()
