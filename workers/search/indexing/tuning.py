"""Which engine embeds when the user names none: the fastest one here that agrees with fp32.

A trial ranks the candidates once for each machine and model. Each run then checks the winner on
its own footage, and steps down the ranking where it falls short.
"""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from workers import __version__
from workers.backends import cpu
from workers.core.errors import EngineError, InputError, StorageError, UsageError
from workers.core.frames import Frame, FrameRef, FrameSet, Pixels, count_frames
from workers.core.paths import graph_cache_dir
from workers.core.progress import Notice, Progress, report
from workers.core.specs import EngineSpec, ModelInfo, ModelSpec
from workers.core.storage import content_key, write_json
from workers.engine.calibration import CALIBRATION_FRAMES, spread
from workers.engine.choice import file_to_run, fp32_engines
from workers.engine.client import Engine
from workers.engine.evaluator import Evaluator
from workers.engine.probes import list_runtimes
from workers.engine.session import Calibration
from workers.media.images import read_image, write_png
from workers.media.inputs import frame_sets, open_source, read_frames
from workers.search.indexing.embedder import model_input
from workers.tasks.embed.result import Embedding

log = logging.getLogger(__name__)

FIDELITY = 0.995  # the least mean cosine to fp32
SAME_MODEL = 0.9  # a graph of the user's that agrees less than this is another model
FEW_FRAMES = 32  # fp32 finishes these before a check would
_JUDGED_FRAMES = 8
_CPU_VARIANTS = {
    "openvino": ("int8-static", "int8", "bf16"),
    "onnxruntime": ("int8-static", "int8"),
}


@dataclass(frozen=True, eq=False)
class Choice:
    spec: EngineSpec
    calibration: tuple[Pixels, ...] = ()  # pictures, so that it can travel to other machines

    def open(self, model: ModelSpec, threads: int | None = None) -> Engine:
        wanted = self.calibration and _store_calibration(self.calibration)[1]
        return Engine(model, self.spec, wanted or None, threads=threads)


@dataclass(frozen=True)
class Candidate:
    """How one candidate did in the trial."""

    engine: str
    ms: float  # a frame
    cosine: float


class Tuner:
    def __init__(
        self, model: ModelSpec, info: ModelInfo, sets: Sequence[FrameSet], reference: EngineSpec
    ) -> None:
        """`reference` is the fp32 engine on the device that will do the work."""
        self._model, self._info, self._sets, self._reference = model, info, sets, reference
        self._judged: list[Pixels] = []
        self._own_calibration: tuple[Pixels, ...] = ()
        self._truth: Sequence[Embedding] = ()

    def named(self, spec: EngineSpec) -> Choice:
        """The user's own engine, with calibration frames if its variant may need them."""
        plain = spec.variant in ("fp32", "fp16", "bf16", "fp16-sim")
        if not plain or spec.file:
            self._read_frames()
        choice = Choice(spec, () if plain else self._own_calibration)
        if spec.file and self._judged and (cosine := self._check(choice)) < SAME_MODEL:
            raise UsageError(
                f"{spec.file} is not {self._model.name}: their mean cosine is {cosine:.2f}.",
                "The vectors of different models never share an index. Give its own --model.",
            )
        return choice

    def fastest(self) -> Choice:
        safest = Choice(self._reference)
        file = file_to_run(self._model)
        is_ready = file is not None and file.suffix.lower() != ".onnx"  # it has no variants
        if is_ready or count_frames(self._sets) <= FEW_FRAMES:
            return safest
        self._read_frames()
        if not self._judged:
            return safest
        remembered = self._recall()
        ranking, calibration = remembered or (self._trial(), self._own_calibration)
        for result in sorted(ranking, key=lambda result: result.ms):
            spec = replace(EngineSpec.parse(result.engine), batch_size=self._reference.batch_size)
            choice = Choice(spec, calibration if spec.variant.endswith("static") else ())
            if result.cosine < FIDELITY:
                continue
            if spec.variant == "fp32" or not remembered or self._holds(choice):
                return choice
        return safest

    def _holds(self, choice: Choice) -> bool:
        report(Progress(f"Checking {choice.spec} against fp32"))
        try:
            cosine = self._check(choice)
        except EngineError as error:
            report(Notice(f"{choice.spec} failed, so the next best engine runs: {error.message}"))
            return False
        if cosine < FIDELITY:
            report(
                Notice(
                    f"On this footage {choice.spec} has a mean cosine of {cosine:.4f} to fp32, "
                    f"short of {FIDELITY}. Stepping back to a safer precision."
                )
            )
        return cosine >= FIDELITY

    def _check(self, choice: Choice) -> float:
        if not self._truth:
            self._truth = self._run(Choice(self._reference), 1)[0]
        return self._cosine(self._run(choice, 1)[0])

    def _trial(self) -> list[Candidate]:
        candidates = [self._reference, *self._candidates()]
        report(Notice("Looking for the fastest faithful engine. This is done once on a machine."))
        ranking = []
        for done, spec in enumerate(candidates):
            report(Progress(f"Trying {spec}", done, len(candidates), "engines"))
            calibration = self._own_calibration if spec.variant.endswith("static") else ()
            try:
                vectors, ms = self._run(Choice(spec, calibration), 3)
            except EngineError as error:
                if spec is self._reference:
                    raise
                log.info("%s is out of the trial: %s", spec, error)
                continue
            self._truth = vectors if spec is self._reference else self._truth
            ranking.append(Candidate(str(spec), ms, self._cosine(vectors)))
        log.info("The trial of %s: %s", self._model.name, ranking)
        with suppress(StorageError):
            name = _store_calibration(self._own_calibration)[0]
            write_json(self._memory(), {"calibration": name, "ranking": [*map(asdict, ranking)]})
        return ranking

    def _recall(self) -> tuple[list[Candidate], tuple[Pixels, ...]] | None:
        """The trial's outcome, and its calibration frames: with them, its graphs are reused."""
        with suppress(OSError, ValueError, KeyError, TypeError, InputError):
            saved = json.loads(self._memory().read_bytes())
            folder = _calibration_folder(saved["calibration"])
            pictures = tuple(map(read_image, sorted(folder.glob("[0-9]*.png"))))
            if _calibration_name(pictures) == saved["calibration"]:
                return [Candidate(**result) for result in saved["ranking"]], pictures
        return None

    def _memory(self) -> Path:
        device: object = (cpu.name(), cpu.int8_traits(), os.cpu_count())
        if self._reference.device != "cpu":
            device = list_runtimes()[self._reference.backend].devices.get(self._reference.device)
        key = content_key(
            *(self._info.fingerprint, device, __version__, [*map(str, self._candidates())]),
            [_version(name) for name in (*_CPU_VARIANTS, "torch", "tensorrt")],
        )
        return graph_cache_dir() / f"index-trial-{key}.json"

    def _candidates(self) -> list[EngineSpec]:
        reference = self._reference
        if reference.device != "cpu":
            return [
                replace(reference, backend=name, variant="fp16")
                for name, probe in list_runtimes().items()
                if "fp16" in probe.variants.get(reference.device, ())
            ]
        return [
            replace(reference, backend=spec.backend, variant=variant)
            for spec in fp32_engines()
            for variant in (*_CPU_VARIANTS.get(spec.backend, ()), "fp32")
            if spec.backend in _CPU_VARIANTS
            and (spec.backend, variant) != (reference.backend, "fp32")
            and (variant != "bf16" or cpu.has("avx512_bf16", "amx_bf16", "bf16"))
        ]

    def _run(self, choice: Choice, times: int) -> tuple[Sequence[Embedding], float]:
        """The judged frames' vectors, and the best time a frame."""
        with choice.open(self._model) as engine:
            replies = [engine.predict(self._judged) for _ in range(times)]
        ms = min(reply.timing.inference_ms for reply in replies) / len(self._judged)
        return replies[-1].value, ms

    def _cosine(self, vectors: Sequence[Embedding]) -> float:
        return Evaluator(self._model.task).evaluate(self._truth, vectors).mean

    def _read_frames(self) -> None:
        """Frames from all over the footage: one in three is judged, and the others calibrate."""
        frames = read_frames(frame_sets(spread(self._sets, CALIBRATION_FRAMES + _JUDGED_FRAMES)))
        pictures = [model_input(f.pixels, self._info) for f in frames if isinstance(f, Frame)]
        self._judged = pictures[1::3] or pictures
        self._own_calibration = tuple(p for at, p in enumerate(pictures) if at % 3 != 1)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""


def _calibration_name(pictures: Sequence[Pixels]) -> str:
    return content_key([hashlib.sha256(picture.tobytes()).hexdigest() for picture in pictures])


def _calibration_folder(name: str) -> Path:
    return graph_cache_dir() / f"index-calibration-{name}"


def _store_calibration(pictures: Sequence[Pixels]) -> tuple[str, Calibration]:
    name = _calibration_name(pictures)
    files = [_calibration_folder(name) / f"{number:02}.png" for number in range(len(pictures))]
    for file, picture in zip(files, pictures, strict=True):
        with suppress(InputError):
            if np.array_equal(read_image(file), picture):
                continue
        write_png(file, picture)
    return name, Calibration(tuple(FrameRef(open_source(file), 0) for file in files))
