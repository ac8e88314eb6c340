"""From a folder to an answer, against the plain script. `index:answer` runs only the first table.

Every side is whole processes, with the weights on disk and in the system's file cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import av
import numpy as np

from tests.benchmarks.harness import Figure, PeakMemory, has_int8_instructions
from tests.support import SHARED
from tests.support.indexing import start_command, stored
from tests.support.siglip import tiny_siglip
from workers.core.frames import Sampling
from workers.media.inputs import resolve_input
from workers.models import weights
from workers.models.catalog import presets
from workers.search.default_models import NEWCOMERS_MODEL
from workers.search.status import FolderIndex

QUICK = os.environ.get("BENCH_QUICK") == "1"
CLIPS = SHARED / "data" / "clips"
FPS = 0.4 if QUICK else 2
QUERY = "a red car"
FIRST_RELEASE_MB = 948  # the peak of its `index`, with its graphs cached


@dataclass
class Use:
    summary: dict
    vectors: dict  # as `stored` gives them
    seconds: float  # to the answer over all frames
    first_seconds: float  # to an answer that covers every source, if one was asked for


@contextmanager
def new_home(graphs):
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, FRAMESCOPE_HOME=home, FRAMESCOPE_GRAPH_CACHE=str(graphs)),
    ):
        yield


def finish(command):
    output, errors = command.communicate()
    assert command.returncode == 0, errors
    return json.loads(output)


def start_index(folder, *flags):
    model = ("--model", tiny_siglip()) if QUICK else ()
    return start_command("index", folder, "--fps", FPS, *model, *flags, "--json")


def start_search(folder):
    return start_command("search", folder, "--text", QUERY, "--top", 500, "--json")


def use(sets, graphs, *flags, early=False):
    """With `early`, a search also runs beside `index`, once every source has some frames."""
    sources, first = [frames.source for frames in sets], 0
    with new_home(graphs):
        start, indexing = time.perf_counter(), start_index(CLIPS, *flags)
        if early:
            index = FolderIndex(CLIPS)
            while not all(state.frames for state in index.refresh(sources).sources.values()):
                assert indexing.poll() in (None, 0), indexing.communicate()[1]
                time.sleep(0.1)
            hits, first = finish(start_search(CLIPS))["hits"], time.perf_counter() - start
            assert {hit["source"] for hit in hits} == {source.path for source in sources}
        summary, hits = finish(indexing), finish(start_search(CLIPS))["hits"]
        seconds = time.perf_counter() - start
        assert len(hits) == summary["embedded"]
        return Use(summary, stored(CLIPS), seconds, first)


def plain_script(sets, scratch):
    """Its whole seconds; those without start-up and the query; and each source's vectors."""
    preset = next(preset for preset in presets() if preset.name == NEWCOMERS_MODEL.name)
    model = tiny_siglip() if QUICK else weights.fetch_snapshot(preset.repo, preset.files)
    for file in model.glob("*.safetensors"):
        with file.open("rb") as opened:
            while opened.read(1 << 24):
                pass
    frames, output = scratch / "frames.json", scratch / "plain.npz"
    frames.write_text(json.dumps({str(s.source.location): s.indices.tolist() for s in sets}))
    script = Path(__file__).with_name("plain_script.py")
    command, start = [sys.executable, script, model, "" if QUICK else QUERY], time.perf_counter()
    subprocess.run([*command, frames, output], check=True, capture_output=True)
    whole = time.perf_counter() - start
    with np.load(output) as saved:
        parts = np.split(saved["vectors"], np.cumsum([len(frames) for frames in sets]))
        truth = {frames.source.path: part for frames, part in zip(sets, parts, strict=False)}
        return whole, float(saved["seconds"]), truth


def peak_memory(graphs, repeats):
    """In MB: of indexing a video that is `repeats` times 30 s long, and of searching it."""
    peaks = []
    with tempfile.TemporaryDirectory() as folder, new_home(graphs):
        repeat_video(CLIPS / "car-detection.mp4", Path(folder) / "long.mp4", repeats)
        for start in (start_index, start_search):
            with start(folder) as command, PeakMemory(command.pid) as memory:
                finish(command)
            peaks.append(memory.bytes >> 20)
    return peaks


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


def run(part=""):
    sets, fast = resolve_input(CLIPS, Sampling(fps=FPS))[0], has_int8_instructions()
    with tempfile.TemporaryDirectory() as folder:
        graphs = Path(folder) / "graphs"  # empty, as on first use
        whole, plain, truth = plain_script(sets, Path(folder))
        first, later = use(sets, graphs, early=True), use(sets, graphs)
        for name, done, target in (
            ("first", first, 3.5 if fast else 2.2),
            ("later", later, 6.5 if fast else 3),
        ):
            summary = done.summary
            detail = (
                f"{done.seconds:.1f} s: {summary['start_seconds']:.1f} to start, "
                f"{summary['seconds']:.1f} to embed; the plain script {whole:.1f} s"
            )
            name = f"From start to an answer over all frames, {name} use"
            yield Figure(name, whole / done.seconds, at_least=target, detail=detail)
        name, share = (
            "First answer that covers every source, first use",
            first.first_seconds / whole,
        )
        detail = f"{first.first_seconds:.1f} s"
        yield Figure(name, 100 * share, "%", at_most=10 if fast else 15, detail=detail)
        yield fidelity("Mean cosine to torch fp32", sets, first, truth)
        short, searching = peak_memory(Path(folder) / "no graphs yet", 1)
        for name, peak in (("`index`", short), ("`search`", searching)):
            yield Figure(f"Peak memory of {name}, first use", peak, "MB", at_most=FIRST_RELEASE_MB)
        yield throughput("duplicates skipped", later, plain, 5.5 if fast else 2.9)
        yield stand_ins(sets, first, truth)
        if part == "answer":
            return

        every = use(sets, graphs, "--keep-duplicates")
        yield throughput("duplicates kept", every, plain, 2.7 if fast else 1.4)
        yield fidelity("Mean cosine to torch fp32, duplicates kept", sets, every, truth)
        exact = [
            use(sets, graphs, "--engine", name).summary for name in ("openvino", "onnxruntime")
        ]
        best = min(exact, key=lambda summary: summary["seconds"])
        ratio = best["seconds"] / later.summary["seconds"]
        detail = f"{best['seconds']:.1f} s with {best['engine']}"
        yield Figure("The default engine against the fastest fp32", ratio, detail=detail)
        short, long = (peak_memory(graphs, repeats)[0] for repeats in (1, 2 if QUICK else 10))
        detail = f"{short} MB for 30 s, {long} MB for ten times that"
        name = "Peak memory of indexing a video ten times as long"
        yield Figure(name, long / short, at_most=1.15, detail=detail)


def throughput(name, done, plain, target):
    summary = done.summary
    detail = (
        f"{summary['embedded']} of {summary['sampled']} frames in {summary['seconds']:.1f} s with "
        f"{summary['model']} on {summary['engine']}; the plain script {plain:.1f} s"
    )
    ratio = plain / summary["seconds"]
    return Figure(f"Indexing clips without start-up, {name}", ratio, at_least=target, detail=detail)


def fidelity(name, sets, done, truth):
    cosines = []
    for frames in sets:
        kept, vectors = done.vectors[frames.source.path]
        exact = truth[frames.source.path][frames.indices.searchsorted(kept)]
        cosines.extend((vectors * exact).sum(axis=1))
    return Figure(name, np.mean(cosines), "", at_least=0.995, detail=f"lowest {min(cosines):.4f}")


def stand_ins(sets, done, truth):
    alike = []
    for frames in sets:
        exact, kept = truth[frames.source.path], done.vectors[frames.source.path][0]
        leaders = frames.indices.searchsorted(kept)[
            np.searchsorted(kept, frames.indices, "right") - 1
        ]
        alike.extend((exact * exact[leaders]).sum(axis=1) >= 0.95)
    return Figure("Sampled frames within cosine 0.95 of their stand-in", np.mean(alike), "")
