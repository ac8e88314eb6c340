"""Segments many frames; scores, paints and exports the masks as they come."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers import __version__
from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame, FrameRef, FrameSet, Pixels
from workers.core.palette import IGNORE, Colours
from workers.core.progress import Notice, Progress
from workers.core.specs import RuntimeInfo, Timing
from workers.engine.predict import Prediction, Predictor, PredictRequest, open_engine
from workers.engine.session import EngineInfo, EngineSession
from workers.media.annotations.coverage import Coverage, LeftOut
from workers.media.drawing import draw_mask
from workers.media.inputs import read_frame
from workers.media.output_folder import OutputFolder
from workers.media.pictures import Destination, picture_writer, protect_frames
from workers.tasks.detect.writers import detection_writer
from workers.tasks.match.features import feature_predictor, features_of
from workers.tasks.match.result import Features
from workers.tasks.segment import accuracy as metrics
from workers.tasks.segment.clicks import CLICK_PRESET, Click, Example, mask_from_examples
from workers.tasks.segment.mask_files import coco_regions, write_mask
from workers.tasks.segment.mask_truth import MaskTruth
from workers.tasks.segment.result import Segmentation
from workers.tasks.segment.sam2.prompts import SAM_PRESET

Clicks = tuple[tuple[FrameRef, Click], ...]


@dataclass(frozen=True, eq=False)
class Segmented:
    """A frame's mask, with all that is worked out from it."""

    prediction: Prediction
    mask: Segmentation
    areas: NDArray[np.int64]  # pixels, by class id
    overlap: metrics.Overlap | None = None  # these two, if the frame has ground truth
    errors: NDArray[np.uint8] | None = None
    problem: InputError | None = None  # why its ground truth cannot be used

    @property
    def actual(self) -> RuntimeInfo:
        return self.prediction.actual

    @property
    def timing(self) -> Timing | None:
        return self.prediction.timing


@dataclass(frozen=True)
class Look:
    """How a mask is painted, in the window and in exports."""

    opacity: float = 0.5
    outlines: bool = True
    hidden: tuple[int, ...] | None = None  # None: the background
    errors: bool = False  # the error map, where there is one

    def layer(self, found: Segmented) -> tuple[NDArray[np.uint8], Colours | None, tuple[int, ...]]:
        """The ids to paint, their colours, and those to leave clear."""
        if self.errors and found.errors is not None:
            return found.errors, metrics.ERROR_PALETTE, (metrics.RIGHT, IGNORE)
        mask = found.mask
        return mask.classes, mask.palette, (*self.hidden_ids(mask), IGNORE)

    def hidden_ids(self, mask: Segmentation) -> tuple[int, ...]:
        return tuple({mask.background_id} - {IGNORE}) if self.hidden is None else self.hidden

    def paint(self, found: Segmented) -> Pixels:
        classes, palette, clear = self.layer(found)
        pixels = found.prediction.frame.pixels
        return draw_mask(
            pixels, classes, palette, self.opacity, outlines=self.outlines, clear=clear
        )


class Segmenter:
    """A started engine. With a model that takes clicks, a new click runs no network."""

    def __init__(
        self,
        engine: EngineSession,
        info: EngineInfo,
        clicks: Clicks = (),
        truth: MaskTruth | None = None,
    ) -> None:
        self._truth = truth
        self._takes_clicks = bool(info.model.details.get("takes_clicks"))
        if info.model.details.get("takes_prompts"):
            raise UsageError(
                f"{info.model.name} masks what you point at.", "Give --box or --click."
            )
        if clicks and not self._takes_clicks:
            remedy = f"Use --model {SAM_PRESET} or {CLICK_PRESET}."
            raise UsageError(f"{info.model.name} takes no clicks.", remedy)
        if self._takes_clicks:
            self._predictor = feature_predictor(engine, info, {})
        else:
            self._predictor = Predictor(engine, info)
        self._examples = [Example.at(self._patches(ref), click) for ref, click in clicks]

    def one(self, frame: Frame) -> Segmented:
        return self._finish(self._predictor.one(frame))

    def over(
        self, sets: Sequence[FrameSet], coverage: Coverage | None = None
    ) -> Iterator[Segmented | Progress | Notice]:
        if self._takes_clicks and not any(example.on_object for example in self._examples):
            remedy = "Click it in the frame; in a command, give --click X,Y."
            raise UsageError("This model needs a click on the object.", remedy)
        for event in self._predictor.over(sets, "Segmenting"):
            yield self._finish(event, coverage) if isinstance(event, Prediction) else event

    def _patches(self, ref: FrameRef) -> Features:

        cached = self._predictor.cache.result(ref)
        if isinstance(cached, Features):
            return cached
        return features_of(self._predictor.one(read_frame(ref)))

    def _finish(self, prediction: Prediction, coverage: Coverage | None = None) -> Segmented:
        mask = prediction.result
        if isinstance(mask, Features):
            mask = mask_from_examples(mask, self._examples)
        assert isinstance(mask, Segmentation)
        found = Segmented(prediction, mask, metrics.class_areas(mask.classes))
        if self._truth is None:
            return found
        try:
            labels = None if self._takes_clicks else mask.labels
            truth = self._truth.mask_for(prediction.frame, labels, mask.background_id, coverage)
        except InputError as error:
            return replace(found, problem=error)
        if truth is None:
            return found
        if self._takes_clicks:
            truth = metrics.best_covered(mask.classes, truth)
        overlap, errors = (
            metrics.overlap(mask.classes, truth),
            metrics.error_map(mask.classes, truth, mask.background_id),
        )
        return replace(found, overlap=overlap, errors=errors)


@dataclass(frozen=True, eq=False)
class SegmentRequest:
    predict: PredictRequest
    clicks: Clicks = ()
    truth: MaskTruth | None = None
    folder: Path | None = None  # for palette PNGs, and error maps if there is ground truth
    colour: bool = False  # an RGB picture beside each of them
    coco: Path | None = None
    pictures: Destination | None = None
    look: Look = field(default_factory=Look)


@dataclass(frozen=True)
class FrameSegmented:
    ref: FrameRef
    covered: float  # the share of the frame that is not background
    mean_iou: float | None


@dataclass(frozen=True, eq=False)
class SegmentSummary:
    frames: int
    labels: tuple[str, ...]
    shares: dict[int, float]  # of all pixels, by class id; largest first
    actual: RuntimeInfo
    labelled: int  # frames with ground truth
    overlap: metrics.Overlap
    left_out: LeftOut | None  # if there is ground truth


Masks = Callable[[Coverage | None], Generator[Segmented | Progress | Notice, None, None]]


def segment(
    request: SegmentRequest, made: Masks | None = None
) -> Generator[FrameSegmented | SegmentSummary | Progress | Notice, None, None]:
    """The summary comes last, once every file is in place. `made` takes the model's place."""

    _protect_inputs(request)
    sets, truth = request.predict.sets, request.truth
    coverage = truth.coverage() if truth else None
    info: dict[str, Any] = {"description": f"Framescope {__version__}"}
    last, frames, labelled, areas, overlap = None, 0, 0, np.zeros(256), metrics.Overlap()
    with ExitStack() as stack:
        masks = request.folder and stack.enter_context(OutputFolder(request.folder))
        add_picture = request.pictures and stack.enter_context(
            picture_writer(request.pictures, sets)
        )
        add_regions = request.coco and stack.enter_context(
            detection_writer(request.coco, "coco", info, truth.index if truth else None)
        )
        events = made(coverage) if made else _predicted(request, coverage)
        for found in stack.enter_context(closing(events)):
            if not isinstance(found, Segmented):
                yield found
                continue
            last, frame = found, found.prediction.frame
            frames, areas = frames + 1, areas + found.areas
            if found.problem is not None:
                yield Notice(str(found.problem), failed=True)
            if found.overlap is not None:
                labelled, overlap = labelled + 1, overlap + found.overlap
            if masks:
                _write_masks(masks, found, request.colour)
            if add_regions:
                add_regions(frame, *coco_regions(found.mask))
            if add_picture:
                add_picture(frame, request.look.paint(found))
            mean_iou = found.overlap.mean_iou if found.overlap else None
            yield FrameSegmented(frame.ref, covered(found), mean_iou)
        if last is None:
            raise InputError("None of the frames could be used.")
        info |= {"model": request.predict.model.name, "engine": asdict(last.actual)}
    if truth is not None and not labelled:
        yield Notice(f"{truth.path} gave a mask for none of these frames.", failed=True)
    shares = {int(c): float(areas[c] / areas.sum()) for c in np.argsort(-areas) if areas[c]}
    left_out = coverage.left_out() if coverage else None
    yield SegmentSummary(frames, last.mask.labels, shares, last.actual, labelled, overlap, left_out)


def _predicted(
    request: SegmentRequest, coverage: Coverage | None
) -> Generator[Segmented | Progress | Notice, None, None]:
    yield Progress("Loading the model")
    with open_engine(request.predict) as engine:
        segmenter = Segmenter(engine, engine.start(), request.clicks, request.truth)
        yield from segmenter.over(request.predict.sets, coverage)


def covered(found: Segmented) -> float:
    empty = found.areas[[*{found.mask.background_id, IGNORE}]].sum()
    return float(1 - empty / found.areas.sum())


def _write_masks(folder: OutputFolder, found: Segmented, colour: bool) -> None:
    mask, path = found.mask, folder.file_for(found.prediction.frame, ".png")
    write_mask(path, mask.classes, mask.palette)
    if colour:
        picture = folder.claim(path.with_suffix(".colour.png"))
        write_mask(picture, mask.classes, mask.palette, as_colours=True)
    if found.errors is not None:
        errors = folder.claim(path.with_suffix(".errors.png"))
        write_mask(errors, found.errors, metrics.ERROR_PALETTE)


def _protect_inputs(request: SegmentRequest) -> None:
    """A mask is named after its frame, and so are PNG frames and their ground truth."""

    sets, truth = request.predict.sets, request.truth
    if request.folder is not None:
        protect_frames(request.folder, sets)
    if truth is not None and truth.index.folder is not None:
        sources = [frames.source for frames in sets]
        named_alike = any(s.kind != "image" or s.location.stem == truth.path.stem for s in sources)
        taken = truth.index.folder if named_alike else truth.path
        for path in (request.folder, request.pictures):
            if isinstance(path, Path) and path.resolve() == taken.resolve():
                raise UsageError(
                    f"Writing to {path} could replace the ground truth.", "Name another output."
                )
    if request.folder is not None and request.folder == request.pictures:
        raise UsageError("The masks and the painted frames need a folder each.")
