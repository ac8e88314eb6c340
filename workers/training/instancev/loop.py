"""The training loop. A step is one sample, counted over all processes."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workers.training.instancev import checkpoint
from workers.training.instancev.adapter import InstanceV
from workers.training.instancev.encoded import Blanks, load
from workers.training.instancev.flow import flow_loss
from workers.training.program import say
from workers.training.tracking import Tracker

_WEIGHT_DECAY = 0.01


@dataclass
class Position:
    epoch: int = 0
    offset: int = 0  # samples done in this epoch
    step: int = 0
    pending: int = 0  # batches whose gradients wait for the optimiser
    pending_loss: float = 0.0


class Loop:
    def __init__(
        self,
        settings: Namespace,
        accelerator: Any,
        model: InstanceV,
        files: Sequence[Path],
        blanks: Blanks,
    ) -> None:
        self.settings, self.accelerator, self.adapter = settings, accelerator, model.adapter
        self._files, self._blanks = files, blanks
        self.position = Position()
        self._seed = settings.seed
        self._stride = settings.batch_size * accelerator.num_processes
        # The last batch of an epoch is filled from its start, so every process has the same work.
        batches = -(-len(files) * settings.dataset_repeat // self._stride)
        self._epoch_length = batches * self._stride
        optimizer = torch.optim.AdamW(
            self.adapter.parameters(), settings.learning_rate, weight_decay=_WEIGHT_DECAY
        )
        self._model, self._optimizer = accelerator.prepare(model, optimizer)

    @property
    def total_steps(self) -> int:
        at = self.position
        left = (self.settings.num_epochs - at.epoch) * self._epoch_length - at.offset
        return at.step + max(left, 0)

    def resume(self, path: Path) -> None:
        checkpoint.load_weights(path, self.adapter)
        state = checkpoint.load_state(path)
        if state is None:
            say(f"{path} has no .state file beside it: starting at step 0, with its weights.")
            return
        self.position, self._seed = Position(**state["position"]), state["seed"]
        self._optimizer.load_state_dict(state["optimizer"])
        for group in self._optimizer.param_groups:
            group["lr"] = self.settings.learning_rate
        for name, gradient in state["gradients"].items():
            self.adapter.get_parameter(name).grad = gradient.to(self.accelerator.device)
        if self.accelerator.scaler is not None and state["scaler"]:
            self.accelerator.scaler.load_state_dict(state["scaler"])
        torch.set_rng_state(state["random"])

    def run(self, tracker: Tracker | None, saved: Callable[[Path], None]) -> None:
        """`saved` hears of each checkpoint, in the main process."""
        at, every, epochs = self.position, self.settings.save_steps, self.settings.num_epochs
        while at.epoch < epochs:
            epoch = at.epoch
            order = np.random.default_rng([self._seed, epoch]).permutation(self._epoch_length)
            while at.epoch == epoch:
                before = at.step
                self._train_batch(order, tracker)
                if every and (at.step // every > before // every or at.epoch == epochs):
                    self._save(f"step-{at.step}", saved)
            if not every:
                self._save(f"epoch-{epoch}", saved)

    def _train_batch(self, order: np.ndarray, tracker: Tracker | None) -> None:
        at, accelerator = self.position, self.accelerator
        # The last window of an epoch may be shorter.
        left = max(-(-(self._epoch_length - at.offset) // self._stride), 1)
        window = min(self.settings.gradient_accumulation_steps, at.pending + left)
        update = at.pending + 1 >= window
        with nullcontext() if update else accelerator.no_sync(self._model):
            loss = self._loss(order) / window
            accelerator.backward(loss)
        at.pending_loss += float(accelerator.reduce(loss.detach(), "mean"))
        at.pending += 1
        at.offset += self._stride
        at.step += self._stride
        if update:
            self._optimizer.step()
            self._optimizer.zero_grad()
            if tracker is not None:
                tracker.log(at.step, loss=at.pending_loss, lr=self.settings.learning_rate)
            at.pending, at.pending_loss = 0, 0.0
        if left == 1:
            at.epoch, at.offset = at.epoch + 1, 0

    def _loss(self, order: np.ndarray) -> Tensor:
        at, size = self.position, self.settings.batch_size
        first = at.offset + self.accelerator.process_index * size
        samples, dropped, levels, noises = [], [], [], []
        for place in range(first, first + size):
            # A sample's randomness depends on its place alone, not on the process that takes it.
            random = np.random.default_rng([self._seed, at.epoch, place, 1])
            samples.append(load(self._files[order[place % len(order)] % len(self._files)]))
            dropped.append(random.random() < self.settings.saug_drop_prob)
            levels.append(random.random())
            noises.append(random.standard_normal(samples[-1].latents.shape, np.float32))
        device = self.accelerator.device
        batch = self._blanks.batch(samples, dropped, device)
        u, noise = torch.tensor(levels), torch.from_numpy(np.stack(noises))
        return flow_loss(self._model, batch, u.to(device), noise.to(device))

    def _save(self, name: str, saved: Callable[[Path], None]) -> None:
        accelerator = self.accelerator
        self._check_in_step()
        gradients = {}
        for key, parameter in self.adapter.named_parameters():
            if parameter.grad is not None:  # mid-accumulation; the mean leaves the sum as it is
                parameter.grad.copy_(accelerator.reduce(parameter.grad, "mean"))
                gradients[key] = parameter.grad.cpu()
        if accelerator.is_main_process:
            state = {
                "position": asdict(self.position),
                "optimizer": self._optimizer.state_dict(),
                "gradients": gradients,
                "scaler": accelerator.scaler and accelerator.scaler.state_dict(),
                "seed": self._seed,
                "random": torch.get_rng_state(),
            }
            path = Path(self.settings.output_path) / f"{name}.safetensors"
            checkpoint.save_checkpoint(path, self.adapter, vars(self.settings), state)
            say(f"Saved {path}")
            self._prune(path)
            saved(path)
        accelerator.wait_for_everyone()

    def _prune(self, newest: Path) -> None:
        if not self.settings.keep_checkpoints:
            return
        if not all(parameter.isfinite().all() for parameter in self.adapter.parameters()):
            say("The weights are not finite, so the earlier checkpoints are all kept.")
            return
        for path in checkpoint.prune(newest, self.settings.keep_checkpoints):
            say(f"Deleted {path}")

    def _check_in_step(self) -> None:
        count = self.accelerator.num_processes
        if count > 1:
            sums = torch.stack([p.detach().double().sum() for p in self.adapter.parameters()])
            everyone = self.accelerator.gather(sums.nan_to_num()[None])
            if not (everyone == everyone[0]).all():
                raise RuntimeError("The processes' weights have drifted apart.")
            if self.accelerator.is_main_process:
                say(f"{count} processes hold the same weights at step {self.position.step}.")
