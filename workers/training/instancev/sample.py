"""Sample a clip from a checkpoint, with the masks and phrases of a line of the metadata."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

import torch

from workers.core.errors import UsageError
from workers.training.instancev import checkpoint, encoded, flags
from workers.training.instancev.adapter import InstanceV
from workers.training.instancev.clips import write_sample
from workers.training.instancev.flow import Guidance
from workers.training.instancev.metadata import Row, row_at
from workers.training.instancev.sampler import Sampler, open_cache, open_pipeline
from workers.training.node.folder import SAMPLES
from workers.training.program import run_program, say
from workers.training.settings import parse_flags


def main(arguments: Sequence[str] | None = None) -> None:
    asked = parse_flags(flags.SAMPLE, arguments, __doc__)
    path = Path(asked.checkpoint)
    settings = Namespace(**checkpoint.read_settings(path) | {"output_path": str(path.parent)})
    key = flags.video_key(settings.data_file_keys)
    row = row_at(Path(settings.dataset_metadata_path), asked.line, key)
    row = _reworded(row, asked.prompt, asked.phrases)

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    halved = device.type == "cuda" and torch.cuda.is_bf16_supported()
    pipeline = open_pipeline(settings, device)
    cache = open_cache(settings, pipeline)
    blanks, file = cache.blanks(len(row.instances)), cache.path(row)
    if not encoded.is_whole(file):
        cache.encode(row, file)
    pipeline.release_text_encoder()
    model = InstanceV(pipeline.transformer(torch.bfloat16 if halved else torch.float32))
    checkpoint.load_weights(path, model.adapter)

    guidance = Guidance(asked.sample_steps, asked.saug_scale, asked.cfg_scale)
    velocity = torch.autocast(device.type, torch.bfloat16, halved)(model.to(device).forward)
    sample = encoded.load(file)
    video = Sampler(velocity, pipeline, blanks, guidance, device).videos([sample], asked.seed)[0]
    name = f"{path.stem}-line-{row.line}-saug-{asked.saug_scale:g}-seed-{asked.seed}"
    output = Path(asked.output) if asked.output else _free_clip(path.parent / SAMPLES, name)
    write_sample(output, video, row, sample.mask.numpy())
    say(f"Wrote {output}")


def _free_clip(folder: Path, name: str) -> Path:
    """Two samples that differ only in their words are there to be compared: keep both."""
    names = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(path for one in names if not (path := folder / f"{one}.mp4").exists())


def _reworded(row: Row, prompt: str, phrases: str) -> Row:
    words = [phrase.strip() for phrase in phrases.split(";") if phrase.strip()]
    if words and len(words) != len(row.instances):
        raise UsageError(f"Line {row.line} has {len(row.instances)} instances, not {len(words)}.")
    instances = [replace(one, phrase=word) for one, word in zip(row.instances, words, strict=False)]
    return replace(row, prompt=prompt or row.prompt, instances=tuple(instances) or row.instances)


if __name__ == "__main__":
    run_program(main)
