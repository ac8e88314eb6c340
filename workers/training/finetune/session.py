"""One fine-tuning process from start to end. A step is one batch."""

from __future__ import annotations

import math
import os
from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import transformers

from workers.core.errors import FramescopeError, InputError, UsageError
from workers.core.text import counted
from workers.tasks.detect.accuracy import DetectionScore
from workers.training.finetune import checkpoint, flags
from workers.training.finetune.classes import start_classes
from workers.training.finetune.detector import Detector
from workers.training.finetune.everything import Everything
from workers.training.finetune.examples import Data, read_data
from workers.training.finetune.heads import Heads
from workers.training.finetune.layout import FROZEN, Description
from workers.training.program import say
from workers.training.tracking import Tracker

_EPOCHS, _CHECKPOINTS = 20, 10  # unless the settings say otherwise


def train(settings: Namespace) -> None:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # `load_network` refuses what matters
    resume = Path(settings.resume_from_checkpoint) if settings.resume_from_checkpoint else None
    saved = Description.read(resume) if resume else None
    data = read_data(Path(settings.output_path) / FROZEN, settings.skip_empty_classes)
    detector = Detector(settings.model, _device())
    start = Description(detector.task, settings.model, detector.key, data.key, settings.train, 0)
    if saved is not None:
        _check_resume(saved, start)
    frames, held_out = counted(len(data.train), "frame"), len(data.validation) or "none"
    say(f"Training on {frames}, on {detector.device}, and scoring on {held_out}.")
    _warn(data, detector.queries)
    # A resume goes the same way, so that it finds the same features and the same first weights.
    start_classes(detector, data)
    loop = Loop(settings, detector, data, start)
    if resume and saved:
        loop.resume(resume, saved.step)
    with closing(Tracker(settings, loop.step, loop.total, flags.RECIPE)) as tracker:
        loop.run(tracker)


def _warn(data: Data, queries: int) -> None:
    if copies := {example.frame.key for example in data.train} & {f.key for f in data.validation}:
        count = counted(len(copies), "validation frame")
        say(f"Training has the very files of {count}, so the scores will flatter it.")
    if crowded := sum(len(example.boxes) > queries for example in data.train):
        say(
            f"The model finds at most {queries} objects in a frame. Those beyond that are not "
            f"learnt, on {counted(crowded, 'frame')}: cut such frames into tiles."
        )


def _device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    if os.environ.get("CUDA_VISIBLE_DEVICES"):
        raise UsageError(
            "This PyTorch cannot use the GPU.", "Install a build for it, or clear gpus."
        )
    return torch.device("cpu")


def _check_resume(saved: Description, now: Description) -> None:
    for cause, differs in {
        f"the weights of {now.base_model} are": saved.base_key != now.base_key,
        "the training images or their labels are": saved.data_key != now.data_key,
        "the layers to train are": saved.train != now.train,
    }.items():
        if differs:
            raise InputError(
                f"It cannot resume: {cause} not those that the checkpoint was trained with.",
                "Start from the beginning, or name the checkpoint as the model of a new run.",
            )


class Loop:
    def __init__(
        self, settings: Namespace, detector: Detector, data: Data, start: Description
    ) -> None:
        self._settings, self._detector, self._data, self._start = settings, detector, data, start
        self._learner = (Heads if settings.train == flags.HEADS else Everything)(detector, data)
        groups = [{"params": own, "share": share} for own, share in self._learner.groups if own]
        self._optimizer = torch.optim.Adam(groups)
        self._trained = [parameter for own, _ in self._learner.groups for parameter in own]
        self._batch_size = min(settings.batch_size, len(data.train))
        usual = max(_EPOCHS * len(data.train) // self._batch_size, self._learner.least_steps)
        self.step, self.total = 0, settings.steps or usual
        self._previous: Path | None = None

    def resume(self, folder: Path, step: int) -> None:
        state = checkpoint.restore(folder, self._detector.network)
        self._optimizer.load_state_dict(state["optimizer"])
        self.step, self._previous = step, folder
        say(f"Continuing from step {step}.")

    def run(self, tracker: Tracker) -> None:
        every = self._settings.save_steps or math.ceil(self.total / _CHECKPOINTS)
        if self.step >= self.total:
            say("Every step is done already. Raise steps to train further.")
        elif self.step == 0:
            self._score(tracker)
        while self.step < self.total:
            self._train_batch(tracker)
            if self.step % every == 0 or self.step == self.total:
                self._score(tracker)
                self._save()

    def _train_batch(self, tracker: Tracker) -> None:
        """All that is random follows from the seed and the step, so nothing of it is saved."""
        seed, count = self._settings.seed, len(self._data.train)
        epoch, at = divmod(self.step, math.ceil(count / self._batch_size))
        order = np.random.default_rng([seed, epoch]).permutation(count)
        batch = order.take(np.arange(self._batch_size) + at * self._batch_size, mode="wrap")
        torch.manual_seed(np.random.default_rng([seed, self.step, 1]).integers(2**31))
        rate = (self._settings.learning_rate or self._learner.usual_rate) * (
            1 - self.step / self.total
        )
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["share"]
        loss = self._learner.backward(batch.tolist())
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.step += 1
        tracker.log(self.step, loss=loss, lr=rate)
        if not math.isfinite(loss):
            raise FramescopeError(f"The loss is {loss}.", "Lower learning_rate, and resume.")

    @torch.no_grad()
    def _score(self, tracker: Tracker) -> None:
        if self._data.truth is None:
            return
        score = DetectionScore(self._data.truth)
        outputs = self._learner.validation_outputs()
        for frame, (logits, boxes) in zip(self._data.validation, outputs, strict=True):
            score.add(frame, self._detector.detections(logits, boxes, frame))
        found = score.accuracy()
        if found.map is not None and found.map50 is not None:
            tracker.log(self.step, val_mAP=found.map, val_mAP50=found.map50)
        elif self.step == 0:
            say("The validation frames have no object of these classes, so there is no mAP.")

    def _save(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self._trained):
            raise FramescopeError("The weights are not finite.", "Lower learning_rate, and resume.")
        folder = Path(self._settings.output_path) / f"checkpoint-{self.step}"
        description = replace(self._start, step=self.step)
        state = {"optimizer": self._optimizer.state_dict()}
        checkpoint.save_checkpoint(
            folder, self._detector, self._trained, description, state, self._previous
        )
        self._previous = folder
        say(f"Saved {folder}")
        if self._settings.keep_checkpoints:
            checkpoint.prune(folder, self._settings.keep_checkpoints)
