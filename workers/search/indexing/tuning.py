"""Which engines may embed when the user names none, fastest first.

They are those known to be good on this kind of device, unless the user has asked for a trial of
them all. Either way, `fidelity` checks one on each run's own frames before it is trusted.
"""

from __future__ import annotations

import importlib.metadata
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from workers import __version__
from workers.backends import cpu
from workers.core.errors import EngineError, UsageError
from workers.core.frames import FrameSet, count_frames
from workers.core.paths import graph_cache_dir
from workers.core.progress import Notice, Progress, report
from workers.core.specs import EngineSpec, ModelInfo, ModelSpec
from workers.core.storage import MALFORMED, content_key, write_json
from workers.engine.calibration import CALIBRATION_FRAMES
from workers.engine.choice import file_to_run, fp32_engines
from workers.engine.client import Engine
from workers.engine.evaluator import Evaluator
from workers.engine.probes import list_runtimes
from workers.graph.graph_files import users_file
from workers.search.indexing import calibration
from workers.search.indexing.calibration import Pictures
from workers.tasks.embed.result import Embedding

FIDELITY = 0.995  # the least mean cosine to fp32
SAME_MODEL = 0.9  # a graph of the user's that agrees less than this is another model
FEW_FRAMES = 32  # fp32 finishes these before a check would
JUDGED_FRAMES = 8
_CPU_VARIANTS = {
    "openvino": ("int8-static", "int8", "bf16"),
    "onnxruntime": ("int8-static", "int8"),
}


@dataclass(frozen=True, eq=False)
class Choice:
    spec: EngineSpec
    calibration: Pictures = ()  # pictures, so that it can travel to other machines
    safer: tuple[EngineSpec, ...] = ()  # if it must be checked: what to step back to, fp32 last

    def open(self, model: ModelSpec, threads: int | None = None) -> Engine:
        wanted = calibration.as_files(self.calibration) if self.calibration else None
        return Engine(model, self.spec, wanted, threads=threads)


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
        self._judged: Pictures = ()
        self._own_calibration: Pictures = ()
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

    def fastest(self, *, try_engines: bool = False) -> Choice:
        file, exact = file_to_run(self._model), self._reference
        if file and (file.suffix.lower() != ".onnx" or users_file(file).stored_as != "fp32"):
            if try_engines:
                report(Notice(f"{file.name} has no variants to try. It runs as it is."))
            return Choice(exact)
        ranking = self._trial() if try_engines else self._recall()
        specs = self._known_good()
        if ranking:
            faithful = sorted((c for c in ranking if c.cosine >= FIDELITY), key=lambda c: c.ms)
            specs = [
                replace(EngineSpec.parse(c.engine), batch_size=exact.batch_size) for c in faithful
            ]
        end = next((n for n, spec in enumerate(specs) if spec.variant == "fp32"), len(specs))
        exact = [*specs, exact][end]
        if not end or count_frames(self._sets) <= FEW_FRAMES:
            return Choice(exact)
        return Choice(specs[0], safer=(*specs[1:end], exact))

    def _known_good(self) -> list[EngineSpec]:
        exact = self._reference
        if exact.device != "cpu":
            return [spec for spec in self._candidates() if spec.backend == exact.backend]
        if exact.backend == "openvino" and cpu.has("avx512_vnni", "avx_vnni", "amx_int8"):
            return [replace(exact, variant=variant) for variant in ("int8-static", "int8")]
        static = replace(exact, backend="onnxruntime", variant="int8-static")
        return [static] if static in self._candidates() else []

    def _check(self, choice: Choice) -> float:
        self._truth = self._run(Choice(self._reference), 1)[0]
        return self._cosine(self._run(choice, 1)[0])

    def _trial(self) -> list[Candidate]:
        self._read_frames()
        if not self._judged:
            raise UsageError("The engines cannot be tried: none of the frames can be read.")
        candidates, ranking = [self._reference, *self._candidates()], []
        for done, spec in enumerate(candidates):
            report(Progress(f"Trying {spec}", done, len(candidates), "engines"))
            pictures = self._own_calibration if spec.variant.endswith("static") else ()
            try:
                vectors, ms = self._run(Choice(spec, pictures), 3)
            except EngineError as error:
                if spec is self._reference:
                    raise
                report(Notice(f"{spec} is out of the trial: {error.message}"))
                continue
            self._truth = vectors if spec is self._reference else self._truth
            ranking.append(found := Candidate(str(spec), ms, self._cosine(vectors)))
            short = "" if found.cosine >= FIDELITY else f", short of {FIDELITY}"
            report(
                Notice(f"{spec}: {ms:,.1f} ms a frame, at a cosine of {found.cosine:.4f}{short}.")
            )
        calibration.remember(self._info, self._own_calibration)
        write_json(self._memory(), {"ranking": [*map(asdict, ranking)]})
        return ranking

    def _recall(self) -> list[Candidate]:
        with suppress(OSError, *MALFORMED):
            return [Candidate(**c) for c in json.loads(self._memory().read_bytes())["ranking"]]
        return []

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
        pictures = calibration.read_pictures(
            self._sets, CALIBRATION_FRAMES + JUDGED_FRAMES, self._info
        )
        self._judged = pictures[1::3] or pictures
        self._own_calibration = tuple(p for at, p in enumerate(pictures) if at % 3 != 1)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""
