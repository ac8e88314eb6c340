"""One training process from start to end: load, encode, train, sample."""

from __future__ import annotations

from argparse import Namespace
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from tqdm import tqdm

from workers.core.errors import InputError
from workers.core.partial_files import clear_abandoned
from workers.core.progress import listening
from workers.training.instancev import checkpoint, encoded, flags, memory, placement, ranks, tiny
from workers.training.instancev.adapter import InstanceV
from workers.training.instancev.clips import write_sample
from workers.training.instancev.flow import Guidance
from workers.training.instancev.loop import Loop
from workers.training.instancev.metadata import Row, read_rows
from workers.training.instancev.pipeline import Pipeline
from workers.training.instancev.sampler import Sampler, open_cache, open_pipeline
from workers.training.node.folder import SAMPLES
from workers.training.program import say
from workers.training.tracking import Tracker

_BACKBONE_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def train(settings: Namespace) -> InstanceV:
    resume = Path(settings.resume_from_checkpoint) if settings.resume_from_checkpoint else None
    if resume is not None:
        checkpoint.read_settings(resume)  # refuse it before the slow work
    if ranks.is_rank():
        ranks.join()
    accelerator = Accelerator(kwargs_handlers=[InitProcessGroupKwargs(timeout=ranks.PATIENCE)])
    leader = accelerator.is_main_process
    Path(settings.output_path).mkdir(parents=True, exist_ok=True)
    if leader:
        clear_abandoned(Path(settings.output_path))  # a kill in mid-save may leave gigabytes
    with nullcontext() if leader else listening(lambda _: None):
        rows = read_rows(
            Path(settings.dataset_metadata_path), flags.video_key(settings.data_file_keys)
        )
    with accelerator.main_process_first():
        pipeline = open_pipeline(settings, accelerator.device)
        if not (settings.skip_memory_check or isinstance(pipeline, tiny.TinyPipeline)):
            _check_memory(settings, accelerator, pipeline)
        cache = open_cache(settings, pipeline)
        blanks = cache.blanks(max(len(row.instances) for row in rows))
    files = _encode(settings, accelerator, cache, rows)
    pipeline.release_text_encoder()

    with accelerator.main_process_first():
        if isinstance(pipeline, tiny.TinyPipeline):
            pipeline.ensure_backbone(settings, [path for _, path in files], blanks)
        backbone = pipeline.transformer(
            _BACKBONE_TYPES.get(accelerator.mixed_precision, torch.float32)
        )
    torch.manual_seed(settings.seed)
    model = InstanceV(backbone, gradient_checkpointing=settings.use_gradient_checkpointing)
    loop = Loop(settings, accelerator, model, [path for _, path in files], blanks)
    if resume is not None:
        loop.resume(resume)

    if not leader:
        loop.run(None, lambda _: None)
    else:
        say(
            f"Training {sum(p.numel() for p in model.adapter.parameters()):,} parameters on "
            f"{len(files)} clips, from step {loop.position.step}, on {accelerator.device} "
            f"(processes: {accelerator.num_processes}; mixed precision: "
            f"{accelerator.mixed_precision})."
        )
        guidance = Guidance(settings.sample_steps, settings.saug_scale, settings.cfg_scale)
        sampler = Sampler(model, pipeline, blanks, guidance, accelerator.device)
        with closing(Tracker(settings, loop.position.step, loop.total_steps)) as tracker:
            _lead(loop, tracker, sampler, files[: settings.num_samples])
    accelerator.end_training()
    return model


def _check_memory(settings: Namespace, accelerator: Any, pipeline: Pipeline) -> None:
    """Loading the backbone to measure it also shows a bad file of weights early."""
    dtype = _BACKBONE_TYPES.get(accelerator.mixed_precision, torch.float32)
    load = memory.Load.of(pipeline.transformer(dtype), settings, mixed=dtype != torch.float32)
    room = memory.room_on(accelerator.device, accelerator.num_processes)
    if accelerator.is_main_process:
        say(f"Training needs at least {load.total / 1e9:,.1f} GB in each process.")
    if room is not None:
        memory.check_fit(load, room, accelerator.device)


def _encode(
    settings: Namespace, accelerator: Any, cache: encoded.Cache, rows: list[Row]
) -> list[tuple[Row, Path]]:
    """The usable rows and their cached files. The processes share the work."""
    files = [(row, cache.path(row)) for row in rows]
    share = files[accelerator.process_index :: accelerator.num_processes]
    missing = [(row, path) for row, path in share if not encoded.is_whole(path)]
    quiet = not (missing and accelerator.is_main_process)
    for row, path in tqdm(missing, "Encoding", unit="clip", mininterval=1, disable=quiet):
        try:
            cache.encode(row, path)
        except InputError as error:
            tqdm.write(f"{settings.dataset_metadata_path}, line {row.line}: {error.message}")
    accelerator.wait_for_everyone()
    usable = [(row, path) for row, path in files if encoded.is_whole(path)]
    if not usable:
        raise InputError(
            f"No row of {settings.dataset_metadata_path} can be used.", "The log names each cause."
        )
    return usable


def _lead(loop: Loop, tracker: Tracker, sampler: Sampler, shown: list[tuple[Row, Path]]) -> None:
    """Run the loop as the main process, which samples from each checkpoint."""
    settings = loop.settings
    judge = placement.Judge(sampler) if isinstance(sampler.pipeline, tiny.TinyPipeline) else None

    def saved(path: Path) -> None:
        for row, file in shown:
            sample = encoded.load(file)
            video = sampler.videos([sample], settings.seed + row.line)[0]
            clip = path.parent / SAMPLES / f"{path.stem}-line-{row.line}.mp4"
            write_sample(clip, video, row, sample.mask.numpy())
        if judge is not None:
            tracker.log(loop.position.step, **judge.scores())

    if loop.position.step >= loop.total_steps:
        say("Every epoch is done already. Raise num_epochs to train further.")
        saved(Path(settings.resume_from_checkpoint))  # a kill may have cut its samples short
    loop.run(tracker, saved)
