"""Indexing against the plain script, and its memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import av
import numpy as np

from tests.benchmarks.harness import Figure, PeakMemory, has_int8_instructions
from tests.support import REPOSITORY, SHARED
from tests.support.indexing import stored
from tests.support.siglip import tiny_siglip
from workers.core.frames import Sampling
from workers.core.specs import EngineSpec
from workers.media.inputs import resolve_input
from workers.media.scan import scan_all
from workers.models.catalog import load_model, model_spec
from workers.search.chunks import unit
from workers.search.indexing.job import index_folder
from workers.search.indexing.requests import EmbedSetup, IndexRequest
from workers.search.queries import Query, Searcher

QUICK = os.environ.get("BENCH_QUICK") == "1"
CLIPS = SHARED / "data" / "clips"
SAMPLING = Sampling(fps=0.1 if QUICK else 2)


def plain_script(folder, sets):
    """Seconds, without loading the model, and each source's vectors."""
    import torch
    from transformers import AutoImageProcessor, AutoModel

    model, processor = AutoModel.from_pretrained(folder), AutoImageProcessor.from_pretrained(folder)

    def embed(images):
        with torch.inference_mode():
            inputs = processor(images=images, return_tensors="pt")
            return list(model.get_image_features(**inputs).pooler_output.numpy())

    embed([np.zeros((64, 64, 3), np.uint8)])
    start, vectors = time.perf_counter(), {}
    for frames in sets:
        wanted, found, batch = set(frames.indices.tolist()), [], []
        with av.open(str(frames.source.location)) as video:
            for index, frame in enumerate(video.decode(video=0)):
                if index in wanted:
                    batch.append(frame.to_image())
                if len(batch) == 16:
                    found, batch = found + embed(batch), []
        vectors[frames.source.path] = unit(np.array(found + (embed(batch) if batch else [])))
    return time.perf_counter() - start, vectors


def index(model, keep_duplicates, engine=None):
    """The job's summary, what it stored, and the seconds to a first answer, in a new home."""
    request = IndexRequest(CLIPS, EmbedSetup(model, engine), SAMPLING, keep_duplicates)
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, FRAMESCOPE_HOME=home):
        start = time.perf_counter()
        summary = [*index_folder(request)][-1]
        with Searcher(CLIPS) as searcher:
            searcher.search(Query(("a red car",)), scan_all(CLIPS)[0], 5)
        seconds = time.perf_counter() - start
        return summary, stored(CLIPS), seconds


def peak_memory(model, engine, repeats):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "footage"
        folder.mkdir()
        repeat_video(CLIPS / "car-detection.mp4", folder / "long.mp4", repeats)
        command = [sys.executable, REPOSITORY / "main.py", "index", folder, "--model", model.name]
        environment = os.environ | {"FRAMESCOPE_HOME": str(Path(scratch) / "home")}
        with (
            subprocess.Popen([*command, *engine], env=environment, stderr=subprocess.PIPE) as child,
            PeakMemory(child.pid) as memory,
        ):
            errors = child.communicate()[1]
        assert child.returncode == 0, errors
        return memory.bytes


def repeat_video(original, copy, times):
    with av.open(str(copy), "w") as output:
        for turn in range(times):
            with av.open(str(original)) as video:
                stream = video.streams.video[0]
                if turn == 0:
                    target = output.add_stream_from_template(stream)
                for packet in (packet for packet in video.demux(stream) if packet.dts is not None):
                    packet.pts += turn * stream.duration
                    packet.dts += turn * stream.duration
                    packet.stream = target
                    output.mux(packet)


def run():
    with tempfile.TemporaryDirectory() as graphs:  # empty, as on first use
        os.environ["FRAMESCOPE_GRAPH_CACHE"] = graphs
        yield from figures()


def figures():
    model = model_spec("embed", str(tiny_siglip()) if QUICK else None)
    load_model(model)  # downloads it
    sets = resolve_input(CLIPS, SAMPLING)[0]
    distinct, distinct_vectors, first_use = index(model, keep_duplicates=False)
    start = time.perf_counter()
    plain, truth = plain_script(tiny_siglip() if QUICK else "google/siglip-base-patch16-224", sets)
    plain_whole = time.perf_counter() - start
    every, vectors, later_use = index(model, keep_duplicates=True)
    in_fp32 = min(
        (index(model, False, EngineSpec(name))[0] for name in ("openvino", "onnxruntime")),
        key=lambda summary: summary.seconds,
    )

    fast = has_int8_instructions()
    for name, summary, target in (
        ("duplicates kept", every, 2.7 if fast else 1.4),
        ("duplicates skipped", distinct, 5.5 if fast else 2.9),
    ):
        detail = (
            f"{summary.embedded} of {summary.sampled} frames in {summary.seconds:.1f} s with "
            f"{summary.engine}; the plain script {plain:.1f} s"
        )
        ratio = plain / summary.seconds
        yield Figure(f"Indexing clips, {name}", ratio, at_least=target, detail=detail)
    detail = f"{in_fp32.seconds:.1f} s with {in_fp32.engine}"
    yield Figure(
        "The default engine against the fastest fp32",
        in_fp32.seconds / distinct.seconds,
        detail=detail,
    )
    for name, seconds, summary in (
        ("on first use", first_use, distinct),
        ("later, duplicates kept", later_use, every),
    ):
        detail = (
            f"{seconds:.0f} s, of which {seconds - summary.seconds:.0f} s are start-up; "
            f"the plain script {plain_whole:.0f} s with its own"
        )
        yield Figure(f"From start to a first answer, {name}", plain_whole / seconds, detail=detail)
    cosines = np.concatenate([(vectors[path][1] * truth[path]).sum(axis=1) for path in truth])
    detail = f"lowest {cosines.min():.4f}"
    yield Figure("Mean cosine to torch fp32", cosines.mean(), "", at_least=0.995, detail=detail)

    alike = []
    for frames in sets:
        exact, kept = truth[frames.source.path], distinct_vectors[frames.source.path][0]
        kept_at = frames.indices.searchsorted(kept)
        stand_ins = kept_at[np.searchsorted(kept, frames.indices, "right") - 1]
        alike.extend((exact * exact[stand_ins]).sum(axis=1) >= 0.95)
    yield Figure("Sampled frames within cosine 0.95 of their stand-in", np.mean(alike), "")

    short, long = (peak_memory(model, (), repeats) for repeats in (1, 2 if QUICK else 10))
    detail = f"{short >> 20} MB for 30 s, {long >> 20} MB for ten times that"
    name = "Peak memory of indexing a video ten times as long"
    yield Figure(name, long / short, at_most=1.15, detail=detail)
